"""Cross-validation that keeps neighbouring sites together, as scikit-learn splitters.

Each takes the sites' coordinates as ``groups``: points, a table with lon/lat or x/y columns, or
an array of two columns. Without a CRS, distances are in the coordinates' own units.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from sklearn.cluster import KMeans
from sklearn.model_selection import BaseCrossValidator

from xsdm.arrays import Array
from xsdm.common.messages import check_choice, check_positive
from xsdm.common.seeds import RandomState, as_seed
from xsdm.grid.geodesy import chord
from xsdm.grid.points import Places

Split = tuple[Array, Array]


class Splitter(BaseCrossValidator):
    """What xsdm's splitters share. Each gives every site one fold, in ``labels``."""

    __metadata_request__split: ClassVar = {"groups": True}
    needs_places: ClassVar = True
    n_splits: int

    def labels(self, X: Any, y: Any, groups: Any = None) -> Array:
        """The fold of each site, in input order."""
        raise NotImplementedError

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        present = _is_present(y)
        labels = self.labels(X, present, groups)
        counts = [
            np.bincount(labels[rows], minlength=self.n_splits) for rows in (present, ~present)
        ]
        if not np.all(counts):
            raise ValueError(
                f"{self!r} leaves a fold without presences or without background: the folds hold "
                f"{counts[0].tolist()} presences and {counts[1].tolist()} other sites. Use "
                "smaller blocks or fewer folds."
            )
        for fold in range(self.n_splits):
            yield np.flatnonzero(labels != fold), np.flatnonzero(labels == fold)


def _is_present(y: Any) -> Array:
    if y is None:
        raise ValueError("These folds are balanced on presences, so they need y.")
    return np.asarray(y) == np.unique(y)[-1]


def _places(X: Any, groups: Any) -> Places:
    # An array of two predictors must not pass for coordinates.
    places = Places.find(X if groups is None and isinstance(X, pd.DataFrame) else groups)
    if places is None or not np.isfinite(places.x + places.y).all():
        raise ValueError(
            "Spatial folds need the coordinates of every site. Add lon/lat or x/y columns, pass "
            "the points as groups=, or use random folds with cv=5."
        )
    return places


def _standardised(X: Any) -> Array:
    numeric = pd.DataFrame(X).select_dtypes("number")
    spread = numeric.std()
    return np.asarray(((numeric - numeric.mean()) / spread).loc[:, spread > 0].fillna(0), float)


def autocorrelation_range(plane: Array, values: Array, seed: int) -> float:
    """The median, over standardised predictors, of the lag at which the variogram reaches 0.95."""
    rows = np.random.default_rng(seed).permutation(len(plane))[:600]
    distance = pdist(plane[rows])
    if not values.shape[1] or not distance.any():
        return float(np.ptp(plane, axis=0).max())
    lag_width = distance.max() / 60
    lag = (distance / lag_width).astype(np.intp)
    pairs, ranges = np.bincount(lag), []
    for column in values[rows].T:
        variance = np.bincount(lag, pdist(column[:, None], "sqeuclidean") / 2) / np.maximum(
            pairs, 1
        )
        ranges.append(np.argmax(np.append(variance, 1) >= 0.95) + 1)
    return float(np.median(ranges) * lag_width)


def _squares(plane: Array, size: float) -> Array:
    return np.floor((plane - plane.min(axis=0)) / size).astype(np.int64)


def balance(groups: Array, present: Array, n_splits: int, seed: int) -> Array:
    """Deal whole groups to folds, largest first: evenly by presences, then by other sites."""
    group = np.unique(groups, return_inverse=True)[1]
    ones, zeros = np.bincount(group, present), np.bincount(group, ~present)
    shuffled = np.random.default_rng(seed).permutation(len(ones))
    totals, fold_of = [[0.0, 0.0] for _ in range(n_splits)], np.empty(len(ones), np.intp)
    for k in shuffled[np.lexsort((zeros[shuffled] == 0, -ones[shuffled]))]:
        loads = totals if ones[k] else [total[::-1] for total in totals]
        fold_of[k] = fold = loads.index(min(loads))
        totals[fold][0] += ones[k]
        totals[fold][1] += zeros[k]
    return fold_of[group]


