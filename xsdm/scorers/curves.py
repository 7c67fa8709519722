"""A piecewise polynomial per input: splines, hinges, category tables, envelopes and MESS."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.base import Scorer, check_rows, doubles
from xsdm.scorers.buffers import new_tile
from xsdm.scorers.jit import inline, kernel
from xsdm.scorers.lanes import Lanes, load, minimum, splat, store, where
from xsdm.scorers.patches import PATCH, SIDE, value_range
from xsdm.scorers.ranks import RankTables, rank_into, rank_of, rank_tables

_FEW_PIECES = 6  # Up to here, trying each piece on all cells beats finding each cell's own.
_FAR = 1e100
_REDUCTIONS = ("sum", "min", "argmin", "replace")
_SUM, _MIN, _ARGMIN, _REPLACE = range(4)


class Curve(NamedTuple):
    """One input's function. Piece ``k`` covers ``breaks[k - 1] < x <= breaks[k]``."""

    input: int
    breaks: Array
    origins: Array
    coefficients: Array
    """A row per piece: rising powers of ``x - origin``, up to the third."""

    @classmethod
    def steps(cls, input: int, breaks: Array, values: Array) -> "Curve":
        return cls(input, breaks, np.zeros(len(values)), np.reshape(values, (-1, 1)))

    @classmethod
    def at_points(
        cls, input: int, points: Array, at: Array | float, between: Array | float
    ) -> "Curve":
        """``at`` exactly on each sorted point, and ``between`` in the gaps around them."""
        values = np.empty(2 * len(points) + 1)
        values[1::2] = at
        values[::2] = between
        breaks = np.column_stack([np.nextafter(points, -np.inf), points]).ravel()
        return cls.steps(input, breaks, values)

    @classmethod
    def through(cls, input: int, x: Array, y: Array, ends: Sequence[float] = (0, 0)) -> "Curve":
        """Straight lines through the points, continued with the slopes ``ends``."""
        slopes = np.r_[ends[0], np.diff(y) / np.diff(x), ends[1]]
        return cls(input, x, np.r_[x[0], x], np.column_stack([np.r_[y[0], y], slopes]))

    @classmethod
    def through_ties(cls, input: int, x: Array, y: Array) -> "Curve":
        """As ``through``, with points of equal ``x`` merged at their mean ``y``."""
        distinct, position = np.unique(x, return_inverse=True)
        return cls.through(input, distinct, np.bincount(position, y) / np.bincount(position))


@inline
def _on_piece(pieces: Array, k: int, x: Lanes) -> Lanes:
    """For lanes or for one value, with the same rounding. Steps are lines without a slope."""
    t = x - pieces[k, 0]
    if pieces.shape[1] == 3:
        return pieces[k, 1] + t * pieces[k, 2]
    return pieces[k, 1] + t * (pieces[k, 2] + t * (pieces[k, 3] + t * pieces[k, 4]))


@inline
def _cell_by_cell(x: Array, pieces: Array, ranks: Array, values: Array) -> None:
    if pieces.shape[1] == 3:  # Known outside the loop, this leaves no branch in it.
        for i in range(len(x)):
            values[i] = pieces[ranks[i], 1] + (x[i] - pieces[ranks[i], 0]) * pieces[ranks[i], 2]
    else:
        for i in range(len(x)):
            values[i] = _on_piece(pieces, ranks[i], x[i])


@kernel
def _evaluate(
    tile: Array,
    inputs: Array,
    edges: Array,
    buckets: Array,
    scaling: Array,
    layout: Array,
    starts: Array,
    pieces: Array,
    peaks: Array,
    how: int,
    out: Array,
) -> None:
    width, tables = tile.shape[1], RankTables(edges, buckets, scaling, layout)
    ranks, values = np.empty(PATCH, np.uint32), np.empty(PATCH)
    spans, floors = np.empty((len(inputs), 2), np.intp), np.empty(len(inputs))
    for start in range(0, width, PATCH):
        size = min(PATCH, width - start)
        ceiling = np.inf  # No cell's minimum is higher.
        for curve in range(len(inputs)):
            low, high = value_range(tile, inputs[curve], start)
            first, last = rank_of(low, tables, curve), rank_of(high, tables, curve)
            spans[curve, 0], spans[curve, 1], floors[curve] = first, last, -np.inf
            if peaks[curve] >= 0:
                at_low = _on_piece(pieces, starts[curve] + first, low)
                at_high = _on_piece(pieces, starts[curve] + last, high)
                floors[curve] = min(at_low, at_high)
                if not first <= peaks[curve] <= last:
                    ceiling = min(ceiling, max(at_low, at_high))
        is_first = True
        for curve in range(len(inputs)):
            if floors[curve] > ceiling:
                continue
            row, first, last = inputs[curve], spans[curve, 0], spans[curve, 1]
            if first <= last < first + _FEW_PIECES:
                for i in range(0, size, SIDE):
                    x = load(tile, row * width + start + i, SIDE)
                    value = _on_piece(pieces, starts[curve] + first, x)
                    for k in range(first, last):
                        beyond = x > edges[layout[curve, 0] + k]
                        value = where(beyond, _on_piece(pieces, starts[curve] + k + 1, x), value)
                    store(values, i, value)
            else:
                cells = tile[row, start : start + size]
                rank_into(cells, tables, curve, ranks)
                _cell_by_cell(cells, pieces[starts[curve] :], ranks, values)
            at = start + (row * width if how == _REPLACE else 0)
            for i in range(0, size, SIDE):
                value = load(values, i, SIDE)
                if how == _ARGMIN:
                    setter = splat(np.float64(row), SIDE)
                    if not is_first:
                        is_lower = value < load(out, at + i, SIDE)
                        setter = where(is_lower, setter, load(out, width + at + i, SIDE))
                    store(out, width + at + i, setter)
                if how != _REPLACE and not is_first:
                    before = load(out, at + i, SIDE)
                    value = before + value if how == _SUM else minimum(value, before)
                store(out, at + i, value)
            is_first = False


