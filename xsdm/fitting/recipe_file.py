"""Recipes and their options as plain data. Reading them builds only the classes listed here."""

from collections.abc import Mapping
from dataclasses import fields

import numpy as np
import pandas as pd

from xsdm.fitting.bias import BiasCorrected
from xsdm.fitting.ensemble import Ensemble
from xsdm.fitting.integrated import Integrated
from xsdm.fitting.training import Algorithm, Options
from xsdm.fitting.tuning import Tuned
from xsdm.models.base import Estimator
from xsdm.models.names import ALGORITHMS
from xsdm.prepare.pca import PCA
from xsdm.scorers.base import Plain

_RECIPES = Algorithm, Ensemble, Tuned, BiasCorrected, Integrated
_KINDS = {kind.__name__: kind for kind in (*_RECIPES, *ALGORITHMS.values(), Options)}


class NotPlainError(Exception):
    """It holds another library's model, a splitter or a generator."""


def to_plain(value: object) -> Plain:
    """What JSON can hold, from a recipe, its options or any of their settings."""
    if isinstance(value, np.generic | np.ndarray):
        return to_plain(value.tolist())
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | range):
        return [to_plain(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": to_plain(list(value))}
    if isinstance(value, Mapping):
        return {"items": [to_plain(list(pair)) for pair in value.items()]}
    if isinstance(value, PCA):
        return {"pca": to_plain(_pca_parts(value))}
    if _KINDS.get(type(value).__name__) is not type(value):
        raise NotPlainError
    settings = {name: to_plain(each) for name, each in _settings(value).items()}
    return {"class": type(value).__name__, "settings": settings}


def from_plain(plain: Plain) -> Plain:
    """The inverse of ``to_plain``."""
    match plain:
        case list():
            return [from_plain(item) for item in plain]
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(from_plain(items))
        case {"items": pairs}:
            return dict(from_plain(pairs))
        case {"pca": parts}:
            return _pca_from(**from_plain(parts))
        case {"class": name, "settings": settings}:
            return _KINDS[name](**{key: from_plain(each) for key, each in settings.items()})
    return plain


def _settings(value: object) -> dict[str, object]:
    """The arguments that would build it again."""
    match value:
        case Estimator():
            return dict(value.get_params(deep=False))
        case Options():
            return {each.name: getattr(value, each.name) for each in fields(value)}
        case Algorithm():
            return {"model": value.estimator, "uses_other_groups": value.uses_other_groups}
        case Ensemble():
            return {"members": value.members, "method": value.method, "cv": value.cv}
        case Tuned():
            # The grid overrides all that sets one candidate apart from the rest.
            model = value._candidates[0].estimator
            return {"model": model, "grid": value.grid, "metric": value.metric, "cv": value.cv}
        case Integrated():
            return {"recipe": value.recipe, "bias_names": value.bias_names}
        case BiasCorrected():
            return {"recipe": value.recipe}
    raise NotPlainError


def _pca_parts(pca: PCA) -> dict[str, object]:
    """As much as ``PCA.lower`` reads."""
    return {
        "inputs": pca.feature_names_in_,
        "loadings": pca.loadings_.to_dict("split"),
        "mean": pca.mean_.to_numpy(),
        "scale": pca.scale_.to_numpy(),
    }


def _pca_from(inputs: Plain, loadings: Plain, mean: Plain, scale: Plain) -> PCA:
    pca = PCA(n_components=len(loadings["columns"]))
    pca.feature_names_in_ = np.array(inputs, object)
    pca.loadings_ = pd.DataFrame(**loadings)
    pca.mean_ = pd.Series(mean, pca.loadings_.index)
    pca.scale_ = pd.Series(scale, pca.loadings_.index)
    return pca
