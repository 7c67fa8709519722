"""The one path over rasters: a job sees a ``Block``, whether the data is chunked or in memory."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias, TypeVar

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.delayed import Delayed
from numpy.typing import DTypeLike

from xsdm.arrays import Array
from xsdm.common.allocator import buffers_reused
from xsdm.common.parallel import compute, map_threads, one_task_of, serial, thread_count
from xsdm.common.schema import Schema
from xsdm.grid.grid import Grid
from xsdm.grid.readers import Reader, reader_of
from xsdm.grid.stack import Block, Decoder, Stack
from xsdm.grid.windows import chunk_windows
from xsdm.scorers.base import Scorer
from xsdm.scorers.patches import SIDE
from xsdm.scorers.tiles import score_into

Partial = TypeVar("Partial")
Planes: TypeAlias = Array | da.Array
"""Values whose last two axes are y and x, in memory or lazy."""
LayerAttrs: TypeAlias = dict[Hashable, dict[str, object]]
"""The attributes of several layers, by their names."""
_Band: TypeAlias = tuple[tuple[slice, slice], list[Array]]

_BAND_CELLS = 2**20
_SMALLEST_SHARE = 2**13  # Fewer cells are not worth a thread.
_SMALLEST_BAND = 2**12
_BANDS_PER_THREAD = 4
_MERGE_WIDTH = 8


@dataclass(frozen=True)
class _Task:
    """All that the tasks of one operation share. It travels to each worker once."""

    job: Callable[..., object]
    grid: Grid
    decoders: tuple[Decoder, ...]
    axes: tuple[tuple[int, ...], ...]
    """For each layer, which of the stack's extra dimensions it has."""
    outputs: int | None = None
    dtype: str = "float32"
    halo: tuple[int, int] = (0, 0)
    summary: bool = False
    order: tuple[int, ...] = ()
    """Where each layer lies among a task's inputs."""
    chunk_count: int = 1

    @classmethod
    def of(cls, stack: Stack, job: Callable[..., object]) -> "_Task":
        extra = list(stack.extra)
        axes = tuple(tuple(map(extra.index, v.dims[:-2])) for v in stack.variables)
        return cls(job, stack.grid, stack.decoders, axes)

    def layers(self, inputs: Sequence[Array | list[Array]]) -> list[Array]:
        flat = [array for each in inputs for array in (each if isinstance(each, list) else [each])]
        return [flat[k] for k in self.order] if self.order else flat

    def block(self, window: Sequence[slice], arrays: Sequence[Array], at: Sequence[int]) -> Block:
        planes = [a[tuple(at[k] for k in axes)] for a, axes in zip(arrays, self.axes, strict=True)]
        block = Block(self.grid, window[-2], window[-1], planes, self.decoders)
        if not any(self.halo):
            return block
        padding = [
            (max(depth - part.start, 0), max(part.stop + depth - size, 0))
            for depth, part, size in zip(self.halo, window[-2:], self.grid.shape, strict=True)
        ]
        if self.grid.wraps:
            padding[1] = (0, 0)
        padded = [np.pad(layer, padding, constant_values=np.nan) for layer in block.layers]
        return replace(block, stored=padded, decoders=[Decoder()] * len(padded))

    def fill(self, window: Sequence[slice], arrays: Sequence[Array], out: Array) -> None:
        for at in np.ndindex(out.shape[1:-2]):
            self.job(self.block(window, arrays, at), out[(slice(None), *at)])


def _map_chunk(task: _Task, window: Sequence[slice], *arrays: Array) -> Array:
    shape = [part.stop - part.start for part in window]
    if task.summary:
        shape[-2:] = 1, 1
    out = np.empty((task.outputs or 1, *shape), task.dtype)
    with one_task_of(task.chunk_count), buffers_reused:
        task.fill(window, task.layers(arrays), out)
    return out if task.outputs else out[0]


def _reduce_chunk(task: _Task, window: Sequence[slice], *arrays: Array) -> object:
    with serial(), buffers_reused:
        return task.job(task.block(window, task.layers(arrays), ()))


def _given(task: _Task, first: object) -> _Task:
    return replace(task, job=partial(task.job, first))


