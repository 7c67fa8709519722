"""Areas and means within polygons, and the share of habitat that reserves hold."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
import shapely
import xarray as xr

from xsdm.common.docstrings import described
from xsdm.common.messages import warn
from xsdm.evaluation.thresholds import check_threshold
from xsdm.grid.grid import Grid
from xsdm.grid.outlines import Outlines
from xsdm.grid.placing import placed
from xsdm.grid.stack import Stack
from xsdm.io.zones import Zones, ZoneSource, read_zones
from xsdm.project.area import Threshold, binary

Limits = Sequence[tuple[float, float]]
"""For each class, its lowest value and the lowest above it."""


def zonal(
    layer: xr.DataArray, zones: ZoneSource, *, by: Hashable, threshold: Threshold | None = None
) -> xr.Dataset:
    """Measure a map within each zone, such as a reserve or a country.

    A cell counts by the true area of its part inside the zone. Only the chunks that zones meet
    are read, one at a time.

    Parameters
    ----------
    layer
        The map. It may have dimensions of scenarios, species or time.
    zones
        Polygons in any CRS: a GeoDataFrame, or a file that GeoPandas reads. They may overlap.
        Invalid ones are repaired, and a warning counts them.
    by
        The column that names the zones. Rows with one name form one zone.
    threshold
        As for ``binary``; usually ``model.threshold``. A boolean layer needs none.

    Returns
    -------
    Dataset
        Along ``zone`` and the map's extra dimensions: ``area_km2`` where the map has values, their
        ``mean`` weighted by area, and with a threshold ``habitat_km2`` at or above it. A zone
        without any value has areas of 0, and NaN as its mean.

    Examples
    --------
    >>> import geopandas, shapely
    >>> env = xsdm.datasets.virtual_landscape((60, 80), bounds=(0, 0, 1, 1), sea=0)
    >>> shapes = [shapely.box(0, 0, 0.5, 1), shapely.box(0.7, 0.7, 0.71, 0.71)]
    >>> parks = geopandas.GeoDataFrame({"name": ["West", "Pond"]}, geometry=shapes, crs=4326)
    >>> env["elevation"].sdm.zonal(parks, by="name")["area_km2"].values.round(1).tolist()
    [6154.2, 1.2]
    """
    stack, limits = _with_habitat(layer, threshold)
    area, total, *habitat = zone_sums(stack, named_zones(zones, by), limits)
    result = xr.Dataset({"area_km2": _in_km2(area), "mean": total / area.where(area > 0)})
    return result.assign(habitat_km2=_in_km2(habitat[0])) if habitat else result


@described(zonal)
def protected(
    layer: xr.DataArray, reserves: ZoneSource, *, threshold: Threshold | None = None
) -> xr.Dataset:
    """Find the share of the habitat that lies in reserves. Where they overlap, it counts once.

    Parameters
    ----------
    reserves
        Polygons, as the ``zones`` of ``zonal``. They need no names.

    Returns
    -------
    Dataset
        Along the map's extra dimensions: ``habitat_km2`` on the whole map, ``protected_km2``, and
        ``protected_percent``, which is NaN where there is no habitat.
    """
    stack, limits = _with_habitat(layer, threshold)
    if not limits:
        raise ValueError("Say what counts as habitat, as in threshold=model.threshold.")
    inside, everywhere = reserve_sums(stack, reserves, limits)
    return xr.Dataset(
        {
            "habitat_km2": _in_km2(everywhere[0]),
            "protected_km2": _in_km2(inside[0]),
            "protected_percent": percent(inside[0], everywhere[0]),
        }
    )


def percent(part: xr.DataArray, whole: xr.DataArray) -> xr.DataArray:
    return (100 * part / whole.where(whole > 0)).clip(max=100)  # Rounding can exceed it.


def named_zones(zones: ZoneSource | Zones, by: Hashable) -> Zones:
    if by is None:
        raise ValueError("by must be the column that names the zones, not None.")
    return read_zones(zones, by)


def zone_sums(stack: Stack, zones: Zones, limits: Limits) -> xr.DataArray:
    """The sums of ``Outlines.sums`` along the first dimension, then ``zone`` and the extra ones."""
    polygons, owners = placed(zones.polygons, zones.owners, zones.crs, stack.grid)
    outlines = Outlines.of(polygons, owners, stack.grid)
    _check_any_met(outlines, stack.grid)
    return _labelled_sums(stack, outlines, len(zones.names), limits).assign_coords(zone=zones.names)


def reserve_sums(
    stack: Stack, reserves: ZoneSource | Zones, limits: Limits
) -> tuple[xr.DataArray, xr.DataArray]:
    """The km² of each class within any reserve, and on the whole map, from one pass."""
    grid = stack.grid
    union = read_zones(reserves, None).as_one()
    polygons, owners = placed(union.polygons, union.owners, union.crs, grid)
    frame = shapely.box(grid.x.low, grid.y.low, grid.x.low + grid.x.span, grid.y.low + grid.y.span)
    outlines = Outlines.of(np.append(polygons, frame), np.append(owners, 1), grid)
    _check_any_met(outlines, grid, own=1)
    classes = _labelled_sums(stack, outlines, 2, limits)[2:]
    return classes.isel(zone=0), classes.isel(zone=1)


def _check_any_met(outlines: Outlines, grid: Grid, own: int = 0) -> None:
    """``own`` counts the polygons that are not the user's."""
    if len(outlines.owners) == own:
        warn(
            f"No zone lies on the map ({grid}), so their areas are all 0. Check their CRS, and "
            "the order of x and y."
        )


def _labelled_sums(stack: Stack, outlines: Outlines, zones: int, limits: Limits) -> xr.DataArray:
    if "zone" in stack.extra:
        raise ValueError("The map already has a dimension 'zone'. Rename it.")
    sums = outlines.sums(stack, zones, np.array(limits, float).reshape(-1, 2))
    coords = {
        name: coordinate.variable.compute()
        for name, coordinate in stack.source.coords.items()
        if coordinate.dims and set(coordinate.dims) <= set(stack.extra)
    }
    return xr.DataArray(sums, coords, (*stack.extra, "zone", "sum")).transpose("sum", "zone", ...)


def _with_habitat(layer: xr.DataArray, threshold: Threshold | None) -> tuple[Stack, Limits]:
    """The layers to read, and the limits of habitat in the last of them."""
    if layer.dtype.kind in "OUST":
        raise ValueError('The map holds text. Measure one class, as in (layer == "forest").')
    stack = Stack.of(layer)
    if threshold is None:
        return stack, [(1, np.inf)] if layer.dtype == bool else []
    if isinstance(threshold, xr.DataArray) and set(stack.grid.dims) <= set(threshold.dims):
        stack.grid.align(threshold, "The threshold")  # Refuses another grid.
    if np.ndim(threshold):
        return stack.with_layer("The habitat", binary(layer, threshold)), [(1, np.inf)]
    return stack, [(check_threshold(float(threshold)), np.inf)]


def _in_km2(area: xr.DataArray) -> xr.DataArray:
    return area.assign_attrs(units="km2")
