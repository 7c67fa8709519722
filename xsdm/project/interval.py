"""How sure a map, an area or a change of range is, from a model's refits."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.labelled import Predictors
from xsdm.explain.bands import band, check_refits, limits_for
from xsdm.explain.per_model import Models
from xsdm.fitting.model import Model
from xsdm.grid.blockwise import LayerAttrs, map_blocks, wrap_all
from xsdm.grid.grid import Grid
from xsdm.grid.stack import Block, Stack, is_true
from xsdm.io.scratch import spill
from xsdm.project.area import Threshold, area, binary
from xsdm.project.change import range_change
from xsdm.project.per_model import maps_per_model
from xsdm.project.predict import predict
from xsdm.project.scoring import map_attrs, prepare, score_each, stack_for
from xsdm.scorers.compose import Stacked, chain
from xsdm.scorers.refits import Votes

HABITAT_CLASSES = ("not_habitat", "uncertain", "habitat")


@described(predict)
def interval(
    env: xr.Dataset,
    model: Models,
    *,
    level: float = 0.9,
    threshold: Threshold | None = None,
    dim: str | None = None,
    clamp: bool = False,
    check_units: bool = True,
) -> Predictors:
    """Map the range of predictions that other samples of sites might have given.

    It leaves out bias in the records, predictors that are wrong or absent, and the choice of model.

    Parameters
    ----------
    model
        A ``Model`` from ``model.bootstrap(n)``, or a mapping of them.
    level
        How often such an interval should hold the truth.
    threshold
        Usually ``model.threshold``, to class each cell by its whole interval.

    Returns
    -------
    Dataset
        ``lower`` and ``upper`` as float32, which always hold the model's own prediction. With a
        threshold also ``habitat``: 2 where the whole interval reaches it, 0 where none of it does,
        and 1, uncertain, between. Lazy if the layers are.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))[["temperature", "rainfall"]]
    >>> records = xsdm.datasets.virtual_species(env).presences(80, random_state=0)
    >>> model = env.sdm.fit(records, "glm", random_state=0).bootstrap(20)
    >>> list(env.sdm.interval(model, threshold=model.threshold))
    ['lower', 'upper', 'habitat']
    """

    def draw(each: Model) -> xr.Dataset:
        _check(each, level)
        return _ends(env, each, level, clamp=clamp, check_units=check_units)

    maps = maps_per_model(model, dim, draw)
    if threshold is not None:
        maps = maps.assign(habitat=habitat_classes(maps, threshold))
    return cast(Predictors, maps)


def _ends(
    env: xr.Dataset,
    model: Model,
    level: float,
    votes: Votes | None = None,
    *,
    clamp: bool = False,
    check_units: bool = True,
) -> xr.Dataset:
    """``lower`` and ``upper``, and after them a layer for each output of ``votes``."""
    limits = limits_for(len(model.refits), level, model.training.family.bounds)
    summary = limits if votes is None else Stacked((limits, votes))
    scorer = chain(Stacked((model.scorer, *model.refits)), summary)
    prepared = prepare(replace(model, scorer=scorer), env, clamp=clamp, check_units=check_units)
    stack = stack_for(env, [prepared])
    attrs = map_attrs(stack, model.scorer, model) | {"level": level, "refits": len(model.refits)}
    layers: LayerAttrs = {"lower": attrs, "upper": attrs}
    if votes is not None:
        layers |= {f"votes{word}": {} for word in range(len(votes.sizes))}
    values = score_each(stack, [replace(prepared, outputs=len(layers))], "interval")
    return wrap_all(stack, values, layers)


def habitat_classes(ends: xr.Dataset, threshold: Threshold) -> xr.DataArray:
    """Positions in ``HABITAT_CLASSES``, from ``lower`` and ``upper``."""
    lower = binary(ends["lower"], threshold)
    codes = lower.copy(data=lower.data + binary(ends["upper"], threshold).data)
    return codes.assign_attrs(flag_values=[0, 1, 2], flag_meanings=" ".join(HABITAT_CLASSES))


@described(interval, range_change)
def area_interval(
    env: xr.Dataset,
    model: Model,
    *,
    future: xr.Dataset | None = None,
    level: float = 0.9,
    threshold: float | None = None,
    mask: xr.DataArray | None = None,
    dispersal: str | float = "unlimited",
    clamp: bool = False,
    check_units: bool = True,
) -> pd.DataFrame:
    """Measure the area of habitat, or its change, with an interval.

    Each refit's map is measured whole. The areas of the maps of ``interval`` would lie much too far
    apart, since no refit is low everywhere at once.

    Parameters
    ----------
    model
        A ``Model`` from ``model.bootstrap(n)``.
    future
        Layers on the same grid, which may have dimensions of scenarios, to measure range change.
    threshold
        By default the model's. It is the same for every refit.
    mask
        Measure only where this is true, such as ``model.study_area.on(env)``.

    Returns
    -------
    pandas.DataFrame
        ``estimate``, ``lower`` and ``upper``. The rows are any scenarios, and within those the
        ``quantity``: "area" in km², or with ``future`` the columns of ``RangeChange.areas``.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))[["temperature", "rainfall"]]
    >>> records = xsdm.datasets.virtual_species(env).presences(80, random_state=0)
    >>> model = env.sdm.fit(records, "glm", random_state=0).bootstrap(20)
    >>> km2 = env.sdm.area_interval(model).loc["area"]
    >>> bool(km2["lower"] < km2["estimate"] < km2["upper"])
    True
    """
    if not isinstance(model, Model):
        raise TypeError(f"area_interval takes one Model, not {type(model).__name__}.")
    _check(model, level)
    cut = model.threshold if threshold is None else threshold
    mapped = partial(_refit_maps, model=model, clamp=clamp, check_units=check_units)
    present = mapped(env)
    projected = None if future is None else mapped(future)
    return _area_limits(present, projected, level, cut, mask, dispersal)


def interval_with_areas(
    env: xr.Dataset,
    model: Model,
    folder: Path,
    *,
    future: xr.Dataset | None = None,
    level: float = 0.9,
    mask: xr.DataArray | None = None,
    dispersal: str | float = "unlimited",
) -> tuple[xr.Dataset, pd.DataFrame]:
    """``interval`` and ``area_interval`` at the model's threshold, from one scoring of ``env``.

    Lazy maps are read from ``folder``, which this makes.
    """
    _check(model, level)
    cut = model.threshold
    votes = Votes(cut, 1 + len(model.refits))
    layers = spill(_ends(env, model, level, votes), folder)
    ends = layers[["lower", "upper"]]
    present = _habitats(_lazy(layers.drop_vars(ends.data_vars)), votes)
    projected = None if future is None else _refit_maps(future, model)
    areas = _area_limits(present, projected, level, cut, mask, dispersal)
    return ends.assign(habitat=habitat_classes(ends, cut)), areas


def _habitats(words: xr.Dataset, votes: Votes) -> xr.DataArray:
    """Maps of 1 and 0 along ``refit``, which the threshold cuts as it would the refits' own."""
    stacks = [Stack.of(word) for word in words.values()]
    parts = [
        map_blocks(stack, _unpack, "votes", outputs=size)
        for stack, size in zip(stacks, votes.sizes, strict=True)
    ]
    maps = stacks[0].wrap(np.concatenate(parts), "habitat", "refit")
    return maps.assign_coords(refit=range(votes.count))


