"""Units of predictors: which names mean one unit, and when values betray another."""

import re
from collections.abc import Hashable

import numpy as np

from xsdm.arrays import Array
from xsdm.common.messages import refusal
from xsdm.common.names import standard_name
from xsdm.scorers.tiles import is_valid

FEWEST_CELLS = 12
"""Fewer values than this are evidence of nothing."""

_TEMPERATURES = {
    "°C": r"c|celsius|centigrade",
    "K": r"k|kelvin",
    "°F": r"f|fahrenheit",
    "tenths of °C": r"(c|celsius)([*x×/]10)|(0\.1|1/10|tenthsof)(c|celsius)",
    "tenths of K": r"(k|kelvin)([*x×/]10)|(0\.1|1/10|tenthsof)(k|kelvin)",
}
_LENGTHS = {
    "mm": r"mm|millimet(er|re)|kg/m\^?2|kgm(\^|\*\*)?-2",  # A kilogram of rain on a square metre.
    "cm": r"cm|centimet(er|re)",
    "m": r"m|met(er|re)",
    "km": r"km|kilomet(er|re)",
    "in": r"in|inch|inche",
    "ft": r"ft|foot|feet",
}
_SHARES = {"%": r"%|percent|percentage|pct", "fraction": r"fraction|proportion"}
_DIFFERENCES = ("bio2", "bio4", "bio7")  # The same number in kelvin as in °C.
_TEMPERATURE_NAME = re.compile(
    r"bio(1|5|6|8|9|10|11)|t(as|avg|mean|min|max|2m)|tas(min|max)|sst|thetao|temp(erature)?"
)
# The values that a temperature on Earth can take, in each scale.
_CELSIUS = (-95, 65)
_KELVIN = (178, 338)
_TENTHS_OF_CELSIUS = (-950, 650)
_TENTHS_OF_KELVIN = (1780, 3380)
_SHIFTS = {
    "kelvin": (_CELSIUS, _KELVIN, 1.0, 273.15),
    "tenths of a kelvin": (_TENTHS_OF_CELSIUS, _TENTHS_OF_KELVIN, 1.0, 2731.5),
    "°F": (_CELSIUS, (-139, 149), 1.8, 32.0),
}


def standard_unit(unit: object) -> str:
    """One spelling for each unit that is known; any other without case, spaces or plural."""
    plain = re.sub(r"deg(rees?)?|[°º\s_]|s$", "", str(unit).lower().replace("celsius", "c"))
    for name, pattern in (_TEMPERATURES | _LENGTHS | _SHARES).items():
        if re.fullmatch(pattern, plain):
            return name
    return plain


def same_unit(predictor: Hashable, first: object, second: object) -> bool:
    """Whether two stated units agree. A unit that is not stated agrees with any."""
    if not first or not second:
        return True
    units = {standard_unit(first), standard_unit(second)}
    if standard_name(predictor) in _DIFFERENCES and units == {"°C", "K"}:
        return True
    return len(units) == 1


def units_conflict(predictor: Hashable, first: object, second: object) -> bool:
    """Whether two stated units are known for certain to differ, unlike "mm" and "mm/year"."""
    if same_unit(predictor, first, second):
        return False
    units = {standard_unit(first), standard_unit(second)}
    return any(units <= set(kind) for kind in (_TEMPERATURES, _LENGTHS, _SHARES))


def other_units(cause: str) -> Exception:
    """The refusal of a predictor in other units."""
    return refusal(
        cause,
        python="Convert it, and correct its `units` attribute; if it is right as it is, pass "
        "check_units=False.",
        command_line="Convert it; if it is right as it is, add --no-unit-check.",
    )


def _within(values: Array, bounds: tuple[float, float]) -> bool:
    return bool(bounds[0] <= values.min() and values.max() <= bounds[1])


def paired_mismatch(reference: Array, values: Array) -> str | None:
    """How ``values`` stand to a reference at the same cells, if only other units explain it.

    Climates change, but their pattern does not stretch tenfold or shift by 273 degrees.
    """
    both = is_valid(reference) & is_valid(values)
    reference = reference[both].astype(float)
    values = values[both].astype(float)
    if len(values) < FEWEST_CELLS or not (reference.std() > 0 and values.std() > 0):
        return None
    if np.corrcoef(reference, values)[0, 1] < 0.8:
        return None
    stretch = values.std() / reference.std()
    if not 1 / 7 < stretch < 7:
        return f"vary {stretch:.2g} times as much"
    for scale, shift in _SHIFTS.items():
        if _is_converted(reference, values, *shift):
            return f"seem to be in {scale}, and those not"
        if _is_converted(values, reference, *shift):
            return f"seem not to be in {scale}, as those are"
    return None


def _is_converted(
    celsius: Array,
    other: Array,
    celsius_bounds: tuple[float, float],
    other_bounds: tuple[float, float],
    factor: float,
    offset: float,
) -> bool:
    if not (_within(celsius, celsius_bounds) and _within(other, other_bounds)):
        return False
    restored = (other - offset) / factor
    change = np.abs(restored - celsius).mean()
    is_as_varied = 0.75 < restored.std() / celsius.std() < 1.33
    return bool(is_as_varied and change < np.abs(other - celsius).mean() / 4)


def is_temperature(predictor: Hashable, unit: object = None) -> bool:
    """Whether its name says that a predictor is a temperature, and its unit does not deny it."""
    if unit and standard_unit(unit) not in _TEMPERATURES:
        return False
    return _TEMPERATURE_NAME.fullmatch(str(standard_name(predictor)).lower()) is not None


def could_be_kelvin(values: Array, unit: object = None) -> bool:
    """Whether these may be temperatures on Earth, and the stated unit does not deny it."""
    is_denied = standard_unit(unit) in _LENGTHS | _SHARES
    return not is_denied and bool(_KELVIN[0] <= np.median(values) <= _KELVIN[1])


def impossible_temperature(trained: Array, values: Array) -> bool:
    """Whether the values fit no scale of temperature that the training values could be in."""
    trained = trained[is_valid(trained)]
    scales = (_CELSIUS, _KELVIN, _TENTHS_OF_CELSIUS, _TENTHS_OF_KELVIN)
    possible = [bounds for bounds in scales if _within(trained, bounds)]
    if _within(trained, _CELSIUS) and (trained % 1).any():  # Tenths are whole numbers.
        possible = [_CELSIUS]
    middle = np.median(values)
    return bool(possible) and not any(low <= middle <= high for low, high in possible)


def degrees_for_tenths(trained: Array, values: Array) -> bool:
    """Whether whole tenths of a degree, as in WorldClim 1.4, have given way to degrees."""
    if len(values) < FEWEST_CELLS or not _within(values, _CELSIUS) or not (values % 1).any():
        return False
    trained = trained[is_valid(trained)]
    return not _within(trained, _CELSIUS) and not (trained % 1).any()
