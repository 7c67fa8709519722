"""Draws of cells in space and time: so many from each step, among the cells valid at that step."""

import itertools
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from dask.base import tokenize
from dask.task_spec import DataNode, List, Task, TaskRef

from xsdm.arrays import Array
from xsdm.common.parallel import compute, map_threads, serial
from xsdm.common.seeds import derive
from xsdm.grid.decoding import Decoder
from xsdm.grid.grid import Grid
from xsdm.grid.lottery import Cells, Lottery, Region, draw, empty_area, keep_earliest
from xsdm.grid.picking import delayed_graph
from xsdm.grid.sampling import Picked, join_picked
from xsdm.grid.stack import Block, Stack
from xsdm.grid.steps import Steps

_Window: TypeAlias = tuple[slice, slice]
_Drawn: TypeAlias = dict[tuple[int, int], Picked]
"""By the number of the order, and the step."""


class Order(NamedTuple):
    """One draw that is wanted."""

    seed: int
    quotas: dict[int, int]
    """The number of cells, by step."""
    region: Region | None = None


def step_ranks(axes: Sequence[Steps], step: Array) -> Array:
    """The numbers that the steps would have if every axis were sorted."""
    shape = [len(axis) for axis in axes]
    ranks = [
        np.argsort(np.argsort(axis.labels if axis.kind == "labels" else axis.low))[position]
        for axis, position in zip(axes, np.unravel_index(step, shape), strict=True)
    ]
    return np.asarray(np.ravel_multi_index(ranks, shape))


def share_out(
    size: int, axes: Sequence[Steps], step: Array, weights: Array | None, seed: int
) -> dict[int, int]:
    """``size`` cells, dealt to the steps of some records in proportion to those records.

    Each step gets its share, rounded up or down by chance, so that rare steps are not passed over.
    """
    _, first, which = np.unique(step_ranks(axes, step), return_index=True, return_inverse=True)
    running = np.cumsum(np.bincount(which, weights))
    offset = np.random.default_rng(seed).random()
    counts = np.diff(np.floor(size * (running / running[-1]) + offset), prepend=0).astype(int)
    return {int(own): int(count) for own, count in zip(step[first], counts, strict=True) if count}


@dataclass(frozen=True)
class _Job:
    """All that the tasks share. It travels to each worker once."""

    lottery: Lottery
    grid: Grid
    decoders: tuple[Decoder, ...]
    regions: tuple[Region | None, ...]
    wanted: dict[int, list[tuple[int, int, int]]]
    """For each step: the number, seed and quota of each order."""
    excluded: tuple[Array, Array, Array] | None

    def masks(self, window: _Window) -> list[Array | None]:
        """Each order's region as bits, found once for all the steps of a window."""
        blank = np.broadcast_to(0, [part.stop - part.start for part in window])
        block = Block(self.grid, *window, [blank], [Decoder()])
        return [None if each is None else np.packbits(each(block)) for each in self.regions]

    def draw(
        self, window: _Window, masks: list[Array | None], step: int, planes: Sequence[Array]
    ) -> _Drawn:
        block = Block(self.grid, *window, planes, self.decoders)
        lottery = self.lottery
        if self.excluded is not None:
            rows, columns, steps = self.excluded
            now = (steps == step) | (steps < 0)
            lottery = replace(lottery, exclude=(rows[now], columns[now]))
        weights = lottery.weights(block)
        drawn = {}
        for order, seed, quota in self.wanted[step]:
            own = weights
            if (bits := masks[order]) is not None:
                own = weights * np.unpackbits(bits, count=weights.size).reshape(weights.shape)
            drawn[order, step] = draw(block, own, quota, seed)
        return drawn

    def merge(self, parts: Sequence[_Drawn]) -> _Drawn:
        quotas = {
            (order, step): quota
            for step in {step for _, step in parts[0]}
            for order, _, quota in self.wanted[step]
        }
        return {key: keep_earliest([part[key] for part in parts], n) for key, n in quotas.items()}


def draw_at_steps(
    stack: Stack,
    axes: Sequence[Steps],
    orders: Sequence[Order],
    *,
    has_mask: bool = False,
    has_bias: bool = False,
    exclude: tuple[Array, Array, Array] | None = None,
) -> list[Cells]:
    """Fill every order in one pass, which reads only the steps that are asked for.

    The stack ends as a ``Lottery``'s does. ``exclude`` has rows, columns and steps; -1 for all.
    """
    wanted = defaultdict(list)
    for number, order in enumerate(orders):
        ranks = step_ranks(axes, np.array(list(order.quotas), np.int64))
        first_seed = derive(order.seed, "steps")
        for (step, quota), rank in zip(order.quotas.items(), ranks.tolist(), strict=True):
            wanted[step].append((number, first_seed + rank, quota))
    lottery = Lottery(0, (), has_mask=has_mask, has_bias=has_bias)
    regions = tuple(order.region for order in orders)
    job = _Job(lottery, stack.grid, stack.decoders, regions, dict(wanted), exclude)
    parts = _draw_lazily(stack, job) if stack.is_lazy else _draw_in_memory(stack, job)
    drawn = {key: picked for part in parts for key, picked in part.items()}
    if not any(len(picked[0]) for picked in drawn.values()):
        raise empty_area(has_mask=has_mask or has_bias)
    names = stack.names[: len(stack.names) - has_mask - has_bias]
    return [
        _filled(names, order.quotas, [drawn[number, step] for step in order.quotas])
        for number, order in enumerate(orders)
    ]


