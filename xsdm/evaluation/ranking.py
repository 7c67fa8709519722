"""Which metrics track a reference score, and which models do best on several at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from xsdm.arrays import Array
from xsdm.common.messages import check_choice
from xsdm.evaluation.metrics import merit
from xsdm.prepare.screening import inflated

_MOST_CANDIDATES = 16


def select_models(scores: pd.DataFrame, metrics: Sequence[str] = ("auc", "mae")) -> pd.DataFrame:
    """Rank the rows of a score table on several metrics, best first.

    ``pareto`` marks the models that no other equals on every metric and beats on one. They rank
    first. Within each set, ``distance`` decides: from the best value of every metric, each
    rescaled to 0-1. Rows with a missing metric are left out.
    """
    for metric in metrics:
        check_choice("metric", metric, scores.columns)
    table = scores[list(metrics)].dropna()
    good = np.column_stack([merit(metric, table[metric].to_numpy(float)) for metric in metrics])
    gaps = good[None] - good[:, None]
    beaten = ((gaps >= 0).all(axis=2) & (gaps > 0).any(axis=2)).any(axis=1)
    spread = np.ptp(good, axis=0)
    distance = np.linalg.norm((good.max(axis=0) - good) / np.where(spread > 0, spread, 1), axis=1)
    ranked = table.assign(pareto=~beaten, distance=distance).iloc[np.lexsort((distance, beaten))]
    return ranked.assign(rank=np.arange(1, len(ranked) + 1))


@dataclass(frozen=True)
class Regression:
    """The linear regression with the lowest AIC."""

    coefficients: pd.DataFrame
    """``estimate``, ``se``, ``t`` and ``p``, with the intercept first."""
    by_size: pd.DataFrame
    """The best subset of each size, with ``r2``, ``adjusted_r2`` and ``aic``."""
    summary: pd.Series
    """``r2``, ``aic``, ``f``, ``p``, and the Breusch–Pagan test of constant variance."""

    @property
    def predictors(self) -> list[Any]:
        return list(self.coefficients.index[1:])


def _least_squares(columns: Array, y: Array) -> tuple[Array, Array, Array]:
    design = np.column_stack([np.ones(len(y)), columns])
    solution = np.linalg.lstsq(design, y)[0]
    return design, solution, y - design @ solution


def best_subset(candidates: pd.DataFrame, response: Any) -> Regression:
    """Regress the response on every subset of the columns. AIC counts the variance, as R does."""
    X, y = candidates.to_numpy(float), np.asarray(response, float)
    n, total = len(y), ((y - y.mean()) ** 2).sum()
    if not 0 < X.shape[1] <= _MOST_CANDIDATES or n < 4:
        raise ValueError(f"Best subset takes 1 to {_MOST_CANDIDATES} columns and at least 4 rows.")
    rows = []
    for size in range(1, min(X.shape[1], n - 3) + 1):
        subsets = combinations(range(X.shape[1]), size)
        rss, best = min(((_least_squares(X[:, s], y)[2] ** 2).sum(), s) for s in subsets)
        aic = n * np.log(2 * np.pi * max(rss, 1e-300) / n) + n + 2 * (size + 2)
        adjusted = 1 - rss / total * (n - 1) / (n - size - 1)
        rows.append((list(candidates.columns[list(best)]), 1 - rss / total, adjusted, aic))
    by_size = pd.DataFrame(
        rows,
        pd.RangeIndex(1, len(rows) + 1, name="size"),
        ["predictors", "r2", "adjusted_r2", "aic"],
    )
    names, r2, _, aic = by_size.loc[by_size["aic"].idxmin()]
    design, solution, errors = _least_squares(candidates[names].to_numpy(float), y)
    freedom = n - len(solution)
    se = np.sqrt(np.diag(np.linalg.pinv(design.T @ design)) * (errors @ errors) / freedom)
    t, f = solution / se, r2 / len(names) / ((1 - r2) / freedom)
    coefficients = {"estimate": solution, "se": se, "t": t, "p": 2 * stats.t.sf(np.abs(t), freedom)}
    scaled = errors**2 / np.mean(errors**2)
    chi2 = (((scaled - 1) ** 2).sum() - (_least_squares(y - errors, scaled)[2] ** 2).sum()) / 2
    summary = {"r2": r2, "aic": aic, "f": f, "p": stats.f.sf(f, len(names), freedom)}
    summary |= {"breusch_pagan": chi2, "breusch_pagan_p": stats.chi2.sf(chi2, 1)}
    return Regression(
        pd.DataFrame(coefficients, ["intercept", *names]), by_size, pd.Series(summary)
    )


@dataclass(frozen=True)
class MetricTracking:
    """How the metrics relate to a reference score."""

    correlations: pd.Series
    """Spearman's ρ of each metric with the score, strongest first."""
    matrix: pd.DataFrame
    """Spearman's ρ among the metrics."""
    kept: list[Any]
    """The metrics left after pruning."""
    regression: Regression


def track_metrics(
    metrics: pd.DataFrame, score: Any, *, max_correlation: float = 0.8, max_vif: float = 5
) -> MetricTracking:
    """Find the metrics that predict a score, over a table with a row per model.

    Of metrics that correlate beyond ``max_correlation``, the one closer to the score stays. Then
    the highest variance inflation goes until none exceeds ``max_vif``, and ``best_subset`` picks
    among the rest. Metrics that are constant or missing for some model are left out.
    """
    usable = metrics.loc[:, np.isfinite(metrics).all() & (metrics.nunique() > 1)]
    reference = pd.Series(np.asarray(score, float), metrics.index)
    correlations = usable.corrwith(reference, method="spearman")
    correlations = correlations.sort_values(key=lambda r: -r.abs().round(12), kind="stable")
    matrix, kept = usable.corr("spearman"), list[Any]()
    for name in correlations.index:
        if not (matrix.loc[name, kept].abs() > max_correlation).any():
            kept.append(name)
    redundant = inflated(usable[kept], max_vif)
    kept = [name for name in kept if name not in redundant]
    return MetricTracking(correlations, matrix, kept, best_subset(usable[kept], reference))
