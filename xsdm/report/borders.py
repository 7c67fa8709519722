"""Lines to draw over a map, such as borders or the edges of reserves."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely

from xsdm.arrays import Array
from xsdm.common.messages import refusal, with_context
from xsdm.grid import seams
from xsdm.grid.crs import crs_text, is_in_degrees, parse_crs
from xsdm.grid.grid import Grid
from xsdm.grid.points import Places
from xsdm.io.vector_files import read_vector
from xsdm.io.zones import Zones, ZoneSource
from xsdm.report.marks import map_coordinates

_EDGE_KM = 50  # Longer edges are cut, so that they bend with the projection.
_LEAP_KM = 2000  # An edge that comes out so long has crossed the projection's seam.
_KM_A_DEGREE = 111


@dataclass(frozen=True)
class Borders:
    """The points of some lines."""

    places: Places
    line: Array
    """The number of each point's line."""
    attrs: Mapping[Hashable, object]
    """Those of their table, which may say whom to credit."""

    @classmethod
    def read(cls, source: "ZoneSource | Zones | Borders") -> "Borders":
        if isinstance(source, Borders):
            return source
        if isinstance(source, Zones):
            return cls._of(source.polygons, source.crs, source.attrs)
        frame = _read(os.fspath(source)) if isinstance(source, str | os.PathLike) else source
        if not isinstance(frame, gpd.GeoDataFrame | gpd.GeoSeries):
            raise TypeError(
                "The borders must be a GeoDataFrame of lines or polygons, or a file of them; this "
                f"{type(source).__name__} has no shapes."
            )
        if frame.crs is None:
            raise refusal(
                "The borders have no CRS, so their place on the map is unknown.",
                python='Name it, as in borders.set_crs("EPSG:4326").',
                command_line="Save them with one; a shapefile keeps it in its .prj file.",
            )
        return cls._of(np.asarray(frame.geometry.array), crs_text(frame.crs), frame.attrs)

    @classmethod
    def _of(cls, shapes: Array, crs: str, attrs: Mapping[Hashable, object]) -> "Borders":
        parts, _ = seams.single_parts(shapes)
        lines = np.r_[shapely.get_rings(parts), parts[shapely.get_dimensions(parts) == 1]]
        if not len(lines):
            raise ValueError("The borders hold no lines or polygons.")
        lines = shapely.segmentize(lines, _EDGE_KM / _km_a_unit(crs))
        points, line = shapely.get_coordinates(lines, return_index=True)
        return cls(Places(points[:, 0], points[:, 1], crs), line, attrs)

    def on(self, grid: Grid) -> tuple[Array, Array]:
        """As one line in the grid's coordinates, broken by NaN."""
        km_a_unit = _km_a_unit(grid.require_crs("drawing borders"))
        with np.errstate(invalid="ignore"):
            x, y = map_coordinates(self.places, grid)
            is_joined = np.hypot(np.diff(x), np.diff(y)) * km_a_unit < _LEAP_KM
        breaks = np.flatnonzero(~is_joined | (np.diff(self.line) != 0)) + 1
        return np.insert(x, breaks, np.nan), np.insert(y, breaks, np.nan)


def _km_a_unit(crs: str) -> float:
    if is_in_degrees(crs):
        return _KM_A_DEGREE
    return float(parse_crs(crs).axis_info[0].unit_conversion_factor / 1000)


def _read(path: str) -> object:
    suffix = Path(path).suffix.lower()
    try:
        if suffix in (".parquet", ".geoparquet"):
            return gpd.read_parquet(path)
        return read_vector(path, suffix, None)
    except ValueError as error:
        raise with_context(f"Cannot read borders from {path}.", error) from error
