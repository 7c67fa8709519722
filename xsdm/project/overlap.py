"""How far maps of suitability overlap: Schoener's D and Warren's I."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.messages import listing, warn
from xsdm.common.parallel import compute
from xsdm.grid.blockwise import map_blocks
from xsdm.grid.geodesy import cell_areas
from xsdm.grid.grid import Grid
from xsdm.grid.stack import Block, Stack
from xsdm.scorers.jit import kernel
from xsdm.scorers.tiles import LARGEST_VALUE

_BAND_VALUES = 2**16  # Of all the maps together, so that they stay in the cache.
_MUCH_UNSHARED = 0.25
_MOST_CHUNKS_HELD = 4
_MOST_BYTES_HELD = 2**28


def niche_overlap(
    a: xr.DataArray, b: xr.DataArray | None = None, *, dim: Hashable = "species"
) -> xr.Dataset:
    """Measure how far two maps of suitability overlap, or every pair of species in one map.

    Each map is scaled to sum to 1 over the cells where both have a value, and a cell counts by
    its area. Lazy maps of more than a few chunks are never held whole, and so are computed twice:
    for those sums, and then for D. Write costly ones to a file first.

    Parameters
    ----------
    a, b
        Maps on one grid, without negative values. Either may have dimensions of scenarios.
    dim
        Without ``b``: the dimension of ``a`` whose maps are compared with each other.

    Returns
    -------
    Dataset
        Schoener's ``D`` and Warren's ``I``, from 0 for no overlap to 1 for maps in proportion;
        and ``unshared``, the larger share of either map that was left out since the other is NaN
        there. They keep any scenarios. Pairs lie along ``species`` and ``other_species``.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))
    >>> cool = xsdm.datasets.virtual_species(env, {"temperature": (8, 2)}).suitability
    >>> round(float(xsdm.niche_overlap(cool, cool / 2)["D"]), 6)
    1.0
    """
    for layer in (a,) if b is None else (a, b):
        if not isinstance(layer, xr.DataArray):
            raise TypeError(
                f"A map must be a DataArray, as from predict, not {type(layer).__name__}."
            )
    Grid.of(a).require_crs("weighting cells by their area")
    stack = _each_along(a, dim) if b is None else _both(a, b)
    indices = _all_pairs(_held_if_small(stack))
    labels = {
        name: layer[name].variable
        for layer in (b, a)
        for name in stack.extra
        if layer is not None and name in layer.indexes
    }
    if b is not None:
        pair = {name: (tuple(stack.extra), each[..., 0, 1]) for name, each in indices.items()}
        return xr.Dataset(pair, labels)
    pair_dims = dim, f"other_{dim}"
    dims = (*stack.extra, *pair_dims)
    labels |= {name: xr.Variable((name,), a[dim].values) for name in pair_dims}
    return xr.Dataset({name: (dims, each) for name, each in indices.items()}, labels)


def _both(a: xr.DataArray, b: xr.DataArray) -> Stack:
    for dim in set(a.indexes) & set(b.indexes) - set(Grid.of(a).dims):
        if not a.indexes[dim].equals(b.indexes[dim]):
            raise ValueError(
                f"The maps have different labels along {dim!r}. Select the same in both; or "
                "rename the dimension in one, to compare each with each."
            )
    return Stack.of(a.rename("the first map")).with_layer("the second map", b)


def _each_along(maps: xr.DataArray, dim: Hashable) -> Stack:
    grid = Grid.of(maps)
    if dim in grid.dims or maps.sizes.get(dim, 0) < 2:
        raise ValueError(
            f"The map has no pairs along {dim!r}; its dimensions are {listing(maps.dims)}. Pass a "
            "second map, or name a dimension with several as dim=."
        )
    stack = Stack(maps, grid, (), ())
    for position, label in enumerate(maps[dim].values):
        stack = stack.with_variable(f"the map of {str(label)!r}", maps.variable[{dim: position}])
    return stack


def _held_if_small(stack: Stack) -> Stack:
    """In memory, so that both passes share one computation, if streaming would save little."""
    chunks = math.prod(len(stack.chunks[dim]) for dim in stack.grid.dims)
    size = sum(variable.nbytes for variable in stack.variables)
    if not stack.is_lazy or chunks > _MOST_CHUNKS_HELD or size > _MOST_BYTES_HELD:
        return stack
    values = compute(stack.lazy_arrays(stack.chunks), "overlap")
    held = [each.copy(data=own) for each, own in zip(stack.variables, values, strict=True)]
    return replace(stack, variables=tuple(held))


def _all_pairs(stack: Stack) -> dict[str, Array]:
    """Each index along the extra dimensions, and then two axes of the stack's layers."""
    count = len(stack.names)
    steps = [stack.at_step(step) for step in range(math.prod(stack.extra.values()))]
    sums = _sum_blocks(steps, [partial(_block_totals, stack.names)] * len(steps), 2 * count**2)
    totals, roots = sums.reshape(-1, 2, count, count).swapaxes(0, 1)
    _refuse_empty(stack, totals)
    jobs = [partial(_block_minima, 1 / each) for each in totals]
    minima = _sum_blocks(steps, jobs, count**2).reshape(totals.shape)

    kept = totals / np.diagonal(totals, axis1=1, axis2=2)[..., None]
    unshared = 1 - np.minimum(kept, kept.swapaxes(1, 2))
    if unshared.max() > _MUCH_UNSHARED:
        warn(
            f"Left out up to {unshared.max():.0%} of a map, where the other is NaN. If NaN means "
            "that the species is absent, pass each map with .fillna(0)."
        )
    indices = {
        "D": minima + minima.swapaxes(1, 2) + np.eye(count),
        "I": roots / np.sqrt(totals * totals.swapaxes(1, 2)),
        "unshared": unshared,
    }
    shape = (*stack.extra.values(), count, count)
    return {name: each.clip(0, 1).reshape(shape) for name, each in indices.items()}