def _peak(curve: Curve) -> int:
    """The highest piece of a broken line that never rises once it has fallen; otherwise -1."""
    if curve.coefficients.shape[1] > 2:
        return -1
    # Each piece's first and last value, rounded as in the kernel.
    after_breaks = np.nextafter(curve.breaks, np.inf)
    x = np.column_stack([np.append(-_FAR, after_breaks), np.append(curve.breaks, _FAR)])
    slopes = curve.coefficients[:, 1:].sum(axis=1, keepdims=True)
    heights = (curve.coefficients[:, :1] + (x - curve.origins[:, None]) * slopes).ravel()
    top = int(heights.argmax())
    changes = np.diff(heights)
    has_one_peak = (changes[:top] >= 0).all() and (changes[top:] <= 0).all()
    return top // 2 if has_one_peak else -1


@dataclass(frozen=True, eq=False)
class Curves(Scorer):
    """Several curves joined end to end, and what to do with their values.

    ``reduction`` is "sum", "min", "argmin" (the minimum, then the input that sets it) or
    "replace" (each value takes the place of its input; other inputs pass through).
    """

    inputs: Array
    break_counts: Array
    breaks: Array
    pieces: Array
    """A row per piece: its origin, then 1, 2 or 4 coefficients."""
    reduction: str

    @classmethod
    def of(cls, curves: Sequence[Curve], reduction: str) -> "Curves":
        terms = max(curve.coefficients.shape[1] for curve in curves)
        terms = 4 if terms == 3 else terms
        pieces = [
            np.column_stack(
                [c.origins, np.pad(c.coefficients, [(0, 0), (0, terms - c.coefficients.shape[1])])]
            )
            for c in curves
        ]
        return cls(
            np.array([curve.input for curve in curves]),
            np.array([len(curve.breaks) for curve in curves]),
            np.concatenate([curve.breaks for curve in curves]).astype(float),
            np.concatenate(pieces).astype(float),
            reduction,
        )

    @property
    def curves(self) -> list[Curve]:
        """The inverse of ``of``."""
        lists = np.split(self.breaks, np.cumsum(self.break_counts)[:-1])
        ends = np.cumsum([len(breaks) + 1 for breaks in lists])
        shapes = [(ends[-1], columns) for columns in (2, 3, 5)]
        if self.pieces.shape not in shapes or len(lists) != len(self.inputs):
            raise ValueError("The pieces of the curves do not match their breaks.")
        parts = zip(self.inputs, lists, np.split(self.pieces, ends[:-1]), strict=True)
        return [Curve(input, breaks, own[:, 0], own[:, 1:]) for input, breaks, own in parts]

    @property
    def gains_from_neighbours(self) -> bool:
        return len(self.inputs) > 1

    @cached_property
    def _arguments(self) -> tuple[int, tuple[object, ...]]:
        curves = self.curves
        inputs = self.inputs.astype(np.uint32).astype(np.intp)
        tables = rank_tables([curve.breaks for curve in curves])
        starts = np.cumsum([0, *(len(curve.origins) for curve in curves)])
        pieces = self.pieces
        if pieces.shape[1] == 2:
            pieces = np.column_stack([pieces, np.zeros(len(pieces))])
        how = _REDUCTIONS.index(self.reduction)
        peaks = np.array([_peak(curve) if how in (_MIN, _ARGMIN) else -1 for curve in curves])
        return int(inputs.max()) + 1, (inputs, *tables, starts, doubles(pieces), peaks, how)

    @cached_property
    def _distinct_inputs(self) -> int:
        return len(np.unique(self.inputs))

    def __call__(self, tile: Array) -> Array:
        needed, arguments = self._arguments
        check_rows(tile, needed)
        rows = {"replace": len(tile), "argmin": 2}.get(self.reduction, 1)
        out = new_tile(rows, tile.shape[1])
        if self.reduction == "replace" and self._distinct_inputs < rows:
            out[:] = tile
        _evaluate(tile, *arguments, out)
        return out


def at_least(threshold: float) -> Scorer:
    """1 where a score, rounded to float32 as in a map, reaches the threshold; else 0."""
    cut = np.float32(threshold)
    halfway = (float(cut) + float(np.nextafter(cut, np.float32(-1)))) / 2
    return Curves.of([Curve.steps(0, np.array([halfway]), np.array([0.0, 1.0]))], "sum")
