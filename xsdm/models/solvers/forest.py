"""The trees of a random forest: CART with the Gini index (Breiman 2001), for two classes.

For counts it is the same arithmetic: the squared error of their rates, weighted by effort.

Each predictor is sorted once for the whole forest. A node then puts its rows in order by marking
their ranks in a set of bits, and reading the marks back.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from xsdm.arrays import Array
from xsdm.scorers.jit import inline, intrinsic, kernel


class Ranked(NamedTuple):
    """A row per predictor in each."""

    values: Array
    """Ascending, as float32."""
    rows: Array
    """The site that each value is of."""
    ranks: Array
    """Each site's position among the values."""

    @classmethod
    def of(cls, X: Array) -> "Ranked":
        columns = np.ascontiguousarray(X.T, np.float32)
        rows = np.argsort(columns).astype(np.uint32)
        ranks = np.empty_like(rows)
        for order, own in zip(rows, ranks, strict=True):
            own[order] = np.arange(len(X))
        return cls(np.sort(columns), rows, ranks)


class Trees(NamedTuple):
    """The nodes of trees that lie end to end."""

    sizes: Array
    """The number of nodes in each tree."""
    left: Array
    """Counted from the tree's root, and -1 at a leaf. The right child is the next node."""
    input: Array
    value: Array
    """A split's threshold, or a leaf's share of presences or its count per unit of effort."""
    gain: Array
    """How much a split lowers the squared error."""


