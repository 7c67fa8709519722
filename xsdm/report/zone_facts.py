"""A report's figures by zone, and the share that the zones hold together."""

from collections.abc import Hashable
from dataclasses import dataclass

import pandas as pd
import xarray as xr

from xsdm.grid.stack import Stack
from xsdm.io.zones import Zones
from xsdm.project.change_summaries import change_by_zone, protected_change
from xsdm.project.zonal import percent, protected, zone_sums
from xsdm.report.amounts import computed, lazy_totals
from xsdm.report.atlas import Atlas

_NAMED = "zone"  # Any column will do, since the zones were read before.


@dataclass(frozen=True)
class ZoneFacts:
    """Over the whole map. An amount is km² of habitat, or for counts the expected total."""

    present: xr.Dataset | None
    """By zone, if they have names: ``area_km2``, ``mean`` and ``amount``."""
    change: pd.DataFrame | None
    """By zone and scenario, like ``Areas.change``."""
    held: xr.Dataset
    """The present ``amount``, that ``inside`` any zone, and its ``percent``."""
    held_change: pd.DataFrame | None
    """As ``RangeChange.protected``."""

    @classmethod
    def of(cls, atlas: Atlas, zones: Zones) -> "ZoneFacts":
        has_names = atlas.choices.has_zone_names
        present = _by_zone(atlas, zones) if has_names else None
        if atlas.change is None:
            return cls(present, None, _held(atlas, zones), None)
        if atlas.habitat is None:
            change = _change_of_totals(atlas, atlas.change, zones) if has_names else None
            return cls(present, change, _held(atlas, zones), _held_totals(atlas, zones))
        change = change_by_zone(atlas.change, zones, _NAMED) if has_names else None
        return cls(present, change, _held(atlas, zones), protected_change(atlas.change, zones))


def _by_zone(atlas: Atlas, zones: Zones) -> xr.Dataset:
    limits = [] if atlas.habitat is None else [(atlas.model.threshold, float("inf"))]
    area, total, *habitat = zone_sums(Stack.of(atlas.prediction), zones, limits)
    amount = habitat[0] if habitat else total
    found = xr.Dataset({"area_km2": area, "mean": total / area.where(area > 0), "amount": amount})
    return found.reset_coords(drop=True)


def _held(atlas: Atlas, zones: Zones) -> xr.Dataset:
    if atlas.habitat is None:
        return _held_total(atlas.prediction, zones)
    found = protected(atlas.prediction, zones, threshold=atlas.model.threshold)
    names = {"habitat_km2": "amount", "protected_km2": "inside", "protected_percent": "percent"}
    return found.rename(names).reset_coords(drop=True)


def _totals(layer: xr.DataArray, zones: Zones) -> xr.DataArray:
    return zone_sums(Stack.of(layer), zones, [])[1].reset_coords(drop=True)


def _held_total(layer: xr.DataArray, zones: Zones) -> xr.Dataset:
    inside = _totals(layer, zones.as_one()).isel(zone=0, drop=True)
    amount = computed({"totals": lazy_totals(layer)})["totals"][0]
    return xr.Dataset({"amount": amount, "inside": inside, "percent": percent(inside, amount)})


def _held_totals(atlas: Atlas, zones: Zones) -> pd.DataFrame:
    table = xr.Dataset()
    for when, layer in zip(("current", "future"), atlas.compared(), strict=True):
        held = _held_total(layer, zones)
        table[when] = held["amount"]
        table[f"{when}_protected"] = held["inside"]
        table[f"{when}_percent"] = held["percent"]
    return _as_table(table, table["future"].dims)


def _change_of_totals(atlas: Atlas, change: xr.DataArray, zones: Zones) -> pd.DataFrame:
    current, future = (_totals(layer, zones) for layer in atlas.compared())
    net = 100 * _totals(change, zones) / current.where(current > 0)
    table = xr.Dataset({"current": current, "future": future, "change_percent": net})
    return _as_table(table, future.dims)


def _as_table(values: xr.Dataset, dims: tuple[Hashable, ...]) -> pd.DataFrame:
    """A single row, if there are no dimensions."""
    return pd.DataFrame(
        values.to_dataframe(dims) if dims else values.expand_dims("scenario").to_dataframe()
    )
