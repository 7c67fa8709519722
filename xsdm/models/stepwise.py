"""The arithmetic of dismo's ``gbm.step`` (Elith, Leathwick and Hastie 2008)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

from xsdm.arrays import Array
from xsdm.evaluation.metrics import auc, deviance, deviance_explained

_TOLERANCE = 0.001


def has_converged(losses: Sequence[float], null_deviance: float) -> bool:
    """Whether the last ten steps improved too little on the ten before them."""
    if len(losses) < 20:
        return False
    return bool(np.mean(losses[-20:-9]) - np.mean(losses[-10:]) <= _TOLERANCE * null_deviance)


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
