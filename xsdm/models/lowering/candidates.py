"""The estimators that have a form as plain arrays. Each is then checked against its own code."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from xsdm.arrays import Array
from xsdm.models.lowering.opaque import booster_of, is_plain_lightgbm
from xsdm.models.lowering.trees import CannotLowerError, lightgbm_forest, sklearn_forest
from xsdm.scorers.affine import Affine
from xsdm.scorers.forest import Forest
from xsdm.scorers.links import Link

if TYPE_CHECKING:
    from lightgbm import Booster


def candidate(estimator: BaseEstimator) -> tuple[Forest | Affine, Link | None]:
    """The score of a classifier's second class or of a regressor, and its link if it has one."""
    if type(estimator) is Pipeline:
        return _pipeline(estimator)
    if is_plain_lightgbm(estimator) and (booster := booster_of(estimator)) is not None:
        if booster is not estimator and estimator.get_params().get("pred_early_stop"):
            raise CannotLowerError("Stopping early has no kernel.")
        return _lightgbm(booster)
    return _regressor(estimator) if is_regressor(estimator) else _classifier(estimator)


def _classifier(estimator: BaseEstimator) -> tuple[Forest | Affine, Link]:
    # Slow to import, and xsdm's own models need none of them.
    from sklearn.ensemble import (
        ExtraTreesClassifier,
        GradientBoostingClassifier,
        RandomForestClassifier,
    )
    from sklearn.linear_model import LogisticRegression
    from sklearn.tree import DecisionTreeClassifier

    # Exact types: a subclass may predict otherwise, in ways that no probe would meet.
    kind = type(estimator)
    if kind in (RandomForestClassifier, ExtraTreesClassifier, DecisionTreeClassifier):
        return _mean_of_trees(estimator), Link("clip")
    if kind is GradientBoostingClassifier and estimator.init is None:
        return _boosted(estimator, logit(estimator.init_.class_prior_[1])), Link("logistic")
    if kind is LogisticRegression and isinstance(estimator.coef_, np.ndarray):
        return _linear(estimator), Link("logistic")
    raise CannotLowerError(kind.__name__)


def _regressor(estimator: BaseEstimator) -> tuple[Forest | Affine, Link | None]:
    from sklearn.ensemble import (
        ExtraTreesRegressor,
        GradientBoostingRegressor,
        RandomForestRegressor,
    )
    from sklearn.linear_model import PoissonRegressor, TweedieRegressor
    from sklearn.tree import DecisionTreeRegressor

    kind = type(estimator)
    if kind in (RandomForestRegressor, ExtraTreesRegressor, DecisionTreeRegressor):
        return _mean_of_trees(estimator), None
    if kind is GradientBoostingRegressor and estimator.init is None:
        return _boosted(estimator, estimator.init_.constant_.item()), None
    if kind in (PoissonRegressor, TweedieRegressor):  # The probes catch another link.
        return _linear(estimator), Link("exp")
    if is_least_squares(estimator) and estimator.coef_.ndim == 1:
        return _linear(estimator), None
    raise CannotLowerError(kind.__name__)


def is_least_squares(estimator: BaseEstimator) -> bool:
    """Whether it is a linear regression without a link."""
    from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge

    return type(estimator) in (LinearRegression, Ridge, Lasso, ElasticNet)


def _mean_of_trees(estimator: BaseEstimator) -> Forest:
    trees = [tree.tree_ for tree in getattr(estimator, "estimators_", [estimator])]
    return sklearn_forest(trees, 1 / len(trees))


def _boosted(estimator: BaseEstimator, start: float) -> Forest:
    trees = [tree.tree_ for tree in estimator.estimators_[:, 0]]
    return sklearn_forest(trees, estimator.learning_rate, start)


def _linear(estimator: BaseEstimator) -> Affine:
    return Affine.row(estimator.coef_, np.ravel(estimator.intercept_)[0])


def _pipeline(pipeline: Pipeline) -> tuple[Forest | Affine, Link | None]:
    scalers = [step for _, step in pipeline.steps[:-1]]
    if any(type(step) is not StandardScaler for step in scalers):
        raise CannotLowerError("Only a StandardScaler has a kernel.")
    score, link = candidate(pipeline[-1])
    for scaler in reversed(scalers):
        score = _behind(scaler, score)
    return score, link


def has_log_link(model_text: str) -> bool:
    """Whether a LightGBM model has an objective for counts."""
    return re.search(r"\nobjective=(poisson|tweedie|gamma)\n", model_text) is not None


def binary_slope(model_text: str) -> float | None:
    """The slope of a LightGBM model's sigmoid; None if it does not predict a probability."""
    objective = re.search(r"\nobjective=(?:binary sigmoid:(\S+)|cross_entropy)\n", model_text)
    return None if objective is None else float(objective[1] or 1)


def _lightgbm(booster: "Booster") -> tuple[Forest, Link | None]:
    text = booster.model_to_string()
    averaged = text.count("\nTree=") if "\naverage_output\n" in text else 1
    if (slope := binary_slope(text)) is not None:
        return lightgbm_forest(text, slope / averaged), Link("logistic")
    if has_log_link(text):
        return lightgbm_forest(text, 1 / averaged), Link("exp")
    if re.search(r"\nobjective=(regression|regression_l1|huber|fair|quantile)\n", text):
        return lightgbm_forest(text, 1 / averaged), None
    raise CannotLowerError("This objective has no kernel.")


def _behind(scaler: StandardScaler, score: Forest | Affine) -> Forest | Affine:
    """The same score, of the scaler's inputs."""
    size = scaler.n_features_in_
    centre = np.asarray(scaler.mean_ if scaler.with_mean else np.zeros(size), float)
    scale = np.asarray(scaler.scale_ if scaler.with_std else np.ones(size), float)
    if isinstance(score, Affine):
        return Affine.scaling(centre, scale).then(score)
    if len(score.set_members):
        raise CannotLowerError("Scaled classes have no kernel.")
    splits = score.left >= 0
    inputs = score.input[splits]
    value = score.value.copy()
    value[splits] = _unscaled(value[splits], centre[inputs], scale[inputs])
    return replace(score, value=value)


def _unscaled(thresholds: Array, centre: Array, scale: Array) -> Array:
    """The largest doubles that still go left once scaled. Gridded values do lie that close."""
    guess = thresholds * scale + centre
    slack = 8 * np.spacing(np.abs(thresholds * scale) + np.abs(centre))
    low = guess - slack
    high = guess + slack
    for _ in range(64):
        middle = low + (high - low) / 2
        goes_left = (middle - centre) / scale <= thresholds
        low = np.where(goes_left, middle, low)
        high = np.where(goes_left, high, middle)
    return low
