"""The values of layers at points."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.schema import is_text
from xsdm.grid.blockwise import reduce_blocks
from xsdm.grid.grid import Grid, Raster
from xsdm.grid.picking import values_at_steps
from xsdm.grid.points import Points, as_points, locate
from xsdm.grid.stack import Block, Stack

Picked = list[Array]
"""Parallel arrays with an item per cell."""


def join_picked(parts: list[Picked]) -> Picked:
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


@dataclass(frozen=True)
class Picker:
    """The job that reads a stack's layers at some cells."""

    rows: Array
    """Sorted, and without the cells that are off the grid."""
    columns: Array
    positions: Array
    """Where each of these was among all the cells."""
    count: int

    @classmethod
    def of(cls, grid: Grid, rows: Array, columns: Array) -> Picker:
        inside = np.flatnonzero(rows >= 0)
        inside = inside[np.argsort(rows[inside] * grid.x.size + columns[inside])]
        return cls(rows[inside], columns[inside], inside, len(rows))

    def __call__(self, block: Block) -> Picked:
        """The first array says which of the cells were found."""
        first, end = np.searchsorted(self.rows, [block.rows.start, block.rows.stop])
        band = self.columns[first:end]
        own = first + np.flatnonzero((band >= block.columns.start) & (band < block.columns.stop))
        rows = self.rows[own] - block.rows.start
        columns = self.columns[own] - block.columns.start
        return [own, *block.pick(rows, columns)]

    def values(self, names: Sequence[Hashable], picked: Picked) -> dict[Hashable, Array]:
        """Each layer in the order of the cells, missing for those off the grid."""
        found, *layers = picked
        values = {}
        for name, layer in zip(names, layers, strict=True):
            values[name] = np.full(self.count, np.nan, object if is_text(layer) else layer.dtype)
            values[name][self.positions[found]] = layer
        return values


def values_at(
    stack: Stack, rows: Array, columns: Array, step: Array | None = None
) -> dict[Hashable, Array]:
    """Each layer at the cells, missing where the row or step is -1. Reads only their chunks."""
    if step is not None and stack.extra:
        return values_at_steps(stack, rows, columns, step)
    stack = stack.flat("Sampling")
    picker = Picker.of(stack.grid, rows, columns)
    if not len(picker.rows):
        return {name: np.full(len(rows), np.nan) for name in stack.names}
    cells = picker.rows, picker.columns
    picked = reduce_blocks(stack, picker, join_picked, "sample", cells=cells)
    return picker.values(stack.names, picked)


def sample(raster: Raster, points: Points) -> gpd.GeoDataFrame:
    """Read the predictors at points.

    Parameters
    ----------
    raster
        The predictors, or a map.
    points
        A GeoDataFrame in any CRS, or a table with lon/lat or x/y columns.

    Returns
    -------
    GeoDataFrame
        The same rows in the same order, plus a column per layer; NaN off the grid. A point on
        a cell's edge takes the cell to its east or south. A column that has a layer's name is
        replaced.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))
    >>> records = xsdm.datasets.virtual_species(env).presences(50, random_state=0)
    >>> list(env[["temperature", "rainfall"]].sdm.sample(records))
    ['species', 'geometry', 'temperature', 'rainfall']
    """
    if isinstance(raster, xr.DataArray) and raster.name is None:
        raster = raster.rename("value")
    stack = Stack.of(raster)
    values = values_at(stack, *locate(stack.grid, points))
    sampled = as_points(points, stack.grid.crs).copy()
    for name, column in values.items():
        sampled[name] = column
    return sampled