def _filled(names: Sequence[Hashable], quotas: dict[int, int], drawn: list[Picked]) -> Cells:
    """A step with too few cells repeats them: its share matters more than distinct cells."""
    found = np.array([len(picked[0]) for picked in drawn])
    counts = np.where(found > 0, list(quotas.values()), 0)
    filled = [
        [np.resize(column, count) for column in picked] if 0 < len(picked[0]) < count else picked
        for picked, count in zip(drawn, counts, strict=True)
    ]
    _, rows, columns, *values = join_picked(filled)
    step = np.repeat(list(quotas), counts)
    return Cells(rows, columns, dict(zip(names, values, strict=False)), step)


def _draw_in_memory(stack: Stack, job: _Job) -> list[_Drawn]:
    window = slice(0, stack.grid.y.size), slice(0, stack.grid.x.size)
    masks = job.masks(window)
    layers = [each.load() if each.ndim == 2 else each for each in stack.variables]

    def draw_step(step: int) -> _Drawn:
        at = stack.positions(step)
        planes = [each[tuple(at[dim] for dim in each.dims[:-2])].values for each in layers]
        return job.draw(window, masks, step, planes)

    return map_threads(draw_step, job.wanted)


def _draw_lazily(stack: Stack, job: _Job) -> list[_Drawn]:
    chunks = stack.chunks
    arrays = stack.lazy_arrays(chunks)
    starts = {dim: np.cumsum([0, *sizes]).tolist() for dim, sizes in chunks.items()}
    name = f"draw-{tokenize(job, [array.name for array in arrays])}"
    shared = TaskRef(f"job-{name}")
    tasks: dict[Any, Any] = {shared.key: DataNode(shared.key, job)}
    windows = {}
    for tile in itertools.product(*(range(len(chunks[dim])) for dim in stack.grid.dims)):
        pairs = zip(stack.grid.dims, tile, strict=True)
        windows[tile] = tuple(slice(*starts[dim][k : k + 2]) for dim, k in pairs)
        key = (f"regions-{name}", *tile)
        tasks[key] = Task(key, _Job.masks, shared, windows[tile])
    merged = []
    for number, (own, steps) in enumerate(_steps_by_chunk(stack, starts, list(job.wanted)).items()):
        chunk = dict(zip(stack.extra, own, strict=True))
        leading = [
            (array.name, *(chunk[dim] for dim in variable.dims[:-2]))
            for array, variable in zip(arrays, stack.variables, strict=True)
        ]
        for tile, window in windows.items():
            masks = TaskRef((f"regions-{name}", *tile))
            layers = [TaskRef((*each, *tile)) for each in leading]
            key = (name, number, *tile)
            tasks[key] = Task(key, _draw_chunk, shared, window, masks, steps, *layers)
        key = (f"merge-{name}", number)
        parts = List(*(TaskRef((name, number, *tile)) for tile in windows))
        tasks[key] = Task(key, _Job.merge, shared, parts)
        merged.append(TaskRef(key))
    tasks[name] = Task(name, list, List(*merged))
    return list(compute([delayed_graph(name, tasks, arrays)], "draw")[0])


_Places: TypeAlias = dict[int, list[tuple[int, ...]]]
"""For each step of a chunk, where each layer's plane lies in that layer's chunk."""


def _steps_by_chunk(
    stack: Stack, starts: dict[Hashable, list[int]], steps: list[int]
) -> dict[tuple[int, ...], _Places]:
    found: dict[tuple[int, ...], _Places] = defaultdict(dict)
    for step in sorted(steps):
        at = stack.positions(step)
        chunk = {dim: bisect_right(starts[dim], at[dim]) - 1 for dim in at}
        within = {dim: at[dim] - starts[dim][chunk[dim]] for dim in at}
        places = [tuple(within[dim] for dim in each.dims[:-2]) for each in stack.variables]
        found[tuple(chunk.values())][step] = places
    return found


def _draw_chunk(
    job: _Job, window: _Window, masks: list[Array | None], steps: _Places, *layers: Array
) -> _Drawn:
    drawn: _Drawn = {}
    with serial():
        for step, places in steps.items():
            planes = [layer[place] for layer, place in zip(layers, places, strict=True)]
            drawn |= job.draw(window, masks, step, planes)
    return drawn
