"""Single cells of layers with extra dimensions, from only the chunks that hold them."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from xsdm.arrays import Array
from xsdm.common.parallel import compute
from xsdm.common.schema import is_text
from xsdm.grid.readers import CellReader, cell_reader_of
from xsdm.grid.stack import Stack
from xsdm.scorers.tiles import is_valid

_CHUNKS_A_TASK = 64  # Enough to hide the cost of a task, and to keep a store's requests busy.
_BYTES_A_TASK = 2**27
_FEWEST_TASKS = 16


def values_at_steps(
    stack: Stack, rows: Array, columns: Array, step: Array
) -> dict[Hashable, Array]:
    """Each layer at the cells and steps, missing where the row or the step is -1.

    Steps are numbered through all the extra dimensions, the last fastest.
    """
    found = np.flatnonzero((rows >= 0) & (step >= 0))
    if not len(found):
        return {name: np.full(len(rows), np.nan) for name in stack.names}
    sizes = stack.extra
    positions = np.unravel_index(step[found], list(sizes.values()))
    index = dict(zip(stack.dims, (*positions, rows[found], columns[found]), strict=True))
    picked = [_pick(each, np.array([index[dim] for dim in each.dims])) for each in stack.variables]
    if stack.is_lazy:
        lazy = [k for k, each in enumerate(picked) if isinstance(each, Delayed)]
        for k, result in zip(lazy, compute([picked[k] for k in lazy], "sample"), strict=True):
            picked[k] = result
    values = {}
    for name, decode, stored in zip(stack.names, stack.decoders, picked, strict=True):
        layer = decode(np.asarray(stored))
        values[name] = np.full(len(rows), np.nan, object if is_text(layer) else layer.dtype)
        values[name][found] = layer if is_text(layer) else np.where(is_valid(layer), layer, np.nan)
    return values


def _pick(variable: xr.Variable, cells: Array) -> Array | Delayed:
    """``cells`` has a row for each dimension."""
    if variable.chunks is None:
        return _pick_by_step(variable, cells)
    array = variable.data
    ends = [np.cumsum(sizes) for sizes in array.chunks]
    chunks = np.array([np.searchsorted(*pair, "right") for pair in zip(ends, cells, strict=True)])
    order, groups = _grouped(np.ravel_multi_index(tuple(chunks), array.numblocks))
    name = f"sample-{tokenize(array.name, cells)}"
    tasks: dict[Any, Any] = {}
    if (reader := cell_reader_of(variable)) is not None:
        shared = f"reader-{array.name}"
        tasks[shared] = DataNode(shared, reader)
        size = _chunks_a_task(array, len(groups))
        for k in range(0, len(groups), size):
            own = cells[:, np.concatenate(groups[k : k + size])]
            tasks[name, k] = Task((name, k), _read_cells, TaskRef(shared), own)
    else:
        starts = [end - sizes for end, sizes in zip(ends, array.chunks, strict=True)]
        within = cells - [start[own] for start, own in zip(starts, chunks, strict=True)]
        for k, group in enumerate(groups):
            chunk = TaskRef((array.name, *chunks[:, group[0]].tolist()))
            tasks[name, k] = Task((name, k), _take_cells, chunk, within[:, group])
    parts = List(*(TaskRef(key) for key in tasks if isinstance(key, tuple)))
    tasks[name] = Task(name, _in_order, order, parts)
    return delayed_graph(name, tasks, [] if reader is not None else [array])


def _chunks_a_task(array: da.Array, count: int) -> int:
    fitting = _BYTES_A_TASK // (math.prod(array.chunksize) * array.itemsize)
    return int(max(min(_CHUNKS_A_TASK, fitting, count // _FEWEST_TASKS), 1))


def delayed_graph(name: str, tasks: Mapping[Any, Any], arrays: Sequence[da.Array]) -> Delayed:
    """The task called ``name``. Building thousands of tasks through ``dask.delayed`` is slow."""
    dependencies: list[Any] = list(arrays)
    return Delayed(name, HighLevelGraph.from_collections(name, dict(tasks), dependencies))


def _grouped(keys: Array) -> tuple[Array, list[Array]]:
    """The order that sorts the keys; and that order, cut where the key changes."""
    order = np.argsort(keys, kind="stable")
    edges = [0, *(np.flatnonzero(np.diff(keys[order])) + 1), len(keys)]
    return order, [order[start:stop] for start, stop in itertools.pairwise(edges)]


def _pick_by_step(variable: xr.Variable, cells: Array) -> Array:
    """A window of one step at a time, since xarray may not have read the file yet."""
    steps = np.ravel_multi_index(tuple(cells[:-2]), variable.shape[:-2])
    order, groups = _grouped(np.broadcast_to(steps, cells.shape[1]))
    parts = []
    for group in groups:
        *at, rows, columns = cells[:, group]
        window = slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)
        plane = variable[(*(int(each[0]) for each in at), *window)].values
        parts.append(plane[rows - rows.min(), columns - columns.min()])
    return _in_order(order, parts)


def _read_cells(reader: CellReader, cells: Array) -> Array:
    return reader(cells)


def _take_cells(chunk: Array, cells: Array) -> Array:
    return np.asarray(chunk)[tuple(cells)]


def _in_order(order: Array, parts: Sequence[Array]) -> Array:
    joined = np.concatenate(parts)
    values = np.empty_like(joined)
    values[order] = joined
    return values
