"""From fetched files to one lazy Dataset: their check, the cut to a region, and the scenarios."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple, cast

import dask.array as da
import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.labelled import Predictors
from xsdm.common.messages import check_choice
from xsdm.common.schema import as_names
from xsdm.grid.grid import Grid
from xsdm.io.gdal_file import GdalFile
from xsdm.io.gdal_mount import Neighbourhood
from xsdm.io.locations import Location
from xsdm.io.predictors import open_predictors
from xsdm.io.raster_files import gdal_layers
from xsdm.providers.credits import Credit
from xsdm.providers.regions import Box, column_runs
from xsdm.providers.variables import flaw, quantity

Layers = dict[str, xr.DataArray]
Labels = str | Iterable[str] | None

_SAMPLE_SIDE = 200


class Scenario(NamedTuple):
    gcm: str
    ssp: str
    period: str


class Band(NamedTuple):
    """A layer of a cached file, and its values at cells from all over it."""

    path: Path
    layer: xr.DataArray
    sample: Array
    description: str
    nodata: float | None

    @property
    def is_empty(self) -> bool:
        # The sample may miss a small island.
        return not (np.isfinite(self.sample).any() or self.layer.notnull().any())


def open_bands(path: Path) -> list[Band]:
    location = Location.of(path)
    try:
        layers = [layer.build(None) for layer in gdal_layers(location, "auto")]
        with GdalFile(Neighbourhood(location)).open() as raster:
            file = raster.dataset
            shape = file.count, *(min(side, _SAMPLE_SIDE) for side in file.shape)
            stored = file.read(out_shape=shape, masked=True).astype(float).filled(np.nan)
            stored[np.abs(stored) > 1e30] = np.nan  # A fill value that is not declared.
            return [
                Band(path, layer, stored[k] * file.scales[k] + file.offsets[k], text or "", nodata)
                for k, (layer, text, nodata) in enumerate(
                    zip(layers, file.descriptions, file.nodatavals, strict=True)
                )
            ]
    except OSError:
        path.unlink(missing_ok=True)
        raise


def rejected(bands: Iterable[Band], cause: str) -> ValueError:
    """Takes their files out of the cache, so that the next call can get mended ones."""
    paths = sorted({band.path for band in bands})
    for path in paths:
        path.unlink(missing_ok=True)
    others = " and its companions" if len(paths) > 1 else ""
    return ValueError(
        f"The download of {paths[0].name}{others} is unusable, and was not kept: {cause}. Try "
        "again later, or choose another resolution, scenario or provider."
    )


def checked(bands: Mapping[str, Band]) -> Layers:
    """The layers, unless one is empty, out of range or in another's place."""
    for name, band in bands.items():
        if band.is_empty:
            raise rejected([band], f"{name} has no value")
    if len({band.layer.shape for band in bands.values()}) > 1:
        raise rejected(bands.values(), "the layers differ in size")
    if cause := flaw({name: band.sample for name, band in bands.items()}):
        raise rejected(bands.values(), cause)
    return {name: band.layer for name, band in bands.items()}


def on_grid(values: da.Array, grid: Grid) -> xr.DataArray:
    return xr.DataArray(values, xr.Coordinates(grid.coordinates()), grid.dims)


def part_of(grid: Grid, rows: range, columns: range) -> Grid:
    x = replace(grid.x, first=grid.x.first + grid.x.step * columns.start, size=len(columns))
    y = replace(grid.y, first=grid.y.first + grid.y.step * rows.start, size=len(rows))
    return replace(grid, x=x, y=y)


def cropped(layer: xr.DataArray, box: Box | None) -> xr.DataArray:
    if box is None:
        return layer
    grid = Grid.of(layer)
    rows, columns = box.cells(grid)
    parts = [layer.data[rows.start : rows.stop, run] for run in column_runs(columns, grid.x.size)]
    return on_grid(da.concatenate(parts, axis=1), part_of(grid, rows, columns))


def scenario_axes(offered: Mapping[str, Collection[str]], *asked: Labels) -> dict[str, list[str]]:
    """The labels along ``gcm``, ``ssp`` and ``period``; nothing for the present."""
    if all(labels is None for labels in asked):
        return {}
    axes = {}
    for dim, labels in zip(Scenario._fields, asked, strict=True):
        axes[dim] = list(dict.fromkeys(map(str, as_names(() if labels is None else labels))))
        if not axes[dim]:
            raise ValueError(f"A future needs a gcm, an ssp and a period, and has no {dim}.")
        for label in axes[dim]:
            check_choice(dim, label, offered[dim])
    return axes


def as_predictors(
    fetch: Callable[[Scenario | None], Layers], axes: dict[str, list[str]], credit: Credit
) -> Predictors:
    """The present, or each scenario along the axes."""
    scenarios = [Scenario(*labels) for labels in product(*axes.values())] if axes else [None]
    parts = [open_predictors(dict(fetch(scenario))) for scenario in scenarios]
    env = parts[0].copy()
    grid = Grid.of(env)
    for name in list(env.data_vars):
        if axes:
            planes = [grid.align(part[name], "A scenario").data for part in parts]
            values = da.stack(planes).reshape(*map(len, axes.values()), *grid.shape)
            env[name] = (*axes, *grid.dims), values, env[name].attrs
        env[name].attrs |= {"units": quantity(str(name)).units, **credit.attrs}
    return cast(Predictors, env.assign_coords(axes).assign_attrs(credit.attrs))