def grow_trees(
    ranked: Ranked,
    y: Array,
    samples: Array,
    seeds: Array,
    n_tried: int,
    min_leaf: int,
    effort: Array | None = None,
) -> Trees:
    """A tree for each row of ``samples``, in which a site counts as often as it is listed.

    A split is the best on ``n_tried`` random predictors, and leaves ``min_leaf`` distinct sites
    on each side. With ``effort``, ``y`` holds counts.
    """
    n_trees, size = samples.shape
    room = 2 * size * n_trees
    trees = Trees(np.empty(n_trees, np.intp), *np.empty((2, room), np.int32), *np.empty((2, room)))
    n_words = len(y) // 64 + 1
    if effort is None:
        amounts = np.column_stack([np.ones(len(y)), y]).astype(np.uint32)
    else:
        amounts = np.column_stack([effort, y]).astype(float)
    most = 1.0 if effort is None else np.inf
    scratch = _Scratch(
        counts=np.zeros_like(amounts),
        members=np.empty(size, np.uint32),
        ordered=np.empty(size, np.uint32),
        spans=np.empty((2 * size, 2), np.intp),
        deck=np.empty(len(ranked.values), np.intp),
        marks=np.zeros(n_words, np.uint64),
        marked_words=np.zeros(n_words // 64 + 1, np.uint64),
    )
    used = _grow(ranked, amounts, most, samples, seeds, n_tried, min_leaf, scratch, trees)
    return Trees(trees.sizes, *(column[:used].copy() for column in trees[1:]))


class _Scratch(NamedTuple):
    counts: Array
    """Each site's effort and response, times how often the tree drew it."""
    members: Array
    """The tree's distinct sites, with those of each node together."""
    ordered: Array
    spans: Array
    """Where each node's members start and end."""
    deck: Array
    marks: Array
    marked_words: Array


@intrinsic
def _lowest_bit(typing: object, word: Any) -> tuple[object, Callable[..., object]]:
    def emit(context: Any, builder: Any, signature: object, args: Any) -> object:
        return builder.cttz(args[0], context.get_constant(types.boolean, True))

    return word(word), emit


@inline
def _sort_ranks(
    ranks: Array, members: Array, start: int, end: int, marks: Array, words: Array, out: Array
) -> None:
    """The ranks of a node's members, ascending. It leaves the marks clear."""
    one, shift, low = np.uint64(1), np.uint64(6), np.uint64(63)
    for i in range(start, end):
        rank = np.uint64(ranks[members[np.uintp(i)]])
        marks[rank >> shift] |= one << (rank & low)
        words[rank >> shift >> shift] |= one << (rank >> shift & low)
    filled = np.uint64(0)
    for group in range(len(words)):
        pending, words[group] = words[group], 0
        while pending:
            word = np.uint64(group) << shift | _lowest_bit(pending)
            pending &= pending - one
            bits, marks[word] = marks[word], 0
            while bits:
                out[filled] = word << shift | _lowest_bit(bits)
                bits &= bits - one
                filled += one


@kernel
def _grow(
    ranked: Ranked,
    amounts: Array,
    most: float,
    samples: Array,
    seeds: Array,
    n_tried: int,
    min_leaf: int,
    scratch: _Scratch,
    trees: Trees,
) -> int:
    """``amounts`` holds each site's effort and response, whose ratio is ``most`` at the most."""
    values, rows, ranks = ranked
    counts, members, ordered, spans, deck, marks, marked_words = scratch
    root = 0
    for tree in range(len(samples)):
        n_members = 0
        for i in range(samples.shape[1]):
            site = samples[tree, i]
            members[n_members] = site
            n_members += counts[site, 0] == 0
            counts[site, 0] += amounts[site, 0]
            counts[site, 1] += amounts[site, 1]
        for i in range(len(deck)):
            deck[i] = i
        state = seeds[tree]
        spans[0, 0], spans[0, 1] = 0, n_members
        node, n_nodes = 0, 1
        while node < n_nodes:
            start, end = spans[node, 0], spans[node, 1]
            size, total, ones = end - start, 0, 0
            for i in range(start, end):
                total += counts[members[i], 0]
                ones += counts[members[i], 1]
            best, best_input, below, above = -1.0, 0, np.uint32(0), np.uint32(0)
            n_drawn, any_varies = 0, False
            can_split = 0 < ones < most * total and size >= 2 * min_leaf
            while can_split and n_drawn < len(deck) and (n_drawn < n_tried or not any_varies):
                # Knuth's linear congruential generator, of which only the high bits are used.
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                pick = n_drawn + (np.intp(state >> np.uint64(33)) * (len(deck) - n_drawn) >> 31)
                k = deck[pick]
                deck[pick], deck[n_drawn] = deck[n_drawn], k
                n_drawn += 1
                _sort_ranks(ranks[k], members, start, end, marks, marked_words, ordered)
                any_varies |= values[k, ordered[0]] < values[k, ordered[size - 1]]
                left_total, left_ones = 0, 0
                for i in range(size - min_leaf):
                    rank, following = ordered[i], ordered[i + 1]
                    left_total += counts[rows[k, rank], 0]
                    left_ones += counts[rows[k, rank], 1]
                    surplus = float(left_ones * total - left_total * ones)
                    merit = surplus * surplus / (left_total * (total - left_total))
                    if (
                        merit > best
                        and i + 1 >= min_leaf
                        and values[k, rank] < values[k, following]
                    ):
                        best, best_input, below, above = merit, k, rank, following
            at = root + node
            trees.left[at], trees.input[at] = -1, best_input
            trees.value[at], trees.gain[at] = ones / total, 0.0
            if best >= 0:
                middle = start
                for i in range(start, end):
                    member = members[i]
                    members[i], members[middle] = members[middle], member
                    middle += ranks[best_input, member] <= below
                lower, upper = values[best_input, below], values[best_input, above]
                trees.value[at] = (np.float64(lower) + np.float64(upper)) / 2
                trees.left[at], trees.gain[at] = n_nodes, best / total
                spans[n_nodes, 0], spans[n_nodes, 1] = start, middle
                spans[n_nodes + 1, 0], spans[n_nodes + 1, 1] = middle, end
                n_nodes += 2
            node += 1
        for i in range(n_members):
            counts[members[i], 0], counts[members[i], 1] = 0, 0
        trees.sizes[tree] = n_nodes
        root += n_nodes
    return root
