"""The areas and small pictures that a report takes from its maps, all in one pass over them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.grid.grid import Grid
from xsdm.project.area import class_table, lazy_class_areas
from xsdm.project.centre import centre_of_sums, lazy_centre_sums
from xsdm.project.change import CHANGE_EDGES, change_table
from xsdm.report.amounts import as_mask, computed, lazy_totals, percent
from xsdm.report.atlas import CLOSE_UP, WHOLE, Atlas, on_grid_of
from xsdm.report.maps import extra_dims
from xsdm.report.thumbnails import thumbnail
from xsdm.scorers.tiles import LARGEST_VALUE

_CLASS_EDGES = (np.arange(6) / 5).tolist()
_NOVEL_EDGES = [-LARGEST_VALUE, -1e-30]

Layers = dict[str, xr.DataArray]


@dataclass(frozen=True)
class Areas:
    """The figures of the whole map, or of the study area; in cells if there is no CRS."""

    amount: xr.DataArray
    """The area of habitat; for counts, the sum of abundance times area."""
    mapped: xr.DataArray
    novel_percent: xr.DataArray
    """These three lie along any extra dimensions of the present."""
    centre: xr.Dataset | None
    """Only along such dimensions."""
    classes: pd.DataFrame | None
    change: pd.DataFrame | None
    """As ``RangeChange.areas``, with the per cent of each scenario that is ``novel``. Counts have
    only ``current``, ``future``, ``change_percent`` and ``unknown``, which are totals."""


@dataclass(frozen=True)
class Sample:
    """The predictors on a lattice of cells, at the steps that are shown."""

    present: xr.Dataset
    future: xr.Dataset | None
    inside: xr.DataArray | None
    """Which of the cells lie in the study area."""
    stride: int


@dataclass(frozen=True)
class MapFacts:
    atlas: Atlas
    pictures: dict[str, Layers]
    samples: dict[str, Sample]
    """Both by view."""
    whole: Areas
    study_area: Areas | None

    @property
    def headline(self) -> Areas:
        return self.study_area or self.whole

    @property
    def view(self) -> str:
        """The closest that holds all of the headline's area."""
        return CLOSE_UP if self.study_area is not None and CLOSE_UP in self.samples else WHOLE

    @property
    def drawn_view(self) -> str:
        """A close-up would give the records' places away."""
        return self.view if self.atlas.choices.records else WHOLE

    @property
    def where(self) -> str:
        return "mapped area" if self.study_area is None else "study area"

    @property
    def grid(self) -> Grid:
        return Grid.of(self.atlas.present)


def map_facts(atlas: Atlas) -> MapFacts:
    inside = None if atlas.study_area is None else as_mask(atlas.study_area, atlas.prediction)
    measured = _measured(atlas)
    parts = {"whole sums": _sums(measured)}
    if inside is not None:
        masked = {name: own.where(on_grid_of(own, inside)) for name, own in measured.items()}
        parts["area sums"] = _sums(masked)
    for view in atlas.views:
        parts[view] = _pictures(atlas, view, inside)
        parts[f"{view} lattice"] = _picked(atlas, view, inside)
    wanted = {(part, name): own for part, layers in parts.items() for name, own in layers.items()}
    for (part, name), values in computed(wanted).items():
        parts[part][name] = values
    if not atlas.choices.records:
        parts.get("area sums", {}).pop("centre", None)
    # Another region may lie wholly outside the study area.
    has_area = inside is not None and bool(parts["area sums"]["amount"][-1].any())
    return MapFacts(
        atlas,
        {view: parts[view] for view in atlas.views},
        {view: _sample(atlas, view, parts[f"{view} lattice"], has_area) for view in atlas.views},
        _areas(parts["whole sums"]),
        _areas(parts["area sums"]) if has_area else None,
    )


