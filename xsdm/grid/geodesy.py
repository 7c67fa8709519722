"""Distances and areas on the WGS 84 ellipsoid, in km and km²."""

from functools import lru_cache

import numpy as np
import pyproj

from xsdm.arrays import Array
from xsdm.grid.grid import Axis, Grid

_ELLIPSOID = pyproj.Geod(ellps="WGS84")
_EQUATORIAL_KM = _ELLIPSOID.a / 1000
_FLATTENING = _ELLIPSOID.f
_ECCENTRICITY_SQUARED = _FLATTENING * (2 - _FLATTENING)
MEAN_RADIUS_KM = 6371.0088
_LATTICE = 256
_MOST_NUDGE = 0.125
_WIDTH, _HEIGHT, _AREA = range(3)


def cartesian(lon: Array, lat: Array) -> Array:
    """Earth-centred km along a new last axis. No seam at the antimeridian or the poles."""
    with np.errstate(invalid="ignore"):
        lon = np.radians(lon)
        lat = np.radians(lat)
        normal = _EQUATORIAL_KM / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(lat) ** 2)
        ring = normal * np.cos(lat)
        height = normal * (1 - _ECCENTRICITY_SQUARED) * np.sin(lat)
        return np.stack(np.broadcast_arrays(ring * np.cos(lon), ring * np.sin(lon), height), -1)


def chord(distance_km: float) -> float:
    """The straight line under a geodesic: good to 0.002% at 1,000 km, 0.05% at 5,000 km."""
    angle = distance_km / (2 * MEAN_RADIUS_KM)
    if angle < np.pi / 2:
        return 2 * MEAN_RADIUS_KM * float(np.sin(angle))
    return 3 * MEAN_RADIUS_KM  # Longer than any chord, so it reaches the whole Earth.


def positions(grid: Grid, rows: Array, columns: Array) -> Array:
    """``cartesian`` of cells, whose numbers may be fractional."""
    x, y = np.broadcast_arrays(grid.x.centres(columns), grid.y.centres(rows))
    return cartesian(*grid.lonlat(x, y, "distances and areas"))


def cell_areas(grid: Grid, rows: slice, columns: slice) -> Array:
    """km², in an array that broadcasts to the window."""
    if not grid.is_geographic:
        return _interpolate(grid, rows, columns, _AREA)
    centres = grid.y.centres(rows)
    half = abs(grid.y.step) / 2
    band = _area_from_equator(centres + half) - _area_from_equator(centres - half)
    return (band * np.radians(abs(grid.x.step)))[:, None]


def cell_sizes(grid: Grid, rows: slice, columns: slice) -> tuple[Array, Array]:
    """Width and height on the ground in km, in arrays that broadcast to the window."""
    if not grid.is_geographic:
        return _interpolate(grid, rows, columns, _WIDTH), _interpolate(grid, rows, columns, _HEIGHT)
    latitude = np.radians(grid.y.centres(rows))[:, None]
    squeeze = 1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
    east = _EQUATORIAL_KM * np.cos(latitude) / np.sqrt(squeeze)
    north = _EQUATORIAL_KM * (1 - _ECCENTRICITY_SQUARED) / squeeze**1.5
    return east * np.radians(abs(grid.x.step)), north * np.radians(abs(grid.y.step))


def size_range(grid: Grid) -> tuple[Array, Array]:
    """The smallest and the largest (width, height) of any cell, in km."""
    if grid.is_geographic:
        widths, heights = cell_sizes(grid, slice(None), slice(None))
    else:
        widths, heights, _ = _measures(grid)
    return np.array([widths.min(), heights.min()]), np.array([widths.max(), heights.max()])


def _area_from_equator(latitude: Array) -> Array:
    """Per radian of longitude."""
    sine = np.sin(np.radians(np.clip(latitude, -90, 90)))
    e = np.sqrt(_ECCENTRICITY_SQUARED)
    polar_squared = _EQUATORIAL_KM**2 * (1 - _ECCENTRICITY_SQUARED)
    return polar_squared / 2 * (sine / (1 - (e * sine) ** 2) + np.arctanh(e * sine) / e)


def _nodes(axis: Axis) -> Array:
    return np.linspace(0, axis.size - 1, min(axis.size, _LATTICE))


def _nudge(grid: Grid) -> float:
    """The part of a cell over which its scale is measured: a km at most, as the Earth is curved."""
    middle = np.full(2, (grid.y.size - 1) / 2), (grid.x.size - 1) / 2 + np.array([0, _MOST_NUDGE])
    km = np.linalg.norm(np.diff(positions(grid, *middle), axis=0))
    return float(_MOST_NUDGE / km) if km > 1 else _MOST_NUDGE


@lru_cache(maxsize=8)
def _measures(grid: Grid) -> Array:
    """Width, height and area of a projected grid's cells, on a lattice that spans it."""
    from scipy.ndimage import distance_transform_edt

    rows = _nodes(grid.y)[:, None]
    columns = _nodes(grid.x)
    nudge = _nudge(grid)
    across = positions(grid, rows, columns + nudge) - positions(grid, rows, columns - nudge)
    down = positions(grid, rows + nudge, columns) - positions(grid, rows - nudge, columns)
    across /= 2 * nudge
    down /= 2 * nudge
    measures = np.linalg.norm([across, down, np.cross(across, down)], axis=-1)
    # The corners of a world map lie off the globe.
    off_globe = ~(measures[_AREA] > 0)
    nearest = distance_transform_edt(off_globe, return_distances=False, return_indices=True)
    return measures[:, nearest[0], nearest[1]]


def _interpolate(grid: Grid, rows: slice, columns: slice, measure: int) -> Array:
    lattice = _measures(grid)[measure]
    across = _between_nodes(lattice.T, grid.x, columns)
    return _between_nodes(across.T, grid.y, rows)


def _between_nodes(values: Array, axis: Axis, window: slice) -> Array:
    """From a row for each of the axis's nodes, a row for each of the window's cells."""
    values = np.ascontiguousarray(values)
    nodes = _nodes(axis)
    position = np.interp(np.arange(axis.size)[window], nodes, np.arange(len(nodes)))
    before = position.astype(np.intp)
    slopes = np.diff(values, axis=0, append=values[-1:])
    return values[before] + slopes[before] * (position - before)[:, None]


def outline(region: Array) -> tuple[Array, Array]:
    """The cells of a region that touch its outside: only they can be nearest to a point there."""
    inner = np.zeros_like(region)
    inner[1:-1, 1:-1] = region[:-2, 1:-1] & region[2:, 1:-1] & region[1:-1, :-2] & region[1:-1, 2:]
    rows, columns = np.nonzero(region & ~inner)
    return rows, columns
