"""Lazy resampling of a layer to another grid, through odc-geo."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from affine import Affine

from xsdm.grid.geodesy import size_range
from xsdm.grid.grid import Grid, Raster
from xsdm.grid.stack import Stack

_COARSER = 1.5  # From this ratio of cell sizes, a new cell summarises the old ones within it.


def regrid(layer: xr.DataArray, like: Raster, name: str) -> xr.DataArray:
    from odc.geo.xr import xr_coords, xr_reproject

    source, target = Grid.of(layer), Grid.of(like)
    if source.matches(target):
        return layer
    source.require_crs(f"resampling layer {name!r}")
    target.require_crs("like=")
    ratio = float(np.sqrt(np.prod(size_range(target)[1] / size_range(source)[1])))
    methods = ("nearest", "mode") if layer.attrs.get("categorical") else ("bilinear", "average")
    stack = Stack.of(layer)
    (data,) = stack.lazy_arrays(stack.chunks)
    data, source = _to_longitudes_of(target, data, source)
    coords = {dim: layer[dim].variable for dim in stack.extra if dim in layer.coords}
    located = xr.DataArray(
        data.astype(np.promote_types(data.dtype, np.float32)),
        xr_coords(_geobox(source), dims=("y", "x")),
        (*stack.extra, "y", "x"),
    )
    side = int(np.clip(2048 / ratio, 64, 1024))  # Bounds the old cells that one task reads.
    result = xr_reproject(
        located,
        _geobox(target),
        resampling=methods[ratio > _COARSER],
        dst_nodata=np.nan,
        chunks=(side, side),
    )
    dims = (*stack.extra, *target.dims)
    return xr.DataArray(
        result.data, {**coords, **target.coordinates(like)}, dims, attrs=layer.attrs
    )


def _geobox(grid: Grid) -> Any:
    from odc.geo.geobox import GeoBox

    return GeoBox(grid.shape, Affine.from_gdal(*grid.geotransform), grid.crs)


def _to_longitudes_of(target: Grid, data: Any, source: Grid) -> tuple[Any, Grid]:
    """Put the source's longitudes within 180° of the target's: odc-geo does not wrap them."""
    if not source.is_geographic:
        return data, source
    middle = target.x.low + target.x.span / 2 if target.is_geographic else 0.0
    shift = middle - source.x.low - source.x.span / 2
    if not source.wraps:
        first = source.x.first + 360 * round(shift / 360)
        return data, replace(source, x=replace(source.x, first=first))
    cells = round(shift / source.x.step)
    moved = replace(source.x, first=source.x.first + cells * source.x.step)
    return np.roll(data, -cells, axis=-1) if cells else data, replace(source, x=moved)