def _pictures(atlas: Atlas, view: str, inside: xr.DataArray | None) -> Layers:
    layers = {"prediction": atlas.prediction, "habitat": atlas.habitat}
    layers["uncertainty"] = atlas.present.get("uncertainty")
    layers["mess"] = atlas.present["mess"] if view == WHOLE else None
    drawn = {name: atlas.shown.take(own) for name, own in layers.items() if own is not None}
    if atlas.change is not None and view == WHOLE:
        drawn["change"] = atlas.shown_change.take(atlas.change)
    if inside is not None:
        drawn["edge"] = inside.astype(np.float32)
    return {name: thumbnail(own.isel(atlas.views[view])) for name, own in drawn.items()}


def _picked(atlas: Atlas, view: str, inside: xr.DataArray | None) -> Layers:
    picked = {"present": atlas.lattices[view].picked}
    if atlas.future is not None:
        picked["future"] = atlas.future_lattices[view].picked
    if inside is not None:
        picked["inside"] = inside.isel(atlas.lattices[view].cells)
    return picked


def _sample(atlas: Atlas, view: str, picked: Layers, has_area: bool) -> Sample:
    lattice = replace(atlas.lattices[view], picked=picked["present"])
    future = None
    if "future" in picked:
        future = replace(atlas.future_lattices[view], picked=picked["future"]).layers()
    return Sample(lattice.layers(), future, picked["inside"] if has_area else None, lattice.stride)


def _measured(atlas: Atlas) -> Layers:
    """The layers to add up."""
    layers = {"amount": atlas.prediction, "mess": atlas.present["mess"]}
    if atlas.habitat is not None:
        layers |= {"amount": atlas.habitat, "suitability": atlas.prediction}
    if atlas.future is not None and atlas.change is not None:
        layers["future mess"] = atlas.future["mess"]
        if atlas.habitat is not None:
            layers["range change"] = atlas.change
        else:
            before, after = atlas.compared()
            layers |= {"before": before, "compared": before.where(after.notnull()), "after": after}
    return layers


def _sums(layers: Layers) -> Layers:
    totalled = [name for name in ("amount", "before", "compared", "after") if name in layers]
    sums: Layers = {name: lazy_totals(layers[name]) for name in totalled}
    edges = {
        "suitability": _CLASS_EDGES,
        "mess": _NOVEL_EDGES,
        "future mess": _NOVEL_EDGES,
        "range change": list(CHANGE_EDGES),
    }
    sums |= {name: lazy_class_areas(layers[name], edges[name]) for name in edges if name in layers}
    if extra_dims(layers["amount"]) and Grid.of(layers["amount"]).crs is not None:
        sums["centre"] = lazy_centre_sums(layers["amount"])
    return sums


def _areas(sums: Layers) -> Areas:
    amount, mapped = sums["amount"]
    centre = centre_of_sums(sums["centre"]) if "centre" in sums else None
    classes = class_table(sums["suitability"], _CLASS_EDGES) if "suitability" in sums else None
    return Areas(amount, mapped, percent(sums["mess"]), centre, classes, _change(sums))


def _change(sums: Layers) -> pd.DataFrame | None:
    if "range change" in sums:
        table = change_table(sums["range change"])
        like = sums["range change"][0]
    elif "after" in sums:
        like = sums["after"][0]
        table = _change_of_totals(sums["before"][0], sums["compared"][0], like)
    else:
        return None
    novel = percent(sums["future mess"]).broadcast_like(like).transpose(*like.dims)
    return table.assign(novel=novel.values.ravel())


def _change_of_totals(
    before: xr.DataArray, compared: xr.DataArray, after: xr.DataArray
) -> pd.DataFrame:
    """As for ranges, what has no future data counts as neither lost nor kept."""
    unknown = before - compared
    table = xr.Dataset(
        {
            "current": before,
            "future": after,
            "change_percent": 100 * (after - compared) / before.where(before > 0),
            "unknown": unknown.where(unknown > 1e-9 * before, 0),
        }
    )
    if not after.ndim:
        return pd.DataFrame(table.expand_dims("scenario").to_dataframe())
    return pd.DataFrame(table.to_dataframe(after.dims))
