"""The continuous Boyce index (Hirzel et al. 2006)."""

from typing import Any

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.messages import check_choice


def boyce_curve(presences: Any, background: Any, *, convention: str = "standard") -> pd.Series:
    """The share of presences over the share of background, in a window moving up the scores.

    ``convention="r"`` loses the top window, and with it the highest scores, as ecospat does.
    """
    check_choice("convention", convention, ("standard", "r"))
    at_presences, everywhere = (
        np.sort(np.asarray(presences, float)),
        np.sort(np.asarray(background, float)),
    )
    low, high = min(at_presences[0], everywhere[0]), max(at_presences[-1], everywhere[-1])
    width = (everywhere[-1] - everywhere[0]) / 10
    starts = low + np.arange(100 if convention == "r" else 101) * ((high - low - width) / 100)
    ends = starts + width
    if convention != "r":
        ends[-1] = high

    def share(scores: Array) -> Array:
        return (np.searchsorted(scores, ends, "right") - np.searchsorted(scores, starts)) / len(
            scores
        )

    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = (share(at_presences) / share(everywhere)).round(10)
    return pd.Series(ratio, pd.Index((starts + ends) / 2, name="suitability"), name="ratio")


def boyce_index(
    presences: Any, background: Any, *, keep_repeats: bool = False, convention: str = "standard"
) -> float:
    """Spearman's correlation of ``boyce_curve`` with suitability; NaN for constant scores.

    Of neighbouring windows with equal ratios only the last counts, unless ``keep_repeats``.
    """
    ratio = boyce_curve(presences, background, convention=convention).dropna().to_numpy()
    if not keep_repeats:
        ratio = ratio[
            ratio != np.append(ratio[1:], 1 if convention == "r" else np.nan)[: len(ratio)]
        ]
    return correlation(pd.Series(ratio).rank().to_numpy(), np.arange(len(ratio)))


def correlation(first: Array, second: Array) -> float:
    """Pearson's; NaN if either side is constant."""
    if len(first) < 2 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return np.nan
    return float(np.corrcoef(first, second)[0, 1])
