"""The estimators that have a form as plain arrays. Each is then checked against its own code."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator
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


def candidate(estimator: BaseEstimator) -> tuple[Forest | Affine, Link]:
    """The score of the estimator's second class, and its link."""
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
    if is_plain_lightgbm(estimator) and (booster := booster_of(estimator)) is not None:
        if booster is not estimator and estimator.get_params().get("pred_early_stop"):
            raise CannotLowerError("Stopping early has no kernel.")
        return _lightgbm(booster), Link("logistic")
    if kind in (RandomForestClassifier, ExtraTreesClassifier, DecisionTreeClassifier):
        trees = [tree.tree_ for tree in getattr(estimator, "estimators_", [estimator])]
        return sklearn_forest(trees, 1 / len(trees)), Link("clip")
    if kind is GradientBoostingClassifier and estimator.init is None:
        trees = [tree.tree_ for tree in estimator.estimators_[:, 0]]
        start = logit(estimator.init_.class_prior_[1])
        return sklearn_forest(trees, estimator.learning_rate, start), Link("logistic")
    if kind is LogisticRegression and isinstance(estimator.coef_, np.ndarray):
        return Affine.row(estimator.coef_, np.ravel(estimator.intercept_)[0]), Link("logistic")
    if kind is Pipeline and all(type(step) is StandardScaler for _, step in estimator.steps[:-1]):
        score, link = candidate(estimator[-1])
        for _, scaler in reversed(estimator.steps[:-1]):
            score = _behind(scaler, score)
        return score, link
    raise CannotLowerError(kind.__name__)


def binary_slope(model_text: str) -> float | None:
    """The slope of a LightGBM model's sigmoid; None if it does not predict a probability."""
    objective = re.search(r"\nobjective=(?:binary sigmoid:(\S+)|cross_entropy)\n", model_text)
    return None if objective is None else float(objective[1] or 1)


def _lightgbm(booster: "Booster") -> Forest:
    text = booster.model_to_string()
    slope = binary_slope(text)
    if slope is None:
        raise CannotLowerError("Only the binary objectives have a kernel.")
    averaged = text.count("\nTree=") if "\naverage_output\n" in text else 1
    return lightgbm_forest(text, slope / averaged)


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
