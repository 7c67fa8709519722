"""Cross-validation that holds out periods, or periods of regions."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.seeds import RandomState
from xsdm.evaluation.folds import SpatialBlocks, Split, Splitter, Table, is_present, site_places
from xsdm.grid.points import Places, Points
from xsdm.prepare.matching import record_times


@dataclass(frozen=True)
class DatedPlaces(Places):
    """What ``fit`` gives these splitters as ``groups``."""

    times: Array


@dataclass(repr=False, eq=False, kw_only=True)
class TimeSplitter(Splitter):
    """What the folds of time share.

    Parameters
    ----------
    forward
        Train only on what came before the period held out, as a forecast must. There is then one
        period more, since the first is never held out.
    date_column
        The column of dates or years, if it has none of the usual names. Where the layers vary in
        time, ``fit`` goes by each site's step instead.
    """

    forward: bool = False
    date_column: Hashable | None = None

    def _periods(self, X: Table | None, present: Array, groups: Points | None, count: int) -> Array:
        """Each site's period; there are ``count`` to hold out."""
        if count < 2 - self.forward:
            raise ValueError(f"{self!r} needs more periods, to train on some and hold out others.")
        times = self._times(X if groups is None else groups, present)
        return np.searchsorted(_cuts(times[present], count + self.forward), times)

    def _times(self, sites: Points | None, present: Array) -> Array:
        if isinstance(sites, DatedPlaces):
            times = sites.times.copy()
        elif isinstance(sites, pd.DataFrame):
            times = record_times(sites, self.date_column)
        elif (
            isinstance(sites, Sequence | np.ndarray | pd.Series | pd.Index) and np.ndim(sites) == 1
        ):
            times = record_times(pd.DataFrame({"time": sites}), "time")
        else:
            times = np.full(len(present), np.nan)
        is_undated = np.isnan(times)
        if lacking := int((is_undated & present).sum()):
            raise ValueError(
                f"Folds of time need a date for every presence, but {lacking:,} have none. Drop "
                f"those, or name the column with {type(self).__name__}(date_column=...)."
            )
        # Background of static layers belongs to no time, so it is dealt as the presences are.
        dealt = np.random.default_rng(0).permutation(is_undated.sum())
        times[is_undated] = np.sort(times[present])[dealt * present.sum() // max(len(dealt), 1)]
        return times

    def _may_train(self, periods: Array, held_out: int) -> Array:
        return periods < held_out if self.forward else periods != held_out

    def _checked(self, train: Array, test: Array, present: Array) -> Split:
        if present[train].all() or not present[train].any():
            raise ValueError(
                f"{self!r} leaves a fold without presences or without other sites to train on. "
                "Use fewer folds."
            )
        return np.flatnonzero(train), np.flatnonzero(test)


def _cuts(times: Array, count: int) -> Array:
    """Between ``count`` periods, which share the times evenly and never part equal ones."""
    distinct, sizes = np.unique(times, return_counts=True)
    if len(distinct) < count:
        raise ValueError(
            f"The presences are of {len(distinct)} different times, too few for {count} periods. "
            "Use fewer folds."
        )
    before = np.cumsum(sizes)
    cuts = []
    start = 0
    for left in range(count, 1, -1):
        done = before[start - 1] if start else 0
        wanted = done + (before[-1] - done) / left
        last = start + int(np.abs(before[start : len(before) - left + 1] - wanted).argmin())
        cuts.append((distinct[last] + distinct[last + 1]) / 2)
        start = last + 1
    return np.array(cuts)


@described()
@dataclass(repr=False, eq=False, kw_only=True)
class TimeBlocks(TimeSplitter):
    """Periods that follow one another, each with about as many presences.

    The scores say how well the model carries to another time, in the same region.

    Examples
    --------
    >>> folds = xsdm.evaluation.TimeBlocks(n_splits=2, forward=True)
    >>> years = [2001, 2001, 2002, 2002, 2003, 2003]
    >>> [(train.tolist(), test.tolist()) for train, test in folds.split(None, [1, 0] * 3, years)]
    [([0, 1], [2, 3]), ([0, 1, 2, 3], [4, 5])]
    """

    n_splits: int = 5

    @described(Splitter.labels)
    def labels(self, X: Table | None, y: ArrayLike | None, groups: Points | None = None) -> Array:
        """The fold that holds each site out.

        Parameters
        ----------
        groups
            The sites' dates or years, or a table with a column of them. By default ``X``.

        Returns
        -------
        numpy.ndarray
            Numbers from 0, in the order of the sites; -1 for a site that only trains.
        """
        return self._periods(X, is_present(y), groups, self.n_splits) - self.forward

    def _splits(
        self, X: Table | None, y: ArrayLike | None, groups: Points | None
    ) -> Iterator[Split]:
        labels = self.labels(X, y, groups)
        for fold in range(self.n_splits):
            yield self._checked(self._may_train(labels, fold), labels == fold, is_present(y))


@described(SpatialBlocks)
@dataclass(repr=False, eq=False, kw_only=True)
class SpaceTimeBlocks(TimeSplitter):
    """Hold out each period of each region, and train on other periods of other regions only.

    The scores say how well the model carries to a new place at a new time. A region is a fold of
    ``SpatialBlocks``.

    Parameters
    ----------
    n_regions, n_periods
        There is a fold for each pair of a region and a period that has sites.
    """

    n_regions: int = 3
    n_periods: int = 3
    block_km: float | None = None
    random_state: RandomState = 0

    @described(Splitter.labels)
    def labels(self, X: Table | None, y: ArrayLike | None, groups: Points | None = None) -> Array:
        """The pair of a period and a region that each site lies in.

        Parameters
        ----------
        groups
            A table of the sites' coordinates and dates. By default ``X``.

        Returns
        -------
        numpy.ndarray
            The period times ``n_regions``, plus the region; negative for a site that only trains.
        """
        periods = self._periods(X, is_present(y), groups, self.n_periods) - self.forward
        blocks = SpatialBlocks(
            n_splits=self.n_regions, block_km=self.block_km, random_state=self.random_state
        )
        return periods * self.n_regions + blocks.labels(X, y, site_places(X, groups))

    @described(labels)
    def get_n_splits(
        self, X: Table | None = None, y: ArrayLike | None = None, groups: Points | None = None
    ) -> int:
        """Count the folds.

        Returns
        -------
        int
            The pairs that have sites; without ``y``, all the pairs.
        """
        if y is None:
            return self.n_regions * self.n_periods
        return int((np.unique(self.labels(X, y, groups)) >= 0).sum())

    def _splits(
        self, X: Table | None, y: ArrayLike | None, groups: Points | None
    ) -> Iterator[Split]:
        labels = self.labels(X, y, groups)
        periods, regions = np.divmod(labels, self.n_regions)
        for label in np.unique(labels[labels >= 0]):
            period, region = divmod(label, self.n_regions)
            train = self._may_train(periods, period) & (regions != region)
            yield self._checked(train, labels == label, is_present(y))
