"""Refusing a predictor that comes in other units than it was trained in."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from xsdm.arrays import Array
from xsdm.common.messages import warn
from xsdm.common.schema import is_text
from xsdm.common.units import (
    FEWEST_CELLS,
    could_be_kelvin,
    degrees_for_tenths,
    impossible_temperature,
    is_temperature,
    other_units,
    paired_mismatch,
    same_unit,
    units_conflict,
)
from xsdm.grid.grid import Grid
from xsdm.grid.points import Places
from xsdm.grid.stack import Block
from xsdm.scorers.tiles import is_valid

_PROBES = 257
_MOST_WITNESSES = 20_000
_CONVERSIONS = {
    **{f"{factor:g} times": (1 / factor, 0.0) for factor in (10, 100, 1000, 0.1, 0.01, 0.001)},
    "273 above": (1, -273.15),
    "273 below": (1, 273.15),
    "2,731 above": (1, -2731.5),
    "2,731 below": (1, 2731.5),
    "10 times, and 2,731 above,": (0.1, -273.15),
    "a tenth of, and 273 below,": (10, 2731.5),
}


@dataclass(frozen=True)
class TrainedLayer:
    """What a model knows of one numeric predictor."""

    name: Hashable
    unit: str | None
    values: Array
    """At the training sites."""
    low: float
    high: float
    has_steps: bool = False
    """Then a cell's training value is that of one date or depth, and says little of another."""

    def compare_unit(self, unit: object) -> None:
        """Refuse a stated unit that is certainly another, and warn of one that may be."""
        if same_unit(self.name, self.unit, unit):
            return
        cause = (
            f"Predictor {self.name!r} is in units of {unit!r}, but was trained in {self.unit!r}."
        )
        if units_conflict(self.name, self.unit, unit):
            raise other_units(cause)
        warn(cause)

    def compare_cells(self, sites: Array, found: Array) -> None:
        """Compare the values at some training sites with those ``found`` at their cells now."""
        trained = self.values[sites]
        if is_text(found) or np.array_equal(trained, found):
            return
        # Where a predictor hardly varies, as rain in a desert, a real change can be tenfold.
        is_telling = np.ptp(trained) > (self.high - self.low) / 10
        if is_telling and (how := paired_mismatch(trained, found)):
            raise other_units(
                f"Predictor {self.name!r} is in other units than in training: compared with the "
                f"training values at the same cells, its values {how}."
            )

    def compare_range(self, values: Array, *, is_whole: bool) -> None:
        """Look for values outside the training range that a usual conversion would bring in.

        Part of a map may simply be another climate, so that gives only a warning.
        """
        if is_text(values):
            return
        probes = values.flat[:: values.size // _PROBES | 1]
        probes = probes[is_valid(probes)]
        span = self.high - self.low
        middle = (self.low + self.high) / 2
        outside = np.abs(probes - middle) > 0.6 * span
        if not len(probes):
            return
        trained = f"ran from {self.low:.4g} to {self.high:.4g}"
        if is_temperature(self.name, self.unit) and (
            (outside.mean() > 0.6 and impossible_temperature(self.values, probes))
            or (is_whole and not self.has_steps and degrees_for_tenths(self.values, probes))
        ):
            raise other_units(
                f"Predictor {self.name!r} is in other units than in training: it {trained}, and "
                f"is now about {np.median(probes):.4g}."
            )
        if outside.mean() < 0.6:
            return
        for description, (scale, offset) in _CONVERSIONS.items():
            converted = probes * scale + offset
            fits = np.mean(np.abs(converted - middle) < 0.75 * span) > 0.9
            # Any values shrink to about 0, which may lie just beyond a signed predictor's range.
            fits &= self.low <= np.median(converted) <= self.high
            if offset:  # Rain or heights may well differ by 273 between two places.
                absolute = np.maximum(converted, probes * scale)
                fits &= could_be_kelvin(absolute * 273.15 / abs(offset), self.unit)
            # One step may well be a tenth of the others, as a dry day is, but hardly ten times all.
            is_telling = not self.has_steps or scale < 1 or offset != 0
            if (
                fits
                and is_telling
                and len(probes) >= FEWEST_CELLS
                and np.ptp(converted) > span / 20
            ):
                cause = (
                    f"Predictor {self.name!r} may be in other units than in training: its values "
                    f"are about {description} those, which {trained}."
                )
                if is_whole and outside.mean() > 0.8:
                    raise other_units(cause)
                warn(cause)
                return


def trained_layers(
    columns: Mapping[Hashable, Array], units: Mapping[str, str], varying: Collection[str] = ()
) -> dict[Hashable, TrainedLayer]:
    """Those of the training columns that vary."""
    layers = {
        name: TrainedLayer(
            name,
            units.get(str(name)),
            column,
            np.nanmin(column),
            np.nanmax(column),
            str(name) in varying,
        )
        for name, column in columns.items()
    }
    return {name: layer for name, layer in layers.items() if layer.low < layer.high}


@dataclass(frozen=True)
class UnitCheck:
    """One model's check of the blocks of one grid."""

    layers: Mapping[Hashable, TrainedLayer]
    """By the names that the grid's layers have."""
    witnesses: Array
    """A column for each training site that lies on the grid: its number, row and column."""

    @classmethod
    def on(
        cls, grid: Grid, layers: Mapping[Hashable, TrainedLayer], places: Places | None
    ) -> "UnitCheck":
        if places is None or (places.crs is None) != (grid.crs is None):
            return cls(layers, np.empty((3, 0), np.intp))
        sites = np.flatnonzero(np.isfinite(places.x + places.y))
        sites = sites[:: len(sites) // _MOST_WITNESSES + 1]
        located = places[sites].to(grid.crs)
        rows, columns = grid.locate(located.x, located.y)
        return cls(layers, np.array([sites, rows, columns])[:, rows >= 0])

    def __call__(self, block: Block, found: Mapping[Hashable, Array]) -> None:
        """Compare a block with the training sites in it; on another region, with their range."""
        is_elsewhere = self.witnesses.shape[1] < FEWEST_CELLS
        is_whole = block.stored[0].shape == block.grid.shape
        for name, layer in self.layers.items():
            if is_elsewhere or layer.has_steps:
                layer.compare_range(found[name], is_whole=is_whole)
        if is_elsewhere:
            return
        _, rows, columns = self.witnesses
        in_rows = (rows >= block.rows.start) & (rows < block.rows.stop)
        in_columns = (columns >= block.columns.start) & (columns < block.columns.stop)
        inside = self.witnesses[:, in_rows & in_columns]
        sites, rows, columns = inside[:, :: inside.shape[1] // _PROBES + 1]
        if len(sites) >= FEWEST_CELLS:
            cells = rows - block.rows.start, columns - block.columns.start
            for name, layer in self.layers.items():
                if not layer.has_steps:
                    layer.compare_cells(sites, found[name][cells])
