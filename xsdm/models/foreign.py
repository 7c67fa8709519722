"""Any scikit-learn classifier, or regressor of counts, made to behave as xsdm's algorithms do."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.utils.validation import has_fit_parameter

from xsdm.models.abundance import from_rate
from xsdm.models.base import Estimator
from xsdm.models.encoding import category_table, replacing, spread_out
from xsdm.models.fitted import Fitted
from xsdm.models.lowering import lower, lower_regressor
from xsdm.models.lowering.opaque import Inputs
from xsdm.models.sampling import resampled
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import chain
from xsdm.scorers.tiles import score_rows
from xsdm.sites.family import Family
from xsdm.sites.table import Sites

_CLASS_SETTINGS = ("categorical_features", "categorical_feature")


def _reads_classes(settings: dict[str, Any]) -> bool:
    from sklearn.compose import ColumnTransformer  # Slow to import.

    encoders = ColumnTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder
    return any(
        isinstance(value, encoders) or (key.endswith(_CLASS_SETTINGS) and np.ndim(value))
        for key, value in settings.items()
    )


@dataclass(kw_only=True, repr=False, eq=False)
class Foreign(Estimator):
    """Classes become indicator columns, unless the estimator encodes or picks out its own."""

    estimator: BaseEstimator = None

    def _check_family(self, family: Family) -> None:
        name = type(self.estimator).__name__
        if family.is_count and not is_regressor(self.estimator):
            raise TypeError(
                f"{name} is a classifier, and counts need a regressor, such as "
                "HistGradientBoostingRegressor(loss='poisson')."
            )
        if is_regressor(self.estimator) and not family.is_count:
            raise TypeError(
                f"{name} is a regressor, and presences need a classifier. If the response holds "
                "counts, pass family='poisson'."
            )

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        estimator = clone(self.estimator)
        settings = estimator.get_params()
        unseeded = [
            key for key, value in settings.items() if key.endswith("random_state") and value is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, seed))
        reads_classes = _reads_classes(settings)
        front, inputs = self._as_given(sites) if reads_classes else self._as_indicators(sites)
        X = score_rows(chain(front), sites.X, len(inputs.columns or ()))
        table = inputs.table(X.T)
        if sites.family.is_count:
            self.estimator_ = self._fit_rates(estimator, table, sites)
            return from_rate(chain(front, lower_regressor(self.estimator_, inputs)), sites)
        self.estimator_ = self._fit(estimator, table, sites.with_unit_weights(), seed)
        if not hasattr(self.estimator_, "predict_proba"):
            self.notes_.append(
                f"{type(estimator).__name__} has no predict_proba, so its margins are squashed to "
                "0-1 uncalibrated."
            )
        scorer = chain(front, lower(self.estimator_, inputs))
        return Fitted(scorer, scorer)

    def _as_given(self, sites: Sites) -> tuple[Scorer | None, Inputs]:
        """The user's own columns, with their own numbers or text."""
        names = self.schema_.names
        restore = [category_table(k, sites.classes[k]) for k in sites.categories]
        labels = {names.index(name): texts for name, texts in self.schema_.labels.items()}
        return replacing(restore), Inputs(tuple(map(str, names)), labels)

    def _as_indicators(self, sites: Sites) -> tuple[Scorer, Inputs]:
        _, spread, source = spread_out(sites, standardise=False)
        names = [str(self.schema_.names[k]) for k in source]
        # LightGBM refuses JSON's punctuation in names.
        plain = [re.sub(r'[][{}":,]', "_", name) for name in names]
        columns = [
            f"{name}_{position}" if plain.count(name) > 1 else name
            for position, name in enumerate(plain)
        ]
        return spread, Inputs(tuple(columns))

    def _fit(
        self, estimator: BaseEstimator, table: pd.DataFrame, sites: Sites, seed: int
    ) -> BaseEstimator:
        y = sites.y.astype(int)
        if np.ptp(sites.weight) < 1e-9:
            return estimator.fit(table, y)
        last, keyword = _last_step(estimator)
        if has_fit_parameter(last, "sample_weight"):
            return estimator.fit(table, y, **{keyword: sites.weight})
        self.notes_.append(
            f"{type(last).__name__} takes no weights, so it learned from a balanced sample."
        )
        chosen = resampled(sites, seed)
        return estimator.fit(table.iloc[chosen], y[chosen])

    def _fit_rates(
        self, estimator: BaseEstimator, table: pd.DataFrame, sites: Sites
    ) -> BaseEstimator:
        """With the Poisson loss, rates weighted by effort are the same as counts with an offset."""
        rates = sites.response / sites.effort
        weights = sites.weight * sites.effort
        weights /= weights.mean()
        if np.ptp(weights) < 1e-9:
            return estimator.fit(table, rates)
        last, keyword = _last_step(estimator)
        if has_fit_parameter(last, "sample_weight"):
            return estimator.fit(table, rates, **{keyword: weights})
        cause = f"{type(last).__name__} takes no weights"
        if np.ptp(sites.weight) > 1e-9:
            raise ValueError(f"{cause}. Leave out weights=, or choose another regressor.")
        self.notes_.append(f"{cause}, so a short search counted as much as a long one.")
        return estimator.fit(table, rates)


def _last_step(estimator: BaseEstimator) -> tuple[BaseEstimator, str]:
    """The step that learns the response, and the keyword by which weights reach it."""
    if isinstance(estimator, GridSearchCV | RandomizedSearchCV) and is_regressor(estimator):
        return _last_step(estimator.estimator)
    if not isinstance(estimator, Pipeline):
        return estimator, "sample_weight"
    name, step = estimator.steps[-1]
    last, keyword = _last_step(step)
    return last, f"{name}__{keyword}"
