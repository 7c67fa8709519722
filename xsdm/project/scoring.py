"""Models made ready for one Dataset, and the jobs that score its blocks with them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from typing import Protocol, TypeAlias, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.names import match_names
from xsdm.common.nodata import NodataGuard
from xsdm.common.schema import Schema
from xsdm.common.version import __version__
from xsdm.fitting.model import Model
from xsdm.fitting.species import SpeciesModels
from xsdm.fitting.units import TrainedLayer, UnitCheck
from xsdm.grid.blockwise import Planes, map_blocks, score_in_bands, whole_blocks
from xsdm.grid.grid import Grid
from xsdm.grid.points import Places
from xsdm.grid.stack import Block, Stack, layer_names
from xsdm.grid.time_axes import on_one_time_axis
from xsdm.prepare.masks import Buffer
from xsdm.prepare.scenario_checks import UNCHECKED_MARK, check_something_changes
from xsdm.project.whereabouts import Positions, SameLayers, check_same_world
from xsdm.scorers.affine import Clamp
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import Stacked, chain, total
from xsdm.scorers.place import AXES, Placed
from xsdm.sites.family import Family


class Classifier(Protocol):
    """Another library's fitted model: a classifier, regressor, Pipeline or LightGBM booster."""

    @property
    def predict(self) -> Callable[..., object]: ...


AnyModel: TypeAlias = Model | Classifier
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Prepared:
    """A model, ready for one Dataset."""

    schema: Schema
    scorer: Scorer
    layers: tuple[Hashable, ...]
    """The Dataset's spelling of each predictor."""
    guard: NodataGuard
    trained: Mapping[Hashable, TrainedLayer]
    """For each layer whose units are to be checked."""
    places: Places | None
    outputs: int = 1
    positions: Positions | None = None
    """For a spatial model, whose scorer takes these after the predictors."""
    same_layers: SameLayers | None = None
    within: Buffer | None = None
    """Beyond it, cells score 0."""


def prepare(
    model: AnyModel,
    env: xr.Dataset,
    *,
    clamp: bool = False,
    check_units: bool = True,
    predictors: Sequence[str] | None = None,
    placed: bool = True,
) -> Prepared:
    """``placed=False`` leaves out a spatial model's term for place, and so its refusals."""
    available = layer_names(env, Grid.of(env))
    trained: Mapping[Hashable, TrainedLayer] = {}
    places = None
    if isinstance(model, Model):
        if predictors is not None:
            raise ValueError("A Model knows its predictors by name; leave out predictors=.")
        schema = model.schema
        scorer = chain(Clamp(*model.training.ranges) if clamp else None, model.scorer)
        guard = model.nodata_guard
        trained = model.trained_layers if check_units else {}
        places = model.witnesses
    elif clamp:
        raise ValueError("Clamping needs the training ranges, which only a Model from fit has.")
    else:
        from xsdm.models.lowering import lower_by_name

        dtypes = {name: env.variables[name].dtype for name in available}
        schema, scorer = lower_by_name(model, predictors, dtypes)
        unknown_ranges = np.full((2, len(schema.names)), np.nan)
        guard = NodataGuard(tuple(map(str, schema.names)), unknown_ranges)
    layers = match_names(schema.names, available, "the Dataset")
    by_layer = {
        layer: trained[name]
        for name, layer in zip(schema.names, layers, strict=True)
        if name in trained and UNCHECKED_MARK not in env.variables[layer].attrs
    }
    prepared = Prepared(schema, scorer, tuple(layers), guard, by_layer, places)
    return _with_place(prepared, model, env) if placed and isinstance(model, Model) else prepared


def _with_place(prepared: Prepared, model: Model, env: xr.Dataset) -> Prepared:
    if model.place is None:
        return prepared
    stack = Stack.of(env, prepared.layers)
    unbounded = np.tile([[-np.inf], [np.inf]], AXES)  # No position is a code for "missing".
    guard = prepared.guard
    return replace(
        prepared,
        scorer=Placed(prepared.scorer, model.place),
        guard=replace(guard, trained=np.hstack([guard.trained, unbounded])),
        same_layers=check_same_world(model, model.place, stack),
        positions=Positions.of(model.place, stack.grid),
    )


def family_for(model: AnyModel) -> Family:
    """What its map holds."""
    if isinstance(model, Model):
        return model.training.family
    from xsdm.models.lowering import family_of

    return family_of(model)


def stack_for(env: xr.Dataset, models: Sequence[Prepared]) -> Stack:
    """The layers that any of the models reads."""
    if not models:
        raise ValueError("There is no model to predict with.")
    stack = Stack.of(env, [name for model in models for name in model.layers])
    check_something_changes(stack)
    return on_one_time_axis(stack)


