"""What is kept of each species' maps, once they have been measured and let go."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.fitting.model import Model
from xsdm.grid.grid import Grid
from xsdm.prepare.masks import Buffer
from xsdm.project.change import CHANGE_CLASSES
from xsdm.report.atlas import WHOLE
from xsdm.report.findings import cautions, map_cautions
from xsdm.report.map_facts import Areas, MapFacts
from xsdm.report.maps import extra_dims


@dataclass(frozen=True)
class Figures:
    """Of the whole map, or of a study area. Along time or depth, they are means over the steps."""

    amount: float
    """As ``Areas.amount``."""
    change_percent: dict[str, float]
    """By scenario."""

    @classmethod
    def of(cls, areas: Areas, scenario_dims: list[Hashable]) -> "Figures":
        amount = float(areas.amount.where(areas.mapped > 0).mean())
        return cls(amount, {} if areas.change is None else _net(areas.change, scenario_dims))


@dataclass(frozen=True)
class SpeciesFacts:
    model: Model
    """The one that was mapped."""
    cautions: list[str]
    whole: Figures | None = None
    study_area: Figures | None = None

    @property
    def headline(self) -> Figures | None:
        return self.study_area or self.whole


@dataclass
class Tally:
    """Takes in one species at a time."""

    everywhere: bool = False
    """Whether a species' gains and losses count beyond its study area too."""
    species: dict[Hashable, SpeciesFacts] = field(default_factory=dict)
    net_gain: xr.DataArray | None = None
    """Under limited dispersal, a thumbnail of the species that each cell gains less those lost."""

    def add_unmapped(self, name: Hashable, model: Model) -> None:
        self.species[name] = SpeciesFacts(model, cautions(model))

    def add(self, name: Hashable, facts: MapFacts) -> None:
        atlas = facts.atlas
        dims = [] if atlas.change is None else extra_dims(atlas.change)
        dims = [dim for dim in dims if dim not in atlas.prediction.dims]
        self.species[name] = SpeciesFacts(
            atlas.model,
            cautions(atlas.model) + map_cautions(facts, None),
            Figures.of(facts.whole, dims),
            None if facts.study_area is None else Figures.of(facts.study_area, dims),
        )
        if atlas.choices.dispersal != "unlimited":
            own = _net_gain(facts.pictures[WHOLE]["change"])
            if not self.everywhere and atlas.model.study_area.buffer is not None:
                own = _within(own, atlas.model.study_area.buffer)
            self.net_gain = own if self.net_gain is None else self.net_gain + own


def _net(change: pd.DataFrame, scenario_dims: list[Hashable]) -> dict[str, float]:
    amounts = change[["current", "future", "unknown"]]
    if scenario_dims:
        sums = amounts.groupby(level=scenario_dims, sort=False).sum()
    else:
        sums = amounts.sum().to_frame("future").T
    net = sums["future"] + sums["unknown"] - sums["current"]
    percent = 100 * net / sums["current"].where(sums["current"] > 0)
    return {_label(key): value for key, value in percent.items()}


def _label(key: Hashable) -> str:
    return ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def _net_gain(codes: xr.DataArray) -> xr.DataArray:
    gain, loss, unknown = map(CHANGE_CLASSES.index, ("gain", "loss", "unknown"))
    net = (codes == gain).astype(np.float32) - (codes == loss)
    return net.where(codes < unknown).drop_attrs(deep=False)


def _within(small: xr.DataArray, buffer: Buffer) -> xr.DataArray:
    """0 beyond the buffer, where a cell has a value."""
    grid = Grid.of(small)
    inside = buffer.holds(grid, *np.indices(grid.shape))
    return small * xr.Variable(grid.dims, inside)
