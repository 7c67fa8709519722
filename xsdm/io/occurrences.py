"""``read_occurrences``: from a file of records to points."""

import io
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from xsdm.common.messages import listing, require, warn
from xsdm.grid.grid import WGS84, crs_text, parse_crs
from xsdm.grid.points import Places, coordinate_columns, find_column, make_points, plain_name
from xsdm.io import archives, cell_values, tables
from xsdm.io.locations import Location, PathLike, StorageOptions
from xsdm.io.status import marked_absent
from xsdm.scorers.base import Array

_VECTOR = (".gpkg", ".shp", ".geojson", ".json", ".fgb", ".kml", ".gml")
_WORKBOOK = (".xlsx", ".xlsm", ".xls", ".ods")
_SUMMARIES = {"total", "totals", "grandtotal", "sum", "mean", "average", "median"}
_MAXENT_NODATA = -9999


def read_occurrences(
    path: PathLike,
    *,
    crs: Any = None,
    x: str | None = None,
    y: str | None = None,
    layer: str | None = None,
    keep_absent: bool = False,
    storage_options: StorageOptions = None,
) -> gpd.GeoDataFrame:
    """Read records as points, with the file's other columns.

    Reads delimited text as people and spreadsheets save it, Excel, GBIF downloads, Darwin Core
    archives, Maxent's samples-with-data files, GeoPackage, Shapefile, GeoJSON and GeoParquet.
    Rows without coordinates stay, with no geometry, for ``clean`` and ``fit`` to count.

    Parameters
    ----------
    crs
        The CRS of the coordinates. Needed if they are not degrees and the file states none.
    x, y
        The coordinate columns, if their names are unusual.
    layer
        The sheet, layer or archive member, if the file has several.
    keep_absent
        Keep records marked absent. By default they are left out, with a warning, and counted in
        ``attrs["marked_absent"]``.
    """
    if (x is None) != (y is None):
        raise ValueError("Name both coordinate columns, x and y, or neither.")
    location = Location.of(path, storage_options).existing()
    reader = _Reader(crs_text(crs) if crs is not None else None, x, y, layer)
    try:
        if location.is_local and location.suffix in _VECTOR:
            points = reader.vector(location.path)
        else:
            points = reader.file(location.name, [location.fs.cat_file(location.path)])
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"Cannot read {location.name}. {error}") from error
    absent = marked_absent(points) & (not keep_absent)
    if absent.any():
        warn(f"Left out {absent.sum():,} records of {location.name} that are marked absent.")
        points = points[~absent]
    points = points.reset_index(drop=True)
    points.attrs["marked_absent"] = int(absent.sum())
    return points


