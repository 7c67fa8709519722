"""The areas and small pictures that a report takes from its maps, all in one pass over them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.common.parallel import compute
from xsdm.fitting.model import Model
from xsdm.grid.grid import Grid
from xsdm.project.area import binary, class_table, lazy_class_areas
from xsdm.project.assess import Assessment
from xsdm.project.change import CHANGE_EDGES, change_table, range_change
from xsdm.report.thumbnails import thumbnail
from xsdm.scorers.tiles import LARGEST_VALUE

_CLASS_EDGES = (np.arange(6) / 5).tolist()
_NOVEL_EDGES = [-LARGEST_VALUE, -1e-30]
_CLOSE_UP_SHARE = 0.2  # Of the grid. A smaller study area would be lost on the whole map.


@dataclass(frozen=True)
class Areas:
    """The figures of the whole map, or of the study area; in cells if there is no CRS."""

    classes: pd.DataFrame
    suitable: xr.DataArray
    mapped: xr.DataArray
    novel_percent: xr.DataArray
    """Like ``suitable`` and ``mapped``, along any extra dimensions of the present."""
    change: pd.DataFrame | None
    """As ``RangeChange.areas``, with the per cent of each scenario that is ``novel``."""


@dataclass(frozen=True)
class MapFacts:
    pictures: dict[str, xr.DataArray]
    whole: Areas
    study_area: Areas | None
    has_km: bool
    grid: str

    @property
    def headline(self) -> Areas:
        return self.study_area or self.whole


def map_facts(model: Model, maps: Assessment) -> MapFacts:
    present = maps.present
    grid = Grid.of(present)
    layers = {
        name: present[name] for name in ("suitability", "mess", "uncertainty") if name in present
    }
    layers["presence"] = binary(present["suitability"], model.threshold)
    if maps.future is not None:
        later = maps.future["suitability"]
        layers["change"] = range_change(layers["suitability"], later, threshold=model.threshold).map
        layers["future mess"] = maps.future["mess"]
    wanted = {("whole", name): sums for name, sums in _sums(layers, model.threshold).items()}
    drawn = {name: layer for name, layer in layers.items() if name != "future mess"}
    if maps.study_area is not None:
        inside = grid.align(maps.study_area, "The study area").fillna(0) != 0
        masked = {name: layer.where(inside) for name, layer in layers.items()}
        wanted |= {("area", name): sums for name, sums in _sums(masked, model.threshold).items()}
        drawn["edge"] = xr.DataArray(inside.astype(np.float32), grid.coordinates(present))
        if window := _close_up(model, grid):
            drawn["close-up"] = layers["suitability"].isel(window)
            drawn["close-up edge"] = drawn["edge"].isel(window)
    wanted |= {("picture", name): thumbnail(layer) for name, layer in drawn.items()}
    found = _computed(wanted)

    def part(kind: str) -> dict[str, xr.DataArray]:
        return {name: value for (own, name), value in found.items() if own == kind}

    # Another region may lie wholly outside the study area.
    has_area = "suitable" in part("area") and bool(part("area")["suitable"][-1].all())
    study_area = _areas(part("area")) if has_area else None
    return MapFacts(
        part("picture"), _areas(part("whole")), study_area, grid.crs is not None, str(grid)
    )


def _sums(layers: dict[str, xr.DataArray], threshold: float) -> dict[str, xr.DataArray]:
    sums = {
        "classes": lazy_class_areas(layers["suitability"], _CLASS_EDGES),
        "suitable": lazy_class_areas(layers["suitability"], [threshold, LARGEST_VALUE]),
        "novel": lazy_class_areas(layers["mess"], _NOVEL_EDGES),
    }
    if "change" in layers:
        sums["change"] = lazy_class_areas(layers["change"], CHANGE_EDGES)
        sums["future novel"] = lazy_class_areas(layers["future mess"], _NOVEL_EDGES)
    return sums


def _computed(
    wanted: dict[tuple[str, str], xr.DataArray],
) -> dict[tuple[str, str], xr.DataArray]:
    """Together, so that what they share is read and scored once."""
    lazy = [key for key, value in wanted.items() if value.chunks is not None]
    values = compute([wanted[key].data for key in lazy], "report") if lazy else []
    return wanted | {
        key: wanted[key].copy(data=data) for key, data in zip(lazy, values, strict=True)
    }


def _percent(sums: xr.DataArray) -> xr.DataArray:
    part, whole = sums
    return 100 * part / whole.where(whole > 0)


def _areas(sums: dict[str, xr.DataArray]) -> Areas:
    change = None
    if "change" in sums:
        novel = _percent(sums["future novel"]).broadcast_like(sums["change"][0])
        change = change_table(sums["change"]).assign(novel=novel.values.ravel())
    suitable, mapped = sums["suitable"]
    classes = class_table(sums["classes"], _CLASS_EDGES)
    return Areas(classes, suitable, mapped, _percent(sums["novel"]), change)


def _close_up(model: Model, grid: Grid) -> dict[object, slice]:
    """The rows and columns around the training sites, if those are a small part of the grid."""
    if model.witnesses is None or grid.crs is None:
        return {}
    places = model.witnesses.to(grid.crs)
    cells = np.array(grid.locate(places.x, places.y))
    cells = cells[:, cells[0] >= 0]
    if not cells.size:
        return {}
    margin = np.ptp(cells, axis=1) // 10 + 2
    starts = np.maximum(cells.min(axis=1) - margin, 0)
    ends = np.minimum(cells.max(axis=1) + margin + 1, grid.shape)
    if np.prod(ends - starts) > _CLOSE_UP_SHARE * np.prod(grid.shape):
        return {}
    return {dim: slice(start, end) for dim, start, end in zip(grid.dims, starts, ends, strict=True)}
