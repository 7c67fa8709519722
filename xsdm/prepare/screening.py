"""Finding predictors that carry no information of their own."""

from __future__ import annotations

from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_choice

_DEPENDENT = 1e-10  # Of a column's variance; float32 rounding leaves far less unexplained.

__all__ = ["correlated", "inflated", "linear_combinations", "near_zero_variance", "vif"]


def near_zero_variance(table: pd.DataFrame) -> pd.DataFrame:
    """Find the columns that hardly vary, as caret's ``nearZeroVar`` does.

    A column is flagged if constant, or if its commonest value is over 19 times as common as the
    next and its distinct values number at most 10% of the rows.

    Parameters
    ----------
    table
        A numeric column per predictor, and a row per site.

    Returns
    -------
    pandas.DataFrame
        A row per column: the flags ``zero_variance`` and ``near_zero_variance``, and the
        ``frequency_ratio`` and ``percent_unique`` behind them.
    """
    rows = {}
    for name, column in table.items():
        counts = column.value_counts().to_numpy()
        ratio = counts[0] / counts[1] if len(counts) > 1 else 0.0
        percent_unique = 100 * len(counts) / len(column)
        is_constant = len(counts) < 2
        is_flagged = is_constant or (ratio > 19 and percent_unique <= 10)
        rows[name] = ratio, percent_unique, is_constant, is_flagged
    columns = ["frequency_ratio", "percent_unique", "zero_variance", "near_zero_variance"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns)


def dependent_columns(products: Array) -> dict[int, list[int]]:
    """From a matrix of cross-products: each column spanned by earlier ones, and its sources."""
    size = np.sqrt(np.diag(products))
    size = np.where(size > 0, size, 1)
    scaled = products / np.outer(size, size)
    kept: list[int] = []
    found = {}
    for column in range(len(scaled)):
        weights = np.linalg.solve(scaled[np.ix_(kept, kept)], scaled[kept, column])
        if scaled[column, column] - weights @ scaled[kept, column] > _DEPENDENT:
            kept.append(column)
        else:
            found[column] = [kept[k] for k in np.flatnonzero(np.abs(weights) > 1e-5)]
    return found


@described(near_zero_variance)
def linear_combinations(
    table: pd.DataFrame, *, centre: bool = True
) -> dict[Hashable, list[Hashable]]:
    """Find the columns that are weighted sums of earlier ones.

    Parameters
    ----------
    centre
        False does as caret's ``findLinearCombos``, which misses a copy plus a constant.

    Returns
    -------
    dict
        For each such column, those that it is made of.
    """
    values = table.dropna().to_numpy(float)
    if centre:
        values = values - values.mean(axis=0)
    found = dependent_columns(values.T @ values)
    return {table.columns[k]: list(table.columns[sources]) for k, sources in found.items()}


@described(near_zero_variance)
def correlated(
    table: pd.DataFrame,
    cutoff: float = 0.7,
    *,
    method: str = "pearson",
    rule: str = "greedy",
    keep: Collection[Hashable] = (),
    merit: pd.Series | None = None,
) -> list[Hashable]:
    """The columns to drop so that no two of the rest correlate beyond the cutoff.

    Parameters
    ----------
    cutoff
        The largest absolute correlation to allow.
    method
        "pearson" or "spearman".
    rule
        "greedy" takes the most correlated pair and drops the member with the higher mean
        correlation, until none is left. "caret" and "caret-fast" reproduce ``findCorrelation``
        with ``exact`` true and false.
    keep
        Columns that are never dropped. The limit then holds only for the others.
    merit
        A number for each column, by name. In place of the usual rule, those with more are kept.

    Returns
    -------
    list
        Their names, in the table's order.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"a": [1, 2, 3, 4], "b": [1, 2, 3, 5], "c": [1, -1, -1, 1]})
    >>> xsdm.prepare.screening.correlated(table)
    ['b']
    """
    check_choice("method", method, ("pearson", "spearman"))
    rules = {"greedy": _greedy, "caret": _caret_exact, "caret-fast": _caret_fast}
    check_choice("rule", rule, rules)
    size = table.corr(method).abs().fillna(0).to_numpy(copy=True)
    np.fill_diagonal(size, 0)
    kept = [table.columns.get_loc(name) for name in keep]
    free = [k for k in range(len(size)) if k not in kept and not (size[k, kept] > cutoff).any()]
    if merit is not None:
        for k in sorted(free, key=lambda k: -merit[table.columns[k]]):
            if not (size[k, kept] > cutoff).any():
                kept.append(k)
    elif free:
        dropped = rules[rule](size[np.ix_(free, free)], cutoff)
        kept += [k for position, k in enumerate(free) if position not in dropped]
    return list(table.columns.delete(kept))


def _greedy(size: Array, cutoff: float) -> set[int]:
    dropped = set()
    while size.max(initial=0) > cutoff:
        pair = np.unravel_index(size.argmax(), size.shape)
        worse = int(max(reversed(pair), key=lambda k: size[k].sum()))
        size[worse] = 0
        size[:, worse] = 0
        dropped.add(worse)
    return dropped


def _caret_fast(size: Array, cutoff: float) -> set[int]:
    mean = size.mean(axis=0)
    return {j if mean[j] > mean[i] else i for i, j in np.argwhere(np.triu(size > cutoff))}


def _caret_exact(size: Array, cutoff: float) -> set[int]:
    order = list(np.argsort(-size.mean(axis=0), kind="stable"))
    left = list(order)
    for position, i in enumerate(order):
        for j in order[position + 1 :]:
            if i in left and j in left and size[i, j] > cutoff:
                others = [k for k in left if k != j]
                rest = size[np.ix_(others, left)].sum() / (len(left) - 1) ** 2
                left.remove(i if size[i, left].sum() / (len(left) - 1) > rest else j)
    return set(order) - set(left)


@described(near_zero_variance)
def vif(table: pd.DataFrame) -> pd.Series:
    """Variance inflation factors; huge for a column that the others span.

    Returns
    -------
    pandas.Series
        A factor for each column; 1 for one that is uncorrelated with the others.
    """
    values, vectors = np.linalg.eigh(table.dropna().corr().fillna(0).to_numpy())
    factors = (vectors**2 / np.maximum(values, 1e-15)).sum(axis=1)
    return pd.Series(factors, table.columns, name="vif")


@described(correlated)
def inflated(
    table: pd.DataFrame,
    limit: float = 10,
    *,
    keep: Collection[Hashable] = (),
    merit: pd.Series | None = None,
) -> list[Hashable]:
    """The columns to drop, worst first, until no variance inflation factor exceeds the limit.

    Parameters
    ----------
    limit
        The largest factor to allow.

    Returns
    -------
    list
        Their names. At least one column is always left.
    """
    dropped: list[Hashable] = []
    while len(dropped) < table.shape[1] - 1:
        factors = vif(table.drop(columns=dropped)).drop(list(keep))
        excessive = factors[factors > limit]
        if excessive.empty:
            break
        dropped.append(excessive.idxmax() if merit is None else merit[excessive.index].idxmin())
    return dropped
