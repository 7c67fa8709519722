"""Numbers in the headers of text formats, where GDAL would take any other word for 0."""

import re

from xsdm.io.locations import Location

MISSING_WORDS = (
    "na",
    "nan",
    "-nan",
    "+nan",
    "n/a",
    "#n/a",
    "null",
    "none",
    "*",
    "-nan(ind)",
    "1.#qnan",
    "-1.#qnan",
    "1.#ind",
    "-1.#ind",
)
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?inf", re.IGNORECASE)


def header_number(header: dict[str, str], key: str, location: Location) -> float:
    """With a decimal point or comma."""
    if key not in header:
        raise ValueError(f"The header of {location} has no {key}. Export the raster again.")
    if not _NUMBER.fullmatch(header[key]):
        raise ValueError(
            f"The header of {location} gives {key} as {header[key]!r}, which is not a number. "
            "Correct that line."
        )
    return float(header[key].replace(",", "."))


def header_count(header: dict[str, str], key: str, location: Location) -> int:
    """A number of rows, columns or bands."""
    number = header_number(header, key, location)
    if number < 1 or not number.is_integer() or "," in header[key]:
        raise ValueError(
            f"The header of {location} gives {key} as {header[key]!r}, which is not a count. "
            "Correct that line."
        )
    return int(number)


def add_entry(header: dict[str, str], key: str, value: str, location: Location) -> None:
    """Refuses a key that is given twice, with different values."""
    if header.setdefault(key, value) != value:
        raise ValueError(
            f"The header of {location} gives {key} as both {header[key]!r} and {value!r}. "
            "Remove the wrong line."
        )
