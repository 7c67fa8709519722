"""Binary maps, and areas on the ellipsoid."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias, cast

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.labelled import Map
from xsdm.common.messages import listing
from xsdm.common.parallel import compute
from xsdm.evaluation.thresholds import check_threshold
from xsdm.grid.blockwise import map_blocks
from xsdm.grid.geodesy import cell_areas
from xsdm.grid.grid import Grid
from xsdm.grid.stack import Block, Stack
from xsdm.scorers.jit import kernel
from xsdm.scorers.tiles import LARGEST_VALUE, is_valid
from xsdm.sites.family import POISSON

Threshold: TypeAlias = float | xr.DataArray


def binary(suitability: xr.DataArray, threshold: Threshold) -> Map:
    """Cut a map into habitat and the rest.

    Parameters
    ----------
    suitability
        The map.
    threshold
        A number from 0 to 1, usually ``model.threshold``; or a DataArray of them along a
        dimension of the map, such as ``species``.

    Returns
    -------
    DataArray
        1 at or above the threshold, 0 below it, and NaN where the map is. Lazy if the map is.
    """
    for value in np.ravel(threshold):
        check_threshold(value)
    stack = Stack.of(suitability)
    # In the map's own precision: a float32 0.7 lies below the double 0.7.
    precision = np.promote_types(suitability.dtype, np.float32)
    cut = xr.DataArray(threshold).astype(precision)
    if any(dim not in stack.dims for dim in cut.dims):
        raise ValueError(f"The thresholds lie along {cut.dims}, which the map does not have.")
    if cut.ndim:
        values = stack.wrap(map_blocks(stack, _copy, "values", dtype=precision), None)
        cut = _matched(cut, values, stack.grid)
        is_habitat = (values >= cut).astype(np.float32).where(np.abs(values) < LARGEST_VALUE)
        cells = is_habitat.transpose(*stack.dims).data
    else:
        cells = map_blocks(stack, partial(_cut, float(cut)), "presence")
    return cast(Map, stack.wrap(cells, "presence", categorical=1))


def _matched(cut: xr.DataArray, layer: xr.DataArray, grid: Grid) -> xr.DataArray:
    """The thresholds at the map's own labels. They may have further ones."""
    is_raster = all(dim in cut.indexes for dim in grid.dims)
    if is_raster and not all(layer[dim].isin(cut[dim]).all() for dim in grid.dims):
        labels = {dim: cut[dim].variable for dim in cut.indexes if dim not in grid.dims}
        cut = xr.DataArray(grid.align(cut, "The threshold"), labels)
    for dim in cut.dims:
        if dim not in cut.coords:
            if cut.sizes[dim] != layer.sizes[dim]:
                raise ValueError(
                    f"There are {cut.sizes[dim]} thresholds along {dim!r}, where the map has "
                    f"{layer.sizes[dim]} steps. Give one for each."
                )
            continue
        given = cut.get_index(dim)
        if given.has_duplicates:
            repeated = listing(given[given.duplicated()].unique(), 5)
            raise ValueError(f"There are several thresholds for the {dim} {repeated}. Keep one.")
        wanted = layer.get_index(dim)
        places = given.get_indexer(wanted)
        if (places < 0).any():
            raise ValueError(
                f"There is no threshold for the map's {dim} {listing(wanted[places < 0], 5)}, only "
                f"for {listing(given, 5)}. Give one for each, or select from the map with .sel."
            )
        cut = cut.isel({dim: places})
    return cut


def _cut(threshold: float, block: Block, out: Array) -> None:
    (values,) = block.layers
    np.greater_equal(values, values.dtype.type(threshold), out=out[0])
    np.copyto(out[0], np.nan, where=~is_valid(values))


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
    coords = {dim: layer[dim].variable for dim in stack.extra if dim in layer.coords}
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
    layer: xr.DataArray,
    *,
    threshold: Threshold | None = None,
    bins: int | Sequence[float] | None = None,
) -> float | xr.DataArray | pd.DataFrame:
    """Measure the area at or above a threshold, or that of each class of suitability.

    Parameters
    ----------
    layer
        The map.
    threshold
        As for ``binary``. A boolean layer needs none.
    bins
        A number of equal classes from 0 to 1 (five by default), or their edges. A class includes
        its lower edge, and the last its upper edge too.

    Returns
    -------
    float, DataArray or DataFrame
        With a threshold, km²: a number, or a DataArray over any extra dimensions. Otherwise a row
        per class, with ``km2``, ``hectares`` and ``percent`` of the valid area.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((60, 80), bounds=(0, 0, 1, 1), sea=0)
    >>> round((env["elevation"] > 0).sdm.area())
    12308
    """
    if threshold is not None and bins is not None:
        raise ValueError("Pass threshold or bins, not both.")
    if threshold is not None:
        return _area_from(layer, threshold)
    if bins is None and layer.dtype == bool:
        return _area_from(layer, 1.0)
    if layer.name == POISSON.output and (bins is None or isinstance(bins, int | np.integer)):
        raise ValueError(
            "Abundance does not end at 1, so give the edges of its classes, as in "
            "bins=[0, 1, 10, np.inf]."
        )
    edges = _class_edges(5 if bins is None else bins)
    return class_table(class_areas(layer, edges), edges)


def _area_from(layer: xr.DataArray, threshold: Threshold) -> float | xr.DataArray:
    if np.ndim(threshold):
        return _area_from(binary(layer, threshold), 1.0)
    km2, _ = class_areas(layer, [check_threshold(float(threshold)), LARGEST_VALUE])
    return km2.rename("area").assign_attrs(units="km2") if km2.ndim else float(km2)


def _class_edges(bins: int | Sequence[float]) -> list[float]:
    if isinstance(bins, int | np.integer):
        edges = np.arange(bins + 1) / max(bins, 1)
    else:
        edges = np.array(bins, float)
    if len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise ValueError(f"bins must be a positive count, or rising edges; got {bins!r}.")
    return edges.tolist()
