"""Means over discs, at a cost in proportion to their radius.

A disc cuts a *span* out of each row near it, and a span's sum is the difference of two running
sums. Neighbours mostly have the same span, moved along by one, so they are added as a run.

Each row is taken as a ring, whose ends may or may not lie near each other on the ground. That
covers the antimeridian and the poles. Columns count on around the ring, beyond its length.
"""

from typing import TypeAlias

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.jit import inline, kernel
from xsdm.scorers.tiles import LARGEST_VALUE

Point: TypeAlias = tuple[float, float, float]
Ring: TypeAlias = tuple[Array, Point]
"""The places of a row's cells on the globe, and their scales."""
Span: TypeAlias = tuple[int, int, int]
"""The column nearest to the disc's centre, the first one within the disc, and their number."""


@inline
def _point(ring: Ring, column: int) -> Point:
    places, scales = ring
    if not 0 <= column < len(places):
        column %= len(places)
    at = np.uintp(column)
    return places[at, 0] * scales[0], places[at, 1] * scales[1], places[at, 2] * scales[2]


@inline
def _squared_chord(ring: Ring, column: int, centre: Point) -> float:
    x, y, z = _point(ring, column)
    return (x - centre[0]) ** 2 + (y - centre[1]) ** 2 + (z - centre[2]) ** 2


@inline
def _extreme(ring: Ring, column: int, centre: Point, sign: float) -> tuple[int, float]:
    """Walk to the nearest column, or with a negative sign to the farthest."""
    best = sign * _squared_chord(ring, column, centre)
    for step in (1, -1):
        while True:
            beside = sign * _squared_chord(ring, column + step, centre)
            if not beside < best:
                break
            best = beside
            column += step
    return column, sign * best


