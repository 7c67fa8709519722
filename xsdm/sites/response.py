"""Which rows of a table are presences. What is not understood never passes in silence."""

from collections.abc import Collection, Hashable
from enum import IntEnum

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.messages import check_choice, listing, refusal
from xsdm.io.columns import is_provider_field
from xsdm.io.status import ABSENT, NO, PRESENT, YES, marked_absent, plain_word


class Mark(IntEnum):
    """What a row says of the species."""

    PRESENT = 0
    ABSENT = 1
    BACKGROUND = 2
    EMPTY = 3
    MARKED_ABSENT = 4
    """Absent by a standard mark, in a table that is not declared to be a survey."""
    UNKNOWN = 5


_OTHER_YES = {"x", "si", "sí", "sim", "oui", "ja"}
_OTHER_NO = {"non", "nao", "não", "nein", "nee"}
_PRESENCE_WORDS = PRESENT | {"pres", "presences", "occ", "occurrence", "occurrences", "detection"}
_PRESENT = YES | _OTHER_YES | _PRESENCE_WORDS
_PRESENT |= {"p", "occupied", "seen", "found", "observed", "suitable", "positive"}
_ABSENCE_WORDS = ABSENT | {"abs", "absences", "trueabsence"}
_ABSENT = NO | _OTHER_NO | _ABSENCE_WORDS | {"a", "-1", "negative"}
_ABSENT |= {no + word for no in ("no", "not", "non", "un") for word in _PRESENT if len(word) > 3}
_BACKGROUND = {"bg", "bkg", "back", "backgr", "random", "available", "pa"}
_EMPTY = {"", "na", "nan", "none", "null", "-99", "-999", "-9999"}
_MOST_VALUES = 12  # A response has a few spellings at most; free text is not worth reading.


def mark_of(value: object) -> Mark:
    word = plain_word(value)
    if word in _PRESENT:
        return Mark.PRESENT
    if word in _ABSENT:
        return Mark.ABSENT
    if word in _BACKGROUND or word.startswith(("pseudo", "background")):
        return Mark.BACKGROUND
    return Mark.EMPTY if word in _EMPTY else Mark.UNKNOWN


def _marks(column: pd.Series) -> Array:
    position, distinct = pd.factorize(column)
    if len(distinct) > _MOST_VALUES:
        return np.full(len(column), Mark.UNKNOWN)
    marks = [mark_of(value) for value in distinct]
    # In Maxent's files, the species' name stands against the word "background".
    is_named = any(
        isinstance(value, str) and len(value) > 3 and mark in (Mark.ABSENT, Mark.BACKGROUND)
        for value, mark in zip(distinct, marks, strict=True)
    )
    if is_named and marks.count(Mark.UNKNOWN) == 1 and Mark.PRESENT not in marks:
        marks[marks.index(Mark.UNKNOWN)] = Mark.PRESENT
    return np.array([*marks, Mark.EMPTY])[position]


def column_of(table: pd.DataFrame, name: Hashable) -> pd.Series:
    if name not in table.columns:
        check_choice("column", name, table.columns)
    column = table[name]
    if isinstance(column, pd.DataFrame):
        raise ValueError(f"Several columns are named {name!r}. Rename or drop all but one.")
    return column


def declared_marks(table: pd.DataFrame, response: Hashable) -> Array:
    """The ``Mark`` of each row, by the column that the user named."""
    column = column_of(table, response)
    marks = _marks(column)
    if Mark.UNKNOWN in marks:
        strange = [value for value in column.dropna().unique() if mark_of(value) == Mark.UNKNOWN]
        raise refusal(
            f"The response {response!r} must hold 1 and 0, true and false, or words for presence "
            f"and absence, but holds {listing(strange, 5)}.",
            python="For counts pass family='poisson', or turn them into `count > 0`.",
            command_line="For counts, add --family poisson.",
        )
    if Mark.ABSENT in marks and Mark.BACKGROUND in marks:
        raise ValueError(
            f"The response {response!r} holds both absences and background. Keep one kind."
        )
    if Mark.ABSENT not in marks and Mark.BACKGROUND not in marks:
        # As biomod2 has it: 1 at presences, and empty where nothing is known.
        marks[marks == Mark.EMPTY] = Mark.BACKGROUND
    return marks


def could_be_response(column: pd.Series) -> bool:
    """Whether a column marks some rows as presences and others as something else."""
    if column.dtype == object:
        column = column.astype(str).where(column.notna())  # Its cells may be lists.
    found = set(_marks(column).tolist())
    if Mark.UNKNOWN not in found:
        return Mark.PRESENT in found and len(found) > 1
    # Among other values, only words that can mean nothing else count.
    words = {plain_word(value) for value in column.unique()[:1000] if isinstance(value, str)}
    is_pseudo = any(word.startswith(("pseudoabs", "background")) for word in words)
    return is_pseudo or bool(words & (_PRESENCE_WORDS | _ABSENCE_WORDS))


def standard_marks(
    table: pd.DataFrame, explained: Collection[Hashable], *, can_declare: bool = True
) -> Array:
    """The ``Mark`` of each row, by the standard columns; refused if another could be a response.

    The ``explained`` columns are known to be something else, such as predictors. ``can_declare``
    is false where ``response`` speaks of another table.
    """
    notes = table.drop(columns=[name for name in table.columns if name in explained])
    is_absent = marked_absent(notes)
    remaining = notes[~is_absent] if is_absent.any() else notes
    suspects = [
        name
        for name, column in remaining.items()
        if not is_provider_field(name) and column.dtype != "geometry" and could_be_response(column)
    ]
    if suspects:
        first = suspects[0]
        cause = (
            f"Column {listing(suspects, 5)} could say which rows are presences: {first!r} holds "
            f"{listing(remaining[first].unique(), 4)}."
        )
        if not can_declare:
            raise ValueError(f"{cause} Keep only the presences in the records, and drop it.")
        raise refusal(
            cause,
            python=f"If it does, pass response={first!r}. If every row is a presence, pass "
            "response=False.",
            command_line=f"If it does, add --response '{first}'. If every row is a presence, add "
            "--no-response.",
        )
    return np.where(is_absent, Mark.MARKED_ABSENT, Mark.PRESENT)
