"""ESRI and GRASS ASCII grids.

GDAL reads ``NA`` as 0, and finds a row only by parsing all rows before it. So the values are read
here, through an index that one quick pass makes. GDAL still reads the sidecars.
"""

import codecs
import csv
import io
import re
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.io.gdal_file import unreadable
from xsdm.io.locations import Location
from xsdm.io.text_headers import MISSING_WORDS, add_entry, header_count, header_number

_HEADER_BYTES = 4096
_PIECE_BYTES = 256 * 1024
_ESRI_KEYS = "ncols|nrows|[xy]llcorner|[xy]llcenter|[xy]llcentre|cellsize|dx|dy|nodata(?:_value)?"
_GRASS_KEYS = "north|south|east|west|rows|cols|null|type"
_ENTRY = re.compile(
    rf"\s*({_ESRI_KEYS}|{_GRASS_KEYS})(?:[ \t]*:[ \t]*|[ \t]+)(\S+)".encode(), re.IGNORECASE
)
_SYNONYMS = {
    "rows": "nrows",
    "cols": "ncols",
    "null": "nodata_value",
    "nodata": "nodata_value",
    "xllcentre": "xllcenter",
    "yllcentre": "yllcenter",
}
_SPACE = ord(" ")  # It and all control characters part the values.
# In lower case too, for the words that mean missing.
_ONE_VALUE_A_LINE = bytes.maketrans(bytes(range(_SPACE + 1)), b"\n" * (_SPACE + 1)).lower()


@dataclass(frozen=True, eq=False)
class AsciiGrid:
    """The file's values, and where in it they lie."""

    location: Location
    shape: tuple[int, int]
    nodata: float | None
    plain_header: bytes = field(repr=False)
    """The header as GDAL reads it without fail."""
    dtype: np.dtype[Any]
    decimal: str
    offsets: Array = field(repr=False)
    """Bytes at which the file can be cut between two values."""
    counts: Array = field(repr=False)
    """The number of values before each of those."""

    @classmethod
    def of(cls, location: Location) -> "AsciiGrid | None":
        """None if the file does not begin as such a grid."""
        with location.fs.open(location.path, "rb") as file:
            header, start = _read_header(file.read(_HEADER_BYTES), location)
            if not header:
                return None
            rows = header_count(header, "nrows", location)
            columns = header_count(header, "ncols", location)
            plain_header = _plain_header(header, rows, columns, location)
            offsets, counts, marks = _index(file, start)
        if counts[-1] != rows * columns:
            raise unreadable(
                location,
                f"its header calls for {rows:,} × {columns:,} values parted by blanks, and it "
                f"has {counts[-1]:,}",
            )
        nodata = None
        if header.get("nodata_value", "na").lower() not in MISSING_WORDS:
            nodata = header_number(header, "nodata_value", location)
        # As in GDAL: fractions are single precision, and whole numbers are kept exactly.
        has_fractions = marks or re.search("[.,]", header.get("nodata_value", ""))
        dtype = np.dtype(np.float32 if has_fractions else np.float64)
        decimal = "," if b"," in marks and b"." not in marks else "."
        return cls(location, (rows, columns), nodata, plain_header, dtype, decimal, offsets, counts)

    def read(self, rows: slice) -> Array:
        """Whole rows, with NaN for the words that mean missing."""
        first = rows.start * self.shape[1]
        last = rows.stop * self.shape[1]
        begin = np.searchsorted(self.counts, first, side="right") - 1
        end = np.searchsorted(self.counts, last, side="left")
        text = self.location.fs.cat_file(
            self.location.path, start=int(self.offsets[begin]), end=int(self.offsets[end])
        )
        before = int(self.counts[begin])
        values = self._parse(text.translate(_ONE_VALUE_A_LINE), before)
        if len(values) != self.counts[end] - before:
            raise unreadable(self.location, "it has changed since it was opened")
        with np.errstate(over="ignore"):
            values = values[first - before : last - before].astype(self.dtype)
        return values.reshape(-1, self.shape[1])

    def _parse(self, lines: bytes, before: int) -> Array:
        column = pd.read_csv(
            io.BytesIO(lines),
            names=["value"],
            sep=" ",
            decimal=self.decimal,
            quoting=csv.QUOTE_NONE,
            na_values=MISSING_WORDS,
            encoding="latin-1",
            low_memory=False,
        )["value"]
        if column.dtype.kind in "iuf" or column.empty:
            return column.to_numpy(float)
        # Whole numbers beyond 64 bits come here too: some programs spell -3.4e38 out.
        words = column.astype(str).str.replace(self.decimal, ".")
        numbers = pd.to_numeric(words, errors="coerce").to_numpy(float)
        wrong = np.flatnonzero(np.isnan(numbers) & column.notna().to_numpy())
        if len(wrong) == 0:
            return numbers
        row, place = divmod(before + int(wrong[0]), self.shape[1])
        raise ValueError(
            f"{self.location} has {column.iloc[wrong[0]]!r} in row {row + 1}, column {place + 1}, "
            "which is not a number. Correct it, or write the header's NODATA_value there."
        )


def _read_header(text: bytes, location: Location) -> tuple[dict[str, str], int]:
    """The entries, and the byte at which the values start."""
    header: dict[str, str] = {}
    position = len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) else 0
    while entry := _ENTRY.match(text, position):
        key = entry[1].decode().lower()
        if key == "null" and b":" not in entry[0]:  # Not GRASS's entry, but a missing first cell.
            break
        add_entry(header, _SYNONYMS.get(key, key), entry[2].decode("latin-1"), location)
        position = entry.end()
    return header, position


def _plain_header(header: dict[str, str], rows: int, columns: int, location: Location) -> bytes:
    def number(key: str) -> float:
        return header_number(header, key, location)

    if "north" in header:
        west = number("west")
        south = number("south")
        width = (number("east") - west) / columns
        height = (number("north") - south) / rows
    else:
        width = number("dx" if "dx" in header else "cellsize")
        height = number("dy" if "dx" in header else "cellsize")
        west = number("xllcenter") - width / 2 if "xllcenter" in header else number("xllcorner")
        south = number("yllcenter") - height / 2 if "yllcenter" in header else number("yllcorner")
    if min(width, height) <= 0:
        raise ValueError(f"The header of {location} gives its cells no size. Export it again.")
    return (
        f"ncols {columns}\nnrows {rows}\nxllcorner {west!r}\nyllcorner {south!r}\n"
        f"dx {width!r}\ndy {height!r}\n0 0\n"
    ).encode()


def _index(file: BinaryIO, start: int) -> tuple[Array, Array, set[bytes]]:
    """Places to cut the file, the values before each, and the marks of fractions that occur."""
    offsets = [start]
    counts = [0]
    marks: set[bytes] = set()
    file.seek(start)
    rest = b""
    while True:
        fresh = file.read(_PIECE_BYTES)
        piece = rest + fresh
        is_blank = np.frombuffer(piece, np.uint8) <= _SPACE
        # Leave a value that may be unfinished for the next piece.
        length = len(piece) - int(np.argmax(is_blank[::-1])) if fresh else len(piece)
        is_blank = np.concatenate([[True], is_blank[:length]])
        offsets.append(offsets[-1] + length)
        counts.append(counts[-1] + int(np.count_nonzero(is_blank[:-1] > is_blank[1:])))
        marks |= {mark for mark in (b".", b",", b"e", b"E") if mark in piece}
        rest = piece[length:]
        if not fresh:
            return np.array(offsets), np.array(counts), marks
