"""Zipped downloads: GBIF's simple format, Darwin Core archives and shapefiles."""

import codecs
import gzip
import io
import zipfile
from pathlib import PurePosixPath
from xml.etree import ElementTree

from xsdm.common.messages import listing

MAX_EXPANDED_BYTES = 16 * 2**30
"""Twice a full Darwin Core archive of five million records."""
MAX_EXPANSION_RATIO = 500
"""For files that expand past 100 MB. Real tables shrink 5 to 50 times."""

_DATA_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".xlsx", ".xls", ".gpkg", ".geojson", ".shp")


def _allowed(packed: int) -> int:
    return min(MAX_EXPANDED_BYTES, max(100 * 2**20, MAX_EXPANSION_RATIO * packed))


def _too_large() -> ValueError:
    return ValueError(
        f"It expands past the limit of {MAX_EXPANDED_BYTES >> 30} GiB, or of {MAX_EXPANSION_RATIO} "
        "times its own size. If you trust it, unpack it yourself and read the table."
    )


def open_zip(data: bytes) -> zipfile.ZipFile:
    """zipfile never reads past the declared sizes, so checking those is enough."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(member.file_size for member in archive.infolist()) > _allowed(len(data)):
        raise _too_large()
    return archive


def gunzip(data: bytes) -> bytes:
    pieces, room = [], _allowed(len(data))
    with gzip.open(io.BytesIO(data)) as stream:
        while piece := stream.read(2**24):
            pieces.append(piece)
            if (room := room - len(piece)) < 0:
                raise _too_large()
    return b"".join(pieces)


def find_records(archive: zipfile.ZipFile, member: str | None) -> tuple[str, str]:
    """The member that holds the records, and a header line for it if it has none."""
    names = [n for n in archive.namelist() if not PurePosixPath(n).name.startswith(".")]
    if member is None and (meta := [n for n in names if PurePosixPath(n).name == "meta.xml"]):
        location, header = _darwin_core(archive.read(meta[0]))
        return str(PurePosixPath(meta[0]).with_name(location)), header
    tables = [name for name in names if name.lower().endswith(_DATA_SUFFIXES)]
    if member is not None:
        tables = [name for name in tables if member in (name, PurePosixPath(name).name)]
    elif len(tables) > 1:  # Such as a read-me beside the records.
        texts = [name for name in tables if name.lower().endswith(".txt")]
        occurrences = [name for name in texts if name.endswith("occurrence.txt")]
        tables = occurrences or [name for name in tables if name not in texts] or texts
    if len(tables) != 1:
        raise ValueError(f"It holds {listing(names)}. Name the table to read with layer=....")
    return tables[0], ""


def _darwin_core(meta: bytes) -> tuple[str, str]:
    root = ElementTree.fromstring(meta)
    core = root.find("{*}core")
    if core is None or not core.get("rowType", "Occurrence").endswith("Occurrence"):
        raise ValueError(
            "The core of this Darwin Core archive is not occurrences, so its rows are not records "
            "of a species. Join the occurrence table to it first."
        )
    location = (core.findtext("{*}files/{*}location") or "occurrence.txt").strip()
    if int(core.get("ignoreHeaderLines", 0)):
        return location, ""
    fields = {
        int(index): field.get("term", "id").rsplit("/", 1)[-1]
        for field in core
        if (index := field.get("index"))
    }
    separator = codecs.decode(core.get("fieldsTerminatedBy", ","), "unicode_escape")
    return location, separator.join(fields.get(k, "") for k in range(max(fields) + 1)) + "\n"
