"""The test procedure of Cerasoli et al. (2017)."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats


def compare_samples(samples: Mapping[str, Any], *, alpha: float = 0.05) -> pd.DataFrame:
    """Test each pair of samples for a difference, two-sided, saying which ``test`` was used.

    Welch's t-test is used if every sample passes Shapiro–Wilk and together they pass Levene's
    test; otherwise Wilcoxon–Mann–Whitney. Both assume independent values. The folds of a
    cross-validation share their training data, so p-values from them are too small.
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
        is_exact = len(np.unique(np.append(a, b))) == len(a) + len(b) and max(len(a), len(b)) < 50
        if parametric:
            test, result = "Welch's t", stats.ttest_ind(a, b, equal_var=False)
        else:
            method = "exact" if is_exact else "asymptotic"
            test, result = "Wilcoxon-Mann-Whitney", stats.mannwhitneyu(a, b, method=method)
        rows.append(
            {
                "first": first,
                "second": second,
                "test": test,
                "statistic": result.statistic,
                # SciPy's answer for two samples of one value depends on its version.
                "p": result.pvalue if np.ptp(np.append(a, b)) else 1.0,
                "shapiro_p_first": normality[first],
                "shapiro_p_second": normality[second],
                "levene_p": levene,
            }
        )
    return pd.DataFrame(rows)
