"""Dates of any calendar as numbers of years, so that they can be compared.

Every month counts as 31 days. That keeps the order of dates, and gives one date one number in the
Gregorian calendar and in a climate model's alike. Lengths of time are only roughly kept.
"""

from typing import NamedTuple, TypeVar

import numpy as np

from xsdm.arrays import Array

Number = TypeVar("Number", int, Array)

SECONDS_A_DAY = 86_400
_DAYS_A_MONTH = 31
_SECONDS_A_YEAR = 12 * _DAYS_A_MONTH * SECONDS_A_DAY
DAY = SECONDS_A_DAY / _SECONDS_A_YEAR
SECOND = 1 / _SECONDS_A_YEAR


def clock_seconds(year: Number, month: Number, day: Number) -> Number:
    """At the start of a day. Month 13 is the next year's first, and day 32 the next month's."""
    return ((year * 12 + month - 1) * _DAYS_A_MONTH + day - 1) * SECONDS_A_DAY


def as_years(seconds: Array) -> Array:
    """Whole seconds come first, so that a date on the edge of a period is not rounded off it."""
    return seconds / _SECONDS_A_YEAR


class Dates(NamedTuple):
    """The fields of some dates."""

    year: Array
    month: Array
    day: Array
    second: Array
    """Of the day."""

    @classmethod
    def of(cls, stamps: Array) -> "Dates":
        """From ``datetime64``, or from objects such as cftime's. None may be missing."""
        if stamps.dtype.kind != "M":
            fields = [
                (each.year, each.month, each.day, 3600 * each.hour + 60 * each.minute + each.second)
                for each in stamps
            ]
            return cls(*np.array(fields, np.int64).reshape(-1, 4).T)
        days = stamps.astype("datetime64[D]")
        months = days.astype("datetime64[M]")
        years, month = np.divmod(months.astype(np.int64), 12)
        seconds = stamps.astype("datetime64[s]") - days
        day = (days - months).astype(np.int64)
        return cls(years + 1970, month + 1, day + 1, seconds.astype(np.int64))

    @classmethod
    def of_years(cls, years: Array) -> "Dates":
        """The inverse of ``years``."""
        days, second = np.divmod(np.rint(years * _SECONDS_A_YEAR).astype(np.int64), SECONDS_A_DAY)
        months, day = np.divmod(days, _DAYS_A_MONTH)
        year, month = np.divmod(months, 12)
        return cls(year, month + 1, day + 1, second)

    @property
    def seconds(self) -> Array:
        return clock_seconds(self.year, self.month, self.day) + self.second

    @property
    def years(self) -> Array:
        return as_years(self.seconds)

    @property
    def months(self) -> Array:
        """Counted from January of the year 0."""
        return self.year * 12 + self.month - 1

    @property
    def days(self) -> Array:
        """As Gregorian ``datetime64``. A day that the month lacks becomes its last."""
        month = (self.months - 1970 * 12).astype("datetime64[M]")
        day = np.timedelta64(1, "D")
        last = (month + np.timedelta64(1, "M")).astype("datetime64[D]") - day
        return np.minimum(month.astype("datetime64[D]") + (self.day - 1) * day, last)


def are_dates(values: Array) -> bool:
    """Whether they are ``datetime64``, or objects such as cftime's."""
    if values.dtype.kind == "O":
        return values.size > 0 and hasattr(values.flat[0], "hour")
    return values.dtype.kind == "M"


class Spans(NamedTuple):
    """When each of some things happened: its first and last second, in years. NaN if unknown."""

    first: Array
    last: Array

    @property
    def middle(self) -> Array:
        return (self.first + self.last) / 2

    def otherwise(self, other: "Spans") -> "Spans":
        """These where they are known, and the others elsewhere."""
        is_known = ~np.isnan(self.first)
        return Spans(*np.where(is_known, self, other))
