"""The predictors at every so many rows and columns, for what costs too much at every cell."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.fitting.model import Model
from xsdm.grid.blockwise import map_blocks
from xsdm.grid.grid import Grid
from xsdm.grid.stack import Block, Stack
from xsdm.project.scoring import prepare, stack_for
from xsdm.report.shown_steps import Shown

Window = dict[Hashable, slice]
"""Of rows and columns; empty for the whole grid."""


def predictor_stack(model: Model, env: xr.Dataset) -> Stack:
    """The one that its maps read."""
    return stack_for(env, [prepare(model, env, placed=False)])


def strided(grid: Grid, cells: int, window: Window | None = None) -> Window:
    """About so many cells, spread evenly over the window; all of them, if there are no more."""
    spans = {
        dim: range(size)[(window or {}).get(dim, slice(None))]
        for dim, size in zip(grid.dims, grid.shape, strict=True)
    }
    stride = math.ceil(math.sqrt(math.prod(map(len, spans.values())) / cells))
    strides = {dim: min(stride, max(len(span) // 2, 1)) for dim, span in spans.items()}
    return {
        dim: slice(span.start + strides[dim] // 2, span.stop, strides[dim])
        for dim, span in spans.items()
    }


@dataclass(frozen=True)
class Lattice:
    """Its values are picked from the blocks that a map reads, so one pass can serve both."""

    names: tuple[Hashable, ...]
    cells: Window
    frame: xr.Dataset
    """Its coordinates."""
    picked: xr.DataArray
    """For each step and block, a list of the layers' values. Lazy if the layers are."""

    @classmethod
    def of(cls, stack: Stack, shown: Shown, cells: Window) -> "Lattice":
        grid = stack.grid
        coords = {dim: stack.source[dim] for dim in stack.extra if dim in stack.source.coords}
        frame = xr.Dataset(coords={**coords, **grid.coordinates()}).isel(cells)
        stack = replace(stack, variables=tuple(map(shown.take, stack.variables)))
        rows, columns = (
            np.arange(size)[cells[dim]] for dim, size in zip(grid.dims, grid.shape, strict=True)
        )
        job = partial(_pick, rows, columns)
        picked = map_blocks(stack, job, "lattice", dtype=object, summary=True)
        return cls(stack.names, cells, shown.take(frame), xr.DataArray(picked, dims=stack.dims))

    @property
    def stride(self) -> int:
        return max(each.step for each in self.cells.values())

    def layers(self) -> xr.Dataset:
        """In memory."""
        picked = self.picked.values
        steps = picked.shape[:-2]
        layers = {}
        for number, name in enumerate(self.names):
            planes = [
                np.block([[block[number] for block in row] for row in picked[at]])
                for at in np.ndindex(steps)
            ]
            layers[name] = self.picked.dims, np.reshape(planes, (*steps, *planes[0].shape))
        return self.frame.assign(layers)


def _pick(rows: Array, columns: Array, block: Block, out: Array) -> None:
    out[0, 0, 0] = block.pick(_within(rows, block.rows)[:, None], _within(columns, block.columns))


def _within(positions: Array, part: slice) -> Array:
    return positions[(positions >= part.start) & (positions < part.stop)] - part.start
