"""The maps of a report, as PNG with captions."""

import math
from dataclasses import dataclass, replace

import xarray as xr

from xsdm.grid.grid import Grid
from xsdm.report.agreement import agreement_classes
from xsdm.report.atlas import WHOLE
from xsdm.report.borders import Borders
from xsdm.report.confidence import Applicability, Intervals
from xsdm.report.labels import map_label, quantity
from xsdm.report.lattice import strided
from xsdm.report.limits import limiting_map
from xsdm.report.map_facts import MapFacts
from xsdm.report.maps import HALF_WIDTH, check_panels, draw_map
from xsdm.report.overlay import Overlay
from xsdm.report.pictures import Picture
from xsdm.report.series import amount_label, draw_series, series_axis
from xsdm.report.shown_steps import Shown

_WIDE = 6.0
_LIMITING_VALUES = 120_000  # Cells times predictors, which is what limiting factors cost.
_FEWEST_LIMITING_CELLS = 2_500  # In one panel.


@dataclass(frozen=True)
class MapPictures:
    """Each property draws its pictures anew."""

    facts: MapFacts
    applicability: Applicability | None
    intervals: Intervals | None

    @property
    def _view(self) -> str:
        return self.facts.drawn_view

    @property
    def _layers(self) -> dict[str, xr.DataArray]:
        return self.facts.pictures[self._view]

    def _overlay(self, view: str, *, hatched: bool = False, zoned: bool = False) -> Overlay:
        choices = self.facts.atlas.choices
        has_edge = choices.records and self.facts.study_area is not None
        return Overlay(
            edge=self.facts.pictures[view]["edge"] if has_edge else None,
            applicable=self.applicability.present[view] if hatched and self.applicability else None,
            borders=choices.borders,
            zones=Borders.read(choices.zones) if zoned and choices.zones else None,
        )

    def _draw(
        self,
        layer: xr.DataArray,
        caption: str,
        overlay: Overlay,
        shown: Shown | None = None,
        title: str | None = None,
        width: float = HALF_WIDTH,
    ) -> Picture:
        panels = shown or self.facts.atlas.shown
        check_panels(panels, None, layer)
        return Picture.of(
            lambda f: draw_map(layer, panels, overlay, figure=f, title=title, width=width), caption
        )

    def _prediction(self, view: str) -> xr.DataArray:
        label = map_label(self.facts.atlas.model)
        return self.facts.pictures[view]["prediction"].assign_attrs(long_name=label)

    def main(self, title: str) -> Picture:
        atlas = self.facts.atlas
        caption = f"{map_label(atlas.model)}."
        if quantity(atlas.model) == "suitability":
            caption = f"{map_label(atlas.model)}, from 0 (low) to 1 (high)."
        if atlas.shown.count > 1 and atlas.marks and atlas.marks[0].steps:
            caption += " Each panel has the sites of its own step."
        overlay = replace(self._overlay(self._view, hatched=True), marks=atlas.marks)
        return self._draw(self._prediction(self._view), caption, overlay, title=title, width=_WIDE)

    @property
    def habitat(self) -> list[Picture]:
        model = self.facts.atlas.model
        found = []
        if self._view != WHOLE:
            caption = f"{map_label(model)} over the whole map."
            found.append(
                self._draw(self._prediction(WHOLE), caption, self._overlay(WHOLE, hatched=True))
            )
        if "habitat" in self._layers:
            layer = self._layers["habitat"]
            if model.place is not None:
                layer = layer.assign_attrs(
                    flag_values=[0, 1], flag_meanings="outside_the_range occupied"
                )
            what = "Habitat" if model.place is None else "The occupied range,"
            caption = f"{what} with a {quantity(model)} of {model.threshold:.2g} or more."
            overlay = self._overlay(self._view, hatched=True, zoned=True)
            found.append(self._draw(layer, caption, overlay))
        return found

    @property
    def series(self) -> Picture | None:
        areas = self.facts.headline
        if series_axis(areas.amount) is None:
            return None
        label = amount_label(self.facts.atlas.model, has_km=self.facts.grid.crs is not None)
        centre = areas.centre
        caption = (
            f"{label} in the {self.facts.where}{'' if centre is None else ', and its centre'}."
        )
        return Picture.of(lambda figure: draw_series(areas.amount, centre, label, figure), caption)

    @property
    def change(self) -> Picture | None:
        atlas = self.facts.atlas
        layer = self.facts.pictures[WHOLE].get("change")
        if layer is None:
            return None
        caption = f"Range change, if the species {atlas.choices.reach}."
        if atlas.model.training.family.is_count:
            layer = layer.assign_attrs(long_name=f"Change in the {quantity(atlas.model)}")
            caption = "Change in abundance, if the species can reach every place."
        applicable = self.applicability.future[WHOLE] if self.applicability else None
        overlay = replace(self._overlay(WHOLE, zoned=True), applicable=applicable)
        return self._draw(layer, caption, overlay, atlas.shown_change, width=_WIDE)

    @property
    def agreement(self) -> Picture | None:
        atlas = self.facts.atlas
        if not (dims := atlas.scenario_dims):
            return None
        layer = agreement_classes(self.facts.pictures[WHOLE]["change"], dims)
        count = math.prod(len(atlas.shown_change.chosen[dim]) for dim in dims)
        caption = f"How far the {count} scenarios agree. Most is more than half."
        shown = atlas.shown_change.without(dims)
        return self._draw(layer, caption, self._overlay(WHOLE, zoned=True), shown, width=_WIDE)

    @property
    def limiting(self) -> Picture:
        model = self.facts.atlas.model.potential
        cells = self.facts.samples[self._view].present
        affordable = _LIMITING_VALUES // len(model.predictors) // self.facts.atlas.shown.count
        cells = cells.isel(strided(Grid.of(cells), max(affordable, _FEWEST_LIMITING_CELLS)))
        where = "each place" if model.training.family.is_count else "each unsuitable place"
        caption = (
            f"What holds {where} back most: the predictor whose move to its typical value at the "
            f"presences would raise the {quantity(model)} most."
        )
        return self._draw(
            limiting_map(model, cells, check_units=False),
            caption,
            self._overlay(self._view),
            width=_WIDE,
        )

    @property
    def doubts(self) -> list[Picture]:
        facts = self.facts
        found = []
        if self.intervals is not None:
            captions = {
                "habitat": "Where the interval lies above the threshold, below it, or across it.",
                "width": "How far the prediction might move with another sample of sites.",
            }
            found += [
                self._draw(self.intervals.maps[name], caption, self._overlay(self._view))
                for name, caption in captions.items()
                if name in self.intervals.maps
            ]
        caption = "Similarity to the training sites. In orange, the model extrapolates."
        found.append(self._draw(facts.pictures[WHOLE]["mess"], caption, self._overlay(WHOLE)))
        if "uncertainty" in self._layers and self.intervals is None:
            what = quantity(facts.atlas.model)
            caption = f"The standard deviation of the {what} among the model's parts."
            found.append(
                self._draw(self._layers["uncertainty"], caption, self._overlay(self._view))
            )
        return found
