"""``Opaque``: an estimator that predicts by its own code, from the values it was fitted to."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import BaseEstimator

from xsdm.arrays import Array
from xsdm.scorers.base import Scorer

if TYPE_CHECKING:
    from lightgbm import Booster

_UNSEEN_TEXT = "<unseen class>"


def booster_of(estimator: object) -> "Booster | None":
    """The trees of a fitted LightGBM model, of whatever class."""
    lightgbm = sys.modules.get("lightgbm")
    if lightgbm and isinstance(estimator, lightgbm.Booster):
        return estimator
    if lightgbm and isinstance(estimator, lightgbm.LGBMModel):
        return getattr(estimator, "booster_", None)
    return None


def is_booster(estimator: object) -> bool:
    return estimator is not None and estimator is booster_of(estimator)


def is_plain_lightgbm(estimator: object) -> bool:
    """Exact types, since a subclass may predict otherwise."""
    lightgbm = sys.modules.get("lightgbm")
    if lightgbm is None:
        return False
    return type(estimator) in (lightgbm.Booster, lightgbm.LGBMClassifier, lightgbm.LGBMRegressor)


@dataclass(frozen=True)
class Inputs:
    """How a tile's numbers become the table that an estimator expects."""

    columns: tuple[str, ...] | None = None
    """None if it was fitted to an array."""
    labels: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """For columns of text: what the codes 0, 1, … stand for."""
    categories: Mapping[int, Sequence[float | str]] = field(default_factory=dict)
    """For columns of pandas' category type: their categories."""
    dtypes: tuple[str, ...] | None = None
    """Of the layers: an estimator may round float32 otherwise than float64. None is float64."""

    def table(self, tile: Array) -> pd.DataFrame | Array:
        table = pd.DataFrame({k: self._column(k, values) for k, values in enumerate(tile)})
        if self.columns is not None:
            return table.set_axis(list(self.columns), axis=1)
        return table if self.categories else table.to_numpy()

    def _column(self, position: int, values: Array) -> Array | pd.Categorical:
        if position in self.categories:
            categories = self.categories[position]
            if position not in self.labels:
                values = pd.Index(np.array(categories, float)).get_indexer(values)
            return pd.Categorical.from_codes(values.astype(int), categories)
        if position in self.labels:
            return np.array([*self.labels[position], _UNSEEN_TEXT], object)[values.astype(int)]
        if self.dtypes is None:
            return values
        stored = values.astype(self.dtypes[position])
        # A layer of integers may have been unpacked to fractions.
        return stored if (stored == values).all() else values


@dataclass(frozen=True, eq=False)
class Opaque(Scorer, storable=False):
    """The estimator's own probability of presence, which is column ``presence`` of its classes."""

    estimator: BaseEstimator
    inputs: Inputs
    presence: int = 1
    as_link: bool = False

    def __call__(self, tile: Array) -> Array:
        X = self.inputs.table(tile)
        return np.array([self._link(X) if self.as_link else self._probability(X)], float)

    def on_link_scale(self) -> Scorer:
        return replace(self, as_link=True)

    def _probability(self, X: pd.DataFrame | Array) -> Array:
        if is_booster(self.estimator):
            return self.estimator.predict(X, num_threads=1)
        if hasattr(self.estimator, "predict_proba"):
            return self._both_classes(X)[:, self.presence]
        return expit(self._link(X))

    def _both_classes(self, X: pd.DataFrame | Array) -> Array:
        options = {"num_threads": 1} if is_plain_lightgbm(self.estimator) else {}
        both = np.asarray(self.estimator.predict_proba(X, **options), float)
        if both.shape != (len(X), 2) or (np.abs(both - 0.5) > 0.5 + 1e-6).any():
            raise ValueError(
                f"{type(self.estimator).__name__}.predict_proba must give two columns of "
                "probabilities from 0 to 1."
            )
        return both

    def _link(self, X: pd.DataFrame | Array) -> Array:
        if hasattr(self.estimator, "decision_function"):
            margin = np.asarray(self.estimator.decision_function(X), float)
        else:
            with np.errstate(divide="ignore"):
                margin = np.diff(np.log(self._both_classes(X)))[:, 0]
        return margin if self.presence == 1 else -margin

    def to_plain(self, arrays: dict[str, Array]) -> dict[str, Any]:
        return {"kind": "Opaque", "hash": hashlib.sha256(cloudpickle.dumps(self)).hexdigest()}


@dataclass(frozen=True, eq=False)
class OpaqueRegressor(Opaque, storable=False):
    """The estimator's own ``predict``."""

    def __call__(self, tile: Array) -> Array:
        X = self.inputs.table(tile)
        options = {"num_threads": 1} if is_plain_lightgbm(self.estimator) else {}
        rates = np.array(self.estimator.predict(X, **options), float)
        if rates.size != len(X) or np.isnan(rates).any():
            raise ValueError(
                f"{type(self.estimator).__name__}.predict must give one number for each site."
            )
        return rates.reshape(1, -1)
