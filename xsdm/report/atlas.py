"""``Atlas``: every map that a report or a run shows of one model, still lazy."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import xarray as xr

from xsdm.common.messages import refusal
from xsdm.fitting.model import Model
from xsdm.grid.grid import Grid
from xsdm.io.scratch import spill, spill_with
from xsdm.project.area import binary
from xsdm.project.assess import assess
from xsdm.project.change import range_change
from xsdm.report.choices import Choices
from xsdm.report.lattice import Lattice, Window, predictor_stack, strided
from xsdm.report.maps import extra_dims
from xsdm.report.marks import Marks, recorded_steps
from xsdm.report.shown_steps import Shown, ordered_axis
from xsdm.report.site_marks import site_marks

WHOLE = "whole"
CLOSE_UP = "close-up"
_CLOSE_UP_SHARE = 0.2  # Of the grid. A smaller study area would be lost on the whole map.
_LATTICE_CELLS = 24_000  # Over all panels.
_LATTICE_CELLS_FOR_REFITS = 60_000
_FEWEST_LATTICE_CELLS = 12_000  # In one panel.


@dataclass(frozen=True)
class Atlas:
    """Compute its layers together, since one task gives all those of a chunk."""

    model: Model
    is_home: bool
    """Whether the present is that of the model's fit."""
    choices: Choices
    present: xr.Dataset
    """As from ``assess``; for a spatial model with a future, also the map of its ``potential``."""
    future: xr.Dataset | None
    study_area: xr.DataArray | None
    marks: list[Marks]
    views: dict[str, Window]
    lattices: dict[str, Lattice]
    future_lattices: dict[str, Lattice]
    """Both by view."""

    @classmethod
    def of(
        cls,
        model: Model,
        env: xr.Dataset,
        future: xr.Dataset | None = None,
        *,
        is_home: bool = True,
        choices: Choices | None = None,
        distance: bool = True,
    ) -> "Atlas":
        choices = choices or Choices()
        if future is None and choices.dispersal != Choices.dispersal:
            raise refusal(
                "Dispersal limits a change of range, but there is no future.",
                python="Pass future=, or leave out dispersal=.",
                command_line="Add --future, or leave out --dispersal.",
            )
        if choices.zones is not None or choices.borders is not None:
            Grid.of(env).require_crs("placing zones and borders")
        maps = assess(env, model.potential, future, distance=distance)
        present = maps.present
        if model.place is not None:
            potential = {} if future is None else {"potential": present[_output(model)]}
            present = assess(env, model, distance=distance).present.assign(potential)
        views: dict[str, Window] = {WHOLE: {}}
        if maps.study_area is not None and (window := _close_up(model, Grid.of(env))):
            views[CLOSE_UP] = window
        marks = site_marks(model, present) if choices.records else []
        atlas = cls(
            model, is_home, choices, present, maps.future, maps.study_area, marks, views, {}, {}
        )
        return atlas._with_lattices(env, future)

    def _with_lattices(self, env: xr.Dataset, future: xr.Dataset | None) -> "Atlas":
        total = _LATTICE_CELLS_FOR_REFITS if self.model.refits else _LATTICE_CELLS
        panels = self.shown.count + (0 if future is None else self.shown_change.count)
        count = max(total // panels, _FEWEST_LATTICE_CELLS)
        cells = {view: strided(Grid.of(env), count, own) for view, own in self.views.items()}

        def lattices(layers: xr.Dataset, shown: Shown) -> dict[str, Lattice]:
            stack = predictor_stack(self.model, layers)
            return {view: Lattice.of(stack, shown, own) for view, own in cells.items()}

        later = {} if future is None else lattices(future, self.shown_change)
        return replace(self, lattices=lattices(env, self.shown), future_lattices=later)

    def stored(self, folder: Path) -> "Atlas":
        """The same maps, scored once and then read back as often as needed."""
        present, lattices = _spilled(self.present, self.lattices, folder / "present")
        atlas = replace(self, present=present, lattices=lattices)
        if self.future is not None:
            future, lattices = _spilled(self.future, self.future_lattices, folder / "future")
            atlas = replace(atlas, future=future, future_lattices=lattices)
        if self.study_area is not None:
            area = spill(self.study_area.to_dataset(name="mask"), folder / "area")["mask"]
            atlas = replace(atlas, study_area=area)
        return atlas

    @property
    def prediction(self) -> xr.DataArray:
        return self.present[_output(self.model)]

    @cached_property
    def habitat(self) -> xr.DataArray | None:
        """None for counts."""
        if self.model.training.family.is_count:
            return None
        return binary(self.prediction, self.model.threshold)

    @property
    def before(self) -> xr.DataArray:
        """What the future is compared with."""
        return self.present.get("potential", self.prediction)

    @property
    def after(self) -> xr.DataArray | None:
        return None if self.future is None else self.future[_output(self.model)]

    @cached_property
    def change(self) -> xr.DataArray | None:
        if self.after is None:
            return None
        return change_map(self.model, self.before, self.after, self.choices.dispersal)

    def compared(self) -> tuple[xr.DataArray, xr.DataArray]:
        """The earlier map on the grid of the later; and that, where both have a value."""
        assert self.after is not None
        before = on_grid_of(self.after, self.before)
        return before, self.after.where(before.notnull())

    @property
    def scenario_dims(self) -> list[Hashable]:
        """Those along which range changes can agree or not; none, unless there are two such."""
        if self.after is None or self.habitat is None:
            return []
        return [
            dim
            for dim in extra_dims(self.after)
            if self.after.sizes[dim] > 1 and dim != "period" and not ordered_axis(self.after, dim)
        ]

    @cached_property
    def shown(self) -> Shown:
        return Shown.of(self.prediction, extra_dims(self.prediction), recorded_steps(self.marks))

    @cached_property
    def shown_change(self) -> Shown:
        return (
            Shown({}, {}) if self.change is None else Shown.of(self.change, extra_dims(self.change))
        )


def change_map(
    model: Model, before: xr.DataArray, after: xr.DataArray, dispersal: str | float = "unlimited"
) -> xr.DataArray:
    """Between two maps of ``model.potential``."""
    if not model.training.family.is_count:
        threshold = model.potential.threshold
        return range_change(before, after, threshold=threshold, dispersal=dispersal).map
    if dispersal != "unlimited":
        raise refusal(
            "A model of counts has no range to disperse from.",
            python="Leave out dispersal=.",
            command_line="Leave out --dispersal.",
        )
    change = after - on_grid_of(after, before)
    change.attrs = {"grid_mapping": "spatial_ref"}
    return change.rename("abundance_change")


def on_grid_of(after: xr.DataArray, before: xr.DataArray) -> xr.DataArray:
    """The earlier map with the very coordinates of the later, which may differ by rounding."""
    grid = Grid.of(after)
    shared = set(before.indexes) & set(after.indexes) - set(grid.dims)
    before = before.sel({dim: after[dim] for dim in shared})
    steps = {dim: before[dim].variable for dim in extra_dims(before) if dim in before.coords}
    return xr.DataArray(grid.align(before, "The current map"), steps | grid.coordinates(after))


def _output(model: Model) -> str:
    return model.training.family.output


def _spilled(
    layers: xr.Dataset, lattices: dict[str, Lattice], folder: Path
) -> tuple[xr.Dataset, dict[str, Lattice]]:
    lazy = {view: lattice.picked for view, lattice in lattices.items()}
    layers, picked = spill_with(layers, folder, lazy)
    return layers, {view: replace(each, picked=picked[view]) for view, each in lattices.items()}


def _close_up(model: Model, grid: Grid) -> Window:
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
