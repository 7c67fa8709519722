"""Folds whose held-out sites are as far from the training sites as the map's cells are."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial import ConvexHull, KDTree, QhullError
from scipy.spatial.distance import cdist
from scipy.stats import ks_2samp, wasserstein_distance

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_choice
from xsdm.common.seeds import RandomState, as_seed
from xsdm.evaluation.folds import Split, Splitter, Table, balance, is_present, site_places
from xsdm.grid.geodesy import MEAN_RADIUS_KM
from xsdm.grid.points import Places, Points
from xsdm.grid.stack import Stack
from xsdm.prepare.dated_background import draw_evenly
from xsdm.scorers.jit import kernel

Domain: TypeAlias = Points | xr.Dataset | xr.DataArray

_DOMAIN_POINTS = 4000
_MOST_LEAVES = 1000  # Of the tree of clusters. Further sites join the nearest leaf.
_MOST_PROBES = 2000  # The sites whose distances stand for all.
_CUTS = 100
_SHUFFLES = 2
_MOVES = 150
_SIGNIFICANCE = 0.05
_ROWS_AT_ONCE = 1000


@described()
@dataclass(repr=False, eq=False)
class KNNDM(Splitter):
    """Folds that are as hard to predict as the map is (Linnenbrink et al. 2024).

    It clusters the sites so that the distances from each to the nearest site of another fold are
    distributed as those from the study area's cells to the nearest site. Sites that are spread
    evenly over the area get random folds. No fold holds more than half of the sites.

    Parameters
    ----------
    domain
        Where the map is to be used: points that sample the area, a mask, or the predictors, for
        their valid cells. By default the background; for absences, the sites' convex hull.
    zeros
        What the sites with a ``y`` of 0 are. "absences" are clustered along with the presences;
        "background" joins the fold of the nearest presence. ``fit`` knows which. Elsewhere they
        are absences if there is a ``domain``, and background if not.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50)).compute()
    >>> records = xsdm.datasets.virtual_species(env).presences(80, random_state=0)
    >>> folds = xsdm.evaluation.KNNDM(n_splits=3)
    >>> env.sdm.fit(records, "glm", cv=folds, random_state=0).held_out["fold"].nunique()
    3
    """

    n_splits: int = 5
    _: KW_ONLY
    domain: Domain | None = None
    zeros: Literal["background", "absences"] | None = None
    random_state: RandomState = 0

    def __repr__(self) -> str:
        """Without the domain, which is large and may be confidential."""
        return f"KNNDM(n_splits={self.n_splits})"

    @described(Splitter.labels)
    def labels(self, X: Table | None, y: ArrayLike | None, groups: Points | None = None) -> Array:
        """The fold of each site. Without ``y``, all the sites are clustered.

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
        """The folds, with how well their distances match those of the map.

        Returns
        -------
        labels : numpy.ndarray
            The fold of each site.
        W : float
            The Wasserstein distance between the two distributions: in km, or without a CRS in
            the coordinates' own units. Beyond 2,000 sites, it is that of a sample of them.
        """
        places = site_places(X, groups)
        present = np.ones(len(places), bool) if y is None else is_present(y)
        is_sample = present if self._has_background else np.ones(len(places), bool)
        self._check_enough(present)
        seed = as_seed(self.random_state)
        domain = self._domain_points(places, is_sample, seed)
        matcher = _Matcher(places, is_sample, present, domain, seed)
        labels = balance(np.arange(len(places)), present, self.n_splits, seed)
        if matcher.is_clustered():
            labels = matcher.best(labels, self.n_splits)
        return labels, matcher.mismatch_of(labels)

    @property
    def _has_background(self) -> bool:
        check_choice("kind of zeros", self.zeros, (None, "background", "absences"))
        return self.zeros == "background" or (self.zeros is None and self.domain is None)

    def _check_enough(self, present: Array) -> None:
        if not isinstance(self.n_splits, int | np.integer) or self.n_splits < 2:
            raise ValueError(f"n_splits must be a whole number from 2, got {self.n_splits!r}.")
        fewest = np.unique(present, return_counts=True)[1].min()
        if fewest < self.n_splits:
            raise ValueError(
                f"{self.n_splits} folds need as many presences, and as many other sites, but "
                f"there are only {fewest}. Use fewer folds."
            )

    def _domain_points(self, places: Places, is_sample: Array, seed: int) -> Array:
        """In the space of ``Places.in_space``."""
        if self.domain is None:
            space = places.in_space()
            return _within_hull(places, seed) if is_sample.all() else space[~is_sample]
        domain = domain_places(self.domain, seed)
        space = domain.to(places.crs).in_space()
        space = space[np.isfinite(space).all(axis=1)]
        if not len(space):
            raise ValueError("The domain is empty. Pass points, or a mask that is true somewhere.")
        return space

    def _splits(
        self, X: Table | None, y: ArrayLike | None, groups: Points | None
    ) -> Iterator[Split]:
        labels = self.labels(X, y, groups)
        for fold in range(self.n_splits):
            yield np.flatnonzero(labels != fold), np.flatnonzero(labels == fold)


