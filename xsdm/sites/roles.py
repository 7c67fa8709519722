"""The columns that options name: weights, effort, groups and replicates."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.messages import check_choice, listing
from xsdm.sites.options import SiteOptions
from xsdm.sites.table import NONE, Sites, Source


def with_named_columns(
    sites: Sites, tables: Sequence[pd.DataFrame], options: SiteOptions, is_unsearched: Array
) -> Sites:
    """The sites of these tables, with what the named columns say of each."""
    is_background = sites.source == Source.BACKGROUND
    if options.weights is not None:
        sites = sites.assign(weight=_weights(tables, options.weights, is_background))
    if options.effort is not None:
        is_searched = (sites.source == Source.SURVEY) & ~is_unsearched
        sites = sites.assign(effort=_effort(tables, options.effort, is_searched, is_unsearched))
    if options.groups is not None:
        column = _column(tables, options.groups, "group", ~is_background)
        sites = sites.assign(group=pd.factorize(column, sort=True)[0])
    if any("replicate" in table for table in tables):
        column = _joined(tables, "replicate")[is_background]
        codes, replicates = pd.factorize(column, use_na_sentinel=False)
        if len(replicates) > 1:
            numbers = np.full(len(sites), NONE)
            numbers[is_background] = codes
            sites = sites.assign(replicate=numbers)
    return sites


def _joined(tables: Sequence[pd.DataFrame], name: Hashable) -> pd.Series:
    """A column through all the tables; empty where one lacks it."""
    parts = [
        table[name].to_numpy(object) if name in table else np.full(len(table), None)
        for table in tables
    ]
    return pd.Series(np.concatenate(parts), name=name, dtype=object)


def _column(
    tables: Sequence[pd.DataFrame], name: Hashable, what: str, is_needed: Array
) -> pd.Series:
    check_choice("column", name, dict.fromkeys(column for table in tables for column in table))
    column = _joined(tables, name)
    if lacking := int((column.isna() & is_needed).sum()):
        raise ValueError(
            f"{lacking:,} presences or absences have no {what} in a column {name!r}. Give each one."
        )
    return column


def _numbers(column: pd.Series) -> Array:
    numbers = pd.to_numeric(column, errors="coerce")
    return np.asarray(numbers.to_numpy(float, na_value=np.nan, copy=True))


def _weights(tables: Sequence[pd.DataFrame], name: Hashable, is_background: Array) -> Array:
    column = _column(tables, name, "weight", ~is_background)
    weights = _numbers(column)
    if column[is_background].isna().all():
        weights[is_background] = weights[~is_background].mean()
    is_wrong = ~((weights >= 0) & (weights < np.inf))
    if is_wrong.any():
        raise ValueError(
            f"Weights must be numbers from 0 up, but column {name!r} holds "
            f"{listing(column[is_wrong].unique(), 3)}."
        )
    return weights


def _effort(
    tables: Sequence[pd.DataFrame], name: Hashable, is_searched: Array, is_unsearched: Array
) -> Array:
    """Of each searched site. Records and background may state the area that each stands for."""
    column = _column(tables, name, "effort", is_searched)
    is_stated = is_searched | column.notna().to_numpy() & ~is_unsearched
    effort = np.where(is_stated, _numbers(column), 1.0)
    is_wrong = ~((effort > 0) & (effort < np.inf))
    if is_wrong.any():
        raise ValueError(
            f"Effort must be a number above zero, but column {name!r} holds "
            f"{listing(column[is_wrong].unique(), 3)} in {is_wrong.sum():,} rows. Correct them, or "
            "drop the sites that were not searched."
        )
    return effort
