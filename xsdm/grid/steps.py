"""``Steps``: an extra dimension of the layers, such as time or depth, and where values fall."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.messages import listing, refusal
from xsdm.grid import periods
from xsdm.grid.calendars import DAY, SECOND, Dates, Spans, are_dates
from xsdm.grid.grid import Raster
from xsdm.grid.periods import Periods

Kind: TypeAlias = Literal["dates", "years", "month", "dayofyear", "season", "numbers", "labels"]

# In place of a step's position.
UNKNOWN = -1
OUTSIDE = -2
VAGUE = -3

CLIMATOLOGY_MARK = "xsdm_climatology"
"""In place of CF's attribute, which names a table that selecting a layer would lose."""

_CYCLES = ("month", "dayofyear", "season")
_SEASONS = ("DJF", "MAM", "JJA", "SON")
_TIME_NAME = re.compile(r"t|.*time.*|dates?|years?|yr")
_SINCE = re.compile(r"\s*(year|month)s?\s+since\s+(-?\d+)(?:-(\d+))?", re.IGNORECASE)
_CALENDAR_YEARS = (1500, 2500)


@dataclass(frozen=True, eq=False)
class Steps:
    """Each step holds the values from its ``low`` up to its ``high``; dates count in years."""

    dim: Hashable
    labels: Array
    """The coordinate, in the raster's order like all else here."""
    kind: Kind
    low: Array
    high: Array
    rule: str
    origin: float = 0
    """The year that an axis of years counts from."""
    bounds: Array | None = None

    @classmethod
    def of(cls, raster: Raster, dim: Hashable) -> Steps:
        if dim not in raster.coords:
            raise refusal(
                f"The dimension {dim!r} has no coordinate that says what its steps are.",
                python=f"Give it one with .assign_coords({dim}=...), or choose one step, as in "
                f".isel({dim}=0).",
                command_line=f"Add one, or give --predictors a file that holds one {dim}.",
            )
        axis = decoded_axis(raster.coords.variables[dim])
        labels = axis.values
        _check_distinct(dim, labels)
        name = str(dim).lower()
        if isinstance(index := raster.indexes.get(dim), pd.PeriodIndex):
            ends = np.column_stack([index.start_time, (index + 1).start_time])
            return cls._of_dates(dim, index.start_time.to_numpy(), ends)
        if are_dates(labels):
            steps = cls._of_dates(dim, labels, bounds_of(raster, dim))
            return steps.as_climatology() if is_climatology(axis) else steps
        if labels.dtype.kind in "iuf":
            return cls._of_numbers(dim, axis, bounds_of(raster, dim))
        if name == "season" and set(labels) <= set(_SEASONS):
            return cls._of_cycle(dim, labels, "season", pd.Index(_SEASONS).get_indexer(labels))
        positions = np.arange(len(labels))
        return cls(dim, labels, "labels", positions, positions + 1, "the label")

    @classmethod
    def _of_dates(cls, dim: Hashable, labels: Array, bounds: Array | None) -> Steps:
        order = np.argsort(labels)
        if bounds is not None and are_dates(bounds):
            stated = periods.of_bounds(bounds[order], is_dated=True)
            if stated is not None:
                return replace(cls._ordered(dim, labels, "dates", order, stated), bounds=bounds)
        return cls._ordered(dim, labels, "dates", order, periods.of_dates(labels[order]))

    @classmethod
    def _of_numbers(cls, dim: Hashable, axis: xr.Variable, bounds: Array | None) -> Steps:
        labels = axis.values
        name = str(dim).lower()
        if name in ("month", "months") and np.isin(labels, range(1, 13)).all():
            return cls._of_cycle(dim, labels, "month", labels)
        if name in ("dayofyear", "day_of_year", "doy"):
            return cls._of_cycle(dim, labels, "dayofyear", labels)
        order = np.argsort(labels)
        values = labels[order].astype(float)
        since = _SINCE.match(str(axis.attrs.get("units", "")))
        if since and since[1].lower() == "month":
            first = 12 * int(since[2]) + int(since[3] or 1) - 1
            months = first + np.floor(labels).astype(np.int64)
            return cls._of_dates(dim, (months - 12 * 1970).astype("M8[M]").astype("M8[s]"), None)
        looks_like_years = _CALENDAR_YEARS[0] <= values[0] and values[-1] <= _CALENDAR_YEARS[1]
        is_years = since or name in ("year", "years") or (is_time_name(dim) and looks_like_years)
        found = None if bounds is None else periods.of_bounds(bounds[order], is_dated=False)
        if not is_years:
            return cls._ordered(dim, labels, "numbers", order, found or periods.nearest(values))
        origin = int(since[2]) if since else 0
        return cls._ordered(dim, labels, "years", order, found or periods.of_years(values), origin)

    @classmethod
    def _of_cycle(cls, dim: Hashable, labels: Array, kind: Kind, numbers: Array) -> Steps:
        order = np.argsort(numbers)
        values = numbers[order].astype(float)
        found = Periods(values, values + 1, f"the {kind.replace('dayofyear', 'day of the year')}")
        if kind == "dayofyear" and np.diff(values).min(initial=np.inf) > 1:
            found = periods.nearest(values)
        return cls._ordered(dim, labels, kind, order, found)

    @classmethod
    def _ordered(
        cls,
        dim: Hashable,
        labels: Array,
        kind: Kind,
        order: Array,
        found: Periods,
        origin: float = 0,
    ) -> Steps:
        rank = np.argsort(order)
        return cls(dim, labels, kind, found.low[rank], found.high[rank], found.rule, origin)

    def as_climatology(self) -> Steps:
        """An axis of dates whose years mean nothing."""
        dates = Dates.of(self.labels)
        if len(set(dates.month)) == len(self):
            return self._of_cycle(self.dim, self.labels, "month", dates.month)
        days = _day_of_year(dates)
        _check_distinct(self.dim, days)
        return self._of_cycle(self.dim, self.labels, "dayofyear", days)

    def __len__(self) -> int:
        return len(self.labels)

    def __str__(self) -> str:
        first, last = map(step_text, self.labels[[self.low.argmin(), self.low.argmax()]])
        return listing(self.labels, 8) if self.kind == "labels" else f"{first} to {last}"

    @property
    def takes_dates(self) -> bool:
        return self.kind in ("dates", "years", *_CYCLES)

    @property
    def is_time(self) -> bool:
        """Whether it runs from earlier to later, unlike depth or a climatology's months."""
        return self.kind in ("dates", "years") or (
            self.kind == "numbers" and is_time_name(self.dim)
        )

    @property
    def middle(self) -> Array:
        return (self.low + self.high) / 2

    @property
    def length(self) -> float:
        """Of a usual step: in years, if the axis takes dates."""
        per_year = {"month": 12, "dayofyear": 1 / DAY, "season": 4}.get(self.kind, 1)
        return float(np.median(self.high - self.low)) / per_year

    def find(self, first: Array, last: Array | None = None) -> Array:
        """The step that holds each value, or all from ``first`` to ``last``; or why none does."""
        last = first if last is None else last
        order = np.argsort(self.low)
        after = np.searchsorted(self.high[order], first, "right")
        step = order[np.minimum(after, len(self) - 1)]
        touches = (after < len(self)) & (last >= self.low[step])
        is_held = (first >= self.low[step]) & (last < self.high[step])
        return np.select([np.isnan(first), is_held, touches], [UNKNOWN, step, VAGUE], OUTSIDE)

    def find_dates(self, spans: Spans) -> Array:
        """``find``, for an axis that takes dates."""
        if self.kind in _CYCLES:
            return self.find(*self._in_cycle(spans))
        first, last = spans
        if self.length > 0.9 * DAY:
            # Steps need not begin at midnight, so a whole day stands for its late morning.
            is_day = np.abs(last - first + SECOND - DAY) < SECOND / 2
            first = np.where(is_day, first + DAY / 2 - SECOND, first)
            last = np.where(is_day, first, last)
        return self.find(first - self.origin, last - self.origin)

    def _in_cycle(self, spans: Spans) -> tuple[Array, Array]:
        first, last = (Dates.of_years(np.nan_to_num(end, nan=2000)) for end in spans)
        if self.kind == "month":
            start = first.month
            length = last.months - first.months
        elif self.kind == "season":
            start = first.month % 12 // 3
            length = (last.months + 1) // 3 - (first.months + 1) // 3
        else:
            start = _day_of_year(first)
            length = (last.days - first.days).astype(np.int64)
        start = np.where(np.isnan(spans.first), np.nan, start)
        return start, start + length

    def find_labels(self, labels: pd.Series) -> Array:
        """The step that has each label."""
        found = pd.Index(self.labels).get_indexer(pd.Index(labels))
        return np.select([labels.isna().to_numpy(), found < 0], [UNKNOWN, OUTSIDE], found)

    @property
    def representatives(self) -> Array:
        """A value within each step: its label, unless that lies on the end of its bounds."""
        if (
            self.bounds is None
            or (self.find(Dates.of(self.labels).years) == range(len(self))).all()
        ):
            return self.labels
        start, end = self.bounds.T
        return start + (end - start) / 2


