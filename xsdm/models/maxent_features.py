"""Maxent's features and their penalties, as maxnet defines them. No full matrix is ever built."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations

import numpy as np

from xsdm.arrays import Array
from xsdm.models.encoding import category_table
from xsdm.models.solvers.feature_kernels import (
    CLASS,
    LINEAR,
    PRODUCT,
    RISING,
    SATURATING,
    STEP,
    fill_bins,
    fill_sums_above,
    fill_values,
)
from xsdm.scorers.affine import Affine, Clamp, Products
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import chain, total
from xsdm.scorers.curves import Curve, Curves

_KNOTS = 50
_STEP_POINTS = 52  # maxnet puts a threshold on each of these but the first two and the last.
_BATCH_VALUES = 2**16  # They stay in the cache.


@dataclass(frozen=True)
class Features:
    """Parallel arrays with an item per feature, over ``X`` with a row per predictor."""

    X: Array
    classes: str
    kind: Array
    source: Array
    other: Array
    """The second predictor of a product, or the number of a knot or class."""

    @classmethod
    def of(cls, X: Array, levels: Array, classes: str) -> "Features":
        X = np.ascontiguousarray(X, float)
        varied = np.flatnonzero((levels == 0) & (np.ptp(X, axis=1) > 0))
        return cls(X, classes, *_listed(tuple(varied.tolist()), tuple(levels.tolist()), classes))

    def _evenly_spaced(self, count: int) -> Array:
        low = self.X.min(axis=1, keepdims=True)
        high = self.X.max(axis=1, keepdims=True)
        points = low + np.arange(count) * ((high - low) / (count - 1))
        points[:, -1:] = high
        return points

    @cached_property
    def knots(self) -> Array:
        return self._evenly_spaced(_KNOTS)

    @cached_property
    def _step_points(self) -> Array:
        return self._evenly_spaced(_STEP_POINTS)

    @cached_property
    def _positions(self) -> list[Array]:
        """Of the features of each kind."""
        return [np.flatnonzero(self.kind == kind) for kind in range(CLASS + 1)]

    @cached_property
    def is_knotted(self) -> Array:
        return (self.kind > PRODUCT) & (self.kind < CLASS)

    @cached_property
    def _ramps(self) -> tuple[Array, Array]:
        """Where each hinge starts and ends; both are the knot of a step."""
        knot = self.knots[self.source, np.minimum(self.other, _KNOTS - 1)]
        if len(steps := self._positions[STEP]):
            knot[steps] = self._step_points[self.source[steps], self.other[steps]]
        start = np.where(self.kind == SATURATING, self.knots[self.source, 0], knot)
        end = np.where(self.kind == RISING, self.knots[self.source, -1], knot)
        return start, end

    def values(self, which: Array, X: Array | None = None) -> Array:
        """A row for each of the chosen features; by default at all the sites."""
        X = self.X if X is None else X
        out = np.empty((len(which), X.shape[1]))
        described = self.kind, self.source, self.other, *self._ramps
        fill_values(X, *(each[which] for each in described), out)
        return out

    def _batches(self, which: Array, X: Array) -> Iterator[tuple[Array, Array]]:
        size = max(_BATCH_VALUES // X.shape[1], 1)
        for start in range(0, len(which), size):
            batch = which[start : start + size]
            yield batch, self.values(batch, X)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        low = np.zeros(len(self.kind))
        high = np.ones(len(self.kind))
        for which, values in self._batches(np.flatnonzero(self.kind <= PRODUCT), self.X):
            low[which] = values.min(axis=1)
            high[which] = values.max(axis=1)
        return low, high

    def _deviations(self, sites: Array) -> Array:
        """Each feature's standard deviation over these sites."""
        squares = np.zeros(len(self.kind))
        X = np.ascontiguousarray(self.X[:, sites])
        for which, values in self._batches(np.arange(len(self.kind)), X):
            values -= values.mean(axis=1, keepdims=True)
            squares[which] = np.einsum("ij,ij->i", values, values)
        return np.sqrt(squares / max(len(sites) - 1, 1))

    def penalties(self, presences: Array) -> Array:
        m = len(presences)
        deviation = self._deviations(presences)
        if ((self.kind == PRODUCT) & (self.source != self.other)).any():
            smooth = np.interp(m, [0, 10, 17, 30, 100], [2.6, 1.6, 0.9, 0.55, 0.05])
        elif "q" in self.classes:
            smooth = np.interp(m, [0, 10, 17, 30, 100], [1.3, 0.8, 0.5, 0.25, 0.05])
        else:
            smooth = np.interp(m, [0, 10, 30, 100], [1, 1, 0.2, 0.05])
        step = np.interp(m, [0, 100], [2, 1])
        category = np.interp(m, [0, 10, 17], [0.65, 0.5, 0.25])
        by_kind = np.array([smooth, smooth, 0.5, 0.5, step, category])
        is_hinge = (self.kind == RISING) | (self.kind == SATURATING)
        deviation = np.where(is_hinge, np.maximum(deviation, 1 / np.sqrt(m)), deviation)
        penalty = by_kind[self.kind] * deviation / np.sqrt(m)
        penalty[(self.kind == STEP) & (deviation == 0)] = 1
        low, high = self.bounds
        return np.maximum(penalty, 0.001 * (high - low))

    def _binned(self, points: Array) -> Array:
        bins = np.empty(self.X.shape, np.uint8)
        fill_bins(self.X, points, bins)
        return bins

    @cached_property
    def _knot_bins(self) -> Array:
        return self._binned(self.knots)

    @cached_property
    def _step_bins(self) -> Array:
        return self._binned(self._step_points)

    def _sums_above(self, bins: Array, residual: Array) -> tuple[Array, Array]:
        """Σ residual and Σ residual · x over the sites above each point, a row per predictor."""
        sums = np.zeros((len(self.X), _STEP_POINTS + 1, 2))
        fill_sums_above(self.X, bins, residual, sums)
        return sums[:, 1:, 0], sums[:, 1:, 1]

    @cached_property
    def _hinges(self) -> tuple[Array, Array, Array, Array]:
        """Their positions; the flat indices in ``knots`` of their starts and ends; their widths."""
        own = np.flatnonzero((self.kind == RISING) | (self.kind == SATURATING))
        first = self.source[own] * _KNOTS
        knot = first + self.other[own]
        is_rising = self.kind[own] == RISING
        start = np.where(is_rising, knot, first)
        end = np.where(is_rising, first + _KNOTS - 1, knot)
        return own, start, end, self.knots.take(end) - self.knots.take(start)

    def dot(self, residual: Array) -> Array:
        """Each feature's product with the residuals, from sums between knots."""
        out = np.empty(len(self.kind))
        linear, products, rising, _, steps, classes = self._positions
        out[linear] = (self.X @ residual)[self.source[linear]]
        if len(products):
            moments = (self.X * residual) @ self.X.T
            out[products] = moments[self.source[products], self.other[products]]
        if len(rising):
            above, moment = self._sums_above(self._knot_bins, residual)
            beyond = moment[:, :_KNOTS] - self.knots * above[:, :_KNOTS]
            hinges, start, end, width = self._hinges
            out[hinges] = (beyond.take(start) - beyond.take(end)) / width
        if len(steps):
            above, _ = self._sums_above(self._step_bins, residual)
            out[steps] = above[self.source[steps], self.other[steps]]
        for k in set(self.source[classes].tolist()):
            own = classes[self.source[classes] == k]
            out[own] = np.bincount(self.X[k].astype(np.intp), residual, len(own))
        return out

    def lower(self, beta: Array, offset: float, *, clamp: bool) -> Scorer:
        """Any number of hinges and steps collapses to one broken line per predictor."""
        used = beta != 0
        linear = used & (self.kind == LINEAR)
        product = used & (self.kind == PRODUCT)
        slopes = np.bincount(self.source[linear], beta[linear], len(self.X))
        parts: list[Scorer] = [Affine.row(slopes, offset)]
        if product.any():
            low, high = (bound[product] for bound in self.bounds)
            limits = (low, high) if clamp else (low - np.inf, high + np.inf)
            pairs = np.column_stack([self.source[product], self.other[product]])
            parts.append(Products(pairs, beta[product], *limits))
        shaped = used & (self.kind > PRODUCT)
        curves = [self._curve(k, beta) for k in np.unique(self.source[shaped]).tolist()]
        if curves:
            parts.append(Curves.of(curves, "sum"))
        within_range = Clamp(self.knots[:, 0].copy(), self.knots[:, -1].copy())
        return chain(within_range if clamp else None, total(parts))

    def _curve(self, predictor: int, beta: Array) -> Curve:
        own = (self.source == predictor) & (self.kind > PRODUCT)
        if (self.kind[own] == CLASS).all():
            return category_table(predictor, beta[own])
        own &= beta != 0
        start, end = (each[own] for each in self._ramps)
        breaks = np.union1d(start, end)
        is_step = self.kind[own] == STEP
        width = np.where(is_step, 1, end - start)
        origins = np.append(breaks[0], breaks)[:, None]
        after = np.append(-np.inf, breaks)[:, None]
        level = np.where(is_step, after >= start, np.clip((origins - start) / width, 0, 1))
        slope = ((after >= start) & (after < end)) / width
        pieces = np.column_stack([level @ beta[own], slope @ beta[own]])
        return Curve(predictor, breaks, origins[:, 0], pieces)


@lru_cache(maxsize=32)
def _listed(varied: tuple[int, ...], levels: tuple[int, ...], classes: str) -> Array:
    """The rows ``kind``, ``source`` and ``other``. Folds and small models ask for the same."""
    chosen = []
    if "l" in classes:
        chosen += [(LINEAR, k, 0) for k in varied]
    if "q" in classes:
        chosen += [(PRODUCT, k, k) for k in varied]
    if "h" in classes:
        for k in varied:
            chosen += [(RISING, k, knot) for knot in range(_KNOTS - 1)]
            chosen += [(SATURATING, k, knot) for knot in range(1, _KNOTS)]
    if "t" in classes:
        chosen += [(STEP, k, point) for k in varied for point in range(2, _STEP_POINTS - 1)]
    if "p" in classes:
        chosen += [(PRODUCT, first, second) for first, second in combinations(varied, 2)]
    chosen += [(CLASS, k, code) for k, count in enumerate(levels) for code in range(count)]
    return np.array(chosen, np.intp).reshape(-1, 3).T.copy()
