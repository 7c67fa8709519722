"""Maps from models. Any number of them share one read of each chunk."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.common.schema import Schema
from xsdm.common.version import __version__
from xsdm.fitting.model import Model, SpeciesModels
from xsdm.fitting.units import UnitCheck
from xsdm.grid.blockwise import map_blocks
from xsdm.grid.stack import Block, Stack
from xsdm.scorers.affine import Clamp
from xsdm.scorers.base import Array, Scorer
from xsdm.scorers.compose import Spread, Stacked, chain, total
from xsdm.scorers.curves import at_least
from xsdm.scorers.tiles import score_into

_MODELS_PER_TASK = 16  # Bounds a task's output, however many models there are.


@dataclass(frozen=True)
class _Member:
    schema: Schema
    scorer: Scorer
    check: UnitCheck | None = None


def _member(model: Any, env: xr.Dataset, predictors: Sequence[str] | None, clamp: bool) -> _Member:
    if isinstance(model, Model):
        if predictors is not None:
            raise ValueError("A Model knows its predictors by name; leave out predictors=.")
        front = Clamp(*model.training.ranges) if clamp else None
        return _Member(model.schema, chain(front, model.scorer), model.unit_check)
    if clamp:
        raise ValueError("Clamping needs the training ranges, which only a Model from fit has.")
    from xsdm.models.lowering import lower_by_name

    return _Member(*lower_by_name(model, predictors, Stack.of(env).names))


@dataclass(frozen=True)
class _Job:
    """Neighbouring members with the same predictors are scored on the same tiles."""

    names: tuple[Hashable, ...]
    runs: tuple[tuple[Schema, tuple[Scorer, ...]], ...]
    check: UnitCheck | None

    @classmethod
    def of(cls, stack: Stack, members: Sequence[_Member]) -> "_Job":
        runs = groupby(members, key=lambda member: member.schema)
        checks = [member.check for member in members if member.check]
        for check in checks:
            check.attributes(
                {n: v.attrs.get("units") for n, v in zip(stack.names, stack.variables, strict=True)}
            )
        scorers = tuple((schema, tuple(member.scorer for member in run)) for schema, run in runs)
        return cls(stack.names, scorers, UnitCheck.widest(checks) if checks else None)

    def _inputs(self, block: Block) -> list[tuple[list[Array], tuple[Scorer, ...]]]:
        layers = dict(zip(self.names, block.layers, strict=True))
        if self.check:
            self.check.values(layers)
        return [
            ([schema.encode(n, layers[n]) for n in schema.names], run) for schema, run in self.runs
        ]

    def each(self, block: Block, out: Array) -> None:
        for layers, run in self._inputs(block):
            score_into(Stacked(run) if run[1:] else run[0], layers, out[: len(run)])
            out = out[len(run) :]

    def summed(self, block: Block, out: Array) -> None:
        out[:], part = 0, np.empty_like(out)
        for layers, run in self._inputs(block):
            score_into(total(run), layers, part)
            out += part


def _stack_for(env: xr.Dataset, members: Sequence[_Member]) -> Stack:
    if not members:
        raise ValueError("There is no model to predict with.")
    return Stack.of(env, dict.fromkeys(name for member in members for name in member.schema.names))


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
        data = map_blocks(stack, partial(_Job.each, _Job.of(stack, members)), name)
        return stack.wrap(data, name, **attrs, **_provenance(model))
    dim = dim or ("species" if isinstance(model, SpeciesModels) else "model")
    if dim in stack.dims:
        raise ValueError(f"The predictors already have a dimension {dim!r}. Pass another as dim=.")
    size = _MODELS_PER_TASK if stack.is_lazy else len(members)
    batches = [members[start : start + size] for start in range(0, len(members), size)]
    parts = [
        map_blocks(stack, partial(_Job.each, _Job.of(stack, b)), name, outputs=len(b))
        for b in batches
    ]
    maps = stack.wrap(np.concatenate(parts) if parts[1:] else parts[0], name, dim, **attrs)
    return maps.assign_coords({dim: pd.Index(list(model), tupleize_cols=False).to_numpy()})


def _provenance(model: Any) -> dict[str, Any]:
    """Never an estimator's repr: its settings are not ours to publish."""
    if not isinstance(model, Model):
        return {"xsdm_model": type(model).__name__}
    known = {"xsdm_threshold": model.threshold} if model.is_validated else {}
    return {"xsdm_model": model.name, "xsdm_seed": model.provenance["seed"], **known}


def predict(
    env: xr.Dataset,
    model: Any,
    *,
    dim: str | None = None,
    clamp: bool = False,
    predictors: Sequence[str] | None = None,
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
        Hold each predictor within its training range.
    predictors
        For an estimator fitted without column names: its inputs, in order.
    """
    return _map(env, model, lambda each: _member(each, env, predictors, clamp), "suitability", dim)


def uncertainty(
    env: xr.Dataset, model: Any, *, dim: str | None = None, clamp: bool = False
) -> xr.DataArray:
    """Map the standard deviation of suitability; lazy if ``env`` is.

    For an ensemble it is the members' disagreement; for BART and the Gaussian process, the
    posterior's; for background replicates, theirs, plus any posterior's.
    """

    def member_of(each: Any) -> _Member:
        member = _member(each, env, None, clamp)
        return replace(member, scorer=Spread(member.scorer))

    return _map(env, model, member_of, "uncertainty", dim)


def richness(
    env: xr.Dataset, models: Mapping[Any, Model], *, binary: bool = True, clamp: bool = False
) -> xr.DataArray:
    """Map the number of species, without ever holding their maps; lazy if ``env`` is.

    Parameters
    ----------
    binary
        Count the species at or above their own thresholds. False sums their suitabilities.
    """
    members = [_member(model, env, None, clamp) for model in models.values()]
    if binary:
        cuts = [at_least(model.threshold) for model in models.values()]
        members = [
            replace(m, scorer=chain(m.scorer, cut)) for m, cut in zip(members, cuts, strict=True)
        ]
    stack = _stack_for(env, members)
    data = map_blocks(stack, partial(_Job.summed, _Job.of(stack, members)), "richness")
    return stack.wrap(data, "richness", units="species", xsdm_version=__version__)
