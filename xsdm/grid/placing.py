"""Bringing polygons from their own CRS to a grid's, without tearing them at any seam."""

import math
from functools import partial

import numpy as np
import shapely
from scipy.ndimage import maximum_filter

from xsdm.arrays import Array
from xsdm.grid import seams
from xsdm.grid.crs import WGS84, is_in_degrees, is_lonlat, parse_crs, reproject
from xsdm.grid.geodesy import MEAN_RADIUS_KM
from xsdm.grid.grid import Grid

_EDGE_KM = (0.5, 5)  # Edges are cut to a cell's length, within these limits, so that they can bend.
_TILE = 10  # Degrees.
_LATTICE = 257
_INSET = 1e-7  # Degrees. A point right on a projection's seam could land on either side.
_PROBES = 1000
_RIM = 1e-7  # Of the Earth's width on the map: about 2 m.


def placed(polygons: Array, owners: Array, crs: str, grid: Grid) -> tuple[Array, Array]:
    """Polygons in the grid's coordinates, with their owners. What is far off may be left out."""
    target = grid.require_crs("placing zones and measuring their areas")
    edge_km = float(np.clip(abs(grid.x.step) * _km_per_unit(target), *_EDGE_KM))
    if is_in_degrees(target):
        polygons, owners = _in_degrees(polygons, owners, crs, target, edge_km)
        return _at_every_turn(polygons, owners, grid)
    if _stay_in_place(polygons, crs, target):
        return polygons, owners
    degrees = _degrees_under(target)
    west = _central_meridian(target) - 180
    polygons, owners = _in_degrees(polygons, owners, crs, degrees, edge_km)
    polygons, owners = seams.fold_all(polygons, owners, west)
    polygons, owners = _within(polygons, owners, _surroundings(grid, target, degrees, west))
    return _moved(polygons, degrees, target, edge_km), owners


def _km_per_unit(crs: str) -> float:
    parsed = parse_crs(crs)
    factor = parsed.axis_info[0].unit_conversion_factor  # To radians or metres.
    return float(factor * MEAN_RADIUS_KM if parsed.is_geographic else factor / 1000)


