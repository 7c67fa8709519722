"""Layers whose steps lie in several files, joined; and unlike axes of time, made one."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from xsdm.common.messages import listing, warn
from xsdm.common.units import same_unit
from xsdm.grid.calendars import are_dates
from xsdm.grid.grid import Grid
from xsdm.grid.steps import Steps, end_names, is_time_name, step_text
from xsdm.grid.time_axes import can_follow, no_shared_steps, repeated, steps_within
from xsdm.io.layers import Layer


def time_axis(dataset: xr.Dataset) -> xr.Dataset | None:
    """Just the coordinates of time, along their dimension even if there is one step."""
    for name, axis in dataset.coords.variables.items():
        is_axis = axis.dims == (name,) or (not axis.ndim and not str(name).endswith(end_names("")))
        if is_axis and (is_time_name(name) or are_dates(axis.values)):
            kept = [each for each in (name, *end_names(name)) if each in dataset.coords]
            own = {each: dataset.variables[each] for each in kept}
            return xr.Dataset(
                coords={key: (name, np.ravel(each), each.attrs) for key, each in own.items()}
            )
    return None


def join_in_time(layers: Sequence[Layer]) -> list[Layer]:
    """Layers of one name become one, if they are of different times."""
    namesakes = defaultdict(list)
    for layer in layers:
        namesakes[layer.long_name or layer.name].append(layer)
    joined = []
    for layer in layers:
        parts = namesakes[layer.long_name or layer.name]
        if layer is parts[0]:
            joined += _joined(parts)
    return joined


def _joined(parts: list[Layer]) -> list[Layer]:
    axes = [part.time for part in parts if part.time is not None]
    if len(parts) == 1 or len(axes) < len(parts) or len({tuple(each.dims) for each in axes}) > 1:
        return parts
    (dim,) = axes[0].dims
    name = parts[0].name
    if all(each[dim].equals(axes[0][dim]) for each in axes):
        return parts
    counts = {(str(each[dim].attrs.get("units")), _calendar(each[dim])) for each in axes}
    if len(counts) > 1:
        raise ValueError(
            f"The files of {name!r} count {dim} in different units or calendars. Convert them to "
            "one, or open them apart."
        )
    shared = set.intersection(*(set(each.coords) for each in axes))
    trimmed = [each.drop_vars(set(each.coords) - shared) for each in axes]
    time = xr.concat(trimmed, dim, coords="minimal", join="exact")
    labels = time[dim].values
    if (is_repeat := pd.Index(labels).duplicated()).any():
        raise ValueError(
            f"More than one file holds {name!r} at {listing(map(step_text, labels[is_repeat]), 3)}"
            ". Narrow the pattern, so that each step comes once."
        )
    order = np.argsort(labels)
    build = partial(_concatenated, parts, time, order)
    return [replace(parts[0], build=build, time=time.isel({dim: order}))]


def _calendar(axis: xr.DataArray) -> str:
    return str(getattr(axis.values[0], "calendar", are_dates(axis.values)))


def _concatenated(
    parts: list[Layer], time: xr.Dataset, order: np.ndarray, nodata: float | None
) -> xr.DataArray:
    (dim,) = time.dims
    first, variables = on_one_grid(parts, nodata)
    dims = (dim, *(each for each in variables[0].dims if each != dim))
    sizes = {each: variables[0].sizes[each] for each in dims[1:]}
    # What a file holds once, such as that year's land cover, holds for all its steps.
    arrays = [
        da.asarray(variable.set_dims({dim: part.time.sizes[dim], **sizes}).data)  # type: ignore[union-attr]
        for part, variable in zip(parts, variables, strict=True)
    ]
    coords = {key: each for key, each in first.coords.variables.items() if dim not in each.dims}
    coords |= time.coords.variables
    joined = xr.DataArray(da.concatenate(arrays), coords, dims, attrs=first.attrs)
    return joined if (np.diff(order) > 0).all() else joined.isel({dim: order})


def on_one_grid(
    parts: Sequence[Layer], nodata: float | None
) -> tuple[xr.DataArray, list[xr.Variable]]:
    """The first of the files of one layer; and all, in its order of cells."""
    built = [part.build(nodata) for part in parts]
    first = built[0]
    grid = Grid.of(first)
    name = parts[0].name
    own_time = () if parts[0].time is None else parts[0].time.dims
    others = [dim for dim in first.indexes if dim not in (*grid.dims, *own_time)]
    for each in built:
        units = first.attrs.get("units"), each.attrs.get("units")
        if not same_unit(name, *units):
            raise ValueError(f"The files of {name!r} are in different units: {listing(units)}.")
        for dim in others:
            if dim not in each.indexes or not first.indexes[dim].equals(each.indexes[dim]):
                raise ValueError(f"The files of {name!r} have different steps along {dim!r}.")
    return first, [grid.align(each, f"A file of layer {name!r}") for each in built]


def on_shared_steps(
    layers: Mapping[str, xr.DataArray], variables: dict[str, xr.Variable], grid: Grid
) -> dict[Hashable, xr.Variable]:
    """The coordinates along extra dimensions. ``variables`` are brought to those, in place.

    Along time they are the finest layer's, and the others repeat their steps to follow it.
    """
    coordinates: dict[Hashable, xr.Variable] = {}
    dims = dict.fromkeys(dim for each in variables.values() for dim in each.dims)
    for dim in [dim for dim in dims if dim not in grid.dims]:
        owners = [
            name for name in layers if dim in variables[name].dims and dim in layers[name].coords
        ]
        if not owners:
            continue
        leader = max(owners, key=lambda name: end_names(dim)[0] in layers[name].coords)
        if not all(_same_steps(layers[leader][dim], layers[name][dim]) for name in owners):
            axes = {name: Steps.of(layers[name], dim) for name in owners}
            leader = _follow_finest(axes, variables)
        kept = [key for key in (dim, *end_names(dim)) if key in layers[leader].coords]
        coordinates |= {key: layers[leader][key].variable for key in kept}
    return coordinates


def _same_steps(first: xr.DataArray, second: xr.DataArray) -> bool:
    """Times that stayed numbers are the same only if they count from the same date."""
    units = {str(each.attrs.get("units")) for each in (first, second)}
    counts = {_since(text) for text in units if " since " in text}
    return first.variable.equals(second.variable) and len(counts) < 2


def _since(units: str) -> tuple[str, str]:
    """The unit and the first year, of ``years since 1950-01-01``."""
    unit, _, date = units.partition(" since ")
    return unit.strip().rstrip("s").lower(), re.split(r"\b-", date.strip())[0]


def _follow_finest(axes: Mapping[str, Steps], variables: dict[str, xr.Variable]) -> str:
    """The name of the layer that the others now follow."""
    shortest = min(axis.length for axis in axes.values())
    finest = [name for name, axis in axes.items() if axis.length < 1.1 * shortest] or list(axes)
    leader = max(finest, key=lambda name: (axes[name].is_time, len(axes[name])))
    fine = axes[leader]
    for name, axis in axes.items():
        if name == leader:
            continue
        positions = steps_within(fine, axis) if can_follow(fine, axis) else np.array([-1])
        if (positions < 0).all():
            raise no_shared_steps(f"Layers {leader!r} and {name!r}", fine.dim, fine, axis)
        if lacking := int((positions < 0).sum()):
            warn(
                f"Layer {name!r} ({axis}) is missing at {lacking:,} of the {len(fine):,} steps of "
                f"{leader!r} ({fine})."
            )
        if not np.array_equal(positions, np.arange(len(axis))):
            own = variables[name]
            own = repeated(own if own.chunks else own.chunk({fine.dim: 1}), fine.dim, positions)
            variables[name] = own.chunk({fine.dim: variables[leader].chunksizes.get(fine.dim, 1)})
    return leader
