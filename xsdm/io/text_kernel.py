"""Splits the long, regular files of data providers, several times faster than Arrow does.

It takes only blocks without quotes whose rows are all of one length. Most cells repeat an earlier
one of their column, and those are numbered where they lie, without being copied.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numba import types

from xsdm.arrays import Array
from xsdm.io.tables import Cells
from xsdm.scorers.jit import inline, intrinsic, kernel
from xsdm.scorers.lanes import Native, load, lowest_bit, store, to_bits

_STEP = 32  # Bytes taken at a time. Buffers are longer by as much, so that no step leaves them.
_USUAL_CELLS = 6  # In a step.
_LINE_FEED = 10
_ROWS_IN_CACHE = 128
_SLOT_BITS = 11
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_FIRST_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)


@intrinsic
def _as_word(typing: Native, eight_bytes: Native) -> Native:
    def emit(context: Native, builder: Native, signature: Native, args: Native) -> Native:
        return builder.bitcast(args[0], context.get_value_type(types.uint64))

    return types.uint64(eight_bytes), emit


@kernel
def _find_starts(text: Array, separator: int, width: int, starts: Array) -> int:
    """List where each cell starts. Returns the number of rows; 0 if they are uneven."""
    starts[0] = 0
    cells = rows = 0
    for at in range(0, len(text) - _STEP, _STEP):
        step = load(text, at, _STEP)
        line_ends = np.int64(to_bits(step == _LINE_FEED))
        ends = line_ends | np.int64(to_bits(step == separator))
        while ends:
            for _ in range(_USUAL_CELLS):  # A fixed count, so that the processor need not guess.
                starts[np.uintp(cells + 1)] = at + lowest_bit(ends | 1 << _STEP) + 1
                cells += ends != 0
                ends &= ends - 1
        while line_ends:
            rows += 1
            if rows * width > cells or starts[rows * width] != at + lowest_bit(line_ends) + 1:
                return 0
            line_ends &= line_ends - 1
    return rows


@inline
def _slot(text: Array, start: int, length: int) -> np.uint64:
    """A hash of a cell's length, and of its first and last eight bytes."""
    beyond = (length - 8) * (length > 8)
    head = _as_word(load(text, start, 8))
    tail = _as_word(load(text, start + beyond, 8))
    mixed = (head + np.uint64(3) * tail) & _FIRST_BYTES[np.uintp(length - beyond)]
    return (mixed + np.uint64(length)) * _MIXER >> np.uint64(64 - _SLOT_BITS)


@inline
def _first_difference(text: Array, start: int, other: int) -> int:
    are_equal = to_bits(load(text, start, _STEP) == load(text, other, _STEP))
    return lowest_bit(~np.int64(are_equal))


@inline
def _are_same(text: Array, start: int, other: int, length: int) -> bool:
    """The separator after the cell is compared too, so that the lengths are the same."""
    while length >= _STEP:
        if _first_difference(text, start, other) < _STEP:
            return False
        start += _STEP
        other += _STEP
        length -= _STEP
    return _first_difference(text, start, other) > length


@inline
def _number_column(
    text: Array, starts: Array, cells: range, slots: Array, codes: Array, kept: Array
) -> None:
    """Give each cell the code of an equal one that is kept, or else keep it.

    A slot remembers only its latest value, so a value may be kept more than once.
    """
    for row, cell in enumerate(cells):
        start = np.intp(starts[np.uintp(cell)])
        length = np.intp(starts[np.uintp(cell + 1)]) - start - 1
        slot = _slot(text, start, length)
        other = np.intp(slots[slot, 0])
        if not (other and _are_same(text, start, other, length)):
            slots[slot, 0] = start
            slots[slot, 1] = kept[0]
            kept[0] += 1
            kept[kept[0]] = cell
        codes[np.uintp(row)] = slots[slot, 1]


@kernel
def _choose_kept(text: Array, starts: Array, repeats: Array, codes: Array, kept: Array) -> None:
    """List in each row of ``kept`` a count, and so many cells of that column."""
    width, rows = codes.shape
    slots = np.zeros((width, 2**_SLOT_BITS, 2), np.uint32)  # A cell's start, and its code.
    for first in range(0, rows, _ROWS_IN_CACHE):
        end = min(first + _ROWS_IN_CACHE, rows)
        for column in range(width):
            if repeats[column]:
                cells = range(first * width + column, end * width, width)
                own = codes[column, first:]
                _number_column(text, starts, cells, slots[column], own, kept[column])
            else:
                kept[column, 0] = end
                for row in range(first, end):
                    kept[column, row + 1] = row * width + column


@kernel
def _copy_kept(text: Array, starts: Array, kept: Array, offsets: Array, data: Array) -> None:
    """Lay the kept cells end to end, column after column, as Arrow holds text."""
    entry = size = offsets[0] = np.intp(0)
    for column in range(len(kept)):
        for cell in kept[column, 1 : kept[column, 0] + 1]:
            start = np.intp(starts[cell])
            length = np.intp(starts[cell + 1]) - start - 1
            for done in range(0, length, _STEP):
                store(data, size + done, load(text, start + done, _STEP))
            entry += 1
            size += length
            offsets[np.uintp(entry)] = size


def split_even(block: bytes, separator: str, repeats: Sequence[bool]) -> list[Cells] | None:
    """The block's columns, with codes for those that repeat; None if its rows are uneven."""
    width = len(repeats)
    text = _empty(len(block) + _STEP, np.uint8)
    text[: len(block)] = np.frombuffer(block, np.uint8)
    text[len(block) :] = ord(separator) ^ 128  # Neither a separator nor a line feed.
    starts = _empty(len(text), np.uint32)
    rows = _find_starts(text, ord(separator), width, starts)
    if not rows:
        return None

    codes = _empty(width * rows, np.uint32).reshape(width, rows)
    kept = _empty(width * (rows + 1), np.uint32).reshape(width, rows + 1)
    kept[:, 0] = 0
    _choose_kept(text, starts, np.array(repeats), codes, kept)

    counts = kept[:, 0].tolist()
    offsets = _empty(sum(counts) + 1, np.int32)
    data = _empty(len(text), np.uint8)
    _copy_kept(text, starts, kept, offsets, data)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    entries = pa.Array.from_buffers(pa.binary(), sum(counts), buffers)
    columns = []
    for column, count in enumerate(counts):
        own = pa.concat_arrays([entries.slice(0, count)])  # A copy, so that the buffers are freed.
        entries = entries.slice(count)
        columns.append(Cells.coded(own, codes[column]) if repeats[column] else Cells(own))
    return columns


def _empty(size: int, dtype: type[np.generic]) -> Array:
    """From Arrow's pool, which uses freed memory again and so saves the page faults."""
    return np.frombuffer(pa.allocate_buffer(size * np.dtype(dtype).itemsize), dtype)
