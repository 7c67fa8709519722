"""Boosted regression trees, fitted by LightGBM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_choice, check_positive
from xsdm.common.parallel import map_threads
from xsdm.models.abundance import counts_of, from_log_rate
from xsdm.models.base import Estimator, Subsampling
from xsdm.models.fitted import Fitted
from xsdm.models.lowering.trees import lightgbm_forest
from xsdm.models.sampling import tuning_folds
from xsdm.models.stepwise import (
    deviance_at,
    fold_table,
    has_converged,
    null_deviance_of,
    starting_link,
)
from xsdm.sites.table import Sites

if TYPE_CHECKING:
    from lightgbm import Booster

_AUTO_RATE = 0.025
# Trees between two checks of the held-out deviance.
_AUTO_STEP = 15
_STEP = 50
# Tweedie's loss has the same mean as Poisson's, but expects large counts to vary more, and so does
# not chase clumps. The other two keep a leaf of few individuals from taking a long step.
_FOR_COUNTS = {
    "objective": "tweedie",
    "tweedie_variance_power": 1.4,
    "max_delta_step": 1,
    "lambda_l2": 5,
}


class _Search(NamedTuple):
    rate: float
    bag: float
    curve: pd.DataFrame
    folds: Array
    held_out_link: Array

    @property
    def best_trees(self) -> int:
        return int(self.curve.mean(axis=1).idxmin())


@described()
@dataclass(kw_only=True, repr=False, eq=False)
class BRT(Estimator):
    """Boosted regression trees, with their number chosen as by dismo's ``gbm.step``.

    Counts get a log link with their effort as an offset, and a quasi-likelihood whose variance
    grows as the mean to the power 1.4. The Poisson deviance chooses the number of trees.

    Parameters
    ----------
    learning_rate
        "auto" takes 0.025, or a tenth of that if the first few trees already overfit.
    tree_complexity
        Splits in each tree.
    bag_fraction
        The share of rows that each tree sees; or candidates, of which the one with the lowest
        cross-validated deviance is taken.
    n_trees
        By default, the number that minimises deviance over ``n_folds`` stratified folds.
    max_trees
        Where that search ends.
    n_folds
        The folds of that search.
    min_leaf
        Rows in a leaf. By default 10, or fewer for small samples.
    missing
        "learn" keeps incomplete training rows. Predictions for such rows are still NaN.

    Attributes
    ----------
    n_trees_, learning_rate_, bag_fraction_
        The values used.
    contributions_
        Each predictor's share of the gain of all splits, in per cent.
    cv_curve_, cv_folds_, cv_summary_
        Held-out deviance by number of trees and fold; the scores of each fold; their means and
        standard errors. These folds also chose the number of trees, so they are optimistic.
    """

    learning_rate: float | str = "auto"
    tree_complexity: int = 5
    bag_fraction: float | Sequence[float] = 0.5
    n_trees: int | None = None
    max_trees: int = 10_000
    n_folds: int = 10
    min_leaf: int | None = None
    missing: str = "drop"

    subsampling: ClassVar = Subsampling(replicates=5, at_least=1000)
    max_rows: ClassVar = 100_000
    takes_counts: ClassVar = True

    @property
    def keeps_incomplete_rows(self) -> bool:
        return self.missing == "learn"

    def _tuned_settings(self) -> dict[str, object]:
        chosen = "n_trees", "learning_rate", "bag_fraction"
        return {name: getattr(self, f"{name}_") for name in chosen}

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        check_choice("value of missing", self.missing, ("drop", "learn"))
        rate = _AUTO_RATE if self.learning_rate == "auto" else float(self.learning_rate)
        bags = np.atleast_1d(self.bag_fraction).tolist()
        for name in "tree_complexity", "n_trees", "max_trees", "min_leaf":
            check_positive(name, getattr(self, name))
        if not all(0 < share <= 1 for share in (rate, *bags)) or self.n_folds < 2:
            raise ValueError(
                "learning_rate and bag_fraction must be in (0, 1], and n_folds at least 2."
            )
        self.learning_rate_ = rate
        self.bag_fraction_ = bags[0]
        self.n_trees_ = self.n_trees or 100
        folds = [] if self.n_trees else tuning_folds(sites, self.n_folds, seed)
        if not self.n_trees and len(folds) < self.n_folds:
            self.notes_.append(
                f"BRT had too few rows for {self.n_folds} folds and chose its trees on fewer."
            )
        if self.min_leaf is None and len(sites) * min(bags) < 20:
            self.notes_.append("BRT allowed smaller leaves than usual, to learn from so few rows.")
        if folds:
            searches = (self._search(sites, folds, rate, bag, seed) for bag in bags)
            self._adopt(min(searches, key=lambda s: s.curve.mean(axis=1).min()), sites)
        self.booster_ = self._booster(sites, self.learning_rate_, self.bag_fraction_, seed)
        for _ in range(self.n_trees_):
            self.booster_.update()
        self.booster_.free_dataset()
        gain = self.booster_.feature_importance("gain")
        self.contributions_ = pd.Series(100 * gain / (gain.sum() or 1), self.schema_.names)
        forest = lightgbm_forest(self.booster_.model_to_string())
        if sites.family.is_count:
            at_sites = self.booster_.predict(sites.X, raw_score=True, num_threads=1)
            return from_log_rate(forest, sites, np.asarray(at_sites))
        return Fitted.linked("logistic", forest)

    def _adopt(self, search: _Search, sites: Sites) -> None:
        self.learning_rate_ = search.rate
        self.bag_fraction_ = search.bag
        self.n_trees_ = search.best_trees
        self.cv_curve_ = search.curve
        self.cv_folds_ = fold_table(sites, search.folds, search.held_out_link)
        self.cv_summary_ = pd.DataFrame({"mean": self.cv_folds_.mean(), "se": self.cv_folds_.sem()})
        if self.n_trees_ >= self.max_trees:
            self.notes_.append(
                "BRT was still improving at max_trees. Raise it, or the learning rate."
            )

    def _booster(self, sites: Sites, rate: float, bag: float, seed: int) -> Booster:
        lightgbm = _import_lightgbm()
        leaf = self.min_leaf or int(np.clip(len(sites) * bag / 8, 1, 10))
        settings = {
            "objective": "binary",
            "learning_rate": rate,
            "num_leaves": self.tree_complexity + 1,
            "bagging_fraction": max(bag, min(4 / len(sites), 1)),
            "bagging_freq": 1,
            "min_data_in_leaf": leaf,
            "min_data_in_bin": 1,
            "max_bin": 63,
            "min_data_per_group": leaf,
            "cat_smooth": 1,
            "cat_l2": 1,
            "max_delta_step": 4,  # A nearly pure leaf would otherwise take a wild Newton step.
            "feature_pre_filter": False,
            "force_row_wise": True,
            "deterministic": True,
            "num_threads": 1,
            "seed": seed,
            "verbose": -1,
        }
        weights = sites.with_unit_weights().weight
        label, offset = sites.y, None
        if sites.family.is_count:
            settings |= _FOR_COUNTS
            label, offset = sites.response, np.log(counts_of(sites).exposure)
        data = lightgbm.Dataset(
            sites.X,
            label,
            weight=weights,
            init_score=offset,
            categorical_feature=sites.categories,
            params=settings,
        )
        return lightgbm.Booster(settings, data)

    def _search(
        self, sites: Sites, folds: list[tuple[Array, Array]], rate: float, bag: float, seed: int
    ) -> _Search:
        step = min(_AUTO_STEP if self.learning_rate == "auto" else _STEP, self.max_trees)
        boosters = [
            self._booster(sites[train], rate, bag, seed + k) for k, (train, _) in enumerate(folds)
        ]
        tests = [sites[test] for _, test in folds]
        links = [np.full(len(test), starting_link(sites[train])) for train, test in folds]

        def grow(fold: int) -> float:
            booster = boosters[fold]
            test = tests[fold]
            start = booster.current_iteration()
            # LightGBM's verbosity belongs to the thread, and any call with settings sets it.
            booster.predict(test.X[:1], num_iteration=1, num_threads=1, verbose=-1)
            for _ in range(step):
                booster.update()
            if booster.current_iteration() > start:
                more = booster.predict(test.X, start, raw_score=True, num_threads=1)
                links[fold] = links[fold] + more
            return deviance_at(test, links[fold])

        null = null_deviance_of(sites)
        curve = []
        losses: list[float] = []
        held_out = np.empty(len(sites))
        while not has_converged(losses, null) and (len(losses) + 1) * step <= self.max_trees:
            curve.append(map_threads(grow, range(len(folds))))
            losses.append(float(np.mean(curve[-1])))
            if np.argmin(losses) == len(losses) - 1:
                held_out[np.concatenate([test for _, test in folds])] = np.concatenate(links)
        if self.learning_rate == "auto" and rate == _AUTO_RATE and np.argmin(losses) < 2:
            return self._search(sites, folds, rate / 10, bag, seed)
        labels = np.empty(len(sites), np.intp)
        for fold, (_, test) in enumerate(folds):
            labels[test] = fold
        trees = pd.Index(step * np.arange(1, len(curve) + 1), name="trees")
        deviances = pd.DataFrame(curve, trees).rename_axis(columns="fold")
        return _Search(rate, bag, deviances, labels, held_out)


def _import_lightgbm() -> ModuleType:
    try:
        import lightgbm
    except OSError as error:
        raise ImportError(
            "LightGBM needs the system's OpenMP library: `apt install libgomp1` or `brew "
            "install libomp`."
        ) from error
    return lightgbm
