"""Polygons in degrees, at the antimeridian and the poles."""

import math

import numpy as np
import shapely
from shapely.affinity import translate

from xsdm.arrays import Array

_POLYGON = shapely.GeometryType.POLYGON
_LONG_EDGE = 270  # Degrees. A shorter edge is taken as drawn.
_TALL_BOX = 30
_BOX_POINTS = 5
_NEAR = 1e-3  # Degrees. Many files end the world at 179.9999.


def single_parts(shapes: Array) -> tuple[Array, Array]:
    """The shapes' points, lines and polygons, and for each the shape that it came from."""
    parts, source = shapely.get_parts(shapes, return_index=True)
    while (shapely.get_type_id(parts) > _POLYGON).any():
        parts, inner = shapely.get_parts(parts, return_index=True)
        source = source[inner]
    is_filled = ~shapely.is_empty(parts)
    return parts[is_filled], source[is_filled]


def polygons_of(shapes: Array, owners: Array) -> tuple[Array, Array]:
    """The single polygons among the shapes, each with the owner of its shape."""
    parts, source = single_parts(shapes)
    is_polygon = shapely.get_type_id(parts) == _POLYGON
    return parts[is_polygon], owners[source[is_polygon]]


def mended(shapes: Array) -> Array:
    """Valid shapes, which cover what the outer rings enclose and the holes do not."""
    return np.asarray(shapely.make_valid(shapes, method="structure", keep_collapsed=False))


def folded(shape: shapely.Geometry, west: float = -180) -> shapely.Geometry:
    """The same ground, within one turn of longitude from ``west``."""
    if shape.is_empty:
        return shape
    world = shapely.box(west, -90, west + 360, 90)
    low, _, high, _ = shape.bounds
    turns = range(math.floor((low - west) / 360), math.ceil((high - west) / 360))
    return shapely.union_all([translate(shape, -360 * turn) & world for turn in turns])


def fold_all(polygons: Array, owners: Array, west: float = -180) -> tuple[Array, Array]:
    """``folded``, for the polygons that need it."""
    low, south, high, north = shapely.bounds(polygons).T
    is_beyond = (low < west) | (high > west + 360) | (south < -90) | (north > 90)
    shapes = polygons.copy()
    shapes[is_beyond] = [folded(shape, west) for shape in mended(polygons[is_beyond])]
    return polygons_of(shapes, owners)


def _rings(polygon: shapely.Polygon) -> list[Array]:
    return [shapely.get_coordinates(ring) for ring in shapely.get_rings(polygon)]


def _short_jumps(ring: Array) -> Array:
    """The edges that cross the seam, in a ring whose edges are all known to be short."""
    return np.abs(np.diff(ring[:, 0])) > 180


def _drawn_jumps(ring: Array) -> Array:
    """The edges that cross the seam, in a ring as someone drew it."""
    east, north = np.abs(np.diff(ring, axis=0)).T
    is_full_turn = np.isclose(east, 360, rtol=0, atol=_NEAR)
    # A side of the world's box is a full turn too, but it meets an edge along the seam.
    is_meridian = (east < _NEAR) & (north > 0)
    is_side = np.roll(is_meridian, 1) | np.roll(is_meridian, -1) | (np.abs(ring[1:, 1]) >= 90)
    is_detailed = (east[east <= _LONG_EDGE] <= 360 - _LONG_EDGE).all()
    is_same_point = is_full_turn & ~is_side & is_detailed
    return np.asarray(is_same_point | ((east > _LONG_EDGE) & (east < 360) & ~is_full_turn))


def _enclosed(ring: Array, jumps: Array) -> shapely.Geometry:
    """What a ring encloses. One that circles the Earth holds the nearer pole."""
    turns = np.r_[0, np.cumsum(-np.sign(np.diff(ring[:, 0])) * jumps)]
    ring = ring + np.outer(turns, [360, 0])
    if turns[-1]:
        lap = np.array([360 * turns[-1], 0])
        pole = math.copysign(90, np.trapezoid(ring[:, 1], ring[:, 0]) / lap[0])
        # From the point nearest to the pole, the way there crosses no edge.
        start = np.argmax(ring[:-1, 1] * pole)
        ring = np.vstack([ring[start:-1], ring[: start + 1] + lap])
        ring = np.vstack([ring, [ring[-1, 0], pole], [ring[0, 0], pole]])
    return folded(mended(shapely.Polygon(ring)).item())


def _wide(polygons: Array) -> Array:
    west, _, east, _ = shapely.bounds(polygons).T
    return np.flatnonzero(east - west > 180)


def rejoined(polygons: Array, *, as_drawn: bool) -> tuple[Array, Array]:
    """Shapes in which no edge jumps from one side of the map to the other; and which had one."""
    find_jumps = _drawn_jumps if as_drawn else _short_jumps
    shapes = polygons.copy()
    has_jumped = np.zeros(len(polygons), bool)
    for k in _wide(polygons):
        rings = _rings(polygons[k])
        jumps = [find_jumps(ring) for ring in rings]
        if any(each.any() for each in jumps):
            outer, *holes = map(_enclosed, rings, jumps)
            shapes[k] = outer - shapely.union_all(holes) if holes else outer
            has_jumped[k] = True
    return shapes, has_jumped


def is_either_way(polygons: Array) -> Array:
    """Which are tall boxes that may as well span most of the world as cross the antimeridian."""
    flags = np.zeros(len(polygons), bool)
    for k in _wide(polygons):
        ring = _rings(polygons[k])[0]
        is_tall_box = len(ring) <= _BOX_POINTS and np.ptp(ring[:, 1]) > _TALL_BOX
        flags[k] = is_tall_box and _drawn_jumps(ring).any()
    return flags
