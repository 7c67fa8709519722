"""How well predictions match observations."""

from typing import Any

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.messages import check_choice
from xsdm.evaluation.boyce import boyce_index, correlation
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


def auc(observed: Any, predicted: Any) -> float:
    """The chance that a presence outscores an absence, ties counting half."""
    y, p = paired(observed, predicted)
    absences, presences = np.sort(p[~y]), np.sort(p[y])
    below = sum(np.searchsorted(absences, presences, side).sum() for side in ("left", "right"))
    return float(below / (2 * len(presences) * len(absences)))


def deviance(
    observed: Any, predicted: Any, sample_weight: Any = None, *, per: str = "weight"
) -> float:
    """Mean binomial deviance.

    Parameters
    ----------
    per
        "weight" divides by the sum of the weights. "row" divides by the number of rows, as dismo
        does: smaller weights then give a smaller deviance, whatever the fit.
    """
    check_choice("value of per", per, ("weight", "row"))
    y, p = (
        np.asarray(observed, bool),
        np.clip(np.asarray(predicted, float), _CERTAINTY, 1 - _CERTAINTY),
    )
    weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
    total = -2 * (weights * np.log(np.where(y, p, 1 - p))).sum()
    return float(total / (weights.sum() if per == "weight" else len(y)))


def null_deviance(observed: Any, sample_weight: Any = None) -> float:
    """That of predicting the prevalence everywhere."""
    prevalence = np.average(observed, weights=sample_weight)
    return deviance([1, 0], [prevalence] * 2, [prevalence, 1 - prevalence])


def deviance_explained(observed: Any, predicted: Any, sample_weight: Any = None) -> float:
    """The share of the deviance of a constant prediction that the model removes."""
    return 1 - deviance(observed, predicted, sample_weight) / null_deviance(observed, sample_weight)


def calibration_bins(y: Array, p: Array) -> pd.DataFrame:
    """Ten bins of equal count, by rising prediction."""
    bins = [rows for rows in np.array_split(np.argsort(p, kind="stable"), 10) if len(rows)]
    means = [(p[rows].mean(), y[rows].mean(), len(rows) / len(y)) for rows in bins]
    return pd.DataFrame(means, columns=["predicted", "observed", "share"])


def _average_precision(y: Array, p: Array) -> float:
    counts = Confusion.at(y, p, np.sort(p[y]))
    return float((counts.tp / (counts.tp + counts.fp)).mean())


def _ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom else np.nan


def evaluate(
    observed: Any,
    predicted: Any,
    *,
    threshold: float | str = "max_tss",
    sample_weight: Any = None,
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
    """
    y, p = paired(observed, predicted)
    cut = (
        find_threshold(y, p, threshold)
        if isinstance(threshold, str)
        else check_threshold(threshold)
    )
    counts = Confusion.at(y, p, cut)
    tp, fp, fn, tn, n = counts.tp, counts.fp, counts.fn, counts.tn, len(y)
    error, bins = y - p, calibration_bins(y, p)
    gaps = (bins["observed"] - bins["predicted"]).abs().to_numpy()
    weighted_gaps = gaps * bins["share"].to_numpy()
    precision, f1 = _ratio(tp, tp + fp), 2 * tp / (2 * tp + fp + fn)
    per_weight = deviance(y, p, sample_weight)
    per_row = per_weight * (1 if sample_weight is None else np.mean(sample_weight))
    return pd.Series(
        {
            "auc": auc(y, p),
            "tss": counts.tss,
            "cbi": boyce_index(p[y], p, convention=convention),
            "sensitivity": counts.sensitivity,
            "specificity": counts.specificity,
            "threshold": cut,
            "correlation": correlation(y.astype(float), p),
            "pr_auc": _average_precision(y, p),
            "rmse": np.sqrt(np.mean(error**2)),
            "mae": np.abs(error).mean(),
            "sse": np.sum(error**2),
            "brier": np.mean(error**2),
            "bias": error.mean(),
            "ece": weighted_gaps.sum(),
            "mce": (weighted_gaps if convention == "r" else gaps).max(),
            "deviance": per_weight,
            "deviance_mean": per_row,
            "deviance_sum": per_row * n,
            "deviance_explained": 1 - per_weight / null_deviance(y, sample_weight),
            "accuracy": (tp + tn) / n,
            "balanced_accuracy": (counts.tss + 1) / 2,
            "kappa": counts.kappa,
            "mcc": _ratio(
                counts.determinant, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
            ),
            "ppv": precision,
            "npv": _ratio(tn, tn + fn),
            "precision": precision,
            "recall": counts.sensitivity,
            "f1": f1,
            "jaccard": tp / (tp + fp + fn),
            "sorensen": f1,
            "opr": 1 - precision,
            "upr": 1 - counts.sensitivity,
            "prevalence": (tp + fn) / n,
            "detection_rate": tp / n,
            "detection_prevalence": (tp + fp) / n,
            "tp": tp,
            "fp": fp,
            "fn": fn,
            "tn": tn,
        },
        dtype=float,
    )


def merit(metric: str, values: Any) -> Any:
    """A metric turned so that higher is better. A bias is better the nearer it is to zero."""
    if metric in _NO_DIRECTION:
        raise ValueError(f"{metric!r} describes the data; no value of it is better than another.")
    return -abs(values) if metric == "bias" else -values if metric in LOWER_IS_BETTER else values


def check_metric(metric: str) -> None:
    check_choice("metric", metric, evaluate([0, 1], [0.25, 0.75]).index)


def _merit_of(observed: Any, predicted: Any, *, metric: str, threshold: float | str) -> float:
    labels = np.asarray(observed)
    scores = evaluate(labels == np.unique(labels)[-1], predicted, threshold=threshold)
    return float(merit(metric, scores[metric]))


def scoring(metric: str, *, threshold: float | str = "max_tss") -> Any:
    """Any metric of ``evaluate`` as ``scoring=`` for scikit-learn. Errors come negated."""
    from sklearn.metrics import make_scorer

    check_metric(metric)
    return make_scorer(
        _merit_of, response_method="predict_proba", metric=metric, threshold=threshold
    )


scorer = scoring  # Its name in the manual of 0.1.0. Everywhere else, a scorer is a lowered model.
