"""Points as users hold them: geometry, coordinate columns, or both."""

from __future__ import annotations

import gc
import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely

from xsdm.arrays import Array
from xsdm.common.messages import listing, refusal
from xsdm.grid.coordinate_names import coordinate_columns, in_hemisphere
from xsdm.grid.crs import WGS84, crs_text, parse_crs, reproject
from xsdm.grid.geodesy import cartesian
from xsdm.grid.grid import Grid

_Name = TypeVar("_Name", bound=Hashable)


def plain_name(name: object) -> str:
    """A column's name without case, spacing, punctuation or a unit in brackets."""
    return re.sub(r"^(?:dwc|dcterms|gbif):|\(.*\)|\[.*\]|[\W_]", "", str(name).lower().strip())


def find_column(columns: Iterable[_Name], *names: str) -> _Name | None:
    """The column with the first of these plain names that occurs, or None."""
    plain = {plain_name(column): column for column in reversed(list(columns))}
    return next((plain[name] for name in names if name in plain), None)


def make_points(
    table: pd.DataFrame, x: Array, y: Array, crs: str | pyproj.CRS | None
) -> gpd.GeoDataFrame:
    """Rows without both coordinates get no geometry. The table's data is not copied."""
    with _collector_paused():
        geometry = gpd.points_from_xy(x, y, crs=parse_crs(crs_text(crs)) if crs else None)
        geometry[~(np.isfinite(x) & np.isfinite(y))] = None
        return gpd.GeoDataFrame(table.copy(deep=False), geometry=geometry, copy=False)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Searching millions of new points for reference cycles takes longer than making them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@dataclass(frozen=True)
class Places:
    """The coordinates of points, NaN where missing."""

    x: Array
    y: Array
    crs: str | None

    @classmethod
    def find(cls, points: Points) -> Places | None:
        """None for a table that holds no coordinates."""
        if isinstance(points, Places):
            return points
        if isinstance(points, np.ndarray):
            if points.shape[1:] != (2,):
                return None
            return cls(points[:, 0].astype(float), points[:, 1].astype(float), None)
        if isinstance(points, gpd.GeoSeries) or getattr(points, "active_geometry_name", None):
            return cls._of_geometry(points.geometry)
        return cls._of_columns(points) if isinstance(points, pd.DataFrame) else None

    @classmethod
    def _of_columns(cls, table: pd.DataFrame) -> Places | None:
        found = coordinate_columns(table.columns)
        if found is None:
            return None
        x = pd.to_numeric(table[found.x]).to_numpy(float, na_value=np.nan)
        y = pd.to_numeric(table[found.y]).to_numpy(float, na_value=np.nan)
        return cls(
            in_hemisphere(x, found.x, "x"),
            in_hemisphere(y, found.y, "y"),
            crs_text(WGS84) if found.in_degrees else None,
        )

    @classmethod
    def of(cls, points: Points) -> Places:
        places = cls.find(points)
        if places is None:
            given = listing(points.columns) if hasattr(points, "columns") else type(points).__name__
            raise ValueError(
                "Points must be a GeoDataFrame, or a table with columns such as lon and lat or "
                f"x and y; got {given}. To read a file, use xsdm.read_occurrences."
            )
        return places

    @classmethod
    def _of_geometry(cls, geometry: gpd.GeoSeries) -> Places:
        shapes = np.asarray(geometry.array)
        if (shapely.get_type_id(shapes) > 0).any():
            raise refusal(
                "Records must be single points.",
                python="Turn polygons into points with ds.sdm.range_points, and multi-points with "
                ".explode().",
                command_line="Turn polygons and lines into points in a GIS first.",
            )
        xy, index = shapely.get_coordinates(shapes, return_index=True)
        x, y = np.full((2, len(shapes)), np.nan)
        x[index], y[index] = xy.T
        return cls(x, y, crs_text(geometry.crs) if geometry.crs else None)

    @classmethod
    def joined(cls, first: Places, second: Places) -> Places:
        crs = first.crs or second.crs
        second = second.to(crs)
        return cls(np.append(first.x, second.x), np.append(first.y, second.y), crs)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Array | list[int] | slice) -> Places:
        return Places(self.x[rows], self.y[rows], self.crs)

    def to(self, crs: str | None) -> Places:
        """Coordinates without a CRS are taken to be in the one asked for."""
        if self.crs is None or crs is None:
            return Places(self.x, self.y, crs)
        return Places(*reproject(self.x, self.y, self.crs, crs), crs)

    def on(self, grid: Grid) -> Places:
        if self.crs is not None:
            grid.require_crs("placing points that have one")
        return self.to(grid.crs)

    def in_space(self) -> Array:
        """Earth-centred km; without a CRS, the coordinates as they are."""
        if self.crs is None:
            return np.column_stack([self.x, self.y, np.zeros(len(self))])
        degrees = self.to(WGS84)
        return cartesian(degrees.x, degrees.y)

    def in_plane(self, around: Places | None = None) -> Array:
        """km on an equal-area map centred on the points; without a CRS, as they are."""
        if self.crs is None:
            return np.column_stack([self.x, self.y])
        space = (self if around is None else around).in_space()
        if not len(space):
            return np.empty((0, 2))
        x, y, z = np.nanmean(space, axis=0)
        # A little aside, since the point exactly opposite the centre has no place on the map.
        longitude = np.degrees(np.arctan2(y, x)) + 0.01
        latitude = np.degrees(np.arctan2(z, np.hypot(x, y)))
        plane = f"+proj=laea +lon_0={longitude:.3f} +lat_0={latitude:.3f} +datum=WGS84 +units=km"
        degrees = self.to(WGS84)
        return np.column_stack(reproject(degrees.x, degrees.y, WGS84, plane))

    def require_crs(self, purpose: str) -> Places:
        if self.crs is None:
            raise refusal(
                f"The points have no CRS, which is needed for {purpose}.",
                python="Give them one with read_occurrences(..., crs=...) or GeoDataFrame.set_crs.",
                command_line="Give them one with --crs.",
            )
        return self


