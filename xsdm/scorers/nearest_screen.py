"""The nearest of many points where no tree helps: scattered cells, in many dimensions.

A scan in single precision, at a quarter of the cost, finds the few leaves that may hold the nearest
point. Only those are measured exactly, so the result has the same bits as that of any other search.
"""

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.jit import inline, kernel
from xsdm.scorers.lanes import (
    CELLS,
    Lanes,
    load,
    lowest,
    lowest_bit,
    minimum,
    multiply_add,
    splat,
    store,
    to_bits,
)
from xsdm.scorers.patches import PATCH

_LEAF = 16  # As in the tree of ``nearest``.
_ROUNDING = 2.0**-21  # Eight times that of one step in single precision.
_UNDERFLOW = 1e-30


def screen_tables(points: Array) -> tuple[Array, Array]:
    """The points' centre, and for each point p about it: -2p, and then its squared length."""
    centre = points.mean(axis=0)
    centred = points - centre
    with np.errstate(over="ignore"):
        terms = np.column_stack([-2 * centred, (centred**2).sum(axis=1)]).astype(np.float32)
    return centre, np.ascontiguousarray(terms)


@inline
def _rough_least(cells: Array, terms: Array, leaf: int) -> Lanes:
    """The least squared distance to a leaf's points, less the cell's own squared length."""
    dimensions = len(cells)
    least = splat(np.float32(np.inf), CELLS)
    for k in range(leaf * _LEAF, (leaf + 1) * _LEAF, 2):  # Two at once share each load.
        first = splat(terms[np.uintp(k), np.uintp(dimensions)], CELLS)
        second = splat(terms[np.uintp(k + 1), np.uintp(dimensions)], CELLS)
        for d in range(dimensions):
            x = load(cells, d * CELLS, CELLS)
            first = multiply_add(x, terms[np.uintp(k), np.uintp(d)], first)
            second = multiply_add(x, terms[np.uintp(k + 1), np.uintp(d)], second)
        least = minimum(minimum(first, second), least)
    return least


@inline
def _exact_least(tile: Array, cell: int, leaves: Array, leaf: int) -> float:
    dimensions = leaves.shape[1]
    distance = splat(0.0, _LEAF)
    for d in range(dimensions):
        gap = load(leaves, (leaf * dimensions + d) * _LEAF, _LEAF) - tile[d, np.uintp(cell)]
        distance = multiply_add(gap, gap, distance)
    return lowest(distance)


@kernel
def screen(
    tile: Array, leaves: Array, centre: Array, terms: Array, out: Array, is_done: Array
) -> None:
    """The least squared distance, for the patches that are not done."""
    width, dimensions = tile.shape[1], len(centre)
    cells = np.empty((dimensions, CELLS), np.float32)
    rough = np.empty((len(leaves), CELLS), np.float32)
    size = np.empty(CELLS, np.float32)
    longest = np.float64(terms[:, dimensions].max())
    for start in range(0, width, CELLS):
        if is_done[start // PATCH]:
            continue
        size[:] = 2 * longest + _UNDERFLOW
        for d in range(dimensions):
            for lane in range(CELLS):
                x = np.float32(tile[d, np.uintp(start + lane)] - centre[d])
                cells[d, lane] = x
                size[lane] += x * x
        best = splat(np.float32(np.inf), CELLS)
        for leaf in range(len(leaves)):
            least = _rough_least(cells, terms, leaf)
            store(rough, leaf * CELLS, least)
            best = minimum(least, best)
        # Where single precision overflows, this is no finite number, and rules nothing out.
        limit = best + load(size, 0, CELLS) * np.float32((dimensions + 3) * _ROUNDING)
        store(out, start, splat(np.inf, CELLS))
        for leaf in range(len(leaves)):
            lanes = np.uint32(~to_bits(load(rough, leaf * CELLS, CELLS) > limit))
            while lanes:
                cell = start + np.intp(lowest_bit(lanes))
                out[0, cell] = min(out[0, cell], _exact_least(tile, cell, leaves, leaf))
                lanes = np.uint32(lanes & (lanes - 1))
