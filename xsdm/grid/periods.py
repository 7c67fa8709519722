"""The stretch of its axis that each step stands for. Steps come and go in rising order."""

from typing import NamedTuple

import numpy as np

from xsdm.arrays import Array
from xsdm.grid.calendars import DAY, SECONDS_A_DAY, Dates, as_years, clock_seconds

_SAME_DAY_OF_MONTH = 3  # The middles and the ends of months differ by up to this.
_GAP = 1.5  # Neighbours this many usual spacings apart have steps missing between them.


class Periods(NamedTuple):
    low: Array
    high: Array
    """Not included."""
    rule: str
    """How a value finds its step, in words."""


def nearest(values: Array) -> Periods:
    """Halfway to each neighbour, and as far again beyond the ends."""
    halves = np.diff(values) / 2 if len(values) > 1 else np.zeros(1)
    edges = np.r_[values[0] - halves[0], (values[:-1] + values[1:]) / 2, values[-1] + halves[-1]]
    edges[-1] = np.nextafter(edges[-1], np.inf)
    return Periods(edges[:-1], edges[1:], "the nearest step")


def of_years(values: Array) -> Periods:
    """Calendar years if any follow one another; otherwise each year goes to the nearest."""
    years = np.floor(values)
    gaps = np.diff(years)
    if not gaps.all():
        return nearest(values)
    if not len(gaps) or gaps.min() == 1:
        return Periods(years, years + 1, "the calendar year")
    low, high, rule = nearest(years)
    return Periods(np.ceil(low), np.ceil(high), rule)


def of_months(months: Array) -> Periods:
    """They are counted from January of the year 0."""
    start = clock_seconds(months // 12, months % 12 + 1, np.ones_like(months))
    end = clock_seconds(months // 12, months % 12 + 2, np.ones_like(months))
    return Periods(as_years(start), as_years(end), "the calendar month")


def of_dates(stamps: Array) -> Periods:
    """The calendar year, month or day that the spacing shows; failing that, the nearest step."""
    dates = Dates.of(stamps)
    midnights = dates.seconds - dates.second
    if len(stamps) > 1:
        days_apart = _seconds(np.diff(stamps)) / SECONDS_A_DAY
        if _is_one_each(dates.year, dates.years % 1 / DAY, np.median(days_apart) / 365):
            return of_years(dates.year.astype(float))
        if _is_one_each(dates.months, dates.day, np.median(days_apart) / 30):
            return of_months(dates.months)
        calendar_days_apart = np.rint(days_apart - np.diff(dates.second) / SECONDS_A_DAY)
        if calendar_days_apart.min() != 1 or np.median(days_apart) < 0.5:
            return _nearest_dates(stamps)
    return Periods(as_years(midnights), as_years(midnights + SECONDS_A_DAY), "the calendar day")


def _is_one_each(units: Array, days_into_unit: Array, spacing: float) -> bool:
    """Whether the steps are years or months: one in each, and stamped alike or all in a row."""
    gaps = np.diff(units)
    if not gaps.all():
        return False
    is_stamped_alike = np.ptp(days_into_unit) <= _SAME_DAY_OF_MONTH + 0.5
    return bool(is_stamped_alike or (np.median(gaps) == 1 and spacing > 0.6))


def _nearest_dates(stamps: Array) -> Periods:
    """For weeks, hours and the like. A step does not reach across a gap in the series."""
    seconds = _seconds(np.diff(stamps))
    usual = np.quantile(seconds, 0.5, method="lower")
    is_gap = seconds > _GAP * usual
    halves = np.r_[usual, np.where(is_gap, usual, seconds), usual] / 2
    low = _moved(stamps, -halves[:-1])
    high = _moved(stamps, halves[1:])
    return Periods(Dates.of(low).years, Dates.of(high).years, "the nearest step")


def of_bounds(bounds: Array, *, is_dated: bool) -> Periods | None:
    """From two ends for each step, as the CF conventions state them. None if they span nothing."""
    start, end = np.sort(bounds, axis=1).T
    if not (start < end).all():
        return None
    if is_dated:
        end = _with_last_days(start, end)
        start = Dates.of(start).years
        end = Dates.of(end).years
    low = start.astype(float)
    high = end.astype(float)
    # Periods that overlap, as those of running means do, yield to the one centred nearer.
    centres = (low + high) / 2
    between = np.clip((centres[:-1] + centres[1:]) / 2, low[1:], high[:-1])
    overlaps = high[:-1] > low[1:]
    high[:-1][overlaps] = between[overlaps]
    low[1:][overlaps] = between[overlaps]
    if not is_dated:
        high[-1] = np.nextafter(high[-1], np.inf)
    return Periods(low, high, "the bounds of the steps")


def _with_last_days(start: Array, end: Array) -> Array:
    """Some files end January on the 31st, and others a second before February."""
    gaps = _seconds(start[1:] - end[:-1])
    if len(gaps) and np.median(gaps) in (1, SECONDS_A_DAY):
        gap = np.median(gaps)
        if (_seconds(end - start) > gap).all():
            return _moved(end, np.full(len(end), gap))
    return end


def _seconds(differences: Array) -> Array:
    return differences.astype("timedelta64[s]").astype(np.int64)


def _moved(stamps: Array, seconds: Array) -> Array:
    shifts = np.floor(seconds).astype("timedelta64[s]")
    return stamps + (shifts if stamps.dtype.kind == "M" else shifts.astype(object))
