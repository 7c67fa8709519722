"""The distance to the nearest of many points: Domain, Mahalanobis and novelty.

The range of a patch's cells first rules out every point that another beats throughout that range,
which on a smooth raster leaves a handful. Where it leaves many, groups of cells walk a k-d tree
together; on noise that is no worse than a vectorised full scan. City-block distances to few points
are scanned in 16 bits instead.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.base import Scorer, check_rows, doubles
from xsdm.scorers.buffers import new_tile
from xsdm.scorers.jit import inline, kernel
from xsdm.scorers.lanes import (
    CELLS,
    Lanes,
    absolute,
    any_lane,
    load,
    lowest,
    maximum,
    minimum,
    multiply_add,
    splat,
    store,
)
from xsdm.scorers.nearest_scan import Coarse, scan
from xsdm.scorers.nearest_screen import screen, screen_tables
from xsdm.scorers.patches import PATCH, none_done, value_range

_LEAF = 16  # Points in a leaf of the tree, which the search for candidates takes as lanes.
_MOST_CANDIDATES = 128
_MOST_SCANNED = 2048
_SLACK = 1e-9  # Far above the rounding of a distance, so that no winner is ruled out.


@inline
def _add_gap(total: Lanes, gap: Lanes, squared: bool) -> Lanes:
    return multiply_add(gap, gap, total) if squared else total + absolute(gap)


@inline
def _distance(tile: Array, cell: int, points: Array, k: int, squared: bool) -> Lanes:
    distance = splat(0.0, CELLS)
    for d in range(points.shape[1]):
        gap = load(tile, d * tile.shape[1] + cell, CELLS) - points[np.uintp(k), d]
        distance = _add_gap(distance, gap, squared)
    return distance


@inline
def _bound_leaves(box: Array, leaf_boxes: Array, squared: bool, bounds: Array) -> None:
    """For each leaf, a distance that none of its points is within, from anywhere in the box."""
    dimensions = box.shape[1]
    for group in range(len(leaf_boxes)):
        bound = splat(0.0, _LEAF)
        for d in range(dimensions):
            at = (group * dimensions + d) * 2 * _LEAF
            above = load(leaf_boxes, at, _LEAF) - box[1, d]
            below = box[0, d] - load(leaf_boxes, at + _LEAF, _LEAF)
            bound = _add_gap(bound, maximum(maximum(above, below), 0.0), squared)
        store(bounds, group * _LEAF, bound)


@inline
def _nearest_to_middle(
    box: Array, leaves: Array, bounds: Array, likely: int, squared: bool, lanes: Array
) -> int:
    """Starting at the ``likely`` leaf rules most others out at once."""
    dimensions = box.shape[1]
    best, found = np.inf, 0
    for turn in range(-1, len(leaves)):
        leaf = likely if turn < 0 else turn
        if bounds[leaf] >= best:
            continue
        distance = splat(0.0, _LEAF)
        for d in range(dimensions):
            gap = load(leaves, (leaf * dimensions + d) * _LEAF, _LEAF) - box[2, d]
            distance = _add_gap(distance, gap, squared)
        if any_lane(distance < best):
            best = lowest(distance)
            store(lanes, 0, distance)
            for lane in range(_LEAF - 1, -1, -1):  # The first, since the last leaf is padded.
                if lanes[lane] == best:
                    found = leaf * _LEAF + lane
    return found


@inline
def _rivals(
    box: Array, leaves: Array, bounds: Array, holder: Array, squared: bool, lanes: Array, out: Array
) -> int:
    """List the points that are as near as ``holder`` somewhere in the box; -1 if too many.

    Along each axis, the difference between two points' distances is least at an end of the box.
    """
    dimensions = box.shape[1]
    reach = 0.0
    for d in range(dimensions):
        for end in range(2):
            gap = box[end, d] - holder[d]
            box[3 + end, d] = gap * gap if squared else abs(gap)
        reach += max(box[3, d], box[4, d])
    count = 0
    for leaf in range(len(leaves)):
        if bounds[leaf] > reach * (1 + _SLACK):
            continue
        lag = splat(0.0, _LEAF)
        for d in range(dimensions):
            points = load(leaves, (leaf * dimensions + d) * _LEAF, _LEAF)
            at_low = _add_gap(splat(-box[3, d], _LEAF), points - box[0, d], squared)
            at_high = _add_gap(splat(-box[4, d], _LEAF), points - box[1, d], squared)
            lag = lag + minimum(at_low, at_high)
        if lowest(lag) > reach * _SLACK:
            continue
        if count + _LEAF > len(out):
            return -1
        store(lanes, 0, lag)
        for lane in range(_LEAF):
            out[count] = leaf * _LEAF + lane
            count += lanes[lane] <= reach * _SLACK
    return count


@kernel
def _among_rivals(
    tile: Array,
    points: Array,
    leaves: Array,
    leaf_boxes: Array,
    squared: bool,
    out: Array,
    is_done: Array,
) -> None:
    """Search the patches that have few candidates, and mark those as done."""
    width, dimensions = tile.shape[1], points.shape[1]
    # Per axis: the patch's ends and middle, then the ends' distances from the nearest point.
    box = np.empty((5, dimensions))
    bounds, lanes = np.empty(len(leaf_boxes) * _LEAF), np.empty(_LEAF)
    candidates = np.empty(_MOST_CANDIDATES, np.intp)
    holder = 0
    for start in range(0, width, PATCH):
        for d in range(dimensions):
            box[0, d], box[1, d] = value_range(tile, d, start)
            box[2, d] = (box[0, d] + box[1, d]) / 2
        _bound_leaves(box, leaf_boxes, squared, bounds)
        holder = _nearest_to_middle(box, leaves, bounds, holder // _LEAF, squared, lanes)
        count = _rivals(box, leaves, bounds, points[holder], squared, lanes, candidates)
        if count <= 0:
            continue
        for cell in range(start, min(start + PATCH, width), CELLS):
            best = splat(np.inf, CELLS)
            for k in range(count):
                best = minimum(_distance(tile, cell, points, candidates[k], squared), best)
            store(out, cell, best)
        is_done[start // PATCH] = True


@kernel
def _through_tree(
    tile: Array,
    points: Array,
    boxes: Array,
    nodes: Array,
    squared: bool,
    out: Array,
    is_done: Array,
) -> None:
    width, dimensions = tile.shape[1], points.shape[1]
    stack = np.empty(64, np.intp)
    # Beyond so many points, ``screen`` is quicker. A patch's first cells decide for the rest.
    most = max(len(points) // 4, _MOST_CANDIDATES) if squared else len(points)
    given_up = -1
    for cell in range(0, width, CELLS):
        if is_done[cell // PATCH] or cell // PATCH == given_up:
            continue
        measured = 0
        best = splat(np.inf, CELLS)
        stack[0], depth = 0, 1
        while depth:
            depth -= 1
            node = stack[depth]
            bound = splat(0.0, CELLS)
            for d in range(dimensions):
                x = load(tile, d * width + cell, CELLS)
                inside = minimum(maximum(x, boxes[node, 0, d]), boxes[node, 1, d])
                bound = _add_gap(bound, x - inside, squared)
            if not any_lane(bound < best):
                continue
            axis, left = nodes[node, 2], nodes[node, 3]
            if left:
                is_right = tile[axis, cell + CELLS // 2] > boxes[left, 1, axis]
                stack[depth], stack[depth + 1] = left + 1 - is_right, left + is_right
                depth += 2
                continue
            measured += nodes[node, 1] - nodes[node, 0]
            if measured > most and cell % PATCH == 0:
                given_up = cell // PATCH
                break
            for k in range(nodes[node, 0], nodes[node, 1]):
                best = minimum(_distance(tile, cell, points, k, squared), best)
        store(out, cell, best)
        if cell // PATCH != given_up and (cell + CELLS == width or (cell + CELLS) % PATCH == 0):
            is_done[cell // PATCH] = True


def _in_leaves(rows: Array) -> Array:
    """Groups of ``_LEAF`` rows, which lie along the last axis; copies of the last row fill up."""
    padded = rows[np.minimum(np.arange(math.ceil(len(rows) / _LEAF) * _LEAF), len(rows) - 1)]
    return doubles(np.moveaxis(padded.reshape(-1, _LEAF, *rows.shape[1:]), 1, -1))


@dataclass(frozen=True, eq=False)
class Nearest(Scorer):
    """The smallest squared Euclidean distance, or the smallest city-block distance."""

    points: Array
    squared: bool

    @cached_property
    def _tree(self) -> tuple[Array, ...]:
        points = np.array(self.points, np.float64, order="C")
        nodes = [[0, len(points), 0, 0]]  # first point, end, axis, left child
        boxes = []
        for node in nodes:
            own = points[node[0] : node[1]]
            boxes.append((own.min(axis=0), own.max(axis=0)))
            if len(own) > _LEAF:
                axis = int(np.argmax(boxes[-1][1] - boxes[-1][0]))
                half = math.ceil(len(own) / _LEAF) // 2 * _LEAF
                own[:] = own[np.argpartition(own[:, axis], half)]
                node[2:] = axis, len(nodes)
                nodes += [node[0], node[0] + half, 0, 0], [node[0] + half, node[1], 0, 0]
        leaves = _in_leaves(points)
        leaf_boxes = _in_leaves(np.stack([leaves.min(axis=2), leaves.max(axis=2)], axis=2))
        padded = doubles(leaves.transpose(0, 2, 1).reshape(-1, points.shape[1]))
        return padded, doubles(boxes), np.array(nodes, np.intp), leaves, leaf_boxes

    @cached_property
    def _coarse(self) -> Coarse | None:
        is_worth_it = not self.squared and _LEAF < len(self.points) <= _MOST_SCANNED
        return Coarse.of(self.points) if is_worth_it else None

    @cached_property
    def _screen_tables(self) -> tuple[Array, Array]:
        return screen_tables(self._tree[0])

    @property
    def gains_from_neighbours(self) -> bool:
        return len(self.points) > _LEAF

    def __call__(self, tile: Array) -> Array:
        check_rows(tile, self.points.shape[1])
        out = new_tile(1, tile.shape[1])
        points, boxes, nodes, leaves, leaf_boxes = self._tree
        is_done = none_done(tile)
        if self.gains_from_neighbours:
            _among_rivals(tile, points, leaves, leaf_boxes, bool(self.squared), out, is_done)
        if is_done.all():
            return out
        if self._coarse is not None:
            scan(tile, self._coarse, out, is_done)
        else:
            _through_tree(tile, points, boxes, nodes, bool(self.squared), out, is_done)
            if not is_done.all():
                screen(tile, leaves, *self._screen_tables, out, is_done)
        return out
