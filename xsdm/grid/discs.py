"""``Discs``: how circles of one radius on the ground lie on a grid."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyproj
from numpy.polynomial import chebyshev

from xsdm.arrays import Array
from xsdm.common.parallel import one_blas_thread
from xsdm.grid.crs import WGS84, is_in_degrees, parse_crs, reproject
from xsdm.grid.geodesy import MEAN_RADIUS_KM, cartesian, cell_areas, positions, size_range
from xsdm.grid.grid import Grid

WIDEST_KM = 5000
"""Up to this radius a chord stands for a geodesic, and a circle's rim tells what is inside."""
_PURPOSE = "a radius in km"
_BEARINGS = np.arange(0.0, 360.0, 15.0)
_SLACK = 1.05  # Of the radius, for what lies between the bearings and between the nodes.
_STEADY_KM = 100  # Over this distance, a map's scale is linear to 0.003%.
_ROUND_TRIP_KM = 10  # Some inverses, such as Robinson's, are approximate.
_DEGREE = 12
_TOLERANCE = 1e-6  # Of the radius.


class Ground(NamedTuple):
    """Where the cells of a window lie on the Earth. An axis of length 1 holds for all cells."""

    places: Array
    """By row and column. Times the row's ``scales``, they are Earth-centred km."""
    scales: Array
    areas: Array
    ends: Array
    """For each row, the first column on the globe and the one after the last."""


