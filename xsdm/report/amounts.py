"""How much of the species a map holds: its habitat, or for counts the expected total."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.parallel import compute
from xsdm.grid.blockwise import map_blocks
from xsdm.grid.geodesy import cell_areas
from xsdm.grid.grid import Grid
from xsdm.grid.stack import Block, Stack
from xsdm.scorers.tiles import is_valid

Key = TypeVar("Key")


def lazy_totals(layer: xr.DataArray) -> xr.DataArray:
    """Along ``part``: the sum of value times km², and the km² that have a value.

    Without a CRS, each cell counts as 1.
    """
    stack = Stack.of(layer)
    blocks = map_blocks(stack, _block_totals, "total", outputs=2, dtype=float, summary=True)
    coords = {dim: layer[dim].variable for dim in stack.extra if dim in layer.coords}
    return xr.DataArray(blocks.sum(axis=(-2, -1)), coords, ("part", *stack.extra))


def _block_totals(block: Block, out: Array) -> None:
    (values,) = block.layers
    is_known = is_valid(values)
    areas = 1.0 if block.grid.crs is None else cell_areas(block.grid, block.rows, block.columns)
    out[:, 0, 0] = (
        (np.where(is_known, values, 0) * areas).sum(dtype=float),
        (is_known * areas).sum(),
    )


def percent(sums: xr.DataArray) -> xr.DataArray:
    part, whole = sums
    return 100 * part / whole.where(whole > 0)


def as_mask(area: xr.DataArray, like: xr.DataArray) -> xr.DataArray:
    """True within the area, with the very coordinates of a map."""
    grid = Grid.of(like)
    return xr.DataArray(grid.align(area, "The study area").fillna(0) != 0, grid.coordinates(like))


def computed(wanted: Mapping[Key, xr.DataArray]) -> dict[Key, xr.DataArray]:
    """Together, so that what they share is read and scored once."""
    lazy = [key for key, value in wanted.items() if value.chunks is not None]
    values = compute([wanted[key].data for key in lazy], "report") if lazy else []
    return dict(wanted) | {
        key: wanted[key].copy(data=data) for key, data in zip(lazy, values, strict=True)
    }
