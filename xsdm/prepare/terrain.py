"""Slope and aspect by Horn's (1981) method."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import cast

import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.labelled import Predictors
from xsdm.common.messages import check_choice
from xsdm.grid.blockwise import map_blocks, wrap_all
from xsdm.grid.crs import parse_crs
from xsdm.grid.geodesy import cell_sizes, size_range
from xsdm.grid.grid import Grid
from xsdm.grid.stack import Block, Stack
from xsdm.scorers.jit import inline, kernel
from xsdm.scorers.tiles import LARGEST_VALUE

_METRES = {"km": 1000.0, "ft": 0.3048, "feet": 0.3048, "foot": 0.3048}
_TRUE_TO_SCALE = 0.01
_STRIP = 32  # rows at a time, to stay in the cache
_OUTPUTS: dict[Hashable, dict[str, str]] = {
    "slope": {"units": "degrees"},
    "aspect": {"units": "degrees"},
    "northness": {},
    "eastness": {},
}


@described()
def terrain(env: xr.Dataset, elevation: str, *, edges: str = "one-sided") -> Predictors:
    """``slope``, ``aspect``, ``northness`` and ``eastness`` from a layer of heights in metres.

    Aspect is the downhill bearing in degrees, clockwise from the grid's north, and NaN where the
    ground is flat. Northness and eastness are its cosine and sine, and 0 there, so prefer them
    as predictors. Lazy if ``env`` is, and seamless across chunks.

    Parameters
    ----------
    elevation
        The name of the layer of heights. They are in metres, unless its ``units`` say km or ft.
    edges
        "one-sided" uses the neighbours there are, so that no valid cell is lost at borders and
        coasts. "nan" leaves those cells missing, as R's terra does.

    Returns
    -------
    xarray.Dataset
        The four layers; slope and aspect in degrees.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))
    >>> list(env.sdm.terrain("elevation"))
    ['slope', 'aspect', 'northness', 'eastness']
    """
    check_choice("value of edges", edges, ("one-sided", "nan"))
    stack = Stack.of(env, [elevation])
    metres = _METRES.get(str(env[elevation].attrs.get("units")).lower(), 1.0)
    job = partial(_terrain, _map_cell_size(stack.grid), metres, edges == "nan")
    dtype = np.promote_types(env[elevation].dtype, np.float32)
    layers = map_blocks(stack, job, "terrain", outputs=len(_OUTPUTS), dtype=dtype, halo=(1, 1))
    return cast(Predictors, wrap_all(stack, layers, _OUTPUTS))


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
                    weight = 2 if n == 1 else 1
                    rise, known = _step(z[i + n, j], z[i + n, j + 1], z[i + n, j + 2])
                    east += rise * weight
                    east_weight += known * weight
                    rise, known = _step(top[j + n], middle[j + n], bottom[j + n])
                    south += rise * weight
                    south_weight += known * weight
                across[i, j] = east / max(east_weight, 1)
                down[i, j] = south / max(south_weight, 1)


def _terrain(
    map_size: tuple[float, float] | None, metres: float, strict: bool, block: Block, out: Array
) -> None:
    grid = block.grid
    width, height = map_size or cell_sizes(grid, block.rows, block.columns)

    def to_gradient(step: float, size_km: float | Array) -> Array:
        # Signed, so that the rises below point downhill whichever way the axes run.
        factor = -np.sign(step) * metres / 1000 / size_km
        return np.broadcast_to(np.asarray(factor, out.dtype), out.shape[1:])

    to_east = to_gradient(grid.x.step, width)
    to_north = to_gradient(grid.y.step, height)
    for top in range(0, out.shape[1], _STRIP):
        slope, aspect, north, east = out[:, top : top + _STRIP]
        _rises(block.layers[0][top : top + _STRIP + 2], strict, east, north)
        east *= to_east[top : top + _STRIP]
        north *= to_north[top : top + _STRIP]
        steepness = np.sqrt(east * east + north * north)
        np.multiply(np.arctan(steepness), 180 / np.pi, out=slope)
        np.multiply(np.arctan2(east, north), 180 / np.pi, out=aspect)
        aspect += np.where(aspect < 0, np.float32(360), np.float32(0))
        flat = steepness == 0
        aspect[flat] = np.nan
        steepness[flat] = 1
        east /= steepness
        north /= steepness
