"""Weighted draws of cells without replacement, the same for any chunking.

Each cell gets an exponential waiting time from a hash of the seed and its place on Earth,
divided by its weight; the earliest cells win (Efraimidis and Spirakis 2006).
"""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xsdm.grid.blockwise import reduce_blocks
from xsdm.grid.geodesy import cell_areas
from xsdm.grid.sampling import Picked, join_picked
from xsdm.grid.stack import Block, Stack, is_true
from xsdm.scorers.base import Array
from xsdm.scorers.jit import inline, kernel


@inline
def _mix(word: Any) -> Any:
    """The finaliser of SplitMix64."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@kernel
def uniform_field(seed: int, row_names: Array, column_names: Array) -> Array:
    """A number in [0, 1) for every cell, decided by the seed and the cell's names alone."""
    out = np.empty((len(row_names), len(column_names)))
    for i in range(len(row_names)):
        row = _mix(_mix(np.uint64(seed) + np.uint64(1)) + np.uint64(row_names[i]))
        for j in range(len(column_names)):
            word = _mix(row + np.uint64(column_names[j]) * np.uint64(0x9E3779B97F4A7C15))
            out[i, j] = np.int64(word >> np.uint64(11)) * 2.0**-53
    return out


def draw(block: Block, weights: Array, size: int, seed: int) -> Picked:
    """The block's best ``size`` cells: their times, rows, columns, then each layer's values."""
    eligible = int(np.count_nonzero(weights))
    winners, times = np.empty(0, np.intp), np.empty(0)
    if eligible:
        chance = uniform_field(seed, *block.grid.cell_names(block.rows, block.columns))
        deadline = (1.2 * size + 50) / weights.sum() if eligible > 4 * size else np.inf
        while True:
            # A time is at least chance / weight, which spares most cells the logarithm.
            winners = np.flatnonzero(weights if deadline == np.inf else chance < deadline * weights)
            times = -np.log1p(-chance.ravel()[winners]) / weights.ravel()[winners]
            if np.count_nonzero(times < deadline) >= min(size, eligible) or deadline == np.inf:
                break
            deadline *= 8
    best = np.argsort(times)[:size]
    rows, columns = np.divmod(winners[best], weights.shape[1])
    cells = rows + block.rows.start, columns + block.columns.start
    return [times[best], *cells, *block.pick(rows, columns)]


def keep_earliest(parts: list[Picked], size: int) -> Picked:
    joined = join_picked(parts)
    best = np.argsort(joined[0], kind="stable")[:size]
    return [column[best] for column in joined]


class Cells(NamedTuple):
    """Drawn cells, in the order of drawing."""

    rows: Array
    columns: Array
    values: dict[Hashable, Array]


def draw_cells(
    stack: Stack,
    size: int,
    seeds: Sequence[int],
    *,
    mask: xr.DataArray | None = None,
    bias: xr.DataArray | None = None,
    exclude: tuple[Array, Array] | None = None,
) -> list[Cells]:
    """For each seed, up to ``size`` valid cells in proportion to area times bias; in one pass."""
    names = stack.names
    for what, layer in ("mask", mask), ("bias", bias):
        stack = stack if layer is None else stack.with_layer(what, layer)
    job = partial(_draw_block, size, tuple(seeds), mask is not None, bias is not None, exclude)
    drawn = reduce_blocks(stack.flat("Drawing cells"), job, partial(_merge, size), "draw")
    if not len(drawn[0][0]):
        raise empty_area(has_mask=mask is not None or bias is not None)
    return [Cells(r, c, dict(zip(names, values, strict=False))) for _, r, c, *values in drawn]


def empty_area(*, has_mask: bool) -> ValueError:
    if has_mask:
        return ValueError(
            "The mask is empty: it allows no cell at which all the predictors have a value. Widen "
            "it, and check its CRS and units."
        )
    return ValueError("No cell is left at which all the predictors have a value.")


def _draw_block(
    size: int,
    seeds: Sequence[int],
    has_mask: bool,
    has_bias: bool,
    exclude: tuple[Array, Array] | None,
    block: Block,
) -> list[Picked]:
    allowed = block.valid()
    if has_mask:
        allowed &= is_true(block.layers[-1 - has_bias])
    if exclude is not None:
        rows, columns = exclude[0] - block.rows.start, exclude[1] - block.columns.start
        inside = (rows >= 0) & (rows < len(allowed)) & (columns >= 0) & (columns < allowed.shape[1])
        allowed[rows[inside], columns[inside]] = False
    weights = allowed * (
        cell_areas(block.grid, block.rows, block.columns) if block.grid.crs else 1.0
    )
    if has_bias:
        weights *= np.where(allowed, block.layers[-1], 0)
        if (weights < 0).any():
            raise ValueError("The bias layer has negative values. It must hold relative effort.")
    return [draw(block, weights, size, seed) for seed in seeds]


def _merge(size: int, parts: list[list[Picked]]) -> list[Picked]:
    return [keep_earliest(list(same_seed), size) for same_seed in zip(*parts, strict=True)]
