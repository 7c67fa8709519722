"""The rim of a world map, beyond which a projected grid's cells are no place on Earth."""

from functools import lru_cache

import numpy as np

from xsdm.arrays import Array
from xsdm.grid.crs import WGS84, reproject
from xsdm.grid.grid import Grid

_CELLS_PER_SIDE = 1024


def on_rim(grid: Grid, rows: Array, columns: Array) -> Array:
    """Whether these cells have their centre or a corner off the map."""
    crs = grid.require_crs("resampling")
    x = grid.x.centres(columns + np.array([[0], [-0.5], [0.5], [-0.5], [0.5]]))
    y = grid.y.centres(rows + np.array([[0], [-0.5], [-0.5], [0.5], [0.5]]))
    # Beyond its rim, a projection either fails or starts on the world again.
    back_x, _ = reproject(*reproject(x, y, crs, WGS84), WGS84, crs)
    return ~(np.abs(back_x - x) < abs(grid.x.step) / 100).all(axis=0)


@lru_cache(maxsize=64)
def has_rim(grid: Grid) -> bool:
    """Whether any cell is on the rim. What is off the map always reaches a grid's outline."""
    if grid.is_geographic:
        return False
    along = np.linspace(0, 1, min(max(grid.shape), _CELLS_PER_SIDE))
    start = np.zeros_like(along)
    rows = np.concatenate([along, along, start, start + 1]) * (grid.y.size - 1)
    columns = np.concatenate([start, start + 1, along, along]) * (grid.x.size - 1)
    return bool(on_rim(grid, rows, columns).any())
