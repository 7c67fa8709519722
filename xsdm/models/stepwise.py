"""The arithmetic of dismo's ``gbm.step`` (Elith, Leathwick and Hastie 2008)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

from xsdm.arrays import Array
from xsdm.evaluation.counts import evaluate_counts, poisson_deviance
from xsdm.evaluation.metrics import auc, deviance, deviance_explained, null_deviance
from xsdm.sites.table import Sites

_TOLERANCE = 0.001


def starting_link(sites: Sites) -> float:
    """What the trees are added to. For presences, LightGBM puts it in the first tree."""
    return np.log(sites.mean_rate) if sites.family.is_count else 0.0


def deviance_at(sites: Sites, link: Array) -> float:
    if sites.family.is_count:
        return poisson_deviance(sites.response, sites.effort * np.exp(link), sites.weight)
    return deviance(sites.y, expit(link), sites.weight)


def null_deviance_of(sites: Sites) -> float:
    if sites.family.is_count:
        return deviance_at(sites, np.full(len(sites), starting_link(sites)))
    return null_deviance(sites.y, sites.weight)


def has_converged(losses: Sequence[float], null: float) -> bool:
    """Whether the last ten steps improved too little on the ten before them."""
    if len(losses) < 20:
        return False
    return bool(np.mean(losses[-20:-9]) - np.mean(losses[-10:]) <= _TOLERANCE * null)


def fold_table(sites: Sites, folds: Array, link: Array) -> pd.DataFrame:
    """A row per fold, with the scores that suit the family."""
    if not sites.family.is_count:
        return fold_statistics(sites.y, sites.weight, folds, link)
    rows = {}
    for fold in np.unique(folds):
        own = sites[folds == fold]
        rates = np.exp(link[folds == fold])
        rows[fold] = evaluate_counts(
            own.response, rates, effort=own.effort, sample_weight=own.weight
        )
    return pd.DataFrame.from_dict(rows, "index").rename_axis("fold")


def fold_statistics(y: Array, weights: Array, folds: Array, link: Array) -> pd.DataFrame:
    """A row per fold. ``deviance_per_row`` is dismo's figure, which shrinks with the weights."""
    rows = {}
    for fold in np.unique(folds):
        own = folds == fold
        sites = y[own], expit(link[own]), weights[own]
        rows[fold] = {
            "auc": auc(y[own], link[own]),
            "deviance": deviance(*sites),
            "deviance_explained": deviance_explained(*sites),
            "deviance_per_row": deviance(*sites, per="row"),
        }
    return pd.DataFrame.from_dict(rows, "index").rename_axis("fold")