def _lazy(
    stack: Stack,
    task: _Task,
    function: Callable[..., object],
    name: str,
    after: Delayed | None = None,
) -> da.Array:
    chunks = stack.chunks
    for dim, depth in zip(stack.grid.dims, task.halo, strict=True):
        chunks[dim] = da.overlap.ensure_minimum_chunksize(depth, chunks[dim])
    inputs = _inputs(stack, chunks, task.halo)
    arriving = [layer for layers in inputs for layer in layers]
    chunk_count = math.prod(map(len, chunks.values()))
    task = replace(task, order=tuple(np.argsort(arriving).tolist()), chunk_count=chunk_count)
    index = {dim: f"d{k}" for k, dim in enumerate(stack.dims)}
    shared = dask.delayed(task, name=f"{name}-job-{tokenize(task)}", traverse=False)
    if after is not None:
        shared = dask.delayed(_given, pure=True)(shared, after)
    arguments: list[object] = [shared, None]
    arguments += chunk_windows(tuple(chunks[dim] for dim in index)), tuple(index.values())
    for own, array in inputs.items():
        arguments += array, tuple(index[dim] for dim in stack.variables[own[0]].dims)
    leading = {"output": task.outputs} if task.outputs else {}
    return da.blockwise(
        function,
        (*leading, *index.values()),
        *arguments,
        name=f"{name}-{tokenize(shared.key, [array.name for array in inputs.values()])}",
        new_axes=leading,
        adjust_chunks={index[dim]: 1 for dim in stack.grid.dims} if task.summary else None,
        align_arrays=False,
        meta=np.empty((0,) * (len(leading) + len(index)), task.dtype),
    )


def _inputs(
    stack: Stack, chunks: dict[Hashable, tuple[int, ...]], halo: tuple[int, int]
) -> dict[tuple[int, ...], da.Array]:
    """Dask arrays, by the layers that they hold. Those of several layers have lists as chunks."""
    arrays = stack.lazy_arrays(chunks)
    if any(halo):
        return {(k,): _overlap(array, halo, stack.grid.wraps) for k, array in enumerate(arrays)}
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for k, variable in enumerate(stack.variables):
        is_from_file = reader_of(arrays[k]) is not None
        groups[variable.dims if is_from_file else k].append(k)
    return {
        tuple(own): _read_together([arrays[k] for k in own]) if len(own) > 1 else arrays[own[0]]
        for own in groups.values()
    }


def _read_all(
    readers: tuple[Reader, ...], chunk_count: int, window: tuple[slice, ...]
) -> list[Array]:
    with one_task_of(chunk_count), buffers_reused:
        return map_threads(lambda reader: reader[window], readers)


def _read_together(arrays: list[da.Array]) -> da.Array:
    token = tokenize([array.name for array in arrays])
    index = tuple(range(arrays[0].ndim))
    readers = dask.delayed(tuple(map(reader_of, arrays)), name=f"readers-{token}", traverse=False)
    window = chunk_windows(arrays[0].chunks)
    arguments = readers, None, arrays[0].npartitions, None, window, index
    meta = np.empty((0,) * len(index), object)
    return da.blockwise(
        _read_all, index, *arguments, name=f"read-{token}", align_arrays=False, meta=meta
    )


def _overlap(array: da.Array, halo: tuple[int, int], wraps: bool) -> da.Array:
    y, x = array.ndim - 2, array.ndim - 1
    boundary = {y: "none", x: "periodic" if wraps else "none"}
    return da.overlap.overlap(array, {y: halo[0], x: halo[1]}, boundary, allow_rechunk=False)


def _bands(stack: Stack, cells: int) -> list[_Band]:
    """In-memory layers, cut into whole rows so that each piece is contiguous."""
    height, width = stack.grid.shape
    arrays = [variable.values for variable in stack.variables]
    step = math.ceil(cells / width)
    bands = [slice(start, min(start + step, height)) for start in range(0, height, step)]
    return [((rows, slice(0, width)), [array[..., rows, :] for array in arrays]) for rows in bands]


def whole_blocks(stack: Stack) -> Iterator[Block]:
    """The whole grid of an in-memory stack, at each position along its extra dimensions."""
    task = _Task.of(stack, job=id)
    ((window, arrays),) = _bands(stack, math.prod(stack.grid.shape))
    for at in np.ndindex(*stack.extra.values()):
        yield task.block(window, arrays, at)


def share_size(cells: int) -> int:
    """How many cells to give each call, so that all threads finish together."""
    return int(np.clip(math.ceil(cells / thread_count()), _SMALLEST_SHARE, _BAND_CELLS))


