"""Codes such as -9999 that mean "missing", in layers that do not say so."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from xsdm.arrays import Array
from xsdm.common.messages import refusal
from xsdm.scorers.base import Scorer
from xsdm.scorers.jit import kernel

_CODES = np.array(
    [
        *(-999, -9999, -99999, -999999, 9999, 99999, -999.9, -99.99, -9999.9),
        *(-32768, -32767, 32767, 65535, -2147483648, -2147483647, 2147483647, 4294967295),
        *(-1e20, 1e20, -1e30, 1e30, 9.969209968386869e36),
    ]
)
_HIGHEST_NEGATIVE = -99.0
_LOWEST_POSITIVE = 9998.0


def _is_far(code: float, others: Array) -> bool:
    gap = np.abs(others - code).min()
    return bool(gap > min(2 * np.ptp(others), abs(code) / 2))


def refuse_codes(name: Hashable, values: Array, trained: Array | None = None) -> None:
    """Refuse a usual no-data code that lies far from the other values, and from ``trained``."""
    for extreme in values.min(), values.max():
        # A layer stored as float32 holds a neighbour of the code.
        codes = _CODES[np.abs(_CODES - extreme) <= 1e-7 * abs(extreme)]
        if not len(codes):
            continue
        rest = values[values != extreme]
        evidence = [known for known in (rest, trained) if known is not None and len(known)]
        if evidence and all(_is_far(extreme, known) for known in evidence):
            code = f"{codes[np.abs(codes - extreme).argmin()]:.16g}"
            raise refusal(
                f"Predictor {name!r} holds {code}, far from its other values.",
                python=f"If that means 'missing', pass nodata={code} to open_predictors, or "
                "replace it with NaN.",
                command_line=f"If that means 'missing', add --nodata={code}.",
            )


@kernel
def _reach_codes(tile: Array, low: Array, high: Array, suspect: Array) -> None:
    for row in range(len(tile)):
        values = tile[row]
        below = low[row]
        above = high[row]
        count = 0
        for i in range(len(values)):
            count += (values[i] < below) | (values[i] > above)
        suspect[row] = count > 0


@dataclass(frozen=True, eq=False)
class NodataGuard(Scorer, storable=False):
    """Passes a tile on unchanged, unless it holds an undeclared code. It goes before a model."""

    names: tuple[str, ...]
    trained: Array
    """The lowest and the highest training value of each input; NaN where unknown."""

    def __call__(self, tile: Array) -> Array:
        low = np.fmin(self.trained[0], _HIGHEST_NEGATIVE)
        high = np.fmax(self.trained[1], _LOWEST_POSITIVE)
        suspect = np.empty(len(tile), bool)
        _reach_codes(tile, low, high, suspect)
        for row in np.flatnonzero(suspect):
            trained = self.trained[:, row]
            refuse_codes(self.names[row], tile[row], trained[~np.isnan(trained)])
        return tile
