"""Any scikit-learn classifier, made to behave as xsdm's own algorithms do."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.utils.validation import has_fit_parameter

from xsdm.common.schema import Schema
from xsdm.models.base import Estimator, Lowered
from xsdm.models.lowering import lower
from xsdm.models.lowering.opaque import Inputs
from xsdm.models.rows import Rows, category_table, replacing
from xsdm.scorers.base import Array, Scorer
from xsdm.scorers.compose import chain
from xsdm.scorers.tiles import score_rows

_ENCODERS = (ColumnTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder)
_CLASS_SETTINGS = ("categorical_features", "categorical_feature")


@dataclass(kw_only=True, repr=False, eq=False)
class Foreign(Estimator):
    """Classes become indicator columns, unless the estimator encodes or picks out its own."""

    estimator: BaseEstimator = None

    def learn(self, schema: Schema, X: Array, y: Array, weights: Array) -> Self:
        # The rows that reach _learn have their classes renumbered; the user's code needs these.
        columns = np.flatnonzero(schema.is_categorical).tolist()
        self.class_values_ = {column: np.unique(X[weights > 0, column]) for column in columns}
        return super().learn(schema, X, y, weights)

    def _learn(self, rows: Rows, seed: int) -> Lowered:
        estimator = clone(self.estimator)
        settings = estimator.get_params()
        unseeded = [
            key for key, value in settings.items() if key.endswith("random_state") and value is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, seed))
        reads_classes = any(
            isinstance(value, _ENCODERS) or (key.endswith(_CLASS_SETTINGS) and np.ndim(value))
            for key, value in settings.items()
        )
        front, inputs = self._as_given(rows) if reads_classes else self._as_indicators(rows)
        X = score_rows(chain(front), rows.X, len(inputs.columns or ()))
        self.estimator_ = self._fit(estimator, inputs.table(X.T), rows.with_unit_weights(), seed)
        if not hasattr(self.estimator_, "predict_proba"):
            self.notes_.append(
                f"{type(estimator).__name__} has no predict_proba, so its margins are squashed to "
                "0-1 uncalibrated."
            )
        scorer = chain(front, lower(self.estimator_, inputs))
        return Lowered(scorer, scorer)

    def _as_given(self, rows: Rows) -> tuple[Scorer | None, Inputs]:
        """The user's own columns, with their own numbers or text."""
        names = self.schema_.names
        restore = [category_table(k, self.class_values_[k]) for k in rows.categories]
        labels = {names.index(name): texts for name, texts in self.schema_.labels.items()}
        return replacing(restore), Inputs(tuple(map(str, names)), labels)

    def _as_indicators(self, rows: Rows) -> tuple[Scorer, Inputs]:
        _, spread, source = rows.spread_out(standardise=False)
        names = [str(self.schema_.names[k]) for k in source]
        # LightGBM refuses JSON's punctuation in names.
        plain = [re.sub(r'[][{}":,]', "_", name) for name in names]
        columns = [
            f"{name}_{position}" if plain.count(name) > 1 else name
            for position, name in enumerate(plain)
        ]
        return spread, Inputs(tuple(columns))

    def _fit(
        self, estimator: BaseEstimator, table: pd.DataFrame, rows: Rows, seed: int
    ) -> BaseEstimator:
        y = rows.y.astype(int)
        last = estimator
        keyword = "sample_weight"
        if np.ptp(rows.weights) < 1e-9:
            return estimator.fit(table, y)
        if isinstance(estimator, Pipeline):
            last = estimator[-1]
            keyword = f"{estimator.steps[-1][0]}__sample_weight"
        if has_fit_parameter(last, "sample_weight"):
            return estimator.fit(table, y, **{keyword: rows.weights})
        self.notes_.append(
            f"{type(last).__name__} takes no weights, so it learned from a balanced sample."
        )
        chosen = rows.resampled(seed)
        return estimator.fit(table.iloc[chosen], y[chosen])
