"""Maps from models. Any number of them share one read of each chunk."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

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
from xsdm.grid.blockwise import map_blocks, whole_blocks
from xsdm.grid.grid import Grid
from xsdm.grid.points import Places
from xsdm.grid.stack import Block, Stack, layer_names
from xsdm.prepare.scenario_checks import UNCHECKED_MARK, check_something_changes
from xsdm.scorers.affine import Clamp
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import Spread, Stacked, chain, total
from xsdm.scorers.curves import at_least
from xsdm.scorers.tiles import score_into

_MODELS_PER_TASK = 16  # Bounds a task's output, however many models there are.


@dataclass(frozen=True)
class _Member:
    """A model, ready for one Dataset."""

    schema: Schema
    scorer: Scorer
    layers: tuple[Hashable, ...]
    """The Dataset's spelling of each predictor."""
    guard: NodataGuard
    trained: Mapping[Hashable, TrainedLayer]
    """For each layer whose units are to be checked."""
    places: Places | None


def _member(
    model: Any,
    env: xr.Dataset,
    *,
    clamp: bool,
    check_units: bool,
    predictors: Sequence[str] | None = None,
) -> _Member:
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

        schema, scorer = lower_by_name(
            model, predictors, {name: env.variables[name].dtype for name in available}
        )
        guard = NodataGuard(tuple(map(str, schema.names)), np.full((2, len(schema.names)), np.nan))
    layers = match_names(schema.names, available, "the Dataset")
    by_layer = {
        layer: trained[name]
        for name, layer in zip(schema.names, layers, strict=True)
        if name in trained and UNCHECKED_MARK not in env.variables[layer].attrs
    }
    return _Member(schema, scorer, tuple(layers), guard, by_layer, places)


@dataclass(frozen=True)
class _Run:
    """Neighbouring members with the same predictors, which are scored on the same tiles."""

    schema: Schema
    layers: tuple[Hashable, ...]
    guard: NodataGuard
    scorers: tuple[Scorer, ...]

    def score(self, scorer: Scorer, layers: Mapping[Hashable, Array], out: Array) -> None:
        pairs = zip(self.schema.names, self.layers, strict=True)
        inputs = [self.schema.encode(name, layers[layer]) for name, layer in pairs]
        score_into(chain(self.guard, scorer), inputs, out)


@dataclass(frozen=True)
class _Scoring:
    names: tuple[Hashable, ...]
    runs: tuple[_Run, ...]
    checks: tuple[UnitCheck, ...]

    @classmethod
    def of(cls, stack: Stack, members: Sequence[_Member]) -> "_Scoring":
        runs = []
        for _, group in groupby(members, key=lambda member: member.schema):
            first, *rest = group
            scorers = tuple(member.scorer for member in (first, *rest))
            runs.append(_Run(first.schema, first.layers, first.guard, scorers))
        return cls(stack.names, tuple(runs), _unit_checks(stack, members))

    def each(self, block: Block, out: Array) -> None:
        layers = dict(zip(self.names, block.layers, strict=True))
        for run in self.runs:
            count = len(run.scorers)
            run.score(Stacked(run.scorers) if count > 1 else run.scorers[0], layers, out[:count])
            out = out[count:]
        self.check(block)

    def summed(self, block: Block, out: Array) -> None:
        layers = dict(zip(self.names, block.layers, strict=True))
        part = np.empty_like(out)
        out[:] = 0
        for run in self.runs:
            run.score(total(run.scorers), layers, part)
            out += part
        self.check(block)

    def check(self, block: Block) -> None:
        """After scoring, so that a no-data code is refused as such and not as a unit."""
        layers = dict(zip(self.names, block.layers, strict=True))
        for check in self.checks:
            check(block, layers)


def _unit_checks(stack: Stack, members: Sequence[_Member]) -> tuple[UnitCheck, ...]:
    """Compare the stated units now. The first model to use a layer will compare its values."""
    variables = dict(zip(stack.names, stack.variables, strict=True))
    checks = []
    covered: set[Hashable] = set()
    for member in members:
        for name, layer in member.trained.items():
            layer.compare_unit(variables[name].attrs.get("units"))
        fresh = {name: layer for name, layer in member.trained.items() if name not in covered}
        if fresh:
            checks.append(UnitCheck.on(stack.grid, fresh, member.places))
            covered |= set(fresh)
    return tuple(checks)


def _apply(
    method: Callable[[_Scoring, Block, Array], None],
    stack: Stack,
    members: Sequence[_Member],
    name: str,
    outputs: int | None = None,
) -> Any:
    scoring = _Scoring.of(stack, members)
    if stack.is_lazy:
        return map_blocks(stack, partial(method, scoring), name, outputs=outputs)
    # In memory the whole of each layer is at hand, which is better evidence than its parts.
    data = map_blocks(stack, partial(method, replace(scoring, checks=())), name, outputs=outputs)
    for block in whole_blocks(stack):
        scoring.check(block)
    return data


