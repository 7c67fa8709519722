"""Choosing a set of predictors that are not collinear."""

from __future__ import annotations

from collections.abc import Hashable

import pandas as pd
import xarray as xr

from xsdm.common.schema import Schema
from xsdm.grid.stack import Stack, categorical_names
from xsdm.prepare.dated_background import fixed_sample
from xsdm.prepare.screening import correlated, inflated

_CELLS = 20_000


def select_predictors(
    data: xr.Dataset | pd.DataFrame,
    *,
    max_correlation: float | None = 0.7,
    max_vif: float | None = 10,
    method: str = "pearson",
    mask: xr.DataArray | None = None,
) -> list[Hashable]:
    """The predictors to keep: thinned by pairwise correlation, then by variance inflation.

    Constant predictors go and categorical ones stay. The response plays no part, so the choice
    cannot leak into cross-validation. A Dataset is judged on 20,000 fixed cells within ``mask``,
    which are spread evenly over any steps of time or depth.

    Parameters
    ----------
    data
        The predictors, as layers or as a table's columns.
    max_correlation
        The largest absolute correlation between two that are kept; None for no limit.
    max_vif
        The largest variance inflation factor among those kept; None for no limit.
    method
        The correlation: "pearson" or "spearman".
    mask
        For layers: judge only the cells where this is true.

    Returns
    -------
    list
        The names to keep, in their order.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))
    >>> len(xsdm.select_predictors(env[["temperature", "winter_cold", "soil"]]))
    2
    """
    classes = []
    if isinstance(data, xr.Dataset):
        classes = categorical_names(data)
        data = fixed_sample(Stack.of(data), _CELLS, mask)
    numeric = data.drop(columns=list(Schema.of(data, classes).categorical))
    dropped = list(numeric.columns[numeric.nunique() < 2])
    if max_correlation is not None:
        dropped += correlated(numeric.drop(columns=dropped), max_correlation, method=method)
    if max_vif is not None:
        dropped += inflated(numeric.drop(columns=dropped), max_vif)
    return [name for name in data.columns if name not in dropped]
