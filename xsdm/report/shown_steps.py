"""Which steps of a map's other dimensions get a panel, and what each is called."""

import calendar
import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.grid.calendars import are_dates
from xsdm.grid.grid import Raster
from xsdm.grid.steps import Steps, step_text

Layers = TypeVar("Layers", xr.DataArray, xr.Dataset, xr.Variable)

MOST_READABLE = 12
_FEW = 6
_PRESENT = 1950  # From which years before the present are counted.


def ordered_axis(raster: Raster, dim: Hashable) -> Steps | None:
    """A dimension such as time or depth; None for one of names, such as scenarios."""
    try:
        axis = Steps.of(raster, dim)
    except ValueError:  # It has no coordinate, or one that repeats.
        return None
    return None if axis.kind == "labels" else axis


def step_titles(raster: Raster, dim: Hashable) -> list[str]:
    axis = ordered_axis(raster, dim)
    if axis is None:
        return [str(label) for label in raster[dim].values]
    if axis.kind == "month":
        return [calendar.month_name[int(number)] for number in axis.low]
    if axis.kind == "dayofyear":
        return [f"day {middle:.0f}" for middle in _days_of_year(axis)]
    if axis.kind == "years":
        return [_year_title(float(label), axis.origin) for label in axis.labels]
    if axis.kind == "numbers":
        unit = raster[dim].attrs.get("units", "")
        return [f"{dim} {label:.7g} {unit}".strip() for label in axis.labels]
    spare_fields = {"the calendar year": 2, "the calendar month": 1, "the calendar day": 0}
    texts = [step_text(label) for label in axis.labels]
    if axis.rule not in spare_fields:
        return texts
    days = [text.replace("T", " ").split()[0] for text in texts]
    return [day.rsplit("-", spare_fields[axis.rule])[0] for day in days]


def _days_of_year(axis: Steps) -> Array:
    return np.floor(axis.middle) if are_dates(axis.labels) else axis.labels


def _year_title(years: float, origin: float) -> str:
    if origin == _PRESENT and years <= 0:
        return f"{abs(years):,.7g} years BP"
    return f"{origin + years:.7g}"


@dataclass(frozen=True)
class Shown:
    """The panels of a map."""

    chosen: dict[Hashable, Array]
    """Positions along each dimension."""
    titles: dict[Hashable, list[str]]
    """Of all its steps."""

    @classmethod
    def of(
        cls,
        raster: Raster,
        dims: Iterable[Hashable],
        recorded: Mapping[Hashable, Array] | None = None,
        most: int = MOST_READABLE,
    ) -> "Shown":
        """All, if they are at most so many; else a few steps of each axis that has an order.

        ``recorded`` holds the steps of the records, since panels with some say more.
        """
        sizes = {dim: raster.sizes[dim] for dim in dims}
        chosen = {dim: np.arange(size) for dim, size in sizes.items()}
        axes = {dim: axis for dim in sizes if (axis := ordered_axis(raster, dim)) is not None}
        if math.prod(sizes.values()) > most:
            counts = _panel_counts(sizes, list(axes))
            for dim, axis in axes.items():
                steps = (recorded or {}).get(dim, np.empty(0, int))
                chosen[dim] = _spread_over(axis, counts[dim], steps)
        return cls(chosen, {dim: step_titles(raster, dim) for dim in sizes})

    @property
    def count(self) -> int:
        return math.prod(map(len, self.chosen.values()))

    @property
    def _fewer(self) -> dict[Hashable, Array]:
        return {dim: own for dim, own in self.chosen.items() if len(own) < len(self.titles[dim])}

    @property
    def note(self) -> str:
        """What was left out; empty if nothing was."""
        return " and ".join(
            f"{len(own)} of {len(self.titles[dim]):,} steps of {dim}"
            for dim, own in self._fewer.items()
        )

    def without(self, dims: Sequence[Hashable]) -> "Shown":
        return Shown({dim: own for dim, own in self.chosen.items() if dim not in dims}, self.titles)

    def take(self, layers: Layers) -> Layers:
        return layers.isel(self._fewer, missing_dims="ignore") if self._fewer else layers

    def each(self, dims: Sequence[Hashable]) -> list[dict[Hashable, int]]:
        """Each panel's positions along the whole of these dimensions, the last changing fastest."""
        panels = itertools.product(*(self.chosen[dim].tolist() for dim in dims))
        return [dict(zip(dims, panel, strict=True)) for panel in panels]

    def title(self, positions: Mapping[Hashable, int]) -> str:
        return ", ".join(self.titles[dim][position] for dim, position in positions.items())


def _panel_counts(sizes: Mapping[Hashable, int], ordered: list[Hashable]) -> dict[Hashable, int]:
    """Names are all kept, and the longest ordered dimension gives up a step at a time."""
    counts = {dim: min(size, _FEW) if dim in ordered else size for dim, size in sizes.items()}
    while ordered and math.prod(counts.values()) > MOST_READABLE:
        longest = max(reversed(ordered), key=counts.__getitem__)
        if counts[longest] <= 2:
            break
        counts[longest] -= 1
    return counts


def _spread_over(axis: Steps, count: int, recorded: Array) -> Array:
    """Even steps, each moved to the nearest in its stretch that has records.

    Those with most records would all be of the best season.
    """
    order = np.argsort(axis.low)
    even = np.linspace(0, len(axis) - 1, count).round().astype(int)
    is_empty = ~np.isin(order, recorded)
    ranks = np.arange(len(axis))
    distances = np.abs(ranks[:, None] - even)
    stretches = [ranks[distances.argmin(axis=1) == k] for k in range(count)]
    best = [
        own[np.lexsort((distances[own, k], is_empty[own]))[0]] for k, own in enumerate(stretches)
    ]
    return np.sort(order[best])
