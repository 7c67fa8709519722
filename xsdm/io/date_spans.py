"""When each record was made, as exactly as it says: a moment, a day, a month, a year or a range."""

import calendar
import datetime
import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.messages import listing, refusal
from xsdm.grid.calendars import SECONDS_A_DAY, Dates, Spans, as_years, clock_seconds
from xsdm.io.columns import DATES, columns_named

_Span: TypeAlias = tuple[float, float]
"""The first and the last second."""
_UNREAD = (np.nan, np.nan)

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_LENGTHS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_CLOCK = re.compile(
    r"(?:(?<=\d)T|,?\s+(?=\d\d?:))(?P<hour>\d\d?)(?::?(?P<minute>\d\d))?"
    r"(?::?(?P<second>\d\d)(?:[.,]\d+)?)?\s*(?P<half>[AP]M)?\s*"
    r"(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?$",
    re.IGNORECASE,
)
_YEAR_FIRST = re.compile(r"(\d{4}|-\d{4,6})(?:[-/._](\d\d?)(?:[-/._](\d\d?))?)?")
_COMPACT = re.compile(r"([12]\d{3})(\d\d)(\d\d)?")
_YEAR_LAST = re.compile(r"(\d\d?)[-/. ]+(?:(\d\d?)[-/. ]+)?(\d{4})")
_NAMED_MONTH = re.compile(
    r"(?:(?P<day>\d\d?)[-/. ]*)?(?P<month>[a-z]{3,9})[-/., ]*"
    r"(?:(?P<later_day>\d\d?)[-/., ]+)?(?P<year>\d{4})",
    re.IGNORECASE,
)
_DECIMAL_YEAR = re.compile(r"\d{4}\.\d+")
_MOST_YEARS = 100_000  # Longer whole numbers are dates without separators.


class Reading(NamedTuple):
    """How to read dates."""

    is_day_first: bool = True
    """For 01/02/2003."""
    has_30_february: bool = False


def date_spans(column: pd.Series, reading: Reading) -> Spans:
    """Those of one column. Times that state a zone become UTC, which layers are in."""
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_convert(None)
    if column.dtype.kind == "M":
        return _of_datetimes(column.to_numpy("datetime64[s]", na_value=np.datetime64("NaT", "s")))
    position, distinct = pd.factorize(column)
    seconds = np.array([*(_span(value, reading) for value in distinct), _UNREAD], float)
    return Spans(*as_years(seconds[position].T))


def date_columns(table: pd.DataFrame, dim: Hashable) -> list[pd.Series]:
    """The usual columns of dates, the most telling first. Year, month and day come as one."""
    names = [name for name in DATES if name != "year"]
    own = [table[dim]] if dim in table and dim not in ("year", "month") else []
    own += [] if own else columns_named(table, ["time"])
    # A column of numbers that is called time may as well hold hours.
    dated = [column for column in own if column.dtype.kind not in "iuf"]
    return [*columns_named(table, names), *dated, *_joined_fields(table)]


def possible_orders(column: pd.Series) -> Sequence[bool]:
    """Whether the day comes before the month: both answers, if no date settles it."""
    if column.dtype.kind in "Miuf":
        return (True,)
    texts = (_CLOCK.sub("", each.strip()) for each in column.unique() if isinstance(each, str))
    found = [match for match in map(_YEAR_LAST.fullmatch, texts) if match and match[2]]
    day_first = [match[0] for match in found if int(match[1]) > 12 >= int(match[2])]
    month_first = [match[0] for match in found if int(match[2]) > 12 >= int(match[1])]
    if found and bool(day_first) == bool(month_first):
        return (True, False)
    return (not month_first,)


def either_way_round(column: pd.Series, doubtful: Array) -> Exception:
    return refusal(
        f"In column {column.name!r}, day and month could be either way round, as in "
        f"{listing(column[doubtful].unique(), 3)}.",
        python="Say which with pandas.to_datetime(..., format='%d/%m/%Y') or '%m/%d/%Y'.",
        command_line="Write the dates as year-month-day.",
    )


def month_numbers(column: pd.Series) -> pd.Series:
    """From numbers or English names; NaN for all else."""
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    if column.dtype.kind in "iuf":
        return numbers
    names = column.astype(str).str.strip().str.lower()
    is_word = names.str.isalpha().fillna(False).astype(bool)
    named = names.str[:3].map({name: k for k, name in enumerate(_MONTHS, 1)})
    return numbers.fillna(named.where(is_word).astype(float))


def _joined_fields(table: pd.DataFrame) -> list[pd.Series]:
    """Columns of year, month and day as one of text, which ends where they do."""
    years = columns_named(table, ["year"])
    if not years:
        return []
    fields = [pd.to_numeric(years[0], errors="coerce").astype(float)]
    if months := columns_named(table, ["month"]):
        fields.append(month_numbers(months[0]))
        fields += [pd.to_numeric(day, errors="coerce") for day in columns_named(table, ["day"])[:1]]
    if len(fields) == 1:
        return years[:1]
    number = np.zeros(len(table))
    for field, scale in zip(fields, (10_000, 100, 1), strict=False):
        number += np.floor(field.astype(float).fillna(0).to_numpy()) * scale
    return [pd.Series(np.where(number < 10_000_000, np.nan, number), name="year, month and day")]


