"""Points as users hold them: geometry, coordinate columns, or both."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from xsdm.common.messages import listing
from xsdm.grid.geodesy import MEAN_RADIUS_KM, cartesian
from xsdm.grid.grid import WGS84, Grid, crs_text, parse_crs, reproject
from xsdm.scorers.base import Array

# From the most to the least telling; a table with several pairs uses the first.
_DEGREE_NAMES = (
    (("decimallongitude",), ("decimallatitude",)),
    (
        ("longitude", "lon", "long", "lng", "longitud", "ddlon", "ddlong", "londd", "longdd"),
        ("latitude", "lat", "latitud", "ddlat", "latdd"),
    ),
)
_MAP_NAMES = ((("x", "easting", "xcoord", "pointx"), ("y", "northing", "ycoord", "pointy")),)


def plain_name(name: Any) -> str:
    """A column's name without case, spacing, punctuation or a unit in brackets."""
    return re.sub(r"^(?:dwc|dcterms|gbif):|\(.*\)|\[.*\]|[\W_]", "", str(name).lower().strip())


def find_column(columns: Iterable[Any], *names: str) -> Any:
    """The column with the first of these plain names that occurs, or None."""
    plain = {plain_name(column): column for column in reversed(list(columns))}
    return next((plain[name] for name in names if name in plain), None)


def coordinate_columns(columns: Iterable[Any]) -> tuple[Any, Any, bool] | None:
    """The x and y columns, and whether their names say that they hold degrees."""
    listed = list(columns)
    for pair in (*_DEGREE_NAMES, *_MAP_NAMES):
        x, y = (find_column(listed, *names) for names in pair)
        if x is not None and y is not None:
            return x, y, pair in _DEGREE_NAMES
    return None


def make_points(table: pd.DataFrame, x: Array, y: Array, crs: Any) -> gpd.GeoDataFrame:
    """Rows without both coordinates get no geometry."""
    geometry = gpd.points_from_xy(x, y, crs=parse_crs(crs_text(crs)) if crs else None)
    geometry[~(np.isfinite(x) & np.isfinite(y))] = None
    return gpd.GeoDataFrame(table, geometry=geometry)


@dataclass(frozen=True)
class Places:
    """The coordinates of points, NaN where missing."""

    x: Array
    y: Array
    crs: str | None

    @classmethod
    def find(cls, points: Any) -> "Places | None":
        """None for a table that holds no coordinates."""
        if isinstance(points, Places):
            return points
        if isinstance(points, np.ndarray) and points.shape[1:] == (2,):
            return cls(points[:, 0].astype(float), points[:, 1].astype(float), None)
        if isinstance(points, gpd.GeoSeries) or getattr(points, "active_geometry_name", None):
            return cls._of_geometry(points.geometry)
        found = coordinate_columns(points.columns) if isinstance(points, pd.DataFrame) else None
        if found is None:
            return None
        x, y = (pd.to_numeric(points[c]).to_numpy(float, na_value=np.nan) for c in found[:2])
        return cls(x, y, crs_text(WGS84) if found[2] else None)

    @classmethod
    def of(cls, points: Any) -> "Places":
        places = cls.find(points)
        if places is None:
            given = listing(points.columns) if hasattr(points, "columns") else type(points).__name__
            raise ValueError(
                "Points must be a GeoDataFrame, or a table with columns such as lon and lat or "
                f"x and y; got {given}. To read a file, use xsdm.read_occurrences."
            )
        return places

    @classmethod
    def _of_geometry(cls, geometry: gpd.GeoSeries) -> "Places":
        shapes = np.asarray(geometry.array)
        if (shapely.get_type_id(shapes) > 0).any():
            raise ValueError(
                "Records must be single points. Turn polygons into points with "
                "ds.sdm.range_points, and multi-points with .explode()."
            )
        xy, index = shapely.get_coordinates(shapes, return_index=True)
        x, y = np.full((2, len(shapes)), np.nan)
        x[index], y[index] = xy.T
        return cls(x, y, crs_text(geometry.crs) if geometry.crs else None)

    @classmethod
    def joined(cls, first: "Places", second: "Places") -> "Places":
        crs = first.crs or second.crs
        second = second.to(crs)
        return cls(np.append(first.x, second.x), np.append(first.y, second.y), crs)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Any) -> "Places":
        return Places(self.x[rows], self.y[rows], self.crs)

    def to(self, crs: str | None) -> "Places":
        """Coordinates without a CRS are taken to be in the one asked for."""
        if self.crs is None or crs is None:
            return Places(self.x, self.y, crs)
        return Places(*reproject(self.x, self.y, self.crs, crs), crs)

    def on(self, grid: Grid) -> "Places":
        if self.crs is not None:
            grid.require_crs("placing points that have one")
        return self.to(grid.crs)

    def in_space(self) -> Array:
        """Earth-centred km; without a CRS, the coordinates as they are."""
        if self.crs is None:
            return np.column_stack([self.x, self.y, np.zeros(len(self))])
        degrees = self.to(WGS84)
        return cartesian(degrees.x, degrees.y)

    def in_plane(self, around: "Places | None" = None) -> Array:
        """km on an equal-area map centred on the points; without a CRS, as they are."""
        if self.crs is None:
            return np.column_stack([self.x, self.y])
        space = self.in_space()
        middle = (space if around is None else around.in_space()).mean(axis=0) + 1e-6
        up = middle / np.linalg.norm(middle)
        east = np.cross([0, 0, 1], up)
        east /= np.linalg.norm(east)
        unit = space / np.linalg.norm(space, axis=1, keepdims=True)
        stretch = MEAN_RADIUS_KM * np.sqrt(2 / np.maximum(1 + unit @ up, 1e-9))
        return unit @ np.column_stack([east, np.cross(up, east)]) * stretch[:, None]

    def require_crs(self, purpose: str) -> "Places":
        if self.crs is None:
            raise ValueError(
                f"The points have no CRS, which is needed for {purpose}. Give them one with "
                "read_occurrences(..., crs=...) or GeoDataFrame.set_crs."
            )
        return self


