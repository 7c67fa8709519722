"""Binary maps, and areas on the ellipsoid."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.parallel import compute
from xsdm.evaluation.thresholds import check_threshold
from xsdm.grid.blockwise import map_blocks
from xsdm.grid.geodesy import cell_areas
from xsdm.grid.grid import Grid
from xsdm.grid.stack import Block, Stack
from xsdm.scorers.jit import kernel
from xsdm.scorers.tiles import LARGEST_VALUE


def binary(suitability: xr.DataArray, threshold: Any) -> xr.DataArray:
    """1 at or above the threshold, 0 below it, and NaN where the map is; lazy if the map is.

    Parameters
    ----------
    threshold
        A number from 0 to 1, usually ``model.threshold``; or a DataArray of them along a
        dimension of the map, such as ``species``.
    """
    for value in np.ravel(threshold):
        check_threshold(value)
    stack = Stack.of(suitability)
    values = stack.wrap(
        map_blocks(stack, _copy, "values", dtype=np.promote_types(suitability.dtype, "f4")), None
    )
    # In the map's own precision: a float32 0.7 lies below the double 0.7.
    cut = xr.DataArray(threshold).astype(values.dtype)
    if any(dim not in values.dims for dim in cut.dims):
        raise ValueError(f"The thresholds lie along {cut.dims}, which the map does not have.")
    cut = cut.sel({dim: values[dim] for dim in cut.dims if dim in cut.coords})
    present = (values >= cut).astype(np.float32).where(np.abs(values) < LARGEST_VALUE)
    return stack.wrap(present.transpose(*stack.dims).data, "presence", categorical=1)


def _copy(block: Block, out: Array) -> None:
    out[0] = block.layers[0]


@kernel
def _add_areas(values: Array, areas: Array, edges: Array, at_least: Array) -> None:
    """The area at or above each edge. ``areas`` has one column if it varies only by row."""
    for i in range(len(values)):
        row, own = values[i], areas[i]
        for k in range(len(edges)):
            edge, total, count = edges[k], 0.0, 0
            if len(own) == 1:
                for j in range(len(row)):
                    count += (row[j] >= edge) & (abs(row[j]) < LARGEST_VALUE)
                total = count * own[0]
            else:
                for j in range(len(row)):
                    total += own[j] if (row[j] >= edge) & (abs(row[j]) < LARGEST_VALUE) else 0.0
            at_least[k] += total


def _block_areas(edges: Array, block: Block, out: Array) -> None:
    (values,) = block.layers
    own = edges.astype(values.dtype)
    bounds = np.r_[own[:-1], np.nextafter(own[-1:], np.inf), -np.inf].astype(values.dtype)
    at_least = np.zeros(len(bounds))
    areas = np.ones((len(values), 1))
    if block.grid.crs is not None:
        areas = cell_areas(block.grid, block.rows, block.columns)
    _add_areas(np.ascontiguousarray(values), np.ascontiguousarray(areas), bounds, at_least)
    out[:, 0, 0] = np.r_[at_least[:-2] - at_least[1:-1], at_least[-1]]


def lazy_class_areas(layer: xr.DataArray, edges: Sequence[float]) -> xr.DataArray:
    """km² in each class along ``class``, and last in all valid cells; cells if there is no CRS."""
    stack = Stack.of(layer)
    job = partial(_block_areas, np.array(edges, float))
    blocks = map_blocks(stack, job, "area", outputs=len(edges), dtype=float, summary=True)
    coords = {dim: layer[dim].values for dim in stack.extra if dim in layer.coords}
    return xr.DataArray(blocks.sum(axis=(-2, -1)), coords, ("class", *stack.extra))


def class_areas(layer: xr.DataArray, edges: Sequence[float]) -> xr.DataArray:
    """``lazy_class_areas`` in km², computed now."""
    Grid.of(layer).require_crs("areas in km²")
    sums = lazy_class_areas(layer, edges)
    return sums if sums.chunks is None else sums.copy(data=compute([sums.data], "area")[0])


def class_table(sums: xr.DataArray, edges: Sequence[float]) -> pd.DataFrame:
    """The table that ``area`` gives, from ``class_areas``."""
    labels = [f"{low:g}–{high:g}" for low, high in itertools.pairwise(edges)]
    km2 = sums[:-1].assign_coords({"class": labels})
    table = xr.Dataset({"km2": km2, "hectares": 100 * km2, "percent": 100 * km2 / sums[-1]})
    return pd.DataFrame(table.to_dataframe([*km2.dims[1:], "class"]))


def area(
    layer: xr.DataArray, *, threshold: Any = None, bins: int | Sequence[float] | None = None
) -> Any:
    """The area in km² at or above a threshold, or a table of areas by class.

    Parameters
    ----------
    threshold
        As for ``binary``. The result is a number, or a DataArray over any extra dimensions. A
        boolean layer needs none.
    bins
        A number of equal classes from 0 to 1 (five by default), or their edges. A class includes
        its lower edge, and the last its upper edge too. The table has ``km2``, ``hectares`` and
        ``percent`` of the valid area.
    """
    if threshold is not None and bins is not None:
        raise ValueError("Pass threshold or bins, not both.")
    if threshold is not None or (bins is None and layer.dtype == bool):
        cut = 1.0 if threshold is None else threshold
        layer, cut = (
            (binary(layer, cut), 1.0) if np.ndim(cut) else (layer, check_threshold(float(cut)))
        )
        km2 = class_areas(layer, [cut, LARGEST_VALUE])[0].rename("area").assign_attrs(units="km2")
        return km2 if km2.ndim else float(km2)
    bins = 5 if bins is None else bins
    edges = (
        np.arange(bins + 1) / max(bins, 1)
        if isinstance(bins, int | np.integer)
        else np.array(bins, float)
    )
    if len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise ValueError(f"bins must be a positive count, or rising edges; got {bins!r}.")
    return class_table(class_areas(layer, edges.tolist()), edges.tolist())
