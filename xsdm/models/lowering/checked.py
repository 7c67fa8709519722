"""Lowering that is checked against the estimator, which predicts by itself where they differ."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from xsdm.common.messages import listing, warn
from xsdm.common.names import match_names
from xsdm.common.schema import Schema, as_names
from xsdm.models.base import Estimator
from xsdm.models.encoding import replacing
from xsdm.models.labels import presence_column
from xsdm.models.lowering.candidates import binary_slope, candidate, has_log_link, is_least_squares
from xsdm.models.lowering.classes import pandas_categories, text_labels
from xsdm.models.lowering.opaque import Inputs, Opaque, OpaqueRegressor, is_booster
from xsdm.models.lowering.probes import probe_tile
from xsdm.models.lowering.trees import CannotLowerError
from xsdm.scorers.affine import Affine, Clamp
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import chain
from xsdm.scorers.curves import Curve
from xsdm.scorers.tiles import score_rows
from xsdm.sites.family import BINOMIAL, POISSON, Family

_TOLERANCE = 4e-6  # Leaves room, within 1e-5, for rows that were not probed.
_COMPLEMENT = Affine.row(np.array([-1.0]), 1.0)
_NOT_NEGATIVE = Clamp(np.zeros(1), np.full(1, np.inf))


def lower(estimator: BaseEstimator, inputs: Inputs | None = None) -> Scorer:
    """The probability of presence, from the estimator's inputs in its own order.

    Parameters
    ----------
    estimator
        A fitted classifier of two classes, or a LightGBM booster.
    inputs
        What its columns hold. By default, float64 numbers.

    Returns
    -------
    Scorer
        Kernels if they agree with the estimator on probe rows; otherwise ``Opaque``.
    """
    inputs = inputs or Inputs(_fitted_names(estimator))
    own = Opaque(estimator, inputs, _presence(estimator))
    try:
        score, link = candidate(estimator)
    except CannotLowerError:
        return own
    scorer = chain(_category_codes(inputs), score, link, None if own.presence else _COMPLEMENT)
    tile = probe_tile(score, inputs, _input_count(estimator))
    difference = score_rows(scorer, tile.T)[:, 0] - own(tile)[0]
    return scorer if (np.abs(difference) <= _TOLERANCE).all() else own


def lower_regressor(estimator: BaseEstimator, inputs: Inputs) -> Scorer:
    """As ``lower``, for what a regressor predicts. That may be negative."""
    own = OpaqueRegressor(estimator, inputs)
    try:
        score, link = candidate(estimator)
    except CannotLowerError:
        return own
    scorer = chain(_category_codes(inputs), score, link)
    tile = probe_tile(score, inputs, _input_count(estimator))
    expected = own(tile)[0]
    # Rates have no fixed scale, and a sum near zero keeps the rounding of its terms.
    allowed = _TOLERANCE * (np.abs(expected) + np.median(np.abs(expected)))
    difference = score_rows(scorer, tile.T)[:, 0] - expected
    return scorer if (np.abs(difference) <= allowed).all() else own


def family_of(estimator: BaseEstimator) -> Family:
    """What a user's fitted estimator maps: abundance for a regressor, and else suitability."""
    if isinstance(estimator, Estimator):
        is_count = estimator._predicts_counts()
    elif is_booster(estimator):
        is_count = has_log_link(estimator.model_to_string(num_iteration=1))
    else:
        is_count = hasattr(estimator, "__sklearn_tags__") and is_regressor(estimator)
    return POISSON if is_count else BINOMIAL


def lower_by_name(
    estimator: BaseEstimator,
    predictors: Sequence[Hashable] | None,
    available: Sequence[Hashable] | Mapping[Hashable, DTypeLike],
) -> tuple[Schema, Scorer]:
    """Lower a user's fitted estimator, and find its inputs among the layers.

    Parameters
    ----------
    estimator
        A fitted classifier of two classes, a regressor of abundance, or a LightGBM booster.
    predictors
        The layers that are its inputs, in order. By default, the names it was fitted with.
    available
        The type of each layer, by name. Names alone stand for layers of float64.

    Returns
    -------
    schema, scorer
        The layers to read, and the probability of presence or the abundance from them.
    """
    is_count = family_of(estimator).is_count
    if is_count:
        _check_regressor(estimator)
    else:
        _check_classifier(estimator)
    names = _layer_names(estimator, as_names(predictors), list(available))
    if isinstance(estimator, Estimator) and "predict_proba" not in _overrides(estimator):
        return _lower_own(estimator, names)
    inputs = _inputs(estimator)
    labels = {names[k]: texts for k, texts in inputs.labels.items()}
    schema = Schema(names, tuple(labels), labels)
    if isinstance(available, Mapping):
        layers = match_names(names, list(available), "the Dataset")
        dtypes = (np.dtype(available[layer]) for layer in layers)
        numeric = tuple(dtype.name if dtype.kind in "biuf" else "float64" for dtype in dtypes)
        inputs = replace(inputs, dtypes=numeric)
    if is_count:
        return schema, chain(lower_regressor(estimator, inputs), _NOT_NEGATIVE)
    return schema, lower(estimator, inputs)


def _overrides(estimator: Estimator) -> set[str]:
    """What a subclass of one of xsdm's algorithms defines for itself."""
    kinds = (kind for kind in type(estimator).__mro__ if not kind.__module__.startswith("xsdm."))
    return {name for kind in kinds for name in vars(kind)}


