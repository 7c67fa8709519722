"""When a record was made, from dates in any order of day and month, and from ranges of them."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.io.columns import DATES, columns_named

_CLOCK = (
    r"T\d[\d:.]*(?:Z|[-+][\d:]+)?|\s*\d{1,2}:\d\d[\d:.]*(?:\s*(?:Z|UTC|[AaPp][Mm]|[-+][\d:]+))*"
)
_FRACTION_OF_YEAR = re.compile(r"(?<=^\d{4})\.\d+$")
_YEAR = re.compile(
    r"""(?<!\d)(?:
    ([12]\d{3})                                              # 1978-12-21, 21/12/1978
    | ((?:1[6-9]|20)\d\d)(?:0[1-9]|1[0-2])(?:\d\d){0,4}      # 19781221
    | \d{4}((?:1[6-9]|20)\d\d)                               # 21121978
    )(?!\d)""",
    re.VERBOSE,
)


def year_span(dates: Sequence[pd.Series]) -> tuple[Array, Array]:
    """Each record's first and last possible year, NaN if unknown.

    The first column that states a year decides, unless another gives a range of years.
    """
    first = np.full(len(dates[0]), np.nan)
    last = first.copy()
    for column in dates:
        position, days = _days(column)
        spans = np.array([*map(_years, days), (np.nan, np.nan)])[position]
        use = np.isnan(first) | (spans[:, 0] < spans[:, 1])
        first[use] = spans[use, 0]
        last[use] = spans[use, 1]
    return first, last


def day_codes(column: pd.Series) -> Array:
    """Numbers that are equal for records of one day, whatever the hour."""
    position, days = _days(column)
    codes, _ = pd.factorize(days.mask(days == ""))
    return np.append(codes, -1)[position]


def record_days(table: pd.DataFrame) -> Array:
    """Each record's day, from the usual columns. Only year-month-day is beyond doubt."""
    found = np.full(len(table), np.datetime64("NaT", "D"))
    for column in columns_named(table, DATES):
        position, texts = _days(column)
        days = pd.to_datetime(texts, format="%Y-%m-%d", errors="coerce").to_numpy("datetime64[D]")
        found = np.where(
            np.isnat(found), np.append(days, np.datetime64("NaT", "D"))[position], found
        )
    return found


def _days(column: pd.Series) -> tuple[Array, pd.Series]:
    """The distinct values without their time of day, and each row's among them, or -1."""
    position, distinct = pd.factorize(column)
    texts = pd.Series(distinct).astype("string")
    return position, texts.str.replace(_CLOCK, "", regex=True).str.strip()


def _years(date: str) -> tuple[float, float]:
    years = [int("".join(groups)) for groups in _YEAR.findall(_FRACTION_OF_YEAR.sub("", date))]
    return (min(years), max(years)) if years else (np.nan, np.nan)
