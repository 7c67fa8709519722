"""Range change between two maps, and what drives the spread among scenarios."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from xsdm.arrays import Array
from xsdm.common.labelled import Map
from xsdm.common.messages import check_choice, check_positive, listing
from xsdm.common.schema import as_names
from xsdm.grid.blockwise import map_blocks
from xsdm.grid.geodesy import chord, outline, positions, size_range
from xsdm.grid.grid import Grid
from xsdm.grid.stack import Block, Stack
from xsdm.io.zones import ZoneSource
from xsdm.project.area import Threshold, binary, class_areas

CHANGE_CLASSES = ("unsuitable", "loss", "stable", "gain", "unknown")
CHANGE_EDGES = range(len(CHANGE_CLASSES) + 1)
_UNKNOWN = CHANGE_CLASSES.index("unknown")


@dataclass(frozen=True)
class RangeChange:
    """The result of ``range_change``.

    Attributes
    ----------
    map
        0 unsuitable or out of reach, 1 loss, 2 stable, 3 gain, and 4 unknown: today's habitat
        where the future has no value. Lazy if the inputs are.
    """

    map: Map

    @cached_property
    def areas(self) -> pd.DataFrame:
        """A row per scenario: km² of each kind of change, and ``change_percent``.

        ``current`` is the whole present range: ``loss``, ``stable`` and ``unknown``. ``future`` is
        ``stable`` and ``gain``. The percentage is gain less loss, over ``current``; it is NaN if
        that is empty.
        """
        return change_table(class_areas(self.map, CHANGE_EDGES))

    def zonal(self, zones: ZoneSource, *, by: Hashable) -> pd.DataFrame:
        """Measure the change within each zone, such as a reserve or a country.

        Parameters
        ----------
        zones, by
            Polygons, and the column that names them, as for ``DataArray.sdm.zonal``.

        Returns
        -------
        DataFrame
            The columns of ``areas``, with a row per zone and scenario.
        """
        from xsdm.project.change_summaries import change_by_zone

        return change_by_zone(self.map, zones, by)

    def protected(self, reserves: ZoneSource) -> pd.DataFrame:
        """Find the share of the range that lies in reserves, now and in each scenario.

        Parameters
        ----------
        reserves
            Polygons in any CRS, or a file of them. Where they overlap, the ground counts once.

        Returns
        -------
        DataFrame
            A row per scenario: the km² of the ``current`` range, of ``current_protected``, and
            that as ``current_percent``; the same three for ``future``; and ``unknown_protected``,
            today's protected habitat where the future has no value.
        """
        from xsdm.project.change_summaries import protected_change

        return protected_change(self.map, reserves)

    def agreement(self, dims: Iterable[Hashable] | None = None) -> xr.Dataset:
        """Map how far the scenarios agree on each kind of change.

        Parameters
        ----------
        dims
            The dimensions to compare along; by default all but ``species``, ``time`` and
            ``period``.

        Returns
        -------
        Dataset
            The share of the scenarios, from 0 to 1, with ``loss``, ``stable`` and ``gain`` in each
            cell, and that in which it is ``unknown``. Lazy if the map is.
        """
        from xsdm.project.change_summaries import scenario_agreement

        return scenario_agreement(self.map, dims)


def change_table(sums: xr.DataArray) -> pd.DataFrame:
    """The table of ``RangeChange.areas``, from the ``class_areas`` of its map."""
    _, loss, stable, gain, unknown, mapped = sums
    _refuse_empty(mapped <= unknown * (1 + 1e-12))
    current = loss + stable + unknown
    table = xr.Dataset(
        {
            "loss": loss,
            "stable": stable,
            "gain": gain,
            "current": current,
            "future": stable + gain,
            "change_percent": 100 * (gain - loss) / current.where(current > 0),
            "unknown": unknown,
        }
    )
    return pd.DataFrame((table if table.dims else table.expand_dims("scenario")).to_dataframe())


def _refuse_empty(is_empty: xr.DataArray) -> None:
    """``is_empty`` has the scenarios' dimensions."""
    if not is_empty.any():
        return
    which = "The future"
    if is_empty.ndim:
        flags = is_empty.to_series()
        which = f"Scenario {listing(flags.index[flags])}"
    raise ValueError(
        f"{which} is empty: it has no value at any cell of the current map. Check that its layers "
        "hold data, and cover the same area."
    )


