"""Whether a NetCDF file's valid range still holds for a variable that xarray opened from it.

Arithmetic in place, as in ``ds["t"] -= 273.15``, leaves no trace on the variable. So a value beyond
the range counts as missing only if the file holds that very value.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import xarray as xr
from xarray.backends.locks import HDF5_LOCK

from xsdm.arrays import Array
from xsdm.scorers.tiles import as_floats

_RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")
_UNAPPLIED = ("scale_factor", "add_offset", "_Unsigned", "_FillValue", "missing_value")
_PIECE_CELLS = 2**22


@dataclass
class _Scan:
    """How far a file has been read, and what lay beyond the range."""

    pieces: int = 0
    found: Array = field(default_factory=lambda: np.empty(0))

    def holds(self, values: Array) -> bool:
        return bool(np.isin(values, self.found).all())


@dataclass(frozen=True)
class RangeSource:
    path: str
    stated: str
    """The range in the attributes' words, by which the file's variables are recognised."""
    is_decoded: bool
    valid: tuple[float, float]

    @classmethod
    def of(cls, variable: xr.Variable, valid: tuple[float, float]) -> "RangeSource":
        is_decoded = not any(key in variable.attrs for key in _UNAPPLIED)
        return cls(str(variable.encoding["source"]), _stated(variable), is_decoded, valid)

    def check(self, beyond: Array) -> None:
        """Refuse values beyond the range that did not come from the file."""
        try:
            with HDF5_LOCK:  # As xarray's own reads do, since the library is not thread-safe.
                is_stored = self._holds(beyond)
        except OSError:
            is_stored = False
        if not is_stored:
            raise ValueError(
                f"A layer from {self.path} has values beyond its {self.stated}, such as "
                f"{beyond[0]:g}, that cannot be found in that file. If you changed it in place, as "
                "with -=, write ds['t'] = ds['t'] - 273.15 instead, or pass ds.drop_encoding(). To "
                "have such values missing, read the files with xsdm.open_predictors."
            )

    def _holds(self, values: Array) -> bool:
        changed = os.path.getmtime(self.path) if os.path.exists(self.path) else None
        scan = _scan(self, changed)
        if scan.holds(values):
            return True
        with xr.open_dataset(
            self.path, mask_and_scale=self.is_decoded, decode_times=False, lock=False
        ) as file:
            for piece in list(self._pieces(file))[scan.pieces :]:
                stored = as_floats(piece.values)
                scan.found = np.union1d(scan.found, stored[is_beyond(stored, self.valid)])
                scan.pieces += 1
                if scan.holds(values):
                    return True
        return False

    def _pieces(self, file: xr.Dataset) -> Iterator[xr.Variable]:
        for variable in file.variables.values():
            if variable.ndim and variable.size and _stated(variable) == self.stated:
                step = max(_PIECE_CELLS * len(variable) // variable.size, 1)
                for start in range(0, len(variable), step):
                    yield variable[start : start + step]


@lru_cache(maxsize=64)
def _scan(_source: RangeSource, _changed: float | None) -> _Scan:
    return _Scan()


def _stated(variable: xr.Variable) -> str:
    attrs = variable.attrs
    return " and ".join(f"{key} {attrs[key]}" for key in _RANGE_ATTRIBUTES if key in attrs)


def is_beyond(values: Array, valid: tuple[float, float]) -> Array:
    """Compared in the values' own precision."""
    with np.errstate(over="ignore"):
        low, high = map(values.dtype.type, valid)
    return np.asarray((values < low) | (values > high))
