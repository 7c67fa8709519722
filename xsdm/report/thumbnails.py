"""Maps made small enough to draw."""

import math

import dask.array as da
import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.grid.grid import Grid

_MOST_PIXELS = 900


def thumbnail(layer: xr.DataArray) -> xr.DataArray:
    """Lazy if the layer is. Classes are sampled, and numbers averaged."""
    grid = Grid.of(layer)
    has_panels = layer.size > math.prod(grid.shape)
    pixels = _MOST_PIXELS // 2 if has_panels else _MOST_PIXELS
    step = math.ceil(max(grid.shape) / pixels)
    steps = {dim: min(step, max(layer.sizes[dim] // 2, 1)) for dim in grid.dims}
    layer = layer.assign_coords(grid.coordinates())
    if max(steps.values()) == 1:
        return layer
    # A mean of similarities would move the edge where extrapolation begins.
    if layer.attrs.get("categorical") or layer.dtype == bool or layer.name == "mess":
        return layer.isel({dim: slice(step // 2, None, step) for dim, step in steps.items()})
    layer = layer.transpose(..., *grid.dims)
    small = layer.isel({dim: slice(step - 1, None, step) for dim, step in steps.items()})
    centres = {
        dim: small[dim] - (steps[dim] - 1) / 2 * axis.step
        for dim, axis in zip(grid.dims, (grid.y, grid.x), strict=True)
    }
    windows = {layer.get_axis_num(dim): step for dim, step in steps.items()}
    coarsen = da.coarsen if layer.chunks else da.chunk.coarsen
    return small.copy(
        data=coarsen(_mean_of_known, layer.data, windows, trim_excess=True)
    ).assign_coords(centres)


def _mean_of_known(windows: Array, axis: tuple[int, ...] = ()) -> Array:
    """Rows are added first, since NumPy is slow along the short last axis."""
    is_known = ~np.isnan(windows)
    totals = np.where(is_known, windows, 0)
    counts = is_known.view(np.uint8)
    for each in sorted(axis):
        totals = totals.sum(each, keepdims=True) if windows.shape[each] > 1 else totals
        counts = counts.sum(each, np.uint32, keepdims=True) if windows.shape[each] > 1 else counts
    with np.errstate(invalid="ignore"):
        return np.asarray(totals / counts).squeeze(axis)
