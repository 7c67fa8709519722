"""From stored numbers to values, with NaN for whatever a layer says is missing."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xsdm.arrays import Array
from xsdm.common.schema import is_text
from xsdm.grid.valid_range import RangeSource, is_beyond
from xsdm.scorers.tiles import as_floats, is_valid

NODATA_ATTRIBUTES = ("_FillValue", "missing_value", "nodata", "nodatavals")
STORAGE_ATTRIBUTES = (
    *NODATA_ATTRIBUTES,
    "scale_factor",
    "add_offset",
    "_Unsigned",
    "valid_range",
    "valid_min",
    "valid_max",
)
NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf")
UNBOUNDED = (-np.inf, np.inf)
# What NetCDF leaves in cells that were never written. Bytes have no value to spare.
_DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


@dataclass(frozen=True)
class Decoder:
    """What a layer's attributes say about its stored numbers."""

    nodata: tuple[float, ...] = ()
    scale: float = 1.0
    offset: float = 0.0
    valid: tuple[float, float] = UNBOUNDED
    """The least and the greatest stored number that is not missing."""
    range_source: RangeSource | None = None
    """The file that states ``valid``, if the numbers may have been changed since."""

    @classmethod
    def of(cls, attrs: Mapping[Any, Any]) -> "Decoder":
        declared = [value for key in NODATA_ATTRIBUTES for value in np.ravel(attrs.get(key, []))]
        nodata = {float(v) for v in declared if isinstance(v, np.number) and np.isfinite(v)}
        scale = float(attrs.get("scale_factor", 1))
        offset = float(attrs.get("add_offset", 0))
        return cls(tuple(sorted(nodata)), scale, offset)

    @classmethod
    def of_variable(cls, variable: xr.Variable) -> "Decoder":
        """For one that xarray has opened from NetCDF, also what xarray leaves unmasked."""
        decoder = cls.of(variable.attrs)
        # Most arithmetic drops the encoding, and with it a valid range that would no longer hold.
        encoding = variable.encoding
        stored = np.dtype(encoding.get("dtype", object))
        if not str(encoding.get("source")).endswith(NETCDF_SUFFIXES) or stored.kind not in "iuf":
            return decoder
        packing = Packing.of({**variable.attrs, **encoding}, stored, is_netcdf=True)
        left = packing.missing
        if "scale_factor" in encoding or "add_offset" in encoding:
            left = packing.missing_when_unpacked(variable.dtype)
        fills = () if "_FillValue" in encoding else left.nodata
        nodata = tuple({*decoder.nodata, *fills})
        source = None if left.valid == UNBOUNDED else RangeSource.of(variable, left.valid)
        return replace(decoder, nodata=nodata, valid=left.valid, range_source=source)

    def __call__(self, stored: Array) -> Array:
        if is_text(stored):
            return stored
        values = as_floats(stored)
        with np.errstate(over="ignore"):
            codes = [values.dtype.type(nodata) for nodata in self.nodata]
        for code in codes:
            values = _blanked(values, values == code, stored)
        if self.valid != UNBOUNDED:
            beyond = is_beyond(values, self.valid)
            if self.range_source and beyond.any():
                self.range_source.check(np.unique(values[beyond]))
            values = _blanked(values, beyond, stored)
        if (self.scale, self.offset) != (1, 0):
            # Scale in float64, so that the result is the nearest float32 and not a neighbour.
            scaled = np.where(is_valid(values), values, np.nan).astype(float) * self.scale
            values = (scaled + self.offset).astype(values.dtype)
        return values


def _blanked(values: Array, missing: Array, stored: Array) -> Array:
    """In place, unless the values are the caller's own."""
    if missing.any():
        values = values.copy() if values is stored else values
        np.copyto(values, np.nan, where=missing)
    return values