@dataclass(frozen=True)
class _Reader:
    crs: str | None
    x: str | None
    y: str | None
    layer: str | None

    @property
    def projected(self) -> bool:
        return self.crs is not None and not parse_crs(self.crs).is_geographic

    def file(self, name: PurePosixPath, held: list[bytes], header: str = "") -> gpd.GeoDataFrame:
        """``held`` is emptied as it is read, so that a huge file is not in memory twice."""
        suffix = name.suffix.lower()
        if suffix == ".gz":
            return self.file(name.with_suffix(""), [archives.gunzip(held.pop())])
        if suffix == ".zip":
            return self._zipped(archives.open_zip(held.pop()))
        if suffix in _VECTOR:
            return self.vector(held[0])
        if suffix in (".parquet", ".geoparquet"):
            metadata = (
                require("pyarrow.parquet", "parquet").read_schema(io.BytesIO(held[0])).metadata
            )
            if b"geo" in (metadata or {}):
                return self._geometry(gpd.read_parquet(io.BytesIO(held[0])))
            return self._table(pd.read_parquet(io.BytesIO(held[0])))
        if suffix in _WORKBOOK:
            if suffix != ".xls":
                archives.open_zip(held[0])
            return self._text(tables.read_workbook(held[0], self._is_header, self.layer))
        return self._text(
            tables.read_delimited(header + tables.decode(held.pop()), self._is_header)
        )

    def _zipped(self, archive: zipfile.ZipFile) -> gpd.GeoDataFrame:
        member, header = archives.find_records(archive, self.layer)
        inner = replace(self, layer=None)
        if not member.lower().endswith(_VECTOR):
            return inner.file(PurePosixPath(member), [archive.read(member)], header)
        with tempfile.TemporaryDirectory() as folder:
            archive.extractall(folder)
            return inner.vector(archive.extract(member, folder))

    def vector(self, source: str | bytes) -> gpd.GeoDataFrame:
        from pyogrio.errors import DataLayerError, DataSourceError

        try:
            layers = gpd.list_layers(source).dropna()["name"]
            if self.layer is None and len(layers) > 1:
                raise ValueError(f"It has the layers {listing(layers)}. Choose one with layer=....")
            frame = gpd.read_file(source, layer=self.layer or next(iter(layers), None))
        except (DataSourceError, DataLayerError) as error:
            raise ValueError(str(error)) from error
        return self._geometry(frame) if isinstance(frame, gpd.GeoDataFrame) else self._table(frame)

    def _geometry(self, frame: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
        if self.x is not None:
            return self._table(pd.DataFrame(frame.drop(columns=frame.geometry.name)))
        if (frame.geom_type == "MultiPoint").any():
            frame = pd.concat([frame.explode(), frame[frame.geometry.isna()]]).sort_index(
                kind="stable"
            )
        places = Places.of(frame)
        if places.crs and self.crs and not frame.crs.equals(self.crs, ignore_axis_order=True):
            raise ValueError(f"It states its own CRS, {frame.crs.name}. Leave out crs=.")
        crs = self._checked_crs(places.x, places.y, places.crs or self.crs)
        return frame.set_crs(parse_crs(crs), allow_override=True)

    def _columns(self, names: Sequence[Any]) -> tuple[Any, Any, bool] | None:
        if self.x is not None:
            x, y = (
                n if n in names else find_column(names, plain_name(n)) for n in (self.x, self.y)
            )
            return None if x is None or y is None else (x, y, False)
        found = coordinate_columns(names)
        if found and found[2] and self.projected:
            return coordinate_columns(name for name in names if name not in found[:2]) or found
        return found

    def _is_header(self, names: Sequence[str]) -> bool:
        found = self._columns(names)
        for name in found[:2] if found else ():
            if names.count(name) > 1:
                raise ValueError(f"It has two columns named {name!r}. Remove or rename one.")
        return found is not None

    def _text(self, table: pd.DataFrame) -> gpd.GeoDataFrame:
        located = (self._columns(list(table.columns)) or ())[:2]
        labels = [
            row
            for row, *cells in table.tail(5).itertuples()
            if _SUMMARIES & set(map(plain_name, cells[:1]))
        ]
        if labels:
            warn(f"Left out row {listing(labels)}, which is a total or a mean and not a record.")
            table = table.drop(labels)
        comma = any(cell_values.uses_decimal_comma(table[name]) for name in located)
        # Maxent's layout: species, the two coordinates, then the predictors.
        is_swd = list(table.columns[1:3]) == list(located)
        for name in table.columns.drop(list(located)):
            column = cell_values.typed(table[name], "," if comma else ".")
            if is_swd and pd.api.types.is_numeric_dtype(column):
                column = column.mask(column == _MAXENT_NODATA)
            table[name] = column
        return self._table(table)

    def _table(self, table: pd.DataFrame) -> gpd.GeoDataFrame:
        found = self._columns(list(table.columns))
        if found is None:
            raise ValueError(
                f"Found no coordinates among {listing(table.columns)}. Name them with x= and y=."
            )
        x = cell_values.coordinates(table[found[0]], "EW", projected=self.projected)
        y = cell_values.coordinates(table[found[1]], "NS", projected=self.projected)
        if found[2] and self.projected and _mostly_degrees(x, y):
            raise ValueError(
                f"Columns {listing(found[:2])} hold degrees, but crs= is projected. crs= says what "
                "the file's numbers are; points are reprojected to the rasters as needed."
            )
        table[found[0]], table[found[1]] = x, y
        return make_points(table, x, y, self._checked_crs(x, y, self.crs))

    def _checked_crs(self, x: Array, y: Array, crs: str | None) -> str:
        if crs is not None and not parse_crs(crs).is_geographic:
            return crs
        if _mostly_degrees(x, y):
            return crs or WGS84
        if _mostly_degrees(y, x):
            raise ValueError(
                "Most latitudes lie beyond 90°: longitude and latitude seem to be swapped. "
                "Exchange them with x=... and y=...."
            )
        first = np.flatnonzero(np.isfinite(x + y))[0]
        raise ValueError(
            f"Coordinates such as ({x[first]:.10g}, {y[first]:.10g}) are not degrees, so they must "
            "be projected. Give their CRS, as in crs='EPSG:32633'."
        )


def _mostly_degrees(x: Array, y: Array) -> bool:
    """A few impossible rows are mistakes for ``clean`` to drop, not another CRS."""
    possible = (np.abs(x) <= 360) & (np.abs(y) <= 90)
    return bool(2 * possible.sum() >= np.isfinite(x + y).sum())
