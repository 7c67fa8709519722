"""Lazy resampling of a layer to another grid."""

from dataclasses import replace

import dask.array as da
import numpy as np
import xarray as xr

from xsdm.grid.geodesy import cell_areas
from xsdm.grid.grid import Axis, Grid, Raster
from xsdm.grid.stack import Stack
from xsdm.grid.steps import end_names

_COARSER = 1.5  # From this ratio of cell sizes, a new cell summarises the old ones within it.


def regrid(layer: xr.DataArray, like: Raster, name: str) -> xr.DataArray:
    """The layer on the grid of ``like``, whichever way the axes of either run."""
    from xsdm.io.resampling.graph import warped
    from xsdm.io.resampling.plan import CHUNK_SIDE, overlaps
    from xsdm.io.resampling.warp import Warp

    source = Grid.of(layer)
    target = Grid.of(like)
    if source.matches(target):
        return layer
    source.require_crs(f"resampling layer {name!r}")
    target.require_crs("like=")
    if layer.dtype.kind not in "biuf":
        raise ValueError(f"Layer {name!r} cannot be resampled: code its values as numbers first.")
    coarsens = _cell_size(target) > _COARSER * _cell_size(source)
    warp = Warp(_north_up(source), _north_up(target), coarsens)
    if not overlaps(warp):
        raise ValueError(
            f"Layer {name!r} ({source}) does not overlap the grid that it is to be resampled to "
            f"({target}). Check that both are of the same region, and that each has the right CRS."
        )
    stack = Stack.of(layer)
    data = stack.variables[0].data
    if not stack.is_lazy:
        data = da.from_array(data, tuple(stack.chunks[dim] for dim in stack.dims))
    data = warped(_flipped(data, source), warp, categorical=bool(layer.attrs.get("categorical")))
    data = _flipped(data, target).rechunk({-2: CHUNK_SIDE, -1: CHUNK_SIDE})
    names = [name for dim in stack.extra for name in (dim, *end_names(dim))]
    coords = {name: layer[name].variable for name in names if name in layer.coords}
    dims = (*stack.extra, *target.dims)
    return xr.DataArray(data, {**coords, **target.coordinates(like)}, dims, attrs=layer.attrs)


def _cell_size(grid: Grid) -> float:
    """The side of its larger cells in km, short of the extremes at the edge of a world map."""
    rows, columns = (slice(None, None, size // 64 + 1) for size in grid.shape)
    return float(np.sqrt(np.quantile(cell_areas(grid, rows, columns), 0.9)))


def _north_up(grid: Grid) -> Grid:
    x = _reversed(grid.x) if grid.x.step < 0 else grid.x
    y = _reversed(grid.y) if grid.y.step > 0 else grid.y
    return replace(grid, x=x, y=y)


def _reversed(axis: Axis) -> Axis:
    return replace(axis, first=axis.first + axis.step * (axis.size - 1), step=-axis.step)


def _flipped(data: da.Array, grid: Grid) -> da.Array:
    """From the grid's own order to that of ``_north_up``, or back."""
    if grid.x.step < 0:
        data = data[..., ::-1]
    if grid.y.step > 0:
        data = data[..., ::-1, :]
    return data
