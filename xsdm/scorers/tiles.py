"""From layers of cells to cache-sized tiles of complete cells, and back."""

from collections.abc import Iterator, Sequence
from typing import Any

import numba
import numpy as np
from numba import types

from xsdm.arrays import Array
from xsdm.scorers.base import Scorer
from xsdm.scorers.jit import inline, intrinsic, kernel
from xsdm.scorers.lanes import CELLS

LARGEST_VALUE = 1e38
"""Anything larger in size is missing: infinity, and the -3.4e38 that files often fail to tag."""

_TILE_VALUES = 65_536
_PATCH = 16


def is_valid(values: Array) -> Array:
    return np.abs(values) < LARGEST_VALUE


def as_floats(values: Array) -> Array:
    """The narrowest of float32 and float64 that holds the values exactly."""
    return values.astype(np.promote_types(values.dtype, np.float32), copy=False)


@intrinsic
def _as_pointer(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), emit


@inline
def _copy_valid(source: Array, row: Array, valid: Array) -> None:
    for i in range(len(source)):
        row[i] = source[i]
        valid[i] &= abs(source[i]) < LARGEST_VALUE


@kernel
def _pack(
    addresses: Array, is_double: Array, runs: Array, run: int, tile: Array, cells: Array
) -> tuple[int, int]:
    """Fill the tile with complete cells, using up the runs; return their count and the next run."""
    filled, width = 0, tile.shape[1]
    valid = np.empty(width, np.uint8)
    while run < len(runs) and filled + CELLS <= width:
        start = runs[run, 0]
        span = min(width - filled, runs[run, 1] - start)
        valid[:span] = 1
        kept = span
        for layer in range(len(addresses)):
            pointer, row = _as_pointer(addresses[layer]), tile[layer, filled:]
            if is_double[layer]:
                _copy_valid(numba.carray(pointer, start + span, np.float64)[start:], row, valid)
            else:
                _copy_valid(numba.carray(pointer, start + span, np.float32)[start:], row, valid)
            if layer == 0 or layer == len(addresses) - 1:
                kept = 0
                for i in range(span):
                    kept += valid[i]
                if kept == 0:
                    break
        found = cells[filled:]
        if kept == span:
            for i in range(span):
                found[i] = start + i
        elif kept:
            position = 0
            for i in range(span):
                found[position] = start + i
                position += valid[i]
            for layer in range(len(addresses)):
                row = tile[layer, filled:]
                for i in range(kept):
                    row[i] = row[np.uintp(found[i] - start)]
        filled += kept
        runs[run, 0] += span
        run += runs[run, 0] == runs[run, 1]
    for layer in range(len(addresses)):
        tile[layer, filled : -(-filled // CELLS) * CELLS] = tile[layer, 0]
    return filled, run


@kernel
def _scatter(scores: Array, cells: Array, out: Array) -> None:
    for i in range(len(cells)):
        out[np.uintp(cells[i])] = scores[i]


def _runs(shape: tuple[int, ...], in_patches: bool) -> Array:
    """Ranges of flat positions, in the order to visit them: as stored, or in patches of 16 × 16."""
    size = int(np.prod(shape))
    if not in_patches or len(shape) != 2:
        return np.array([[0, size]] if size else [], np.intp).reshape(-1, 2)
    band, left, row = np.ogrid[: shape[0] : _PATCH, : shape[1] : _PATCH, :_PATCH]
    starts = (band + row) * shape[1] + left
    runs = np.stack([starts, starts + np.minimum(_PATCH, shape[1] - left)], axis=-1)
    return runs[starts < size]


def iterate_tiles(
    layers: Sequence[Array], *, in_patches: bool = False
) -> Iterator[tuple[Array, Array]]:
    """Yield tiles of the complete cells, with their flat positions. Buffers are reused."""
    flat = [np.ascontiguousarray(as_floats(layer)).reshape(-1) for layer in layers]
    size = len(flat[0])
    if any(len(layer) != size for layer in flat):
        raise ValueError("Layers must have the same number of cells.")
    # Addresses let one compiled kernel take any number of layers without copying them.
    addresses = np.array([layer.ctypes.data for layer in flat], np.uintp)
    is_double = np.array([layer.itemsize == 8 for layer in flat])
    # Just short of a multiple of 256: whole groups for the forest, no cache aliasing of rows.
    width = min(max(_TILE_VALUES // len(flat) // 256, 4), 32) * 256 - CELLS
    width = min(width, (size // CELLS + 1) * CELLS)
    tile, cells = _aligned((len(flat), width)), np.empty(width, np.intp)
    runs, run = _runs(layers[0].shape, in_patches), 0
    while run < len(runs):
        filled, run = _pack(addresses, is_double, runs, run, tile, cells)
        if filled:
            yield np.ascontiguousarray(tile[:, : -(-filled // CELLS) * CELLS]), cells[:filled]


def _aligned(shape: tuple[int, int]) -> Array:
    size = shape[0] * shape[1]
    buffer = np.empty(size + 8)
    skip = -buffer.ctypes.data % 64 // 8
    return buffer[skip : skip + size].reshape(shape)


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
