"""Which records say that the species was not there."""

from typing import Any

import numpy as np
import pandas as pd

from xsdm.grid.points import plain_name
from xsdm.scorers.base import Array

_ABSENT = {"absent", "absence", "absente", "ausente", "notdetected", "notfound", "notpresent"}
_PRESENT = {"present", "presence", "presente", "detected"}
_NO = {"0", "00", "false", "f", "no", "n", "a"}
_YES_OR_NO = {
    *("occurrencestatus", "presence", "present", "presenceabsence", "presabs", "pa"),
    *("occurrence", "occ", "detected", "detection", "observed"),
}
_COUNTS = {"individualcount", "organismquantity", "count", "abundance"}


def _says(column: pd.Series, words: set[str]) -> Array:
    position, distinct = pd.factorize(column)
    return np.array([*(plain_name(value) in words for value in distinct), False])[position]


def marked_absent(table: Any) -> Array:
    """By a status or presence column, or by a count of zero that no status contradicts."""
    absent, present, none_counted = np.zeros((3, len(table)), bool)
    for name, column in table.items() if isinstance(table, pd.DataFrame) else ():
        plain = plain_name(name)
        if plain in _YES_OR_NO or plain == "status":
            # A column of measurements may share a name, as in `pa` for annual precipitation.
            is_flag = plain != "status" and column.nunique() <= 4
            absent |= _says(column, _ABSENT | _NO if is_flag else _ABSENT)
            present |= _says(column, _PRESENT)
        elif plain in _COUNTS:
            none_counted |= (pd.to_numeric(column, errors="coerce") == 0).to_numpy(
                bool, na_value=False
            )
    return absent | (none_counted & ~present)
