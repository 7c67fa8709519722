"""How well predictions match observations."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_choice
from xsdm.evaluation.boyce import boyce_index, correlation
from xsdm.evaluation.counts import COUNT_METRICS
from xsdm.evaluation.thresholds import Confusion, check_threshold, find_threshold, paired

LOWER_IS_BETTER = frozenset(
    [
        "rmse",
        "mae",
        "sse",
        "ece",
        "mce",
        "brier",
        "opr",
        "upr",
        "fp",
        "fn",
        "deviance",
        "deviance_mean",
        "deviance_sum",
        "aicc",
    ]
)
_NO_DIRECTION = ("threshold", "prevalence", "detection_prevalence")
_CERTAINTY = 1e-15  # Keeps the deviance finite where an envelope gives a presence exactly 0.

Values = TypeVar("Values", float, Array, pd.Series)


@described()
def auc(observed: ArrayLike, predicted: ArrayLike) -> float:
    """The chance that a presence outscores an absence, ties counting half.

    Returns
    -------
    float
        The area under the ROC curve: 0.5 is chance, and 1 is perfect.

    Examples
    --------
    >>> xsdm.evaluation.auc([0, 0, 1, 1], [0.1, 0.5, 0.4, 0.9])
    0.75
    """
    return _auc(*paired(observed, predicted))


def _auc(y: Array, p: Array) -> float:
    absences = np.sort(p[~y])
    presences = np.sort(p[y])
    below = np.searchsorted(absences, presences, "left").sum()
    below_or_tied = np.searchsorted(absences, presences, "right").sum()
    return float((below + below_or_tied) / (2 * len(presences) * len(absences)))


@described()
def deviance(
    observed: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    per: str = "weight",
) -> float:
    """Mean binomial deviance.

    Parameters
    ----------
    sample_weight
        The weight of each site; by default 1.
    per
        "weight" divides by the sum of the weights. "row" divides by the number of rows, as dismo
        does: smaller weights then give a smaller deviance, whatever the fit.

    Returns
    -------
    float
        Zero for a perfect prediction.
    """
    check_choice("value of per", per, ("weight", "row"))
    y = np.asarray(observed, bool)
    p = np.clip(np.asarray(predicted, float), _CERTAINTY, 1 - _CERTAINTY)
    weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
    total = -2 * (weights * np.log(np.where(y, p, 1 - p))).sum()
    return float(total / (weights.sum() if per == "weight" else len(y)))


def null_deviance(observed: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
    """That of predicting the prevalence everywhere."""
    weights = None if sample_weight is None else np.asarray(sample_weight)
    prevalence = np.average(np.asarray(observed), weights=weights)
    return deviance([1, 0], [prevalence] * 2, [prevalence, 1 - prevalence])


@described(deviance)
def deviance_explained(
    observed: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike | None = None
) -> float:
    """The share of the deviance of a constant prediction that the model removes.

    Returns
    -------
    float
        1 for a perfect prediction, and below 0 for one that is worse than the constant.
    """
    return 1 - deviance(observed, predicted, sample_weight) / null_deviance(observed, sample_weight)


class CalibrationBins(NamedTuple):
    """For each bin: its mean prediction, its rate of presence, and its share of the sites."""

    predicted: Array
    observed: Array
    share: Array


def calibration_bins(y: Array, p: Array) -> CalibrationBins:
    """Ten bins of equal count, by rising prediction."""
    bins = [rows for rows in np.array_split(np.argsort(p, kind="stable"), 10) if len(rows)]
    return CalibrationBins(
        predicted=np.array([p[rows].mean() for rows in bins]),
        observed=np.array([y[rows].mean() for rows in bins]),
        share=np.array([len(rows) / len(y) for rows in bins]),
    )


def _average_precision(y: Array, p: Array) -> float:
    counts = Confusion.at(y, p, np.sort(p[y]))
    return float((counts.tp / (counts.tp + counts.fp)).mean())


def _ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom else np.nan


@described()
def evaluate(
    observed: ArrayLike,
    predicted: ArrayLike,
    *,
    threshold: float | str = "max_tss",
    sample_weight: ArrayLike | None = None,
    convention: str = "standard",
) -> pd.Series:
    """All the metrics of predictions at sites where the species was (1) or was not (0) seen.

    Parameters
    ----------
    threshold
        A number from 0 to 1, or a rule of ``find_threshold``. A rule is fitted to these same
        sites, which flatters the metrics that need a threshold; pass ``model.threshold`` for an
        independent test.
    sample_weight
        Used by the deviances alone.
    convention
        "r" gives the Boyce index of ecospat and the MCE of CalibratR.

    Returns
    -------
    pandas.Series
        By metric. First come ``auc``, ``tss``, ``cbi`` (the Boyce index), ``sensitivity``,
        ``specificity`` and the ``threshold`` used.

    Examples
    --------
    >>> scores = xsdm.evaluate([0, 0, 1, 1], [0.1, 0.5, 0.4, 0.9], threshold=0.3)
    >>> scores[["auc", "tss", "sensitivity"]].to_dict()
    {'auc': 0.75, 'tss': 0.5, 'sensitivity': 1.0}
    """
    y, p = paired(observed, predicted)
    if isinstance(threshold, str):
        cut = find_threshold(y, p, threshold)
    else:
        cut = check_threshold(threshold)
    counts = Confusion.at(y, p, cut)
    scores = {
        "auc": _auc(y, p),
        "tss": float(counts.tss),
        "cbi": boyce_index(p[y], p, convention=convention),
        "sensitivity": float(counts.sensitivity),
        "specificity": float(counts.specificity),
        "threshold": cut,
        "correlation": correlation(y.astype(float), p),
        "pr_auc": _average_precision(y, p),
        **_errors(y, p, convention),
        **_deviances(y, p, sample_weight),
        **_of_counts(counts),
    }
    return pd.Series(scores, dtype=float)


def _errors(y: Array, p: Array, convention: str) -> dict[str, float]:
    error = y - p
    squared = error**2
    bins = calibration_bins(y, p)
    gaps = np.abs(bins.observed - bins.predicted)
    weighted_gaps = gaps * bins.share
    return {
        "rmse": np.sqrt(squared.mean()),
        "mae": np.abs(error).mean(),
        "sse": squared.sum(),
        "brier": squared.mean(),
        "bias": error.mean(),
        "ece": weighted_gaps.sum(),
        "mce": (weighted_gaps if convention == "r" else gaps).max(),
    }


def _deviances(y: Array, p: Array, sample_weight: ArrayLike | None) -> dict[str, float]:
    weights = None if sample_weight is None else np.asarray(sample_weight)
    per_weight = deviance(y, p, weights)
    per_row = per_weight if weights is None else per_weight * weights.mean()
    return {
        "deviance": per_weight,
        "deviance_mean": per_row,
        "deviance_sum": per_row * len(y),
        "deviance_explained": 1 - per_weight / null_deviance(y, weights),
    }


def _of_counts(counts: Confusion) -> dict[str, float]:
    tp, fp, fn, tn = map(float, (counts.tp, counts.fp, counts.fn, counts.tn))
    n = tp + fp + fn + tn
    precision = _ratio(tp, tp + fp)
    recall = float(counts.sensitivity)
    f1 = 2 * tp / (2 * tp + fp + fn)
    margins = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
    return {
        "accuracy": (tp + tn) / n,
        "balanced_accuracy": (float(counts.tss) + 1) / 2,
        "kappa": float(counts.kappa),
        "mcc": _ratio(float(counts.determinant), np.sqrt(margins)),
        "ppv": precision,
        "npv": _ratio(tn, tn + fn),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "jaccard": tp / (tp + fp + fn),
        "sorensen": f1,
        "opr": 1 - precision,
        "upr": 1 - recall,
        "prevalence": (tp + fn) / n,
        "detection_rate": tp / n,
        "detection_prevalence": (tp + fp) / n,
        "tp": tp,
        "fp": fp,
        "fn": fn,
        "tn": tn,
    }


def merit(metric: str, values: Values) -> Values:
    """A metric turned so that higher is better. A bias is better the nearer it is to zero."""
    if metric in _NO_DIRECTION:
        raise ValueError(f"{metric!r} describes the data; no value of it is better than another.")
    if metric == "bias":
        return -abs(values)
    return -values if metric in LOWER_IS_BETTER else values


@cache
def _metric_names() -> tuple[str, ...]:
    return tuple(evaluate([0, 1], [0.25, 0.75]).index)


def check_metric(metric: str, *, for_counts: bool = False) -> None:
    if for_counts:
        check_choice("metric for counts", metric, COUNT_METRICS)
    else:
        check_choice("metric", metric, _metric_names())


def _merit_of(
    observed: ArrayLike, predicted: ArrayLike, *, metric: str, threshold: float | str
) -> float:
    labels = np.asarray(observed)
    scores = evaluate(labels == np.unique(labels)[-1], predicted, threshold=threshold)
    return float(merit(metric, scores[metric]))


def scoring(metric: str, *, threshold: float | str = "max_tss") -> Callable[..., float]:
    """Any metric of ``evaluate`` as ``scoring=`` for scikit-learn.

    Parameters
    ----------
    metric
        Such as "tss" or "cbi".
    threshold
        A number from 0 to 1, or a rule of ``find_threshold``, which is fitted to each test fold.

    Returns
    -------
    callable
        Of an estimator, ``X`` and ``y``. Higher is better, so errors come negated.
    """
    from sklearn.metrics import make_scorer

    check_metric(metric)
    return make_scorer(
        _merit_of, response_method="predict_proba", metric=metric, threshold=threshold
    )


scorer = scoring  # Its name in the manual of 0.1.0. Everywhere else, a scorer is a lowered model.
