"""How sure a map, an area or a change of range is, from a model's refits."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.common.docstrings import described
from xsdm.common.labelled import Predictors
from xsdm.explain.bands import band, check_refits, limits_for
from xsdm.explain.per_model import Models
from xsdm.fitting.model import Model
from xsdm.grid.blockwise import wrap_all
from xsdm.grid.grid import Grid
from xsdm.grid.stack import is_true
from xsdm.project.area import Threshold, area, binary
from xsdm.project.change import range_change
from xsdm.project.per_model import maps_per_model
from xsdm.project.predict import predict
from xsdm.project.scoring import map_attrs, prepare, score_each, stack_for
from xsdm.scorers.compose import Stacked, chain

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
        limits = limits_for(len(each.refits), level, each.training.family.bounds)
        scorer = chain(Stacked((each.scorer, *each.refits)), limits)
        prepared = prepare(replace(each, scorer=scorer), env, clamp=clamp, check_units=check_units)
        stack = stack_for(env, [prepared])
        attrs = map_attrs(stack, each.scorer, each) | {"level": level, "refits": len(each.refits)}
        ends = score_each(stack, [replace(prepared, outputs=2)], "interval")
        return wrap_all(stack, ends, {"lower": attrs, "upper": attrs})

    maps = maps_per_model(model, dim, draw)
    if threshold is not None:
        maps = maps.assign(habitat=habitat_classes(maps, threshold))
    return cast(Predictors, maps)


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

    def mapped(layers: xr.Dataset) -> xr.DataArray:
        maps = _refit_maps(layers, model, clamp=clamp, check_units=check_units)
        return maps if mask is None else _within(maps, mask)

    if future is None:
        km2 = xr.Dataset({"area": area(mapped(env), threshold=cut)})
    else:
        change = range_change(mapped(env), mapped(future), threshold=cut, dispersal=dispersal)
        km2 = change.areas.to_xarray()
    parts = [
        xr.Dataset(band(values, level, (-100 if name == "change_percent" else 0, np.inf)))
        for name, values in km2.items()
    ]
    table = xr.concat(parts, pd.Index(list(km2), name="quantity")).reset_coords(drop=True)
    order = [dim for dim in table.dims if dim != "quantity"]
    return pd.DataFrame(table.to_dataframe([*order, "quantity"]))


def _refit_maps(env: xr.Dataset, model: Model, *, clamp: bool, check_units: bool) -> xr.DataArray:
    """The model's map and then each refit's. They are lazy, so that they are never all held."""
    models = dict(enumerate(replace(model, scorer=each) for each in (model.scorer, *model.refits)))
    is_lazy = any(layer.chunks for layer in env.data_vars.values())
    lazy = env if is_lazy else env.chunk(dict.fromkeys(Grid.of(env).dims, 512))
    return predict(lazy, models, dim="refit", clamp=clamp, check_units=check_units)


def _within(maps: xr.DataArray, mask: xr.DataArray) -> xr.DataArray:
    inside = Grid.of(maps).align(mask, "mask")
    return maps.where(xr.DataArray(inside.copy(data=is_true(inside.data))))


def _check(model: Model, level: float) -> None:
    check_refits(model, level)
    if model.place is not None:
        raise ValueError(
            "Resampling blocks cannot say how sure a spatial model's term for place is. For "
            "intervals of its environmental part, pass model.potential."
        )
