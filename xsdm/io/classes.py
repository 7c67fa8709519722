"""The classes that a file declares for a layer, and their labels."""

import re
import tempfile
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree import ElementTree

import numpy as np
import rasterio.shutil
from numpy.typing import ArrayLike
from rasterio.io import DatasetReader, MemoryFile

from xsdm.grid.decoding import Decoder
from xsdm.io.locations import Location

Labels: TypeAlias = dict[float, str]
"""By the class's value. Empty for classes that have no labels."""

FLAG_ATTRIBUTES = ("flag_values", "flag_meanings")
_UNITLESS = re.compile(
    r"|1|-|n/?a|none|unknown|no.units?|.*(less|class|categor|flag|code|type|index).*", re.IGNORECASE
)
# GDAL's numbers for the type and the use of a column of an attribute table.
_TEXT = "2"
_NAME = "2"
_RANGE_ENDS = ("3", "4")
_VALUE = "5"


def class_attributes(labels: Labels | None, missing: Iterable[float] = ()) -> dict[str, Any]:
    """As the CF conventions have them."""
    if labels is None:
        return {}
    values = sorted(labels.keys() - set(missing))
    if not values:
        return {"categorical": 1}
    numbers = [int(value) if float(value).is_integer() else float(value) for value in values]
    words = ["_".join(labels[number].split()) or str(number) for number in numbers]
    return {"categorical": 1, "flag_values": numbers, "flag_meanings": " ".join(words)}


def attribute_labels(name: str, attrs: Mapping[Hashable, Any], decoder: Decoder) -> Labels | None:
    """From a variable's attributes or a band's tags. None for a layer of numbers."""
    declared = str(attrs.get("categorical", "")).lower()
    if declared in ("0", "false"):
        return None
    values = _numbers(attrs.get("flag_values", []))
    meanings = _words(attrs.get("flag_meanings", ""), len(values))
    labels = dict(zip(values, meanings, strict=True))
    if declared in ("1", "true"):
        return labels if any(meanings) else {}
    # pastclim gives each class an attribute, such as biome_3.
    if not labels:
        for key, label in attrs.items():
            if numbered := re.fullmatch(rf"{re.escape(name)}_(\d+)", str(key)):
                labels[float(numbered[1])] = str(label)
    # A measurement may have flags too, for cloud or sea.
    is_measured = (
        (decoder.scale, decoder.offset) != (1, 0)
        or not _UNITLESS.fullmatch(str(attrs.get("units") or "").strip())
        or "flag_masks" in attrs
    )
    occurring = np.isfinite(decoder(np.array(list(labels), float)))
    return labels if occurring.sum() > 1 and not is_measured else None


def tagged_range(tags: Mapping[str, Any]) -> tuple[float, float]:
    """The ``valid_range`` that a band has kept from NetCDF."""
    ends = _numbers(tags.get("valid_range", []))
    return (ends[0], ends[1]) if len(ends) == 2 else (-np.inf, np.inf)


def _numbers(values: ArrayLike) -> list[float]:
    """From an array, or from any way of printing one."""
    if isinstance(values, str):
        values = re.findall(r"(?<![\w.])[-+]?\d+\.?\d*(?:e[-+]?\d+)?", values)
    return [float(value) for value in np.ravel(values)]


def _words(meanings: ArrayLike, count: int) -> list[str]:
    """One for each class, or blanks if they do not fit."""
    if isinstance(meanings, str):
        readings = [meanings.split(","), meanings.split()]
    else:
        readings = [[str(word) for word in np.ravel(meanings)]]
    return next((words for words in readings if len(words) == count), [""] * count)


def table_labels(
    values: Sequence[float | str], texts: Mapping[str, Sequence[str]]
) -> Labels | None:
    """From an attribute table's first column of words.

    ArcGIS gives every raster of whole numbers a table of values and counts, even elevation. So a
    table without words declares nothing.
    """
    for name, column in texts.items():
        if any(cell.strip() for cell in column) and not re.search("colou?r|^hex", name.lower()):
            pairs = zip(values, column, strict=True)
            return {float(value): cell for value, cell in pairs if cell.strip()}
    return None


def gdal_labels(dataset: DatasetReader) -> list[Labels | None]:
    """Each band's category names or attribute table, wherever its format keeps them."""
    # rasterio has no call for either, but GDAL writes both into a VRT.
    with MemoryFile(ext=".vrt") as memory:
        rasterio.shutil.copy(dataset, memory.name, driver="VRT")
        content = memory.read()
    root = ElementTree.fromstring(content.decode(errors="replace"))
    return [_band_labels(band) for band in root.findall("VRTRasterBand")]


def _band_labels(band: ElementTree.Element) -> Labels | None:
    names = [category.text or "" for category in band.findall("CategoryNames/Category")]
    if labels := table_labels(range(len(names)), {"name": names}):
        return labels
    table = band.find("GDALRasterAttributeTable")
    if table is None or float(table.get("BinSize", 1)) != 1:
        return None
    rows = [[cell.text or "" for cell in row] for row in table.findall("Row")]
    first = float(table.get("Row0Min", 0))
    values: Sequence[float | str] = [first + number for number in range(len(rows))]
    texts: dict[str, list[str]] = {}
    ends = []
    for place, field in enumerate(table.findall("FieldDefn")):
        name = field.findtext("Name", "")
        usage = field.findtext("Usage")
        column = [row[place] for row in rows]
        if field.findtext("Type") == _TEXT:
            texts = {name: column, **texts} if usage == _NAME else {**texts, name: column}
        elif usage in _RANGE_ENDS:
            ends.append(column)
        elif usage == _VALUE or name.lower() == "value" or (place == 0 and _is_key(name)):
            values = column
    if ends and ends[0] != ends[-1]:  # A legend for ranges of a measurement.
        return None
    return table_labels(ends[0] if ends else values, texts)


def _is_key(name: str) -> bool:
    """terra writes the values first, under any name. ERDAS starts with other columns."""
    return name.lower() not in ("histogram", "count", "red", "opacity", "oid", "objectid", "rowid")


def dbf_labels(files: Sequence[Location]) -> Labels | None:
    """From ArcGIS's ``.vat.dbf``, and the ``.vat.cpg`` that names its encoding."""
    import pyogrio

    with tempfile.TemporaryDirectory() as folder:
        for file in files:
            Path(folder, f"table{file.suffix}").write_bytes(file.fs.cat_file(file.path))
        try:
            table = pyogrio.read_dataframe(Path(folder, "table.dbf"), read_geometry=False)
        except RuntimeError as error:
            raise OSError(
                f"Cannot read the attribute table {files[0]}. Copy it again, or remove it."
            ) from error
    table = table.rename(columns=str.lower)
    texts = table.select_dtypes(exclude=["number", "bool", "datetime"]).fillna("")
    if "value" not in table:
        return None
    return table_labels(table["value"].tolist(), texts.astype(str).to_dict("list"))
