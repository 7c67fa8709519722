"""Coordinate reference systems, and the many ways in which a raster states its own."""

import re
from collections.abc import Hashable, Iterable, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import pyproj
import rasterio.crs
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.messages import refusal

WGS84 = "EPSG:4326"
Attributes: TypeAlias = Mapping[Hashable, Any]
CRSLike: TypeAlias = str | int | pyproj.CRS | rasterio.crs.CRS
"""Such as ``"EPSG:4326"``, ``4326`` or well-known text."""

_WKT_KEYS = ("crs_wkt", "spatial_ref")
_OTHER_KEYS = (
    "esri_pe_string",
    "wkt",
    "proj4",
    "proj4string",
    "proj4_string",
    "proj4text",
    "proj4_params",
    "proj_params",
    "proj",
    "projection",
    "crs",
    "srs",
    "epsg_code",
    "epsg",
)
CRS_ATTRIBUTES = ("grid_mapping", *_WKT_KEYS, *_OTHER_KEYS)
# Attributes such as "projection" often hold prose.
_CRS_TEXT = re.compile(r"\+?(proj|init)=|[A-Z_]+\[|^(EPSG|ESRI):\d+$|^\d{4,5}$", re.IGNORECASE)
_METRES = {
    r"m|met(er|re)s?": 1.0,
    r"km|kilomet(er|re)s?": 1000.0,
    r"ft|feet|foot|international[_ ]f(oo|ee)t": 0.3048,
    r"us[_ -]?(survey[_ ])?(ft|f(oo|ee)t)|foot_us|ftus": 1200 / 3937,
}
_NO_UNIT = ("", "1", "-", "none", "unknown")
_FARTHEST_METRES = 7e7  # No projection of the Earth has coordinates beyond this.


@lru_cache(maxsize=64)
def parse_crs(text: str) -> pyproj.CRS:
    try:
        return pyproj.CRS.from_user_input(text)
    except pyproj.exceptions.CRSError as error:
        raise ValueError(f"{text!r} is not a CRS. Give one such as 'EPSG:4326'.") from error


def crs_text(crs: object) -> str:
    """A hashable, picklable form of anything that names a CRS."""
    return parse_crs(crs.to_wkt() if hasattr(crs, "to_wkt") else str(crs)).to_wkt()


@lru_cache(maxsize=64)
def is_in_degrees(crs: str) -> bool:
    """Whether the coordinates are degrees, be it around a rotated pole."""
    parsed = parse_crs(crs)
    factor = parsed.axis_info[0].unit_conversion_factor if parsed.is_geographic else 0
    return bool(np.isclose(factor, np.radians(1)))


@lru_cache(maxsize=64)
def is_lonlat(crs: str) -> bool:
    """Whether the coordinates are true latitudes, and longitudes from Greenwich."""
    parsed = parse_crs(crs)
    unbound = (parsed.source_crs if parsed.is_bound else None) or parsed
    meridian = unbound.prime_meridian
    return is_in_degrees(crs) and not unbound.is_derived and not (meridian and meridian.longitude)


@lru_cache(maxsize=64)
def _transformer(source: str, target: str) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(parse_crs(source), parse_crs(target), always_xy=True)


def reproject(x: Array, y: Array, source: str, target: str) -> tuple[Array, Array]:
    if source == target:
        return x, y
    if np.size(x) == 1:  # pyproj takes an array of one for a scalar, with a NumPy warning.
        pair = _transformer(source, target).transform(np.ravel(x)[0], np.ravel(y)[0])
        return np.full(np.shape(x), pair[0]), np.full(np.shape(x), pair[1])
    return _transformer(source, target).transform(x, y)


def grid_mapping(raster: xr.Dataset | xr.DataArray) -> Attributes:
    """Plain ``open_zarr`` leaves the CRS in a data variable, so look at those too."""
    variables = raster.variables if isinstance(raster, xr.Dataset) else raster.coords.variables
    named = [
        layer.attrs.get("grid_mapping") or layer.encoding.get("grid_mapping")
        for layer in _layers(raster)
    ]
    names = sorted(variables, key=lambda name: name not in named)
    candidates = [variables[name].attrs for name in names if variables[name].size == 1]
    for attrs in candidates:
        if any(key in attrs for key in (*_WKT_KEYS, "grid_mapping_name")) or _any_crs([attrs]):
            return attrs
    return next((attrs for attrs in candidates if "GeoTransform" in attrs), {})


def read_crs(
    raster: xr.Dataset | xr.DataArray, mapping: Attributes, x_dim: Hashable, y_dim: Hashable
) -> str | None:
    """The CRS that the raster states, in the unit of its axes."""
    x = raster.coords.variables[x_dim]
    y = raster.coords.variables[y_dim]
    text = mapping.get("crs_wkt") or mapping.get("spatial_ref") or raster.attrs.get("crs")
    if not text or str(text).strip() == "NA":  # As R writes it.
        text = _any_crs([mapping])
    if not text and "grid_mapping_name" in mapping:
        text = _from_parameters(mapping, x)
    text = text or _any_crs([*(layer.attrs for layer in _layers(raster)), raster.attrs])
    if text:
        return in_axis_units(crs_text(_modern(text)), x, y)
    named = str(x_dim).lower().startswith("lon") and _metres_per_unit(x) is None
    is_longitude = named or _is_degrees_east(x) or x.attrs.get("standard_name") == "longitude"
    is_rotated = x.attrs.get("standard_name") == "grid_longitude"
    return crs_text(WGS84) if is_longitude and not is_rotated and _reach(x) <= 360 else None


