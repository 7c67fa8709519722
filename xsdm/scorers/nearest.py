"""The distance to the nearest of many points: Domain, Mahalanobis and novelty.

A group of cells walks a k-d tree together. Neighbouring cells of a raster are alike, so they
rule out the same branches; on noise the walk is no worse than a vectorised full scan.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.base import Scorer, check_rows, doubles
from xsdm.scorers.jit import inline, kernel
from xsdm.scorers.lanes import CELLS, absolute, any_lane, load, multiply_add, splat, store, where

_LEAF_POINTS = 24


@inline
def _add_gap(total: Any, gap: Any, squared: bool) -> Any:
    return multiply_add(gap, gap, total) if squared else total + absolute(gap)


@kernel
def _nearest(tile: Array, points: Array, boxes: Array, nodes: Array, squared: bool) -> Array:
    width, dimensions = tile.shape[1], points.shape[1]
    out, stack = np.empty((1, width)), np.empty(64, np.intp)
    for cell in range(0, width, CELLS):
        best = splat(np.inf, CELLS)
        stack[0], depth = 0, 1
        while depth:
            depth -= 1
            node = stack[depth]
            bound = splat(0.0, CELLS)
            for d in range(dimensions):
                x = load(tile, d * width + cell, CELLS)
                inside = where(x > boxes[node, 0, d], x, boxes[node, 0, d])
                inside = where(inside < boxes[node, 1, d], inside, boxes[node, 1, d])
                bound = _add_gap(bound, x - inside, squared)
            if not any_lane(bound < best):
                continue
            axis, left = nodes[node, 2], nodes[node, 3]
            if left:
                is_right = tile[axis, cell + CELLS // 2] > boxes[left, 1, axis]
                stack[depth], stack[depth + 1] = left + 1 - is_right, left + is_right
                depth += 2
                continue
            for k in range(nodes[node, 0], nodes[node, 1]):
                distance = splat(0.0, CELLS)
                for d in range(dimensions):
                    gap = load(tile, d * width + cell, CELLS) - points[k, d]
                    distance = _add_gap(distance, gap, squared)
                best = where(distance < best, distance, best)
        store(out, cell, best)
    return out


@dataclass(frozen=True, eq=False)
class Nearest(Scorer):
    """The smallest squared Euclidean distance, or the smallest city-block distance."""

    points: Array
    squared: bool

    @cached_property
    def _tree(self) -> tuple[Array, Array, Array]:
        points = np.array(self.points, np.float64, order="C")
        nodes, boxes = [[0, len(points), 0, 0]], []  # first point, end, axis, left child
        for node in nodes:
            own = points[node[0] : node[1]]
            boxes.append((own.min(axis=0), own.max(axis=0)))
            if len(own) > _LEAF_POINTS:
                axis, half = int(np.argmax(boxes[-1][1] - boxes[-1][0])), len(own) // 2
                own[:] = own[np.argpartition(own[:, axis], half)]
                node[2:] = axis, len(nodes)
                nodes += [node[0], node[0] + half, 0, 0], [node[0] + half, node[1], 0, 0]
        return points, doubles(boxes), np.array(nodes, np.intp)

    @property
    def gains_from_neighbours(self) -> bool:
        return len(self.points) > 8 * _LEAF_POINTS

    def __call__(self, tile: Array) -> Array:
        check_rows(tile, self.points.shape[1])
        return _nearest(tile, *self._tree, bool(self.squared))
