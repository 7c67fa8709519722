"""The forest kernel: a whole group of cells goes through each split at once, as bytes.

Each input is ranked once against the model's thresholds, which turns every split into a byte
comparison. Leaves are numbered from the left, and each cell holds the number of the first leaf
below its current node. Taking the splits in pre-order, a cell is at a split exactly when it holds
that split's first leaf; if it goes right, it takes the first leaf of the right branch. No cell
needs a branch or a stack. Leaf values are then looked up in registers.
"""

from typing import Any, NamedTuple

import numpy as np

from xsdm.scorers.base import Array
from xsdm.scorers.jit import inline, kernel
from xsdm.scorers.lanes import (
    HAS_LOOKUP,
    REGISTER_BYTES,
    any_lane,
    convert,
    load,
    lookup,
    splat,
    store,
    where,
)
from xsdm.scorers.ranks import RankTables, rank_into

GROUP = 4 * REGISTER_BYTES
"""Cells taken at a time: four registers hide the latency of one split's dependence on the last."""
PAGE = REGISTER_BYTES // 4
"""Leaf values in one register."""
CUTS_PER_ROW = 255
_BATCH = 32  # Trees summed in float32 before the total, in float64, takes them over.
_WORTH_SKIPPING = 32  # Splits in a branch, from which testing for "no cell here" pays.


class ByteRows(NamedTuple):
    """How inputs become rows of bytes: one row per 255 thresholds, or one per category set."""

    inputs: Array
    tables: RankTables
    row_starts: Array
    planes: Array
    """Per input: bytes in the mask of a category set, or 0 for a numeric input."""
    masks: Array


class Program(NamedTuple):
    """The splits in pre-order, and the leaves from left to right."""

    row_offset: Array
    cut: Array
    first_leaf: Array
    right_leaf: Array
    subtree_splits: Array
    split_starts: Array
    leaf_starts: Array
    leaf_values: Array


@kernel
def _aligned(size: int, dtype: Any) -> Array:
    buffer = np.zeros(size + 64, dtype)
    return buffer[(64 - buffer.ctypes.data % 64) // buffer.itemsize :]


@inline
def _fill_rows(
    tile: Array, start: int, rows: ByteRows, ranks: Array, bits: Array, out: Array
) -> None:
    mask = 0
    for column in range(len(rows.inputs)):
        rank_into(tile[rows.inputs[column], start : start + GROUP], rows.tables, column, ranks)
        first, planes = rows.row_starts[column], rows.planes[column]
        for plane in range(planes):
            own = bits[plane * GROUP :]
            for i in range(GROUP):
                # An odd rank lies between the two edges of a category.
                rank = ranks[i]
                own[i] = (rank & 1) << ((rank >> 1) & 7) if rank >> 4 == plane else 0
        for row in range(first, rows.row_starts[column + 1]):
            if planes:
                found = splat(np.uint8(0), GROUP)
                for plane in range(planes):
                    found = found | (load(bits, plane * GROUP, GROUP) & rows.masks[mask + plane])
                mask += planes
                store(out, row * GROUP, where(found == 0, np.int8(1), np.int8(0)))
            else:
                below = (row - first) * CUTS_PER_ROW
                rank = load(ranks, 0, GROUP)
                rank = where(rank > below, rank, below) - below
                rank = where(rank < CUTS_PER_ROW, rank, CUTS_PER_ROW)
                store(out, row * GROUP, convert(rank - 128, np.int8))


@inline
def _find_leaves(program: Program, tree: int, byte_rows: Array, out: Array, offset: int) -> None:
    leaf = splat(out.dtype.type(0), GROUP)
    split, end = np.uintp(program.split_starts[tree]), np.uintp(program.split_starts[tree + 1])
    while split < end:
        here = leaf == program.first_leaf[split]
        if program.subtree_splits[split] >= _WORTH_SKIPPING and not any_lane(here):
            split += np.uintp(program.subtree_splits[split])
            continue
        goes_right = load(byte_rows, program.row_offset[split], GROUP) > program.cut[split]
        leaf = where(here & goes_right, program.right_leaf[split], leaf)
        split += np.uintp(1)
    store(out, offset, leaf)


@inline
def _add_leaf_values(program: Program, tree: int, leaves: Array, offset: int, sums: Array) -> None:
    first = program.leaf_starts[tree]
    count = program.leaf_starts[tree + 1] - first
    if HAS_LOOKUP and count <= PAGE:
        table = load(program.leaf_values, first, PAGE)
        for cell in range(0, GROUP, PAGE):
            leaf = convert(load(leaves, offset + cell, PAGE), np.int32)
            store(sums, cell, load(sums, cell, PAGE) + lookup(table, leaf))
    elif HAS_LOOKUP and count <= PAGE * PAGE // 2:
        for page in range(0, count, PAGE):
            table = load(program.leaf_values, first + page, PAGE)
            for cell in range(0, GROUP, PAGE):
                leaf = convert(load(leaves, offset + cell, PAGE), np.int32)
                total = load(sums, cell, PAGE)
                added = total + lookup(table, leaf & (PAGE - 1))
                store(sums, cell, where((leaf & -PAGE) == page, added, total))
    else:
        values, own = program.leaf_values[first:], leaves[offset:]
        for cell in range(GROUP):
            sums[cell] += values[own[cell]]


@kernel
def sum_trees(tile: Array, rows: ByteRows, program: Program, outputs: int, offset: float) -> Array:
    width = tile.shape[1]
    out = np.empty((outputs, width))
    byte_rows = _aligned(rows.row_starts[-1] * GROUP, np.int8)
    bits = _aligned(rows.planes.sum() * GROUP, np.uint8)
    leaves = _aligned(_BATCH * GROUP, program.first_leaf.dtype)
    ranks, sums = _aligned(GROUP, np.uint32), _aligned(GROUP, np.float32)
    run = (len(program.split_starts) - 1) // outputs
    for start in range(0, width, GROUP):
        _fill_rows(tile, start, rows, ranks, bits, byte_rows)
        for output in range(outputs):
            totals = out[output, start : start + GROUP]
            totals[:] = offset
            for batch in range(output * run, (output + 1) * run, _BATCH):
                count = min(_BATCH, (output + 1) * run - batch)
                for k in range(count):
                    _find_leaves(program, batch + k, byte_rows, leaves, k * GROUP)
                sums[:GROUP] = 0
                for k in range(count):
                    _add_leaf_values(program, batch + k, leaves, k * GROUP, sums)
                for i in range(len(totals)):
                    totals[i] += sums[i]
    return out
