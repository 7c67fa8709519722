"""Reading the layers that explain where people looked."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.messages import check_choice, listing
from xsdm.common.nodata import refuse_codes
from xsdm.common.schema import Schema, as_names
from xsdm.grid.stack import Stack
from xsdm.scorers.tiles import is_valid
from xsdm.sites.options import SiteOptions


def layer_names(env: xr.Dataset, options: SiteOptions) -> list[Hashable] | None:
    """The predictors and then the layers of bias; None for all the layers."""
    named = as_names(options.predictors)
    if not options.bias_names:
        return list(named) or None
    layers = Stack.of(env).names
    for name in options.bias_names:
        check_choice("layer of bias", name, layers)
    predictors = [name for name in named or layers if name not in options.bias_names]
    if not predictors:
        raise ValueError("Every layer is one of bias, so none is left as a predictor.")
    return [*predictors, *options.bias_names]


def bias_columns(tables: Sequence[pd.DataFrame], options: SiteOptions) -> pd.DataFrame:
    """Through all the tables. A survey that joins records need not have them."""
    names = list(options.bias_names)
    biased = tables if options.survey is None else tables[:-1]
    for table in biased:
        for name in names:
            check_choice("column of bias", name, table.columns)
    found = pd.concat([pd.DataFrame(table[names]) for table in biased], ignore_index=True)
    return found.reindex(range(sum(map(len, tables))))


def bias_matrix(
    values: pd.DataFrame, options: SiteOptions, classes: Collection[Hashable] = ()
) -> Array:
    """A column for each layer of bias, NaN where it is missing."""
    names = options.bias_names
    if not names:
        return np.empty((len(values), 0))
    if classed := [name for name in names if name in {*classes, *as_names(options.categorical)}]:
        raise ValueError(
            f"A layer of bias must be numeric, but {listing(classed)} holds classes. Give a layer "
            "of 0 and 1 for each class that matters."
        )
    matrix = Schema(names).matrix(values)
    matrix[~is_valid(matrix)] = np.nan
    for name, column in zip(names, matrix.T, strict=True):
        refuse_codes(name, column[~np.isnan(column)])
    return matrix
