"""Where habitat lies as a whole, to follow it through time or scenarios."""

from __future__ import annotations

import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.parallel import compute
from xsdm.grid.blockwise import map_blocks
from xsdm.grid.geodesy import cell_areas
from xsdm.grid.grid import Grid
from xsdm.grid.stack import Block, Stack
from xsdm.project.area import Threshold, binary
from xsdm.scorers.tiles import is_valid

_PARTS = 4  # The weighted area, and the three components of its direction from the Earth's centre.
_EVENLY_SPREAD = 1e-9


def centre(layer: xr.DataArray, *, threshold: Threshold | None = None) -> xr.Dataset:
    """Measure the area of habitat and find its centre, at each step of a map.

    The centre is the mean of the cells' directions on the sphere, weighted by their area, so it is
    true across the antimeridian and at the poles. It need not itself be habitat.

    Parameters
    ----------
    layer
        The map.
    threshold
        As for ``binary``. Without one, each cell counts in proportion to its value.

    Returns
    -------
    Dataset
        ``area_km2``, ``longitude`` and ``latitude``, along any extra dimensions of the map. The
        centre is NaN where there is no habitat.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((20, 20), bounds=(170, -10, 190, 10), sea=0)
    >>> found = (env["elevation"].notnull() & (env["x"] > 176)).sdm.centre()
    >>> round(float(found["longitude"]))
    -177
    """
    sums = lazy_centre_sums(layer if threshold is None else binary(layer, threshold))
    if sums.chunks is not None:
        sums = sums.copy(data=compute([sums.data], "centre")[0])
    return centre_of_sums(sums)


def lazy_centre_sums(weights: xr.DataArray) -> xr.DataArray:
    """What ``centre_of_sums`` needs, along ``part`` and any extra dimensions, uncomputed."""
    Grid.of(weights).require_crs("the centre of habitat")
    stack = Stack.of(weights)
    blocks = map_blocks(stack, _block_sums, "centre", outputs=_PARTS, dtype=float, summary=True)
    coords = {dim: weights[dim].variable for dim in stack.extra if dim in weights.coords}
    return xr.DataArray(blocks.sum(axis=(-2, -1)), coords, ("part", *stack.extra))


def centre_of_sums(sums: xr.DataArray) -> xr.Dataset:
    area, x, y, z = sums
    ring = np.hypot(x, y)
    has_centre = np.hypot(ring, z) > _EVENLY_SPREAD * area
    longitude = np.degrees(np.arctan2(y, x))
    latitude = np.degrees(np.arctan2(z, ring))
    found = {
        "area_km2": (area, "km2"),
        "longitude": (xr.where(has_centre, longitude, np.nan), "degrees_east"),
        "latitude": (xr.where(has_centre, latitude, np.nan), "degrees_north"),
    }
    variables = {
        name: (area.dims, each.data, {"units": unit}) for name, (each, unit) in found.items()
    }
    return xr.Dataset(variables, area.coords)


def _block_sums(block: Block, out: Array) -> None:
    (values,) = block.layers
    grid = block.grid
    weights = np.where(is_valid(values), values, 0) * cell_areas(grid, block.rows, block.columns)
    if (weights < 0).any():
        raise ValueError("The map has negative values, which have no centre. Pass a threshold.")
    x = grid.x.centres(block.columns)
    y = grid.y.centres(block.rows)
    if grid.is_geographic:  # Then a direction is the product of a row's part and a column's.
        longitude = np.radians(x)
        latitude = np.radians(y)
        by_column = np.einsum("r,rc->c", np.cos(latitude), weights)
        height = np.sin(latitude) * weights.sum(axis=1)
    else:
        rows, columns = np.nonzero(weights)
        longitude, latitude = np.radians(grid.lonlat(x[columns], y[rows]))
        with np.errstate(invalid="ignore"):  # The corners of a world map lie off the globe.
            by_column = np.cos(latitude) * weights[rows, columns]
            height = np.sin(latitude) * weights[rows, columns]
        longitude = np.nan_to_num(longitude, posinf=0)
    parts = weights, by_column * np.cos(longitude), by_column * np.sin(longitude), height
    out[:, 0, 0] = [np.nansum(part) for part in parts]
