"""Connected patches of a mask, joined across chunks by their edges alone."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import dask
import numpy as np
import xarray as xr
from scipy import ndimage, sparse

from xsdm.arrays import Array
from xsdm.grid.blockwise import block_results, map_blocks
from xsdm.grid.geodesy import cell_areas
from xsdm.grid.stack import Block, Stack, is_true

_Corner = tuple[int, int]
_TOP, _BOTTOM, _LEFT, _RIGHT = range(4)


class _Rim(NamedTuple):
    """The patches that reach a block's edges."""

    corner: _Corner
    labels: Array
    areas: Array
    edges: list[Array]
    """Top, bottom, left and right: positions in ``labels``, or -1."""


def drop_small_patches(mask: xr.DataArray, min_km2: float) -> xr.DataArray:
    stack = Stack.of(mask).flat("min_patch_km2")
    stack.grid.require_crs("min_patch_km2")
    rims = block_results(stack, _rim, "patch-edges").tolist()
    joined = dask.delayed(_join, pure=True)(rims, stack.grid.wraps)
    kept = map_blocks(stack, partial(_keep, min_km2), "patches", dtype=bool, after=joined)
    return stack.wrap(kept, mask.name)


def _label(block: Block) -> tuple[Array, Array]:
    labels, _ = ndimage.label(is_true(block.layers[0]), np.ones((3, 3)))
    areas = np.broadcast_to(cell_areas(block.grid, block.rows, block.columns), labels.shape)
    return labels, np.bincount(labels.ravel(), areas.ravel())


def _rim(block: Block) -> _Rim:
    labels, areas = _label(block)
    edges = [labels[0], labels[-1], labels[:, 0], labels[:, -1]]
    touching = np.setdiff1d(np.concatenate(edges), [0])
    numbered = [np.where(edge > 0, np.searchsorted(touching, edge), -1) for edge in edges]
    return _Rim((block.rows.start, block.columns.start), touching, areas[touching], numbered)


def _join(rims: list[list[_Rim]], wraps: bool) -> dict[_Corner, tuple[Array, Array]]:
    """For each block, its edge labels and the whole areas of their patches."""
    flat = [rim for row in rims for rim in row]
    counts = [len(rim.labels) for rim in flat]
    # All the blocks' edge patches are numbered in one series. This is where each block's begin.
    first = dict(zip((rim.corner for rim in flat), np.cumsum([0, *counts[:-1]]), strict=True))

    def seam(line: Sequence[_Rim], side: int) -> Array:
        edges = ((rim.edges[side], first[rim.corner]) for rim in line)
        return np.concatenate([np.where(edge < 0, -1, edge + start) for edge, start in edges])

    columns = list(zip(*rims, strict=True))
    if wraps:
        columns.append(columns[0])
    pairs = [np.empty((2, 0), np.intp)]
    for upper, lower in itertools.pairwise(rims):
        pairs += _touching(seam(upper, _BOTTOM), seam(lower, _TOP), is_ring=wraps)
    for left, right in itertools.pairwise(columns):
        pairs += _touching(seam(left, _RIGHT), seam(right, _LEFT), is_ring=False)
    links = np.concatenate(pairs, axis=1)
    whole = _joined_areas(links, np.concatenate([rim.areas for rim in flat]))
    by_block = np.split(whole, np.cumsum(counts[:-1], dtype=int))
    return {rim.corner: (rim.labels, own) for rim, own in zip(flat, by_block, strict=True)}


def _touching(one: Array, other: Array, *, is_ring: bool) -> list[Array]:
    """The pairs of cells across a seam that share a side or a corner."""
    padded = np.pad(other, 1, "wrap") if is_ring else np.pad(other, 1, constant_values=-1)
    return [np.array([one, padded[shift : shift + len(one)]]) for shift in range(3)]


def _joined_areas(links: Array, areas: Array) -> Array:
    """For each piece, the area of all that are linked to it."""
    links = links[:, (links >= 0).all(axis=0)]
    size = len(areas) + 1  # One to spare, since a graph cannot be empty.
    graph = sparse.coo_array((np.ones(links.shape[1]), tuple(links)), (size, size))
    _, patches = sparse.csgraph.connected_components(graph, directed=False)
    patches = patches[: len(areas)]
    return np.bincount(patches, areas)[patches]


def _keep(
    min_km2: float, joined: dict[_Corner, tuple[Array, Array]], block: Block, out: Array
) -> None:
    labels, areas = _label(block)
    touching, whole = joined[block.rows.start, block.columns.start]
    areas[touching] = whole
    areas[0] = 0  # The label of the cells outside the mask.
    out[0] = (areas >= min_km2)[labels]
