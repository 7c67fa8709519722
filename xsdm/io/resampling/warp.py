"""``Warp``: where the cells of a target grid lie in a source grid."""

from dataclasses import dataclass

import numpy as np

from xsdm.arrays import Array
from xsdm.grid.crs import parse_crs, reproject
from xsdm.grid.grid import Grid
from xsdm.io.resampling.kernels import Spans, refine_rows, torn_boxes

_NODE_SPACING = 16  # Target cells between the points that are projected exactly.
_TOLERANCE = 1e-4  # Of a source cell. Where interpolation errs by more, every point is projected.
_FARTHEST_METRES = 1e8  # Some projections send a pole to infinity; no raster reaches this far.


@dataclass(frozen=True)
class Window:
    """A rectangle of the target's cells."""

    top: int
    left: int
    height: int
    width: int


@dataclass(frozen=True)
class Warp:
    """Both grids run from north to south and from west to east.

    Positions are fractional rows and columns, with whole numbers on the edges of cells. They come
    as one array, with the rows first and then the columns.
    """

    source: Grid
    target: Grid
    coarsens: bool
    """Whether a new cell summarises the old ones within it, rather than those at its centre."""

    def project(self, rows: Array, columns: Array) -> Array:
        """The exact positions in the source of positions in the target; NaN off the map."""
        source_crs = self.source.require_crs("resampling")
        x, y = np.broadcast_arrays(
            self.target.x.centres(columns - 0.5), self.target.y.centres(rows - 0.5)
        )
        x, y = reproject(x, y, self.target.require_crs("resampling"), source_crs)
        unit = parse_crs(source_crs).axis_info[0].unit_conversion_factor
        on_map = np.maximum(np.abs(x), np.abs(y)) < _FARTHEST_METRES / unit
        x, y = np.where(on_map, [x, y], np.nan)
        if self.source.is_geographic:
            middle = self.source.x.low + self.source.x.span / 2
            x = x - 360 * np.floor((x - middle) / 360 + 0.5)
        row = (y - self.source.y.first) / self.source.y.step + 0.5
        column = (x - self.source.x.first) / self.source.x.step + 0.5
        return np.array([row, column])

    def boxes(self, window: Window) -> tuple[Spans, Spans]:
        """The part of the source that each cell of the window is made from."""
        centres = self._positions(window.top + 0.5, window.left + 0.5, window.height, window.width)
        if not self.coarsens:
            return self.spans(centres, centres)
        corners = self._positions(window.top, window.left, window.height + 1, window.width + 1)
        # A cell astride an interruption in the target has its corners, but no centre, on the map.
        astride = np.isnan(centres[0]) & ~np.isnan(corners[0, 1:, 1:])
        np.copyto(centres, corners[:, :-1, :-1], where=astride)
        # As in GDAL, the box lies between the north-western and the south-eastern corner.
        one = self._beside(centres, corners[:, :-1, :-1])
        other = self._beside(centres, corners[:, 1:, 1:])
        torn = torn_boxes(centres, one, other)
        one[:, torn], other[:, torn] = _mended(centres[:, torn], one[:, torn], other[:, torn])
        return self.spans(one, other)

    def spans(self, one: Array, other: Array) -> tuple[Spans, Spans]:
        """Boxes between opposite corners, as the kernels take them."""
        height, width = self.source.shape
        return (
            Spans(one[0].ravel(), other[0].ravel(), 0.0, height, False),
            Spans(one[1].ravel(), other[1].ravel(), 0.0, width, self.source.wraps),
        )

    def _beside(self, centres: Array, corners: Array) -> Array:
        """A copy of the corners, with longitudes within 180° of their centres'."""
        corners = corners.copy()
        if self.source.is_geographic:
            turn = 360 / self.source.x.step
            corners[1] -= turn * np.rint((corners[1] - centres[1]) / turn)
        return corners

    def _positions(self, top: float, left: float, height: int, width: int) -> Array:
        """``project`` for points a cell apart, by cubic interpolation where that is as good."""
        rows = top + _NODE_SPACING * np.arange(-1, (height - 1) // _NODE_SPACING + 3)
        columns = left + _NODE_SPACING * np.arange(-1, (width - 1) // _NODE_SPACING + 3)
        nodes = self.project(rows[:, None], columns)
        positions = np.array([_refined(each) for each in nodes])

        # Errors can cancel at the very middle of a patch, so look elsewhere too.
        agrees = np.ones((len(rows) - 3, len(columns) - 3), bool)
        for down, across in (8, 8), (3, 12):
            exact = self.project(rows[1:-2, None] + down, columns[1:-2] + across)
            found = positions[:, down::_NODE_SPACING, across::_NODE_SPACING]
            agrees &= (np.abs(found - exact) < _TOLERANCE).all(axis=0)
        positions = np.ascontiguousarray(positions[:, :height, :width])
        if not agrees.all():
            rough = np.repeat(np.repeat(~agrees, _NODE_SPACING, 0), _NODE_SPACING, 1)
            row, column = np.nonzero(rough[:height, :width])
            positions[:, row, column] = self.project(top + row, left + column)
        return positions


def _refined(nodes: Array) -> Array:
    """Lagrange's cubic between all but the outermost nodes, along both axes."""
    fractions = np.arange(_NODE_SPACING) / _NODE_SPACING
    weights = np.ones((_NODE_SPACING, 4))
    for own in range(4):
        for other in sorted({0, 1, 2, 3} - {own}):
            weights[:, own] *= (fractions + 1 - other) / (own - other)
    across = refine_rows(nodes.T.copy(), weights)
    return refine_rows(across.T.copy(), weights)


def _mended(centres: Array, one: Array, other: Array) -> tuple[Array, Array]:
    """Boxes for cells that a pole, an interruption or the map's edge runs through.

    Their corners would span places far apart. The nearer one is mirrored in the centre instead.
    """
    distances = np.abs(np.array([one, other]) - centres).sum(axis=1)
    nearer = np.where(distances[0] <= distances[1], one, other)
    # With one corner off the map, nothing says that the other is on this side of the tear.
    nearer = np.where(np.isnan(distances).any(axis=0), centres, nearer)
    return nearer, 2 * centres - nearer
