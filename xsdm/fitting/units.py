"""Noticing that a predictor comes in other units than it was trained in."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xsdm.common.messages import warn
from xsdm.common.schema import is_text
from xsdm.fitting.data import TrainingData
from xsdm.scorers.base import Array
from xsdm.scorers.tiles import is_valid

_PROBES = 257
_CONVERSIONS = {
    **{f"{factor:g} times": (1 / factor, 0.0) for factor in (10, 100, 1000, 0.1, 0.01, 0.001)},
    "273 above": (1, -273.15),
    "273 below": (1, 273.15),
}


def _plain_unit(unit: Any) -> str:
    return re.sub(r"deg(rees?)?|elsius|[°\s_]", "", str(unit).lower())


@dataclass(frozen=True)
class UnitCheck:
    """The training ranges of the numeric predictors, and the units their layers stated."""

    ranges: Mapping[Any, tuple[float, float]]
    units: Mapping[Any, str]

    @classmethod
    def of(cls, data: TrainingData, units: Mapping[Any, str]) -> "UnitCheck":
        bounds = zip(data.schema.names, *data.ranges, strict=True)
        return cls(
            {name: (float(a), float(b)) for name, a, b in bounds if 0 < b - a < np.inf}, units
        )

    @classmethod
    def widest(cls, checks: Sequence["UnitCheck"]) -> "UnitCheck":
        """One check of values for many models."""
        ranges: dict[Any, tuple[float, float]] = {}
        for name, (low, high) in (item for check in checks for item in check.ranges.items()):
            before = ranges.get(name, (low, high))
            ranges[name] = min(low, before[0]), max(high, before[1])
        return cls(ranges, {})

    def attributes(self, stated: Mapping[Any, Any]) -> None:
        for name, unit in self.units.items():
            if stated.get(name) and _plain_unit(stated[name]) != _plain_unit(unit):
                warn(
                    f"Predictor {name!r} is in units of {stated[name]!r}, but was trained "
                    f"in {unit!r}."
                )

    def values(self, layers: Mapping[Any, Array]) -> None:
        """Warn if most values lie outside the training range, and a conversion fits them in."""
        for name, (low, high) in self.ranges.items():
            probes = layers[name].flat[:: layers[name].size // _PROBES | 1]
            probes = probes[:0] if is_text(probes) else probes[is_valid(probes)]
            span, middle = high - low, (low + high) / 2
            if len(probes) < 10 or np.mean(np.abs(probes - middle) > 0.6 * span) < 0.6:
                continue
            for description, (scale, offset) in _CONVERSIONS.items():
                converted = probes * scale + offset
                if (
                    np.mean(np.abs(converted - middle) < 0.75 * span) > 0.9
                    and np.ptp(converted) > span / 20
                ):
                    warn(
                        f"Predictor {name!r} may be in other units than in training: its values "
                        f"are about {description} those, which ran from {low:.4g} to {high:.4g}."
                    )
                    break
