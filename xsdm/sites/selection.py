"""Choosing a set of predictors that are not collinear."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import warn
from xsdm.common.names import match_names
from xsdm.common.schema import Schema, as_names
from xsdm.grid.points import Points
from xsdm.grid.stack import Stack, categorical_names
from xsdm.prepare.dated_background import fixed_sample
from xsdm.prepare.matching import Match
from xsdm.prepare.screening import correlated, inflated
from xsdm.sites.assembly import Request, assemble_rasters, assemble_tables
from xsdm.sites.options import SiteOptions

_CELLS = 20_000
_SEED = 0


@described(SiteOptions)
def select_predictors(
    data: xr.Dataset | pd.DataFrame,
    *,
    max_correlation: float | None = 0.7,
    max_vif: float | None = 10,
    method: str = "pearson",
    mask: xr.DataArray | None = None,
    keep: Iterable[Hashable] = (),
    records: Points | None = None,
    response: Hashable | Literal[False] | None = None,
    match: Match = None,
) -> list[Hashable]:
    """The predictors to keep: thinned by pairwise correlation, then by variance inflation.

    Constant predictors go and categorical ones stay. A Dataset is judged on 20,000 fixed cells
    within ``mask``, which are spread evenly over any steps of time or depth.

    By default the response plays no part, so the choice cannot leak into cross-validation. With
    ``records`` or ``response`` it does: the choice has then seen every fold, and a later model's
    cross-validated scores on those records are somewhat too high.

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
    keep
        Predictors that stay whatever happens. Those that correlate with them go.
    records
        Among correlated predictors, prefer the one that best tells these from the background, in
        a quadratic logistic regression on it alone. A table as ``data`` is that background, and
        the records then hold the predictors too.
    response
        As for ``fit``: the column of ``records`` that tells presences from absences. Without
        ``records`` it is a column of the table ``data``, and no predictor.
    match
        As for ``fit``: the records' column for each extra dimension of the layers.

    Returns
    -------
    list
        The names to keep, in their order.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))
    >>> len(xsdm.select_predictors(env[["temperature", "winter_cold", "soil"]]))
    2
    >>> xsdm.select_predictors(env[["temperature", "winter_cold", "soil"]], keep="winter_cold")
    ['winter_cold', 'soil']
    """
    options = SiteOptions(response=response, match=match)
    classes = []
    if isinstance(data, xr.Dataset):
        if records is None and options.has_response:
            raise ValueError("response= names a column of the records. Pass them as records=.")
        options = replace(options, mask=mask)
        classes = categorical_names(data)
        table = fixed_sample(Stack.of(data), _CELLS, mask)
    else:
        table = data.drop(columns=list(options.response_columns), errors="ignore")
    named = match_names(as_names(keep), table.columns, "the predictors")
    numeric = table.drop(columns=list(Schema.of(table, classes).categorical))
    varied = numeric.loc[:, numeric.nunique() > 1]
    kept = [name for name in varied if name in named]
    merit = None
    if (records is not None or options.has_response) and varied.shape[1] > 1:
        merit = _merits(data, records, replace(options, predictors=list(varied)))
    if max_correlation is not None:
        varied = varied.drop(
            columns=correlated(varied, max_correlation, method=method, keep=kept, merit=merit)
        )
    if max_vif is not None:
        varied = varied.drop(columns=inflated(varied, max_vif, keep=kept, merit=merit))
    return [name for name in table if name in varied or name in named or name not in numeric]


def _merits(
    data: xr.Dataset | pd.DataFrame, records: Points | None, options: SiteOptions
) -> pd.Series:
    """How well each predictor alone explains the sites that ``fit`` would assemble."""
    if isinstance(data, xr.Dataset):
        pool = assemble_rasters(data, Request(records, options, None, _SEED))
    else:
        if records is not None and not options.has_response:
            options = replace(options, background=data)
        pool = assemble_tables(Request(data if records is None else records, options, None, _SEED))
    found = pool.for_species(pool.chosen[0], _SEED)
    for note in found.notes:
        warn(note)
    sites = found.sites
    return pd.Series([_log_likelihood(column, sites.y) for column in sites.X.T], sites.schema.names)


def _log_likelihood(values: Array, is_present: Array) -> float:
    # Here, since choosing without records should not have to load scikit-learn.
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    standard = (values - values.mean()) / (values.std() or 1)
    # Larger terms feel less of the default penalty, whose keyword differs between releases.
    terms = 10 * np.column_stack([standard, standard**2])
    curve = LogisticRegression(solver="newton-cholesky").fit(terms, is_present)
    return -float(log_loss(is_present, curve.predict_proba(terms)))
