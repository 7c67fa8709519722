"""What a task does: from chunks of the source to the values of one window of the target."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from xsdm.arrays import Array
from xsdm.io.resampling import kernels
from xsdm.io.resampling.kernels import Spans
from xsdm.io.resampling.rim import has_rim, on_rim
from xsdm.io.resampling.warp import Warp, Window

# The first four are in the order in which GDAL tries them.
_NEIGHBOURS = ((0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, -1), (-1, 1))


class _Mosaic(NamedTuple):
    """The cells that a window reads, and where it holds each row and column of the source."""

    values: Array
    row_at: Array
    column_at: Array


def resample_window(
    warp: Warp,
    window: Window,
    categorical: bool,
    dtype: np.dtype,
    row_starts: Array,
    column_starts: Array,
    chunks: Sequence[Sequence[Array]],
) -> Array:
    """The window's values, from the source's chunks that begin at these rows and columns."""
    boxes = warp.boxes(window)
    in_rows, in_columns = cells_read(boxes)
    leading = chunks[0][0].shape[:-2]
    out = np.full((*leading, window.height, window.width), np.nan, dtype)
    if not in_rows.any():
        return out
    row_copies, row_at = _copies(in_rows, row_starts, [row[0].shape[-2] for row in chunks])
    column_copies, column_at = _copies(in_columns, column_starts, [c.shape[-1] for c in chunks[0]])
    mosaic = _Mosaic(np.empty((row_at.max() + 1, column_at.max() + 1), dtype), row_at, column_at)
    for extra in np.ndindex(leading):
        for (i, rows, to_rows), (j, columns, to_columns) in product(row_copies, column_copies):
            mosaic.values[to_rows, to_columns] = chunks[i][j][*extra, rows, columns]
        if warp.coarsens:
            summarise = kernels.mode if categorical else kernels.average
            values = summarise(*mosaic, *boxes)
            _fill_rim(warp, mosaic, boxes, values)
        else:
            values = _at_centres(warp, mosaic, boxes, categorical)
        out[extra] = values.reshape(window.height, window.width)
    return out


def cells_read(boxes: tuple[Spans, Spans]) -> tuple[Array, Array]:
    """Which rows, and which columns, of the source are in the boxes or next to them."""
    return kernels.touched(*_padded(boxes, 1.0))


def _padded(boxes: tuple[Spans, Spans], padding: float) -> tuple[Spans, Spans]:
    rows, columns = boxes
    return rows._replace(padding=padding), columns._replace(padding=padding)


def _at_centres(
    warp: Warp, mosaic: _Mosaic, centres: tuple[Spans, Spans], categorical: bool
) -> Array:
    """The nearest class, or the bilinear value. As in GDAL, a missing cell stays missing."""
    nearest, bilinear = kernels.at_points(*mosaic, *centres)
    _fill_rim(warp, mosaic, centres, nearest)
    if categorical:
        return nearest
    return np.where(np.isnan(nearest) | np.isnan(bilinear), nearest, bilinear)


def _fill_rim(warp: Warp, mosaic: _Mosaic, boxes: tuple[Spans, Spans], values: Array) -> None:
    """A world map leaves out cells that its rim cuts through, which would show as a seam."""
    if not has_rim(warp.source):
        return

    def at(positions: Array, padding: float = 0.0) -> Array:
        return kernels.average(*mosaic, *_padded(warp.spans(positions, positions), padding))

    missing = np.flatnonzero(np.isnan(values))
    middles = np.array([(spans.one[missing] + spans.other[missing]) / 2 for spans in boxes])
    sizes = np.reshape(warp.source.shape, (2, 1))
    chosen = np.flatnonzero(((middles >= 0) & (middles < sizes)).all(axis=0))
    chosen = chosen[~np.isnan(at(middles[:, chosen], padding=1.0))]
    if not len(chosen):
        return
    chosen = chosen[on_rim(warp.source, *np.floor(middles[:, chosen]))]
    for shift in _NEIGHBOURS:
        neighbours = at(middles[:, chosen] + np.reshape(shift, (2, 1)))
        values[missing[chosen]] = neighbours
        chosen = chosen[np.isnan(neighbours)]


def _copies(
    wanted: Array, starts: Array, sizes: Sequence[int]
) -> tuple[list[tuple[int, slice, slice]], Array]:
    """Along one axis: each useful chunk with what to copy where, and each cell's new place."""
    copies = []
    place = np.full(len(wanted), -1)
    filled = 0
    for number, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        own = np.flatnonzero(wanted[start : start + size])
        if len(own):
            length = own[-1] + 1 - own[0]
            copies.append((number, slice(own[0], own[-1] + 1), slice(filled, filled + length)))
            place[start + own] = filled + own - own[0]
            filled += length
    if (place[wanted] < 0).any():
        raise ValueError(
            "The layer's CRS and that of like= distort each other too much to resample in chunks. "
            "Warp the layer to the target's grid first, for example with gdalwarp."
        )
    return copies, place