Points: TypeAlias = pd.DataFrame | gpd.GeoSeries | Array | Places
"""A GeoDataFrame or GeoSeries, a table with coordinate columns, or an array of x and y."""


def as_table(points: Points) -> pd.DataFrame:
    """The columns that points carry; none if they are bare coordinates."""
    return points if isinstance(points, pd.DataFrame) else pd.DataFrame(index=range(len(points)))


def as_points(points: Points, crs: str | None = None) -> gpd.GeoDataFrame:
    """Any accepted form as a GeoDataFrame. Points with no CRS of their own take ``crs``."""
    if isinstance(points, gpd.GeoSeries):
        points = gpd.GeoDataFrame(geometry=points)
    frame: gpd.GeoDataFrame = points
    if getattr(frame, "active_geometry_name", None):
        return frame.set_crs(parse_crs(crs)) if crs and not frame.crs else frame
    places = Places.of(points)
    return make_points(as_table(points).copy(), places.x, places.y, places.crs or crs)


def cell_points(
    grid: Grid, rows: Array, columns: Array, **data: Array | float | str
) -> gpd.GeoDataFrame:
    table = pd.DataFrame(data, index=pd.RangeIndex(len(rows)))
    return make_points(table, grid.x.centres(columns), grid.y.centres(rows), grid.crs)


def locate(grid: Grid, points: Points, *, none_is_fine: bool = False) -> tuple[Array, Array]:
    """Row and column of each point, -1 off the grid; an error if every point is off it."""
    given = Places.of(points)
    places = given.on(grid)
    rows, columns = grid.locate(places.x, places.y)
    if none_is_fine or (rows >= 0).any():
        return rows, columns
    located = np.isfinite(given.x + given.y)
    if not located.any():
        raise ValueError("There are no points with coordinates.")
    x = given.x[located]
    y = given.y[located]
    hint = swap_hint(grid, given) or "Check that their CRS is right."
    raise ValueError(
        f"No point lies on the grid ({grid}): the points span x {x.min():.6g} to {x.max():.6g}, "
        f"y {y.min():.6g} to {y.max():.6g}. {hint}"
    )


def swap_hint(grid: Grid, places: Places) -> str:
    """Advice, if more of the points would lie on the grid with x and y exchanged."""
    swapped = _count_on(grid, Places(places.y, places.x, places.crs))
    if swapped <= _count_on(grid, places):
        return ""
    return f"Longitude and latitude seem to be swapped: {swapped:,} would then lie on the grid."


def _count_on(grid: Grid, places: Places) -> int:
    places = places.on(grid)
    rows, _ = grid.locate(places.x, places.y)
    return int(np.count_nonzero(rows >= 0))


def cell_numbers(grid: Grid, points: Points, *, none_is_fine: bool = False) -> Array:
    """One number per cell, negative off the grid."""
    rows, columns = locate(grid, points, none_is_fine=none_is_fine)
    return rows * grid.x.size + columns


def move_to_cells(
    points: gpd.GeoDataFrame,
    grid: Grid,
    rows: Array,
    columns: Array,
    which: Array | slice = slice(None),
) -> gpd.GeoDataFrame:
    """Put the chosen points on their cells' centres, keeping their CRS."""
    places = Places.of(points)
    centres = Places(grid.x.centres(columns[which]), grid.y.centres(rows[which]), grid.crs)
    centres = centres.to(places.crs)
    places.x[which] = centres.x
    places.y[which] = centres.y
    moved = points.copy()
    geometry = make_points(pd.DataFrame(), places.x, places.y, places.crs).geometry
    moved[points.geometry.name] = geometry.array
    return moved
