"""Choosing a model's settings by cross-validation, or by AICc."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from xsdm.common.parallel import map_threads
from xsdm.evaluation.metrics import check_metric, merit
from xsdm.fitting.data import TrainingData
from xsdm.fitting.training import Algorithm, Options, Recipe, Trained
from xsdm.fitting.validation import inner_validation


class Tuned(Recipe):
    """A model whose settings are chosen from a grid. Pass it to ``fit`` as ``model``.

    The choice is made again within each fold of ``fit``, so its scores stay honest. The results
    are in ``model.tables["tuning"]``, best first.

    Parameters
    ----------
    model
        A name or a classifier.
    grid
        Candidate values for each setting.
    metric
        Any metric of ``evaluate``; or "aicc" for Maxent, which needs no folds.
    cv
        The inner folds, as for ``fit``.
    """

    def __init__(
        self,
        model: Any,
        grid: Mapping[str, Sequence[Any]],
        *,
        metric: str = "auc",
        cv: Any = "spatial",
    ) -> None:
        base = Algorithm(model)
        template = getattr(base.estimator, "estimator", base.estimator)
        if metric != "aicc":
            check_metric(metric)
        elif base.name != "maxent":
            raise ValueError("AICc is defined for Maxent only. Choose a metric such as 'auc'.")
        self.name, self.grid, self.metric, self.cv = base.name, dict(grid), metric, cv
        self._settings = list(ParameterGrid(self.grid))
        self._candidates = [
            Algorithm(clone(template).set_params(**each)) for each in self._settings
        ]
        self.keeps_incomplete_rows = base.keeps_incomplete_rows

    @classmethod
    def maxent(cls, *, metric: str = "aicc", cv: Any = "spatial") -> "Tuned":
        """The usual grid of feature classes and regularisation multipliers."""
        grid: dict[str, list[Any]] = {
            "features": ["l", "lq", "h", "lqh", "lqhp"],
            "regularization": [0.5, 1.0, 2.0, 3.0, 4.0],
        }
        return cls("maxent", grid, metric=metric, cv=cv)

    def __repr__(self) -> str:
        return f"Tuned({self.name!r}, {self.grid}, metric={self.metric!r})"

    def train(self, data: TrainingData, options: Options, seed: int) -> Trained:
        def score(candidate: Algorithm) -> float:
            if self.metric == "aicc":
                return float(
                    np.mean([e.aicc_ for e in candidate.train(data, options, seed).estimators])
                )
            return float(
                inner_validation(candidate, data, options, self.cv, seed)
                .fold_scores[self.metric]
                .mean()
            )

        scores = np.array(map_threads(score, self._candidates, "tune"))
        order = np.argsort(-merit(self.metric, scores), kind="stable")
        results = pd.DataFrame(self._settings).assign(**{self.metric: scores}).iloc[order]
        best = self._candidates[order[0]].train(data, options, seed)
        return replace(best, tables={"tuning": results.reset_index(drop=True)})
