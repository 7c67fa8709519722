"""The loops of resampling. A box is a rectangle in the source's fractional rows and columns."""

import math
from typing import NamedTuple

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.jit import inline, kernel
from xsdm.scorers.tiles import LARGEST_VALUE

_ON_EDGE = 1e-7  # Of a cell. Rounding must not draw in the neighbour.


class Spans(NamedTuple):
    """The boxes along one axis of the source: two opposite sides, in either order."""

    one: Array
    other: Array
    padding: float
    size: int
    wraps: bool


@inline
def _span(spans: Spans, box: int) -> tuple[float, float, int, int]:
    """Both sides of a box, and the range of the cells that it touches."""
    low = min(spans.one[box], spans.other[box]) - spans.padding
    high = max(spans.one[box], spans.other[box]) + spans.padding
    if not math.isfinite(spans.one[box] + spans.other[box]):
        return low, high, 0, 0
    beyond = spans.size if spans.wraps else 0
    first = np.floor(low + _ON_EDGE)
    stop = max(np.ceil(high - _ON_EDGE), first + 1)
    first = min(max(first, -beyond), spans.size + beyond)
    stop = min(max(stop, -beyond), spans.size + beyond)
    return low, high, int(first), int(stop)


@inline
def _wrapped(cell: int, size: int) -> int:
    return cell - size if cell >= size else cell + size if cell < 0 else cell


@inline
def _weight(cell: int, low: float, high: float, first: int, stop: int) -> float:
    """As in GDAL, the source's outermost cell also stands for what overhangs it."""
    if stop - first == 1:
        return 1.0
    if cell == first:
        return first + 1 - low
    return high - cell if cell == stop - 1 else 1.0


@kernel
def touched(rows: Spans, columns: Spans) -> tuple[Array, Array]:
    """Which of the source's rows, and which of its columns, lie in any box."""
    in_rows = np.zeros(rows.size, np.bool_)
    in_columns = np.zeros(columns.size, np.bool_)
    for box in range(len(rows.one)):
        _, _, first_row, row_stop = _span(rows, box)
        if first_row == row_stop:
            continue
        _, _, first_column, column_stop = _span(columns, box)
        if first_column < column_stop:
            for row in range(first_row, row_stop):
                in_rows[row] = True
            for column in range(first_column, column_stop):
                in_columns[_wrapped(column, columns.size)] = True
    return in_rows, in_columns


@kernel
def average(values: Array, row_at: Array, column_at: Array, rows: Spans, columns: Spans) -> Array:
    """The mean of each box's valid cells, weighted by their area within it.

    ``row_at`` and ``column_at`` say where ``values`` holds each row and column of the source.
    """
    out = np.empty(len(rows.one), values.dtype)
    for box in range(len(out)):
        top, bottom, first_row, row_stop = _span(rows, box)
        left, right, first_column, column_stop = _span(columns, box)
        total = 0.0
        area = 0.0
        for row in range(first_row, row_stop):
            height = _weight(row, top, bottom, first_row, row_stop)
            for column in range(first_column, column_stop):
                value = values[row_at[row], column_at[_wrapped(column, columns.size)]]
                if abs(value) < LARGEST_VALUE:
                    weight = height * _weight(column, left, right, first_column, column_stop)
                    total += weight * value
                    area += weight
        out[box] = total / area if area > 0 else np.nan
    return out


@kernel
def at_points(
    values: Array, row_at: Array, column_at: Array, rows: Spans, columns: Spans
) -> tuple[Array, Array]:
    """For boxes that are points: the value of the cell there, and the bilinear value."""
    nearest = np.full(len(rows.one), np.nan, values.dtype)
    bilinear = np.full(len(rows.one), np.nan, values.dtype)
    for point in range(len(nearest)):
        y = rows.one[point]
        x = columns.one[point]
        if not (0 <= y + _ON_EDGE < rows.size):
            continue
        if not (columns.wraps or 0 <= x + _ON_EDGE < columns.size):
            continue
        column = _wrapped(math.floor(x + _ON_EDGE), columns.size)
        value = values[row_at[int(y + _ON_EDGE)], column_at[column]]
        if abs(value) < LARGEST_VALUE:
            nearest[point] = value
        top = math.floor(y - 0.5)
        left = math.floor(x - 0.5)
        total = 0.0
        area = 0.0
        for down in range(2):
            for across in range(2):
                row = top + down
                column = _wrapped(left + across, columns.size) if columns.wraps else left + across
                if 0 <= row < rows.size and 0 <= column < columns.size:
                    value = values[row_at[row], column_at[column]]
                    if abs(value) < LARGEST_VALUE:
                        weight = (1 - abs(row + 0.5 - y)) * (1 - abs(left + across + 0.5 - x))
                        total += weight * value
                        area += weight
        if area > 0:
            bilinear[point] = total / area
    return nearest, bilinear


@kernel
def mode(values: Array, row_at: Array, column_at: Array, rows: Spans, columns: Spans) -> Array:
    """The commonest valid value in each box; of equals, the first to reach that count."""
    out = np.full(len(rows.one), np.nan, values.dtype)
    classes = np.empty(values.size, values.dtype)
    counts = np.empty(values.size, np.intp)
    for box in range(len(out)):
        _, _, first_row, row_stop = _span(rows, box)
        _, _, first_column, column_stop = _span(columns, box)
        n_classes = 0
        most = 0
        for row in range(first_row, row_stop):
            for column in range(first_column, column_stop):
                value = values[row_at[row], column_at[_wrapped(column, columns.size)]]
                if not abs(value) < LARGEST_VALUE:
                    continue
                k = 0
                while k < n_classes and classes[k] != value:
                    k += 1
                if k == n_classes:
                    classes[k] = value
                    counts[k] = 0
                    n_classes += 1
                counts[k] += 1
                if counts[k] > most:
                    most = counts[k]
                    out[box] = value
    return out


@kernel
def refine_rows(nodes: Array, weights: Array) -> Array:
    """From each four neighbouring rows, a new row for every four weights."""
    out = np.zeros(((len(nodes) - 3) * len(weights), nodes.shape[1]))
    for row in range(len(out)):
        first, part = divmod(row, len(weights))
        for k in range(4):
            for column in range(nodes.shape[1]):
                out[row, column] += weights[part, k] * nodes[first + k, column]
    return out


@kernel
def torn_boxes(centres: Array, one: Array, other: Array) -> Array:
    """Where a cell's centre is not about half-way between its corners, or one has no place."""
    _, height, width = centres.shape
    torn = np.zeros((height, width), np.bool_)
    for i in range(height):
        for j in range(width):
            diagonal = 0.0
            offset = 0.0
            for axis in range(2):
                diagonal += abs(one[axis, i, j] - other[axis, i, j])
                offset += abs((one[axis, i, j] + other[axis, i, j]) / 2 - centres[axis, i, j])
            torn[i, j] = not offset <= diagonal / 4
    return torn