def as_points(points: Any, crs: str | None = None) -> gpd.GeoDataFrame:
    """Any accepted form as a GeoDataFrame. Points with no CRS of their own take ``crs``."""
    if isinstance(points, gpd.GeoSeries):
        points = gpd.GeoDataFrame(geometry=points)
    if getattr(points, "active_geometry_name", None):
        return points.set_crs(parse_crs(crs)) if crs and not points.crs else points
    places = Places.of(points)
    table = points if isinstance(points, pd.DataFrame) else pd.DataFrame(index=range(len(places)))
    return make_points(table.copy(), places.x, places.y, places.crs or crs)


def cell_points(grid: Grid, rows: Array, columns: Array, **data: Any) -> gpd.GeoDataFrame:
    table = pd.DataFrame(data, index=pd.RangeIndex(len(rows)))
    return make_points(table, grid.x.centres(columns), grid.y.centres(rows), grid.crs)


def locate(grid: Grid, points: Any, *, none_is_fine: bool = False) -> tuple[Array, Array]:
    """Row and column of each point, -1 off the grid; an error if every point is off it."""
    given = Places.of(points)
    places = given.on(grid)
    rows, columns = grid.locate(places.x, places.y)
    if none_is_fine or (rows >= 0).any():
        return rows, columns
    located = np.isfinite(given.x + given.y)
    if not located.any():
        raise ValueError("There are no points with coordinates.")
    x, y = given.x[located], given.y[located]
    raise ValueError(
        f"No point lies on the grid ({grid}): the points span x {x.min():.6g} to {x.max():.6g}, "
        f"y {y.min():.6g} to {y.max():.6g}. "
        + (swap_hint(grid, given) or "Check that their CRS is right.")
    )


def swap_hint(grid: Grid, places: Places) -> str:
    """Advice, if more of the points would lie on the grid with x and y exchanged."""
    tried = places.on(grid), Places(places.y, places.x, places.crs).on(grid)
    as_given, swapped = ((grid.locate(each.x, each.y)[0] >= 0).sum() for each in tried)
    if swapped <= as_given:
        return ""
    return f"Longitude and latitude seem to be swapped: {swapped:,} would then lie on the grid."


def cell_numbers(grid: Grid, points: Any, *, none_is_fine: bool = False) -> Array:
    """One number per cell, negative off the grid."""
    rows, columns = locate(grid, points, none_is_fine=none_is_fine)
    return rows * grid.x.size + columns


def move_to_cells(
    points: gpd.GeoDataFrame, grid: Grid, rows: Array, columns: Array, which: Any = slice(None)
) -> gpd.GeoDataFrame:
    """Put the chosen points on their cells' centres, keeping their CRS."""
    places = Places.of(points)
    centres = Places(grid.x.centres(columns[which]), grid.y.centres(rows[which]), grid.crs)
    centres = centres.to(places.crs)
    places.x[which], places.y[which] = centres.x, centres.y
    moved = points.copy()
    moved[points.geometry.name] = make_points(
        pd.DataFrame(), places.x, places.y, places.crs
    ).geometry.array
    return moved
