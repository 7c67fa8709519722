"""What the user's own tables say of their rows, apart from the predictors."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.messages import check_choice, listing, refusal
from xsdm.common.schema import Schema, check_spellings
from xsdm.grid.coordinate_names import coordinate_columns
from xsdm.grid.points import Places, Points
from xsdm.io.columns import PRESENCE, PRESENCE_OR_MEASUREMENT
from xsdm.io.dates import record_days
from xsdm.io.status import PRESENT, YES, marked_absent, says
from xsdm.sites.family import BINOMIAL, PRESENCE_BACKGROUND
from xsdm.sites.options import SiteOptions, SpeciesOptions
from xsdm.sites.response import Mark, declared_marks, standard_marks
from xsdm.sites.table import NONE, Sites, Source

_XSDM_COLUMNS = ("replicate", "snapped")


def as_table(points: Points) -> pd.DataFrame:
    """The columns that points carry; none if they are bare coordinates."""
    return points if isinstance(points, pd.DataFrame) else pd.DataFrame(index=range(len(points)))


def role_columns(options: SiteOptions, many: SpeciesOptions | None) -> list[Hashable]:
    """The columns that have a meaning already, and so are neither predictors nor a response."""
    named = [options.weights, options.groups]
    if options.has_response:
        named.append(options.response)
    if many is not None:
        named += [many.by, many.group]
    return [*_XSDM_COLUMNS, *(name for name in named if name is not None)]


def read_marks(
    records: pd.DataFrame, options: SiteOptions, explained: Collection[Hashable]
) -> Array:
    """The ``Mark`` of each record."""
    if options.response is False:
        return np.full(len(records), Mark.PRESENT)
    if not options.has_response:
        located = (coordinate_columns(records.columns) or ())[:2]
        return standard_marks(records, {*explained, *located})
    marks = declared_marks(records, options.response)
    has_zeros = Mark.ABSENT in marks or Mark.BACKGROUND in marks
    if not has_zeros and options.absences is None and options.background is None:
        raise refusal(
            f"The response {options.response!r} has no zeros, so this is no survey.",
            python="Read the file with keep_absent=True, or leave out response=.",
            command_line="Leave out --response.",
        )
    mixes_kinds = Mark.ABSENT in marks and options.background is not None
    if mixes_kinds or (Mark.BACKGROUND in marks and options.absences is not None):
        raise refusal(
            f"The response {options.response!r} supplies the zeros, and more were given.",
            python="Leave out background= and absences=, or pass just the presences.",
            command_line="Leave out --background.",
        )
    return marks


def species_codes(records: pd.DataFrame, by: Hashable) -> tuple[Array, pd.Index]:
    """A number for each record's species, and their names in order."""
    check_choice("column", by, records.columns)
    codes, names = pd.factorize(records[by], sort=True)
    check_spellings(by, names)
    return codes, names


def describe(
    tables: Sequence[pd.DataFrame], marks: Array, options: SiteOptions, places: Places | None
) -> Sites:
    """The records and then any zeros that were given, as sites that have no predictors yet."""
    sizes = tuple(map(len, tables))
    added = Mark.BACKGROUND if options.absences is None else Mark.ABSENT
    marks = np.append(marks, np.full(sum(sizes[1:]), added))
    is_survey = Mark.ABSENT in marks
    if options.absences is not None:
        _refuse_presences_among(tables[-1])
    source = np.where(marks == Mark.BACKGROUND, Source.BACKGROUND, Source.RECORD)
    sites = Sites.of(
        Schema(()),
        np.empty((len(marks), 0)),
        places=places,
        family=BINOMIAL if is_survey else PRESENCE_BACKGROUND,
        response=(marks != Mark.ABSENT) & (marks != Mark.BACKGROUND),
        source=Source.SURVEY if is_survey else source,
        record=np.arange(len(marks)),
        time=np.concatenate([record_days(table) for table in tables]),
        given=sizes,
    )
    is_background = sites.source == Source.BACKGROUND
    if options.weights is not None:
        sites = sites.assign(weight=_weights(tables, options.weights, is_background))
    if options.groups is not None:
        column = _column(tables, options.groups, "group", is_background)
        sites = sites.assign(group=pd.factorize(column, sort=True)[0])
    if "replicate" in tables[-1]:
        column = _joined(tables, "replicate")[is_background]
        codes, replicates = pd.factorize(column, use_na_sentinel=False)
        if len(replicates) > 1:
            numbers = np.full(len(sites), NONE)
            numbers[is_background] = codes
            sites = sites.assign(replicate=numbers)
    return sites


def _refuse_presences_among(absences: pd.DataFrame) -> None:
    marked = says(absences, PRESENCE + PRESENCE_OR_MEASUREMENT, YES | PRESENT)
    if marked.any() and marked_absent(absences).any():
        raise ValueError(
            f"{marked.sum():,} of the absences are marked present. Pass only the absences, or give "
            "the whole survey as the first argument, with response=."
        )


def _joined(tables: Sequence[pd.DataFrame], name: Hashable) -> pd.Series:
    """A column through all the tables; empty where one lacks it."""
    parts = [
        table[name].to_numpy(object) if name in table else np.full(len(table), None)
        for table in tables
    ]
    return pd.Series(np.concatenate(parts), name=name, dtype=object)


def _column(
    tables: Sequence[pd.DataFrame], name: Hashable, what: str, is_background: Array
) -> pd.Series:
    check_choice("column", name, tables[0].columns)
    column = _joined(tables, name)
    if lacking := int((column.isna() & ~is_background).sum()):
        raise ValueError(
            f"{lacking:,} presences or absences have no {what} in a column {name!r}. Give each one."
        )
    return column


def _weights(tables: Sequence[pd.DataFrame], name: Hashable, is_background: Array) -> Array:
    column = _column(tables, name, "weight", is_background)
    weights = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan, copy=True)
    if column[is_background].isna().all():
        weights[is_background] = weights[~is_background].mean()
    is_wrong = ~((weights >= 0) & (weights < np.inf))
    if is_wrong.any():
        raise ValueError(
            f"Weights must be numbers from 0 up, but column {name!r} holds "
            f"{listing(column[is_wrong].unique(), 3)}."
        )
    return weights