def range_change(
    current: xr.DataArray,
    future: xr.DataArray,
    *,
    threshold: Threshold,
    dispersal: str | float = "unlimited",
) -> RangeChange:
    """Find where habitat is lost, kept and gained between two maps of suitability.

    Parameters
    ----------
    current
        Today's map.
    future
        A map on the same grid. It may have dimensions of scenarios.
    threshold
        As for ``binary``; usually ``model.threshold``.
    dispersal
        "unlimited"; "none", which allows no gain; or the km from the current range within which
        new habitat can be reached.

    Returns
    -------
    RangeChange
        The ``map`` of change, and its ``areas``.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((60, 80))
    >>> now = xsdm.datasets.virtual_species(env).suitability
    >>> warmer = env.assign(temperature=env["temperature"] + 2)
    >>> later = xsdm.datasets.virtual_species(warmer).suitability
    >>> bool(xsdm.range_change(now, later, threshold=0.5).areas["change_percent"].item() < 0)
    True
    """
    grid = Grid.of(future)
    for dim in set(current.indexes) & set(future.indexes) - set(grid.dims):
        current = current.sel({dim: future[dim]})
    stack = Stack.of(binary(future, threshold))
    stack = stack.with_layer("The current map", _computed_once(binary(current, threshold)))
    if isinstance(dispersal, str):
        check_choice("dispersal", dispersal, ("unlimited", "none"))
        reach = np.inf if dispersal == "unlimited" else 0.0
        halo = (0, 0)
    else:
        check_positive("dispersal", dispersal)
        reach = chord(dispersal)
        halo = _cells_within(grid, dispersal)
    codes = map_blocks(stack, partial(_classify, reach, halo), "range-change", halo=halo)
    result = stack.wrap(
        codes,
        "range_change",
        categorical=1,
        flag_values=list(range(len(CHANGE_CLASSES))),
        flag_meanings=" ".join(CHANGE_CLASSES),
    )
    result = result.assign_coords({d: current[d] for d in stack.extra if d in current.indexes})
    if not stack.is_lazy:
        _refuse_empty(~(result < _UNKNOWN).any(stack.grid.dims))
    return RangeChange(cast(Map, result))


def _computed_once(layer: xr.DataArray) -> xr.DataArray:
    """With tasks of its own. Dask would fuse it into each scenario's, and so repeat it in each."""
    return layer if layer.chunks is None else layer.copy(data=layer.data.blocks[:])


def _cells_within(grid: Grid, km: float) -> tuple[int, int]:
    """The most rows and columns that a distance can span."""
    grid.require_crs("dispersal in km")
    smallest, _ = size_range(grid)
    across, down = np.ceil(1.05 * km / np.maximum(smallest, 1e-9)) + 1
    widest = math.ceil(grid.x.size / 2) if grid.wraps else grid.x.size
    return int(min(down, grid.y.size)), int(min(across, widest))


def _classify(reach: float, halo: tuple[int, int], block: Block, out: Array) -> None:
    height, width = out.shape[1:]
    inner = slice(halo[0], halo[0] + height), slice(halo[1], halo[1] + width)
    future, current = (layer[inner] for layer in block.layers)
    is_new = (future == 1) & (current == 0)
    if reach == 0:
        is_new[:] = False
    elif reach < np.inf and is_new.any():
        top = block.rows.start
        left = block.columns.start
        rows, columns = outline(block.layers[1] == 1)
        sources = KDTree(positions(block.grid, rows + top - halo[0], columns + left - halo[1]))
        rows, columns = np.nonzero(is_new)
        cells = positions(block.grid, rows + top, columns + left)
        distances, _ = sources.query(cells, distance_upper_bound=reach)
        is_new[rows, columns] = np.isfinite(distances)
    out[0] = current * (1 + future)  # Unsuitable, loss or stable; NaN if either is.
    out[0][is_new] = CHANGE_CLASSES.index("gain")
    out[0][(current == 1) & np.isnan(future)] = _UNKNOWN


def variance_shares(maps: xr.DataArray, dims: Iterable[Hashable] | None = None) -> xr.Dataset:
    """For each cell, find the share of the variance among maps that each dimension explains.

    Parameters
    ----------
    maps
        Maps along dimensions such as climate model and pathway.
    dims
        The dimensions to compare along; by default all but x and y.

    Returns
    -------
    Dataset
        A layer per dimension (its main effect), ``interaction`` for the rest, and the total
        ``variance``. The shares are 0 where all the maps agree. Lazy if the maps are.
    """
    stack = Stack.of(maps)
    names = as_names(dims) or tuple(stack.extra)
    if not names:
        raise ValueError("The map has no dimension besides x and y to compare along.")
    for name in names:
        check_choice("dimension", name, stack.extra)
    bare = maps.drop_attrs(deep=False)
    # Deviations from one of the maps are exactly zero where all agree.
    values = bare - bare.isel(dict.fromkeys(names, 0), drop=True)
    variance = values.var(names, skipna=False)
    effects = {}
    for name in names:
        others = [other for other in names if other != name]
        effects[name] = values.mean(others, skipna=False).var([name], skipna=False)
    effects["interaction"] = (variance - sum(effects.values())).clip(min=0)
    divisor = variance.where(variance != 0, np.inf)
    shares = xr.Dataset({name: effect / divisor for name, effect in effects.items()})
    return shares.assign(variance=variance).assign_coords(stack.grid.coordinates(maps))