def _stack_for(env: xr.Dataset, members: Sequence[_Member]) -> Stack:
    if not members:
        raise ValueError("There is no model to predict with.")
    stack = Stack.of(env, [name for member in members for name in member.layers])
    check_something_changes(stack)
    return stack


def _map(
    env: xr.Dataset, model: Any, member_of: Callable[[Any], _Member], name: str, dim: str | None
) -> xr.DataArray:
    many = isinstance(model, Mapping)
    members = [member_of(each) for each in (model.values() if many else [model])]
    stack = _stack_for(env, members)
    attrs = {"xsdm_version": __version__, "xsdm_predictors": " ".join(map(str, stack.names))}
    attrs["xsdm_model_sha256"] = (
        Stacked(tuple(m.scorer for m in members)).digest if many else members[0].scorer.digest
    )
    if not many:
        if dim is not None:
            raise ValueError("dim= names the dimension for a mapping of models; this is one model.")
        data = _apply(_Scoring.each, stack, members, name)
        return stack.wrap(data, name, **attrs, **_provenance(model))
    dim = dim or ("species" if isinstance(model, SpeciesModels) else "model")
    if dim in stack.dims:
        raise ValueError(f"The predictors already have a dimension {dim!r}. Pass another as dim=.")
    size = _MODELS_PER_TASK if stack.is_lazy else len(members)
    batches = [members[start : start + size] for start in range(0, len(members), size)]
    parts = [_apply(_Scoring.each, stack, b, name, outputs=len(b)) for b in batches]
    maps = stack.wrap(np.concatenate(parts) if parts[1:] else parts[0], name, dim, **attrs)
    return maps.assign_coords({dim: pd.Index(list(model), tupleize_cols=False).to_numpy()})


def _provenance(model: Any) -> dict[str, Any]:
    """Never an estimator's repr: its settings are not ours to publish."""
    if not isinstance(model, Model):
        return {"xsdm_model": type(model).__name__}
    known = {"xsdm_threshold": model.threshold} if model.has_threshold else {}
    return {"xsdm_model": model.name, "xsdm_seed": model.provenance["seed"], **known}


def predict(
    env: xr.Dataset,
    model: Any,
    *,
    dim: str | None = None,
    clamp: bool = False,
    predictors: Sequence[str] | None = None,
    check_units: bool = True,
) -> xr.DataArray:
    """Map suitability from 0 to 1, as float32; lazy if ``env`` is.

    Predictors match by name, and a cell with any of them missing is NaN. Extra dimensions, such
    as scenarios, broadcast.

    Parameters
    ----------
    model
        A ``Model``; a fitted classifier, Pipeline or LightGBM booster; or a mapping of these.
    dim
        The dimension for a mapping: by default ``species`` after ``fit_species``, else ``model``.
    clamp
        Hold each predictor within its training range. Maxent does so anyway, also within the
        default ensemble, unless it was fitted as ``Maxent(clamp=False)``.
    predictors
        For an estimator fitted without column names: its inputs, in order.
    check_units
        False accepts a layer that seems to be in other units than in training.
    """
    member_of = partial(
        _member, env=env, clamp=clamp, check_units=check_units, predictors=predictors
    )
    return _map(env, model, member_of, "suitability", dim)


def uncertainty(
    env: xr.Dataset,
    model: Any,
    *,
    dim: str | None = None,
    clamp: bool = False,
    check_units: bool = True,
) -> xr.DataArray:
    """Map the standard deviation of suitability; lazy if ``env`` is.

    For an ensemble it is the members' disagreement; for BART and the Gaussian process, the
    posterior's; for background replicates, theirs, plus any posterior's.
    """

    def member_of(each: Any) -> _Member:
        member = _member(each, env, clamp=clamp, check_units=check_units)
        return replace(member, scorer=Spread(member.scorer))

    return _map(env, model, member_of, "uncertainty", dim)


def richness(
    env: xr.Dataset,
    models: Mapping[Any, Model],
    *,
    binary: bool = True,
    clamp: bool = False,
    check_units: bool = True,
) -> xr.DataArray:
    """Map the number of species, without ever holding their maps; lazy if ``env`` is.

    Parameters
    ----------
    binary
        Count the species at or above their own thresholds. False sums their suitabilities.
    """
    members = [
        _member(model, env, clamp=clamp, check_units=check_units) for model in models.values()
    ]
    if binary:
        cuts = [at_least(model.threshold) for model in models.values()]
        members = [
            replace(m, scorer=chain(m.scorer, cut)) for m, cut in zip(members, cuts, strict=True)
        ]
    stack = _stack_for(env, members)
    data = _apply(_Scoring.summed, stack, members, "richness")
    return stack.wrap(data, "richness", units="species", xsdm_version=__version__)
