"""From layers of cells to cache-sized tiles of complete cells, and back."""

import math
from collections.abc import Iterator, Sequence

import numba
import numpy as np
from numba import types

from xsdm.arrays import Array
from xsdm.scorers.base import Scorer
from xsdm.scorers.buffers import new_tile
from xsdm.scorers.jit import inline, intrinsic, kernel
from xsdm.scorers.lanes import CELLS, Native, absolute, convert, load, store, to_bits
from xsdm.scorers.patches import PATCH, SIDE

LARGEST_VALUE = 1e38
"""Anything larger in size is missing: infinity, and the -3.4e38 that files often fail to tag."""

_TILE_VALUES = 65_536
_COUNTING = np.arange(SIDE)
_FEWEST_PATCHES = 4
_MOST_PATCHES = 31  # With the padding, one group for the forest.
_FEW_LAYERS = 8  # Two groups of these are a smaller tile than one of the usual 19.


def is_valid(values: Array) -> Array:
    return np.abs(values) < LARGEST_VALUE


def as_floats(values: Array) -> Array:
    """The narrowest of float32 and float64 that holds the values exactly."""
    return values.astype(np.promote_types(values.dtype, np.float32), copy=False)


@intrinsic
def _as_pointer(typing: Native, address: Native) -> Native:
    def emit(context: Native, builder: Native, signature: Native, args: Native) -> Native:
        return builder.inttoptr(args[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), emit


@inline
def _copy_window(
    source: Array, corner: int, stride: int, rows: int, columns: int, strip: int, to: Array
) -> None:
    """Copy a window strip by strip, each strip row by row."""
    for row in range(rows):
        start = corner + row * stride
        if strip == SIDE:
            for column in range(0, columns, SIDE):
                values = convert(load(source, start + column, SIDE), np.float64)
                store(to, column * rows + row * SIDE, values)
        else:
            for column in range(columns):
                to[np.uintp(row * columns + column)] = source[np.uintp(start + column)]


@inline
def _mark_missing(values: Array, count: int, valid: Array) -> None:
    whole = count - count % CELLS
    for i in range(0, whole, CELLS):
        valid[i // CELLS] &= to_bits(absolute(load(values, i, CELLS)) < LARGEST_VALUE)
    for i in range(whole, count):
        if not abs(values[i]) < LARGEST_VALUE:
            valid[i // CELLS] &= ~(1 << i % CELLS)


@kernel
def _pack(
    addresses: Array,
    is_double: Array,
    shape: tuple[int, int],
    corner: int,
    capacity: int,
    tile: Array,
    cells: Array,
) -> tuple[int, int]:
    """Fill the tile with complete cells, from bands of ``SIDE`` rows, starting at a flat position.

    Returns their count and the position to go on from.
    """
    height, stride = shape
    size, filled = height * stride, 0
    valid = np.empty(capacity // CELLS + 1, np.uint32)  # A bit for each cell.
    kept_at = np.empty(capacity + 1, np.uint32)
    while corner < size:
        rows, rest = min(SIDE, height - corner // stride), stride - corner % stride
        columns = min(rest, (capacity - filled) // rows)
        if columns < min(rest, SIDE):
            break
        strip = min(columns, SIDE)
        columns -= columns % strip
        count, found = rows * columns, cells[filled:]
        words = -(-count // CELLS)
        valid[:words] = 0xFFFFFFFF
        valid[words - 1] >>= -count % CELLS
        some = every = 0
        for layer in range(len(addresses)):
            pointer, row = _as_pointer(addresses[layer]), tile[layer, filled:]
            if is_double[layer]:
                doubles = numba.carray(pointer, size, np.float64)
                _copy_window(doubles, corner, stride, rows, columns, strip, row)
            else:
                singles = numba.carray(pointer, size, np.float32)
                _copy_window(singles, corner, stride, rows, columns, strip, row)
            _mark_missing(row, count, valid)
            some, every = 0, 0xFFFFFFFF
            for word in range(words):
                some, every = some | valid[word], every & valid[word]
            if not some:
                break
        kept = 0
        if every == 0xFFFFFFFF and strip == SIDE:
            for left in range(corner, corner + columns, SIDE):
                for first in range(left, left + rows * stride, stride):
                    store(found, kept, load(_COUNTING, 0, SIDE) + first)
                    kept += SIDE
        elif some:
            at = 0
            for left in range(corner, corner + columns, strip):
                for first in range(left, left + rows * stride, stride):
                    for cell in range(first, first + strip):
                        found[np.uintp(kept)], kept_at[np.uintp(kept)] = cell, at
                        kept += valid[np.uintp(at >> 5)] >> (at & 31) & 1
                        at += 1
        if kept < count:
            for layer in range(len(addresses)):
                row = tile[layer, filled:]
                for i in range(kept):
                    row[i] = row[kept_at[i]]
        filled += kept
        corner += columns + ((rows - 1) * stride if columns == rest else 0)
    return filled, corner


@kernel
def _scatter(scores: Array, cells: Array, out: Array) -> None:
    for i in range(len(cells)):
        out[np.uintp(cells[i])] = scores[i]


def iterate_tiles(
    layers: Sequence[Array], *, in_patches: bool = False
) -> Iterator[tuple[Array, Array]]:
    """Yield tiles of the complete cells, with their flat positions. Buffers are reused.

    The cells come as they are stored or, from a raster ``in_patches``, square by square.
    """
    flat = [np.ascontiguousarray(as_floats(layer)).reshape(-1) for layer in layers]
    size = len(flat[0])
    if any(len(layer) != size for layer in flat):
        raise ValueError("Layers must have the same number of cells.")
    # Addresses let one compiled kernel take any number of layers without copying them.
    addresses = np.array([layer.ctypes.data for layer in flat], np.uintp)
    is_double = np.array([layer.itemsize == 8 for layer in flat])
    shape = layers[0].shape if in_patches and layers[0].ndim == 2 else (1, size)
    capacity = min(_patches_in_a_tile(len(flat), in_patches) * PATCH, _whole_groups(size))
    # Rows that lie a power of two apart would compete for the same places in the cache.
    width = capacity + CELLS if size > capacity else capacity
    tile = new_tile(len(flat), width)
    cells = new_tile(1, width + 1)[0].view(np.intp)
    corner = 0
    while corner < size:
        filled, corner = _pack(addresses, is_double, shape, corner, capacity, tile, cells)
        if filled:
            yield _padded(tile, filled), cells[:filled]


def _patches_in_a_tile(layers: int, in_patches: bool) -> int:
    """Scorers that gain from patches make many calls a tile, and so want more cells in it."""
    if in_patches:
        return 2 * _MOST_PATCHES + 1 if layers <= _FEW_LAYERS else _MOST_PATCHES
    return min(max(_TILE_VALUES // layers // PATCH, _FEWEST_PATCHES), _MOST_PATCHES)


def _whole_groups(cells: int) -> int:
    return math.ceil(cells / CELLS) * CELLS


def _padded(tile: Array, filled: int) -> Array:
    """Repeat the last cell to the tile's end or, if that is far, to the end of a narrower one."""
    if filled + PATCH + CELLS < tile.shape[1]:
        wide = tile
        tile = new_tile(len(wide), _whole_groups(filled))
        tile[:, :filled] = wide[:, :filled]
    tile[:, filled:] = tile[:, filled - 1, None]
    return tile


def score_into(scorer: Scorer, layers: Sequence[Array], out: Array) -> None:
    """Write each output of the scorer to a row of ``out``; NaN where any layer is missing."""
    rows = [row.reshape(-1, copy=False) for row in out]
    out.fill(np.nan)
    for tile, cells in iterate_tiles(layers, in_patches=scorer.gains_from_neighbours):
        for scores, row in zip(scorer(tile), rows, strict=True):
            _scatter(scores, cells, row)


def score_rows(scorer: Scorer, table: Array, outputs: int = 1) -> Array:
    """Score a matrix with a row per site, giving float64 with a column per output."""
    out = np.empty((outputs, len(table)))
    score_into(scorer, list(table.T), out)
    return out.T