def map_blocks(
    stack: Stack,
    job: Callable[..., None],
    name: str,
    *,
    outputs: int | None = None,
    dtype: DTypeLike = np.float32,
    halo: tuple[int, int] = (0, 0),
    summary: bool = False,
    after: Delayed | None = None,
) -> Planes:
    """An array of ``outputs``, extra dimensions, y and x; lazy if the stack is.

    ``job(block, out)`` fills a plane per output. The value of the ``Delayed`` called ``after``, if
    there is one, comes before those arguments.
    With a ``halo``, the job's layers extend by that many rows and columns, NaN beyond the grid.
    With ``summary``, the job gives one cell per block.
    """
    task = replace(
        _Task.of(stack, job), outputs=outputs, dtype=np.dtype(dtype).str, halo=halo, summary=summary
    )
    if stack.is_lazy or any(halo) or after is not None:
        lazy = _lazy(stack, task, _map_chunk, name, after)
        return lazy if stack.is_lazy else lazy.compute(scheduler="threads")
    extra = [slice(0, size) for size in stack.extra.values()]
    if summary:
        bands = _bands(stack, _BAND_CELLS)
        parts = map_threads(lambda band: _map_chunk(task, [*extra, *band[0]], *band[1]), bands)
        return np.concatenate(parts, axis=-2)
    out = np.empty((outputs or 1, *stack.extra.values(), *stack.grid.shape), dtype)
    bands = _bands(stack, share_size(math.prod(stack.grid.shape)))
    map_threads(lambda band: task.fill(band[0], band[1], out[..., band[0][0], :]), bands)
    return out if outputs else out[0]


def block_results(stack: Stack, job: Callable[[Block], object], name: str) -> Array:
    """A table of ``Delayed``, one per chunk of a flat stack."""
    task = replace(_Task.of(stack, job), dtype="O", summary=True)
    return _lazy(stack, task, _reduce_chunk, name).to_delayed()


def reduce_blocks(
    stack: Stack,
    job: Callable[[Block], Partial],
    merge: Callable[[list[Partial]], Partial],
    name: str,
    *,
    cells: tuple[Array, Array] | None = None,
) -> Partial:
    """Run the job on each block of a flat stack, now, and merge the results as a tree.

    Given ``cells`` (rows and columns), chunks that hold none of them are not read.
    """
    if not stack.is_lazy:
        task = _Task.of(stack, job)
        bands = _bands(stack, _BAND_CELLS if cells is None else math.prod(stack.grid.shape))
        return merge(map_threads(lambda band: job(task.block(*band, ())), bands))
    table = block_results(stack, job, name)
    if cells is not None:
        wanted = np.zeros(table.shape, bool)
        ends = [np.cumsum(stack.chunks[dim]) for dim in stack.grid.dims]
        chunk_rows = np.searchsorted(ends[0], cells[0], "right")
        chunk_columns = np.searchsorted(ends[1], cells[1], "right")
        wanted[chunk_rows, chunk_columns] = True
        table = table[wanted]
    join = dask.delayed(merge, pure=True)
    parts = list(table.ravel())
    while True:
        parts = [join(parts[k : k + _MERGE_WIDTH]) for k in range(0, len(parts), _MERGE_WIDTH)]
        if len(parts) <= _MERGE_WIDTH:
            return merge(compute(parts, name))


def score_in_bands(scorer: Scorer, layers: Sequence[Array], out: Array) -> None:
    """``score_into``, on any threads that are free. The layers are planes, or columns."""
    threads = thread_count()
    if threads == 1:
        return score_into(scorer, layers, out)
    # Several bands a thread, since some are all sea; and in whole patches.
    cells = max(layers[0].size / (_BANDS_PER_THREAD * threads), _SMALLEST_BAND)
    step = SIDE * math.ceil(cells / (SIDE * math.prod(layers[0].shape[1:])))
    bands = [slice(start, start + step) for start in range(0, len(layers[0]), step)]
    map_threads(lambda band: score_into(scorer, [a[band] for a in layers], out[:, band]), bands)


def score_block(schema: Schema, scorer: Scorer, block: Block, out: Array) -> None:
    score_in_bands(scorer, block.encoded(schema), out)


def score_stack(stack: Stack, schema: Schema, scorer: Scorer, name: str, outputs: int) -> Planes:
    """Apply a scorer with several outputs to a stack of the schema's predictors."""
    return map_blocks(stack, partial(score_block, schema, scorer), name, outputs=outputs)


def score_columns(scorer: Scorer, columns: Sequence[Array], dtype: DTypeLike) -> Array:
    """One score for each row of a table's columns, on all cores."""
    out = np.empty((1, len(columns[0])), dtype)
    score_in_bands(scorer, columns, out)
    return out[0]


def wrap_all(
    stack: Stack, data: Planes, attrs: Mapping[Hashable, Mapping[str, object]]
) -> xr.Dataset:
    """A Dataset with a variable per output, named and described by ``attrs``."""
    first = stack.wrap(data[0], None)
    variables = {
        name: (first.dims, data[k], {**own, **first.attrs})
        for k, (name, own) in enumerate(attrs.items())
    }
    return first.coords.to_dataset().assign(variables)
