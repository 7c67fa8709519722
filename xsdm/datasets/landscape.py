"""A seeded landscape of any size, generated chunk by chunk."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import cast

import dask.array as da
import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.labelled import Predictors
from xsdm.common.messages import check_positive
from xsdm.common.seeds import RandomState, as_seed, derive
from xsdm.grid.blockwise import map_blocks, wrap_all
from xsdm.grid.crs import WGS84, CRSLike, crs_text
from xsdm.grid.grid import Axis, Grid
from xsdm.grid.lottery import uniform_field
from xsdm.grid.stack import Block, Stack

_LAYERS: dict[Hashable, dict[str, object]] = {
    "elevation": {"units": "m"},
    "temperature": {"units": "°C"},
    "winter_cold": {"units": "°C"},
    "rainfall": {"units": "mm"},
    "summer_rain": {"units": "mm"},
    "soil": {"categorical": 1},
}


@described()
def virtual_landscape(
    shape: tuple[int, int] = (400, 500),
    *,
    bounds: tuple[float, float, float, float] = (10, 42, 20, 50),
    crs: CRSLike = WGS84,
    extra: int = 0,
    sea: float = 0.2,
    chunks: int = 1024,
    random_state: RandomState = 0,
) -> Predictors:
    """Lazy predictors: smooth, correlated climate on rough terrain, with a coast and soil classes.

    Parameters
    ----------
    shape
        Rows and columns. The same seed gives the same country in more or less detail.
    bounds
        West, south, east and north, in the units of ``crs``.
    crs
        The coordinate reference system; by default longitude and latitude.
    extra
        How many further climate layers to add, named ``climate1``, ``climate2``, ….
    sea
        Roughly the share of cells that are missing.
    chunks
        Cells along each side of the pieces that are generated at a time.

    Returns
    -------
    xarray.Dataset
        The layers, of which ``soil`` is categorical.

    Examples
    --------
    >>> list(xsdm.datasets.virtual_landscape())
    ['elevation', 'temperature', 'winter_cold', 'rainfall', 'summer_rain', 'soil']
    """
    for size in shape:
        check_positive("shape", size)
    west, south, east, north = bounds
    width = (east - west) / shape[1]
    height = (north - south) / shape[0]
    x = Axis("x", west + width / 2, width, shape[1])
    y = Axis("y", north - height / 2, -height, shape[0])
    grid = Grid(x, y, crs_text(crs))
    blank = da.zeros(shape, dtype=bool, chunks=chunks)
    stack = Stack.of(xr.DataArray(blank, grid.coordinates(), grid.dims))
    layers = dict(_LAYERS)
    for k in range(extra):
        layers[f"climate{k + 1}"] = {}
    job = partial(_generate, as_seed(random_state), sea)
    values = map_blocks(stack, job, "landscape", outputs=len(layers))
    return cast(Predictors, wrap_all(stack, values, layers))


def _fractions(block: Block) -> tuple[Array, Array]:
    height, width = block.grid.shape
    rows = np.arange(height)[block.rows]
    columns = np.arange(width)[block.columns]
    return (rows + 0.5) / height, (columns + 0.5) / width


def noise(block: Block, seed: int, octaves: int = 3, roughness: float = 0.45) -> Array:
    """Smoothly interpolated random lattices of doubling frequency: about -1 to 1."""
    total = np.zeros(block.stored[0].shape, np.float32)
    for octave in range(octaves):
        positions = [fraction * 4 * 2**octave + 0.37 * octave for fraction in _fractions(block)]
        nodes = [np.arange(int(p[0]), int(p[-1]) + 2) for p in positions]
        values = (uniform_field(derive(seed, octave), *nodes) * 2 - 1).astype(np.float32)
        for axis in 1, 0:
            part, whole = np.modf(positions[axis])
            before = whole.astype(np.intp) - nodes[axis][0]
            ease = np.expand_dims(part * part * (3 - 2 * part), 1 - axis).astype(np.float32)
            rise = np.diff(values, axis=axis).take(before, axis)
            values = values.take(before, axis) + rise * ease
        total += np.float32(roughness**octave) * values
    return total


def _generate(seed: int, sea: float, block: Block, out: Array) -> None:
    def field(name: object, octaves: int = 3, roughness: float = 0.45) -> Array:
        return noise(block, derive(seed, name), octaves, roughness)

    south, east = (fraction.astype(np.float32) for fraction in _fractions(block))
    inland = east - np.float32(sea) + 0.12 * field("coast", 6, 0.55)
    relief = field("relief", 8, 0.58) + 1
    elevation = 900 * np.clip(4 * inland, 0, 1) * relief * relief * 0.8 + 5
    temperature = 8 + 9 * south[:, None] - 0.0062 * elevation + 1.5 * field("warmth")
    wetness = field("wetness")
    rainfall = 850 + 300 * wetness + 0.3 * elevation - 250 * east
    out[0] = elevation
    out[1] = temperature
    out[2] = temperature - 9 - 6 * east + 2 * field("winter")
    out[3] = rainfall
    out[4] = rainfall * (0.3 - 0.15 * south[:, None] + 0.06 * field("summer"))
    out[5] = np.digitize(field("soil", 5, 0.7), [-0.5, -0.15, 0.15, 0.5]) + 1
    for k in range(len(_LAYERS), len(out)):
        out[k] = field(k) + (0.1 * temperature if k % 2 else 0.7 * wetness)
    if sea > 0:
        np.copyto(out, np.nan, where=inland < 0)
