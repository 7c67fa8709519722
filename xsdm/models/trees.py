"""Random forests and single classification trees, grown by scikit-learn."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_positive
from xsdm.common.parallel import map_threads
from xsdm.models.base import Estimator, Subsampling
from xsdm.models.encoding import ordered_by_response
from xsdm.models.fitted import Fitted
from xsdm.models.lowering.trees import sklearn_forest
from xsdm.models.sampling import tuning_folds
from xsdm.sites.table import Sites

_TREES_PER_JOB = 25


def _contributions(trees: list[Any], names: tuple[Any, ...]) -> pd.Series:
    gain = np.sum(
        [tree.tree_.compute_feature_importances(normalize=False) for tree in trees], axis=0
    )
    return pd.Series(100 * gain / (gain.sum() or 1), names)


@described()
@dataclass(kw_only=True, repr=False, eq=False)
class RandomForest(Estimator):
    """A random forest, down-sampled as in Valavi et al. (2021).

    Weights set each row's chance of being drawn. Classes are ordered by their share of presences.

    Parameters
    ----------
    n_trees
        How many to average.
    downsample
        Grow each tree on as many background points as presences. "auto" does, unless ``fit`` is
        given true absences or ``balance=False``, so that the probabilities stay calibrated.
    max_features
        Predictors tried at each split, as in scikit-learn.
    min_leaf
        Rows in a leaf.
    max_samples
        The most rows that one tree is grown on.
    """

    n_trees: int = 500
    downsample: bool | Literal["auto"] = "auto"
    max_features: int | float | str = "sqrt"
    min_leaf: int = 1
    max_samples: int = 10_000

    def _for_unbalanced(self) -> dict[str, object]:
        return {"downsample": False} if self.downsample == "auto" else {}

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        for name in "n_trees", "min_leaf", "max_samples":
            check_positive(name, getattr(self, name))
        X, ordering = ordered_by_response(sites)
        X = X.astype(np.float32)
        strata = (
            [np.flatnonzero(sites.y), np.flatnonzero(~sites.y)]
            if self.downsample
            else [np.arange(len(sites))]
        )
        size = min(*map(len, strata), max(self.max_samples // len(strata), 1))
        ladders = [np.cumsum(sites.weight[stratum]) for stratum in strata]
        settings = {"max_features": self.max_features, "min_samples_leaf": self.min_leaf}

        def grow(first: int) -> list[Any]:
            rng, trees = np.random.RandomState([seed, first]), []
            for k in range(first, min(first + _TREES_PER_JOB, self.n_trees)):
                drawn = [
                    s[w.searchsorted(rng.random(size) * w[-1])]
                    for s, w in zip(strata, ladders, strict=True)
                ]
                sample, counts = np.unique(np.concatenate(drawn), return_counts=True)
                # For 0 and 1, least squares is the Gini index, without a classifier's checks.
                tree = DecisionTreeRegressor(**settings, random_state=rng)
                with config_context(skip_parameter_validation=k > 0, assume_finite=True):
                    trees.append(tree.fit(X[sample], sites.y[sample], counts, check_input=False))
            return trees

        batches = map_threads(grow, range(0, self.n_trees, _TREES_PER_JOB))
        self.trees_ = [tree for batch in batches for tree in batch]
        self.contributions_ = _contributions(self.trees_, self.schema_.names)
        forest = sklearn_forest([tree.tree_ for tree in self.trees_], 1 / self.n_trees)
        return Fitted.linked("clip", ordering, forest)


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
        self.contributions_ = _contributions([self.tree_], self.schema_.names)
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
