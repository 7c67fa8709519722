"""Every map that a report or a run shows of one model."""

from dataclasses import dataclass

import xarray as xr

from xsdm.fitting.model import Model
from xsdm.project.novelty import novelty
from xsdm.project.predict import predict, uncertainty


@dataclass(frozen=True)
class Assessment:
    """``suitability``, and the layers of ``novelty``; for the present also any ``uncertainty``."""

    present: xr.Dataset
    future: xr.Dataset | None
    study_area: xr.DataArray | None
    """None if it is the whole grid, or unknown."""


def assess(env: xr.Dataset, model: Model, future: xr.Dataset | None = None) -> Assessment:
    """Lazy if the predictors are."""
    present = _layers(env, model)
    if model.scorer.has_spread:
        present["uncertainty"] = uncertainty(env, model)
    projected = None if future is None else _layers(future, model)
    return Assessment(present, projected, model.study_area.on(env))


def _layers(env: xr.Dataset, model: Model) -> xr.Dataset:
    return novelty(env, model).assign(suitability=predict(env, model))
