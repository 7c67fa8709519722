"""The least city-block distance on rough ground, where no point can be ruled out beforehand.

A scan of all points in 16 bits leaves one or two candidates, whose distances are then exact.
Since ``|x - p| = 2 max(x, p) - x - p``, the scan takes two operations for each axis of a point.
"""

from typing import NamedTuple

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.base import doubles
from xsdm.scorers.jit import inline, kernel
from xsdm.scorers.lanes import (
    CELLS,
    absolute,
    convert,
    load,
    lowest,
    lowest_bit,
    maximum,
    minimum,
    repeat_word,
    splat,
    store,
    to_bits,
)
from xsdm.scorers.patches import PATCH

_POINTS = 2 * CELLS  # Taken at a time.
_STEPS = 60_000  # Along all the axes together. With what rounding adds, a sum fits 16 bits.
_MOST_AXES = 1000
_WORST = 2**16 - 1
_SLACK = 1e-9  # Far above the rounding of an exact distance.


class Coarse(NamedTuple):
    """Points in whole steps from the lowest corner of their box."""

    points: Array
    """Exact, with copies of the last one up to a whole group."""
    low: Array
    high: Array
    steps_per_unit: float
    steps: Array
    """By group, axis and point."""
    starts: Array
    """Where each point's sum starts: at minus half its steps, modulo 2¹⁶, plus enough that
    rounding takes no sum below zero."""

    @classmethod
    def of(cls, points: Array) -> "Coarse | None":
        """None if the points have no box that can be divided."""
        count, axes = points.shape
        padded = doubles(np.pad(points, [(0, -count % _POINTS), (0, 0)], "edge"))
        low = padded.min(axis=0)
        high = padded.max(axis=0)
        size = float((high - low).sum())
        if axes > _MOST_AXES or not 1e-100 < size < 1e100:
            return None
        exact = (padded - low) * (_STEPS / size)
        steps = np.rint(exact).astype(np.uint16).reshape(-1, _POINTS, axes).transpose(0, 2, 1)
        starts = axes - np.rint(exact.sum(axis=1) / 2).astype(np.int32)
        starts[count:] += axes * 2 + 4  # Beyond the margin, so that copies are not candidates.
        return cls(padded, low, high, _STEPS / size, steps.copy(), starts.astype(np.uint16))


@inline
def _to_steps(tile: Array, cell: int, coarse: Coarse, words: Array, margins: Array) -> None:
    """Each cell's steps, twice in a word; and how far rounding can put its winner behind.

    Beyond the box, a cell is further from all points alike.
    """
    axes = len(coarse.low)
    beyond = splat(0.0, CELLS)
    for axis in range(axes):
        x = load(tile, axis * tile.shape[1] + cell, CELLS)
        inside = minimum(maximum(x, coarse.low[axis]), coarse.high[axis])
        beyond = beyond + absolute(x - inside)
        steps = convert((inside - coarse.low[axis]) * coarse.steps_per_unit + 0.5, np.int32)
        store(words, axis * CELLS, steps * 0x10001)
    margin = beyond * (coarse.steps_per_unit * _SLACK) + (axes + 2.0)
    store(margins, 0, convert(minimum(margin, _WORST), np.int32))


@inline
def _scan_points(words: Array, coarse: Coarse, sums: Array) -> np.intp:
    """Half of each point's distance, give or take what all share. Returns the least."""
    axes = len(coarse.low)
    least = splat(np.uint16(_WORST), CELLS)
    for first in range(0, len(sums), _POINTS):
        total = load(coarse.starts, first, _POINTS)
        for axis in range(axes):
            x = repeat_word(words[np.uintp(axis * CELLS)], sums, _POINTS)
            total = total + maximum(load(coarse.steps, first * axes + axis * _POINTS, _POINTS), x)
        store(sums, first, total)
        least = minimum(minimum(load(sums, first, CELLS), load(sums, first + CELLS, CELLS)), least)
    return np.intp(lowest(least))


@inline
def _list_candidates(sums: Array, limit: int, out: Array) -> np.intp:
    count = np.intp(0)
    for first in range(0, len(sums), _POINTS):
        are_far = np.uint64(to_bits(load(sums, first, CELLS) > limit))
        are_far |= np.uint64(to_bits(load(sums, first + CELLS, CELLS) > limit)) << np.uint64(CELLS)
        are_near = ~are_far
        while True:  # The first is listed without a test, which the processor could not guess.
            out[np.uintp(count)] = first + np.intp(lowest_bit(are_near | np.uint64(1 << 63)))
            count += are_near > 0
            are_near &= are_near - np.uint64(1)
            if not are_near:
                break
    return count


@kernel
def scan(tile: Array, coarse: Coarse, out: Array, is_done: Array) -> None:
    """Fill ``out``, except in the patches that are done."""
    axes = len(coarse.low)
    words, margins = np.empty(axes * CELLS, np.int32), np.empty(CELLS, np.int32)
    sums = np.empty(len(coarse.points), np.uint16)
    candidates = np.empty(len(sums) + 1, np.int32)
    for first in range(0, tile.shape[1], CELLS):
        if is_done[first // PATCH]:
            continue
        _to_steps(tile, first, coarse, words, margins)
        for own in range(CELLS):
            limit = min(_scan_points(words[own:], coarse, sums) + margins[own], _WORST)
            cell, best = np.uintp(first + own), np.inf
            for k in range(_list_candidates(sums, limit, candidates)):
                point, distance = np.uintp(candidates[k]), 0.0
                for axis in range(axes):  # In the order of the other kernels, for the same bits.
                    distance += abs(tile[axis, cell] - coarse.points[point, axis])
                best = min(distance, best)
            out[0, cell] = best
