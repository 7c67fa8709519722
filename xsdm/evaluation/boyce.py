"""The continuous Boyce index (Hirzel et al. 2006)."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_choice


def boyce_curve(
    presences: ArrayLike, background: ArrayLike, *, convention: str = "standard"
) -> pd.Series:
    """The share of presences over the share of background, in a window moving up the scores.

    Parameters
    ----------
    presences
        The suitability at the presences.
    background
        The suitability across the study area.
    convention
        "r" loses the top window, and with it the highest scores, as ecospat does.

    Returns
    -------
    pandas.Series
        The ratio, by the suitability in the middle of each window.
    """
    middles, ratios = _windows(presences, background, convention)
    return pd.Series(ratios, pd.Index(middles, name="suitability"), name="ratio")


def _windows(presences: ArrayLike, background: ArrayLike, convention: str) -> tuple[Array, Array]:
    """The middle of each window, and its ratio."""
    check_choice("convention", convention, ("standard", "r"))
    at_presences = np.sort(np.asarray(presences, float))
    everywhere = np.sort(np.asarray(background, float))
    low = min(at_presences[0], everywhere[0])
    high = max(at_presences[-1], everywhere[-1])
    width = (everywhere[-1] - everywhere[0]) / 10
    count = 100 if convention == "r" else 101
    starts = low + np.arange(count) * ((high - low - width) / 100)
    ends = starts + width
    if convention != "r":
        ends[-1] = high

    def share(scores: Array) -> Array:
        inside = np.searchsorted(scores, ends, "right") - np.searchsorted(scores, starts)
        return inside / len(scores)

    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = (share(at_presences) / share(everywhere)).round(10)
    return (starts + ends) / 2, ratios


@described(boyce_curve)
def boyce_index(
    presences: ArrayLike,
    background: ArrayLike,
    *,
    keep_repeats: bool = False,
    convention: str = "standard",
) -> float:
    """Spearman's correlation of ``boyce_curve`` with suitability.

    Parameters
    ----------
    keep_repeats
        Count every window. By default, of neighbours with equal ratios only the last counts.

    Returns
    -------
    float
        From -1 to 1, where 0 is chance; NaN for constant scores.
    """
    _, ratios = _windows(presences, background, convention)
    ratios = ratios[~np.isnan(ratios)]
    if not keep_repeats:
        after_last = 1 if convention == "r" else np.nan
        following = np.append(ratios, after_last)[1:]
        ratios = ratios[ratios != following]
    return correlation(pd.Series(ratios).rank().to_numpy(), np.arange(len(ratios)))


def correlation(first: Array, second: Array) -> float:
    """Pearson's; NaN if either side is constant."""
    if len(first) < 2 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return np.nan
    return float(np.corrcoef(first, second)[0, 1])
