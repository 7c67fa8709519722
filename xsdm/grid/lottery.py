"""Weighted draws of cells without replacement, the same for any chunking.

Each cell gets an exponential waiting time from a hash of the seed and its place on Earth,
divided by its weight; the earliest cells win (Efraimidis and Spirakis 2006).
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.grid.blockwise import reduce_blocks
from xsdm.grid.geodesy import cell_areas
from xsdm.grid.sampling import Picked, Picker, join_picked
from xsdm.grid.stack import Block, Stack, is_true
from xsdm.scorers.jit import inline, kernel


@inline
def _mix(word: np.uint64) -> np.uint64:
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
    winners = np.empty(0, np.intp)
    times = np.empty(0)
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
    step: Array | None = None
    """For layers that vary in time or depth."""


Region = Callable[[Block], Array]
"""Says which cells of a block lie in it."""


@dataclass(frozen=True)
class Lottery:
    """The job of drawing valid cells in proportion to area times bias, several times over.

    The stack's last layers are the mask and then the bias, if there are such.
    """

    size: int
    tickets: tuple[tuple[int, Region | None], ...]
    """For each draw: its seed, and any region that it keeps to."""
    has_mask: bool = False
    has_bias: bool = False
    exclude: tuple[Array, Array] | None = None

    def __call__(self, block: Block) -> list[Picked]:
        weights = self.weights(block)
        has_cells = weights.any()
        drawn = []
        for seed, region in self.tickets:
            own = weights * region(block) if region is not None and has_cells else weights
            drawn.append(draw(block, own, self.size, seed))
        return drawn

    def weights(self, block: Block) -> Array:
        allowed = block.valid()
        if self.has_mask:
            allowed &= is_true(block.layers[-2 if self.has_bias else -1])
        if self.exclude is not None:
            rows = self.exclude[0] - block.rows.start
            columns = self.exclude[1] - block.columns.start
            height, width = allowed.shape
            inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
            allowed[rows[inside], columns[inside]] = False
        areas = cell_areas(block.grid, block.rows, block.columns) if block.grid.crs else 1.0
        weights = np.where(allowed, areas, 0.0)
        if self.has_bias:
            weights *= np.where(allowed, block.layers[-1], 0)
            if (weights < 0).any():
                raise ValueError(
                    "The bias layer has negative values. It must hold relative effort."
                )
        return weights

    def merge(self, parts: list[list[Picked]]) -> list[Picked]:
        return [keep_earliest(list(same), self.size) for same in zip(*parts, strict=True)]

    def winners(self, stack: Stack, drawn: list[Picked]) -> list[Cells]:
        """The cells of each draw, with the values of the layers other than mask and bias."""
        if not len(drawn[0][0]):
            raise empty_area(has_mask=self.has_mask or self.has_bias)
        names = list(stack.names)
        if self.has_bias:
            names.pop()
        if self.has_mask:
            names.pop()
        return [
            Cells(rows, columns, dict(zip(names, values, strict=False)))
            for _, rows, columns, *values in drawn
        ]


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
    if mask is not None:
        stack = stack.with_layer("mask", mask)
    if bias is not None:
        stack = stack.with_layer("bias", bias)
    tickets = tuple((seed, None) for seed in seeds)
    lottery = Lottery(
        size, tickets, has_mask=mask is not None, has_bias=bias is not None, exclude=exclude
    )
    drawn = reduce_blocks(stack.flat("Drawing cells"), lottery, lottery.merge, "draw")
    return lottery.winners(stack, drawn)


def sample_and_draw(
    stack: Stack, rows: Array, columns: Array, lottery: Lottery
) -> tuple[dict[Hashable, Array], list[Cells]]:
    """``values_at`` the cells, and the lottery's draws, from one read of each chunk."""
    stack = stack.flat("Drawing cells")
    picker = Picker.of(stack.grid, rows, columns)
    job = partial(_pick_and_draw, picker, lottery)
    picked, drawn = reduce_blocks(stack, job, partial(_merge_both, lottery), "sample-and-draw")
    return picker.values(stack.names, picked), lottery.winners(stack, drawn)


def _pick_and_draw(picker: Picker, lottery: Lottery, block: Block) -> tuple[Picked, list[Picked]]:
    return picker(block), lottery(block)


def _merge_both(
    lottery: Lottery, parts: list[tuple[Picked, list[Picked]]]
) -> tuple[Picked, list[Picked]]:
    picked, drawn = zip(*parts, strict=True)
    return join_picked(list(picked)), lottery.merge(list(drawn))


def empty_area(*, has_mask: bool) -> ValueError:
    if has_mask:
        return ValueError(
            "The mask is empty: it allows no cell at which all the predictors have a value. Widen "
            "it, and check its CRS and units."
        )
    return ValueError("No cell is left at which all the predictors have a value.")