def domain_places(domain: Domain, seed: int) -> Places:
    """The points themselves, or a sample of a raster's cells by area."""
    if not isinstance(domain, xr.Dataset | xr.DataArray):
        return Places.of(domain)
    stack = Stack.of(domain)
    mask = domain if isinstance(domain, xr.DataArray) and domain.dtype == bool else None
    cells = draw_evenly(stack, _DOMAIN_POINTS, seed, mask)
    grid = stack.grid
    return Places(grid.x.centres(cells.columns), grid.y.centres(cells.rows), grid.crs)


def _within_hull(places: Places, seed: int) -> Array:
    """Even points between the sites, each a blend of the corners of a triangle of their hull."""
    plane = places.in_plane()
    space = places.in_space()
    try:
        corners = ConvexHull(plane).vertices
    except QhullError:  # On one line.
        order = np.lexsort(plane.T)
        return np.asarray(np.linspace(space[order[0]], space[order[-1]], _DOMAIN_POINTS))
    rng = np.random.default_rng(seed)
    fan = np.column_stack([np.full(len(corners) - 2, corners[0]), corners[1:-1], corners[2:]])
    areas = np.abs(np.linalg.det(plane[fan[:, 1:]] - plane[fan[:, :1]]))
    triangles = rng.choice(fan, _DOMAIN_POINTS, p=areas / areas.sum())
    shares = rng.dirichlet(np.ones(3), _DOMAIN_POINTS)
    points = np.einsum("pc,pcd->pd", shares, space[triangles])
    if places.crs is None:
        return points
    # Back up to the Earth's surface.
    radii = (shares * np.linalg.norm(space[triangles], axis=2)).sum(axis=1)
    return points * (radii / np.linalg.norm(points, axis=1))[:, None]


