"""The dask graph of a warp."""

from collections.abc import Sequence
from functools import partial

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.typing import Key

from xsdm.arrays import Array
from xsdm.io.resampling.cells import resample_window
from xsdm.io.resampling.plan import CHUNK_SIDE, plan
from xsdm.io.resampling.warp import Warp, Window


def warped(data: da.Array, warp: Warp, *, categorical: bool) -> da.Array:
    """``data`` on the target grid. Its last two axes are the source's rows and columns."""
    token = tokenize(data.name, repr(warp), categorical)
    name = f"resample-{token}"
    dtype = np.promote_types(data.dtype, np.float32)
    row_edges = np.cumsum([0, *data.chunks[-2]])
    column_edges = np.cumsum([0, *data.chunks[-1]])
    extra_chunks = data.chunks[:-2]
    graph: dict[Key, tuple[object, ...]] = {}
    for chunk, pieces in plan(warp).items():
        place = (chunk.top // CHUNK_SIDE, chunk.left // CHUNK_SIDE)
        for extra in np.ndindex(data.numblocks[:-2]):
            keys = []
            for number, piece in enumerate(pieces):
                rows = _chunks_holding(piece.rows, row_edges)
                columns = _chunks_holding(piece.columns, column_edges)
                starts = (row_edges[rows], column_edges[columns])
                task = partial(resample_window, warp, piece.window, categorical, dtype, *starts)
                sources = [[(data.name, *extra, i, j) for j in columns] for i in rows]
                key = (f"resample-piece-{token}", *extra, *place, number)
                graph[key] = (task, sources)
                keys.append(key)
            leading = tuple(sizes[k] for sizes, k in zip(extra_chunks, extra, strict=True))
            windows = [piece.window for piece in pieces]
            graph[name, *extra, *place] = (partial(_join, chunk, windows, leading, dtype), keys)
    chunks = (*extra_chunks, *da.core.normalize_chunks(CHUNK_SIDE, warp.target.shape))
    layers = HighLevelGraph.from_collections(name, graph, [data])  # type: ignore[list-item]
    return da.Array(layers, name, chunks, meta=np.empty((0,) * data.ndim, dtype))


def _chunks_holding(runs: Array, edges: Array) -> list[int]:
    firsts = edges.searchsorted(runs[:, 0], "right") - 1
    stops = edges.searchsorted(runs[:, 1])
    return sorted(
        {k for first, stop in zip(firsts, stops, strict=True) for k in range(first, stop)}
    )


def _join(
    chunk: Window,
    windows: Sequence[Window],
    leading: tuple[int, ...],
    dtype: np.dtype,
    pieces: Sequence[Array],
) -> Array:
    if list(windows) == [chunk]:
        return pieces[0]
    out = np.full((*leading, chunk.height, chunk.width), np.nan, dtype)
    for window, piece in zip(windows, pieces, strict=True):
        top = window.top - chunk.top
        left = window.left - chunk.left
        out[..., top : top + window.height, left : left + window.width] = piece
    return out
