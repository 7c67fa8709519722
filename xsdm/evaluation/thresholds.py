"""Cutting suitability into presence and absence. A site is present at or above the threshold."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_choice

RULES = (
    "max_tss",
    "max_kappa",
    "equal_sens_spec",
    "sensitivity",
    "prevalence",
    "min_presence",
    "p10",
    "max_tss_grid",
)
_DISMO_NAMES = {"spec_sens": "max_tss", "kappa": "max_kappa", "no_omission": "min_presence"}


def paired(observed: ArrayLike, predicted: ArrayLike) -> tuple[Array, Array]:
    """Check observations and predictions, and return them as booleans and doubles."""
    y = np.asarray(observed, float)
    p = np.asarray(predicted, float)
    if y.ndim != 1 or y.shape != p.shape:
        raise ValueError(f"Expected two lists of one length, got shapes {y.shape} and {p.shape}.")
    if not ((y == 0) | (y == 1)).all() or y.all() or not y.any():
        raise ValueError("The observations must be 0 and 1, with at least one of each.")
    if missing := int((~np.isfinite(p)).sum()):
        raise ValueError(
            f"{missing:,} predictions are missing, perhaps from sites off the grid. "
            "Drop those rows."
        )
    return y.astype(bool), p


def check_threshold(threshold: float) -> float:
    if not 0 <= threshold <= 1:
        raise ValueError(f"A threshold must lie from 0 to 1, got {threshold!r}.")
    return float(threshold)


@dataclass(frozen=True)
class Confusion:
    """The four counts at one threshold, or arrays of them at many."""

    tp: Array
    fp: Array
    fn: Array
    tn: Array

    @classmethod
    def at(cls, y: Array, p: Array, thresholds: ArrayLike) -> Confusion:
        presences = np.sort(p[y])
        absences = np.sort(p[~y])
        fn = np.searchsorted(presences, np.asarray(thresholds)).astype(float)
        tn = np.searchsorted(absences, np.asarray(thresholds)).astype(float)
        return cls(tp=len(presences) - fn, fp=len(absences) - tn, fn=fn, tn=tn)

    @property
    def sensitivity(self) -> Array:
        return self.tp / (self.tp + self.fn)

    @property
    def specificity(self) -> Array:
        return self.tn / (self.tn + self.fp)

    @property
    def determinant(self) -> Array:
        return self.tp * self.tn - self.fp * self.fn

    @property
    def tss(self) -> Array:
        """In a form in which equal values stay equal after rounding."""
        return self.determinant / ((self.tp + self.fn) * (self.tn + self.fp))

    @property
    def kappa(self) -> Array:
        tp, fp, fn, tn = self.tp, self.fp, self.fn, self.tn
        return 2 * self.determinant / ((tp + fp) * (fp + tn) + (tp + fn) * (fn + tn))


@described()
def tss_curve(observed: ArrayLike, predicted: ArrayLike) -> pd.Series:
    """The true skill statistic at the thresholds 0.01, 0.02, …, 1.

    Returns
    -------
    pandas.Series
        By threshold.
    """
    y, p = paired(observed, predicted)
    steps = pd.Index(np.arange(1, 101) / 100, name="threshold")
    return pd.Series(Confusion.at(y, p, steps).tss, steps, name="tss")


@described()
def find_threshold(
    observed: ArrayLike,
    predicted: ArrayLike,
    rule: str = "max_tss",
    *,
    sensitivity: float = 0.9,
    convention: str = "standard",
) -> float:
    """Choose a threshold. The lowest wins a tie.

    Parameters
    ----------
    rule
        "max_tss" (dismo's "spec_sens"), "max_kappa", "equal_sens_spec", "sensitivity" (the
        highest that keeps that share of the presences), "prevalence" (the prediction nearest the
        observed prevalence), "min_presence" (dismo's "no_omission"), "p10" (the 10th percentile
        at presences) or "max_tss_grid" (the best step of ``tss_curve``).
    sensitivity
        The share of the presences that the rule "sensitivity" keeps.
    convention
        "r" reproduces dismo, whose candidates lie 0.0001 below the predictions.

    Returns
    -------
    float
        The suitability at or above which a site counts as present.

    Examples
    --------
    >>> xsdm.evaluation.find_threshold([0, 0, 1, 0, 1], [0.1, 0.2, 0.4, 0.5, 0.9])
    0.4
    """
    check_choice("threshold rule", rule, (*RULES, *_DISMO_NAMES))
    check_choice("convention", convention, ("standard", "r"))
    rule = _DISMO_NAMES.get(rule, rule)
    y, p = paired(observed, predicted)
    if rule == "p10":
        return float(np.quantile(p[y], 0.1))
    if rule == "max_tss_grid":
        return float(tss_curve(y, p).idxmax())
    candidates = _dismo_candidates(y, p) if convention == "r" else np.unique(p)
    counts = Confusion.at(y, p, candidates)
    if rule == "sensitivity" and convention == "r":
        return float(candidates[np.argmax(counts.sensitivity <= sensitivity)])
    if rule in ("sensitivity", "min_presence"):
        wanted = check_threshold(sensitivity) if rule == "sensitivity" else 1
        return float(candidates[counts.sensitivity >= wanted][-1])
    if rule == "max_tss":
        best = np.argmax(counts.tss)
    elif rule == "max_kappa":
        best = np.argmax(counts.kappa)
    elif rule == "equal_sens_spec":
        best = np.argmin(np.abs(counts.sensitivity - counts.specificity))
    else:
        best = np.argmin(np.abs(candidates - y.mean()))
    return float(candidates[best])


def _dismo_candidates(y: Array, p: Array) -> Array:
    quantiles = np.arange(1001) / 1000
    classes = [own if len(own) <= 1000 else np.quantile(own, quantiles) for own in (p[y], p[~y])]
    distinct = np.unique(np.concatenate(classes).round(8))
    return np.r_[distinct - 1e-4, distinct[-1], distinct[-1] + 1e-4]