def _sum_blocks(
    steps: Sequence[Stack], jobs: Sequence[Callable[[Block, Array], None]], outputs: int
) -> Array:
    """A row per step. They are computed together, so that a map that they share is read once."""
    sums = [
        map_blocks(step, job, "overlap", outputs=outputs, dtype=float, summary=True).sum((-2, -1))
        for step, job in zip(steps, jobs, strict=True)
    ]
    return np.array(compute(sums, "overlap") if steps[0].is_lazy else sums)


def _refuse_empty(stack: Stack, totals: Array) -> None:
    empty = np.argwhere(totals <= 0)
    if not len(empty):
        return
    step, own, other = min(empty, key=lambda found: found[1] != found[2])
    places = [f" at position {at} of {dim!r}" for dim, at in stack.positions(step).items()]
    where = "" if own == other else f" where {stack.names[other]} has a value"
    raise ValueError(
        f"No overlap can be measured{','.join(places)}: {stack.names[own]} is empty, with no cell "
        f"above 0{where}. Check its layers and its threshold, or leave it out."
    )


@kernel
def _weigh(values: Array, areas: Array, amounts: Array, known: Array) -> None:
    """Value times area, 0 where missing. ``areas`` has one column if it varies only by row."""
    for i in range(len(values)):
        for j in range(values.shape[1]):
            area = areas[i, 0] if areas.shape[1] == 1 else areas[i, j]
            is_known = abs(values[i, j]) < LARGEST_VALUE
            known[i, j] = is_known
            amounts[i, j] = values[i, j] * area if is_known and area > 0 else 0.0


def _bands(block: Block) -> Iterator[tuple[Array, Array]]:
    """For a few rows at a time, and a row per map: its amount in each cell, and 1 where known."""
    count = len(block.layers)
    height, width = block.layers[0].shape
    areas = cell_areas(block.grid, block.rows, block.columns)
    step = math.ceil(_BAND_VALUES / (count * width))
    for start in range(0, height, step):
        rows = slice(start, min(start + step, height))
        amounts, known = np.empty((2, count, rows.stop - start, width))
        for k, layer in enumerate(block.layers):
            _weigh(np.ascontiguousarray(layer[rows]), areas[rows], amounts[k], known[k])
        yield amounts.reshape(count, -1), known.reshape(count, -1)


def _block_totals(names: Sequence[Hashable], block: Block, out: Array) -> None:
    """Each map's sum over the cells that each other map has; and the products of their roots."""
    sums = np.zeros((2, len(names), len(names)))
    for amounts, known in _bands(block):
        if amounts.min() < 0:
            name = names[amounts.min(axis=1).argmin()]
            raise ValueError(
                f"Overlap needs values of 0 or more, but {name} has negative ones. If they mark "
                "missing cells, mask them with .where(map >= 0)."
            )
        sums[0] += amounts @ known.T
        roots = np.sqrt(amounts, out=amounts)
        sums[1] += roots @ roots.T
    out[:, 0, 0] = sums.ravel()


@partial(kernel, fastmath=True)  # No value is missing any more, and sums may go in any order.
def _add_minima(amounts: Array, scales: Array, sums: Array) -> None:
    for i in range(len(amounts)):
        for j in range(i):
            total = 0.0
            for cell in range(amounts.shape[1]):
                total += min(amounts[i, cell] * scales[i, j], amounts[j, cell] * scales[j, i])
            sums[i, j] += total


def _block_minima(scales: Array, block: Block, out: Array) -> None:
    """D is the sum of the smaller of two shares, to which a missing cell adds nothing."""
    sums = np.zeros(scales.shape)
    for amounts, _ in _bands(block):
        _add_minima(amounts, scales, sums)
    out[:, 0, 0] = sums.ravel()
