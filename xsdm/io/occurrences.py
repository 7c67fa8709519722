"""``read_occurrences``: from a file of records to points."""

from __future__ import annotations

import gzip
import io
import posixpath
import tempfile
import zipfile
import zlib
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import geopandas as gpd
import pandas as pd
import pyarrow.parquet

from xsdm.common.messages import refusal, warn, with_context
from xsdm.grid.crs import CRSLike, crs_text
from xsdm.io import archives, vector_files
from xsdm.io.darwin_core import Core
from xsdm.io.delimited import read_delimited
from xsdm.io.layout import HEADER_WITHIN, find_layout
from xsdm.io.locations import Location, PathLike, StorageOptions
from xsdm.io.record_points import PointMaker
from xsdm.io.status import marked_absent
from xsdm.io.tables import read_workbook
from xsdm.io.text_blocks import Opener, Text

_WORKBOOK = (".xlsx", ".xlsm", ".xls", ".ods")
_META = "meta.xml"
_UNREADABLE = (ValueError, KeyError, EOFError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error)


def read_occurrences(
    path: PathLike,
    *,
    crs: CRSLike | None = None,
    x: str | None = None,
    y: str | None = None,
    layer: str | None = None,
    keep_absent: bool = False,
    storage_options: StorageOptions = None,
) -> gpd.GeoDataFrame:
    """Read records as points, with the file's other columns.

    Reads delimited text as people and spreadsheets save it, Excel, GBIF downloads, Darwin Core
    archives, Maxent's samples-with-data files, GeoPackage, Shapefile, GeoJSON and GeoParquet.

    Parameters
    ----------
    path
        A file or URL, or the folder of an unpacked Darwin Core archive.
    crs
        The CRS of the coordinates. Needed if they are not degrees and the file states none.
    x, y
        The coordinate columns, if their names are unusual.
    layer
        The sheet, layer or archive member, if the file has several.
    keep_absent
        Keep records marked absent. By default they are left out, with a warning, and counted in
        ``attrs["marked_absent"]``.
    storage_options
        For a URL, the options of its fsspec file system, such as credentials.

    Returns
    -------
    geopandas.GeoDataFrame
        A row per record. Rows without coordinates stay, with no geometry, for ``clean`` and
        ``fit`` to count. Beyond a million rows, text that repeats is held as ``category``.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("sloths.csv").write_text("species,lon,lat\\nBradypus variegatus,-65.4,-10.4")
    >>> xsdm.read_occurrences("sloths.csv").geometry.iloc[0]
    <POINT (-65.4 -10.4)>
    """
    if (x is None) != (y is None):
        raise refusal(
            "Name both coordinate columns,",
            python="x and y, or neither.",
            command_line="--x and --y, or neither.",
        )
    location = Location.of(path, storage_options).existing()
    reader = _Reader(PointMaker(None if crs is None else crs_text(crs), x, y), layer)
    try:
        if location.is_local:
            points = reader.local(Path(location.path))
        else:
            content = location.fs.cat_file(location.path)
            points = reader.file(location.name, partial(io.BytesIO, content))
    except UnicodeError as error:
        raise ValueError(
            f"Cannot read {location.name}. It is not text in one encoding throughout. Save it as "
            "UTF-8 CSV."
        ) from error
    except _UNREADABLE as error:
        raise with_context(f"Cannot read {location.name}.", error) from error

    left_out = 0
    if not keep_absent and (absent := marked_absent(points)).any():
        left_out = int(absent.sum())
        warn(f"Left out {left_out:,} records of {location.name} that are marked absent.")
        points = points[~absent]
    points.index = pd.RangeIndex(len(points))
    points.attrs["marked_absent"] = left_out
    return points


