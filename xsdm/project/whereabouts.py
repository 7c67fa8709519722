"""Spatial models on rasters: where each cell lies, and whether this is the world of the fit."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from xsdm.arrays import Array
from xsdm.common.messages import listing
from xsdm.common.schema import is_text
from xsdm.fitting.model import Model
from xsdm.fitting.units import TrainedLayer, UnitCheck
from xsdm.grid.geodesy import positions, size_range
from xsdm.grid.grid import Grid
from xsdm.grid.points import Places
from xsdm.grid.stack import Block, Stack
from xsdm.models.placing import check_region, not_transferable
from xsdm.scorers.place import Place
from xsdm.sites.table import NONE

_NODE_KM = 10.0
_MOST_CELLS_PER_NODE = 32
_REGION_NODES = 65
_ROUNDING = 1e-3  # Of a predictor's range. Packing into integers changes less.
_FEWEST_WITNESSES = 20
_SHIFT = 0.02  # Of a predictor's range.
_STANDARD_ERRORS = 6


@dataclass(frozen=True)
class Positions:
    """Gives a block's cells their positions, as three layers."""

    grid: Grid
    """Without a CRS, if the model was fitted without one."""
    stride: int = 1
    """Reprojecting is slow, so only every so many cells are, and the rest lie between them."""

    @classmethod
    def of(cls, place: Place, grid: Grid) -> "Positions":
        grid = replace(grid, crs=place.crs and (grid.crs or place.crs))
        if grid.crs is None or grid.is_geographic:
            return cls(grid)
        cells = _NODE_KM / size_range(grid)[1].max()
        return cls(grid, int(np.clip(cells, 1, _MOST_CELLS_PER_NODE)))

    def __call__(self, block: Block) -> list[Array]:
        rows = np.arange(block.rows.start, block.rows.stop)
        columns = np.arange(block.columns.start, block.columns.stop)
        if self.stride == 1:
            return self.at(rows[:, None], columns)
        at_nodes = self.at(self._nodes(rows)[:, None], self._nodes(columns))
        *layers, radius = (
            self._between(self._between(each.T, columns).T, rows)
            for each in (*at_nodes, np.linalg.norm(at_nodes, axis=0))
        )
        # A straight line between nodes runs a little below the ground.
        lift = radius / np.sqrt(sum(layer * layer for layer in layers))
        layers = [layer * lift for layer in layers]
        # Near the rim of a world map, a node may lie off the globe.
        lost = np.nonzero(~np.isfinite(layers[0]))
        for layer, exact in zip(layers, self.at(rows[lost[0]], columns[lost[1]]), strict=True):
            layer[lost] = exact
        return layers

    def at(self, rows: Array, columns: Array) -> list[Array]:
        if self.grid.crs is None:
            x, y = self.grid.x.centres(columns), self.grid.y.centres(rows)
            return list(np.broadcast_arrays(x, y, 0.0))
        return list(np.moveaxis(positions(self.grid, rows, columns), -1, 0))

    def _nodes(self, cells: Array) -> Array:
        """Counted from the grid's corner, so that chunks change nothing."""
        return np.arange(cells[0] // self.stride, cells[-1] // self.stride + 2) * self.stride

    def _between(self, values: Array, cells: Array) -> Array:
        """From a row for each of the cells' nodes, a row for each cell."""
        node, beyond = np.divmod(cells, self.stride)
        node -= node[0]
        with np.errstate(invalid="ignore"):
            return values[node] + np.diff(values, axis=0)[node] * (beyond / self.stride)[:, None]


@dataclass(frozen=True)
class SameLayers:
    """Refuses a block whose values at the training sites are not those of the fit."""

    at_sites: UnitCheck
    is_exact: bool
    """Whether the cells are those of the fit. Others differ anyway, and only a shift counts."""

    def __call__(self, block: Block, found: Mapping[Hashable, Array]) -> None:
        sites, rows, columns = self.at_sites.witnesses
        rows = rows - block.rows.start
        columns = columns - block.columns.start
        height, width = block.stored[0].shape
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        for name, layer in self.at_sites.layers.items():
            values = found[name][rows[inside], columns[inside]]
            if not is_text(values) and self._has_changed(layer, sites[inside], values):
                raise not_transferable(f"{name!r} has other values here than it had in the fit")

    def _has_changed(self, layer: TrainedLayer, sites: Array, values: Array) -> bool:
        changes = (values - layer.values[sites]) / (layer.high - layer.low)
        changes = changes[np.abs(changes) < 1e6]  # The rest are missing.
        if self.is_exact:
            return bool((np.abs(changes) > _ROUNDING).any())
        if len(changes) < _FEWEST_WITNESSES:
            return False
        noise = _STANDARD_ERRORS * changes.std() / np.sqrt(len(changes))
        return bool(abs(changes.mean()) > max(_SHIFT, noise))


def check_same_world(model: Model, place: Place, stack: Stack) -> SameLayers:
    """Refuse scenarios and other regions, as far as that can be told without reading a cell.

    The stack holds the model's predictors, in order. The result checks their values.
    """
    matched = model.provenance.get("steps", {})
    if others := [dim for dim, size in stack.extra.items() if size > 1 and str(dim) not in matched]:
        raise not_transferable(f"these layers vary along {listing(others)}")
    cells = Positions.of(place, stack.grid)
    _check_grid(place, cells)
    is_exact = model.grid is not None and _has_same_cells(model.grid, stack.grid)
    places = _cell_centres(model) if is_exact else model.witnesses
    layers = _trained_layers(model, stack, with_classes=is_exact)
    if places is not None:
        places = places.to(cells.grid.crs)
    return SameLayers(UnitCheck.on(cells.grid, layers, places), is_exact)


def _check_grid(place: Place, cells: Positions) -> None:
    rows, columns = (np.linspace(0, size - 1, _REGION_NODES) for size in cells.grid.shape)
    nodes = np.stack(cells.at(rows[:, None], columns), axis=-1)
    with np.errstate(invalid="ignore"):
        diagonals = np.linalg.norm(nodes[1:, 1:] - nodes[:-1, :-1], axis=-1)
    check_region(place, nodes, "this grid", diagonals[np.isfinite(diagonals)].max(initial=0))


def _has_same_cells(fitted: Grid, grid: Grid) -> bool:
    """Whether one could be cut from the other."""
    axes = (fitted.x, grid.x), (fitted.y, grid.y)
    sizes = [abs(new.step / old.step) for old, new in axes]
    offsets = np.array([(new.first - old.first) / old.step for old, new in axes])
    is_aligned = np.allclose(offsets, offsets.round(), rtol=0, atol=0.02)
    return fitted.crs == grid.crs and is_aligned and np.allclose(sizes, 1)


def _cell_centres(model: Model) -> Places:
    """Of the cells that the values came from, which for a snapped record is not its own."""
    grid = model.grid
    assert grid is not None
    rows, columns = np.divmod(model.training.cell, grid.x.size)
    x = np.where(model.training.cell == NONE, np.nan, grid.x.centres(columns))
    return Places(x, grid.y.centres(rows), grid.crs)


def _trained_layers(
    model: Model, stack: Stack, *, with_classes: bool
) -> dict[Hashable, TrainedLayer]:
    """By the names that the layers have here."""
    known = dict(model.trained_layers)
    for column in model.training.categories if with_classes else ():
        name = model.schema.names[column]
        known[name] = TrainedLayer(name, None, model.training.X[:, column], 0.0, 1.0)
    names = zip(model.schema.names, stack.names, strict=True)
    # The sites took these from many steps, and no one step has all their values.
    varying = model.provenance.get("varying", ())
    return {
        layer: known[name] for name, layer in names if name in known and str(name) not in varying
    }
