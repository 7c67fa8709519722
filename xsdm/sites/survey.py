"""The response of a survey: presence or a count, of one species or of many."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.messages import check_choice, listing, refusal
from xsdm.sites.response import Mark, column_of, declared_marks, mark_of


class Response(NamedTuple):
    """What a table says of each row."""

    marks: Array
    values: Array
    """1 or 0, or the count. A row without a response has 1, so that it is reported as a row."""

    @classmethod
    def of_marks(cls, marks: Array) -> "Response":
        is_zero = (marks == Mark.ABSENT) | (marks == Mark.BACKGROUND)
        return cls(marks, np.where(is_zero, 0.0, 1.0))


def read_response(table: pd.DataFrame, name: Hashable, *, is_count: bool) -> Response:
    if not is_count:
        return Response.of_marks(declared_marks(table, name))
    counts = _counts(column_of(table, name))
    is_empty = np.isnan(counts)
    marks = np.select([is_empty, counts == 0], [Mark.EMPTY, Mark.ABSENT], Mark.PRESENT)
    return Response(marks, np.where(is_empty, 1.0, counts))


def _counts(column: pd.Series) -> Array:
    counts = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    unread = column[np.isnan(counts)].dropna().unique()
    texts = [value for value in unread if mark_of(value) != Mark.EMPTY]
    cause = f"The response {column.name!r} must hold counts, but holds"
    if texts:
        raise ValueError(f"{cause} {listing(texts, 3)}. Give numbers, or leave those cells empty.")
    known = counts[~np.isnan(counts)]
    if len(negative := np.unique(known[known < 0])):
        raise ValueError(
            f"{cause} the negative {_numbers(negative)}. Leave a cell empty if nothing is known."
        )
    if len(broken := np.unique(known[np.isinf(known) | (known != np.round(known))])):
        raise refusal(
            f"{cause} the fractional {_numbers(broken)}.",
            python="For a density, give the count, and the area or time as effort=.",
            command_line="For a density, give the count, and the area or time as --effort.",
        )
    return np.asarray(counts)


def _numbers(values: Array) -> str:
    return ", ".join(f"{value:g}" for value in values[:3])


def read_long(
    table: pd.DataFrame, name: Hashable, species: Array, *, is_count: bool
) -> tuple[Response, dict[int, str]]:
    """A column of many species, and by their numbers those whose rows cannot be read."""
    column = column_of(table, name)
    try:
        return read_response(table, name, is_count=is_count), {}
    except ValueError as error:
        whole_error = error
    failures = {}
    for code, rows in column.to_frame().groupby(species):
        try:
            read_response(rows, name, is_count=is_count)
        except ValueError as error:
            failures[int(code)] = str(error)
    is_sound = ~np.isin(species, list(failures))
    if not failures or not is_sound.any():
        raise whole_error
    response = Response.of_marks(np.full(len(table), Mark.EMPTY))
    sound = read_response(table.loc[is_sound, [name]], name, is_count=is_count)
    response.marks[is_sound] = sound.marks
    response.values[is_sound] = sound.values
    return response, failures


def read_wide(
    table: pd.DataFrame, names: Sequence[Hashable], *, is_count: bool
) -> tuple[Array, dict[Hashable, str]]:
    """A matrix with a column per species, NaN where unknown; and those that cannot be read."""
    matrix = np.full((len(table), len(names)), np.nan, order="F")
    failures = {}
    for name in set(names).difference(table.columns):
        check_choice("column", name, table.columns)
    for position, name in enumerate(names):
        try:
            marks, values = read_response(table, name, is_count=is_count)
            refuse_background(marks, name)
        except ValueError as error:
            failures[name] = str(error)
        else:
            matrix[:, position] = np.where(marks == Mark.EMPTY, np.nan, values)
    return matrix, failures


def refuse_background(marks: Array, name: Hashable) -> None:
    """In a survey, an empty cell could be an absence or a site that was not searched."""
    if Mark.BACKGROUND in marks:
        raise ValueError(
            f"The survey's column {name!r} marks no site as absent. Put 0 where the species was "
            "searched for and not found, and leave a cell empty only where it was not searched for."
        )
