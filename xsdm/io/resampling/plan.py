"""Which rows and columns of the source each part of the target can need."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from xsdm.arrays import Array
from xsdm.io.resampling.cells import cells_read
from xsdm.io.resampling.kernels import touched
from xsdm.io.resampling.warp import Warp, Window

CHUNK_SIDE = 1024
_MOST_SOURCE_CELLS = 2**23  # A piece that could read more is split.
_STEPS = 16  # Across a window, at least. A smaller window is looked at cell by cell.
_STEPS_OF_REACH = 3  # Two reach any cell; the third allows for the stretch at the rim of a map.
_CELLS_OF_REACH = 2


@dataclass(frozen=True)
class Piece:
    """The work of one task."""

    window: Window
    rows: Array
    """Runs of the source's rows, as a start and a stop each."""
    columns: Array


@lru_cache(maxsize=8)
def plan(warp: Warp) -> dict[Window, list[Piece]]:
    """The chunks of the result, each with its pieces. What no piece covers is off the source."""
    whole = Window(0, 0, *warp.target.shape)
    return {chunk: list(_pieces(warp, chunk)) for chunk in _split(whole, CHUNK_SIDE)}


@lru_cache(maxsize=8)
def overlaps(warp: Warp) -> bool:
    """Whether any cell of the target lies on the source."""
    windows = (piece.window for pieces in plan(warp).values() for piece in pieces)
    return any(touched(*warp.boxes(window))[0].any() for window in windows)


def _split(window: Window, side: int) -> Iterator[Window]:
    for down, across in product(range(0, window.height, side), range(0, window.width, side)):
        height = min(side, window.height - down)
        width = min(side, window.width - across)
        yield Window(window.top + down, window.left + across, height, width)


def _pieces(warp: Warp, window: Window) -> Iterator[Piece]:
    side = max(window.height, window.width)
    rows, columns = _reach(warp, window) if side > _STEPS else cells_read(warp.boxes(window))
    cells = np.count_nonzero(rows) * np.count_nonzero(columns)
    if cells > _MOST_SOURCE_CELLS and side > 1:
        for part in _split(window, (side + 1) // 2):
            yield from _pieces(warp, part)
    elif cells:
        yield Piece(window, _runs(rows), _runs(columns))


def _runs(marked: Array) -> Array:
    return np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)


def _reach(warp: Warp, window: Window) -> tuple[Array, Array]:
    """The source's rows and columns around a lattice of points over the window.

    An outline would not do: it misses a pole within, and comes apart at the edges of a map. But
    each cell has a lattice point nearby on its own side of any such edge.
    """
    step = min(max(window.height, window.width) / _STEPS, max(warp.target.shape) / 128)
    step = max(step, 1.0)
    rows = window.top + step * np.arange(-1, np.ceil(window.height / step) + 2)
    columns = window.left + step * np.arange(-1, np.ceil(window.width / step) + 2)
    nodes = warp.project(rows[:, None], columns)
    down = _stride(nodes.swapaxes(1, 2)).swapaxes(1, 2)
    across = _stride(nodes)
    reach = _STEPS_OF_REACH * (down + across) + _CELLS_OF_REACH
    return touched(*warp.spans(nodes - reach, nodes + reach))


def _stride(nodes: Array) -> Array:
    """How far a step along the last axis moves in the source, not counting leaps over an edge."""
    moves = np.abs(np.diff(nodes, prepend=np.nan, append=np.nan))
    stride = np.nan_to_num(np.fmin(moves[..., :-1], moves[..., 1:]))
    # A point on the rim may have no neighbour on the map in this direction: ask the next line.
    widest = stride.copy()
    np.maximum(widest[:, 1:], stride[:, :-1], out=widest[:, 1:])
    np.maximum(widest[:, :-1], stride[:, 1:], out=widest[:, :-1])
    return widest
