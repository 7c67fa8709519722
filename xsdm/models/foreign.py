"""Any scikit-learn classifier, made to behave as xsdm's own algorithms do."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.utils.validation import has_fit_parameter

from xsdm.models.base import Estimator
from xsdm.models.encoding import category_table, replacing, spread_out
from xsdm.models.fitted import Fitted
from xsdm.models.lowering import lower
from xsdm.models.lowering.opaque import Inputs
from xsdm.models.sampling import resampled
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import chain
from xsdm.scorers.tiles import score_rows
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
        self.estimator_ = self._fit(estimator, inputs.table(X.T), sites.with_unit_weights(), seed)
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
        last = estimator
        keyword = "sample_weight"
        if np.ptp(sites.weight) < 1e-9:
            return estimator.fit(table, y)
        if isinstance(estimator, Pipeline):
            last = estimator[-1]
            keyword = f"{estimator.steps[-1][0]}__sample_weight"
        if has_fit_parameter(last, "sample_weight"):
            return estimator.fit(table, y, **{keyword: sites.weight})
        self.notes_.append(
            f"{type(last).__name__} takes no weights, so it learned from a balanced sample."
        )
        chosen = resampled(sites, seed)
        return estimator.fit(table.iloc[chosen], y[chosen])
