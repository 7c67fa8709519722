"""``Outlines``: polygons as plain arrays in a grid's cells, and their sums over a stack."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import dask.array as da
import numpy as np
import shapely

from xsdm.arrays import Array
from xsdm.common.parallel import compute
from xsdm.grid.blockwise import map_blocks
from xsdm.grid.coverage import polygon_sums
from xsdm.grid.geodesy import cell_areas
from xsdm.grid.grid import Axis, Grid
from xsdm.grid.stack import Block, Stack

_SNAP = 1e-9  # Of a cell. Rounding must not give a zone a sliver of the cells beside it.


@dataclass(frozen=True)
class Outlines:
    """A point's x and y count columns and rows from the grid's first corner."""

    points: Array
    ring_starts: Array
    signs: Array
    """What makes each outer ring add area, and each hole take it away."""
    polygon_starts: Array
    """Each polygon's first ring."""
    tilts: Array
    """By what share of their mean width the cells of each row widen, from top to bottom."""
    windows: Array
    """Each polygon's top, bottom, left and right, in whole cells of the grid."""
    owners: Array

    @classmethod
    def of(cls, polygons: Array, owners: Array, grid: Grid) -> Outlines:
        """From polygons in the grid's coordinates."""
        west, south, east, north = shapely.bounds(polygons).T
        rows = np.sort([_in_cells(south, grid.y), _in_cells(north, grid.y)], axis=0)
        columns = np.sort([_in_cells(west, grid.x), _in_cells(east, grid.x)], axis=0)
        edges = np.floor(rows[0]), np.ceil(rows[1]), np.floor(columns[0]), np.ceil(columns[1])
        whole = slice(0, grid.y.size), slice(0, grid.x.size)
        kept, windows = _meeting(np.column_stack(edges), *whole)
        rings, polygon = shapely.get_rings(polygons[kept], return_index=True)
        x, y = shapely.get_coordinates(rings).T
        points = np.column_stack([_in_cells(x, grid.x), _in_cells(y, grid.y)])
        ring_starts = np.r_[0, np.cumsum(shapely.get_num_coordinates(rings), dtype=np.int64)]
        polygon_starts = np.searchsorted(polygon, np.arange(len(kept) + 1))
        signs = _turning(points, ring_starts)
        signs[polygon_starts[:-1]] *= -1
        return cls(points, ring_starts, signs, polygon_starts, _tilts(grid), windows, owners[kept])

    def sums(self, stack: Stack, zones: int, limits: Array) -> Array:
        """An array of the stack's extra dimensions, zones, and the sums of ``polygon_sums``.

        The values are the stack's first layer. ``limits`` has the lowest value of each class in
        its last layer, and the lowest above it.
        """
        totals = np.zeros((*stack.extra.values(), zones, 2 + len(limits)))
        if not len(self.owners):
            return totals
        job = partial(_sum_block, self, limits)
        shares = map_blocks(stack, job, "zonal", dtype=object, summary=True)
        if isinstance(shares, da.Array):
            rows, columns = self._chunks_met(stack)
            # Chunks without a zone are never read. vindex puts its own axis first.
            wanted = da.moveaxis(shares.vindex[..., rows, columns], 0, -1)
            (shares,) = compute([wanted], "zonal")
        for at, share in np.ndenumerate(shares):
            if share is not None:
                totals[at[: len(stack.extra)]][share.zones] += share.sums
        return totals

    def _chunks_met(self, stack: Stack) -> tuple[Array, ...]:
        row_ends, column_ends = (np.cumsum(stack.chunks[dim]) for dim in stack.grid.dims)
        rows = np.searchsorted(row_ends, self.windows[:, :2] - [0, 1], "right")
        columns = np.searchsorted(column_ends, self.windows[:, 2:] - [0, 1], "right")
        is_met = np.zeros((len(row_ends), len(column_ends)), bool)
        for top, bottom, left, right in np.unique(np.hstack([rows, columns]), axis=0):
            is_met[top : bottom + 1, left : right + 1] = True
        return np.nonzero(is_met)


@dataclass(frozen=True)
class _Share:
    """One block's sums, for only the zones that it meets."""

    zones: Array
    sums: Array


def _sum_block(outlines: Outlines, limits: Array, block: Block, out: Array) -> None:
    chosen, windows = _meeting(outlines.windows, block.rows, block.columns)
    out[0, 0, 0] = None
    if not len(chosen):
        return
    values = np.ascontiguousarray(block.layers[0])
    classes = values
    if len(block.layers) > 1:
        classes = np.ascontiguousarray(block.layers[-1], values.dtype)
    sums = polygon_sums(
        (
            outlines.points,
            outlines.ring_starts,
            outlines.signs,
            outlines.polygon_starts,
            outlines.tilts,
        ),
        chosen,
        windows,
        (int(block.rows.start), int(block.columns.start)),
        (_read_only(values), _read_only(classes)),
        np.ascontiguousarray(cell_areas(block.grid, block.rows, block.columns)),
        limits.astype(values.dtype),  # As `binary` does: a float32 0.7 lies below the double 0.7.
    )
    zones, places = np.unique(outlines.owners[chosen], return_inverse=True)
    by_zone = np.zeros((len(zones), sums.shape[1]))
    np.add.at(by_zone, places, sums)
    out[0, 0, 0] = _Share(zones, by_zone)


def _read_only(values: Array) -> Array:
    """Numba would compile once for arrays that can be written to, and again for the others."""
    view = values.view()
    view.flags.writeable = False
    return view


def _meeting(windows: Array, rows: slice, columns: slice) -> tuple[Array, Array]:
    """The windows that meet a block, and their parts within it, counted from its corner."""
    first = np.repeat([rows.start, columns.start], 2)
    last = np.repeat([rows.stop, columns.stop], 2)
    top, bottom, left, right = windows.T
    meets_rows = (top < rows.stop) & (bottom > rows.start)
    chosen = np.flatnonzero(meets_rows & (left < columns.stop) & (right > columns.start))
    return chosen, (windows[chosen].clip(first, last) - first).astype(np.int64)


def _in_cells(coordinates: Array, axis: Axis) -> Array:
    cells = (coordinates - axis.first) / axis.step + 0.5
    nearest = np.rint(cells)
    return np.where(np.abs(cells - nearest) < _SNAP, nearest, cells)


def _turning(points: Array, ring_starts: Array) -> Array:
    """The sign of each ring's area. GEOS can misjudge a ring that a projection has folded."""
    x, y = points.T
    x = x - x[ring_starts[:-1]].repeat(np.diff(ring_starts))
    # Each ring starts and ends at 0, so the step from one ring to the next adds nothing.
    strips = (x[:-1] + x[1:]) * np.diff(y)
    return np.sign(np.add.reduceat(strips, ring_starts[:-1])).astype(np.int64)


def _tilts(grid: Grid) -> Array:
    if not grid.is_geographic:
        return np.zeros(grid.y.size)
    y = grid.y
    halves = replace(grid, y=Axis(y.dim, y.first - y.step / 4, y.step / 2, 2 * y.size))
    upper, lower = cell_areas(halves, slice(None), slice(None)).reshape(-1, 2).T
    return np.divide(4 * (lower - upper), lower + upper, np.zeros(y.size), where=lower + upper > 0)