def is_time_name(dim: Hashable) -> bool:
    return _TIME_NAME.fullmatch(str(dim).lower()) is not None


def is_climatology(axis: xr.Variable) -> bool:
    return any(
        "climatology" in notes or CLIMATOLOGY_MARK in notes for notes in (axis.attrs, axis.encoding)
    )


def step_text(label: object) -> str:
    """A step's label, without a time of day that is midnight."""
    text = str(label.astype("datetime64[s]") if isinstance(label, np.datetime64) else label)
    return re.sub(r"[T ]00:00:00$", "", text)


def decoded_axis(axis: xr.Variable) -> xr.Variable:
    """With dates where a calendar has them. Years and months since a date stay numbers."""
    if axis.dtype.kind not in "iuf":
        return axis
    bare = xr.Dataset({"values": axis.to_base_variable().drop_encoding()})
    try:
        return xr.decode_cf(bare, decode_timedelta=False)["values"].variable.load()
    except (ValueError, OverflowError):
        return xr.decode_cf(bare, decode_times=False, decode_timedelta=False)["values"].variable


def end_names(dim: Hashable) -> tuple[str, str]:
    """The coordinates that hold bounds. Unlike CF's table, they stay when layers are selected."""
    return f"{dim}_start", f"{dim}_end"


def bounds_of(raster: Raster, dim: Hashable) -> Array | None:
    """The two ends of each step, if the raster states them."""
    variables = raster.variables if isinstance(raster, xr.Dataset) else raster.coords.variables
    axis = variables[dim]
    if all(name in variables and variables[name].dims == (dim,) for name in end_names(dim)):
        return np.column_stack([decoded_axis(variables[name]).values for name in end_names(dim)])
    stated = axis.attrs.get("bounds", axis.encoding.get("bounds"))
    for name in stated, f"{dim}_bnds", f"{dim}_bounds":
        if name in variables and variables[name].ndim == 2 and dim in variables[name].dims:
            table = variables[name].transpose(dim, ...)
            # Bounds are in the units of their axis, and need not say so.
            units = {key: axis.attrs[key] for key in ("units", "calendar") if key in axis.attrs}
            return decoded_axis(xr.Variable(table.dims, table.values, units | table.attrs)).values
    return None


def _day_of_year(dates: Dates) -> Array:
    days = dates.days
    return (days - days.astype("datetime64[Y]")).astype(np.int64) + 1


def _check_distinct(dim: Hashable, labels: Array) -> None:
    wrong = labels[pd.Index(labels).duplicated() | pd.isna(labels)]
    if len(wrong):
        raise refusal(
            f"The steps along {dim!r} must be known and distinct, unlike "
            f"{listing(map(step_text, wrong), 3)}.",
            python=f"Keep one of each, as with .drop_duplicates({dim!r}).",
            command_line="Give each step once.",
        )
