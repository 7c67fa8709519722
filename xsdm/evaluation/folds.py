"""Cross-validation that keeps neighbouring sites together, as scikit-learn splitters.

Each takes the sites' coordinates as ``groups``: points, a table with lon/lat or x/y columns, or
an array of two columns. Without a CRS, distances are in the coordinates' own units.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from sklearn.cluster import KMeans
from sklearn.model_selection import BaseCrossValidator

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_choice, check_positive
from xsdm.common.seeds import RandomState, as_seed
from xsdm.grid.geodesy import chord
from xsdm.grid.points import Places, Points

Split: TypeAlias = tuple[Array, Array]
"""The rows to train on, and those held out."""
Table: TypeAlias = pd.DataFrame | Array

_VARIOGRAM_SITES = 600
_LAGS = 60
_SILL = 0.95
_MOST_SHRINKINGS = 60


class Splitter(BaseCrossValidator):
    """What xsdm's splitters share. Each gives every site one fold, in ``labels``.

    Parameters
    ----------
    n_splits
        The number of folds.
    """

    __metadata_request__split: ClassVar = {"groups": True}
    n_splits: int

    def labels(self, X: Table | None, y: ArrayLike | None, groups: Points | None = None) -> Array:
        """The fold of each site.

        Parameters
        ----------
        X
            The predictors, with a row per site.
        y
            1 at the presences, and 0 at the other sites.
        groups
            The sites' coordinates: points, a table with lon/lat or x/y columns, or an array of two
            columns. By default the coordinates in ``X``, if it is a table.

        Returns
        -------
        numpy.ndarray
            Numbers from 0, in the order of the sites.
        """
        raise NotImplementedError

    @described(labels)
    def get_n_splits(
        self, X: Table | None = None, y: ArrayLike | None = None, groups: Points | None = None
    ) -> int:
        """Count the folds.

        Returns
        -------
        int
            How many pairs ``split`` yields.
        """
        return self.n_splits

    @described(labels)
    def split(
        self, X: Table | None, y: ArrayLike | None = None, groups: Points | None = None
    ) -> Iterator[Split]:
        """Hold out each fold in turn.

        Returns
        -------
        iterator
            For each fold, the positions of the sites to train on, and of those held out.
        """
        return self._splits(X, y, groups)

    def _splits(
        self, X: Table | None, y: ArrayLike | None, groups: Points | None
    ) -> Iterator[Split]:
        present = is_present(y)
        labels = self.labels(X, present, groups)
        ones, zeros = _class_counts(labels, present, self.n_splits)
        if not (ones.all() and zeros.all()):
            raise ValueError(
                f"{self!r} leaves a fold without presences or without background: the folds hold "
                f"{ones.tolist()} presences and {zeros.tolist()} other sites. Use "
                "smaller blocks or fewer folds."
            )
        for fold in range(self.n_splits):
            yield np.flatnonzero(labels != fold), np.flatnonzero(labels == fold)


def is_present(y: ArrayLike | None) -> Array:
    if y is None:
        raise ValueError("These folds are balanced on presences, so they need y.")
    classes = np.asarray(y)
    return classes == np.unique(classes)[-1]


def _class_counts(labels: Array, present: Array, count: int) -> tuple[Array, Array]:
    """The presences under each label, and the other sites."""
    ones = np.bincount(labels[present], minlength=count)
    return ones, np.bincount(labels, minlength=count) - ones


def site_places(X: Table | None, groups: Points | None) -> Places:
    # An array of two predictors must not pass for coordinates.
    if groups is None and isinstance(X, pd.DataFrame):
        groups = X
    places = None if groups is None else Places.find(groups)
    if places is None or not np.isfinite(places.x + places.y).all():
        raise ValueError(
            "Spatial folds need the coordinates of every site. Add lon/lat or x/y columns, pass "
            "the points as groups=, or use random folds with cv=5."
        )
    return places


def _standardised(X: Table | None, rows: Array | slice = slice(None)) -> Array:
    """These rows of the numeric predictors that vary, on the scale of all rows; 0 where missing."""
    numeric = pd.DataFrame(X).select_dtypes("number")
    if numeric.empty:
        return np.empty((len(numeric), 0))
    spread = numeric.std()
    scaled = (numeric.iloc[rows] - numeric.mean()) / spread
    return np.asarray(scaled.loc[:, spread > 0].fillna(0), float)


def autocorrelation_range(plane: Array, X: Table | None, seed: int) -> float:
    """The median, over standardised predictors, of the lag at which the variogram reaches 0.95."""
    rows = np.random.default_rng(seed).permutation(len(plane))[:_VARIOGRAM_SITES]
    values = _standardised(X, rows)
    distance = pdist(plane[rows])
    if not values.shape[1] or not distance.any():
        return float(np.ptp(plane, axis=0).max())
    lag_width = distance.max() / _LAGS
    lag = (distance / lag_width).astype(np.intp)
    pairs = np.maximum(np.bincount(lag), 1)
    ranges = []
    for column in values.T:
        semivariance = np.bincount(lag, pdist(column[:, None], "sqeuclidean")) / 2 / pairs
        reached = np.flatnonzero(semivariance >= _SILL)
        first = reached[0] if len(reached) else len(semivariance)
        ranges.append(first + 1)
    return float(np.median(ranges) * lag_width)


def squares_of(plane: Array, size: float) -> tuple[Array, Array]:
    """The column and the row of the square that each site lies in."""
    east, north = (np.floor((own - own.min()) / size).astype(np.int64) for own in plane.T)
    return east, north


def balance(groups: Array, present: Array, n_splits: int, seed: int) -> Array:
    """Deal whole groups to folds, largest first: evenly by presences, then by other sites."""
    names, group = np.unique(groups, return_inverse=True)
    ones, zeros = _class_counts(group, present, len(names))
    shuffled = np.random.default_rng(seed).permutation(len(names))
    order = shuffled[np.lexsort((zeros[shuffled] == 0, -ones[shuffled]))]
    fold_of = np.empty(len(names), np.intp)
    occupied = order[ones[order] > 0]
    vacant = order[ones[order] == 0]
    # A heap keeps the lightest fold first.
    loads = [(0, 0, fold) for fold in range(n_splits)]
    for k in occupied:
        fold_ones, fold_zeros, fold = loads[0]
        fold_of[k] = fold
        heapq.heapreplace(loads, (fold_ones + int(ones[k]), fold_zeros + int(zeros[k]), fold))
    loads = sorted((fold_zeros, fold_ones, fold) for fold_ones, fold_zeros, fold in loads)
    for k in vacant:
        fold_zeros, fold_ones, fold = loads[0]
        fold_of[k] = fold
        heapq.heapreplace(loads, (fold_zeros + int(zeros[k]), fold_ones, fold))
    return fold_of[group]


@described()
@dataclass(repr=False, eq=False, kw_only=True)
class SpatialBlocks(Splitter):
    """Square blocks, dealt to folds so that each has about as many presences.

    Parameters
    ----------
    block_km
        The side of a block. By default the range of the predictors' spatial autocorrelation, shrunk
        until every fold has at least half its share of the presences, and some other sites.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50)).compute()
    >>> records = xsdm.datasets.virtual_species(env).presences(80, random_state=0)
    >>> blocks = xsdm.evaluation.SpatialBlocks(n_splits=3, block_km=100)
    >>> len(env.sdm.fit(records, "glm", cv=blocks, random_state=0).fold_scores)
    3
    """

    n_splits: int = 5
    block_km: float | None = None
    random_state: RandomState = 0

    @described(Splitter.labels)
    def labels(self, X: Table | None, y: ArrayLike | None, groups: Points | None = None) -> Array:
        """The fold of the block that each site lies in.

        Returns
        -------
        numpy.ndarray
            Numbers from 0, in the order of the sites.
        """
        return self.layout(X, y, groups)[0]

    @described(Splitter.labels)
    def layout(
        self, X: Table | None, y: ArrayLike | None, groups: Points | None = None
    ) -> tuple[Array, float]:
        """The folds, with the size of block that was chosen.

        Returns
        -------
        labels : numpy.ndarray
            The fold of each site.
        side : float
            Of the blocks: in km, or without a CRS in the coordinates' own units.
        """
        check_positive("block_km", self.block_km)
        plane = site_places(X, groups).in_plane()
        present = is_present(y)
        seed = as_seed(self.random_state)

        def deal(size: float) -> Array:
            east, north = squares_of(plane, size)
            return balance(east << 32 | north, present, self.n_splits, seed)

        if self.block_km is not None:
            return deal(self.block_km), self.block_km
        size = autocorrelation_range(plane, X, seed) or 1.0
        fallback = None
        for _ in range(_MOST_SHRINKINGS):
            labels = deal(size)
            ones, zeros = _class_counts(labels, present, self.n_splits)
            if ones.min() >= ones.mean() / 2 and zeros.min() >= zeros.mean() / 10:
                return labels, size
            if fallback is None and ones.all() and zeros.all():
                fallback = labels, size
            size *= 0.75
        return fallback or (labels, size)


@dataclass(repr=False, eq=False, kw_only=True)
class Checkerboard(Splitter):
    """Squares that alternate between two folds, or among four.

    Parameters
    ----------
    block_km
        The side of a square.
    n_splits
        2 or 4.
    """

    block_km: float
    n_splits: int = 2

    @described(Splitter.labels)
    def labels(self, X: Table | None, y: ArrayLike | None, groups: Points | None = None) -> Array:
        """The fold of the square that each site lies in.

        Returns
        -------
        numpy.ndarray
            Numbers from 0, in the order of the sites.
        """
        check_choice("number of checkerboard folds", self.n_splits, (2, 4))
        check_positive("block_km", self.block_km)
        east, north = squares_of(site_places(X, groups).in_plane(), self.block_km)
        if self.n_splits == 2:
            return (east + north) % 2
        return 2 * (east % 2) + north % 2


@described()
@dataclass(repr=False, eq=False, kw_only=True)
class EnvironmentalClusters(Splitter):
    """A fold for each k-means cluster of the presences; other sites join the nearest."""

    n_splits: int = 5
    random_state: RandomState = 0

    @described(Splitter.labels)
    def labels(self, X: Table | None, y: ArrayLike | None, groups: Points | None = None) -> Array:
        """The cluster of each site, by its standardised numeric predictors.

        Parameters
        ----------
        groups
            Not used.

        Returns
        -------
        numpy.ndarray
            Numbers from 0, in the order of the sites.
        """
        values = _standardised(X)
        clusters = KMeans(self.n_splits, n_init=5, random_state=as_seed(self.random_state))
        return np.asarray(clusters.fit(values[is_present(y)]).predict(values))


@dataclass(repr=False, eq=False, kw_only=True)
class BufferedLeaveOneOut(Splitter):
    """Hold out each presence in turn, and train on nothing near it.

    Every other site is held out with the presence nearest to it. ``fit`` pools these folds into
    one set of scores.

    Parameters
    ----------
    buffer_km
        No site within this distance of the held-out presence is trained on.
    """

    buffer_km: float

    @described(Splitter.labels)
    def get_n_splits(
        self, X: Table | None = None, y: ArrayLike | None = None, groups: Points | None = None
    ) -> int:
        """Count the folds.

        Returns
        -------
        int
            The number of presences.
        """
        return int(is_present(y).sum())

    @described(Splitter.labels)
    def labels(self, X: Table | None, y: ArrayLike | None, groups: Points | None = None) -> Array:
        """The presence that each site is held out with.

        Returns
        -------
        numpy.ndarray
            Its position among the presences, in the order of the sites.
        """
        space = site_places(X, groups).in_space()
        present = is_present(y)
        labels = np.asarray(KDTree(space[present]).query(space)[1])
        labels[present] = np.arange(present.sum())
        return labels

    def _splits(
        self, X: Table | None, y: ArrayLike | None, groups: Points | None
    ) -> Iterator[Split]:
        check_positive("buffer_km", self.buffer_km)
        places = site_places(X, groups)
        present = is_present(y)
        labels = self.labels(X, y, places)
        space = places.in_space()
        reach = chord(self.buffer_km) if places.crs else self.buffer_km
        for fold, centre in enumerate(space[present]):
            train = (np.linalg.norm(space - centre, axis=1) > reach) & (labels != fold)
            if not (present[train].any() and (~present[train]).any()):
                raise ValueError(f"A buffer of {self.buffer_km} km leaves nothing to train on.")
            yield np.flatnonzero(train), np.flatnonzero(labels == fold)
