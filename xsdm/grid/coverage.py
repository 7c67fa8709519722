"""The share of each cell that a polygon covers, and sums weighted by it.

An edge adds its height to every cell on its right, and a part of it to the cells that it crosses;
the edges that lead back take theirs away. Only the differences along a row are stored, so the work
grows with the outline's length. They are integers, which cancel exactly: a cell outside has a
share of 0, and no share depends on where a block begins.
"""

import math
from functools import partial

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.jit import inline, kernel
from xsdm.scorers.tiles import LARGEST_VALUE

_WHOLE = 2.0**50  # A fully covered cell.

# Sums may be reordered, which lets them run in SIMD lanes. NaN keeps its meaning.
_summing_kernel = partial(kernel, fastmath={"reassoc"})


@inline
def _share_above(depth: float, tilt: float) -> int:
    """Of a cell's area, down to a depth from 0 to 1. The cell widens by ``tilt`` on the way."""
    return int(_WHOLE * (depth + tilt / 2 * depth * (depth - 1)))


@inline
def _add_piece(
    steps: Array, x0: float, y0: float, x1: float, y1: float, left: int, tilt: float, sign: int
) -> None:
    """The part of an edge within one row, from left to right. Its y is a depth in the row."""
    if x1 <= left:
        steps[0] += sign * (_share_above(y1, tilt) - _share_above(y0, tilt))
        return
    slope = (y1 - y0) / (x1 - x0)
    x = x0
    y = y0
    if x0 < left:
        x = left
        y = y0 + (left - x0) * slope
        steps[0] += sign * (_share_above(y, tilt) - _share_above(y0, tilt))
    for column in range(math.floor(x), min(math.floor(x1) + 1, left + len(steps) - 1)):
        next_x = min(x1, column + 1)
        next_y = y1 if next_x == x1 else y0 + (next_x - x0) * slope
        height = _share_above(next_y, tilt) - _share_above(y, tilt)
        skew = _WHOLE * tilt * (next_x - x) * (next_y - y) ** 2 / 12
        own = int(height * (column + 1 - (x + next_x) / 2) - skew)
        steps[column - left] += sign * own
        steps[column - left + 1] += sign * (height - own)
        x = next_x
        y = next_y


@kernel
def _add_ring(steps: Array, ring: Array, sign: int, top: int, left: int, tilts: Array) -> None:
    """``steps`` begins at the cell ``top``, ``left``, and has one column to spare."""
    bottom = top + steps.shape[0]
    right = left + steps.shape[1] - 1
    for k in range(len(ring) - 1):
        goes_down = ring[k, 1] < ring[k + 1, 1]
        upper = k if goes_down else k + 1
        lower = k + 1 if goes_down else k
        x0, y0 = ring[upper, 0], ring[upper, 1]
        x1, y1 = ring[lower, 0], ring[lower, 1]
        if y0 == y1 or y1 <= top or y0 >= bottom or min(x0, x1) >= right:
            continue
        own_sign = sign if goes_down else -sign
        slope = (x1 - x0) / (y1 - y0)
        for row in range(math.floor(max(y0, top)), math.ceil(min(y1, bottom))):
            enter_y = max(y0, row)
            leave_y = min(y1, row + 1)
            enter_x = x0 + (enter_y - y0) * slope
            leave_x = x1 if leave_y == y1 else x0 + (leave_y - y0) * slope
            enter_y -= row
            leave_y -= row
            own = steps[row - top]
            if enter_x <= leave_x:
                _add_piece(own, enter_x, enter_y, leave_x, leave_y, left, tilts[row], own_sign)
            else:
                _add_piece(own, leave_x, leave_y, enter_x, enter_y, left, tilts[row], -own_sign)


@_summing_kernel
def _add_row(weights: Array, values: Array, classes: Array, limits: Array, sums: Array) -> None:
    area = 0.0
    total = 0.0
    for j in range(len(weights)):
        is_valid = abs(values[j]) < LARGEST_VALUE
        weights[j] = weights[j] if is_valid else 0.0
        area += weights[j]
        total += weights[j] * (values[j] if is_valid else 0.0)
    sums[0] += area
    sums[1] += total
    for k in range(len(limits)):
        low, high = limits[k, 0], limits[k, 1]
        area = 0.0
        for j in range(len(weights)):
            area += weights[j] if (classes[j] >= low) & (classes[j] < high) else 0.0
        sums[2 + k] += area


@kernel
def _weigh_row(steps: Array, areas: Array, left: int, weights: Array) -> None:
    """The km² covered in each cell. ``areas`` has one value if it holds for the whole row."""
    share = 0
    stride = int(len(areas) > 1)
    for j in range(len(weights)):
        share += steps[j]
        weights[j] = max(share, 0) * (areas[(left + j) * stride] / _WHOLE)


@kernel
def polygon_sums(
    outlines: tuple[Array, Array, Array, Array, Array],
    chosen: Array,
    windows: Array,
    corner: tuple[int, int],
    layers: tuple[Array, Array],
    areas: Array,
    limits: Array,
) -> Array:
    """For each chosen polygon: the valid km², the sum of value × km², and the km² of each class.

    ``layers`` are a block's values, and the values that ``limits`` sorts into classes. Its first
    cell is ``corner``. ``windows`` has each polygon's top, bottom, left and right within it.
    """
    points, ring_starts, signs, polygon_starts, tilts = outlines
    values, classes = layers
    sums = np.zeros((len(chosen), 2 + len(limits)))
    for k, polygon in enumerate(chosen):
        top, bottom, left, right = windows[k]
        steps = np.zeros((bottom - top, right - left + 1), np.int64)
        for ring in range(polygon_starts[polygon], polygon_starts[polygon + 1]):
            own = points[ring_starts[ring] : ring_starts[ring + 1]]
            _add_ring(steps, own, signs[ring], corner[0] + top, corner[1] + left, tilts)
        weights = np.empty(right - left)
        for row in range(top, bottom):
            _weigh_row(steps[row - top], areas[row], left, weights)
            _add_row(weights, values[row, left:right], classes[row, left:right], limits, sums[k])
    return sums
