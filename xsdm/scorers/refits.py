"""A model together with its refits to resampled sites: their spread, and their quantiles."""

from dataclasses import dataclass

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import Stacked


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


def limits(estimate: Array, draws: Array, level: float, stretch: float) -> Array:
    """The ends of an interval along a new first axis. The ``draws`` lie along theirs.

    It holds the estimate, and at least ``stretch`` standard deviations about the draws' mean.
    """
    ordered = np.sort(draws, axis=0)
    # A further draw is as likely to fall in any of the n + 1 gaps that these leave.
    rank = max((len(draws) + 1) * (1 - level) / 2 - 1, 0)
    outer = int(rank)
    share = rank - outer
    lower = ordered[outer] + share * (ordered[outer + 1] - ordered[outer])
    upper = ordered[-1 - outer] + share * (ordered[-2 - outer] - ordered[-1 - outer])
    if stretch:
        mean = draws.mean(axis=0)
        reach = stretch * draws.std(axis=0, ddof=1)
        lower = np.minimum(lower, mean - reach)
        upper = np.maximum(upper, mean + reach)
    return np.stack([np.minimum(lower, estimate), np.maximum(upper, estimate)])


@dataclass(frozen=True, eq=False)
class Interval(Scorer, storable=False):
    """The ``limits`` of a scorer and its refits, held within the bounds of their output."""

    scorer: Scorer
    refits: tuple[Scorer, ...]
    level: float
    stretch: float
    bounds: Array

    def __call__(self, tile: Array) -> Array:
        ends = limits(self.scorer(tile)[0], Stacked(self.refits)(tile), self.level, self.stretch)
        return ends.clip(*self.bounds)
