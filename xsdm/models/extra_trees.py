"""Forests of extremely randomised trees, for one species or shared by a community."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from xsdm.arrays import Array
from xsdm.common.parallel import map_threads
from xsdm.models.base import Estimator
from xsdm.models.encoding import category_table, replacing
from xsdm.models.fitted import Fitted
from xsdm.models.smooth_terms import tamed
from xsdm.models.solvers.extra_trees import Grove, Growth, grow_grove
from xsdm.scorers.affine import Affine
from xsdm.scorers.base import Scorer, doubles
from xsdm.scorers.compose import chain
from xsdm.scorers.forest import Forest
from xsdm.scorers.tiles import score_rows
from xsdm.sites.table import Sites

_TREES_PER_BATCH = 16
_SHARE_TRIED = 0.6
_MOST_SITES_PER_TREE = 10_000
_MIN_LEAF = 3
_LEAVES_OF_ALL_SPECIES = 50_000
_STEPS = 250
"""Cuts lie between so many steps of a predictor, which the kernel then ranks in one byte."""
_CLASS_PRIOR_SITES = 5


@dataclass(kw_only=True, repr=False, eq=False)
class ExtraTrees(Estimator):
    """Trees with random cuts, whose leaves shrink towards their parents: smoother than a forest."""

    n_trees: int = 128
    shrinkage: float = 10.0

    max_rows: ClassVar = 100_000

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        seen = sites.y[:, None]
        front, (forest,) = grow_forests(sites, seen, seen, self.n_trees, self.shrinkage, seed)
        return Fitted.linked("clip", front, forest)


def grow_forests(
    sites: Sites, guides: Array, chances: Array, n_trees: int, shrinkage: float, seed: int
) -> tuple[Scorer, list[Forest]]:
    """The step that gives the trees their inputs, and a forest for each column of ``chances``.

    All the forests have the splits that best divide the columns of ``guides``.
    """
    sites = sites.with_unit_weights()
    n_predictors = sites.X.shape[1]
    front = _to_steps(sites, guides[:, 0])
    counted = np.flatnonzero(sites.weight)
    size = min(len(counted), _MOST_SITES_PER_TREE)
    # Each species has its own values of the leaves, so a large community gets smaller trees.
    most_leaves = int(np.clip(_LEAVES_OF_ALL_SPECIES // chances.shape[1], 300, 1000))
    growth = Growth(
        steps=np.ceil(score_rows(front, sites.X, n_predictors).T).astype(np.uint8, order="C"),
        weights=doubles(sites.weight),
        guides=doubles(guides * sites.weight[:, None]),
        responses=doubles(chances * sites.weight[:, None]),
        n_tried=max(round(_SHARE_TRIED * n_predictors), 1),
        min_leaf=max(min(_MIN_LEAF, size // 4), size // most_leaves, 1),
        shrinkage=float(shrinkage),
    )

    def grow(first: int) -> Grove:
        rng = np.random.default_rng([seed, first])
        count = min(_TREES_PER_BATCH, n_trees - first)
        samples = np.array([rng.permutation(counted)[:size] for _ in range(count)])
        return grow_grove(growth, samples, rng)

    batches = map_threads(grow, range(0, n_trees, _TREES_PER_BATCH))
    return front, _lowered(Grove(*map(np.concatenate, zip(*batches, strict=True))))


def _to_steps(sites: Sites, guide: Array) -> Scorer:
    """Tamed numbers, and each class as its mean of the guide, stretched over the steps."""
    tables = []
    for column in sites.categories:
        codes = sites.X[:, column].astype(np.intp)
        excess = sites.weight * (guide - np.average(guide, weights=sites.weight))
        sums = np.bincount(codes, excess, sites.levels[column])
        totals = np.bincount(codes, sites.weight, sites.levels[column])
        tables.append(category_table(column, sums / (totals + _CLASS_PRIOR_SITES)))
    as_numbers = chain(tamed(sites)[1], replacing(tables))
    X = score_rows(as_numbers, sites.X, sites.X.shape[1])
    step = np.where(np.ptp(X, axis=0) > 1e-9, np.ptp(X, axis=0) / _STEPS, 1.0)
    return chain(as_numbers, Affine.scaling(X.min(axis=0) - step / 2, step))


def _lowered(grove: Grove) -> list[Forest]:
    """A forest per response. They share every array but that of the values."""
    roots = np.cumsum(grove.sizes) - grove.sizes
    is_leaf = grove.left < 0
    left = np.where(is_leaf, -1, grove.left + np.repeat(roots, grove.sizes)).astype(np.int32)
    right = np.where(is_leaf, left, left + 1)
    shares = np.where(is_leaf, 1 / len(roots), 1)
    return [
        Forest(roots, left, right, grove.input, own * shares).rounded() for own in grove.values.T
    ]
