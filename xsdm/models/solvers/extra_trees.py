"""Extremely randomised trees (Geurts et al. 2006), each of which serves many responses at once."""

from typing import NamedTuple

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.jit import inline, kernel


class Tree(NamedTuple):
    """Its nodes, with parents before their children."""

    left: Array
    """-1 at a leaf. The right child is the next node."""
    input: Array
    values: Array
    """A column per response: a split's threshold, or a leaf's prediction."""


class Growth(NamedTuple):
    """What the trees of a forest are grown on."""

    columns: Array
    """A row per predictor."""
    weights: Array
    guides: Array
    """A row per site, times its weight. Splits lower the squared error of these."""
    responses: Array
    """A row per site, times its weight. Leaves predict these."""
    n_tried: int
    min_leaf: int
    shrinkage: float
    """A split of sites that weigh this much has half its effect (Agarwal et al. 2022)."""


def grow_tree(growth: Growth, members: Array, rng: np.random.Generator) -> Tree:
    """Each split is the best of one random cut on each of ``n_tried`` random predictors."""
    room = 2 * len(members)
    left, inputs = np.full((2, room), -1, np.int32)
    cuts = np.empty(room)
    spans = np.empty((room, 2), np.intp)
    count = _split(growth, members, rng, left, inputs, cuts, spans)
    values = np.zeros((count, growth.responses.shape[1]))
    _fill(growth, members, left, cuts, spans, values)
    return Tree(left[:count].copy(), inputs[:count].copy(), values.astype(np.float32))


@inline
def _add_up(
    x: Array, cut: float, members: Array, rows: Array, weights: Array, sums: Array
) -> tuple[int, float]:
    """Sum the rows of the members at or below the cut; return their number and weight."""
    count = 0
    weight = 0.0
    for k in range(len(sums)):
        sums[k] = 0.0
    for site in members:
        is_below = x[site] <= cut  # Multiplying by it is faster than a branch that is random.
        count += is_below
        weight += is_below * weights[site]
        for k in range(len(sums)):
            sums[k] += is_below * rows[site, k]
    return count, weight


@inline
def _range(x: Array, members: Array) -> tuple[float, float]:
    low = high = x[members[0]]
    for site in members:
        low = min(low, x[site])
        high = max(high, x[site])
    return low, high


@kernel
def _split(
    growth: Growth,
    members: Array,
    rng: np.random.Generator,
    left: Array,
    inputs: Array,
    cuts: Array,
    spans: Array,
) -> int:
    """Grow the nodes and count them. Each ends with its members together, within its span."""
    columns, weights, guides, _, n_tried, min_leaf, _ = growth
    deck = np.arange(len(columns))
    totals = np.empty(guides.shape[1])
    below = np.empty(guides.shape[1])
    spans[0, 0], spans[0, 1] = 0, len(members)
    node, count = 0, 1
    while node < count:
        start, end = spans[node, 0], spans[node, 1]
        own = members[start:end]
        weight = _add_up(columns[0], np.inf, own, guides, weights, totals)[1]
        best = 1e-9
        tried = 0
        for drawn in range(len(deck) if len(own) >= 2 * min_leaf else 0):
            pick = drawn + int(rng.random() * (len(deck) - drawn))
            deck[pick], deck[drawn] = deck[drawn], deck[pick]
            x = columns[deck[drawn]]
            low, high = _range(x, own)
            cut = np.float32(low + rng.random() * (high - low))  # As the tree stores it.
            size, part = _add_up(x, cut, own, guides, weights, below)
            if not min_leaf <= size <= len(own) - min_leaf:
                continue
            gain = 0.0
            for k in range(len(totals)):
                gain += (below[k] - totals[k] * part / weight) ** 2
            gain *= weight / (part * (weight - part))
            if gain > best:
                best, inputs[node], cuts[node] = gain, deck[drawn], cut
            tried += 1
            if tried == n_tried:
                break
        if inputs[node] >= 0:
            middle = start
            for i in range(start, end):
                site = members[i]
                members[i], members[middle] = members[middle], site
                middle += columns[inputs[node], site] <= cuts[node]
            left[node] = count
            spans[count, 0], spans[count, 1] = start, middle
            spans[count + 1, 0], spans[count + 1, 1] = middle, end
            count += 2
        node += 1
    return count


@kernel
def _fill(
    growth: Growth, members: Array, left: Array, cuts: Array, spans: Array, values: Array
) -> None:
    """Sum the responses from the leaves up, then shrink their means from the root down."""
    count, width = values.shape
    sums = np.zeros((count, width))
    mass = np.zeros(count)
    for node in range(count - 1, -1, -1):
        child = left[node]
        if child < 0:
            for site in members[spans[node, 0] : spans[node, 1]]:
                mass[node] += growth.weights[site]
                for k in range(width):
                    sums[node, k] += growth.responses[site, k]
        else:
            mass[node] = mass[child] + mass[child + 1]
            for k in range(width):
                sums[node, k] = sums[child, k] + sums[child + 1, k]
    for k in range(width):
        values[0, k] = sums[0, k] / mass[0]
    for node in range(count):
        if left[node] < 0:
            continue
        trust = mass[node] / (mass[node] + growth.shrinkage)
        for child in range(left[node], left[node] + 2):
            for k in range(width):
                change = sums[child, k] / mass[child] - sums[node, k] / mass[node]
                values[child, k] = values[node, k] + trust * change
        for k in range(width):
            values[node, k] = cuts[node]
