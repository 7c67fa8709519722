"""Connected patches of a mask, joined across chunks by their edges alone."""

import itertools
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
    first = dict(
        zip((r.corner for r in flat), np.cumsum([0, *(len(r.labels) for r in flat)]), strict=False)
    )

    def seam(line: list[_Rim], side: int) -> Array:
        edges = ((rim.edges[side], first[rim.corner]) for rim in line)
        return np.concatenate([np.where(edge < 0, -1, edge + start) for edge, start in edges])

    columns = [list(column) for column in zip(*rims, strict=True)]
    facing = [(seam(a, 1), seam(b, 0), wraps) for a, b in itertools.pairwise(rims)]
    neighbours = zip(columns, columns[1:] + columns[:wraps], strict=False)
    facing += [(seam(a, 3), seam(b, 2), False) for a, b in neighbours]
    pairs = [np.empty((2, 0), np.intp)]
    for one, other, closed in facing:
        padded = np.pad(other, 1, "wrap") if closed else np.pad(other, 1, constant_values=-1)
        pairs += [np.array([one, padded[shift : shift + len(one)]]) for shift in range(3)]
    links, areas = np.concatenate(pairs, axis=1), np.concatenate([rim.areas for rim in flat])
    links = links[:, (links >= 0).all(axis=0)]
    graph = sparse.coo_array((np.ones(links.shape[1]), tuple(links)), (len(areas) + 1,) * 2)
    patch = sparse.csgraph.connected_components(graph, directed=False)[1][:-1]
    whole = np.bincount(patch, areas)[patch]
    return {r.corner: (r.labels, whole[first[r.corner] :][: len(r.labels)]) for r in flat}


def _keep(
    min_km2: float, joined: dict[_Corner, tuple[Array, Array]], block: Block, out: Array
) -> None:
    labels, areas = _label(block)
    touching, whole = joined[block.rows.start, block.columns.start]
    areas[touching], areas[0] = whole, 0
    out[0] = (areas >= min_km2)[labels]
