"""Which metrics track a reference score, and which models do best on several at once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xsdm.common.messages import check_choice
from xsdm.evaluation.metrics import merit
from xsdm.evaluation.regression import Regression, best_subset
from xsdm.prepare.screening import inflated


def select_models(scores: pd.DataFrame, metrics: Sequence[str] = ("auc", "mae")) -> pd.DataFrame:
    """Rank the rows of a score table on several metrics, best first.

    ``pareto`` marks the models that no other equals on every metric and beats on one. They rank
    first. Within each set, ``distance`` decides: from the best value of every metric, each
    rescaled to 0-1. Rows with a missing metric are left out.

    Parameters
    ----------
    scores
        A row per model, and a column per metric.
    metrics
        The columns to judge by. For an error, such as "mae", lower counts as better.

    Returns
    -------
    pandas.DataFrame
        Those columns, with ``pareto``, ``distance`` and ``rank``.
    """
    for metric in metrics:
        check_choice("metric", metric, scores.columns)
    table = scores[list(metrics)].dropna()
    good = np.column_stack([merit(metric, table[metric].to_numpy(float)) for metric in metrics])
    gaps = good[None] - good[:, None]
    beaten = ((gaps >= 0).all(axis=2) & (gaps > 0).any(axis=2)).any(axis=1)
    spread = np.ptp(good, axis=0)
    shortfall = (good.max(axis=0) - good) / np.where(spread > 0, spread, 1)
    distance = np.linalg.norm(shortfall, axis=1)
    ranked = table.assign(pareto=~beaten, distance=distance).iloc[np.lexsort((distance, beaten))]
    return ranked.assign(rank=np.arange(1, len(ranked) + 1))


@dataclass(frozen=True)
class MetricTracking:
    """How the metrics relate to a reference score.

    Attributes
    ----------
    correlations
        Spearman's ρ of each metric with the score, strongest first.
    matrix
        Spearman's ρ among the metrics.
    kept
        The metrics left after pruning.
    regression
        Of the score on the best subset of those.
    """

    correlations: pd.Series
    matrix: pd.DataFrame
    kept: list[Hashable]
    regression: Regression


def track_metrics(
    metrics: pd.DataFrame, score: ArrayLike, *, max_correlation: float = 0.8, max_vif: float = 5
) -> MetricTracking:
    """Find the metrics that predict a score, over a table with a row per model.

    Of metrics that correlate beyond ``max_correlation``, the one closer to the score stays. Then
    the highest variance inflation goes until none exceeds ``max_vif``, and ``best_subset`` picks
    among the rest. Metrics that are constant or missing for some model are left out.

    Parameters
    ----------
    metrics
        A row per model, and a column per metric.
    score
        The reference, such as ``ground_truth_score``, for each model.
    max_correlation
        The highest Spearman correlation, in size, between two metrics that stay.
    max_vif
        The highest variance inflation factor of a metric that stays.

    Returns
    -------
    MetricTracking
        The metrics' ``correlations`` with the score, their own ``matrix``, those ``kept``, and the
        ``regression``.
    """
    usable = metrics.loc[:, np.isfinite(metrics).all() & (metrics.nunique() > 1)]
    reference = pd.Series(np.asarray(score, float), metrics.index)
    correlations = usable.corrwith(reference, method="spearman")
    correlations = correlations.sort_values(key=lambda r: -r.abs().round(12), kind="stable")
    matrix = usable.corr("spearman")
    kept: list[Hashable] = []
    for name in correlations.index:
        if not (matrix.loc[name, kept].abs() > max_correlation).any():
            kept.append(name)
    redundant = inflated(usable[kept], max_vif)
    kept = [name for name in kept if name not in redundant]
    return MetricTracking(correlations, matrix, kept, best_subset(usable[kept], reference))
