"""Any scikit-learn classifier, made to behave as xsdm's own algorithms do."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from xsdm.models.base import Estimator, Lowered
from xsdm.models.lowering import lower
from xsdm.models.rows import Rows
from xsdm.scorers.compose import chain


@dataclass(kw_only=True, repr=False, eq=False)
class Foreign(Estimator):
    """Classes become indicator columns, unless the estimator picks out its own columns."""

    estimator: Any = None

    def _learn(self, rows: Rows, seed: int) -> Lowered:
        estimator, names = clone(self.estimator), [str(name) for name in self.schema_.names]
        settings = estimator.get_params()
        unseeded = [
            key for key, value in settings.items() if key.endswith("random_state") and value is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, seed))
        picks_columns = any(
            isinstance(value, ColumnTransformer)
            or (key.endswith("categorical_features") and np.ndim(value))
            for key, value in settings.items()
        )
        X, spread = rows.X, None
        if not picks_columns:
            X, spread, source = rows.spread_out(standardise=False)
            # LightGBM refuses punctuation in names.
            names = [
                re.sub(r"\W", "_", f"{names[k]}_{position}") for position, k in enumerate(source)
            ]
        self.estimator_ = self._fit(
            estimator, pd.DataFrame(X, columns=names), rows.with_unit_weights(), seed
        )
        scorer = chain(spread, lower(self.estimator_))
        return Lowered(scorer, scorer)

    def _fit(self, estimator: Any, table: pd.DataFrame, rows: Rows, seed: int) -> Any:
        y, last, keyword = rows.y.astype(int), estimator, "sample_weight"
        if np.ptp(rows.weights) < 1e-9:
            return estimator.fit(table, y)
        if isinstance(estimator, Pipeline):
            last, keyword = estimator[-1], f"{estimator.steps[-1][0]}__sample_weight"
        if has_fit_parameter(last, "sample_weight"):
            return estimator.fit(table, y, **{keyword: rows.weights})
        self.notes_.append(
            f"{type(last).__name__} takes no weights, so it learned from a balanced sample."
        )
        chosen = rows.resampled(seed)
        return estimator.fit(table.iloc[chosen], y[chosen])
