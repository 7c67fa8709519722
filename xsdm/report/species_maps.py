"""The maps of many species together. Each is summed chunk by chunk, and holds no species' own."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from xsdm.fitting.model import Model
from xsdm.grid.grid import Grid
from xsdm.io.scratch import spill
from xsdm.project.endemism import weighted_richness
from xsdm.project.predict import richness
from xsdm.project.presence import can_place_study_areas
from xsdm.project.scoring import prepare, score_sum, stack_for
from xsdm.report.amounts import computed, lazy_totals
from xsdm.report.atlas import on_grid_of
from xsdm.report.borders import Borders
from xsdm.report.choices import Choices
from xsdm.report.labels import quantity
from xsdm.report.maps import check_panels, draw_map, extra_dims
from xsdm.report.overlay import Overlay
from xsdm.report.pictures import Picture
from xsdm.report.shown_steps import Shown
from xsdm.report.thumbnails import thumbnail

Models = Mapping[Hashable, Model]


@dataclass(frozen=True)
class JointPictures:
    summed: Picture
    weighted: Picture | None
    change: Picture | None
    mean: float
    """Of the summed map, over its area and any steps."""
    everywhere: bool
    sources: list[dict[str, str]]
    """Whom to credit for the lines on them."""


@dataclass(frozen=True)
class JointMaps:
    """Lazy if the layers are."""

    models: Models
    summed: xr.DataArray
    """Richness; for counts, the abundance of all the species."""
    weighted: xr.DataArray | None
    """None for counts, and without a CRS."""
    everywhere: bool
    """Whether species count beyond their study areas too."""

    @classmethod
    def of(cls, models: Models, env: xr.Dataset, everywhere: bool) -> "JointMaps":
        has_ranges = not _are_counts(models) and Grid.of(env).crs is not None
        weighted = weighted_richness(env, models, everywhere=everywhere) if has_ranges else None
        return cls(models, _summed(models, env, everywhere), weighted, everywhere)

    def stored(self, folder: Path) -> "JointMaps":
        """Scored once, and then read back as often as needed."""
        layers = {"summed": self.summed, "weighted": self.weighted}
        kept = {
            key: spill(layer.to_dataset(), folder / key)[layer.name]
            for key, layer in layers.items()
            if layer is not None
        }
        return replace(self, summed=kept["summed"], weighted=kept.get("weighted"))

    def pictures(
        self,
        env: xr.Dataset,
        future: xr.Dataset | None,
        choices: Choices,
        net_gain: xr.DataArray | None,
    ) -> JointPictures:
        """``net_gain`` is that of the ``Tally``."""
        change = None if future is None else self._change(env, future)
        layers = {"summed": self.summed, "weighted": self.weighted, "change": change}
        maps = {key: layer for key, layer in layers.items() if layer is not None}
        shown = {key: Shown.of(layer, extra_dims(layer)) for key, layer in maps.items()}
        small = {key: thumbnail(shown[key].take(layer)) for key, layer in maps.items()}
        if net_gain is not None:
            small["change"] = net_gain.rename("richness_change")
        small = computed(small | {"totals": lazy_totals(self.summed)})
        zones = None if choices.zones is None else Borders.read(choices.zones)
        overlay = Overlay(borders=choices.borders, zones=zones)
        texts = _texts(self.models, choices)
        drawn = {key: _picture(small[key], shown[key], overlay, *texts[key]) for key in maps}
        total, area = small["totals"]
        mean = float(total.sum() / area.sum())
        return JointPictures(
            drawn["summed"],
            drawn.get("weighted"),
            drawn.get("change"),
            mean,
            self.everywhere,
            choices.sources,
        )

    def _change(self, env: xr.Dataset, future: xr.Dataset) -> xr.DataArray:
        """Where a species is today says nothing of another time, so potentials are compared."""
        potentials = {name: model.potential for name, model in self.models.items()}
        is_placed = any(model.place is not None for model in self.models.values())
        before = _summed(potentials, env, self.everywhere) if is_placed else self.summed
        after = _summed(potentials, future, self.everywhere)
        change = after - on_grid_of(after, before)
        change.attrs = {"grid_mapping": "spatial_ref"}
        return change.rename(f"{after.name}_change")


def counts_everywhere(models: Models, env: xr.Dataset, *, records: bool) -> bool:
    """The edges of the study areas would give the records' places away."""
    return not records or not can_place_study_areas(models, Grid.of(env))


def layers_used(models: Models, env: xr.Dataset) -> set[Hashable]:
    """As the Dataset spells them."""
    return {name for model in models.values() for name in prepare(model, env, placed=False).layers}


def are_probabilities(models: Models) -> bool:
    """If so, richness is their sum, and otherwise a count of species at their thresholds."""
    return all(model.provenance.get("probabilities") for model in models.values())


def _are_counts(models: Models) -> bool:
    return all(model.training.family.is_count for model in models.values())


def _summed(models: Models, env: xr.Dataset, everywhere: bool) -> xr.DataArray:
    if not _are_counts(models):
        return richness(env, models, everywhere=everywhere)
    prepared = [prepare(model, env) for model in models.values()]
    stack = stack_for(env, prepared)
    return stack.wrap(score_sum(stack, prepared, "abundance"), "abundance")


def _texts(models: Models, choices: Choices) -> dict[str, tuple[str, str]]:
    """Each map's label and caption."""
    if _are_counts(models):
        count = quantity(next(iter(models.values())))
        return {
            "summed": (f"Total {count}", f"The expected {count}, of all the species together."),
            "change": (
                f"Change in the {count}",
                "Change in the abundance of all the species, if they can reach every place.",
            ),
        }
    summed = "Species", "Richness: the number of species at or above their own thresholds."
    changed = "the number of species at or above their thresholds"
    if are_probabilities(models):
        summed = "Expected species", "Expected richness: the sum of the probabilities of presence."
        changed = "expected richness" if choices.dispersal == "unlimited" else changed
    return {
        "summed": summed,
        "weighted": (
            "Sum of shares of ranges",
            "Richness weighted by range size: the share of each species' range that a cell holds, "
            "summed. It is high where species with small ranges meet. A species whose range the "
            "map's edge cuts off seems rarer than it is.",
        ),
        "change": ("Change in species", f"Change in {changed}, if each species {choices.reach}."),
    }


def _picture(
    cells: xr.DataArray, shown: Shown, overlay: Overlay, label: str, caption: str
) -> Picture:
    check_panels(shown, None, cells)
    labelled = cells.assign_attrs(long_name=label, units="")

    def draw(figure: Figure) -> None:
        draw_map(labelled, shown, overlay, figure=figure)
        if cells.name in ("richness", "richness_change"):
            colour_bar = figure.axes[-1]
            colour_bar.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))

    return Picture.of(draw, caption)