@inline
def _find_span(ring: Ring, centre: Point, limit: float, known: Span, shift: int) -> Span:
    """The span around a centre, found from that of the cell ``shift`` columns before."""
    size = len(ring[0])
    guess = known[0] + shift
    nearest, distance = _extreme(ring, guess, centre, 1.0)
    if not distance <= limit:
        return nearest, nearest, 0
    first = min(known[1] + shift, nearest)
    last = max(known[1] + known[2] - 1 + shift, nearest)
    drift = shift + abs(nearest - guess)
    if last - first + 1 >= max(size - 2 * drift, size // 3):
        # Little of the ring was left out, so the guess may have passed over that part.
        farthest, distance = _extreme(ring, last, centre, -1.0)
        farthest = nearest + 1 + (farthest - nearest - 1) % size
        if distance <= limit:
            return nearest, farthest + 1 - size, size
        first = max(first, farthest + 1 - size)
        last = min(last, farthest - 1)
    while first < nearest and _squared_chord(ring, first, centre) > limit:
        first += 1
    while last > nearest and _squared_chord(ring, last, centre) > limit:
        last -= 1
    while last - first + 1 < size and _squared_chord(ring, first - 1, centre) <= limit:
        first -= 1
    while last - first + 1 < size and _squared_chord(ring, last + 1, centre) <= limit:
        last += 1
    return nearest, first, last - first + 1


@inline
def _add_run(running: Array, size: int, span: Span, totals: Array, start: int, stop: int) -> None:
    """Add a span's sums to the column ``start``, and those of the spans after it up to ``stop``."""
    _, first, count = span
    while start < stop:
        low = first if 0 <= first < size else first % size
        is_around = low + count > size
        high = low + count - size if is_around else low + count
        length = min(stop - start, size - low, size + 1 - high)
        for plane in range(len(totals)):
            whole = running[plane, size] if is_around else 0.0
            # Unsigned indices need no test for a negative one, which lets the loop use SIMD.
            for k in range(length):
                inside = running[plane, np.uintp(high + k)] - running[plane, np.uintp(low + k)]
                totals[plane, np.uintp(start + k)] += inside + whole
        start += length
        first += length


@inline
def _is_steady(span: Span, ahead: Span, step: int, size: int) -> bool:
    """Whether the spans between two that are ``step`` columns apart are like them."""
    _, first, count = span
    if ahead[1] != first + step or ahead[2] != count:
        return False
    # The ends of a row may cut a span short, so that it is like the other only by chance.
    return min((-first) % size, (-first - count) % size) > step


@inline
def _as_guess(span: Span, size: int) -> Span:
    """Another row's span, cut so that it neither passes this row's ends nor fills half of it."""
    nearest = min(max(span[0], 0), size - 1)
    first = max(nearest - min(span[0] - span[1], size // 4), 0)
    stop = min(nearest + min(span[1] + span[2] - span[0], size // 4), size)
    return nearest, first, stop - first


@kernel
def _add_row(
    ring: Ring, running: Array, centres: Ring, guess: Span, limit: float, steady: int, totals: Array
) -> Span:
    """Add one row's part of the disc of each centre. Returns the first span, as the next guess."""
    last = len(centres[0]) - 1
    opening = _find_span(ring, _point(centres, 0), limit, _as_guess(guess, len(ring[0])), 0)
    span = opening
    column = 0
    step = steady
    while column < last:
        step = min(step, last - column)
        ahead = _find_span(ring, _point(centres, column + step), limit, span, step)
        is_same = _is_steady(span, ahead, step, len(ring[0]))
        if is_same or step == 1:
            if span[2]:
                _add_run(running, len(ring[0]), span, totals, column, column + step)
            column += step
            span = ahead
        step = min(2 * step, steady) if is_same else max(step // 2, 1)
    _add_run(running, len(ring[0]), span, totals, last, last + 1)
    return opening


@inline
def _accumulate(values: Array, areas: Array, first: int, classes: Array, running: Array) -> None:
    """Running sums of the valid area, and of the value or of each class over that area."""
    for plane in range(len(running)):
        total = 0.0
        for k in range(len(values)):
            value = np.float64(values[k])
            area = areas[np.uintp(min(first + k, len(areas) - 1))]
            if plane == 0:
                term = area
            elif len(classes):
                term = area if value == classes[plane - 1] else 0.0
            else:
                term = area * value
            total += term if abs(value) < LARGEST_VALUE else 0.0
            running[plane, k + 1] = total


@kernel
def _ring(places: Array, scales: Array, row: int, start: int, stop: int) -> Ring:
    own = places[min(row, len(places) - 1), start:stop]
    return own, (scales[row, 0], scales[row, 1], scales[row, 2])


@kernel
def disc_means(
    values: Array,
    classes: Array,
    ground: tuple[Array, Array, Array, Array],
    chord_km: float,
    reach: int,
    steady: int,
    corner: tuple[int, int],
    out: Array,
) -> None:
    """Fill ``out``, whose first cell is at ``corner`` of the values, with means or with shares.

    No disc goes further than ``reach`` rows. ``ground`` and ``steady`` are as in ``Discs``.
    """
    places, scales, areas, ends = ground
    top, left = corner
    planes, height, width = out.shape
    kept = min(2 * reach + 1, len(values))
    running = np.zeros((kept, planes + 1, values.shape[1] + 1))
    totals = np.empty((planes + 1, width))
    summed = 0
    out[:] = np.nan
    for row in range(top, top + height):
        start, stop = _wanted(values[row], places[min(row, len(places) - 1)], left, left + width)
        if start == stop:
            continue
        centres = _ring(places, scales, row, start, stop)
        totals[:] = 0
        nearby = start - ends[row, 0]
        guess = (nearby, nearby, 0)
        for other in range(max(row - reach, 0), min(row + reach + 1, len(values))):
            first, end = ends[other]
            if first == end:
                continue
            sums = running[other % kept]
            if other >= summed:
                _accumulate(values[other, first:end], areas[other], first, classes, sums)
                summed = other + 1
            ring = _ring(places, scales, other, first, end)
            guess = _add_row(ring, sums, centres, guess, chord_km**2, steady, totals)
        for plane in range(planes):
            for k in range(stop - start):
                if abs(values[row, start + k]) < LARGEST_VALUE:
                    out[plane, row - top, start - left + k] = totals[plane + 1, k] / totals[0, k]


@inline
def _wanted(values: Array, places: Array, start: int, stop: int) -> tuple[int, int]:
    """Narrow a range of columns to those from the first valid cell on the globe to the last."""
    while start < stop and not abs(values[start] + places[start, 0]) < LARGEST_VALUE:
        start += 1
    while start < stop and not abs(values[stop - 1] + places[stop - 1, 0]) < LARGEST_VALUE:
        stop -= 1
    return start, stop
