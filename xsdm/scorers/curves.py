"""A piecewise polynomial per input: splines, hinges, category tables, envelopes and MESS."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.base import Scorer, check_rows, doubles
from xsdm.scorers.jit import kernel
from xsdm.scorers.ranks import RankTables, rank_into, rank_tables

_SPAN = 512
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
    def at_points(cls, input: int, points: Array, at: Any, between: Any) -> "Curve":
        """``at`` exactly on each sorted point, and ``between`` in the gaps around them."""
        values = np.empty(2 * len(points) + 1)
        values[1::2], values[::2] = at, between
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


@kernel
def _evaluate(
    tile: Array, inputs: Array, tables: RankTables, starts: Array, pieces: Array, how: int
) -> Array:
    width, terms = tile.shape[1], pieces.shape[1] - 1
    out = tile.copy() if how == _REPLACE else np.zeros((2 if how == _ARGMIN else 1, width))
    ranks, values = np.empty(_SPAN, np.uint32), np.empty(_SPAN)
    for start in range(0, width, _SPAN):
        for curve in range(len(inputs)):
            x = tile[inputs[curve], start : start + _SPAN]
            rank_into(x, tables, curve, ranks)
            own = pieces[starts[curve] :]
            if terms == 1:
                for i in range(len(x)):
                    values[i] = own[ranks[i], 1]
            elif terms == 2:
                for i in range(len(x)):
                    k = ranks[i]
                    values[i] = own[k, 1] + (x[i] - own[k, 0]) * own[k, 2]
            else:
                for i in range(len(x)):
                    k = ranks[i]
                    t = x[i] - own[k, 0]
                    values[i] = own[k, 1] + t * (own[k, 2] + t * (own[k, 3] + t * own[k, 4]))
            result = out[inputs[curve] if how == _REPLACE else 0, start:]
            if how == _ARGMIN:
                lowest = out[1, start:]
                for i in range(len(x)):
                    if curve == 0 or values[i] < result[i]:
                        lowest[i] = inputs[curve]
            if how == _REPLACE or curve == 0:
                for i in range(len(x)):
                    result[i] = values[i]
            elif how == _SUM:
                for i in range(len(x)):
                    result[i] += values[i]
            else:
                for i in range(len(x)):
                    result[i] = values[i] if values[i] < result[i] else result[i]
    return out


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

    @cached_property
    def _arguments(self) -> tuple[int, tuple[object, ...]]:
        lists = np.split(self.breaks, np.cumsum(self.break_counts)[:-1])
        starts = np.cumsum([0, *(len(breaks) + 1 for breaks in lists)])
        shapes = [(starts[-1], columns) for columns in (2, 3, 5)]
        if self.pieces.shape not in shapes or len(lists) != len(self.inputs):
            raise ValueError("The pieces of the curves do not match their breaks.")
        inputs = self.inputs.astype(np.uint32).astype(np.intp)
        how = _REDUCTIONS.index(self.reduction)
        return int(inputs.max()) + 1, (
            inputs,
            rank_tables(lists),
            starts,
            doubles(self.pieces),
            how,
        )

    def __call__(self, tile: Array) -> Array:
        needed, arguments = self._arguments
        check_rows(tile, needed)
        return _evaluate(tile, *arguments)


def at_least(threshold: float) -> Scorer:
    """1 where a score, rounded to float32 as in a map, reaches the threshold; else 0."""
    cut = np.float32(threshold)
    halfway = (float(cut) + float(np.nextafter(cut, np.float32(-1)))) / 2
    return Curves.of([Curve.steps(0, np.array([halfway]), np.array([0.0, 1.0]))], "sum")