@dataclass(frozen=True)
class Packing:
    """How a NetCDF or Zarr variable is stored, by the NetCDF User Guide and the CF conventions."""

    stored: np.dtype[Any]
    """The type that its bits are meant as."""
    missing: Decoder
    scale: np.floating
    offset: np.floating

    @classmethod
    def of(
        cls, attrs: Mapping[Hashable, Any], dtype: np.dtype[Any], *, is_netcdf: bool
    ) -> "Packing":
        scale = _factor(attrs.get("scale_factor", np.float32(1)))
        offset = _factor(attrs.get("add_offset", np.float32(0)))
        packing = cls(_meant_type(attrs, dtype), Decoder(), scale, offset)
        codes = [code for key in NODATA_ATTRIBUTES for code in packing.numbers(attrs.get(key))]
        # Zarr has no default fill, but a store may have kept that of floats from NetCDF.
        if "_FillValue" not in attrs and (is_netcdf or dtype.kind == "f"):
            codes += packing.numbers(_DEFAULT_FILLS.get(dtype.str[1:]))
        nodata = tuple(sorted({code for code in codes if np.isfinite(code)}))
        return replace(packing, missing=Decoder(nodata, valid=packing._valid_range(attrs)))

    @property
    def is_packed(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    @property
    def decoder(self) -> Decoder:
        return replace(self.missing, scale=float(self.scale), offset=float(self.offset))

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of the values. Whole numbers stay so if none can be missing."""
        if self.missing == Decoder() and not self.is_packed and self.stored.kind != "f":
            return self.stored
        return np.result_type(self.stored, np.float32, self.scale, self.offset)

    def numbers(self, attribute: ArrayLike | None) -> list[float]:
        """An attribute's numbers. It may give those of an unsigned variable as signed."""
        try:
            numbers = np.ravel([] if attribute is None else attribute).astype(float)
        except ValueError:
            return []
        if self.stored.kind == "u":
            span = 2.0 ** (8 * self.stored.itemsize)
            numbers = np.where((numbers < 0) & (numbers >= -span / 2), numbers + span, numbers)
        return numbers.tolist()

    def __call__(self, stored: Array) -> Array:
        values = stored.astype(self.stored, copy=False)
        if self.dtype.kind != "f":
            return values
        values = self.missing(values)
        if self.is_packed:
            values = np.where(is_valid(values), values, np.nan) * self.scale + self.offset
        return values.astype(self.dtype, copy=False)

    def missing_when_unpacked(self, dtype: np.dtype[Any]) -> Decoder:
        """``missing``, for values of this type that xarray has unpacked."""
        codes = np.array(self.missing.nodata, dtype)
        codes *= self.scale
        codes += self.offset
        margin = 0.0 if self.stored.kind == "f" else 0.5
        ends = np.add(self.missing.valid, [-margin, margin]) * self.scale + self.offset
        return Decoder(tuple(codes.tolist()), valid=(float(ends.min()), float(ends.max())))

    def _valid_range(self, attrs: Mapping[Hashable, Any]) -> tuple[float, float]:
        given = list(np.ravel(attrs.get("valid_range", [])))
        if len(given) != 2:
            given = [attrs.get("valid_min"), attrs.get("valid_max")]
        # Only whole numbers can be signed in place of unsigned.
        as_given = replace(self, stored=np.dtype(float))
        are_floats = any(isinstance(end, float | np.floating) for end in given)
        lows, highs = map((as_given if are_floats else self).numbers, given)
        ends = np.array([min(lows, default=-np.inf), max(highs, default=np.inf)])
        if not ends[0] <= ends[1]:
            return UNBOUNDED
        if are_floats and self.is_packed and self.stored.kind != "f":
            ends = self._in_stored_units(ends)
        return float(ends[0]), float(ends[1])

    def _in_stored_units(self, ends: Array) -> Array:
        """A range of floats over packed whole numbers is often in the values' units, as NCEP's."""
        packed = np.sort(np.round((ends - self.offset) / self.scale))
        limits = np.iinfo(self.stored)
        finite = packed[np.isfinite(packed)]
        fits = ((finite >= limits.min - 1) & (finite <= limits.max + 1)).all()
        return packed if fits or (ends != np.round(ends)).any() else ends


def _factor(attribute: ArrayLike) -> np.floating:
    number = np.ravel(attribute)[0]
    return number if isinstance(number, np.floating) else np.float64(number)


def _meant_type(attrs: Mapping[Hashable, Any], dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Classic NetCDF has no unsigned types, and two ways to say that one is meant."""
    kind = dtype.kind
    said = str(attrs.get("_Unsigned", "")).lower()
    ends = np.ravel(attrs.get("valid_range", []))
    spans_a_byte = len(ends) == 2 and ends.dtype.kind == "i" and ends[0] >= 0 and ends[1] > 127
    if kind == "i" and (said == "true" or (not said and dtype.itemsize == 1 and spans_a_byte)):
        kind = "u"
    elif kind == "u" and said == "false":
        kind = "i"
    return np.dtype(f"{kind}{dtype.itemsize}")
