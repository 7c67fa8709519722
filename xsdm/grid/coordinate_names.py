"""What a table's headings say about its coordinates: which they are, and in which hemisphere."""

import re
from collections.abc import Hashable, Iterable
from typing import Literal, NamedTuple

import numpy as np

from xsdm.arrays import Array

AxisName = Literal["x", "y"]

_DARWIN_CORE = {
    "x": ("decimallongitude", "decimallon"),
    "y": ("decimallatitude", "decimallat"),
}
_DEGREES = {
    "x": ("longitude", "lon", "long", "lng", "longitud", "ddlon", "ddlong", "londd", "longdd"),
    "y": ("latitude", "lat", "latitud", "ddlat", "latdd"),
}
_MAP = {
    "x": ("x", "easting", "xcoord", "pointx"),
    "y": ("y", "northing", "ycoord", "pointy"),
}
_POSITIVE = {"x": {"e", "east", "este", "est"}, "y": {"n", "north", "norte", "nord"}}
_NEGATIVE = {
    "x": {"w", "west", "oeste", "ouest", "o"},
    "y": {"s", "south", "sur", "sud", "sul"},
}
_DEGREE_UNITS = {"d", "deg", "degree", "degrees"}
_DECIMAL = {"dd", "dec", "decimal"}
_WGS84 = {"wgs", "wgs84", "wgs1984", "4326", "epsg4326"}
_MINUTES = {"m", "min", "mins", "minute", "minutes"}
_PREFIX_OR_BRACKETS = re.compile(r"^\s*dwc:|\(.*\)|\[.*\]", re.IGNORECASE)


class CoordinateColumns(NamedTuple):
    x: Hashable
    y: Hashable
    in_degrees: bool
    """Whether the names say so."""


def coordinate_columns(columns: Iterable[Hashable]) -> CoordinateColumns | None:
    """The x and y columns. A table with several pairs uses the most telling."""
    headings = [_Heading.of(column) for column in columns]
    for find in _darwin_core, _degrees, _wgs84, _map, _qualified_degrees:
        x = find(headings, "x")
        y = find(headings, "y")
        if x and y:
            return CoordinateColumns(x[0].name, y[0].name, in_degrees=find is not _map)
    return None


def in_hemisphere(values: Array, heading: Hashable, axis: AxisName) -> Array:
    """Signed degrees from a column headed, for example, "Latitude (S)"."""
    words = set(_words(str(heading)))
    marks = words & _NEGATIVE[axis]
    # As in "(N/S)" or "(south is negative)"; and the s of "(d m s)" is seconds.
    explains_signs = words & (_POSITIVE[axis] | {"negative", "neg", "minus"})
    has_minus = re.search(r"[(\[,;=]\s*[-−]", str(heading))
    if not marks or explains_signs or has_minus or words & _MINUTES or not (values > 0).any():
        return values
    if marks == {"o"}:
        raise ValueError(
            f"The O in the heading {heading!r} is west in some languages and east in others. "
            "Write W or E."
        )
    if (values < 0).any():
        raise ValueError(
            f"The heading {heading!r} names a hemisphere, but the column holds both positive and "
            "negative numbers. If the signs are right, take the hemisphere out of the heading."
        )
    if axis == "x":
        return np.where(values > 180, 360 - values, -values)
    return -values


def _words(text: str) -> list[str]:
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    text = re.sub(r"(wgs|epsg)[\W_]*(\d+)", r" \1\2 ", text)
    return re.findall(r"[^\W_º]+", text)


class _Heading(NamedTuple):
    name: Hashable
    words: list[str]
    """Those outside brackets."""
    all_words: set[str]

    @classmethod
    def of(cls, name: Hashable) -> "_Heading":
        outside = _PREFIX_OR_BRACKETS.sub(" ", str(name))
        return cls(name, _words(outside), set(_words(str(name))))


def _named(
    headings: list[_Heading], names: tuple[str, ...], ignoring: Iterable[str] = ()
) -> list[_Heading]:
    ignored = set(ignoring)
    stems = ["".join(word for word in each.words if word not in ignored) for each in headings]
    pairs = list(zip(headings, stems, strict=True))
    return [heading for name in names for heading, stem in pairs if stem == name]


def _darwin_core(headings: list[_Heading], axis: AxisName) -> list[_Heading]:
    return _named(headings, _DARWIN_CORE[axis])


def _degrees(headings: list[_Heading], axis: AxisName) -> list[_Heading]:
    names = _DEGREES[axis]
    found = _named(headings, names) + _named(headings, names, _DECIMAL | _WGS84)
    return _complete(found, headings, axis)


def _qualified_degrees(headings: list[_Heading], axis: AxisName) -> list[_Heading]:
    """Such as lat_S. Several, such as north_lat and south_lat, bound an area instead."""
    qualifiers = _DEGREE_UNITS | _DECIMAL | _WGS84 | _POSITIVE[axis] | _NEGATIVE[axis]
    found = _complete(_named(headings, _DEGREES[axis], qualifiers), headings, axis)
    return _degrees(headings, axis) or (found if len(found) == 1 else [])


def _complete(found: list[_Heading], headings: list[_Heading], axis: AxisName) -> list[_Heading]:
    if any(
        each.all_words & _MINUTES and not each.all_words & _DEGREE_UNITS
        for each in _named(headings, _DEGREES[axis], _MINUTES)
    ):
        # Degrees, minutes and seconds each have a column, and none is a coordinate by itself.
        parts = _DEGREE_UNITS | _MINUTES | {"s", "sec", "seconds"}
        return [each for each in found if each.all_words & _DECIMAL or not each.all_words & parts]
    return found


def _wgs84(headings: list[_Heading], axis: AxisName) -> list[_Heading]:
    marks = _WGS84 | {"dd"}
    return [each for each in _named(headings, _MAP[axis], marks) if marks & set(each.words)]


def _map(headings: list[_Heading], axis: AxisName) -> list[_Heading]:
    return _named(headings, _MAP[axis])
