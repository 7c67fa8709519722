"""Forests of extremely randomised trees, for one species or shared by a community."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from xsdm.arrays import Array
from xsdm.common.parallel import map_threads
from xsdm.models.base import Estimator
from xsdm.models.encoding import category_table, replacing
from xsdm.models.fitted import Fitted
from xsdm.models.smooth_terms import tamed
from xsdm.models.solvers.extra_trees import Growth, Tree, grow_tree
from xsdm.scorers.base import Scorer, doubles
from xsdm.scorers.forest import Forest
from xsdm.scorers.tiles import score_rows
from xsdm.sites.table import Sites

_TREES_PER_BATCH = 25
_SHARE_TRIED = 0.6
_MOST_SITES_PER_TREE = 10_000
_MIN_LEAF = 3
_MOST_LEAVES = 1000


@dataclass(kw_only=True, repr=False, eq=False)
class ExtraTrees(Estimator):
    """Trees with random cuts, whose leaves shrink towards their parents: smoother than a forest."""

    n_trees: int = 200

    max_rows: ClassVar = 50_000

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        seen = sites.y[:, None]
        return fit_forests(sites, seen, seen, self.n_trees, 10.0, seed)[0]


def fit_forests(
    sites: Sites, guides: Array, chances: Array, n_trees: int, shrinkage: float, seed: int
) -> list[Fitted]:
    """A model for each column of ``chances``. All have the splits that best divide ``guides``."""
    sites, taming = tamed(sites.with_unit_weights())
    sites, ordering = _with_ordered_classes(sites, guides[:, 0])
    size = min(len(sites), _MOST_SITES_PER_TREE)
    growth = Growth(
        columns=doubles(sites.X.T),
        weights=doubles(sites.weight),
        guides=doubles(guides * sites.weight[:, None]),
        responses=doubles(chances * sites.weight[:, None]),
        n_tried=max(round(_SHARE_TRIED * sites.X.shape[1]), 1),
        min_leaf=max(_MIN_LEAF, size // _MOST_LEAVES),
        shrinkage=float(shrinkage),
    )

    def grow(first: int) -> list[Tree]:
        rng = np.random.default_rng([seed, first])
        count = min(_TREES_PER_BATCH, n_trees - first)
        return [grow_tree(growth, rng.permutation(len(sites))[:size], rng) for _ in range(count)]

    batches = map_threads(grow, range(0, n_trees, _TREES_PER_BATCH))
    forests = _lowered([tree for batch in batches for tree in batch])
    return [Fitted.linked("clip", taming, ordering, forest) for forest in forests]


def _with_ordered_classes(sites: Sites, guide: Array) -> tuple[Sites, Scorer | None]:
    """Each class as its mean of the guide, for the trees to cut as a number."""
    tables = []
    for column in sites.categories:
        codes = sites.X[:, column].astype(np.intp)
        sums = np.bincount(codes, sites.weight * (guide - guide.mean()), sites.levels[column])
        totals = np.bincount(codes, sites.weight, sites.levels[column])
        tables.append(category_table(column, sums / (totals + 5)))
    ordering = replacing(tables)
    if ordering is None:
        return sites, None
    return replace(sites, X=score_rows(ordering, sites.X, sites.X.shape[1])), ordering


def _lowered(trees: list[Tree]) -> list[Forest]:
    """A forest per response. They share every array but that of the values."""
    sizes = np.array([len(tree.left) for tree in trees])
    roots = np.cumsum(sizes) - sizes
    left = np.concatenate([tree.left for tree in trees])
    is_leaf = left < 0
    left = np.where(is_leaf, -1, left + np.repeat(roots, sizes)).astype(np.int32)
    right = np.where(is_leaf, left, left + 1)
    inputs = np.concatenate([tree.input for tree in trees])
    values = np.concatenate([tree.values.T for tree in trees], axis=1)
    values *= np.where(is_leaf, 1 / len(trees), 1).astype(np.float32)
    return [Forest(roots, left, right, inputs, own) for own in np.ascontiguousarray(values)]
