"""Which records say that the species was not there, or not living there in the wild."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.grid.points import plain_name
from xsdm.io import columns
from xsdm.io.columns import columns_named

ABSENT = {
    *("absent", "absence", "absente", "ausente", "ausencia", "undetected", "nondetection"),
    *("notdetected", "notfound", "notpresent", "notobserved", "notseen"),
}
PRESENT = {"present", "presence", "presente", "presencia", "detected"}
NO = {"0", "false", "f", "no", "n"}
YES = {"1", "true", "t", "yes", "y"}
_FOSSIL = {"fossilspecimen", "fossil"}
_LIVING_COLLECTION = {"livingspecimen", "living", "germplasm"}
_KEPT_BY_PEOPLE = {"captive", "cultivated", "managed", "captivecultivated", "captivity", "planted"}
_MOST_FLAG_VALUES = 4


def plain_word(value: object) -> str:
    text = str(value).strip()
    if text.startswith("http"):  # A term of a vocabulary, given by its address.
        return plain_name(text.rsplit("/", 1)[-1])
    try:
        return f"{float(text.replace(',', '.')):g}"
    except ValueError:
        return plain_name(text)


def says(table: pd.DataFrame, names: Iterable[str], words: set[str]) -> Array:
    """The rows in which a column with one of these names holds one of these words."""
    found = np.zeros(len(table), bool)
    for column in columns_named(table, names):
        position, distinct = pd.factorize(column)
        matches = [plain_word(value) in words for value in distinct]
        # A missing value has the position -1.
        found |= np.array([*matches, False])[position]
    return found


def marked_absent(table: pd.DataFrame | pd.Series | Array) -> Array:
    """By a status or presence column, or by a count of zero that no status contradicts."""
    if not isinstance(table, pd.DataFrame):
        return np.zeros(len(table), bool)
    flags = [
        plain_name(column.name)
        for column in columns_named(table, columns.PRESENCE_OR_MEASUREMENT)
        if column.nunique() <= _MOST_FLAG_VALUES
    ]
    flags += columns.PRESENCE
    worded = columns.PRESENCE + columns.PRESENCE_OR_MEASUREMENT + columns.STATUS
    absent = says(table, worded, ABSENT)
    absent |= says(table, flags, NO | {"a"})
    absent |= says(table, columns.ABSENCE, YES | ABSENT)
    none_counted = says(table, columns.COUNTS, {"0"})
    if none_counted.any():
        present = says(table, worded, PRESENT) | says(table, flags, YES | {"p"})
        absent |= none_counted & ~present
    return absent


def not_wild(table: pd.DataFrame) -> dict[str, Array]:
    """For each reason, the records that do not show where the species lives by itself today."""
    kept_by_people = says(table, columns.ESTABLISHMENT, _KEPT_BY_PEOPLE)
    kept_by_people |= says(table, columns.CAPTIVE, YES | _KEPT_BY_PEOPLE)
    return {
        "fossil": says(table, columns.BASIS, _FOSSIL),
        "living collection": says(table, columns.BASIS, _LIVING_COLLECTION),
        "captive or cultivated": kept_by_people,
    }
