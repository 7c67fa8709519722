"""``Zones``: named polygons from a table or a file, checked and repaired."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from xsdm.arrays import Array
from xsdm.common.messages import check_choice, listing, refusal, warn, with_context
from xsdm.grid import seams
from xsdm.grid.crs import crs_text, is_in_degrees
from xsdm.io.vector_files import read_vector

ZoneSource: TypeAlias = gpd.GeoDataFrame | gpd.GeoSeries | str | os.PathLike[str]
"""Polygons with a CRS, or a file of them."""

_MOST_DEGREES = (540, 95)  # The outer cells of a world map may reach past a pole.
_SHOWN = 5


@dataclass(frozen=True)
class Zones:
    """Valid single polygons. Those of one zone do not overlap; in degrees, none crosses 180°."""

    names: pd.Index
    polygons: Array
    owners: Array
    """For each polygon, the place of its zone among ``names``."""
    crs: str
    attrs: Mapping[Hashable, object] = field(default_factory=dict)
    """Those of their table, which may say whom to credit."""

    def as_one(self) -> Zones:
        """All the ground that any of them covers, as a single zone."""
        if len(self.names) == 1:
            return self
        polygons, owners = _without_overlaps(self.polygons, np.zeros_like(self.owners))
        return replace(self, names=pd.Index(["all"]), polygons=polygons, owners=owners)


def read_zones(source: ZoneSource | Zones, by: Hashable | None) -> Zones:
    """A zone for each value of the column ``by``. Without one, each row is a zone."""
    if isinstance(source, Zones):
        return source
    frame = _as_frame(source)
    labels = pd.Series(np.arange(len(frame))) if by is None else _labels(frame, by)
    row_owners, names = pd.factorize(labels)
    culprits = _Culprits(labels.to_numpy(), "in row" if by is None else "named")
    crs = crs_text(frame.crs)
    polygons, rows = _polygons(np.asarray(frame.geometry.array), culprits)
    if is_in_degrees(crs):
        polygons, rows = _across_antimeridian(polygons, rows, culprits)
    polygons, rows = _repaired(polygons, rows, culprits)
    if is_in_degrees(crs):
        polygons, rows = seams.fold_all(polygons, rows)
    polygons, owners = _without_overlaps(polygons, row_owners[rows])
    return Zones(pd.Index(np.asarray(names)), polygons, owners, crs, frame.attrs)


def name_columns(source: ZoneSource) -> list[Hashable]:
    """Those that could name the zones."""
    frame = _as_frame(source)
    levels = [name for name in frame.index.names if name is not None]
    return [*frame.columns.drop(frame.active_geometry_name), *levels]


@dataclass(frozen=True)
class _Culprits:
    """Words for some rows of the table."""

    labels: Array
    link: str

    def __call__(self, rows: Array) -> str:
        rows = np.unique(rows)
        shown = listing(pd.unique(self.labels[rows]), _SHOWN)
        return f"{len(rows):,} of the zones' {len(self.labels):,} shapes ({self.link} {shown})"


def _as_frame(source: ZoneSource) -> gpd.GeoDataFrame:
    frame = source
    if isinstance(source, str | os.PathLike):
        frame = _read(os.fspath(source))
    elif isinstance(source, gpd.GeoSeries):
        frame = source.to_frame("geometry")
    if not isinstance(frame, gpd.GeoDataFrame) or frame.active_geometry_name not in frame:
        raise TypeError(
            "The zones must be a GeoDataFrame of polygons, or a file of them; this "
            f"{type(source).__name__} has no column of shapes."
        )
    if not len(frame):
        raise ValueError("The table of zones has no rows.")
    if frame.crs is None:
        raise refusal(
            "The zones have no CRS, so their place on the map is unknown.",
            python='Name it, as in zones.set_crs("EPSG:4326") for longitude and latitude.',
            command_line="Save them with one; a shapefile keeps it in its .prj file.",
        )
    return frame


def _read(path: str) -> pd.DataFrame:
    from pyogrio.errors import DataSourceError

    suffix = Path(path).suffix.lower()
    try:
        if suffix in (".parquet", ".geoparquet"):
            return gpd.read_parquet(path)
        layers = gpd.list_layers(path).dropna()["name"]
        if len(layers) > 1:
            raise refusal(
                f"It has the layers {listing(layers)}.",
                python="Pass one, as in geopandas.read_file(path, layer=...).",
                command_line="Save the one with the zones to a file of its own.",
            )
        return read_vector(path, suffix, None)
    except (DataSourceError, ValueError) as error:
        raise with_context(f"Cannot read zones from {path}.", error) from error


def _labels(frame: gpd.GeoDataFrame, by: Hashable) -> pd.Series:
    columns = name_columns(frame)
    if not columns:
        raise refusal(
            f"The zones have no column {by!r}, nor any other to name them by.",
            python="Add one, as in zones.assign(name=range(len(zones))).",
            command_line="Add a column of names to the file.",
        )
    check_choice("column of the zones", by, columns)
    labels = pd.Series(frame[by] if by in frame.columns else frame.index.get_level_values(by))
    is_blank = labels.isna() | (labels.astype(str).str.strip() == "")
    if is_blank.any():
        raise ValueError(
            f"{is_blank.sum():,} of the zones' {len(labels):,} rows have no name in {by!r} "
            f"(row {listing(np.flatnonzero(is_blank), _SHOWN)}, counted from 0). Name them, "
            "remove them, or choose another column."
        )
    return labels


def _polygons(shapes: Array, culprits: _Culprits) -> tuple[Array, Array]:
    """Single polygons, and the row of each."""
    rows = np.arange(len(shapes))
    polygons, sources = seams.polygons_of(shapely.force_2d(shapes), rows)
    is_blank = shapely.is_missing(shapes) | shapely.is_empty(shapes)
    if len(others := np.setdiff1d(rows[~is_blank], sources)):
        raise ValueError(
            f"{culprits(others)} are points or lines, which have no area. Remove them, or buffer "
            "them into polygons."
        )
    points, polygon = shapely.get_coordinates(polygons, return_index=True)
    if len(broken := polygon[~np.isfinite(points).all(axis=1)]):
        raise ValueError(
            f"{culprits(sources[broken])} have coordinates that are not finite, as after a failed "
            "reprojection. Give the zones in their original CRS."
        )
    if is_blank.any():
        warn(f"{culprits(rows[is_blank])} are missing or empty, and add no area.")
    return polygons, sources


def _across_antimeridian(polygons: Array, rows: Array, culprits: _Culprits) -> tuple[Array, Array]:
    reach = np.abs(shapely.bounds(polygons)).reshape(-1, 2, 2).max(axis=1)
    if len(far := rows[(reach > _MOST_DEGREES).any(axis=1)]):
        raise ValueError(
            f"{culprits(far)} have coordinates that cannot be longitude and latitude, though "
            "their CRS says so. Give them their true CRS, or check the order of x and y."
        )
    remedy = "To cross the antimeridian, write longitudes past 180, such as 170 to 190."
    remedy += " To go the long way round, add a point midway along each long edge."
    if len(unclear := rows[seams.is_either_way(polygons)]):
        raise ValueError(f"{culprits(unclear)} could go either way round the Earth. {remedy}")
    shapes, has_jumped = seams.rejoined(polygons, as_drawn=True)
    if has_jumped.any():
        warn(
            f"{culprits(rows[has_jumped])} jump between east and west, and were read as crossing "
            f"the antimeridian. {remedy}"
        )
    return seams.polygons_of(shapes, rows)


def _repaired(polygons: Array, rows: Array, culprits: _Culprits) -> tuple[Array, Array]:
    is_invalid = ~shapely.is_valid(polygons)
    if not is_invalid.any():
        return polygons, rows
    reason = shapely.is_valid_reason(polygons[is_invalid][0])
    warn(
        f"{culprits(rows[is_invalid])} were invalid, and are repaired: each covers what its "
        f"outline encloses, less its holes. The first fault: {reason}."
    )
    shapes = polygons.copy()
    shapes[is_invalid] = seams.mended(polygons[is_invalid])
    return seams.polygons_of(shapes, rows)


def _without_overlaps(polygons: Array, owners: Array) -> tuple[Array, Array]:
    """Merge the polygons of a zone that meet. A union of them all would take far longer."""
    shared = np.flatnonzero(np.bincount(owners)[owners] > 1)
    first, second = shared[shapely.STRtree(polygons[shared]).query(polygons[shared])]
    is_pair = (first < second) & (owners[first] == owners[second])
    first, second = first[is_pair], second[is_pair]
    meet = shapely.intersects(polygons[first], polygons[second])
    if not meet.any():
        return polygons, owners
    links = coo_array((meet[meet], (first[meet], second[meet])), shape=(len(polygons),) * 2)
    _, groups = connected_components(links, directed=False)
    shapes = polygons.copy()
    for members in pd.Series(groups).groupby(groups).indices.values():
        if len(members) > 1:
            shapes[members] = None
            shapes[members[0]] = shapely.union_all(polygons[members])
    return seams.polygons_of(shapes, owners)
