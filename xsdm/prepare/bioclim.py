"""The 19 bioclimatic variables, from monthly climate."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import cast

import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.labelled import Predictors
from xsdm.common.messages import listing
from xsdm.common.schema import Schema
from xsdm.grid.blockwise import score_stack, wrap_all
from xsdm.grid.grid import Grid
from xsdm.grid.stack import Stack
from xsdm.scorers.base import Scorer

_NAMES = (
    "Annual mean temperature",
    "Mean diurnal range",
    "Isothermality",
    "Temperature seasonality",
    "Maximum temperature of the warmest month",
    "Minimum temperature of the coldest month",
    "Annual temperature range",
    *(f"Mean temperature of the {q} quarter" for q in ("wettest", "driest", "warmest", "coldest")),
    "Annual precipitation",
    "Precipitation of the wettest month",
    "Precipitation of the driest month",
    "Precipitation seasonality",
    *(f"Precipitation of the {q} quarter" for q in ("wettest", "driest", "warmest", "coldest")),
)
LONG_NAMES: dict[Hashable, str] = {f"bio{k + 1}": name for k, name in enumerate(_NAMES)}


def bioclim(
    monthly: xr.Dataset, *, tmin: str = "tmin", tmax: str = "tmax", prec: str = "prec"
) -> Predictors:
    """``bio1`` to ``bio19``, defined as in WorldClim and dismo's ``biovars``; lazy if the input is.

    Parameters
    ----------
    monthly
        The minimum and maximum temperature, and the precipitation, of each month.
    tmin, tmax, prec
        Each names a variable with a dimension of 12 months (``month``, ``time`` or ``band``), or
        is the prefix of 12 variables such as ``tmin_01`` to ``tmin_12``.

    Returns
    -------
    xarray.Dataset
        The 19 layers, in the units of the input.
    """
    months = [layer for name in (tmin, tmax, prec) for layer in _months(monthly, name)]
    layers = xr.Dataset({f"m{k}": layer for k, layer in enumerate(months)})
    stack = Stack.of(layers.assign_coords(Grid.of(monthly).coordinates(monthly)))
    values = score_stack(stack, Schema(stack.names), _Bioclim(), "bioclim", len(_NAMES))
    attributes = {key: {"long_name": name} for key, name in LONG_NAMES.items()}
    return cast(Predictors, wrap_all(stack, values, attributes))


def _months(monthly: xr.Dataset, name: str) -> list[xr.DataArray]:
    if name in monthly:
        for dim in "month", "time", "band":
            if monthly[name].sizes.get(dim) == 12:
                return [monthly[name].isel({dim: k}, drop=True) for k in range(12)]
    pattern = re.compile(rf"{re.escape(name)}_?(\d\d?)")
    numbered = {int(m[1]): key for key in monthly.data_vars if (m := pattern.fullmatch(str(key)))}
    if sorted(numbered) != list(range(1, 13)):
        raise ValueError(
            f"Found no 12 months of {name!r} among {listing(monthly.data_vars)}. For a time "
            "series, average it first with .groupby('time.month').mean()."
        )
    return [monthly[numbered[month]] for month in range(1, 13)]


def _quarter_sums(months: Array) -> Array:
    """For each month, its sum with the next two, around the year."""
    return months + np.roll(months, -1, 0) + np.roll(months, -2, 0)


@dataclass(frozen=True, eq=False)
class _Bioclim(Scorer, storable=False):
    def __call__(self, tile: Array) -> Array:
        low, high, rain = tile.reshape(3, 12, -1)
        mean = (low + high) / 2
        warmth = _quarter_sums(mean)
        wetness = _quarter_sums(rain)
        daily = (high - low).mean(axis=0)
        hottest = high.max(axis=0)
        coldest = low.min(axis=0)
        annual = hottest - coldest
        cells = np.arange(tile.shape[1])
        quarters = [wetness.argmax(0), wetness.argmin(0), warmth.argmax(0), warmth.argmin(0)]
        return np.array(
            [
                mean.mean(axis=0),
                daily,
                100 * daily / np.where(annual == 0, np.inf, annual),
                100 * mean.std(axis=0, ddof=1),
                hottest,
                coldest,
                annual,
                *(warmth[quarter, cells] / 3 for quarter in quarters),
                rain.sum(axis=0),
                rain.max(axis=0),
                rain.min(axis=0),
                100 * rain.std(axis=0, ddof=1) / (1 + rain.mean(axis=0)),
                *(wetness[quarter, cells] for quarter in quarters),
            ]
        )
