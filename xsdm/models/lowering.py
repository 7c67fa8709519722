"""From anyone's fitted classifier to a scorer: a kernel where there is one, else its own code."""

import hashlib
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import check_is_fitted

from xsdm.common.messages import warn
from xsdm.common.schema import Schema
from xsdm.models.base import Estimator
from xsdm.models.lower_trees import CannotLowerError, lightgbm_forest, sklearn_forest
from xsdm.models.rows import replacing
from xsdm.scorers.affine import Affine
from xsdm.scorers.base import Array, Scorer
from xsdm.scorers.compose import chain
from xsdm.scorers.curves import Curve
from xsdm.scorers.links import Link


@dataclass(frozen=True, eq=False)
class Opaque(Scorer, storable=False):
    """An estimator that predicts by its own code."""

    estimator: Any
    columns: tuple[str, ...] | None

    def __call__(self, tile: Array) -> Array:
        X = tile.T if self.columns is None else pd.DataFrame(tile.T, columns=list(self.columns))
        booster = _booster(self.estimator)
        if booster is not None:
            scores = booster.predict(tile.T, num_threads=1)
        elif hasattr(self.estimator, "predict_proba"):
            scores = self.estimator.predict_proba(X)[:, 1]
        else:
            scores = expit(self.estimator.decision_function(X))
        return np.array([scores], float)

    def to_plain(self, arrays: dict[str, Array]) -> dict[str, Any]:
        return {
            "kind": "Opaque",
            "hash": hashlib.sha256(cloudpickle.dumps(self.estimator)).hexdigest(),
        }


def _booster(estimator: Any) -> Any:
    lightgbm = sys.modules.get("lightgbm")
    if lightgbm and isinstance(estimator, lightgbm.Booster | lightgbm.LGBMClassifier):
        return getattr(estimator, "booster_", estimator)
    return None


def lower(estimator: Any) -> Scorer:
    """A scorer of the estimator's inputs, in its own order."""
    try:
        return _lower_exactly(estimator)
    except CannotLowerError:
        names = getattr(estimator, "feature_names_in_", None)
        return Opaque(estimator, None if names is None else tuple(names))


def _lower_exactly(estimator: Any) -> Scorer:
    # Exact types: a subclass may predict otherwise.
    kind = type(estimator)
    if isinstance(estimator, Estimator):
        return estimator.scorer_
    if (booster := _booster(estimator)) is not None:
        return _lower_lightgbm(booster)
    if kind in (RandomForestClassifier, ExtraTreesClassifier, DecisionTreeClassifier):
        trees = [tree.tree_ for tree in getattr(estimator, "estimators_", [estimator])]
        return chain(sklearn_forest(trees, 1 / len(trees)), Link("clip"))
    if (
        kind is GradientBoostingClassifier
        and estimator.init is None
        and estimator.loss == "log_loss"
    ):
        trees, start = (
            [t.tree_ for t in estimator.estimators_[:, 0]],
            logit(estimator.init_.class_prior_[1]),
        )
        return chain(sklearn_forest(trees, estimator.learning_rate, start), Link("logistic"))
    if kind is LogisticRegression and isinstance(estimator.coef_, np.ndarray):
        return chain(
            Affine.row(estimator.coef_, np.ravel(estimator.intercept_)[0]), Link("logistic")
        )
    if kind is Pipeline and all(type(step) is StandardScaler for _, step in estimator.steps[:-1]):
        return chain(
            *(_lower_scaler(step) for _, step in estimator.steps[:-1]),
            _lower_exactly(estimator[-1]),
        )
    raise CannotLowerError(kind.__name__)


def _lower_scaler(scaler: Any) -> Affine:
    size = scaler.n_features_in_
    centre = scaler.mean_ if scaler.with_mean else np.zeros(size)
    return Affine.scaling(centre, scaler.scale_ if scaler.with_std else np.ones(size))


def _lower_lightgbm(booster: Any) -> Scorer:
    text = booster.model_to_string()
    objective = re.search(r"\nobjective=(?:binary sigmoid:(\S+)|cross_entropy)\n", text)
    if objective is None:
        raise ValueError("A LightGBM model must have the objective 'binary' to map suitability.")
    averaged = text.count("\nTree=") if "\naverage_output\n" in text else 1
    forest = lightgbm_forest(text, float(objective[1] or 1) / averaged)
    return chain(forest, Link("logistic"))


def _pandas_categories(booster: Any, names: Sequence[Any]) -> tuple[Schema, Scorer | None]:
    """LightGBM trains on the codes of pandas categories, not on their values."""
    listed = booster.pandas_categorical or []
    columns = (
        booster.params.get("categorical_column") or booster.params.get("categorical_feature") or []
    )
    if listed and len(listed) != len(columns):
        raise ValueError(
            "Cannot tell which columns of this LightGBM model were pandas categories. Fit it with "
            "unordered categories only, or with integer codes."
        )
    labels, curves = {}, []
    for column, classes in zip(sorted(columns), listed, strict=False):
        if isinstance(classes[0], str):
            labels[names[column]] = classes
        else:
            curves.append(
                Curve.at_points(column, np.sort(classes).astype(float), np.argsort(classes), -1)
            )
    return Schema(tuple(names), tuple(labels), labels), replacing(curves)


def lower_by_name(
    estimator: Any, predictors: Sequence[Any] | None, available: Sequence[Any]
) -> tuple[Schema, Scorer]:
    """A user's fitted classifier, with the names of its inputs among those ``available``."""
    booster = _booster(estimator)
    if booster is not estimator:
        if not hasattr(estimator, "fit"):
            raise TypeError(
                f"Expected a Model or a fitted classifier, not {type(estimator).__name__}."
            )
        check_is_fitted(estimator)
        if len(getattr(estimator, "classes_", ())) != 2:
            raise ValueError(
                "The estimator must be a classifier of two classes, the second presence."
            )
        if not hasattr(estimator, "predict_proba"):
            warn(
                "The estimator has no predict_proba, so its margins are squashed to 0-1 "
                "uncalibrated."
            )
    names = list(booster.feature_name() if booster else getattr(estimator, "feature_names_in_", []))
    size = len(names) or estimator.n_features_in_
    if booster:  # LightGBM invents names for arrays, and rewrites spaces.
        spelled = {str(name).replace(" ", "_"): name for name in available}
        names = [] if names[0] == "Column_0" else [spelled.get(name, name) for name in names]
    names = list(predictors or names or (available if size == len(available) == 1 else []))
    if len(names) != size:
        raise ValueError(
            "Predictors match by name, and the order of layers is not reliable. Name the "
            f"estimator's {size} inputs in order with predictors=[...], or fit it to a DataFrame."
        )
    if isinstance(estimator, Estimator):
        renamed = dict(zip(estimator.schema_.names, names, strict=True))
        labels = {renamed[name]: texts for name, texts in estimator.schema_.labels.items()}
        return Schema(tuple(names), tuple(labels), labels), estimator.scorer_
    schema, recode = _pandas_categories(booster, names) if booster else (Schema(tuple(names)), None)
    return schema, chain(recode, lower(estimator))
