"""A map of range change by zone, within reserves, and across scenarios."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.common.messages import check_choice
from xsdm.common.schema import as_names
from xsdm.grid.stack import Stack
from xsdm.io.zones import ZoneSource
from xsdm.project.change import CHANGE_CLASSES, CHANGE_EDGES, change_table
from xsdm.project.zonal import named_zones, percent, reserve_sums, zone_sums

_LIMITS = list(itertools.pairwise(CHANGE_EDGES))
_NOT_SCENARIOS = ("species", "time", "period")


def change_by_zone(change: xr.DataArray, zones: ZoneSource, by: Hashable) -> pd.DataFrame:
    """The table of ``RangeChange.zonal``."""
    classes = zone_sums(Stack.of(change), named_zones(zones, by), _LIMITS)[2:]
    # A zone may be empty, unlike a scenario: give it a mapped area that passes that check.
    sums = classes.reset_coords(drop=True).pad(sum=(0, 1), constant_values=np.inf)
    table = change_table(sums)
    # Rows by zone first, whatever order xarray gave the dimensions.
    order = sums[0].to_series().index
    return table.reorder_levels(order.names).reindex(order) if order.nlevels > 1 else table


def protected_change(change: xr.DataArray, reserves: ZoneSource) -> pd.DataFrame:
    """The table of ``RangeChange.protected``."""
    inside, everywhere = map(_ranges, reserve_sums(Stack.of(change), reserves, _LIMITS))
    table = xr.Dataset()
    for when in "current", "future":
        table[when] = everywhere[when]
        table[f"{when}_protected"] = inside[when]
        table[f"{when}_percent"] = percent(inside[when], everywhere[when])
    table["unknown_protected"] = inside["unknown"]
    table = table if table.dims else table.expand_dims("scenario")
    return pd.DataFrame(table.to_dataframe(table["current"].dims))


def _ranges(classes: xr.DataArray) -> dict[str, xr.DataArray]:
    _, loss, stable, gain, unknown = classes.reset_coords(drop=True)
    return {"current": loss + stable + unknown, "future": stable + gain, "unknown": unknown}


def scenario_agreement(change: xr.DataArray, dims: Iterable[Hashable] | None) -> xr.Dataset:
    """The maps of ``RangeChange.agreement``."""
    stack = Stack.of(change)
    names = as_names(dims) or tuple(dim for dim in stack.extra if dim not in _NOT_SCENARIOS)
    if not names:
        raise ValueError(
            "The future has no dimension of scenarios to compare along. Join several with "
            "xsdm.stack_scenarios, or name the dimension with dims=[...]."
        )
    for name in names:
        check_choice("dimension", name, stack.extra)
    codes = change.drop_attrs(deep=False)
    is_mapped = codes.notnull().any(names)
    codes = codes.fillna(CHANGE_CLASSES.index("unknown"))
    shares = {}
    for code, kind in enumerate(CHANGE_CLASSES[1:], 1):
        share = (codes == code).mean(names, dtype=np.float32).where(is_mapped)
        shares[kind] = share.assign_attrs(
            long_name=f"Share of scenarios: {kind}", grid_mapping="spatial_ref"
        )
    return xr.Dataset(shares)