@dataclass(frozen=True)
class _Reader:
    """Picks the reader for each kind of file."""

    points: PointMaker
    layer: str | None

    def local(self, path: Path) -> gpd.GeoDataFrame:
        suffix = path.suffix.lower()
        if suffix in vector_files.SUFFIXES:
            return self.points.from_table(vector_files.read_vector(str(path), suffix, self.layer))
        is_archive = path.is_dir() or path.name == _META
        folder = path if path.is_dir() else path.parent
        core = None
        if (is_archive or suffix in (".txt", ".csv", ".tsv")) and (folder / _META).is_file():
            core = Core.of((folder / _META).read_bytes())
        if core and (is_archive or (core.holds_records and path.name in core.locations)):
            only = None if is_archive else path.name
            return self.points.from_cells(core.read(lambda name: (folder / name).open("rb"), only))
        if path.is_dir():
            raise ValueError("It is a folder, and not a Darwin Core archive. Name a file in it.")
        return self.file(PurePosixPath(path.name), lambda: path.open("rb"))

    def file(self, name: PurePosixPath, opener: Opener) -> gpd.GeoDataFrame:
        suffix = name.suffix.lower()
        with opener() as stream:
            if suffix == ".gz":
                return self.file(name.with_suffix(""), partial(io.BytesIO, archives.gunzip(stream)))
            if suffix == ".zip":
                return self._zipped(archives.open_zip(stream))
            if suffix in vector_files.SUFFIXES:
                frame = vector_files.read_vector(stream.read(), suffix, self.layer)
                return self.points.from_table(frame)
            if suffix in (".parquet", ".geoparquet"):
                return self.points.from_table(_read_parquet(stream.read()))
            if suffix in _WORKBOOK:
                return self.points.from_cells(self._workbook(stream.read(), suffix))
        text = Text.of(opener)
        layout = find_layout(text.first_lines(2 * HEADER_WITHIN), self.points.find_coordinates)
        return self.points.from_cells(read_delimited(text, layout))

    def _workbook(self, content: bytes, suffix: str) -> pd.DataFrame:
        if suffix != ".xls":  # The others are zip files, to which the size limit applies.
            archives.open_zip(io.BytesIO(content))
        return read_workbook(content, self.points.find_coordinates, self.layer)

    def _zipped(self, archive: zipfile.ZipFile) -> gpd.GeoDataFrame:
        if (cells := self._darwin_core(archive)) is not None:
            return self.points.from_cells(cells)
        member = archives.find_records(archive, self.layer)
        inner = replace(self, layer=None)
        if not member.lower().endswith(vector_files.SUFFIXES):
            return inner.file(PurePosixPath(member), partial(archive.open, member))
        with tempfile.TemporaryDirectory() as folder:
            archive.extractall(folder)
            return inner.local(Path(archive.extract(member, folder)))

    def _darwin_core(self, archive: zipfile.ZipFile) -> pd.DataFrame | None:
        """None unless a ``meta.xml`` describes the table that is wanted."""
        metas = [name for name in archives.members(archive) if posixpath.basename(name) == _META]
        if len(metas) > 1 and self.layer is None:
            raise refusal(
                f"It holds {len(metas)} Darwin Core archives.",
                python="Name the table to read with layer=....",
                command_line="Name the table to read with --layer.",
            )
        wanted = self.layer and archives.find_records(archive, self.layer)
        for meta in metas:
            folder = posixpath.dirname(meta)
            only = posixpath.relpath(wanted, folder or ".") if wanted else None
            core = Core.of(archive.read(meta))
            if core and (only is None or (core.holds_records and only in core.locations)):
                return core.read(partial(_open_member, archive, folder), only)
        return None


def _open_member(archive: zipfile.ZipFile, folder: str, name: str) -> IO[bytes]:
    stored = {posixpath.normpath(member): member for member in archive.namelist()}
    return archive.open(stored[posixpath.normpath(posixpath.join(folder, name))])


def _read_parquet(content: bytes) -> pd.DataFrame:
    metadata = pyarrow.parquet.read_schema(io.BytesIO(content)).metadata or {}
    read = gpd.read_parquet if b"geo" in metadata else pd.read_parquet
    return read(io.BytesIO(content))