class _Matcher:
    """Searches for the folds that match, on a table of distances whose size is bounded."""

    def __init__(
        self, places: Places, is_sample: Array, present: Array, domain: Array, seed: int
    ) -> None:
        self.rng = np.random.default_rng(seed)
        self.is_on_earth = places.crs is not None
        self.is_sample = is_sample
        self.present = present
        self.space = places.in_space()
        self.sample = self.space[is_sample]
        self.tree = KDTree(self.sample)
        self.probes = self._at_most(len(self.sample), _MOST_PROBES)
        cells = domain[self._at_most(len(domain), _DOMAIN_POINTS)]
        self.wanted = np.sort(self._on_ground(self.tree.query(cells)[0]))

    def _at_most(self, count: int, most: int) -> Array:
        return np.sort(self.rng.permutation(count)[:most])

    def _on_ground(self, straight: Array) -> Array:
        return arc(straight) if self.is_on_earth else straight

    def _mismatch(self, straight: Array) -> float:
        return float(wasserstein_distance(self._on_ground(straight), self.wanted))

    def is_clustered(self) -> bool:
        """Whether the sites are nearer to each other than the cells are to them."""
        apart = self._on_ground(self.tree.query(self.sample[self.probes], [2])[0][:, 0])
        test = ks_2samp(apart, self.wanted, alternative="greater", method="asymp")
        return bool(test.pvalue < _SIGNIFICANCE)

    def mismatch_of(self, labels: Array) -> float:
        folds = labels[self.is_sample]
        probes = self.sample[self.probes]
        apart = np.empty(len(probes))
        for fold in np.unique(folds):
            own = folds[self.probes] == fold
            apart[own] = KDTree(self.sample[folds != fold]).query(probes[own])[0]
        return self._mismatch(apart)

    def best(self, fallback: Array, n_splits: int) -> Array:
        """The best folds of whole clusters that each hold both classes; else ``fallback``."""
        leaves, leaf_of = self._leaves()
        sample_leaf = leaf_of[self.is_sample]
        sizes = np.bincount(sample_leaf, minlength=len(leaves))
        classes = [
            np.bincount(leaf_of[self.present == value], minlength=len(leaves))
            for value in np.unique(self.present)
        ]
        reach = self._reach(sample_leaf, len(leaves))
        probe_leaf = sample_leaf[self.probes]
        # Two folds cannot both hold less than half.
        most = max(0.5, 1.2 / n_splits) * len(self.sample)

        def mismatch(folds: Array) -> float:
            is_filled = all(np.bincount(folds, own, n_splits).all() for own in classes)
            if not is_filled or np.bincount(folds, sizes).max() > most:
                return np.inf
            return self._mismatch(_nearest_in_other_fold(reach, folds, folds[probe_leaf]))

        if len(leaves) < n_splits:
            return fallback
        deals = _deals(leaves, sizes, n_splits, self.rng)
        cluster, folds = min(deals, key=lambda deal: mismatch(deal[1]))
        folds = _improved(folds, cluster, mismatch, self.rng)
        return folds[leaf_of] if mismatch(folds) < self.mismatch_of(fallback) else fallback

    def _leaves(self) -> tuple[Array, Array]:
        """The sites that the tree is grown on, and the one nearest to each site or background."""
        leaves = self.sample[self._at_most(len(self.sample), _MOST_LEAVES)]
        leaves = np.unique(leaves, axis=0)
        return leaves, np.asarray(KDTree(leaves).query(self.space)[1])

    def _reach(self, sample_leaf: Array, count: int) -> Array:
        """The distance from each probe (columns) to the nearest site of each leaf (rows)."""
        probes = self.sample[self.probes]
        reach = np.full((count, len(probes)), np.inf)
        for start in range(0, len(self.sample), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            _lower_rows(reach, sample_leaf[rows], cdist(self.sample[rows], probes))
        return reach


def arc(straight: Array) -> Array:
    """The km along the ground above chords of the Earth."""
    diameter = 2 * MEAN_RADIUS_KM
    return diameter * np.arcsin(np.minimum(straight / diameter, 1))


@kernel
def _lower_rows(table: Array, rows: Array, values: Array) -> None:
    for k in range(len(rows)):
        for column in range(table.shape[1]):
            table[rows[k], column] = min(table[rows[k], column], values[k, column])


def _nearest_in_other_fold(reach: Array, leaf_folds: Array, probe_folds: Array) -> Array:
    by_fold = np.full((leaf_folds.max() + 1, reach.shape[1]), np.inf)
    _lower_rows(by_fold, leaf_folds, reach)
    by_fold[probe_folds, np.arange(len(probe_folds))] = np.inf
    return np.asarray(by_fold.min(axis=0))


def _deals(
    leaves: Array, sizes: Array, n_splits: int, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """The cluster and the fold of each leaf: Ward's tree at many heights, dealt in many orders."""
    tree = ward(leaves)
    centred = leaves - np.average(leaves, axis=0, weights=sizes)
    along = centred @ np.linalg.eigh(centred.T * sizes @ centred)[1][:, -1]
    counts = np.geomspace(n_splits, max(len(leaves) - 2, n_splits), _CUTS).round()
    for count in np.unique(counts):
        cluster = fcluster(tree, count, "maxclust") - 1
        members = np.bincount(cluster, sizes)
        # Along the longest axis, neighbours go to different folds.
        order = np.argsort(np.bincount(cluster, along * sizes) / members)
        yield cluster, _dealt(order, members, n_splits)[cluster]
        for _ in range(_SHUFFLES):
            yield cluster, _dealt(rng.permutation(len(members)), members, n_splits)[cluster]


def _dealt(order: Array, members: Array, n_splits: int) -> Array:
    """A cluster as large as a fold becomes one. The rest go round the other folds, in order."""
    is_large = members[order] >= members.sum() / n_splits
    large = order[is_large]
    small = order[~is_large]
    folds = np.empty(len(members), np.intp)
    folds[large] = np.arange(len(large))
    folds[small] = len(large) + np.arange(len(small)) % max(n_splits - len(large), 1)
    return folds


def _improved(
    folds: Array, cluster: Array, mismatch: Callable[[Array], float], rng: np.random.Generator
) -> Array:
    """Move one cluster at a time to another fold, wherever that helps."""
    least = mismatch(folds)
    moves = np.argwhere(np.ones((cluster.max() + 1, folds.max() + 1)))
    for moved, fold in rng.permutation(moves)[:_MOVES]:
        changed = np.where(cluster == moved, fold, folds)
        if (found := mismatch(changed)) < least:
            folds = changed
            least = found
    return folds
