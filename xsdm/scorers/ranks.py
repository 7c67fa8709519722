"""Exact ``searchsorted`` in about a nanosecond a value.

An even grid of buckets gives a starting point, and a few branch-free halving steps finish.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.base import doubles
from xsdm.scorers.jit import inline

_BUCKETS_PER_EDGE = 8


class RankTables(NamedTuple):
    """Search tables for several sorted lists of edges, joined end to end."""

    edges: Array
    buckets: Array
    scaling: Array
    """Per list: lowest edge, buckets per unit, last bucket."""
    layout: Array
    """Per list: offset into ``edges``, offset into ``buckets``, first halving step."""


def rank_tables(edge_lists: Sequence[Array]) -> RankTables:
    edges, buckets, scaling, layout = [np.empty(0)], [np.empty(0, np.uint32)], [], []
    edge_offset = bucket_offset = 0
    for sorted_edges in edge_lists:
        last = _BUCKETS_PER_EDGE * len(sorted_edges)
        ordinary = sorted_edges[np.abs(sorted_edges) < 1e38]
        low, high = (ordinary[0], ordinary[-1]) if len(ordinary) else (0.0, 0.0)
        scale = last / max(high - low, 1e-200)
        with np.errstate(over="ignore"):
            position = np.clip((sorted_edges - low) * scale, 0, last).astype(np.intp)
        counts = np.bincount(position, minlength=last + 1)
        reach = 1 << int(counts.max()).bit_length()
        edges.append(np.append(sorted_edges, np.full(reach, np.inf)))
        buckets.append((np.cumsum(counts) - counts).astype(np.uint32))
        scaling.append((low, scale, last))
        layout.append((edge_offset, bucket_offset, reach // 2))
        edge_offset += len(edges[-1])
        bucket_offset += last + 1
    return RankTables(
        np.concatenate(edges),
        np.concatenate(buckets),
        doubles(scaling).reshape(-1, 3),
        np.array(layout, np.intp).reshape(-1, 3),
    )


@inline
def rank_into(values: Array, tables: RankTables, which: int, ranks: Array) -> None:
    """Count, for each value, the edges of list ``which`` that lie below it."""
    low, scale, last = tables.scaling[which, 0], tables.scaling[which, 1], tables.scaling[which, 2]
    edges = tables.edges[tables.layout[which, 0] :]
    buckets = tables.buckets[tables.layout[which, 1] :]
    for i in range(len(values)):
        position = (values[i] - low) * scale
        position = position if position > 0.0 else 0.0
        ranks[i] = np.int32(position if position < last else last)
    for i in range(len(values)):
        ranks[i] = buckets[ranks[i]]
    step = tables.layout[which, 2]
    while step:
        ahead = edges[step - 1 :]
        for i in range(len(values)):
            ranks[i] += np.uint32(step) * np.uint32(ahead[ranks[i]] < values[i])
        step //= 2


@inline
def rank_of(value: float, tables: RankTables, which: int) -> np.intp:
    """As ``rank_into``, for one value."""
    position = (value - tables.scaling[which, 0]) * tables.scaling[which, 1]
    position = min(position if position > 0.0 else 0.0, tables.scaling[which, 2])
    first_edge, first_bucket, step = (
        tables.layout[which, 0],
        tables.layout[which, 1],
        tables.layout[which, 2],
    )
    rank = np.intp(tables.buckets[first_bucket + int(position)])
    while step:
        rank += step * (tables.edges[first_edge + rank + step - 1] < value)
        step //= 2
    return rank
