"""Zipped downloads: GBIF's simple format, Darwin Core archives and shapefiles."""

import gzip
import io
import zipfile
from pathlib import PurePosixPath
from typing import IO

from xsdm.common.messages import listing, refusal

MAX_EXPANDED_BYTES = 16 * 2**30
"""Twice a full Darwin Core archive of five million records."""
MAX_EXPANSION_RATIO = 500
"""For files that expand past 100 MB. Real tables shrink 5 to 50 times."""

_DATA_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".xlsx", ".xls", ".gpkg", ".geojson", ".shp")


def _allowed(packed: IO[bytes]) -> int:
    size = packed.seek(0, io.SEEK_END)
    packed.seek(0)
    return min(MAX_EXPANDED_BYTES, max(100 * 2**20, MAX_EXPANSION_RATIO * size))


def _too_large() -> ValueError:
    return ValueError(
        f"It expands past the limit of {MAX_EXPANDED_BYTES >> 30} GiB, or of {MAX_EXPANSION_RATIO} "
        "times its own size. If you trust it, unpack it yourself and read the table."
    )


def open_zip(packed: IO[bytes]) -> zipfile.ZipFile:
    """zipfile never reads past the declared sizes, so checking those is enough."""
    allowed = _allowed(packed)
    archive = zipfile.ZipFile(packed)
    if sum(member.file_size for member in archive.infolist()) > allowed:
        raise _too_large()
    return archive


def gunzip(packed: IO[bytes]) -> bytes:
    allowed = _allowed(packed)
    expanded = io.BytesIO()
    with gzip.open(packed) as stream:
        while piece := stream.read(2**24):
            expanded.write(piece)
            if expanded.tell() > allowed:
                raise _too_large()
    return expanded.getvalue()


def members(archive: zipfile.ZipFile) -> list[str]:
    """Without the hidden files that macOS adds."""
    return [name for name in archive.namelist() if not PurePosixPath(name).name.startswith(".")]


def find_records(archive: zipfile.ZipFile, member: str | None) -> str:
    """The member that holds the records."""
    names = members(archive)
    tables = [name for name in names if name.lower().endswith(_DATA_SUFFIXES)]
    if member is not None:
        tables = [name for name in tables if member in (name, PurePosixPath(name).name)]
    elif len(tables) > 1:  # Such as a read-me beside the records.
        texts = [name for name in tables if name.lower().endswith(".txt")]
        occurrences = [name for name in texts if name.endswith("occurrence.txt")]
        tables = occurrences or [name for name in tables if name not in texts] or texts
    if len(tables) != 1:
        raise refusal(
            f"It holds {listing(names)}.",
            python="Name the table to read with layer=....",
            command_line="Name the table to read with --layer.",
        )
    return tables[0]
