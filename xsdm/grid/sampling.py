"""The values of layers at points."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from xsdm.arrays import Array
from xsdm.common.schema import is_text
from xsdm.grid.blockwise import reduce_blocks
from xsdm.grid.grid import Grid
from xsdm.grid.picking import values_at_steps
from xsdm.grid.stack import Block, Stack

Picked = list[Array]
"""Parallel arrays with an item per cell."""


def join_picked(parts: list[Picked]) -> Picked:
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


@dataclass(frozen=True)
class Picker:
    """The job that reads a stack's layers at some cells."""

    rows: Array
    """Sorted, and without the cells that are off the grid."""
    columns: Array
    positions: Array
    """Where each of these was among all the cells."""
    count: int

    @classmethod
    def of(cls, grid: Grid, rows: Array, columns: Array) -> Picker:
        inside = np.flatnonzero(rows >= 0)
        inside = inside[np.argsort(rows[inside] * grid.x.size + columns[inside])]
        return cls(rows[inside], columns[inside], inside, len(rows))

    def __call__(self, block: Block) -> Picked:
        """The first array says which of the cells were found."""
        first, end = np.searchsorted(self.rows, [block.rows.start, block.rows.stop])
        band = self.columns[first:end]
        own = first + np.flatnonzero((band >= block.columns.start) & (band < block.columns.stop))
        rows = self.rows[own] - block.rows.start
        columns = self.columns[own] - block.columns.start
        return [own, *block.pick(rows, columns)]

    def values(self, names: Sequence[Hashable], picked: Picked) -> dict[Hashable, Array]:
        """Each layer in the order of the cells, missing for those off the grid."""
        found, *layers = picked
        values = {}
        for name, layer in zip(names, layers, strict=True):
            values[name] = np.full(self.count, np.nan, object if is_text(layer) else layer.dtype)
            values[name][self.positions[found]] = layer
        return values


def values_at(
    stack: Stack, rows: Array, columns: Array, step: Array | None = None
) -> dict[Hashable, Array]:
    """Each layer at the cells, missing where the row or step is -1. Reads only their chunks."""
    if step is not None and stack.extra:
        return values_at_steps(stack, rows, columns, step)
    stack = stack.flat("Sampling")
    picker = Picker.of(stack.grid, rows, columns)
    if not len(picker.rows):
        return {name: np.full(len(rows), np.nan) for name in stack.names}
    cells = picker.rows, picker.columns
    picked = reduce_blocks(stack, picker, join_picked, "sample", cells=cells)
    return picker.values(stack.names, picked)
