"""Maps of why: Shapley values, and the limiting factor."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.common.docstrings import described
from xsdm.common.labelled import Map
from xsdm.common.nodata import NodataGuard
from xsdm.common.schema import Schema
from xsdm.explain.limiting import Limiting
from xsdm.explain.per_model import Models, check_models, environmental
from xsdm.explain.shapley_values import output_names, shapley_scorer
from xsdm.fitting.model import Model
from xsdm.grid.stack import Stack
from xsdm.project.novelty import novelty_attrs
from xsdm.project.per_model import maps_per_model
from xsdm.project.predict import predict
from xsdm.project.scoring import Prepared, map_attrs, prepare, score_each, stack_for
from xsdm.scorers.shapley import Shapley


@described(predict)
def shapley(
    env: xr.Dataset,
    model: Models,
    *,
    reference: pd.DataFrame | xr.Dataset | None = None,
    dim: str | None = None,
    clamp: bool = False,
    check_units: bool = True,
) -> Map:
    """Map how much each predictor raises or lowers the prediction; see ``xsdm.explain.shapley``.

    It scores each cell some 60 times for each predictor, so coarsen a large grid first.

    Parameters
    ----------
    model
        A ``Model`` from ``fit`` or ``load``, or a mapping of some with the same predictors.
    reference
        What to compare with: by default the background, or a survey's sites; or a table of sites.
        Or the layers of another time on the same grid, to compare each cell with itself:
        ``future.sdm.shapley(model, reference=present)`` is each predictor's share of the change.

    Returns
    -------
    DataArray
        ``shapley`` as float32, along ``predictor``: the model's predictors and then "baseline",
        the prediction for the reference. They sum to the map of ``predict``. Lazy if the layers
        are.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))[["temperature", "rainfall"]]
    >>> records = xsdm.datasets.virtual_species(env).presences(80, random_state=0)
    >>> model = env.sdm.fit(records, "glm", cv=None, random_state=0)
    >>> env.sdm.shapley(model)["predictor"].values.tolist()
    ['temperature', 'rainfall', 'baseline']
    """
    _check_same_predictors(model, dim)

    def draw(each: Model) -> xr.DataArray:
        each = environmental(each, "Shapley values")
        names = output_names(each)
        prepared = prepare(each, env, clamp=clamp, check_units=check_units)
        stack = stack_for(env, [prepared])
        attrs = _attrs(stack, prepared, each)
        if "predictor" in stack.dims:
            raise ValueError("The layers already have a dimension 'predictor'. Rename it.")
        if isinstance(reference, xr.Dataset):
            before = prepare(each, reference, check_units=check_units)
            stack, prepared = _with_reference(stack, prepared, reference, before)
        else:
            clamped = replace(each, scorer=prepared.scorer)
            scorer = shapley_scorer(clamped, reference, check_units=check_units)
            prepared = replace(prepared, scorer=scorer)
        data = score_each(stack, [replace(prepared, outputs=len(names))], "shapley")
        values = stack.wrap(data, "shapley", "predictor", **attrs)
        return values.assign_coords(predictor=np.array(names))

    return cast(Map, maps_per_model(model, dim, draw))


def _with_reference(
    stack: Stack, prepared: Prepared, reference: xr.Dataset, before: Prepared
) -> tuple[Stack, Prepared]:
    """With the reference's layers as further inputs, checked as the others are."""
    own = Stack.of(reference, before.layers)
    # Each scenario may have a reference of its own, such as its climate model's present.
    is_paired = all(
        dim in stack.extra and reference.get_index(dim).equals(stack.source.get_index(dim))
        for dim in own.extra
    )
    if not is_paired:
        own = own.flat("The reference")
    schema = prepared.schema
    keys = tuple(f"{name} of the reference" for name in schema.names)
    for key, variable in zip(keys, own.variables, strict=True):
        layer = xr.DataArray(variable, own.grid.coordinates(reference))
        stack = stack.with_layer(key, layer)
    by_name = dict(zip(schema.names, keys, strict=True))
    by_layer = dict(zip(before.layers, keys, strict=True))
    labels = {**schema.labels, **{by_name[name]: text for name, text in schema.labels.items()}}
    guard = prepared.guard
    return stack, replace(
        prepared,
        schema=Schema((*schema.names, *keys), labels=labels),
        scorer=Shapley.of_change(prepared.scorer, len(keys)),
        layers=(*prepared.layers, *keys),
        guard=NodataGuard((*guard.names, *keys), np.tile(guard.trained, 2)),
        trained={**prepared.trained, **{by_layer[k]: own for k, own in before.trained.items()}},
    )


@described(shapley)
def limiting_factor(
    env: xr.Dataset,
    model: Models,
    *,
    dim: str | None = None,
    clamp: bool = False,
    check_units: bool = True,
) -> Map:
    """Map the predictor that holds each cell back most (Elith et al. 2010).

    It is the one whose move to its mean at the presences, or to their commonest class, would raise
    the prediction most. Where no single move helps a poor cell, it is the one whose value there
    would do most harm at the typical presence.

    Returns
    -------
    DataArray
        ``limiting_factor``: a position in ``model.predictors``; or one past the last, "none",
        where nothing holds the cell back. The attribute ``flag_meanings`` lists the names. Lazy if
        the layers are.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))[["temperature", "rainfall"]]
    >>> records = xsdm.datasets.virtual_species(env).presences(80, random_state=0)
    >>> model = env.sdm.fit(records, "glm", cv=None, random_state=0)
    >>> env.sdm.limiting_factor(model).attrs["flag_meanings"]
    'temperature rainfall none'
    """
    _check_same_predictors(model, dim)

    def draw(each: Model) -> xr.DataArray:
        each = environmental(each, "Limiting factors")
        prepared = prepare(each, env, clamp=clamp, check_units=check_units)
        stack = stack_for(env, [prepared])
        scorer = Limiting.of(replace(each, scorer=prepared.scorer))
        (codes,) = score_each(stack, [replace(prepared, scorer=scorer)], "limiting-factor")
        classes = novelty_attrs([*each.predictors, "none"])["limiting"]
        return stack.wrap(codes, "limiting_factor", **classes, **_attrs(stack, prepared, each))

    return cast(Map, maps_per_model(model, dim, draw))


def _attrs(stack: Stack, prepared: Prepared, model: Model) -> dict[str, object]:
    """Those of the model's own map, but for a threshold, which would not apply."""
    attrs = map_attrs(stack, prepared.scorer, model)
    attrs.pop("xsdm_threshold", None)
    return attrs


def _check_same_predictors(model: Models, dim: str | None) -> None:
    check_models(model, dim)
    if isinstance(model, Mapping) and len({each.schema.names for each in model.values()}) > 1:
        raise ValueError("These models have different predictors. Explain them one by one.")