def _lower_own(estimator: Estimator, names: tuple[Hashable, ...]) -> tuple[Schema, Scorer]:
    if _presence(estimator) == 0:
        raise ValueError(
            f"{type(estimator).__name__} took the class {estimator.classes_[1]!s} for presence. "
            "Fit it with 1 at presences and 0 elsewhere."
        )
    renamed = dict(zip(estimator.schema_.names, names, strict=True))
    labels = {renamed[name]: texts for name, texts in estimator.schema_.labels.items()}
    return Schema(names, tuple(labels), labels), estimator.scorer_


def _check_regressor(estimator: BaseEstimator) -> None:
    if is_booster(estimator):
        return
    check_is_fitted(estimator)
    last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    if is_least_squares(last):
        raise ValueError(
            f"{type(last).__name__} may have been fitted to presences, counts or their logarithm, "
            "so its map has no known meaning. Suitability needs a classifier of two classes; for "
            "abundance use PoissonRegressor, or pass this one to fit with family='poisson'."
        )


def _check_classifier(estimator: BaseEstimator) -> None:
    if is_booster(estimator):
        if binary_slope(estimator.model_to_string(num_iteration=1)) is None:
            raise ValueError(
                "A LightGBM booster must have the objective 'binary' to map suitability, or "
                "'poisson' or 'tweedie' to map abundance."
            )
        return
    if not hasattr(estimator, "fit"):
        raise TypeError(f"Expected a Model or a fitted classifier, not {type(estimator).__name__}.")
    check_is_fitted(estimator)
    _presence(estimator)
    if not hasattr(estimator, "predict_proba"):
        if not hasattr(estimator, "decision_function"):
            raise ValueError("The estimator gives only classes. A map needs its predict_proba.")
        warn("The estimator has no predict_proba, so its margins are squashed to 0-1 uncalibrated.")


def _presence(estimator: BaseEstimator) -> int:
    if is_booster(estimator):
        return 1
    return presence_column(getattr(estimator, "classes_", ()))


def _fitted_names(estimator: BaseEstimator) -> tuple[str, ...] | None:
    if is_booster(estimator):
        return tuple(estimator.feature_name())
    names = getattr(estimator, "feature_names_in_", None)
    return None if names is None else tuple(names)


def _input_count(estimator: BaseEstimator) -> int:
    names = _fitted_names(estimator)
    if names is None and not hasattr(estimator, "n_features_in_"):
        raise ValueError("The estimator has neither feature_names_in_ nor n_features_in_.")
    return len(names) if names else estimator.n_features_in_


def _layer_names(
    estimator: BaseEstimator, predictors: tuple[Hashable, ...], available: list[Hashable]
) -> tuple[Hashable, ...]:
    size = _input_count(estimator)
    # LightGBM invents names for arrays, and rewrites spaces.
    spelled = {str(name).replace(" ", "_"): name for name in available}
    fitted = [n if n in available else spelled.get(n, n) for n in _fitted_names(estimator) or ()]
    if fitted[:1] == ["Column_0"]:
        fitted = []
    if any(name in fitted and fitted.index(name) != k for k, name in enumerate(predictors)):
        raise ValueError(
            f"The estimator was fitted to {listing(fitted)}, in that order, but predictors= names "
            f"{listing(predictors)}. Leave out predictors=."
        )
    names = predictors or fitted or (available if size == len(available) == 1 else [])
    if len(names) != size:
        raise ValueError(
            "Predictors match by name, and the order of layers is not reliable. Name the "
            f"estimator's {size} inputs in order with predictors=[...], or fit it to a DataFrame."
        )
    return tuple(names)


def _inputs(estimator: BaseEstimator) -> Inputs:
    columns = _fitted_names(estimator)
    if columns is None:
        return Inputs()
    texts = text_labels(estimator)
    if isinstance(estimator, Estimator):
        texts = {name: list(labels) for name, labels in estimator.schema_.labels.items()}
    inputs = Inputs(columns, {k: texts[name] for k, name in enumerate(columns) if name in texts})
    by_name = pandas_categories(estimator)
    if not by_name or _accepts(estimator, inputs):  # Then a step of its own makes the categories.
        return inputs
    # A ColumnTransformer puts its step's name in front.
    by_name = {name.rpartition("__")[2]: classes for name, classes in by_name.items()} | by_name
    spelled = (name.replace(" ", "_") for name in columns)
    categories = {k: by_name[name] for k, name in enumerate(spelled) if name in by_name}
    labels = {k: list(map(str, each)) for k, each in categories.items() if isinstance(each[0], str)}
    return Inputs(columns, {**inputs.labels, **labels}, categories)


def _accepts(estimator: BaseEstimator, inputs: Inputs) -> bool:
    kind = OpaqueRegressor if family_of(estimator).is_count else Opaque
    try:
        kind(estimator, inputs)(np.zeros((_input_count(estimator), 1)))
    except ValueError:
        return False
    return True


def _category_codes(inputs: Inputs) -> Scorer | None:
    """LightGBM trains on the codes of pandas categories, not on their values."""
    curves = [
        Curve.at_points(column, np.sort(classes).astype(float), np.argsort(classes), -1)
        for column, classes in inputs.categories.items()
        if column not in inputs.labels
    ]
    return replacing(curves)
