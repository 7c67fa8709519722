"""What the user's own tables say of their rows, apart from the predictors."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.messages import check_choice, refusal
from xsdm.common.schema import Schema, check_spellings
from xsdm.grid.coordinate_names import coordinate_columns
from xsdm.grid.points import Places
from xsdm.io.columns import PRESENCE, PRESENCE_OR_MEASUREMENT
from xsdm.io.dates import record_days
from xsdm.io.status import PRESENT, YES, marked_absent, says
from xsdm.sites.family import BINOMIAL, POISSON, PRESENCE_BACKGROUND, Family
from xsdm.sites.options import SiteOptions, SpeciesOptions
from xsdm.sites.response import Mark, declared_marks, standard_marks
from xsdm.sites.roles import with_named_columns
from xsdm.sites.survey import Response, read_long, read_response, read_wide, refuse_background
from xsdm.sites.table import NONE, Sites, Source

_XSDM_COLUMNS = ("replicate", "snapped")


@dataclass(frozen=True)
class Given:
    """The rows of the records, then of any zeros, then of any ``survey=``."""

    sites: Sites
    """Without predictors."""
    marks: Array
    names: pd.Index
    """The species that ``sites.species`` numbers."""
    survey_start: int
    """The first row of ``survey=``; the number of rows if there is none."""
    responses: Array | None = None
    """For a table with a column per species: those columns, in the order of ``names``."""
    unreadable: dict[Hashable, str] = field(default_factory=dict)
    """The species whose response cannot be read, and why."""


def role_columns(options: SiteOptions, many: SpeciesOptions | None) -> list[Hashable]:
    """The columns that have a meaning already, and so are neither predictors nor a response."""
    named = [options.weights, options.groups, options.effort]
    named += [*options.response_columns, *options.bias_names, *(options.match or {}).values()]
    if many is not None:
        named += [many.by, many.group]
    return [*_XSDM_COLUMNS, *(name for name in named if name is not None)]


def describe(
    tables: Sequence[pd.DataFrame],
    options: SiteOptions,
    many: SpeciesOptions | None,
    places: Places | None,
    predictors: Collection[Hashable],
) -> Given:
    """All that the tables say, before any predictor is read."""
    sizes = tuple(map(len, tables))
    total = sum(sizes)
    survey_start = total if options.survey is None else total - sizes[-1]
    species, names = _species(tables, options, many)

    added = Mark.BACKGROUND if options.absences is None else Mark.ABSENT
    marks, values = Response.of_marks(np.full(total, added))
    if options.survey is not None or not options.has_response:
        explained = [*predictors, *role_columns(options, many)]
        first = slice(sizes[0])
        marks[first], values[first] = Response.of_marks(_of_records(tables[0], options, explained))
    responses = None
    unreadable: dict[Hashable, str] = {}
    if options.has_response:
        rows = slice(sizes[0]) if options.survey is None else slice(survey_start, total)
        table = tables[0] if options.survey is None else tables[-1]
        if options.is_wide:
            responses, unreadable = _of_columns(table, options, names)
            marks[rows], values[rows] = Mark.ABSENT, 0
        else:
            read, unreadable = _of_column(table, options, species[rows], names)
            marks[rows], values[rows] = read
    if options.absences is not None:
        _refuse_presences_among(tables[-1])

    family = _family(marks, options)
    if options.bias_names and family.is_calibrated and options.survey is None:
        raise refusal(
            "Layers of bias correct records for where people looked, which a survey already says.",
            python="Leave out bias=, or give records and pass these sites as survey=.",
            command_line="Leave out --bias, or give records and add these sites with --survey.",
        )
    source = np.where(marks == Mark.BACKGROUND, Source.BACKGROUND, Source.RECORD)
    if family.is_calibrated:
        source[0 if options.survey is None else survey_start :] = Source.SURVEY
    sites = Sites.of(
        Schema(()),
        np.empty((total, 0)),
        places=places,
        family=family,
        response=values,
        source=source,
        record=np.arange(total),
        time=np.concatenate([record_days(table) for table in tables]),
        species=species,
        given=sizes,
    )
    sites = with_named_columns(sites, tables, options, marks == Mark.EMPTY)
    return Given(sites, marks, names, survey_start, responses, unreadable)


def _family(marks: Array, options: SiteOptions) -> Family:
    if options.is_count:
        return POISSON
    if options.survey is not None or Mark.ABSENT in marks:
        return BINOMIAL
    if options.family == "binomial":
        raise refusal(
            "The binomial family needs surveyed absences, and these sites have none.",
            python="Pass response= or absences=, or leave out family=.",
            command_line="Add --response, or leave out --family.",
        )
    return PRESENCE_BACKGROUND


def _species(
    tables: Sequence[pd.DataFrame], options: SiteOptions, many: SpeciesOptions | None
) -> tuple[Array, pd.Index]:
    """A number for each row's species, and their names in order. Shared rows have none."""
    codes = [np.full(len(table), NONE) for table in tables]
    owners = [0] if options.survey is None or options.is_wide else [0, len(tables) - 1]
    names = pd.Index(options.response_columns if options.is_wide else [""], tupleize_cols=False)
    if many is None:
        for owner in owners:
            codes[owner][:] = 0
    elif many.by is not None:
        for owner in owners:
            check_choice("column", many.by, tables[owner].columns)
        found = pd.concat([tables[owner][many.by] for owner in owners], ignore_index=True)
        recorded = pd.factorize(found, sort=True)[1]
        names = recorded.union(names) if options.is_wide else recorded
        check_spellings(many.by, names)
        for owner in owners:
            codes[owner] = names.get_indexer(tables[owner][many.by])
    return np.concatenate(codes), names


