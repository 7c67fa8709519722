"""Extremely randomised trees (Geurts et al. 2006), each of which serves many responses at once."""

from typing import NamedTuple

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.jit import inline, kernel


class Growth(NamedTuple):
    """What the trees of a forest are grown on."""

    steps: Array
    """A row per predictor, as uint8."""
    weights: Array
    guides: Array
    """A row per site, times its weight. Splits lower the squared error of these."""
    responses: Array
    """A row per site, times its weight. Leaves predict these."""
    n_tried: int
    min_leaf: int
    shrinkage: float
    """A split of sites that weigh this much has half its effect (Agarwal et al. 2022)."""


class Grove(NamedTuple):
    """The nodes of trees that lie end to end, with parents before their children."""

    sizes: Array
    left: Array
    """Counted from the tree's root, and -1 at a leaf. The right child is the next node."""
    input: Array
    values: Array
    """A column per response: the last step that a split sends left, or a leaf's prediction."""


class _Nodes(NamedTuple):
    """Of the tree that is growing."""

    left: Array
    input: Array
    cut: Array
    start: Array
    end: Array


def grow_grove(growth: Growth, samples: Array, rng: np.random.Generator) -> Grove:
    """A tree for each row of ``samples``, which lists distinct sites.

    Each split is the best of one random cut on each of ``n_tried`` random predictors.
    """
    n_trees, size = samples.shape
    room = 2 * max(size // growth.min_leaf, 1)
    grove = Grove(
        np.empty(n_trees, np.intp),
        np.empty(n_trees * room, np.int32),
        np.empty(n_trees * room, np.int32),
        np.empty((n_trees * room, growth.responses.shape[1]), np.float32),
    )
    nodes = _Nodes(*np.empty((5, room), np.intp))
    used = _grow(growth, samples.astype(np.uint32), rng, nodes, grove)
    return Grove(grove.sizes, *(column[:used].copy() for column in grove[1:]))


@kernel
def _grow(
    growth: Growth, samples: Array, rng: np.random.Generator, nodes: _Nodes, grove: Grove
) -> int:
    root = 0
    for tree in range(len(samples)):
        count = _split(growth, samples[tree], rng, nodes)
        _fill(growth, samples[tree], nodes, grove.values[root : root + count])
        grove.sizes[tree] = count
        for node in range(count):
            grove.left[root + node] = nodes.left[node]
            grove.input[root + node] = nodes.input[node]
        root += count
    return root


@inline
def _add_up(rows: Array, weights: Array, sites: Array, start: int, end: int, sums: Array) -> float:
    """Sum the rows of a run of the sites, and return its weight."""
    weight = 0.0
    for k in range(len(sums)):
        weight = total = 0.0
        for i in range(np.uintp(start), np.uintp(end)):
            weight += weights[sites[i]]
            total += rows[sites[i], k]
        sums[k] = total
    return weight


@inline
def _partition(steps: Array, cut: int, members: Array, start: int, end: int) -> int:
    """Move the members at or below the cut to the front, and say where they end."""
    middle = np.uintp(start)
    for i in range(np.uintp(start), np.uintp(end)):
        site = members[i]
        members[i], members[middle] = members[middle], site
        middle += np.uintp(steps[site] <= cut)
    return np.intp(middle)  # type: ignore[return-value]


@inline
def _random_cut(
    steps: Array, members: Array, start: int, end: int, min_leaf: int, rng: np.random.Generator
) -> tuple[int, int]:
    """Partition at any of the cuts that leave enough on both sides. It is -1 if none does."""
    low, high = 255, 0
    for i in range(np.uintp(start), np.uintp(end)):
        low = min(low, steps[members[i]])
        high = max(high, steps[members[i]])
    while low < high:
        cut = low + int(rng.random() * (high - low))
        middle = _partition(steps, cut, members, start, end)
        if middle - start < min_leaf:
            low = cut + 1
        elif end - middle < min_leaf:
            high = cut
        else:
            return cut, middle
    return -1, start


@kernel
def _split(growth: Growth, members: Array, rng: np.random.Generator, nodes: _Nodes) -> int:
    """Grow one tree's nodes, and count them. The members of each end up together."""
    steps, weights, guides, _, n_tried, min_leaf, _ = growth
    deck = np.arange(len(steps))
    totals = np.empty(guides.shape[1])
    below = np.empty(guides.shape[1])
    nodes.start[0], nodes.end[0] = 0, len(members)
    node, count = 0, 1
    while node < count:
        start, end = nodes.start[node], nodes.end[node]
        nodes.left[node], nodes.input[node] = -1, -1
        weight = _add_up(guides, weights, members, start, end, totals)
        best = 1e-9
        tried = 0
        for drawn in range(len(deck) if end - start >= 2 * min_leaf else 0):
            pick = drawn + int(rng.random() * (len(deck) - drawn))
            deck[pick], deck[drawn] = deck[drawn], deck[pick]
            cut, middle = _random_cut(steps[deck[drawn]], members, start, end, min_leaf, rng)
            if cut < 0:
                continue
            part = _add_up(guides, weights, members, start, middle, below)
            gain = 0.0
            for k in range(len(totals)):
                gain += (below[k] - totals[k] * part / weight) ** 2
            gain *= weight / (part * (weight - part))
            if gain > best:
                best, nodes.input[node], nodes.cut[node] = gain, deck[drawn], cut
            tried += 1
            if tried == n_tried:
                break
        if nodes.input[node] >= 0:
            middle = _partition(steps[nodes.input[node]], nodes.cut[node], members, start, end)
            nodes.left[node] = count
            nodes.start[count], nodes.end[count] = start, middle
            nodes.start[count + 1], nodes.end[count + 1] = middle, end
            count += 2
        node += 1
    return count


@kernel
def _fill(growth: Growth, members: Array, nodes: _Nodes, values: Array) -> None:
    """Sum the responses from the leaves up, then shrink their means from the root down."""
    count, width = values.shape
    sums = np.zeros((count, width))
    mass = np.zeros(count)
    for node in range(count - 1, -1, -1):
        child = nodes.left[node]
        if child < 0:
            for i in range(nodes.start[node], nodes.end[node]):
                mass[node] += growth.weights[members[i]]
                for k in range(width):
                    sums[node, k] += growth.responses[members[i], k]
        else:
            mass[node] = mass[child] + mass[child + 1]
            for k in range(width):
                sums[node, k] = sums[child, k] + sums[child + 1, k]
    for k in range(width):
        values[0, k] = sums[0, k] / mass[0]
    for node in range(count):
        if nodes.left[node] < 0:
            continue
        trust = mass[node] / (mass[node] + growth.shrinkage)
        for child in range(nodes.left[node], nodes.left[node] + 2):
            for k in range(width):
                change = sums[child, k] / mass[child] - sums[node, k] / mass[node]
                values[child, k] = values[node, k] + trust * change
        for k in range(width):
            values[node, k] = nodes.cut[node]
