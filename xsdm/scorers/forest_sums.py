"""From the leaves that the sets of a patch have reached to each cell's total.

Leaves that are whole numbers of a quantum give the same sum in any order, which saves most of the
work. Others are added in the order and the precision of ``forest_kernel``. A last bit can matter:
many cells share a forest's score, and a threshold or an ensemble's scale may break just there.
"""

import math
from typing import NamedTuple

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.buffers import new_tile
from xsdm.scorers.forest_kernel import BATCH
from xsdm.scorers.jit import inline
from xsdm.scorers.lanes import CELLS, convert, load, multiply_add, splat, store
from xsdm.scorers.patches import PATCH

SET_BYTES = PATCH // 8
_BITS = np.arange(256)[:, None] >> np.arange(8) & 1
_DOUBLE_BITS = _BITS.astype(np.float64)
_SINGLE_BITS = _BITS.astype(np.float32)
MASKS = -_BITS.astype(np.int32)
"""For each byte, eight words that are all ones or all zeros."""
_SINGLES = 2 * CELLS  # Summed at a time.


class Ordered(NamedTuple):
    """Working memory for a sum in the order of the trees."""

    in_batches: bool
    """Whether the other kernel sums batches of trees in float32."""
    places: Array
    """Per tree: where its leaves' values go in ``amounts``, and their sets in ``owners``."""
    batch_ends: Array
    amounts: Array
    owners: Array
    spread_out: Array
    """Part of each set, as float32 zeros and ones."""
    batch_sums: Array

    @classmethod
    def of(cls, trees: int, leaves: int, sets: int, *, in_batches: bool) -> "Ordered":
        batches = math.ceil(trees / BATCH)
        return cls(
            in_batches=in_batches,
            places=new_tile(1, trees)[0].view(np.uint64),
            batch_ends=np.empty(batches, np.int64),
            amounts=new_tile(1, leaves)[0].view(np.float32),
            owners=new_tile(1, leaves)[0].view(np.uint64),
            spread_out=new_tile(sets if in_batches else 0, _SINGLES // 2).view(np.float32),
            batch_sums=new_tile(batches, _SINGLES // 2).view(np.float32),
        )


@inline
def sum_quanta(
    quanta: Array, parents: Array, bits: Array, quantum: float, offset: float, out: Array
) -> None:
    """Give each cell the quanta of all its sets, which after the first come in pairs.

    A pair's left set is its parent less its right set, so only right sets are spread out.
    """
    for left in range(len(quanta) - 2, 0, -2):
        quanta[parents[np.uintp(left)]] += quanta[np.uintp(left)]
        quanta[np.uintp(left + 1)] -= quanta[np.uintp(left)]
    for word in range(len(out) // CELLS):
        a = b = c = d = splat(quanta[0], 8)
        for right in range(2, len(quanta), 2):
            at, amount = right * SET_BYTES + 4 * word, quanta[np.uintp(right)]
            a = a + (load(MASKS, 8 * bits[np.uintp(at)], 8) & amount)
            b = b + (load(MASKS, 8 * bits[np.uintp(at + 1)], 8) & amount)
            c = c + (load(MASKS, 8 * bits[np.uintp(at + 2)], 8) & amount)
            d = d + (load(MASKS, 8 * bits[np.uintp(at + 3)], 8) & amount)
        store(out, word * CELLS, convert(a, np.float64) * quantum + offset)
        store(out, word * CELLS + 8, convert(b, np.float64) * quantum + offset)
        store(out, word * CELLS + 16, convert(c, np.float64) * quantum + offset)
        store(out, word * CELLS + 24, convert(d, np.float64) * quantum + offset)


# Both ordered sums give every cell every leaf's value, times 1 if it is in the leaf's set, or 0.
@inline
def sum_doubles(leaves: np.intp, bits: Array, offset: float, room: Ordered, out: Array) -> None:
    for word in range(len(out) // CELLS):
        a = b = c = d = splat(offset, 8)
        for k in range(leaves):
            at, amount = np.intp(room.owners[k]) * SET_BYTES + 4 * word, room.amounts[k]
            a = multiply_add(load(_DOUBLE_BITS, 8 * bits[np.uintp(at)], 8), amount, a)
            b = multiply_add(load(_DOUBLE_BITS, 8 * bits[np.uintp(at + 1)], 8), amount, b)
            c = multiply_add(load(_DOUBLE_BITS, 8 * bits[np.uintp(at + 2)], 8), amount, c)
            d = multiply_add(load(_DOUBLE_BITS, 8 * bits[np.uintp(at + 3)], 8), amount, d)
        store(out, word * CELLS, a)
        store(out, word * CELLS + 8, b)
        store(out, word * CELLS + 16, c)
        store(out, word * CELLS + 24, d)


@inline
def sum_batches(leaves: np.intp, bits: Array, offset: float, room: Ordered, out: Array) -> None:
    for cell in range(0, len(out), _SINGLES):
        for own in range(len(bits) // SET_BYTES):
            for byte in range(_SINGLES // 8):
                eight = bits[np.uintp((own * PATCH + cell) // 8 + byte)]
                store(room.spread_out, own * _SINGLES + 8 * byte, load(_SINGLE_BITS, 8 * eight, 8))
        sums, batch = splat(np.float32(0), _SINGLES), 0
        end = room.batch_ends[0]
        for k in range(leaves):  # One loop: the compiler would unroll an inner one, to no good.
            if k == end:
                store(room.batch_sums, batch * _SINGLES, sums)
                sums, batch = splat(np.float32(0), _SINGLES), batch + 1
                end = room.batch_ends[np.uintp(batch)]
            is_in = load(room.spread_out, room.owners[k] * np.uint64(_SINGLES), _SINGLES)
            sums = multiply_add(is_in, room.amounts[k], sums)
        store(room.batch_sums, batch * _SINGLES, sums)
        for part in range(0, min(_SINGLES, len(out) - cell), CELLS):
            total = splat(offset, CELLS)
            for batch in range(len(room.batch_ends)):
                sums32 = load(room.batch_sums, batch * _SINGLES + part, CELLS)
                total = total + convert(sums32, np.float64)
            store(out, cell + part, total)
