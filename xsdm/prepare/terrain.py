"""Slope and aspect by Horn's (1981) method."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.messages import check_choice
from xsdm.grid.blockwise import map_blocks, wrap_all
from xsdm.grid.geodesy import cell_sizes, size_range
from xsdm.grid.grid import Grid, parse_crs
from xsdm.grid.stack import Block, Stack
from xsdm.scorers.jit import inline, kernel
from xsdm.scorers.tiles import LARGEST_VALUE

_METRES = {"km": 1000.0, "ft": 0.3048, "feet": 0.3048, "foot": 0.3048}
_TRUE_TO_SCALE = 0.01
_STRIP = 32  # rows at a time, to stay in the cache
_OUTPUTS: dict[Any, dict[str, str]] = {
    "slope": {"units": "degrees"},
    "aspect": {"units": "degrees"},
    "northness": {},
    "eastness": {},
}


def terrain(env: xr.Dataset, elevation: str, *, edges: str = "one-sided") -> xr.Dataset:
    """``slope``, ``aspect``, ``northness`` and ``eastness`` from a layer of heights in metres.

    Aspect is the downhill bearing in degrees, clockwise from the grid's north, and NaN where the
    ground is flat. Northness and eastness are its cosine and sine, and 0 there, so prefer them
    as predictors. Lazy if ``env`` is, and seamless across chunks.

    Parameters
    ----------
    edges
        "one-sided" uses the neighbours there are, so that no valid cell is lost at borders and
        coasts. "nan" leaves those cells missing, as R's terra does.
    """
    check_choice("value of edges", edges, ("one-sided", "nan"))
    stack = Stack.of(env, [elevation])
    metres = _METRES.get(str(env[elevation].attrs.get("units")).lower(), 1.0)
    job = partial(_terrain, _map_cell_size(stack.grid), metres, edges == "nan")
    dtype = np.promote_types(env[elevation].dtype, np.float32)
    return wrap_all(
        stack, map_blocks(stack, job, "terrain", outputs=4, dtype=dtype, halo=(1, 1)), _OUTPUTS
    )


def _map_cell_size(grid: Grid) -> tuple[float, float] | None:
    """Width and height in km, if the projection is true to scale. Mercator, for one, is not."""
    crs = parse_crs(grid.require_crs("slopes"))
    if crs.is_geographic:
        return None
    size = np.abs([grid.x.step, grid.y.step]) * crs.axis_info[0].unit_conversion_factor / 1000
    distortion = np.abs(np.array(size_range(grid)) / size - 1).max()
    return (float(size[0]), float(size[1])) if distortion < _TRUE_TO_SCALE else None


@inline
def _step(before: float, middle: float, after: float) -> tuple[float, float]:
    """The rise per cell along three cells, and 1 if they give one."""
    if abs(after - before) < LARGEST_VALUE and abs(after) < LARGEST_VALUE:
        return (after - before) / 2, 1.0
    if abs(middle) < LARGEST_VALUE and abs(after) < LARGEST_VALUE:
        return after - middle, 1.0
    if abs(middle) < LARGEST_VALUE and abs(before) < LARGEST_VALUE:
        return middle - before, 1.0
    return 0.0, 0.0


@kernel
def _rises(z: Array, strict: bool, across: Array, down: Array) -> None:
    for i in range(across.shape[0]):
        top, middle, bottom = z[i], z[i + 1], z[i + 2]
        complete = np.empty(across.shape[1], np.bool_)
        for j in range(across.shape[1]):
            a, b, c = np.float64(top[j]), np.float64(top[j + 1]), np.float64(top[j + 2])
            d, e, f = np.float64(middle[j]), np.float64(middle[j + 1]), np.float64(middle[j + 2])
            g, h, k = np.float64(bottom[j]), np.float64(bottom[j + 1]), np.float64(bottom[j + 2])
            across[i, j] = ((c - a) + 2 * (f - d) + (k - g)) / 8
            down[i, j] = ((g - a) + 2 * (h - b) + (k - c)) / 8
            size = abs(a) + abs(b) + abs(c) + abs(d) + abs(e) + abs(f) + abs(g) + abs(h) + abs(k)
            complete[j] = size < LARGEST_VALUE
        for j in range(across.shape[1]):
            if complete[j]:
                continue
            across[i, j] = down[i, j] = np.nan
            if not strict and abs(middle[j + 1]) < LARGEST_VALUE:
                east = east_weight = south = south_weight = 0.0
                for n in range(3):
                    rise, known = _step(z[i + n, j], z[i + n, j + 1], z[i + n, j + 2])
                    east, east_weight = east + rise * (1 + n % 2), east_weight + known * (1 + n % 2)
                    rise, known = _step(top[j + n], middle[j + n], bottom[j + n])
                    south, south_weight = (
                        south + rise * (1 + n % 2),
                        south_weight + known * (1 + n % 2),
                    )
                across[i, j], down[i, j] = east / max(east_weight, 1), south / max(south_weight, 1)


def _terrain(
    map_size: tuple[float, float] | None, metres: float, strict: bool, block: Block, out: Array
) -> None:
    grid = block.grid
    sizes = map_size or cell_sizes(grid, block.rows, block.columns)
    # Signed, so that the rises below point downhill whichever way the axes run.
    to_east, to_north = (
        np.broadcast_to(
            np.asarray(-np.sign(axis.step) * metres / 1000 / size, out.dtype), out.shape[1:]
        )
        for axis, size in zip((grid.x, grid.y), sizes, strict=True)
    )
    for top in range(0, out.shape[1], _STRIP):
        slope, aspect, north, east = out[:, top : top + _STRIP]
        _rises(block.layers[0][top : top + _STRIP + 2], strict, east, north)
        east *= to_east[top : top + _STRIP]
        north *= to_north[top : top + _STRIP]
        steepness = np.sqrt(east * east + north * north)
        np.multiply(np.arctan(steepness), 180 / np.pi, out=slope)
        np.multiply(np.arctan2(east, north), 180 / np.pi, out=aspect)
        aspect += (aspect < 0) * aspect.dtype.type(360)
        flat = steepness == 0
        aspect[flat], steepness[flat] = np.nan, 1
        east /= steepness
        north /= steepness
