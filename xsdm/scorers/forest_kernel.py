"""The forest kernel: a whole group of cells goes through each split at once, as bytes.

Each input is ranked once against the model's thresholds, which turns every split into a byte
comparison. Leaves are numbered from the left, and each cell holds the number of the first leaf
below its current node. Taking the splits in pre-order, a cell is at a split exactly when it holds
that split's first leaf; if it goes right, it takes the first leaf of the right branch. No cell
needs a branch or a stack. Leaf values are then looked up in registers.
"""

from typing import NamedTuple

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.jit import inline, kernel
from xsdm.scorers.lanes import (
    HAS_LOOKUP,
    REGISTER_BYTES,
    Lanes,
    any_lane,
    convert,
    load,
    lookup,
    repeat_word,
    splat,
    store,
    where,
)
from xsdm.scorers.patches import PATCH
from xsdm.scorers.ranks import RankTables, rank_into

GROUP = 4 * REGISTER_BYTES
"""Cells taken at a time: four registers hide the latency of one split's dependence on the last."""
PAGE = REGISTER_BYTES // 4
"""Leaf values in one register."""
LEAVES_IN_REGISTERS = PAGE * PAGE * HAS_LOOKUP
CUTS_PER_ROW = 255
BATCH = 32  # Trees summed in 32 bits before the total, in float64, takes them over.
WORTH_SKIPPING = 12  # Splits in a branch, from which testing for "no cell here" pays.


class ByteRows(NamedTuple):
    """How inputs become rows of bytes: one row per 255 thresholds, or one per category set."""

    inputs: Array
    tables: RankTables
    row_starts: Array
    planes: Array
    """Per input: bytes in the mask of a category set, or 0 for a numeric input."""
    most_planes: int
    masks: Array


class Program(NamedTuple):
    """The splits in pre-order, and the leaves from left to right."""

    splits: Array
    """Five words each: the byte row's offset; the cut, the first leaf below and the first leaf on
    the right, each repeated to fill its word; and the number of splits in the branch."""
    leaf_numbers: Array
    """Empty. Its type, uint8 or uint16, is one that holds every leaf's number."""
    split_starts: Array
    leaf_starts: Array
    leaf_values: Array
    """In float32 or, as int32, in quanta."""
    unit: float
    """What 1 in ``leaf_values`` is worth."""
    leaf_doubles: Array
    """The leaves' worth as float64, if they are not ``in_registers``."""
    in_registers: bool
    """Whether the trees are small enough for their leaves to be looked up in registers."""


@kernel
def _aligned(size: int) -> Array:
    """Bytes, since each further type would be compiled on its own."""
    buffer = np.zeros(size + 64, np.uint8)
    skip = np.intp(64 - buffer.ctypes.data % 64)
    return buffer[skip : skip + size]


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
def _take(split: Array, byte_rows: Array, leaf: Lanes, here: Lanes, like: Array) -> Lanes:
    goes_right = load(byte_rows, split[0], GROUP) > repeat_word(split[1], byte_rows, GROUP)
    return where(here & goes_right, repeat_word(split[3], like, GROUP), leaf)


@inline
def _find_leaves(
    program: Program, tree: int, skips_from: int, byte_rows: Array, out: Array, offset: int
) -> None:
    splits, leaf, one = program.splits, splat(out.dtype.type(0), GROUP), np.uintp(1)
    at, end = program.split_starts[np.uintp(tree)], program.split_starts[np.uintp(tree + 1)]
    if at < end:  # Every cell is at the root.
        leaf, at = _take(splits[at], byte_rows, leaf, leaf == 0, out), at + one
    if end - at < skips_from:
        while at < end:
            here = leaf == repeat_word(splits[at, 2], out, GROUP)
            leaf, at = _take(splits[at], byte_rows, leaf, here, out), at + one
    while at < end:
        here = leaf == repeat_word(splits[at, 2], out, GROUP)
        if splits[at, 4] >= WORTH_SKIPPING and not any_lane(here):
            at += np.uintp(splits[at, 4])
        else:
            leaf, at = _take(splits[at], byte_rows, leaf, here, out), at + one
    store(out, offset, leaf)


