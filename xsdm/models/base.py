"""What every algorithm shares: validation, categories, and prediction through a scorer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    assert_all_finite,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from xsdm.common.messages import listing, warn
from xsdm.common.parallel import one_blas_thread
from xsdm.common.schema import Schema
from xsdm.common.seeds import RandomState, as_seed
from xsdm.grid.blockwise import score_columns
from xsdm.models.rows import Rows, replacing
from xsdm.scorers.base import Array, Scorer
from xsdm.scorers.compose import chain
from xsdm.scorers.curves import Curve
from xsdm.scorers.links import Link
from xsdm.scorers.tiles import is_valid, score_rows

_MOST_CLASSES = 1000


class CannotFitError(ValueError):
    """These data give no model: too few of them, or nothing in them to learn."""


class Lowered(NamedTuple):
    """A fitted algorithm as scorers of the coded predictors."""

    raw: Scorer
    probability: Scorer

    @classmethod
    def linked(cls, link: str, *steps: Scorer | None) -> "Lowered":
        return cls(chain(*steps), chain(*steps, Link(link)))


class Draws(NamedTuple):
    """How ``fit`` samples a large pool of background (after Barbet-Massin et al. 2012)."""

    replicates: int
    at_least: int
    """Points in each replicate, or as many as there are presences if those are more."""


@dataclass(kw_only=True, repr=False, eq=False)
class Estimator(ClassifierMixin, BaseEstimator):
    """The base of the algorithms. A subclass is a dataclass of settings, plus ``_learn``.

    Parameters
    ----------
    categorical
        Names or positions of the columns that hold classes. Columns of text or of pandas'
        category type need no mention. An unseen class counts as the commonest one in training.
    random_state
        Seeds whatever the algorithm draws at random.
    """

    categorical: Sequence[Any] = ()
    random_state: RandomState = None

    draws: ClassVar[Draws | None] = None
    """None if the algorithm learns from the whole pool at once."""
    max_rows: ClassVar[int | None] = None
    """More rows than this are sampled, with a note."""
    needs_background: ClassVar[bool] = True

    def _learn(self, rows: Rows, seed: int) -> Lowered:
        raise NotImplementedError

    @property
    def keeps_incomplete_rows(self) -> bool:
        return False

    def for_absences(self) -> dict[str, Any]:
        """The settings to change when the zeros are true absences."""
        return {}

    def tuned_settings(self) -> dict[str, Any]:
        """What this fit chose for itself, for further replicates to reuse."""
        return {}

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to a table of predictors, with ``y`` 1 at presences and 0 elsewhere."""
        if y is None and self.needs_background:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        table = self._as_table(X, reset=True)
        labels = np.ones(len(table), int) if y is None else column_or_1d(y, warn=True)
        weights = np.ones(len(table)) if sample_weight is None else np.asarray(sample_weight, float)
        check_consistent_length(table, labels, weights)
        if weights.ndim != 1 or not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
            raise ValueError("sample_weight must be one weight a row: none negative, not all zero.")
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        classes = np.unique(labels)
        if len(classes) > 2:
            raise ValueError(
                f"Only binary classification is supported, but y has {listing(classes)}."
            )
        if len(classes) == 1 and not self.needs_background and classes[0] == 1:
            classes = np.array([0, 1])
        named = Schema(tuple(table.columns)).with_categorical(self.categorical).categorical
        schema = Schema.of(table, named)
        self.learn(schema, schema.matrix(table), labels == classes[-1], weights)
        self.classes_ = classes
        for note in self.notes_:
            warn(note)
        return self

    def learn(self, schema: Schema, X: Array, y: Array, weights: Array) -> Self:
        """Fit to checked arrays, leaving any remarks in ``notes_`` without warning."""
        self.schema_, self.classes_, self.notes_ = schema, np.array([0, 1]), list[str]()
        self.n_features_in_ = len(schema.names)
        if all(isinstance(name, str) for name in schema.names):
            self.feature_names_in_ = np.array(schema.names, object)
        X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        if not y.any() or (y.all() and self.needs_background):
            raise CannotFitError(
                "The data hold only one class: presences and zeros are both needed."
            )
        if not (valid := is_valid(X)).all():
            if not self.keeps_incomplete_rows:
                names = np.array(schema.names, object)[~valid.all(axis=0)]
                raise ValueError(f"Predictor {listing(names)} has NaN or inf. Drop those rows.")
            X[~valid] = np.nan
        levels, recode = code_categories(schema, X, has_zeros=not y.all())
        rows, seed = Rows(X, y, weights, levels), as_seed(self.random_state)
        if self.max_rows is not None and len(rows) > self.max_rows:
            self.notes_.append(
                f"{type(self).__name__} learns from a random {self.max_rows:,} of its rows, "
                "weighted to keep their prevalence."
            )
            rows = rows.at_most(self.max_rows, np.random.default_rng(seed))
        with one_blas_thread:
            lowered = self._learn(rows, seed)
        self.raw_scorer_, self.scorer_ = (chain(recode, scorer) for scorer in lowered)
        probe = rows.X[:: max(len(rows) // 500, 1)]
        scores = score_rows(lowered.probability, np.vstack([probe, rows.X[rows.y][:100]]))
        self.learned_ = bool(y.all() or np.ptp(scores[np.isfinite(scores)]) > 1e-12)
        if not self.learned_:
            self.notes_.append(
                f"{type(self).__name__} learned nothing: it predicts one value everywhere."
            )
        return self

    def _as_table(self, X: Any, *, reset: bool) -> pd.DataFrame:
        by_name = reset or hasattr(self, "feature_names_in_")
        if isinstance(X, pd.DataFrame) and by_name:
            if reset:
                validate_data(self, X, skip_check_array=True)
            return X
        values = validate_data(
            self, X, reset=reset, dtype=(np.float64, np.float32), ensure_all_finite=False
        )
        return pd.DataFrame(values, columns=None if reset else list(self.schema_.names), copy=False)

    def _score(self, scorer: Scorer, X: Any) -> Array:
        return score_columns(
            scorer, self.schema_.columns(self._as_table(X, reset=False)), np.float64
        )

    def decision_function(self, X: Any) -> Array:
        """The raw score, before any link function."""
        check_is_fitted(self)
        return self._score(self.raw_scorer_, X)

    def predict_proba(self, X: Any) -> Array:
        """Suitability from 0 to 1 in the second column; NaN for a row with a missing value."""
        check_is_fitted(self)
        suitability = self._score(self.scorer_, X)
        return np.column_stack([1 - suitability, suitability])

    def predict(self, X: Any) -> Array:
        """The class at a suitability of 0.5. ``Model.threshold`` is a better cut."""
        suitability = self.predict_proba(X)[:, 1]
        if np.isnan(suitability).any():
            raise ValueError("Rows with NaN or inf have no class. Use predict_proba, or drop them.")
        return self.classes_[(suitability > 0.5).astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.target_tags.required = self.needs_background
        return tags


def code_categories(schema: Schema, X: Array, *, has_zeros: bool) -> tuple[Array, Scorer | None]:
    """Renumber the classes in place; return their counts, and a scorer that does the same."""
    levels, curves = np.zeros(X.shape[1], np.intp), []
    for column in np.flatnonzero(schema.is_categorical).tolist():
        known = ~np.isnan(X[:, column])
        classes, X[known, column], counts = np.unique(
            X[known, column], return_inverse=True, return_counts=True
        )
        if not 0 < len(classes) <= _MOST_CLASSES:
            raise ValueError(
                f"Categorical predictor {schema.names[column]!r} has {len(classes):,} classes; the "
                f"limit is {_MOST_CLASSES:,}. Was it resampled as if it were a number?"
            )
        # From presences alone, an unseen class is one where the species was not found.
        unseen = counts.argmax() if has_zeros else len(classes)
        levels[column] = len(classes) + (not has_zeros)
        curves.append(Curve.at_points(column, classes, np.arange(len(classes)), unseen))
    return levels, replacing(curves)