def _of_datetimes(stamps: Array) -> Spans:
    is_known = ~np.isnat(stamps)
    dates = Dates.of(stamps[is_known])
    seconds = np.full(len(stamps), np.nan)
    seconds[is_known] = dates.seconds
    length = 0 if dates.second.any() else SECONDS_A_DAY - 1
    return Spans(as_years(seconds), as_years(seconds + length))


def _span(value: object, reading: Reading) -> _Span:
    if isinstance(value, pd.Period):
        return _span(str(value.start_time), reading)[0], _span(str(value.end_time), reading)[1]
    if isinstance(value, float | int | np.number):
        return _of_number(float(value), reading)
    if hasattr(value, "calendar"):  # A date of cftime, which has checked it.
        reading = Reading(has_30_february=True)
    text = str(value).strip()
    if not isinstance(value, str):
        text = text.removesuffix(" 00:00:00")
    if _DECIMAL_YEAR.fullmatch(text):
        return _of_number(float(text), reading)
    span = _of_text(text, reading)
    return _of_range(text, reading) if span is _UNREAD else span


def _of_number(number: float, reading: Reading) -> _Span:
    if not np.isfinite(number):
        return _UNREAD
    if abs(number) >= _MOST_YEARS:
        return _of_text(f"{number:.0f}", reading)
    year, fraction = divmod(number, 1)
    if not fraction or not datetime.MINYEAR <= year < datetime.MAXYEAR:
        return _of_fields(int(year), 0, 0, reading)
    days = fraction * (365 + calendar.isleap(int(year)))
    return _of_moment(datetime.datetime(int(year), 1, 1) + datetime.timedelta(days))


def _of_range(text: str, reading: Reading) -> _Span:
    """``2001-02-03/2001-02-05``, whose end may leave out what it shares with the start."""
    start, slash, end = (part.strip() for part in text.partition("/"))
    if not slash:
        return _UNREAD
    if re.fullmatch(r"\d\d(-\d\d)?", end):
        start_day = _CLOCK.sub("", start)
        end = start_day[: -len(end)] + end
    first = _of_text(start, reading)[0]
    last = _of_text(end, reading)[1]
    return (first, last) if first <= last else _UNREAD


def _of_text(text: str, reading: Reading) -> _Span:
    clock = _CLOCK.search(text)
    fields = _fields(text[: clock.start()] if clock else text, reading)
    if fields is None:
        return _UNREAD
    span = _of_fields(*fields, reading)
    if clock is None or span is _UNREAD or not fields[2]:
        return span
    hour, minute, second, hours, minutes = (
        int(clock[name] or 0) for name in ("hour", "minute", "second", "hours", "minutes")
    )
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"].upper() == "PM")
    ahead = (3600 * hours + 60 * minutes) * (-1 if clock["sign"] == "-" else 1)
    seconds = 3600 * hour + 60 * minute + second - ahead
    if 0 <= seconds < SECONDS_A_DAY:
        return span[0] + seconds, span[0] + seconds
    try:
        return _of_moment(datetime.datetime(*fields) + datetime.timedelta(seconds=seconds))
    except (ValueError, OverflowError):
        return _UNREAD


def _fields(text: str, reading: Reading) -> tuple[int, int, int] | None:
    """Year, month and day; 0 for those that are not stated."""
    if match := _YEAR_FIRST.fullmatch(text) or _COMPACT.fullmatch(text):
        return int(match[1]), int(match[2] or 0), int(match[3] or 0)
    if match := _YEAR_LAST.fullmatch(text):
        first = int(match[1])
        if not match[2]:
            return int(match[3]), first, 0
        second = int(match[2])
        is_day_first = first > 12 or (reading.is_day_first and second <= 12)
        return (int(match[3]), second, first) if is_day_first else (int(match[3]), first, second)
    if (match := _NAMED_MONTH.fullmatch(text)) and match["month"][:3].lower() in _MONTHS:
        month = _MONTHS.index(match["month"][:3].lower()) + 1
        return int(match["year"]), month, int(match["day"] or match["later_day"] or 0)
    return None


def _of_fields(year: int, month: int, day: int, reading: Reading) -> _Span:
    if not month:
        return clock_seconds(year, 1, 1), clock_seconds(year + 1, 1, 1) - 1
    if month > 12:
        return _UNREAD
    if not day:
        return clock_seconds(year, month, 1), clock_seconds(year, month + 1, 1) - 1
    length = _MONTH_LENGTHS[month - 1] + (month == 2 and calendar.isleap(year))
    if day > max(length, 30 * reading.has_30_february):
        return _UNREAD
    return clock_seconds(year, month, day), clock_seconds(year, month, day + 1) - 1


def _of_moment(moment: datetime.datetime) -> _Span:
    (seconds,) = Dates.of(np.array([moment])).seconds
    return seconds, seconds
