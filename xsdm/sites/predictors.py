"""Which columns of a table are predictors, and refusing those that would mislead."""

import re
from collections.abc import Collection, Hashable, Sequence

import numpy as np
import pandas as pd

from xsdm.common.messages import listing
from xsdm.common.nodata import refuse_codes
from xsdm.grid.coordinate_names import coordinate_columns
from xsdm.grid.points import plain_name
from xsdm.io.columns import COUNTS
from xsdm.sites.response import could_be_response
from xsdm.sites.table import Sites

_IDENTIFIERS = {
    *("id", "fid", "oid", "objectid", "index", "row", "rowid", "rownames", "column1", "uid"),
    *("siteid", "plotid", "pointid", "recordid", "sampleid", "cellid", "gbifid", "spid"),
}
_IDENTIFIER = re.compile(r".*([_ .](id|ID|Id)|[a-z](ID|Id))|Unnamed: \d+")
_FEWEST_ROWS = 20
_REMEDY = "Drop it, or name the predictors with predictors=[...]."


def shared_columns(
    tables: Sequence[pd.DataFrame], skipped: Collection[Hashable], classes: Collection[Hashable]
) -> list[Hashable]:
    """The predictors where none are named: what all the tables have, but for coordinates."""
    first = tables[0]
    skipped = {*skipped, *first.attrs.get("step_columns", ())}  # As `sample` leaves them.
    located = (coordinate_columns(first.columns) or ())[:2]
    geometry = getattr(first, "active_geometry_name", None)
    names = [
        name
        for name in first.columns
        if name not in {*skipped, *located, geometry} and all(name in table for table in tables)
    ]
    for name in names:
        if name not in classes:
            _refuse_bookkeeping(name, [table[name] for table in tables])
    return names


def refuse_other_species(
    table: pd.DataFrame, names: Sequence[Hashable], classes: Collection[Hashable], *, is_count: bool
) -> None:
    """In a table with a column per species, one that was not listed must not become a predictor."""
    suspects = [
        name
        for name in names
        if name not in classes
        and (could_be_response(table[name]) or _could_be_species(table[name], is_count))
    ]
    if suspects:
        raise ValueError(
            f"Column {listing(suspects, 5)} could be of a species, and not a predictor. List it in "
            "response=, or name the predictors with predictors=[...]."
        )


def _could_be_species(column: pd.Series, is_count: bool) -> bool:
    if not pd.api.types.is_numeric_dtype(column):
        return False
    values = column.dropna().to_numpy(float)
    is_whole = ((values >= 0) & (values == np.round(values))).all()
    return bool(is_whole and (values == 0).any()) if is_count else not values.any()


def _refuse_bookkeeping(name: Hashable, columns: Sequence[pd.Series]) -> None:
    is_named = plain_name(name) in _IDENTIFIERS or _IDENTIFIER.fullmatch(str(name))
    long = [column for column in columns if len(column) >= _FEWEST_ROWS]
    if is_named or (long and all(map(_numbers_rows, long))):
        raise ValueError(f"Column {name!r} looks like an identifier, not a predictor. {_REMEDY}")
    if plain_name(name) in COUNTS:
        raise ValueError(f"Column {name!r} looks like a count of the species itself. {_REMEDY}")


def _numbers_rows(column: pd.Series) -> bool:
    """Whether it holds distinct whole numbers that rise, or that leave hardly a gap."""
    if not pd.api.types.is_numeric_dtype(column) or pd.api.types.is_bool_dtype(column):
        return False
    values = column.to_numpy(float, na_value=np.nan)
    if not ((values >= 0) & (values == np.round(values))).all() or not column.is_unique:
        return False
    return bool(column.is_monotonic_increasing or np.ptp(values) < 1.2 * len(values))


def check_values(sites: Sites, *, is_chosen: bool) -> None:
    """Refuse no-data codes, and predictors that give the response away.

    ``is_chosen`` says that the user named the predictors, or that they are layers.
    """
    for name, column in zip(sites.schema.names, sites.X.T, strict=True):
        known = ~np.isnan(column)
        if not known.any():
            raise ValueError(f"Predictor {name!r} has no value at any site. Leave it out.")
        refuse_codes(name, column[known])
        ones = column[known & sites.y]
        zeros = column[known & ~sites.y]
        if len(sites) <= _FEWEST_ROWS or not (len(ones) and len(zeros)) or np.ptp(zeros):
            continue
        differing = ones != zeros[0]
        is_response = differing.all() and not np.ptp(ones) and len(sites.schema.names) > 1
        if is_response or (not is_chosen and differing.mean() > 0.1 and len(zeros) >= _FEWEST_ROWS):
            raise ValueError(
                f"Column {listing([name])} is the response itself: it has one value at all the "
                f"{sites.family.zeros}, and others at presences. {_REMEDY}"
            )