@dataclass(frozen=True)
class _Run:
    """Neighbouring models with the same predictors, which are scored on the same tiles."""

    schema: Schema
    layers: tuple[Hashable, ...]
    scorer: Scorer
    outputs: int
    positions: Positions | None
    within: Buffer | None

    def score(self, block: Block, layers: Mapping[Hashable, Array], out: Array) -> None:
        pairs = zip(self.schema.names, self.layers, strict=True)
        inputs = [self.schema.encode(name, layers[layer]) for name, layer in pairs]
        if self.positions is not None:
            inputs += self.positions(block)
        if self.within is None:
            score_in_bands(self.scorer, inputs, out)
            return
        inside = self.within(block)
        inputs[0] = np.where(inside, inputs[0], np.nan)  # Missing cells are not scored.
        score_in_bands(self.scorer, inputs, out)
        np.copyto(out, 0, where=block.complete & ~inside)


@dataclass(frozen=True)
class _Job:
    """Scores a block with every model, and then checks its units."""

    names: tuple[Hashable, ...]
    runs: tuple[_Run, ...]
    checks: tuple[UnitCheck | SameLayers, ...]
    summed: bool

    @classmethod
    def of(cls, stack: Stack, models: Sequence[Prepared], *, summed: bool) -> "_Job":
        runs = []
        shared = attrgetter("schema", "positions", "within")
        for (schema, positions, within), group in groupby(models, key=shared):
            alike = list(group)
            scorers = tuple(model.scorer for model in alike)
            joined = total(scorers) if summed or len(scorers) == 1 else Stacked(scorers)
            outputs = sum(model.outputs for model in alike)
            scorer = chain(alike[0].guard, joined)
            runs.append(_Run(schema, alike[0].layers, scorer, outputs, positions, within))
        same_layers = [model.same_layers for model in models if model.same_layers is not None]
        return cls(stack.names, tuple(runs), (*_unit_checks(stack, models), *same_layers), summed)

    def __call__(self, block: Block, out: Array) -> None:
        layers = dict(zip(self.names, block.layers, strict=True))
        if self.summed:
            part = np.empty_like(out)
            out[:] = 0
            for run in self.runs:
                run.score(block, layers, part)
                out += part
        else:
            for run in self.runs:
                run.score(block, layers, out[: run.outputs])
                out = out[run.outputs :]
        self.check(block)

    def check(self, block: Block) -> None:
        """After scoring, so that a no-data code is refused as such and not as a unit."""
        layers = dict(zip(self.names, block.layers, strict=True))
        for check in self.checks:
            check(block, layers)


def _unit_checks(stack: Stack, models: Sequence[Prepared]) -> tuple[UnitCheck, ...]:
    """Compare the stated units now. The first model to use a layer will compare its values."""
    variables = dict(zip(stack.names, stack.variables, strict=True))
    checks = []
    covered: set[Hashable] = set()
    for model in models:
        for name, layer in model.trained.items():
            layer.compare_unit(variables[name].attrs.get("units"))
        fresh = {name: layer for name, layer in model.trained.items() if name not in covered}
        if fresh:
            checks.append(UnitCheck.on(stack.grid, fresh, model.places))
            covered |= set(fresh)
    return tuple(checks)


def score_each(stack: Stack, models: Sequence[Prepared], name: str) -> Planes:
    """Every output of every model, along a leading axis."""
    outputs = sum(model.outputs for model in models)
    return _apply(stack, _Job.of(stack, models, summed=False), name, outputs)


def score_sum(stack: Stack, models: Sequence[Prepared], name: str) -> Planes:
    """The sum of the models' scores; for one model, its score."""
    return _apply(stack, _Job.of(stack, models, summed=len(models) > 1), name, None)


def _apply(stack: Stack, job: _Job, name: str, outputs: int | None) -> Planes:
    if stack.is_lazy:
        return map_blocks(stack, job, name, outputs=outputs)
    # In memory the whole of each layer is at hand, which is better evidence than its parts.
    data = map_blocks(stack, replace(job, checks=()), name, outputs=outputs)
    for block in whole_blocks(stack):
        job.check(block)
    return data


def map_attrs(stack: Stack, scorer: Scorer, model: AnyModel | None = None) -> dict[str, object]:
    """Where a map came from. Never an estimator's repr: its settings are not ours to publish."""
    attrs: dict[str, object] = {
        "xsdm_version": __version__,
        "xsdm_predictors": " ".join(map(str, stack.names)),
        "xsdm_model_sha256": scorer.digest,
    }
    if isinstance(model, Model):
        attrs["xsdm_model"] = model.name
        attrs["xsdm_seed"] = model.provenance["seed"]
        if model.has_threshold and not model.training.family.is_count:
            attrs["xsdm_threshold"] = model.threshold
    elif model is not None:
        attrs["xsdm_model"] = type(model).__name__
    return attrs


def model_labels(models: Mapping[Key, AnyModel], dim: str | None, stack: Stack) -> xr.Variable:
    """The coordinate along which the maps of a mapping of models lie."""
    dim = dim or ("species" if isinstance(models, SpeciesModels) else "model")
    if dim in stack.dims:
        raise ValueError(f"The predictors already have a dimension {dim!r}. Pass another as dim=.")
    return xr.Variable(dim, pd.Index(list(models), tupleize_cols=False).to_numpy())


def check_no_dim(dim: str | None) -> None:
    if dim is not None:
        raise ValueError("dim= names the dimension for a mapping of models; this is one model.")
