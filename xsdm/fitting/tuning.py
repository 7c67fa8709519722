"""Choosing a model's settings by cross-validation, or by AICc."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import ParameterGrid

from xsdm.evaluation.counts import COUNT_METRICS, evaluate_counts
from xsdm.evaluation.metrics import check_metric, merit
from xsdm.fitting.splits import CV
from xsdm.fitting.training import Algorithm, Options, Recipe, map_fits
from xsdm.fitting.validation import inner_validation
from xsdm.models.fitted import Fitted
from xsdm.sites.family import Family
from xsdm.sites.table import Sites


class Tuned(Recipe):
    """A model whose settings are chosen from a grid. Pass it to ``fit`` as ``model``.

    The choice is made again within each fold of ``fit``, so its scores stay honest. The results
    are in ``model.tables["tuning"]``, best first.

    Parameters
    ----------
    model
        A name, a classifier, or for counts a regressor.
    grid
        Candidate values for each setting.
    metric
        Any metric of ``evaluate``; or "aicc" for Maxent, which needs no folds. For counts, any
        of ``evaluate_counts``. By default "auc", or for counts "deviance_explained".
    cv
        The inner folds, as for ``fit``.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))
    >>> records = xsdm.datasets.virtual_species(env).presences(80, random_state=0)
    >>> tuned = xsdm.Tuned("glm", {"terms": ["linear", "quadratic"]})
    >>> list(env.sdm.fit(records, tuned, cv=None, random_state=0).tables["tuning"])
    ['terms', 'auc']
    """

    def __init__(
        self,
        model: str | BaseEstimator,
        grid: Mapping[str, Sequence[object]],
        *,
        metric: str | None = None,
        cv: CV = "spatial",
    ) -> None:
        base = Algorithm(model)
        template = getattr(base.estimator, "estimator", base.estimator)
        if metric not in (None, "aicc"):
            check_metric(str(metric), for_counts=metric in COUNT_METRICS)
        elif metric == "aicc" and base.name != "maxent":
            raise ValueError("AICc is defined for Maxent only. Choose a metric such as 'auc'.")
        self.name = base.name
        self.grid = dict(grid)
        self.metric = metric
        self.cv = cv
        self._settings = list(ParameterGrid(self.grid))
        self._candidates = [
            Algorithm(clone(template).set_params(**each)) for each in self._settings
        ]
        self.keeps_incomplete_rows = any(each.keeps_incomplete_rows for each in self._candidates)
        self.gives_probabilities = base.gives_probabilities
        self.categorical = tuple(name for each in self._candidates for name in each.categorical)

    @classmethod
    def maxent(cls, *, metric: str = "aicc", cv: CV = "spatial") -> Tuned:
        """Tune Maxent on the usual grid of feature classes and regularisation multipliers.

        Parameters
        ----------
        metric
            "aicc", which needs no folds; or any metric of ``evaluate``.
        cv
            The inner folds, as for ``fit``.

        Returns
        -------
        Tuned
            With 25 candidates.
        """
        grid: dict[str, list[object]] = {
            "features": ["l", "lq", "h", "lqh", "lqhp"],
            "regularization": [0.5, 1.0, 2.0, 3.0, 4.0],
        }
        return cls("maxent", grid, metric=metric, cv=cv)

    def __repr__(self) -> str:
        metric = f", metric={self.metric!r}" if self.metric else ""
        return f"Tuned({self.name!r}, {self.grid}{metric})"

    def _check_family(self, family: Family) -> None:
        for candidate in self._candidates:
            candidate._check_family(family)
        if self.metric and self.metric != "aicc":
            check_metric(self.metric, for_counts=family.is_count)

    def _train(self, sites: Sites, options: Options, seed: int) -> Fitted:
        metric = self.metric or sites.family.metrics[0]

        def score(candidate: Algorithm) -> float:
            if metric == "aicc":
                estimators = candidate._train(sites, options, seed).estimators
                return float(np.mean([estimator.aicc_ for estimator in estimators]))
            return inner_score(candidate, metric, sites, options, self.cv, seed)

        scores = np.array(map_fits(score, self._candidates, "tune"))
        order = np.argsort(-merit(metric, scores), kind="stable")
        results = pd.DataFrame(self._settings).assign(**{metric: scores}).iloc[order]
        best = self._candidates[order[0]]._train(sites, options, seed)
        return replace(best, tables={**best.tables, "tuning": results.reset_index(drop=True)})


def inner_score(
    recipe: Recipe, metric: str, sites: Sites, options: Options, cv: CV, seed: int
) -> float:
    """A recipe's cross-validated metric, on the training rows alone."""
    validation = inner_validation(recipe, sites, options, cv, seed)
    if not sites.family.is_count:
        return float(validation.fold_scores[metric].mean())
    # As one, since a fold with few individuals would otherwise decide the mean.
    held_out = validation.held_out
    tested = sites[held_out["row"].to_numpy()]
    scores = evaluate_counts(
        tested.response, held_out["predicted"], effort=tested.effort, sample_weight=tested.weight
    )
    return float(scores[metric])