@dataclass(repr=False, eq=False, kw_only=True)
class SpatialBlocks(Splitter):
    """Square blocks, dealt to folds so that each has about as many presences.

    Parameters
    ----------
    block_km
        By default the range of the predictors' spatial autocorrelation, shrunk until every fold
        has at least half its share of the presences, and some other sites.
    """

    n_splits: int = 5
    block_km: float | None = None
    random_state: RandomState = 0

    def labels(self, X: Any, y: Any, groups: Any = None) -> Array:
        return self.layout(X, y, groups)[0]

    def layout(self, X: Any, y: Any, groups: Any = None) -> tuple[Array, float]:
        """The fold of each site, and the side of the blocks."""
        check_positive("block_km", self.block_km)
        plane, present, seed = (
            _places(X, groups).in_plane(),
            _is_present(y),
            as_seed(self.random_state),
        )
        size = self.block_km or autocorrelation_range(plane, _standardised(X), seed) or 1.0
        fallback = None
        for _ in range(60):
            squares = _squares(plane, size)
            labels = balance(squares[:, 0] << 32 | squares[:, 1], present, self.n_splits, seed)
            ones, zeros = (np.bincount(labels, rows, self.n_splits) for rows in (present, ~present))
            if self.block_km or (
                ones.min() >= ones.mean() / 2 and zeros.min() >= zeros.mean() / 10
            ):
                return labels, size
            if fallback is None and ones.all() and zeros.all():
                fallback = labels, size
            size *= 0.75
        return fallback or (labels, size)


@dataclass(repr=False, eq=False, kw_only=True)
class Checkerboard(Splitter):
    """Squares of ``block_km`` that alternate between two folds, or among four."""

    block_km: float
    n_splits: int = 2

    def labels(self, X: Any, y: Any, groups: Any = None) -> Array:
        check_choice("number of checkerboard folds", self.n_splits, (2, 4))
        check_positive("block_km", self.block_km)
        east, north = (_squares(_places(X, groups).in_plane(), self.block_km) % 2).T
        return east ^ north if self.n_splits == 2 else 2 * east + north


@dataclass(repr=False, eq=False, kw_only=True)
class EnvironmentalClusters(Splitter):
    """A fold for each k-means cluster of the presences; other sites join the nearest."""

    needs_places: ClassVar = False
    n_splits: int = 5
    random_state: RandomState = 0

    def labels(self, X: Any, y: Any, groups: Any = None) -> Array:
        values = _standardised(X)
        clusters = KMeans(self.n_splits, n_init=5, random_state=as_seed(self.random_state))
        return np.asarray(clusters.fit(values[_is_present(y)]).predict(values))


@dataclass(repr=False, eq=False, kw_only=True)
class BufferedLeaveOneOut(Splitter):
    """Hold out each presence in turn, and train on nothing within ``buffer_km`` of it.

    Every other site is held out with the presence nearest to it. ``fit`` pools these folds into
    one set of scores.
    """

    buffer_km: float

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return int(_is_present(y).sum())

    def labels(self, X: Any, y: Any, groups: Any = None) -> Array:
        space, present = _places(X, groups).in_space(), _is_present(y)
        labels = np.asarray(KDTree(space[present]).query(space)[1])
        labels[present] = np.arange(present.sum())
        return labels

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        check_positive("buffer_km", self.buffer_km)
        places, present, labels = _places(X, groups), _is_present(y), self.labels(X, y, groups)
        space, reach = places.in_space(), chord(self.buffer_km) if places.crs else self.buffer_km
        for fold, centre in enumerate(space[present]):
            train = (np.linalg.norm(space - centre, axis=1) > reach) & (labels != fold)
            if not (present[train].any() and (~present[train]).any()):
                raise ValueError(f"A buffer of {self.buffer_km} km leaves nothing to train on.")
            yield np.flatnonzero(train), np.flatnonzero(labels == fold)
