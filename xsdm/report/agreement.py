"""How far the scenarios agree on loss and gain, as classes for a picture."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from xsdm.project.change_summaries import scenario_agreement

_CLASSES = (
    "loss_in_all",
    "loss_in_most",
    "loss_in_some",
    "stable",
    "gain_in_some",
    "gain_in_most",
    "gain_in_all",
    "unsuitable",
    "unknown",
)


def agreement_classes(change: xr.DataArray, dims: list[Hashable]) -> xr.DataArray:
    """A cell can only be lost, if it is habitat today, or else only be gained."""
    shares = scenario_agreement(change, dims)
    conditions = {"unknown": shares["unknown"] == 1}
    for kind in "loss", "gain":
        conditions[f"{kind}_in_all"] = shares[kind] == 1
        conditions[f"{kind}_in_most"] = shares[kind] > 0.5
        conditions[f"{kind}_in_some"] = shares[kind] > 0
    conditions["stable"] = shares["stable"] > 0
    conditions["unsuitable"] = shares["stable"].notnull()
    codes = np.select(list(conditions.values()), list(map(_CLASSES.index, conditions)), np.nan)
    layer = shares["loss"].copy(data=codes).rename("agreement")
    return layer.assign_attrs(
        long_name="Among scenarios",
        flag_values=list(range(len(_CLASSES))),
        flag_meanings=" ".join(_CLASSES),
    )
