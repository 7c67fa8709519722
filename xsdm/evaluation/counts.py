"""How well predicted abundances match counts."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import kl_div

from xsdm.arrays import Array
from xsdm.evaluation.boyce import correlation

COUNT_METRICS = ("deviance_explained", "spearman", "mae", "rmse", "bias", "deviance")
# As a share of the mean rate. It keeps the deviance finite where a count meets a prediction of 0.
_LEAST_RATE = 1e-12


class _Counted(NamedTuple):
    counts: Array
    rates: Array
    effort: Array
    weights: Array


def evaluate_counts(
    observed: ArrayLike,
    predicted: ArrayLike,
    *,
    effort: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> pd.Series:
    """All the metrics of predicted abundance at sites where the species was counted.

    Knowing the effort earns a model nothing. Its deviance is set against that of one rate for all
    these sites, times their effort; and the ranks compared are those of counts per unit of effort,
    since ranking the counts themselves would reward knowing where people searched longest.

    Parameters
    ----------
    observed
        The count at each site.
    predicted
        The expected count per unit of effort at the same sites, as ``Model.predict`` gives it.
    effort
        How hard each site was searched, in the units that the model was fitted with; by default 1.
    sample_weight
        The weight of each site, in all but ``spearman``; by default 1.

    Returns
    -------
    pandas.Series
        ``deviance_explained``: the share of the Poisson deviance that the model removes.
        ``spearman``: the rank correlation. Both are NaN if all sites have the same count per
        effort. ``mae``, ``rmse`` and ``bias``: of the counts less the predictions times the effort.
        ``deviance``: the mean Poisson deviance.

    Examples
    --------
    >>> scores = xsdm.evaluation.evaluate_counts([0, 4, 3], [0.5, 2, 3], effort=[1, 2, 1])
    >>> scores[["deviance_explained", "spearman", "mae"]].round(2).to_dict()
    {'deviance_explained': 0.77, 'spearman': 1.0, 'mae': 0.17}
    """
    counts, rates, efforts, weights = _checked(observed, predicted, effort, sample_weight)
    mean_rate = (weights @ counts) / (weights @ efforts)
    floored = np.maximum(rates, _LEAST_RATE * mean_rate)
    deviance = poisson_deviance(counts, floored * efforts, weights)
    null = poisson_deviance(counts, mean_rate * efforts, weights)
    error = counts - rates * efforts
    scores = {
        "deviance_explained": 1 - deviance / null if null > 1e-12 else np.nan,
        "spearman": correlation(_ranks(counts / efforts), _ranks(rates)),
        "mae": np.average(np.abs(error), weights=weights),
        "rmse": np.sqrt(np.average(error**2, weights=weights)),
        "bias": np.average(error, weights=weights),
        "deviance": deviance,
    }
    return pd.Series(scores, dtype=float)


def poisson_deviance(counts: Array, expected: Array, weights: Array) -> float:
    """The weighted mean."""
    return 2 * float(np.average(kl_div(counts, expected), weights=weights))


def _ranks(values: Array) -> Array:
    return pd.Series(values).rank().to_numpy()


def _checked(
    observed: ArrayLike, predicted: ArrayLike, effort: ArrayLike | None, weights: ArrayLike | None
) -> _Counted:
    ones = np.ones(np.shape(observed))
    given = observed, predicted, effort, weights
    sites = _Counted(*(ones if each is None else np.asarray(each, float) for each in given))
    shapes = [column.shape for column in sites]
    if ones.ndim != 1 or not ones.size or len(set(shapes)) > 1:
        raise ValueError(
            "observed, predicted, effort and sample_weight must be lists of one length, got shapes "
            f"{shapes}."
        )
    if missing := int((~np.isfinite(sites.rates)).sum()):
        raise ValueError(
            f"{missing:,} predictions are missing, perhaps from sites off the grid. "
            "Drop those rows."
        )
    for name, values in zip(
        ("observed", "predicted", "effort", "sample_weight"), sites, strict=True
    ):
        if not (np.isfinite(values) & (values >= 0)).all():
            raise ValueError(f"{name} must not be negative, infinite or missing at any site.")
    if not sites.effort.all() or not sites.weights.any():
        raise ValueError("effort must be above 0 at every site, and sample_weight at some.")
    return sites
