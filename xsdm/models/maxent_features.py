"""Maxent's features and their penalties, as maxnet defines them. No full matrix is ever built."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from xsdm.arrays import Array
from xsdm.models.encoding import category_table
from xsdm.scorers.affine import Affine, Clamp, Products
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import chain, total
from xsdm.scorers.curves import Curve, Curves

LINEAR, PRODUCT, RISING, SATURATING, STEP, CLASS = range(6)
"""A product of a predictor with itself is its square. A hinge rises from a knot to the maximum, or
from the minimum to a knot where it saturates."""
_KNOTS = 50
_STEP_POINTS = 52  # maxnet puts a threshold on each of these but the first two and the last.
_BATCH_VALUES = 2**20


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
        varied = [k for k in range(len(X)) if not levels[k] and np.ptp(X[k])]
        knots = range(_KNOTS - 1)
        listed = {
            "l": [(LINEAR, k, 0) for k in varied],
            "q": [(PRODUCT, k, k) for k in varied],
            "h": [(RISING + side, k, j + side) for k in varied for side in (0, 1) for j in knots],
            "t": [(STEP, k, j) for k in varied for j in range(2, _STEP_POINTS - 1)],
            "p": [(PRODUCT, *pair) for pair in combinations(varied, 2)],
        }
        chosen = [feature for letter in listed if letter in classes for feature in listed[letter]]
        chosen += [(CLASS, k, j) for k in range(len(X)) for j in range(levels[k])]
        return cls(X, classes, *np.array(chosen, np.intp).reshape(-1, 3).T)

    @cached_property
    def knots(self) -> Array:
        return np.array([np.linspace(x.min(), x.max(), _KNOTS) for x in self.X])

    @cached_property
    def _step_points(self) -> Array:
        return np.array([np.linspace(x.min(), x.max(), _STEP_POINTS) for x in self.X])

    @cached_property
    def is_knotted(self) -> Array:
        return np.isin(self.kind, (RISING, SATURATING, STEP))

    @cached_property
    def _ramps(self) -> tuple[Array, Array]:
        """Where each hinge starts and ends; both are the knot of a step."""
        knots = self.knots[self.source]
        knot = knots[np.arange(len(knots)), np.minimum(self.other, _KNOTS - 1)]
        is_step = self.kind == STEP
        knot[is_step] = self._step_points[self.source[is_step], self.other[is_step]]
        start = np.where(self.kind == SATURATING, knots[:, 0], knot)
        return start, np.where(self.kind == RISING, knots[:, -1], knot)

    def values(self, which: Array, sites: Array | slice = slice(None)) -> Array:
        """A row for each of the chosen features."""
        X = self.X[:, sites]
        out = X[self.source[which]]
        for kind in np.unique(self.kind[which]):
            own = self.kind[which] == kind
            other, start, end = (each[which[own], None] for each in (self.other, *self._ramps))
            if kind == PRODUCT:
                out[own] *= X[other[:, 0]]
            elif kind in (RISING, SATURATING):
                out[own] = np.clip((out[own] - start) / (end - start), 0, 1)
            elif kind != LINEAR:
                out[own] = out[own] > start if kind == STEP else out[own] == other
        return out

    def _batches(self, which: Array, sites: Array) -> Iterator[tuple[Array, Array]]:
        size = max(_BATCH_VALUES // len(sites), 1)
        for start in range(0, len(which), size):
            yield which[start : start + size], self.values(which[start : start + size], sites)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        low, high = np.zeros(len(self.kind)), np.ones(len(self.kind))
        unbounded = np.flatnonzero(self.kind <= PRODUCT)
        for which, values in self._batches(unbounded, np.arange(self.X.shape[1])):
            low[which], high[which] = values.min(axis=1), values.max(axis=1)
        return low, high

    def penalties(self, presences: Array) -> Array:
        m, deviation = len(presences), np.zeros(len(self.kind))
        for which, values in self._batches(np.arange(len(self.kind)), presences):
            deviation[which] = values.std(axis=1, ddof=min(m - 1, 1))
        if ((self.kind == PRODUCT) & (self.source != self.other)).any():
            smooth = np.interp(m, [0, 10, 17, 30, 100], [2.6, 1.6, 0.9, 0.55, 0.05])
        elif "q" in self.classes:
            smooth = np.interp(m, [0, 10, 17, 30, 100], [1.3, 0.8, 0.5, 0.25, 0.05])
        else:
            smooth = np.interp(m, [0, 10, 30, 100], [1, 1, 0.2, 0.05])
        step, category = (
            np.interp(m, [0, 100], [2, 1]),
            np.interp(m, [0, 10, 17], [0.65, 0.5, 0.25]),
        )
        is_hinge = np.isin(self.kind, (RISING, SATURATING))
        deviation = np.where(is_hinge, np.maximum(deviation, 1 / np.sqrt(m)), deviation)
        penalty = (
            np.array([smooth, smooth, 0.5, 0.5, step, category])[self.kind] * deviation / np.sqrt(m)
        )
        penalty[(self.kind == STEP) & (deviation == 0)] = 1
        return np.maximum(penalty, 0.001 * (self.bounds[1] - self.bounds[0]))

    @cached_property
    def _bins(self) -> dict[int, Array]:
        """For each site, the number of knots below its value; or its class."""
        classes = set(self.source[self.kind == CLASS])
        return {
            k: self.X[k].astype(np.intp)
            if k in classes
            else np.searchsorted(self.knots[k], self.X[k])
            for k in np.unique(self.source[(self.kind > PRODUCT) & (self.kind != STEP)])
        }

    @cached_property
    def _step_bins(self) -> dict[int, Array]:
        stepped = np.unique(self.source[self.kind == STEP])
        return {k: np.searchsorted(self._step_points[k], self.X[k]) for k in stepped}

    def dot(self, residual: Array) -> Array:
        """Each feature's product with the residuals, from sums between knots."""
        out, weighted = np.empty(len(self.kind)), self.X * residual
        linear, product = self.kind == LINEAR, self.kind == PRODUCT
        out[linear] = weighted.sum(axis=1)[self.source[linear]]
        if product.any():
            out[product] = (weighted @ self.X.T)[self.source[product], self.other[product]]
        for k, bins in self._step_bins.items():
            own = np.flatnonzero((self.source == k) & (self.kind == STEP))
            out[own] = _sums_above(bins, residual, _STEP_POINTS)[self.other[own]]
        for k, bins in self._bins.items():
            own = np.flatnonzero((self.source == k) & (self.kind > PRODUCT) & (self.kind != STEP))
            kind, knot = self.kind[own], self.other[own]
            if kind[0] == CLASS:
                out[own] = np.bincount(bins, residual, len(own))
                continue
            above, moment = (_sums_above(bins, each, _KNOTS) for each in (residual, weighted[k]))
            beyond = moment - self.knots[k] * above
            width = self._ramps[1][own] - self._ramps[0][own]
            out[own] = np.where(kind == RISING, beyond[knot], beyond[0] - beyond[knot]) / width
        return out

    def lower(self, beta: Array, offset: float, *, clamp: bool) -> Scorer:
        """Any number of hinges and steps collapses to one broken line per predictor."""
        used = beta != 0
        linear, product = used & (self.kind == LINEAR), used & (self.kind == PRODUCT)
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
        return chain(
            Clamp(self.knots[:, 0].copy(), self.knots[:, -1].copy()) if clamp else None,
            total(parts),
        )

    def _curve(self, predictor: int, beta: Array) -> Curve:
        own = (self.source == predictor) & (self.kind > PRODUCT)
        if (self.kind[own] == CLASS).all():
            return category_table(predictor, beta[own])
        own &= beta != 0
        start, end = (each[own] for each in self._ramps)
        breaks, is_step = np.union1d(start, end), self.kind[own] == STEP
        origins = np.r_[breaks[0], breaks][:, None]
        width, after = np.where(is_step, 1, end - start), np.r_[-np.inf, breaks][:, None]
        level = np.where(is_step, after >= start, np.clip((origins - start) / width, 0, 1))
        slope = ((after >= start) & (after < end)) / width
        return Curve(
            predictor,
            breaks,
            origins[:, 0],
            np.column_stack([level @ beta[own], slope @ beta[own]]),
        )


def _sums_above(bins: Array, values: Array, knots: int) -> Array:
    """For each knot, the sum of the values at the sites above it."""
    return np.bincount(bins, values, knots + 1)[:0:-1].cumsum()[::-1]
