"""Shapley values of any scorer, from one fixed plan of mixed sites that serves every cell.

A walk turns a reference site into the cell, one predictor at a time, and credits each with the
change that it makes. Every walk is also taken in the opposite order, which settles all
interactions of two predictors exactly. Each reference has its own orders, so that the errors of
the rest cancel among references. The values sum to the prediction whatever the orders are.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.base import Scorer, check_rows, doubles
from xsdm.scorers.buffers import new_tile
from xsdm.scorers.jit import kernel
from xsdm.scorers.tiles import score_rows

PAIRS = 32
"""The fewest pairs of walks, over all references."""

_TOLERANCE = 0.0035  # Of the mean error of a value.
_MOST_TIMES = 16
_WIDTH = 8192  # Narrow tiles are scored side by side, up to this many cells.
_FILLED = -1
Credits = dict[tuple[bool, ...], Array]
"""For each set of predictors that are the cell's own: what its score adds to each value."""


def _every_subset(count: int) -> Credits:
    credits = {}
    for subset in product((False, True), repeat=count):
        size = sum(subset)
        within = 1 / (size * math.comb(count, size)) if size else 0.0
        without = 1 / (count * math.comb(count - 1, size)) if size < count else 0.0
        credits[subset] = np.where(subset, within, -without)
    return credits


def _along_walks(orders: Array) -> Credits:
    count = orders.shape[1]
    credits: Credits = defaultdict(lambda: np.zeros(count))
    share = 1 / (2 * len(orders))
    for order in *orders, *orders[:, ::-1]:
        subset = [False] * count
        for predictor in order:
            credits[tuple(subset)][predictor] -= share
            subset[predictor] = True
            credits[tuple(subset)][predictor] += share
    return credits


def _orders(count: int, number: int, seed: int) -> Array:
    """Random orders, in runs of rotations, so that each predictor takes each turn equally often."""
    rng = np.random.default_rng(seed)
    runs = [rng.permutation(count) for _ in range(math.ceil(number / count))]
    return np.array([np.roll(order, turn) for order in runs for turn in range(count)])[:number]


def _plans(count: int, references: int, pairs: int, seed: int = 0) -> list[Credits]:
    """One for each reference: all subsets, where that is no more work than its walks."""
    if 2**count - 2 <= max(2 * pairs * (count - 1), 6):
        return [_every_subset(count)] * references
    orders = _orders(count, pairs * references, seed).reshape(references, pairs, count)
    return [_along_walks(own) for own in orders]


@kernel
def _mix(tile: Array, sources: Array, fills: Array, out: Array) -> None:
    width = tile.shape[1]
    for mix in range(len(sources)):
        for row in range(sources.shape[1]):
            to = out[row, mix * width : (mix + 1) * width]
            if sources[mix, row] == _FILLED:
                to[:] = fills[mix, row]
            else:
                values = tile[sources[mix, row]]
                for cell in range(width):
                    to[cell] = values[cell]


@kernel
def _add_credits(scores: Array, credits: Array, out: Array) -> None:
    for mix in range(len(scores)):
        own = scores[mix]
        for row in range(len(out)):
            credit = credits[mix, row]
            to = out[row]
            if credit:
                for cell in range(len(own)):
                    to[cell] += credit * own[cell]


@dataclass(frozen=True, eq=False)
class Mixes(Scorer, storable=False):
    """A scorer's results for mixtures of a cell and other sites, one below the other."""

    scorer: Scorer
    sources: Array
    """A row per mixture: the row of the tile that each input comes from, or -1 for ``fills``."""
    fills: Array

    @classmethod
    def of(cls, scorer: Scorer, is_own: Array, fills: Array) -> "Mixes":
        sources = np.where(is_own, np.arange(is_own.shape[1]), _FILLED)
        return cls(scorer, sources, doubles(np.broadcast_to(fills, is_own.shape)))

    def batches(self, tile: Array) -> Iterator[tuple[slice, Array]]:
        """A few of the mixtures at a time, with their scores."""
        check_rows(tile, self.sources.max() + 1)
        width = tile.shape[1]
        step = max(_WIDTH // width, 1)
        for start in range(0, len(self.sources), step):
            part = slice(start, start + step)
            sources = self.sources[part]
            mixed = new_tile(sources.shape[1], len(sources) * width)
            _mix(tile, sources, self.fills[part], mixed)
            yield part, doubles(self.scorer(mixed)).reshape(-1, width)

    def __call__(self, tile: Array) -> Array:
        return np.concatenate([scores for _, scores in self.batches(tile)])


@dataclass(frozen=True, eq=False)
class Shapley(Scorer, storable=False):
    """A value for each predictor, and below them the baseline."""

    mixes: Mixes
    credits: Array
    """A row per mixture: what its score adds to each output."""
    offset: Array

    @classmethod
    def against(cls, scorer: Scorer, references: Array, probes: Array) -> "Shapley":
        """With the mean prediction at the rows of ``references`` as the baseline.

        Where two plans disagree at the rows of ``probes``, as strong interactions make them, it
        takes more walks.
        """
        pairs = math.ceil(PAIRS / len(references))
        trials = [cls._planned(scorer, references, pairs, seed) for seed in (0, 1)]
        first, second = (score_rows(trial, probes, len(trial.offset)) for trial in trials)
        error = np.abs(first - second)[:, :-1].mean() / math.sqrt(2)
        allowed = _TOLERANCE * max(first.sum(axis=1).max(), 1)  # Counts have no upper bound.
        if not error > allowed:
            return trials[0]
        times = math.ceil(min((error / allowed) ** 2, _MOST_TIMES))
        return cls._planned(scorer, references, pairs * times, 0)

    @classmethod
    def _planned(cls, scorer: Scorer, references: Array, pairs: int, seed: int) -> "Shapley":
        count = references.shape[1]
        scores = score_rows(scorer, references)[:, 0]
        # The two ends of all walks are scored once: the references now, and the cell itself first.
        subsets = [(True,) * count]
        owners = [0]
        credits = [np.zeros(count)]
        offset = np.zeros(count)
        for owner, plan in enumerate(_plans(count, len(references), pairs, seed)):
            for subset, credit in plan.items():
                share = credit / len(references)
                if all(subset):
                    credits[0] += share
                elif not any(subset):
                    offset += share * scores[owner]
                else:
                    subsets.append(subset)
                    owners.append(owner)
                    credits.append(share)
        mixes = Mixes.of(scorer, np.array(subsets), references[owners])
        return cls(mixes, np.pad(credits, [(0, 0), (0, 1)]), np.append(offset, scores.mean()))

    @classmethod
    def of_change(cls, scorer: Scorer, count: int) -> "Shapley":
        """For tiles with each cell's own reference below it, whose prediction is the baseline."""
        (plan,) = _plans(count, 1, PAIRS)
        is_own = np.array(list(plan))
        sources = np.arange(count) + np.where(is_own, 0, count)
        credits = np.column_stack([list(plan.values()), ~is_own.any(axis=1)])
        return cls(Mixes(scorer, sources, np.zeros(sources.shape)), credits, np.zeros(count + 1))

    def __call__(self, tile: Array) -> Array:
        out = new_tile(len(self.offset), tile.shape[1])
        out[:] = self.offset[:, None]
        for part, scores in self.mixes.batches(tile):
            _add_credits(scores, self.credits[part], out)
        return out
