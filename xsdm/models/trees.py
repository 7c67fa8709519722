"""Random forests, grown by xsdm, and single classification trees, grown by scikit-learn."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_choice, check_positive
from xsdm.common.parallel import map_threads
from xsdm.evaluation.counts import poisson_deviance
from xsdm.models.abundance import from_rate
from xsdm.models.base import Estimator, Subsampling
from xsdm.models.encoding import ordered_by_response
from xsdm.models.fitted import Fitted
from xsdm.models.lowering.trees import grown_forest, sklearn_forest
from xsdm.models.sampling import tuning_folds
from xsdm.models.solvers.forest import Ranked, Trees, grow_trees
from xsdm.scorers.compose import chain
from xsdm.scorers.tiles import score_rows
from xsdm.sites.family import Family
from xsdm.sites.table import Sites

if TYPE_CHECKING:
    from sklearn.tree import DecisionTreeRegressor

_TREES_PER_BATCH = 25
# For choosing the size of leaves.
_TRIAL_TREES = 50
_MOST_JUDGED = 20_000
_PRIOR = 0.1
# Of the mean rate, added everywhere: leaves without a count do not prove that none can be made.
_LEAST_SHARE = 1e-3


def _contributions(gain: Array, names: tuple[Hashable, ...]) -> pd.Series:
    return pd.Series(100 * gain / (gain.sum() or 1), names)


@described()
@dataclass(kw_only=True, repr=False, eq=False)
class RandomForest(Estimator):
    """A random forest, down-sampled as in Valavi et al. (2021).

    Weights set each row's chance of being drawn. Classes are ordered by their share of presences.
    For counts, a leaf predicts its sites' total count over their total effort.

    Parameters
    ----------
    n_trees
        How many to average.
    downsample
        Grow each tree on as many background points as presences. "auto" does, unless ``fit`` is
        given true absences or ``balance=False``, so that the probabilities stay calibrated.
    max_features
        Predictors tried at each split: a count, a share, "sqrt", "log2", or None for all.
        It is rounded down, or for counts up.
    min_leaf
        Rows in a leaf. By default 1; for counts, the ``min_leaf_`` that predicts best out of bag.
    max_samples
        The most rows that one tree is grown on.
    """

    n_trees: int = 500
    downsample: bool | Literal["auto"] = "auto"
    max_features: int | float | str | None = "sqrt"
    min_leaf: int | None = None
    max_samples: int = 10_000

    takes_counts: ClassVar = True

    def _check_family(self, family: Family) -> None:
        if family.is_count and self.downsample and self.downsample != "auto":
            raise ValueError("Down-sampling the zeros would inflate counts. Leave out downsample.")

    def _for_unbalanced(self) -> dict[str, object]:
        return {"downsample": False} if self.downsample == "auto" else {}

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        for name in "n_trees", "min_leaf", "max_samples":
            check_positive(name, getattr(self, name))
        X, ordering = ordered_by_response(sites)
        ranked = Ranked.of(X)
        is_count = sites.family.is_count
        # With one predictor to try, large leaves mix habitats and overrate the poorer ones.
        n_tried = _count_tried(self.max_features, X.shape[1], np.ceil if is_count else np.floor)
        strata = [np.arange(len(sites))]
        if self.downsample and not is_count:
            strata = [np.flatnonzero(sites.y), np.flatnonzero(~sites.y)]
        size = min(*map(len, strata), max(self.max_samples // len(strata), 1))
        chances = [_chances(sites.weight[rows]) for rows in strata]
        y, effort = (sites.response, sites.effort) if is_count else (sites.y, None)

        def grow(first: int, count: int, leaf: int) -> tuple[Trees, Array]:
            """Some trees, and the rows that each was grown on."""
            rng = np.random.default_rng([seed, first])
            drawn = [
                rng.choice(rows, (count, size), p=own)
                for rows, own in zip(strata, chances, strict=True)
            ]
            seeds = rng.integers(2**64, size=count, dtype=np.uint64)
            samples = np.hstack(drawn)
            return grow_trees(ranked, y, samples, seeds, n_tried, leaf, effort), samples

        def batch(first: int) -> Trees:
            return grow(first, min(_TREES_PER_BATCH, self.n_trees - first), self.min_leaf_)[0]

        self.min_leaf_ = int(self.min_leaf or 1)
        if is_count and self.min_leaf is None:
            self.min_leaf_ = _choose_leaf(partial(grow, 0, _TRIAL_TREES), X, sites, size)
        batches = map_threads(batch, range(0, self.n_trees, _TREES_PER_BATCH))
        trees = Trees(*map(np.concatenate, zip(*batches, strict=True)))
        gain = np.bincount(trees.input, trees.gain, X.shape[1])
        self.contributions_ = _contributions(gain, self.schema_.names)
        if is_count:
            forest = replace(grown_forest(trees), offset=_LEAST_SHARE * sites.mean_rate)
            return from_rate(chain(ordering, forest), sites)
        return Fitted.linked("clip", ordering, grown_forest(trees))


def _choose_leaf(
    grow: Callable[[int], tuple[Trees, Array]], X: Array, sites: Sites, size: int
) -> int:
    """The leaf size with the lowest deviance out of bag. Clumped or sparse counts need more."""
    judged = np.arange(0, len(sites), len(sites) // _MOST_JUDGED + 1)
    own = sites[judged]
    largest = max(size // 12, 2)
    leaves = np.unique(np.geomspace(min(largest / 4, 1 + size // 500), largest, 6).round().clip(1))
    losses = []
    for leaf in leaves:
        trees, samples = grow(int(leaf))
        each_tree = replace(grown_forest(trees), outputs=len(samples))
        rates = score_rows(each_tree, X[judged], len(samples)) * len(samples)
        is_out = np.column_stack([~np.isin(judged, sample) for sample in samples])
        # The mean rate counts as a part of one tree, so that no site's prediction is 0.
        total = (rates * is_out).sum(axis=1) + _PRIOR * sites.mean_rate
        expected = own.effort * total / (is_out.sum(axis=1) + _PRIOR)
        losses.append(poisson_deviance(own.response, expected, own.weight))
    return int(leaves[np.argmin(losses)])


def _chances(weights: Array) -> Array | None:
    """None if they are equal, which NumPy draws from much faster."""
    return weights / weights.sum() if np.ptp(weights) else None


def _count_tried(
    max_features: int | float | str | None, n_predictors: int, rounded: np.ufunc
) -> int:
    if max_features is None:
        return n_predictors
    if isinstance(max_features, str):
        check_choice("value of max_features", max_features, ("sqrt", "log2"))
        count = np.sqrt(n_predictors) if max_features == "sqrt" else np.log2(n_predictors)
    elif isinstance(max_features, int | np.integer) and max_features >= 1:
        count = max_features
    elif 0 < max_features <= 1:
        count = max_features * n_predictors
    else:
        raise ValueError(
            f"max_features must be a count, a share, 'sqrt' or 'log2', got {max_features!r}."
        )
    return max(int(rounded(count)), 1)


@described()
@dataclass(kw_only=True, repr=False, eq=False)
class CTA(Estimator):
    """One classification tree, pruned to the smallest within a standard error of the best.

    Pruning is by cost and complexity, judged by the Brier score over ``n_folds`` folds; at least
    one split stays. Classes are ordered by their share of presences.

    Parameters
    ----------
    complexity
        scikit-learn's ``ccp_alpha``, in place of the cross-validated ``complexity_``.
    min_leaf
        The fewest rows in a leaf.
    max_depth
        The most splits from the root to a leaf.
    n_folds
        Stratified folds for the pruning.
    """

    complexity: float | None = None
    min_leaf: int = 5
    max_depth: int = 25
    n_folds: int = 5

    subsampling: ClassVar = Subsampling(replicates=10, at_least=1000)
    max_rows: ClassVar = 20_000

    def _tuned_settings(self) -> dict[str, object]:
        return {"complexity": self.complexity_}

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        from sklearn.tree import DecisionTreeRegressor  # Slow to import.

        check_positive("min_leaf", self.min_leaf)
        X, ordering = ordered_by_response(sites)
        leaf = max(min(self.min_leaf, len(sites) // 4), 1)

        def grow(which: Array | slice, alpha: float) -> DecisionTreeRegressor:
            tree = DecisionTreeRegressor(
                min_samples_leaf=leaf, max_depth=self.max_depth, ccp_alpha=alpha, random_state=seed
            )
            return tree.fit(X[which], sites.y[which], sites.weight[which])

        if self.complexity is None:
            folds = tuning_folds(sites, self.n_folds, seed)
            self.complexity_ = _choose_complexity(grow, X, sites, folds)
        else:
            self.complexity_ = self.complexity
        self.tree_ = grow(slice(None), self.complexity_)
        gain = self.tree_.feature_importances_
        self.contributions_ = _contributions(gain, self.schema_.names)
        return Fitted.linked("clip", ordering, sklearn_forest([self.tree_.tree_], 1))


def _choose_complexity(
    grow: Callable[[Array | slice, float], DecisionTreeRegressor],
    X: Array,
    sites: Sites,
    folds: list[tuple[Array, Array]],
) -> float:
    path = grow(slice(None), 0).cost_complexity_pruning_path(X, sites.y, sites.weight).ccp_alphas
    path = np.unique(np.maximum(path, 0))
    if len(path) == 1:
        return 0.0
    alphas = np.sqrt(path[:-1] * path[1:])  # Within each step of the path but the bare root.
    alphas = alphas[-np.unique(np.geomspace(1, len(alphas), 12).round().astype(int))]
    errors = np.zeros((len(alphas), len(sites)))
    for train, test in folds:
        errors[:, test] = [(grow(train, a).predict(X[test]) - sites.y[test]) ** 2 for a in alphas]
    return float(alphas[_first_within_one_se(errors, sites.weight)])


def _first_within_one_se(errors: Array, weights: Array) -> int:
    shares = weights / weights.sum()
    means = errors @ shares
    best = means.argmin()
    standard_error = np.linalg.norm(shares * (errors[best] - means[best]))
    return int(np.argmax(means <= means[best] + standard_error))
