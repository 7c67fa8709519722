"""Linear regression on the best subset of the candidates."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from xsdm.arrays import Array

_MOST_CANDIDATES = 16


@dataclass(frozen=True)
class Regression:
    """The linear regression with the lowest AIC.

    Attributes
    ----------
    coefficients
        ``estimate``, ``se``, ``t`` and ``p``, with the intercept first.
    by_size
        The best subset of each size, with ``r2``, ``adjusted_r2`` and ``aic``.
    summary
        ``r2``, ``aic``, ``f``, ``p``, and the Breusch–Pagan test of constant variance.
    """

    coefficients: pd.DataFrame
    by_size: pd.DataFrame
    summary: pd.Series

    @property
    def predictors(self) -> list[Hashable]:
        return list(self.coefficients.index[1:])


class _Fit(NamedTuple):
    design: Array
    solution: Array
    residuals: Array

    @property
    def rss(self) -> float:
        return (self.residuals**2).sum()


def _least_squares(columns: Array, y: Array) -> _Fit:
    design = np.column_stack([np.ones(len(y)), columns])
    solution = np.linalg.lstsq(design, y)[0]
    return _Fit(design, solution, y - design @ solution)


def best_subset(candidates: pd.DataFrame, response: ArrayLike) -> Regression:
    """Regress the response on every subset of the columns. AIC counts the variance, as R does.

    Parameters
    ----------
    candidates
        Up to 16 numeric columns.
    response
        A number for each row.

    Returns
    -------
    Regression
        That with the lowest AIC: its ``predictors``, ``coefficients`` and ``summary``, and the best
        subset of each size in ``by_size``.
    """
    y = np.asarray(response, float)
    if not 0 < candidates.shape[1] <= _MOST_CANDIDATES or len(y) < 4:
        raise ValueError(f"Best subset takes 1 to {_MOST_CANDIDATES} columns and at least 4 rows.")
    by_size = _best_of_each_size(candidates, y)
    best = by_size.loc[by_size["aic"].idxmin()]
    names = best["predictors"]
    fit = _least_squares(candidates[names].to_numpy(float), y)
    freedom = len(y) - len(fit.solution)
    f = best["r2"] / len(names) / ((1 - best["r2"]) / freedom)
    chi2 = _breusch_pagan(y, fit.residuals)
    summary = {
        "r2": best["r2"],
        "aic": best["aic"],
        "f": f,
        "p": stats.f.sf(f, len(names), freedom),
        "breusch_pagan": chi2,
        "breusch_pagan_p": stats.chi2.sf(chi2, 1),
    }
    coefficients = pd.DataFrame(_coefficients(fit, freedom), ["intercept", *names])
    return Regression(coefficients, by_size, pd.Series(summary))


def _best_of_each_size(candidates: pd.DataFrame, y: Array) -> pd.DataFrame:
    X = candidates.to_numpy(float)
    n = len(y)
    total = ((y - y.mean()) ** 2).sum()
    sizes = pd.RangeIndex(1, min(X.shape[1], n - 3) + 1, name="size")
    rows = []
    for size in sizes:
        subsets = combinations(range(X.shape[1]), size)
        rss, best = min((_least_squares(X[:, subset], y).rss, subset) for subset in subsets)
        row = {
            "predictors": list(candidates.columns[list(best)]),
            "r2": 1 - rss / total,
            "adjusted_r2": 1 - rss / total * (n - 1) / (n - size - 1),
            "aic": n * np.log(2 * np.pi * max(rss, 1e-300) / n) + n + 2 * (size + 2),
        }
        rows.append(row)
    return pd.DataFrame(rows, sizes)


def _coefficients(fit: _Fit, freedom: int) -> dict[str, Array]:
    unscaled = np.diag(np.linalg.pinv(fit.design.T @ fit.design))
    se = np.sqrt(unscaled * (fit.residuals @ fit.residuals) / freedom)
    t = fit.solution / se
    return {"estimate": fit.solution, "se": se, "t": t, "p": 2 * stats.t.sf(np.abs(t), freedom)}


def _breusch_pagan(y: Array, residuals: Array) -> float:
    """Half the sum of squares that the fitted values explain of the scaled squared residuals."""
    scaled = residuals**2 / np.mean(residuals**2)
    total = ((scaled - 1) ** 2).sum()
    return (total - _least_squares(y - residuals, scaled).rss) / 2
