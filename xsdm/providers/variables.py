"""The climate layers that providers share: their names, their units, and what values can be."""

from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from xsdm.arrays import Array
from xsdm.common.messages import check_choice
from xsdm.common.names import standard_name
from xsdm.common.schema import as_names


class Quantity(NamedTuple):
    """Its bounds are wide enough for any place, and any scenario."""

    units: str
    low: float
    high: float


TEMPERATURE = Quantity("°C", -95, 75)
_SPREAD = Quantity("°C", -1, 100)
_RAIN = Quantity("mm", -1, 30_000)
_QUANTITIES = {
    **dict.fromkeys(("bio1", "bio5", "bio6", "bio8", "bio9", "bio10", "bio11"), TEMPERATURE),
    **dict.fromkeys(("tmin", "tmax", "tavg"), TEMPERATURE),
    **dict.fromkeys(("bio2", "bio7"), _SPREAD),
    **dict.fromkeys(("bio12", "bio13", "bio14", "bio16", "bio17", "bio18", "bio19", "prec"), _RAIN),
    "bio3": Quantity("%", -10, 110),
    "bio4": Quantity("°C × 100", 0, 3000),
    "bio15": Quantity("%", 0, 400),
    "srad": Quantity("kJ m-2 day-1", 0, 60_000),
    "wind": Quantity("m s-1", 0, 60),
    "vapr": Quantity("kPa", 0, 10),
    "elev": Quantity("m", -500, 9000),
}
# By their definitions, each is at least the next.
_DESCENDING = (("bio12", "bio13", "bio14"), ("bio5", "bio1", "bio6"), ("bio16", "bio17"))
_ROUNDING = 1
_FLAWED_SHARE = 0.01  # Published layers have a few odd cells. A wrong file has many.


def group_of(name: str) -> str:
    """``bio`` for ``bio12``, and ``tmin`` for ``tmin_01``."""
    return name.rstrip("_0123456789")


def members(group: str) -> list[str]:
    if group == "bio":
        return [f"bio{number}" for number in range(1, 20)]
    return [group] if group == "elev" else [f"{group}_{month:02}" for month in range(1, 13)]


def quantity(name: str) -> Quantity:
    return _QUANTITIES[name.partition("_")[0]]


def layer_names(variables: str | Iterable[str], groups: Collection[str]) -> list[str]:
    """The layers that are meant by names of groups or of single layers."""
    choices = [*groups, *(name for group in groups for name in members(group))]
    names = []
    for variable in map(str, map(standard_name, as_names(variables))):
        check_choice("variable", variable, dict.fromkeys(choices))
        names += members(variable) if variable in groups else [variable]
    if not names:
        raise ValueError("Name at least one variable.")
    return list(dict.fromkeys(names))


def flaw(samples: Mapping[str, Array]) -> str | None:
    """What is wrong with layers that have these values at the same cells, NaN where missing."""
    for name, values in samples.items():
        units, low, high = quantity(name)
        if _is_common((values < low) | (values > high), values):
            span = f"{np.nanmin(values):.6g} to {np.nanmax(values):.6g}"
            return f"{name} runs from {span}, which cannot be {units}"
    for chain in _DESCENDING:
        for more, less in pairwise(name for name in chain if name in samples):
            if _is_common(samples[less] > samples[more] + _ROUNDING, samples[more]):
                return f"{less} exceeds {more}, so the layers are out of order or wrongly scaled"
    if "bio12" in samples and "bio13" in samples:
        year = samples["bio12"]
        if _is_common(year > 12 * (samples["bio13"] + _ROUNDING), year):
            return "bio12 exceeds twelve times bio13, so one of them is wrongly scaled"
    return None


def _is_common(is_flawed: Array, values: Array) -> bool:
    return bool(is_flawed.sum() > _FLAWED_SHARE * np.isfinite(values).sum())