@inline
def _add_from_memory(program: Program, trees: range, leaves: Array, totals: Array) -> None:
    values = program.leaf_doubles
    for cell in range(0, GROUP, 8):  # Eight totals stay in registers from tree to tree.
        t = totals[cell:]
        a, b, c, d, e, f, g, h = t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7]
        for tree in trees:
            first = np.uintp(program.leaf_starts[np.uintp(tree)])
            at = np.uintp((tree - trees.start) * GROUP + cell)
            a += values[first + leaves[at]]
            b += values[first + leaves[at + np.uintp(1)]]
            c += values[first + leaves[at + np.uintp(2)]]
            d += values[first + leaves[at + np.uintp(3)]]
            e += values[first + leaves[at + np.uintp(4)]]
            f += values[first + leaves[at + np.uintp(5)]]
            g += values[first + leaves[at + np.uintp(6)]]
            h += values[first + leaves[at + np.uintp(7)]]
        t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7] = a, b, c, d, e, f, g, h


@inline
def _next_page(table: Lanes, leaf: Lanes, page: int, value: Lanes) -> Lanes:
    return where((leaf & 255) < page, value, lookup(table, leaf))


@inline
def _add_to(totals: Array, at: int, sums: Lanes, unit: float) -> None:
    store(totals, at, load(totals, at, PAGE) + convert(sums, np.float64) * unit)


@inline
def _add_from_registers(program: Program, trees: range, words: Array, totals: Array) -> None:
    """A word holds four cells' leaves, so the totals come out shuffled; see ``_position``."""
    for word in range(0, GROUP // 4, PAGE):
        sum0 = sum1 = sum2 = sum3 = splat(program.leaf_values.dtype.type(0), PAGE)
        for tree in trees:
            first = program.leaf_starts[np.uintp(tree)]
            leaf0 = load(words, (tree - trees.start) * (GROUP // 4) + word, PAGE)
            leaf1, leaf2, leaf3 = leaf0 >> 8, leaf0 >> 16, leaf0 >> 24
            table = load(program.leaf_values, first, PAGE)
            a, b = lookup(table, leaf0), lookup(table, leaf1)
            c, d = lookup(table, leaf2), lookup(table, leaf3)
            page = PAGE
            while first + page < program.leaf_starts[np.uintp(tree + 1)]:
                table = load(program.leaf_values, first + page, PAGE)
                a, b = _next_page(table, leaf0, page, a), _next_page(table, leaf1, page, b)
                c, d = _next_page(table, leaf2, page, c), _next_page(table, leaf3, page, d)
                page += PAGE
            sum0, sum1, sum2, sum3 = sum0 + a, sum1 + b, sum2 + c, sum3 + d
        _add_to(totals, 4 * word, sum0, program.unit)
        _add_to(totals, 4 * word + PAGE, sum1, program.unit)
        _add_to(totals, 4 * word + 2 * PAGE, sum2, program.unit)
        _add_to(totals, 4 * word + 3 * PAGE, sum3, program.unit)


@inline
def _position(cell: int) -> np.uintp:
    within = np.uintp(cell) % np.uintp(4 * PAGE)
    return np.uintp(cell) - within + within % np.uintp(4) * np.uintp(PAGE) + within // np.uintp(4)


@kernel
def sum_trees(
    tile: Array,
    rows: ByteRows,
    program: Program,
    skips_from: int,
    offset: float,
    out: Array,
    is_done: Array,
) -> None:
    """Fill a row of ``out`` from each run of trees, except in the patches that are done.

    Trees with fewer splits than ``skips_from`` are not searched for branches that no cell takes.
    """
    outputs, width = out.shape
    byte_rows = _aligned(rows.row_starts[-1] * GROUP).view(np.int8)
    bits = _aligned(rows.most_planes * GROUP)
    leaf_bytes = _aligned(BATCH * GROUP * program.leaf_numbers.itemsize)
    leaves, words = leaf_bytes.view(program.leaf_numbers.dtype), leaf_bytes.view(np.uint32)
    ranks, totals = _aligned(4 * GROUP).view(np.uint32), _aligned(8 * GROUP).view(np.float64)
    run = (len(program.split_starts) - 1) // outputs
    for start in range(0, width, GROUP):
        if is_done[start // PATCH]:
            continue
        _fill_rows(tile, start, rows, ranks, bits, byte_rows)
        for output in range(outputs):
            totals[:GROUP] = offset
            for first in range(output * run, (output + 1) * run, BATCH):
                trees = range(first, min(first + BATCH, (output + 1) * run))
                for tree in trees:
                    at = (tree - first) * GROUP
                    _find_leaves(program, tree, skips_from, byte_rows, leaves, at)
                if HAS_LOOKUP:  # noqa: SIM102 - alone, it keeps the branch from being compiled
                    if program.in_registers:
                        _add_from_registers(program, trees, words, totals)
                        continue
                _add_from_memory(program, trees, leaves, totals)
            own = out[output, start : start + GROUP]
            for cell in range(len(own)):
                own[cell] = totals[_position(cell) if program.in_registers else np.uintp(cell)]