def _stay_in_place(polygons: Array, source: str, target: str) -> bool:
    """One CRS has many spellings, so ask whether the points move by a millimetre."""
    points = shapely.get_coordinates(polygons)
    probes = points[:: len(points) // _PROBES + 1].T
    shift = np.abs(np.array(reproject(probes[0], probes[1], source, target)) - probes)
    return bool((shift * _km_per_unit(target) < 1e-6).all())


def _moved_points(source: str, target: str, points: Array) -> Array:
    moved = np.column_stack(reproject(points[:, 0], points[:, 1], source, target))
    is_lost = ~np.isfinite(moved).all(axis=1)
    if is_lost.any():
        # Rounding puts points on the rim of a world projection just off the globe.
        x, y = points[is_lost].T * (1 - _RIM)
        moved[is_lost] = np.column_stack(reproject(x, y, source, target))
    if not np.isfinite(moved).all():
        x, y = points[~np.isfinite(moved).all(axis=1)][0]
        raise ValueError(
            f"The zones cannot be brought to the map's CRS: the point {x:g}, {y:g} in "
            f"{parse_crs(source).name} has no place in {parse_crs(target).name}. Check the "
            "zones' CRS, or clip them to the map's region."
        )
    return moved


def _moved(polygons: Array, source: str, target: str, edge_km: float) -> Array:
    # Rings, since GEOS would check and repair each polygon that it had cut up.
    rings, polygon = shapely.get_rings(polygons, return_index=True)
    if not len(rings):
        return polygons
    rings = shapely.segmentize(rings, edge_km / _km_per_unit(source))
    rings = shapely.transform(rings, partial(_moved_points, source, target))
    return np.asarray(shapely.polygons(rings, indices=polygon))


def _in_degrees(
    polygons: Array, owners: Array, source: str, target: str, edge_km: float
) -> tuple[Array, Array]:
    if is_in_degrees(source):
        if _stay_in_place(polygons, source, target):
            return polygons, owners
        polygons, owners = _in_octants(polygons, owners)
    shapes, _ = seams.rejoined(_moved(polygons, source, target, edge_km), as_drawn=False)
    return seams.polygons_of(shapes, owners)


def _in_octants(polygons: Array, owners: Array) -> tuple[Array, Array]:
    """Cut up the widest, so that none holds both poles of another CRS."""
    west, _, east, _ = shapely.bounds(polygons).T
    is_wide = east - west > 90
    left, bottom = np.mgrid[-180:180:90, -90:90:90].reshape(2, -1)
    octants = shapely.box(left, bottom, left + 90, bottom + 90)
    pieces = shapely.intersection(polygons[is_wide, None], octants).ravel()
    return seams.polygons_of(
        np.r_[polygons[~is_wide], pieces],
        np.r_[owners[~is_wide], owners[is_wide].repeat(len(octants))],
    )


def _at_every_turn(polygons: Array, owners: Array, grid: Grid) -> tuple[Array, Array]:
    """A copy at each multiple of 360° where it meets the grid, which may run from 0 to 360."""
    west, _, east, _ = shapely.bounds(polygons).T
    low = grid.x.low
    high = low + grid.x.span
    copies = []
    kept = []
    for turn in range(math.floor(low / 360) - 1, math.ceil(high / 360) + 2):
        shift = np.array([360.0 * turn, 0])
        meets = (east + shift[0] > low) & (west + shift[0] < high)
        copies.append(shapely.transform(polygons[meets], shift.__add__))
        kept.append(owners[meets])
    return np.concatenate(copies), np.concatenate(kept)


def _degrees_under(crs: str) -> str:
    """The longitude and latitude that a projection starts from."""
    geodetic = parse_crs(crs).geodetic_crs
    return geodetic.to_wkt() if geodetic and is_lonlat(geodetic.to_wkt()) else WGS84


def _central_meridian(crs: str) -> float:
    parsed = parse_crs(crs)
    parsed = next(iter(parsed.sub_crs_list), parsed)
    parsed = (parsed.source_crs if parsed.is_bound else None) or parsed
    for parameter in getattr(parsed.coordinate_operation, "params", ()):
        if parameter.name.lower().startswith(("longitude of", "lon_0")):
            return round(math.degrees(parameter.value * parameter.unit_conversion_factor), 9)
    return 0.0


def _surroundings(grid: Grid, crs: str, degrees: str, west: float) -> shapely.Geometry:
    """The tiles of the globe on and beside a projected grid. Farther off, projections fail."""
    x, y = (np.linspace(axis.low, axis.low + axis.span, _LATTICE) for axis in (grid.x, grid.y))
    x, y = np.meshgrid(x, y)
    lon, lat = reproject(x.ravel(), y.ravel(), crs, degrees)
    on_globe = np.isfinite(lon) & np.isfinite(lat)
    lat_edges = np.arange(-90.0, 91, _TILE)
    lon_edges = np.arange(0.0, 361, _TILE)
    counts, _, _ = np.histogram2d(
        lat[on_globe], (lon[on_globe] - west) % 360, (lat_edges, lon_edges)
    )
    counts[[0, -1]] = counts[[0, -1]].max(axis=1, keepdims=True)  # All tiles meet at a pole.
    rows, columns = np.nonzero(maximum_filter(counts, 3, mode=("nearest", "wrap")))
    lat_edges = lat_edges.clip(_INSET - 90, 90 - _INSET)
    lon_edges = west + lon_edges.clip(_INSET, 360 - _INSET)
    corners = lon_edges[columns], lat_edges[rows], lon_edges[columns + 1], lat_edges[rows + 1]
    return shapely.union_all(shapely.box(*corners))


def _within(polygons: Array, owners: Array, region: shapely.Geometry) -> tuple[Array, Array]:
    shapely.prepare(region)
    envelopes = shapely.envelope(polygons)
    is_near = shapely.intersects(region, envelopes)
    is_cut = is_near & ~shapely.covers(region, envelopes)
    shapes = polygons.copy()
    shapes[is_cut] = shapely.intersection(seams.mended(polygons[is_cut]), region)
    return seams.polygons_of(shapes[is_near], owners[is_near])
