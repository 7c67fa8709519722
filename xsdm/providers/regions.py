"""The part of the world that is asked for, and the cells of a grid that it covers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypeGuard

import geopandas as gpd
import numpy as np
import shapely

from xsdm.arrays import Array
from xsdm.grid.crs import WGS84
from xsdm.grid.grid import Grid
from xsdm.grid.seams import folded
from xsdm.io.zones import ZoneSource, read_zones

Region: TypeAlias = Sequence[float] | shapely.Geometry | ZoneSource

_KM_PER_DEGREE = 111.2
_LEAST_MARGIN_KM = 500
_MARGIN_PER_SPAN = 0.25
_ON_EDGE = 1e-6  # Of a cell.


class Box(NamedTuple):
    """In degrees. Across the antimeridian, ``west`` is below -180 or ``east`` above 180."""

    west: float
    south: float
    east: float
    north: float

    @classmethod
    def of(cls, region: Region) -> Box:
        if _is_bounds(region):
            return cls._of_bounds(region)
        if isinstance(region, gpd.GeoDataFrame | gpd.GeoSeries):
            kinds = region.geom_type.dropna()
            if (kinds == "Point").all():
                return cls.around(region)
        outline = shapely.segmentize(ground(region), 1)
        return cls._holding(*shapely.get_coordinates(outline).T)

    @classmethod
    def around(cls, records: gpd.GeoDataFrame | gpd.GeoSeries, reach_km: float = 0) -> Box:
        """With room for a study area and for a range to move, and ``reach_km`` at least."""
        x, y = shapely.get_coordinates(records.geometry.to_crs(WGS84)).T
        is_on_earth = np.isfinite(x) & (np.abs(y) <= 90)
        if not is_on_earth.any():
            raise ValueError("No record has coordinates to take a region from.")
        west, south, east, north = cls._holding(x[is_on_earth], y[is_on_earth])
        width = (east - west) * math.cos(math.radians((south + north) / 2))
        least = max(_LEAST_MARGIN_KM, reach_km) / _KM_PER_DEGREE
        margin = max(least, _MARGIN_PER_SPAN * max(width, north - south))
        poleward = math.cos(math.radians(max(abs(south), abs(north))))
        sideways = margin / max(poleward, 1e-6)
        # Whole degrees, so that a few more records seldom call for another download.
        return cls._centred(
            math.floor(west - sideways),
            max(math.floor(south - margin), -90),
            math.ceil(east + sideways),
            min(math.ceil(north + margin), 90),
        )

    @classmethod
    def _of_bounds(cls, bounds: Sequence[float]) -> Box:
        if len(bounds) == 4:
            west, south, east, north = map(float, bounds)
            if -90 <= south < north <= 90 and west != east and max(abs(west), abs(east)) <= 360:
                return cls._centred(west, south, east if east > west else east + 360, north)
        raise ValueError(f"A region is (west, south, east, north) in degrees, not {bounds!r}.")

    @classmethod
    def _holding(cls, x: Array, y: Array) -> Box:
        """The narrowest, which leaves out the widest gap between longitudes."""
        x = np.unique((x + 180) % 360 - 180)
        gaps = np.diff(x, prepend=x[-1] - 360)
        widest = gaps.argmax()
        width = 360 if gaps[widest] <= 1 + _ON_EDGE else 360 - gaps[widest]
        return cls._centred(x[widest], y.min(), x[widest] + width, y.max())

    @classmethod
    def _centred(cls, west: float, south: float, east: float, north: float) -> Box:
        if east - west >= 360:
            return cls(-180.0, float(south), 180.0, float(north))
        turn = 360 * round((west + east) / 720)
        return cls(float(west - turn), float(south), float(east - turn), float(north))

    def cells(self, grid: Grid) -> tuple[range, range]:
        """Rows and columns of a north-up grid. If it wraps, columns may run past either end."""
        top = grid.y.low + grid.y.span
        rows = _covering(top - self.north, top - self.south, -grid.y.step)
        columns = _covering(self.west - grid.x.low, self.east - grid.x.low, grid.x.step)
        rows = range(max(rows.start, 0), min(rows.stop, grid.y.size))
        if not grid.wraps:
            columns = range(max(columns.start, 0), min(columns.stop, grid.x.size))
        if not (rows and columns):
            raise ValueError(f"The region {tuple(self)} lies outside the layers ({grid}).")
        return rows, columns[: grid.x.size]


def _covering(start: float, end: float, step: float) -> range:
    return range(math.floor(start / step + _ON_EDGE), math.ceil(end / step - _ON_EDGE))


def column_runs(columns: range, width: int) -> list[slice]:
    """Where a grid holds these columns: in two places, if they cross its seam."""
    start = columns.start % width
    end = start + len(columns)
    return [slice(start, end)] if end <= width else [slice(start, width), slice(0, end - width)]


def _is_bounds(region: Region) -> TypeGuard[Sequence[float]]:
    return isinstance(region, tuple | list | np.ndarray)


def ground(region: Region) -> shapely.Geometry:
    """As valid polygons in degrees, cut at the antimeridian."""
    if _is_bounds(region):
        return folded(shapely.box(*Box.of(region)))
    if isinstance(region, shapely.Geometry):
        region = gpd.GeoSeries([region], crs=WGS84)
    zones = read_zones(region, None)
    polygons = gpd.GeoSeries(zones.polygons, crs=zones.crs)
    if not polygons.crs.is_geographic:
        # Straight edges bend on the way to degrees.
        polygons = polygons.segmentize(polygons.length.max() / 400)
    return shapely.union_all(read_zones(polygons.to_crs(WGS84), None).polygons)
