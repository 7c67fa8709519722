"""Which step of the layers each record belongs to: its date, its depth, its month."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.messages import check_choice, listing, refusal, warn
from xsdm.grid.calendars import Dates, Spans, are_dates
from xsdm.grid.points import Points, as_table, find_column, plain_name
from xsdm.grid.stack import Stack
from xsdm.grid.steps import OUTSIDE, UNKNOWN, VAGUE, Steps
from xsdm.io.date_spans import (
    Reading,
    date_columns,
    date_spans,
    either_way_round,
    month_numbers,
    possible_orders,
)

Match: TypeAlias = Mapping[Hashable, Hashable] | None

_LEAST_COMPACT_DATE = 1000_01_01


def match_option() -> None:
    """The option that several calls share, for ``described``.

    Parameters
    ----------
    match
        For each extra dimension of the layers, the column that picks its step, as in
        ``{"time": "eventDate", "depth": "depth_m"}``. The usual columns of dates are found unasked.
        A date takes the step whose period holds it, and a number the nearest step.
    """


@dataclass(frozen=True, eq=False)
class Matched:
    """The steps of some records."""

    axes: tuple[Steps, ...]
    """One for each extra dimension of the stack; none if the layers are static."""
    columns: tuple[str, ...]
    """What was read for each axis."""
    step: Array
    """Numbered through all the axes, the last fastest; -1 for a record that has none."""
    faults: dict[str, Array]
    """The records that have none, by reason."""

    def among(self, counted: Array) -> Matched:
        """With only the faults of these records, since the others are counted elsewhere."""
        faults = {reason: is_faulty & counted for reason, is_faulty in self.faults.items()}
        return replace(self, faults={reason: own for reason, own in faults.items() if own.any()})

    def warn_of_faults(self, what: str) -> None:
        """``what`` has a place for the number of records."""
        for reason, is_faulty in self.faults.items():
            warn(f"{what.format(f'{is_faulty.sum():,}')}: {reason}.")


def check_match(match: Match) -> None:
    if match is not None and not isinstance(match, Mapping):
        raise TypeError(
            f"match must name a column for each dimension, as in {{'time': 'eventDate'}}; got "
            f"{match!r}."
        )


def stepped(stack: Stack, match: Match) -> Stack:
    """The stack with just the dimensions to match: a lone step is static unless it is named."""
    check_match(match)
    for dim in match or ():
        if dim not in stack.source.dims or dim in stack.grid.dims:
            others = [each for each in stack.source.dims if each not in stack.grid.dims]
            raise refusal(
                f"The layers have no extra dimension {dim!r} to match; they have "
                f"{listing(others) or 'none'}.",
                python="Name one of those in match=, or leave it out.",
                command_line="Name one of those after --match, or leave it out.",
            )
    lone = [dim for dim, size in stack.extra.items() if size == 1 and dim not in (match or ())]
    return stack.at(dict.fromkeys(lone, 0))


def match_steps(
    stack: Stack, points: Points, match: Match, *, may_all_miss: bool = False
) -> Matched:
    """The step of each point along the dimensions of a ``stepped`` stack."""
    table = as_table(points)
    axes = []
    names = []
    faults: dict[str, Array] = {}
    step = np.zeros(len(table), np.int64)
    is_lost = np.zeros(len(table), bool)
    for dim in stack.extra:
        axis = Steps.of(stack.source, dim)
        columns = _columns(axis, table, match or {})
        if axis.kind == "dates" and _holds_months(columns[0]):
            axis = _monthly_climatology(axis, columns[0])
        found = _find(axis, columns)
        name = " or ".join(repr(str(column.name)) for column in columns)
        if not may_all_miss:
            _check_found(axis, columns, name, found)
        for code, reason in _reasons(axis).items():
            if (is_faulty := (found == code) & ~is_lost).any():
                faults[reason] = faults.get(reason, False) | is_faulty
        is_lost |= found < 0
        step = step * len(axis) + found
        axes.append(axis)
        names.append(name)
    return Matched(tuple(axes), tuple(names), np.where(is_lost, -1, step), faults)


def has_columns(stack: Stack, points: Points, match: Match) -> bool:
    """Whether the points say anything of their steps."""
    if not isinstance(points, pd.DataFrame):
        return False
    axes = [Steps.of(stack.source, dim) for dim in stack.extra]
    named = [*(match or {}).values(), *stack.extra]
    return any(name in points for name in named) or any(_usual(axis, points) for axis in axes)


def match_for(points: Points, match: Match) -> Match:
    """For points beside the records, such as background, which may name columns as the axes."""
    columns = getattr(points, "columns", ())
    return {
        dim: dim if name not in columns and dim in columns else name
        for dim, name in (match or {}).items()
    }


def step_columns(axes: tuple[Steps, ...], step: Array) -> dict[str, Array]:
    """A column for each axis, whose values match these steps again."""
    positions = np.unravel_index(step, [len(axis) for axis in axes]) if axes else ()
    return {
        str(axis.dim): axis.representatives[own] for axis, own in zip(axes, positions, strict=True)
    }


def record_times(table: pd.DataFrame, name: Hashable | None = None) -> Array:
    """When each record was made, in years or as a column of numbers has it; NaN if unknown."""
    if name is not None:
        check_choice("column", name, table.columns)
    columns = date_columns(table, "time") if name is None else [table[name]]
    if not columns and (numbered := find_column(table.columns, "timebp", "time")) is not None:
        columns = [table[numbered]]
    if len(columns) == 1 and columns[0].dtype.kind in "iuf":
        numbers = _numbers(columns[0])
        if not (numbers > _LEAST_COMPACT_DATE).any():
            return numbers.copy()
    spans = Spans(*np.full((2, len(table)), np.nan))
    for column in columns:
        either = [date_spans(column, Reading(order)) for order in possible_orders(column)]
        doubtful = (np.abs(either[0].first - either[-1].first) > 0) & np.isnan(spans.first)
        if doubtful.any():
            raise either_way_round(column, doubtful)
        spans = spans.otherwise(either[0])
    return spans.middle


def _reasons(axis: Steps) -> dict[int, str]:
    return {
        UNKNOWN: "without a date" if axis.takes_dates else f"without a {axis.dim}",
        OUTSIDE: f"outside the {axis.dim} axis",
        VAGUE: f"dated too vaguely for the {axis.dim} axis",
    }


def _columns(
    axis: Steps, table: pd.DataFrame, match: Mapping[Hashable, Hashable]
) -> list[pd.Series]:
    """The columns to read, each for the records that those before it leave unknown."""
    if axis.dim in match:
        check_choice("column", match[axis.dim], table.columns)
        return [_in_own_type(axis, table[match[axis.dim]])]
    # The date that picks the day also picks the year of yearly layers.
    dated = [table[name] for dim, name in match.items() if dim == "time" and name in table]
    if axis.takes_dates and dated and dated[0].dtype.kind not in "iuf":
        return dated
    if usual := _usual(axis, table):
        return usual
    is_dated = axis.takes_dates or axis.is_time
    lack = "the records have no column of dates" if is_dated else "no column was named for it"
    raise refusal(
        f"The layers vary along {axis.dim!r} ({axis}), but {lack}. The columns are "
        f"{listing(table.columns) or 'none'}.",
        python=f"Name the one that picks the step with match={{{axis.dim!r}: ...}}, or choose one "
        f"step, as in .isel({axis.dim}=0).",
        command_line=f"Name the one that picks the step with --match {axis.dim}=COLUMN, or give "
        f"--predictors a file that holds one {axis.dim}.",
    )


def _usual(axis: Steps, table: pd.DataFrame) -> list[pd.Series]:
    own = []
    if axis.kind != "dates" and (axis.takes_dates or axis.is_time):
        # Years before the present count from 1950.
        names = [plain_name(axis.dim), *(["timebp"] if axis.origin == 1950 else [])]
        name = find_column(table.columns, *names)
        own = [] if name is None else [_in_own_type(axis, table[name])]
    if not axis.takes_dates:
        return own
    dated = date_columns(table, axis.dim)
    if axis.origin:  # A number alone would be taken to count from the origin too.
        dated = [_as_text(column) for column in dated]
    return [*dated, *(column for column in own if all(column.name != c.name for c in dated))]


def _in_own_type(axis: Steps, column: pd.Series) -> pd.Series:
    """Years that were read as text count as the axis does, like any other numbers."""
    if axis.kind != "years" or not pd.api.types.is_string_dtype(column.dropna().infer_objects()):
        return column.infer_objects()
    numbers = pd.to_numeric(column, errors="coerce")
    has_dates = column[numbers.isna()].str.contains(r"\d", na=False).any()
    return column if has_dates else numbers


def _as_text(column: pd.Series) -> pd.Series:
    if column.dtype.kind not in "iuf":
        return column
    return column.map("{:.0f}".format, na_action="ignore").astype(object)


def _holds_months(column: pd.Series) -> bool:
    return column.dtype.kind != "M" and bool(
        month_numbers(column[:1000]).between(1, 12).mean() > 0.5
    )


def _monthly_climatology(axis: Steps, column: pd.Series) -> Steps:
    if len(set(Dates.of(axis.labels).month)) < len(axis):
        raise refusal(
            f"Column {column.name!r} holds months, but {axis.dim!r} ({axis}) has several steps in "
            "one month of the year.",
            python=f"Match whole dates, or average the layers with .groupby('{axis.dim}.month').",
            command_line="Match whole dates.",
        )
    return axis.as_climatology()


def _find(axis: Steps, columns: list[pd.Series]) -> Array:
    found = np.full(len(columns[0]), UNKNOWN)
    for column in columns:
        unknown = found == UNKNOWN
        if unknown.any():
            found = np.where(unknown, _find_in(axis, column, unknown), found)
    return found


def _find_in(axis: Steps, column: pd.Series, wanted: Array) -> Array:
    if axis.kind == "labels" or (axis.kind == "season" and column.isin(axis.labels).any()):
        return axis.find_labels(column)
    if not axis.takes_dates:
        return axis.find(_numbers(column))
    if axis.kind != "dates" and _is_in_own_unit(axis, column):
        return axis.find(
            month_numbers(column).to_numpy() if axis.kind == "month" else _numbers(column)
        )
    has_30_february = getattr(axis.labels[0], "calendar", "") == "360_day"
    readings = [Reading(order, has_30_february) for order in possible_orders(column)]
    either = [axis.find_dates(date_spans(column, reading)) for reading in readings]
    # It may make no difference, as with yearly layers.
    if (doubtful := (either[0] != either[-1]) & wanted).any():
        raise either_way_round(column, doubtful)
    return either[0]


def _is_in_own_unit(axis: Steps, column: pd.Series) -> bool:
    """Whether the column holds numbers like those of the axis, rather than dates."""
    if column.dtype.kind == "M":
        return False
    if axis.kind == "month":
        return bool(month_numbers(column).between(1, 12).any())
    if column.dtype.kind not in "iuf":
        return False
    numbers = _numbers(column)
    if axis.kind == "years":
        is_compact_date = (numbers > _LEAST_COMPACT_DATE) & (numbers > axis.high.max())
        has_parts = axis.length < 1 and bool((numbers % 1 == 0).all())
        return not (is_compact_date.any() or has_parts)
    return axis.kind == "dayofyear" and bool((numbers <= 366).any())


def _numbers(column: pd.Series) -> Array:
    if column.dtype.kind == "M" or are_dates(column.to_numpy()):
        return np.full(len(column), np.nan)
    return np.asarray(pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan))


def _check_found(axis: Steps, columns: list[pd.Series], name: str, found: Array) -> None:
    """Refuse records that all miss the axis, or that count the other way."""
    first = columns[0]
    if axis.kind in ("years", "numbers") and first.dtype.kind in "iuf":
        n_opposite = int((axis.find(-_numbers(first)) >= 0).sum())
        if n_opposite > 2 * (found >= 0).sum():
            raise refusal(
                f"Column {first.name!r} seems to count the other way from {axis.dim!r} ({axis}): "
                f"{(found >= 0).sum():,} records lie on it, and {n_opposite:,} would if negated.",
                python="Change its sign.",
                command_line="Change its sign.",
            )
    if not len(found) or (found >= 0).any():
        return
    stated = next((column.dropna() for column in columns if column.notna().any()), first[:0])
    examples = f"such as {listing(stated.unique()[:3])}" if len(stated) else "which are all empty"
    if (found == OUTSIDE).sum() > (found == VAGUE).sum():
        cause = "all lie outside its steps"
        remedy = "Use layers that cover the records, and check that both count in one unit."
    elif (found == VAGUE).any():
        cause = "are too vague for its steps"
        remedy = "Average the layers over longer periods, or give exact dates."
    else:
        cause = f"cannot be read as {'dates' if axis.takes_dates else 'numbers'}"
        remedy = "Write dates as year-month-day." if axis.takes_dates else "Give them in its unit."
    raise refusal(
        f"No record matches the {axis.dim} axis ({axis}): the values of {name}, {examples}, "
        f"{cause}.",
        python=remedy,
        command_line=remedy,
    )