@dataclass(frozen=True)
class Discs:
    """The circles around all cells."""

    grid: Grid
    radius_km: float
    is_cylindrical: bool
    """Whether rows are parallels and columns meridians, as in lon/lat and Mercator."""
    turn: float
    """How many columns go around the Earth, if that is the same in all rows; else infinite."""

    @classmethod
    def of(cls, grid: Grid, radius_km: float) -> Discs:
        crs = grid.require_crs(_PURPOSE)
        step = abs(grid.x.step) if grid.is_geographic else _meridian_step(grid)
        is_cylindrical = step is not None
        if is_in_degrees(crs):
            step = abs(grid.x.step)
        turn = 360 / step if step else math.inf
        return cls(grid, radius_km, is_cylindrical, grid.x.size if grid.wraps else turn)

    @property
    def reach(self) -> tuple[int, int]:
        """The most rows and columns between a cell and one in its disc."""
        return _reach(self)

    @property
    def steady_columns(self) -> int:
        """If two discs this near in a row have the same shape, so have those between them."""
        if self.is_cylindrical:
            return self.grid.x.size
        widest, _ = size_range(self.grid)[1]
        return max(int(_STEADY_KM / widest), 1)

    def ground(self, rows: slice, columns: range) -> Ground:
        """For rows of the grid, and columns that may go beyond it."""
        row_numbers = np.arange(rows.start, rows.stop)
        column_numbers = np.asarray(columns)
        if self.is_cylindrical:
            return self._cylinder(rows, row_numbers, column_numbers)
        places = self._interpolated(row_numbers, column_numbers)
        if places is None:
            places = np.array([self._places(row, column_numbers) for row in row_numbers])
        inside = slice(max(columns.start, 0), min(columns.stop, self.grid.x.size))
        beyond = inside.start - columns.start, columns.stop - inside.stop
        areas = np.pad(cell_areas(self.grid, rows, inside), ((0, 0), beyond))
        ends = _ends(np.isfinite(places[..., 0]))
        return Ground(places, np.ones((len(places), 3)), areas, ends)

    def _cylinder(self, rows: slice, row_numbers: Array, column_numbers: Array) -> Ground:
        x, y, z = positions(self.grid, row_numbers, np.zeros(1)).T
        ring = np.hypot(x, y)
        angles = column_numbers * (2 * np.pi / self.turn)
        places = np.column_stack([np.cos(angles), np.sin(angles), np.ones(len(angles))])
        # Some world grids repeat their first column at the end, and it must count only once.
        distinct = min(len(angles), round(self.turn))
        areas = np.ascontiguousarray(cell_areas(self.grid, rows, slice(0, 1)))
        ends = np.tile([0, distinct], (len(ring), 1))
        return Ground(places[None], np.column_stack([ring, ring, z]), areas, ends)

    def _interpolated(self, rows: Array, columns: Array) -> Array | None:
        """Places from a polynomial, if one fits. Projecting each cell costs more than its mean."""
        nodes = chebyshev.chebpts2(2 * _DEGREE + 1)
        node_rows = np.interp(nodes, [-1, 1], rows[[0, -1]])
        node_columns = np.interp(nodes, [-1, 1], columns[[0, -1]])
        known = self._places(node_rows[:, None], node_columns)
        if not np.isfinite(known).all():
            return None
        with one_blas_thread:
            fit = np.linalg.pinv(chebyshev.chebvander(nodes, _DEGREE))

            def evaluate(down: Array, across: Array) -> Array:
                along_rows = chebyshev.chebvander(across, _DEGREE) @ fit @ known
                terms = fit @ along_rows.reshape(len(nodes), -1)
                return (chebyshev.chebvander(down, _DEGREE) @ terms).reshape(len(down), -1, 3)

            if np.abs(evaluate(nodes, nodes) - known).max() > _TOLERANCE * self.radius_km:
                return None
            return evaluate(np.linspace(-1, 1, len(rows)), np.linspace(-1, 1, len(columns)))

    def _places(self, rows: Array, columns: Array) -> Array:
        return cartesian(*self._lonlat(rows, columns))

    def _lonlat(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        """NaN off the globe. Some projections give a place there, which does not lead back."""
        lon, lat = _unproject(self.grid, rows, columns)
        if self.is_cylindrical:
            return lon, lat
        down, across = self._offsets(rows, columns, lon, lat)
        astray = np.hypot(down * self.grid.y.step, across * self.grid.x.step)
        on_globe = astray * _km_per_unit(self.grid) < _ROUND_TRIP_KM
        return np.where(on_globe, lon, np.nan), np.where(on_globe, lat, np.nan)

    def _offsets(self, rows: Array, columns: Array, lon: Array, lat: Array) -> tuple[Array, Array]:
        """How many rows and columns lead from cells to places, the short way around."""
        grid = self.grid
        x, y = lon, lat
        if not grid.is_geographic:
            x, y = reproject(lon, lat, WGS84, grid.require_crs(_PURPOSE))
        down = (y - grid.y.centres(rows)) / grid.y.step
        across = (x - grid.x.centres(columns)) / grid.x.step
        if math.isfinite(self.turn):
            with np.errstate(invalid="ignore"):
                across = (across + self.turn / 2) % self.turn - self.turn / 2
        return down, across


def _unproject(grid: Grid, rows: Array, columns: Array) -> tuple[Array, Array]:
    x, y = np.broadcast_arrays(grid.x.centres(columns), grid.y.centres(rows))
    return grid.lonlat(x, y, _PURPOSE)


def _km_per_unit(grid: Grid) -> float:
    crs = parse_crs(grid.require_crs(_PURPOSE))
    radians_or_metres = crs.axis_info[0].unit_conversion_factor
    return radians_or_metres * (MEAN_RADIUS_KM if crs.is_geographic else 0.001)


def _meridian_step(grid: Grid) -> float | None:
    """The degrees from one column to the next, if the projection is cylindrical."""
    rows = np.linspace(-0.25, grid.y.size - 0.75, 5)[:, None]
    columns = np.array([0, 0.5, grid.x.size / 3, grid.x.size - 1])
    lon, lat = _unproject(grid, rows, columns)
    if not np.isfinite([lon, lat]).all():
        return None
    east = (lon - lon[0, 0] + 180) % 360 - 180
    if max(np.ptp(east, axis=0).max(), np.ptp(lat, axis=1).max()) > 1e-9:
        return None
    return float(2 * abs(east[0, 1]))


@lru_cache(maxsize=64)
def _reach(discs: Discs) -> tuple[int, int]:
    """From the rims of the discs around a lattice of cells."""
    height, width = discs.grid.shape
    radius_km = discs.radius_km * _SLACK
    # Where a map has an outline, its scale changes fast, and its sides may meet.
    for nodes in 13, 65:
        rows = np.linspace(0, height - 1, nodes)[:, None, None]
        columns = np.linspace(0, width - 1, 1 if discs.is_cylindrical else nodes)[:, None]
        lon, lat = discs._lonlat(rows, columns)
        on_globe = np.isfinite(lon[..., 0])
        if on_globe.all():
            break
    _ends(on_globe)
    starts = np.broadcast_arrays(lon, np.clip(lat, -90, 90), _BEARINGS, 1000 * radius_km)
    start_lon, start_lat, bearings, metres = starts
    rim_lon, rim_lat, _ = pyproj.Geod(ellps="WGS84").fwd(start_lon, start_lat, bearings, metres)
    down, across = discs._offsets(rows, columns, rim_lon, rim_lat)
    known = np.isfinite(down) & np.isfinite(across)
    down = np.clip(down, -rows, height - 1 - rows)
    most_rows = math.ceil(np.abs(down[known]).max(initial=0))
    most_columns = math.ceil(np.abs(across[known]).max(initial=0))
    return most_rows, min(most_columns, width) if on_globe.all() else width


def _ends(on_globe: Array) -> Array:
    first = on_globe.argmax(axis=1)
    count = on_globe.sum(axis=1)
    stop = on_globe.shape[1] - on_globe[:, ::-1].argmax(axis=1)
    if ((count > 0) & (stop - first > count)).any():
        raise ValueError(
            "The grid spans a gap in its projection, as a world map in Goode's homolosine does, "
            "so neighbours on the ground are not neighbours in it. Crop it to one lobe, or "
            "resample it with xsdm.open_predictors(..., like=...)."
        )
    return np.column_stack([first, first + count])
