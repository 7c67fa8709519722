"""Every map that a report or a run shows of one model, from one scoring of each cell."""

from dataclasses import dataclass, replace

import xarray as xr

from xsdm.fitting.model import Model
from xsdm.grid.blockwise import wrap_all
from xsdm.models.placing import not_transferable
from xsdm.project.novelty import novelty_attrs, novelty_scorer
from xsdm.project.scoring import map_attrs, prepare, score_each, stack_for
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import Spread, Stacked, WithSpread


@dataclass(frozen=True)
class Assessment:
    """The map of ``predict`` and those of ``novelty``; for the present also any ``uncertainty``."""

    present: xr.Dataset
    future: xr.Dataset | None
    study_area: xr.DataArray | None
    """None if it is the whole grid, or unknown."""


def assess(
    env: xr.Dataset, model: Model, future: xr.Dataset | None = None, *, distance: bool = True
) -> Assessment:
    """Lazy if the predictors are. ``distance=False`` leaves out that layer of ``novelty``.

    A spatial model refuses a ``future``.

    One task gives all the layers of a chunk, so compute them together.
    """
    if future is not None and model.place is not None:
        raise not_transferable("scenarios are of another time")
    novelty = novelty_scorer(model, distance=distance)
    present = _layers(env, model, novelty, distance=distance, spread=model.scorer.has_spread)
    projected = None
    if future is not None:
        projected = _layers(future, model, novelty, distance=distance, spread=False)
    return Assessment(present, projected, model.study_area.on(env))


def _layers(
    env: xr.Dataset, model: Model, novelty: Scorer, *, distance: bool, spread: bool
) -> xr.Dataset:
    prepared = prepare(model, env)
    stack = stack_for(env, [prepared])
    scorer = prepared.scorer
    attrs = novelty_attrs(model.predictors, distance=distance)
    attrs[model.training.family.output] = map_attrs(stack, scorer, model)
    if spread:
        attrs["uncertainty"] = map_attrs(stack, Spread(scorer), model)
        scorer = WithSpread(scorer)
    everything = replace(prepared, scorer=Stacked((novelty, scorer)), outputs=len(attrs))
    return wrap_all(stack, score_each(stack, [everything], "assess"), attrs)
