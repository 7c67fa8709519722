"""The ``.grd`` headers of R's raster and of DIVA-GIS, put as GDAL expects them."""

import re
from dataclasses import dataclass

from charset_normalizer import from_bytes

from xsdm.io.classes import Labels, table_labels
from xsdm.io.locations import Location
from xsdm.io.text_headers import MISSING_WORDS, add_entry, header_count, header_number

_LONGEST_HEADER = 4 * 2**20
_DIVA_KEYS = {
    "columns": "ncols",
    "rows": "nrows",
    "minx": "xmin",
    "maxx": "xmax",
    "miny": "ymin",
    "maxy": "ymax",
}
_COUNTS = ("nrows", "ncols", "nbands")
_EDGES = ("xmin", "xmax", "ymin", "ymax")
_WORDS = ("datatype", "byteorder", "bandorder", "nodatavalue", "layername", "projection", "wkt")
_FOR_GDAL = (*_COUNTS, *_EDGES, *_WORDS)
_FOR_CLASSES = ("categorical", "ratnames", "rattypes", "ratvalues")


@dataclass(frozen=True)
class GrdHeader:
    """The entries that bear on the values, tidied."""

    entries: dict[str, str]
    substitute: bytes | None
    """None if GDAL reads the header rightly as it is."""

    @classmethod
    def of(cls, location: Location) -> "GrdHeader | None":
        """None for the other formats that use this suffix, such as Surfer's."""
        with location.fs.open(location.path, "rb") as file:
            content = file.read(_LONGEST_HEADER)
        if not re.search(rb"(?i)datatype\s*=", content.replace(b"\0", b"")):
            return None
        text = content.decode("ascii") if content.isascii() and b"\0" not in content else None
        text = text or str(from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best())
        entries: dict[str, str] = {}
        for line in text.splitlines():
            key, _, value = line.partition("=")
            key = key.strip().lower()
            key = _DIVA_KEYS.get(key, key)
            if key in (*_FOR_GDAL, *_FOR_CLASSES, "datum") and value.strip():
                add_entry(entries, key, value.strip(), location)
        entries = _tidied(entries, location)
        lines = [f"{key}={entries[key]}" for key in _FOR_GDAL if key in entries]
        written = {re.sub(rb"^(\w+=) +", rb"\1", line) for line in content.splitlines()}
        is_plain = written >= {line.encode() for line in lines}
        return cls(entries, None if is_plain else "\n".join(["[data]", *lines, ""]).encode())

    def classes(self, band: int) -> Labels | None:
        """None for a band of numbers. Bands are counted from 1."""
        flags = [flag.strip().upper() for flag in self.entries.get("categorical", "").split(":")]
        has_table = band == 1 and "ratvalues" in self.entries  # R writes the first layer's alone.
        is_factor = flags[band - 1 : band] == ["TRUE"]
        labels = self._labels() if has_table else None
        return labels or ({} if is_factor else None)

    def _labels(self) -> Labels | None:
        names = self.entries.get("ratnames", "").split(":")
        types = self.entries.get("rattypes", "").split(":")
        cells = [cell.replace("~^colon^~", ":") for cell in self.entries["ratvalues"].split(":")]
        rows, left_over = divmod(len(cells), len(names))
        if left_over or len(types) != len(names):
            return None
        columns = [cells[start : start + rows] for start in range(0, len(cells), rows)]
        texts = {
            name: column
            for name, kind, column in zip(names, types, columns, strict=True)
            if kind in ("character", "factor")
        }
        return table_labels(columns[0], texts)


def _tidied(entries: dict[str, str], location: Location) -> dict[str, str]:
    tidy = dict(entries)
    for key in _COUNTS:
        if key in entries or key != "nbands":
            tidy[key] = str(header_count(entries, key, location))
    has_nodata = entries.get("nodatavalue", "na").lower() not in MISSING_WORDS
    numbers = (*_EDGES, "nodatavalue") if has_nodata else _EDGES
    for key in numbers:
        header_number(entries, key, location)
        tidy[key] = entries[key].replace(",", ".")
    if not has_nodata:
        tidy["nodatavalue"] = "NA"  # GDAL takes any other word for 0.
    tidy["datatype"] = re.sub("BYTES?$", "S", entries.get("datatype", "").upper())
    choices = {"byteorder": ("little", "big"), "bandorder": ("bil", "bip", "bsq")}
    for key, allowed in choices.items():
        if entries.get(key, allowed[0]).lower() not in allowed:
            raise ValueError(
                f"The header of {location} gives {key} as {entries[key]!r}. Correct it to one "
                f"of {', '.join(allowed)}."
            )
    if tidy.get("nbands", "1") != "1":
        tidy.setdefault("bandorder", "BIL")
    projection = entries.get("projection", "").upper()
    if projection == "GEOGRAPHIC" and entries.get("datum", "WGS84").upper() == "WGS84":
        tidy["projection"] = "+proj=longlat +datum=WGS84"
    elif projection in ("NA", "UNKNOWN", "GEOGRAPHIC"):
        del tidy["projection"]
    return tidy
