"""The ground-truth score of Konowalik and Nosol (2021)."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xsdm.common.docstrings import described
from xsdm.evaluation.thresholds import paired


@described()
def ground_truth_score(
    observed: ArrayLike,
    predicted: ArrayLike,
    *,
    regions: ArrayLike | None = None,
    map_range: tuple[float, float] | None = None,
    ratings: Mapping[str, float] | None = None,
) -> float:
    """Sum ``1 - (RMS error at presences + RMS error at absences)`` over regions, plus ratings.

    Parameters
    ----------
    regions
        The region of each survey site; by default all lie in one. A region without presences, or
        without absences, has no error for them.
    map_range
        The lowest and highest value of the whole map, which is rescaled to 0-1. By default those
        of ``predicted``.
    ratings
        Your own judgement of each region: 0 to 1 for how well an occupied one is mapped, and
        -1 to 0 for over-prediction in an unoccupied one.

    Returns
    -------
    float
        Higher is better. Without ratings, a perfect map scores the number of regions.
    """
    y, p = paired(observed, predicted)
    low, high = map_range or (p.min(), p.max())
    given = np.array(list((ratings or {}).values()), float)
    if not (np.abs(given) <= 1).all():
        raise ValueError(f"Ratings must lie from -1 to 1, got {given.tolist()}.")
    rescaled = (p - low) / ((high - low) or 1)
    squared = pd.Series((y - rescaled) ** 2)
    region = np.zeros(len(y)) if regions is None else np.asarray(regions)
    errors = np.sqrt(squared.groupby([region, y], dropna=False).mean())
    by_region = 1 - errors.groupby(level=0, dropna=False).sum()
    return float(by_region.sum() + given.sum())