def _of_records(
    records: pd.DataFrame, options: SiteOptions, explained: Collection[Hashable]
) -> Array:
    """The marks of a table that is not the one that ``response`` speaks of."""
    if options.response is False:
        return np.full(len(records), Mark.PRESENT)
    located = (coordinate_columns(records.columns) or ())[:2]
    marks = standard_marks(records, {*explained, *located}, can_declare=options.survey is None)
    if options.survey is not None and not options.is_wide and options.response in records:
        is_zero = Response.of_marks(declared_marks(records, options.response)).values == 0
        marks[is_zero & records[options.response].notna().to_numpy()] = Mark.MARKED_ABSENT
    return marks


def _of_columns(
    table: pd.DataFrame, options: SiteOptions, names: pd.Index
) -> tuple[Array, dict[Hashable, str]]:
    columns = options.response_columns
    matrix, unreadable = read_wide(table, columns, is_count=options.is_count)
    if list(names) == list(columns):
        return matrix, unreadable
    aligned = np.full((len(table), len(names)), np.nan)
    aligned[:, names.get_indexer(columns)] = matrix
    return aligned, unreadable


def _of_column(
    table: pd.DataFrame, options: SiteOptions, species: Array, names: pd.Index
) -> tuple[Response, dict[Hashable, str]]:
    failures: dict[int, str] = {}
    if len(names) > 1:
        read, failures = read_long(table, options.response, species, is_count=options.is_count)
    else:
        read = read_response(table, options.response, is_count=options.is_count)
    if options.survey is not None:
        refuse_background(read.marks, options.response)
    elif not options.is_count:
        _check_zeros(read.marks, options)
    return read, {names[code]: why for code, why in failures.items() if code != NONE}


def _check_zeros(marks: Array, options: SiteOptions) -> None:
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


def _refuse_presences_among(absences: pd.DataFrame) -> None:
    marked = says(absences, PRESENCE + PRESENCE_OR_MEASUREMENT, YES | PRESENT)
    if marked.any() and marked_absent(absences).any():
        raise ValueError(
            f"{marked.sum():,} of the absences are marked present. Pass only the absences, or give "
            "the whole survey as the first argument, with response=."
        )
