"""Patches: runs of a tile's cells that are neighbours on a raster, and therefore alike.

A kernel takes each input's range over a patch, and leaves out the work that the range settles.
That only ever saves time: a cell's result is the same to the last bit in any company.
"""

import math

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.jit import inline
from xsdm.scorers.lanes import highest, load, lowest, maximum, minimum, splat

SIDE = 16
PATCH = SIDE * SIDE


def none_done(tile: Array) -> Array:
    """A flag for each patch, with which one kernel leaves the rough ones to another."""
    return np.zeros(math.ceil(tile.shape[1] / PATCH), bool)


@inline
def value_range(tile: Array, row: int, start: int) -> tuple[float, float]:
    """The least and the greatest value of one input in the patch that begins at ``start``."""
    width = tile.shape[1]
    low = splat(np.inf, SIDE)
    high = splat(-np.inf, SIDE)
    for cell in range(start, min(start + PATCH, width), SIDE):
        values = load(tile, row * width + cell, SIDE)
        low = minimum(values, low)
        high = maximum(values, high)
    return lowest(low), highest(high)
