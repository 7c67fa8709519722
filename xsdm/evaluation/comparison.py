"""The test procedure of Cerasoli et al. (2017)."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from xsdm.arrays import Array

_EXACT_BELOW = 50  # Values in a sample, as in R.


def compare_samples(samples: Mapping[str, ArrayLike], *, alpha: float = 0.05) -> pd.DataFrame:
    """Test each pair of samples for a difference, two-sided, saying which ``test`` was used.

    Welch's t-test is used if every sample passes Shapiro–Wilk and together they pass Levene's
    test; otherwise Wilcoxon–Mann–Whitney. Both assume independent values. The folds of a
    cross-validation share their training data, so p-values from them are too small.

    Parameters
    ----------
    samples
        Two or more lists of values, by name.
    alpha
        A sample fails Shapiro–Wilk, and all fail Levene's test, at this p-value or below.

    Returns
    -------
    pandas.DataFrame
        A row per pair: ``first``, ``second``, ``test``, ``statistic`` and ``p``, with the p-values
        that chose the test.
    """
    values = {name: np.asarray(sample, float) for name, sample in samples.items()}
    if len(values) < 2 or any(len(v) < 2 or not np.isfinite(v).all() for v in values.values()):
        raise ValueError("Pass at least two samples, each with at least two finite values.")
    normality = {
        name: stats.shapiro(v).pvalue if len(v) > 2 and np.ptp(v) else np.nan
        for name, v in values.items()
    }
    with np.errstate(invalid="ignore", divide="ignore"):
        levene = stats.levene(*values.values()).pvalue
    parametric = all(p > alpha for p in (*normality.values(), levene))
    rows = []
    for (first, a), (second, b) in combinations(values.items(), 2):
        test, statistic, p = _test(a, b, parametric=parametric)
        rows.append(
            {
                "first": first,
                "second": second,
                "test": test,
                "statistic": statistic,
                # SciPy's answer for two samples of one value depends on its version.
                "p": p if np.ptp(np.append(a, b)) else 1.0,
                "shapiro_p_first": normality[first],
                "shapiro_p_second": normality[second],
                "levene_p": levene,
            }
        )
    return pd.DataFrame(rows)


def _test(a: Array, b: Array, *, parametric: bool) -> tuple[str, float, float]:
    """The name of the test, its statistic and its p-value."""
    if parametric:
        result = stats.ttest_ind(a, b, equal_var=False)
        return "Welch's t", result.statistic, result.pvalue
    has_ties = len(np.unique(np.append(a, b))) < len(a) + len(b)
    is_small = max(len(a), len(b)) < _EXACT_BELOW
    result = stats.mannwhitneyu(a, b, method="exact" if is_small and not has_ties else "asymptotic")
    return "Wilcoxon-Mann-Whitney", result.statistic, result.pvalue