def in_axis_units(crs: str, x: xr.Variable, y: xr.Variable) -> str:
    """The same projection in km, say, if that is what the axes are in."""
    parsed = parse_crs(crs)
    units = str(x.attrs.get("units", "")).strip()
    if not parsed.is_projected or units.lower() in _NO_UNIT:
        return crs
    stated = _metres_per_unit(x)
    reach = max(_reach(x), _reach(y))
    if stated is None and units.lower().startswith("degree") and reach > 360:
        return crs  # A label left over from before a projection.
    if stated is None or _metres_per_unit(y) not in (stated, None):
        raise refusal(
            f"The raster's CRS is a projection ({parsed.name}), but its axes are in {units!r} "
            f"and {y.attrs.get('units')!r}.",
            python="Correct the CRS, or set the coordinates' attrs['units'] to 'm', 'km' or 'ft'.",
            command_line="Correct the CRS or the units in the file.",
        )
    own = parsed.axis_info[0].unit_conversion_factor
    # R labels all projected axes as metres, so that label alone does not overrule the CRS.
    is_mislabelled = reach * stated > _FARTHEST_METRES or (
        stated == 1 and reach * own < _FARTHEST_METRES
    )
    return crs if is_mislabelled or np.isclose(stated, own, rtol=1e-5) else _with_unit(crs, stated)


@lru_cache(maxsize=64)
def _with_unit(crs: str, metres: float) -> str:
    whole = parse_crs(crs).to_json_dict()
    projected = whole.get("source_crs") or whole.get("components", [whole])[0]
    name = {1: "metre", 1000: "kilometre"}.get(int(metres), f"{metres:.10g} metres")
    for axis in projected["coordinate_system"]["axis"]:
        axis["unit"] = {"type": "LinearUnit", "name": name, "conversion_factor": metres}
    # Under its old code, other programs would take it for the CRS that it was.
    for part in whole, projected, projected["coordinate_system"]:
        part.pop("id", None)
        part.pop("ids", None)
    projected["name"] += f" ({name})"
    return pyproj.CRS.from_json_dict(whole).to_wkt()


def _layers(raster: xr.Dataset | xr.DataArray) -> list[xr.Variable]:
    if isinstance(raster, xr.DataArray):
        return [raster.variable]
    return [raster.variables[name] for name in raster.data_vars]


def _any_crs(places: Iterable[Attributes]) -> str | None:
    for attrs in places:
        by_lower = {str(key).lower(): value for key, value in attrs.items()}
        for key in _OTHER_KEYS:
            if key in by_lower and _CRS_TEXT.search(text := str(by_lower[key]).strip()):
                return text
    return None


def _modern(crs: object) -> object:
    """R still writes ``+init=epsg:4326``, which pyproj warns of."""
    if not isinstance(crs, str):
        return crs
    code = re.match(r"\s*\+init=(epsg:\d+)", crs, re.IGNORECASE)
    if not code:
        return crs
    return code[1] if "+units=km" not in crs else _with_unit(crs_text(code[1]), 1000.0)


def _from_parameters(mapping: Attributes, x: xr.Variable) -> str:
    parameters = {str(key): value for key, value in mapping.items()}
    # CF gives these in the axes' unit and pyproj takes metres. Some files hold metres as well.
    unit = _metres_per_unit(x) or 1.0
    shifts: dict[str, float] = {
        key: float(parameters[key]) * unit
        for key in ("false_easting", "false_northing")
        if key in parameters
    }
    if all(abs(shift) < _FARTHEST_METRES for shift in shifts.values()):
        parameters |= shifts
    try:
        return pyproj.CRS.from_cf(parameters).to_wkt()
    except (pyproj.exceptions.CRSError, KeyError) as error:
        raise ValueError(
            f"The raster's grid mapping {mapping['grid_mapping_name']!r} is unknown or lacks a "
            f"parameter ({error}). Give it a crs_wkt attribute."
        ) from error


def _metres_per_unit(axis: xr.Variable) -> float | None:
    units = str(axis.attrs.get("units", "")).strip().lower()
    for pattern, metres in _METRES.items():
        if match := re.fullmatch(rf"(\d+\.?\d*)?\s*(?:{pattern})", units):
            return float(match[1] or 1) * metres
    return None


def _is_degrees_east(axis: xr.Variable) -> bool:
    return bool(re.fullmatch(r"degrees?_?e(ast)?", str(axis.attrs.get("units")).lower()))


def _reach(axis: xr.Variable) -> float:
    return float(np.abs(axis.values).max(initial=0))
