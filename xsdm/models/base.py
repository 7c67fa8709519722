"""What every algorithm shares: validation, categories, and prediction through a scorer."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    assert_all_finite,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import CannotFitError, listing, refusal, warn
from xsdm.common.parallel import one_blas_thread
from xsdm.common.schema import Schema
from xsdm.common.seeds import RandomState, as_seed
from xsdm.grid.blockwise import score_columns
from xsdm.models.encoding import with_numbered_classes
from xsdm.models.fitted import Fitted
from xsdm.models.labels import means_presence
from xsdm.models.sampling import at_most
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import chain
from xsdm.scorers.tiles import is_valid, score_rows
from xsdm.sites.family import Family
from xsdm.sites.table import Sites

Table: TypeAlias = pd.DataFrame | ArrayLike
"""A row per site, and a column per predictor."""


class Subsampling(NamedTuple):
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

    categorical: Sequence[Hashable] = ()
    random_state: RandomState = None

    subsampling: ClassVar[Subsampling | None] = None
    """None if the algorithm learns from the whole pool at once."""
    max_rows: ClassVar[int | None] = None
    """More rows than this are sampled, with a note."""
    needs_background: ClassVar[bool] = True
    gives_probabilities: ClassVar[bool] = True
    """Whether, fitted to a survey, it predicts the chance of presence."""
    takes_counts: ClassVar[bool] = False
    """Whether ``_learn`` also knows counts and effort."""

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        raise NotImplementedError

    @property
    def keeps_incomplete_rows(self) -> bool:
        """Whether it learns from rows that lack some predictors."""
        return False

    def _check_family(self, family: Family) -> None:
        """Refuse a kind of response that it cannot learn from."""
        if family.is_count and not self.takes_counts:
            choices = "Choose 'glm', 'gam', 'brt', 'rf' or the default 'ensemble'"
            raise refusal(
                f"{type(self).__name__} cannot learn from counts.",
                python=f"{choices}, or pass a scikit-learn regressor.",
                command_line=f"{choices}.",
            )

    def _for_unbalanced(self) -> dict[str, object]:
        """The settings to change when the zeros keep their own weight, as true absences do."""
        return {}

    def _tuned_settings(self) -> dict[str, object]:
        """What this fit chose for itself, for further replicates to reuse."""
        return {}

    def fit(
        self, X: Table, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit to the rows as they are. ``xsdm.fit`` also balances and cross-validates.

        Parameters
        ----------
        X
            A row per site, and a column per predictor.
        y
            1 at presences and 0 elsewhere. The envelopes also take presences alone, without it.
        sample_weight
            How much each row counts; by default all the same.

        Returns
        -------
        Estimator
            This one, fitted.

        Examples
        --------
        >>> glm = xsdm.models.GLM(terms="linear").fit([[1], [2], [3], [4]], [0, 1, 0, 1])
        >>> glm.predict_proba([[2.5]]).round(2)
        array([[0.5, 0.5]])
        """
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
                f"Only binary classification is supported, but y has {listing(classes)}. For "
                "counts, use xsdm.fit(sites, model, response='count', family='poisson')."
            )
        if len(classes) == 2 and means_presence(*classes):
            raise ValueError(
                f"Of the labels {listing(classes)}, presence sorts first, and scikit-learn takes "
                "the last for it. Fit with 1 at presences and 0 elsewhere."
            )
        if len(classes) == 1 and not self.needs_background and classes[0] == 1:
            classes = np.array([0, 1])
        self._fit_sites(self._as_sites(table, labels == classes[-1], weights))
        self.classes_ = classes
        for note in self.notes_:
            warn(note)
        return self

    def _fit_sites(self, sites: Sites) -> Self:
        """Fit to sites whose classes are numbered, with remarks in ``notes_`` and no warning."""
        self._check_family(sites.family)
        is_count = sites.family.is_count
        schema = sites.schema
        self.schema_ = schema
        self.family_ = sites.family
        self.classes_ = np.array([0, 1])
        self.notes_: list[str] = []
        self.n_features_in_ = len(schema.names)
        if all(isinstance(name, str) for name in schema.names):
            self.feature_names_in_ = np.array(schema.names, object)
        if is_count and not sites.y.any():
            raise CannotFitError("Every count is 0: the species was never seen.")
        if not sites.y.any() or (sites.y.all() and self.needs_background and not is_count):
            raise CannotFitError(
                "The data hold only one class: presences and zeros are both needed."
            )
        seed = as_seed(self.random_state)
        if self.max_rows is not None and len(sites) > self.max_rows and not is_count:
            self.notes_.append(
                f"{type(self).__name__} learns from a random {self.max_rows:,} of its rows, "
                "weighted to keep their prevalence."
            )
            sites = at_most(sites, self.max_rows, np.random.default_rng(seed))
        with one_blas_thread:
            self.fitted_ = self._learn(sites, seed)
        self.scorer_ = chain(sites.coding, self.fitted_.scorer)
        self.raw_scorer_ = chain(sites.coding, self.fitted_.link_scorer)
        self.learned_ = _has_learned(self.fitted_, sites)
        if not self.learned_:
            self.notes_.append(
                f"{type(self).__name__} learned nothing: it predicts one value everywhere."
            )
        return self

    def _as_sites(self, table: pd.DataFrame, y: Array, weights: Array) -> Sites:
        named = Schema(tuple(table.columns)).with_categorical(self.categorical).categorical
        schema = Schema.of(table, named)
        sites = Sites.of(schema, schema.matrix(table), response=y, weight=weights)[weights > 0]
        valid = is_valid(sites.X)
        if not valid.all():
            if not self.keeps_incomplete_rows:
                names = np.array(schema.names, object)[~valid.all(axis=0)]
                raise ValueError(f"Predictor {listing(names)} has NaN or inf. Drop those rows.")
            sites.X[~valid] = np.nan
        return with_numbered_classes(sites)

    def _as_table(self, X: Table, *, reset: bool) -> pd.DataFrame:
        by_name = reset or hasattr(self, "feature_names_in_")
        if isinstance(X, pd.DataFrame) and by_name:
            if reset:
                validate_data(self, X, skip_check_array=True)
            return X
        values = validate_data(
            self, X, reset=reset, dtype=(np.float64, np.float32), ensure_all_finite=False
        )
        return pd.DataFrame(values, columns=None if reset else list(self.schema_.names), copy=False)

    def _score(self, scorer: Scorer, X: Table) -> Array:
        columns = self.schema_.columns(self._as_table(X, reset=False))
        return score_columns(scorer, columns, np.float64)

    def _predicts_counts(self) -> bool:
        check_is_fitted(self)
        return hasattr(self, "family_") and self.family_.is_count  # Older pickles have none.

    def decision_function(self, X: Table) -> Array:
        """Give the raw score, before any link function.

        Parameters
        ----------
        X
            The predictors: matched by name if they had names in ``fit``, and otherwise by position.

        Returns
        -------
        ndarray
            A score per row; NaN for a row with a missing value.
        """
        check_is_fitted(self)
        return self._score(self.raw_scorer_, X)

    @described(decision_function)
    def predict_proba(self, X: Table) -> Array:
        """Give the suitability of each row.

        Returns
        -------
        ndarray
            Two columns: one minus the suitability, and the suitability from 0 to 1. NaN for a row
            with a missing value.
        """
        if self._predicts_counts():
            raise ValueError("A model of counts has no probabilities. Use predict.")
        suitability = self._score(self.scorer_, X)
        return np.column_stack([1 - suitability, suitability])

    @described(decision_function)
    def predict(self, X: Table) -> Array:
        """Give the class at a suitability of 0.5. ``Model.threshold`` is a better cut.

        Returns
        -------
        ndarray
            One of ``classes_`` for each row; or, if ``xsdm.fit`` gave it counts, the abundance.
        """
        if self._predicts_counts():
            return self._score(self.scorer_, X)
        suitability = self.predict_proba(X)[:, 1]
        if np.isnan(suitability).any():
            raise ValueError("Rows with NaN or inf have no class. Use predict_proba, or drop them.")
        return self.classes_[(suitability > 0.5).astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.target_tags.required = self.needs_background
        return tags


def _has_learned(fitted: Fitted, sites: Sites) -> bool:
    """Whether its predictions vary."""
    probe = np.vstack([sites.X[:: max(len(sites) // 500, 1)], sites.X[sites.y][:100]])
    scores = score_rows(fitted.scorer, probe)
    scores = scores[np.isfinite(scores)]
    if sites.family.is_count:  # Their size depends on the unit of effort.
        return bool(np.ptp(scores) > 1e-9 * scores.max())
    return bool(sites.y.all() or np.ptp(scores) > 1e-12)
