"""A model together with its refits to resampled sites: their spread, and its intervals."""

from dataclasses import dataclass

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import Stacked

_BITS = 16  # A float32 holds these exactly.


@dataclass(frozen=True, eq=False)
class Refitted(Scorer, storable=False):
    """A scorer whose spread is the standard deviation of its refits."""

    scorer: Scorer
    refits: tuple[Scorer, ...]

    def __call__(self, tile: Array) -> Array:
        return self.scorer(tile)

    def spread(self, tile: Array) -> Array:
        return Stacked(self.refits)(tile).std(axis=0, ddof=1, keepdims=True)


def with_refits(scorer: Scorer, refits: tuple[Scorer, ...]) -> Scorer:
    """The scorer that ``Spread`` takes: its own spread counts only if there are no refits."""
    return Refitted(scorer, refits) if refits else scorer


@dataclass(frozen=True, eq=False)
class Limits(Scorer, storable=False):
    """From an estimate and the draws below it, to the two ends of an interval that holds it."""

    ranks: Array
    """How far in from the outermost draw an end lies, by the number of half draws that lie on
    its side of the estimate. A draw that equals the estimate is half on each side."""
    stretch: float
    """The interval spans at least so many standard deviations about the draws' mean."""
    bounds: Array

    def __call__(self, tile: Array) -> Array:
        estimate = tile[0]
        draws = np.sort(tile[1:], axis=0)
        below = (draws < estimate).sum(axis=0) + (draws <= estimate).sum(axis=0)
        lower = _at_ranks(draws, self.ranks[below])
        upper = _at_ranks(draws[::-1], self.ranks[::-1][below])
        if self.stretch:
            mean = draws.mean(axis=0)
            reach = self.stretch * draws.std(axis=0, ddof=1)
            lower = np.minimum(lower, mean - reach)
            upper = np.maximum(upper, mean + reach)
        ends = np.stack([np.minimum(lower, estimate), np.maximum(upper, estimate)])
        return ends.clip(*self.bounds)


@dataclass(frozen=True, eq=False)
class Votes(Scorer, storable=False):
    """Which of ``count`` scores reach a threshold, as the bits of a few whole numbers."""

    threshold: float
    count: int

    @property
    def sizes(self) -> list[int]:
        """How many scores each output stands for."""
        return [min(_BITS, self.count - start) for start in range(0, self.count, _BITS)]

    def __call__(self, tile: Array) -> Array:
        reaches = tile.astype(np.float32) >= np.float32(self.threshold)  # As on a map.
        bits = reaches << (np.arange(self.count) % _BITS)[:, None]
        return np.asarray(np.add.reduceat(bits, range(0, self.count, _BITS)), np.float64)

    @staticmethod
    def unpack(word: Array, out: Array) -> None:
        """From one output to a plane of 1 and 0 for each of its scores; NaN where it is."""
        is_missing = np.isnan(word)
        bits = np.where(is_missing, 0, word).astype(np.uint16)
        for position, plane in enumerate(out):
            plane[:] = bits >> position & 1
        np.copyto(out, np.nan, where=is_missing)


def _at_ranks(ordered: Array, ranks: Array) -> Array:
    """A value of each column, between its two rows nearest to the rank."""
    rows = ranks.astype(np.intp)
    outer, inner = np.take_along_axis(ordered, np.stack([rows, rows + 1]), axis=0)
    return np.asarray(outer + (ranks - rows) * (inner - outer))
