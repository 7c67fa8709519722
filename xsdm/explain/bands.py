"""From a model's refits to the ends of an interval."""

import math

import numpy as np
import xarray as xr
from scipy.stats import norm
from scipy.stats import t as student

from xsdm.common.messages import refusal
from xsdm.fitting.model import Model
from xsdm.scorers.refits import Limits


def check_refits(model: Model, level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.9 does; got {level!r}.")
    if not model.refits:
        raise refusal(
            "Intervals come from refits to resampled sites, and this model has none.",
            python="Get them with model = model.bootstrap(100).",
            command_line="Fit it with --intervals.",
        )


def limits_for(count: int, level: float, bounds: tuple[float, float]) -> Limits:
    """Percentiles of the refits, each moved outwards if their bias asks for it (Efron 1987).

    Percentiles alone cover too little with few records, and the correction alone can shrink a
    forest's interval to nothing.
    """
    tail = (1 - level) / 2
    bias = norm.ppf((np.arange(2 * count + 1) + 1) / (2 * count + 2))
    tails = np.minimum(norm.cdf(2 * bias + norm.ppf(tail)), tail)
    # A further draw is as likely to fall in any of the gaps that these leave.
    ranks = (count + 1) * tails - 1
    stretch = 0.0
    if (count + 1) * tail < 1 - 1e-9:  # Too few to reach the level, so taken as normal.
        stretch = student.isf(tail, count - 1) * math.sqrt(1 + 1 / count)
    return Limits(ranks.clip(min=0), float(stretch), np.array(bounds, float))


def band(
    values: xr.DataArray, level: float, bounds: tuple[float, float]
) -> dict[str, xr.DataArray]:
    """From values along ``refit``, of which the first is the model's own."""
    values = values.transpose("refit", ...)
    estimate = values.isel(refit=0, drop=True)
    ends = limits_for(len(values) - 1, level, bounds)(values.values.reshape(len(values), -1))
    lower, upper = (estimate.copy(data=end.reshape(estimate.shape)) for end in ends)
    return {"estimate": estimate, "lower": lower, "upper": upper}
