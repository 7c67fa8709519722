"""The values of layers at points."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import geopandas as gpd
import numpy as np
import xarray as xr

from xsdm.common.schema import is_text
from xsdm.grid.blockwise import reduce_blocks
from xsdm.grid.grid import Raster
from xsdm.grid.points import as_points, locate
from xsdm.grid.stack import Block, Stack
from xsdm.scorers.base import Array

Picked = list[Array]
"""Parallel arrays with an item per cell."""


def join_picked(parts: list[Picked]) -> Picked:
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _pick(rows: Array, columns: Array, block: Block) -> Picked:
    """``rows`` is sorted. The first array says which of the cells were found."""
    first, end = np.searchsorted(rows, [block.rows.start, block.rows.stop])
    band = columns[first:end]
    own = first + np.flatnonzero((band >= block.columns.start) & (band < block.columns.stop))
    return [own, *block.pick(rows[own] - block.rows.start, columns[own] - block.columns.start)]


def values_at(stack: Stack, rows: Array, columns: Array) -> dict[Hashable, Array]:
    """Each layer at the cells, missing where the row is -1. Reads only the chunks needed."""
    stack = stack.flat("Sampling")
    inside = np.flatnonzero(rows >= 0)
    if not len(inside):
        return {name: np.full(len(rows), np.nan) for name in stack.names}
    inside = inside[np.argsort(rows[inside] * stack.grid.x.size + columns[inside])]
    cells = rows[inside], columns[inside]
    found, *layers = reduce_blocks(
        stack, partial(_pick, *cells), join_picked, "sample", cells=cells
    )
    values, position = {}, inside[found]
    for name, layer in zip(stack.names, layers, strict=True):
        values[name] = np.full(len(rows), np.nan, object if is_text(layer) else layer.dtype)
        values[name][position] = layer
    return values


def sample(raster: Raster, points: Any) -> gpd.GeoDataFrame:
    """Read the predictors at points.

    Parameters
    ----------
    points
        A GeoDataFrame in any CRS, or a table with lon/lat or x/y columns.

    Returns
    -------
    GeoDataFrame
        The same rows in the same order, plus a column per layer; NaN off the grid. A point on
        a cell's edge takes the cell to its east or south. A column that has a layer's name is
        replaced.
    """
    if isinstance(raster, xr.DataArray) and raster.name is None:
        raster = raster.rename("value")
    stack = Stack.of(raster)
    values = values_at(stack, *locate(stack.grid, points))
    sampled = as_points(points, stack.grid.crs).copy()
    for name, column in values.items():
        sampled[name] = column
    return sampled