def _unpack(block: Block, out: Array) -> None:
    Votes.unpack(block.layers[0], out)


def _area_limits(
    present: xr.DataArray,
    future: xr.DataArray | None,
    level: float,
    cut: float,
    mask: xr.DataArray | None,
    dispersal: str | float,
) -> pd.DataFrame:
    """The table of ``area_interval``, from maps along ``refit``."""
    present = _within(present, mask)
    if future is None:
        km2 = xr.Dataset({"area": area(present, threshold=cut)})
    else:
        change = range_change(present, _within(future, mask), threshold=cut, dispersal=dispersal)
        km2 = change.areas.to_xarray()
    parts = [
        xr.Dataset(band(values, level, (-100 if name == "change_percent" else 0, np.inf)))
        for name, values in km2.items()
    ]
    table = xr.concat(parts, pd.Index(list(km2), name="quantity")).reset_coords(drop=True)
    order = [dim for dim in table.dims if dim != "quantity"]
    return pd.DataFrame(table.to_dataframe([*order, "quantity"]))


def _refit_maps(
    env: xr.Dataset, model: Model, *, clamp: bool = False, check_units: bool = True
) -> xr.DataArray:
    """The model's map and then each refit's. They are lazy, so that they are never all held."""
    models = dict(enumerate(replace(model, scorer=each) for each in (model.scorer, *model.refits)))
    return predict(_lazy(env), models, dim="refit", clamp=clamp, check_units=check_units)


def _lazy(layers: xr.Dataset) -> xr.Dataset:
    is_lazy = any(layer.chunks for layer in layers.data_vars.values())
    return layers if is_lazy else layers.chunk(dict.fromkeys(Grid.of(layers).dims, 512))


def _within(maps: xr.DataArray, mask: xr.DataArray | None) -> xr.DataArray:
    if mask is None:
        return maps
    inside = Grid.of(maps).align(mask, "mask")
    return maps.where(xr.DataArray(inside.copy(data=is_true(inside.data))))


def _check(model: Model, level: float) -> None:
    check_refits(model, level)
    if model.place is not None:
        raise ValueError(
            "Resampling blocks cannot say how sure a spatial model's term for place is. For "
            "intervals of its environmental part, pass model.potential."
        )
