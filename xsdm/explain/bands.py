"""From a model's refits to the ends of an interval."""

import math

import numpy as np
import xarray as xr
from scipy.stats import t as student

from xsdm.common.messages import refusal
from xsdm.fitting.model import Model
from xsdm.scorers.refits import limits


def check_refits(model: Model, level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.9 does; got {level!r}.")
    if not model.refits:
        raise refusal(
            "Intervals come from refits to resampled sites, and this model has none.",
            python="Get them with model = model.bootstrap(100).",
            command_line="Fit it with --intervals.",
        )


def stretch(count: int, level: float) -> float:
    """For refits too few to reach the level: the standard deviations that a normal would need."""
    if (count + 1) * (1 - level) / 2 >= 1 - 1e-9:
        return 0.0
    return float(student.ppf((1 + level) / 2, count - 1) * math.sqrt(1 + 1 / count))


def band(
    values: xr.DataArray, level: float, bounds: tuple[float, float]
) -> dict[str, xr.DataArray]:
    """From values along ``refit``, of which the first is the model's own."""
    values = values.transpose("refit", ...)
    estimate = values.isel(refit=0, drop=True)
    ends = limits(estimate.values, values.values[1:], level, stretch(len(values) - 1, level))
    lower, upper = (estimate.copy(data=np.clip(end, *bounds)) for end in ends)
    return {"estimate": estimate, "lower": lower, "upper": upper}
