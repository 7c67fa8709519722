"""The tables of ``xsdm run``: the further files, the response's columns, and their cleaning."""

from argparse import Namespace
from collections.abc import Hashable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import pandas as pd
import xarray as xr

from xsdm.cli.parser import given
from xsdm.common.messages import check_choice
from xsdm.grid.stack import Stack
from xsdm.io.occurrences import read_occurrences
from xsdm.prepare.clean import clean
from xsdm.prepare.thin import thin


class Cleaned(NamedTuple):
    kept: pd.DataFrame
    dropped: pd.DataFrame
    """With a column of reasons."""


def read_beside_records(path: str, args: Namespace) -> pd.DataFrame:
    """The flags of the records describe this file too, unless it is plainly laid out otherwise."""
    attempts = [given(args, "crs", "x", "y"), given(args, "crs"), {}]
    errors = []
    for options in attempts:
        try:
            return read_occurrences(path, keep_absent=True, **options)
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def response_columns(words: Sequence[str], columns: pd.Index) -> Hashable | list[Hashable]:
    """One column; or a list, from several names, a range or a pattern."""
    if len(words) == 1 and words[0] in columns:
        return words[0]
    return [name for word in words for name in _expanded(word, list(columns))]


def _expanded(word: str, columns: list[Hashable]) -> list[Hashable]:
    if word in columns:
        return [word]
    if ":" in word:
        ends = word.split(":", 1)
        for end in ends:
            check_choice("column", end, columns)
        first, last = sorted(map(columns.index, ends))
        return columns[first : last + 1]
    matches = [name for name in columns if fnmatchcase(str(name), word)]
    if not matches:
        check_choice("column", word, columns)
    return matches


def cleaned(args: Namespace, env: xr.Dataset, table: pd.DataFrame, *, is_survey: bool) -> Cleaned:
    """The rows to fit, and the others. ``is_survey`` is true of the file that joins the records."""
    by = getattr(args, "species_column", None)
    by = by if by in table else None
    options = given(args, "match", "wild_only", "gbif_flags")
    if is_survey or not given(args, "survey"):
        options |= given(args, "response")
    distance = {} if is_survey else given(args, distance_km="thin_km")
    stack = Stack.of(env)
    looked_at = env
    if not (given(args, "thin_km", "buffer_km") or stack.extra):
        # One layer shows the sea. The fit must read the others anyway, and counts what they lack.
        shown = next((name for name in stack.names if name not in _bias(args)), None)
        looked_at = env.assign({name: 0 for name in stack.names if name != shown})
    judged_by = by or (None if given(args, "one_species") else "auto")
    kept, dropped = clean(looked_at, table, by=judged_by, **options)
    if kept.empty:
        what = "site of the survey" if is_survey else "record"
        raise ValueError(f"No {what} is usable: {dropped['reason'].value_counts().to_dict()}.")
    if not distance:
        return Cleaned(kept, dropped)
    thinned = thin(env, kept, by=by, **distance, **given(args, "match"))
    reason = f"within {args.thin_km:g} km of another record"
    return Cleaned(thinned, pd.concat([dropped, kept.drop(thinned.index).assign(reason=reason)]))


def _bias(args: Namespace) -> list[str]:
    return getattr(args, "bias", None) or []
