"""``sample``: the layers at points, each at its own step."""

from __future__ import annotations

import geopandas as gpd
import xarray as xr

from xsdm.common.docstrings import described
from xsdm.grid.grid import Raster
from xsdm.grid.points import Points, as_points, locate
from xsdm.grid.sampling import values_at
from xsdm.grid.stack import Stack
from xsdm.prepare.matching import Match, match_option, match_steps, stepped


@described(match_option)
def sample(raster: Raster, points: Points, *, match: Match = None) -> gpd.GeoDataFrame:
    """Read the predictors at points; where they vary in time or depth, those that each point met.

    Only the chunks that hold points are read.

    Parameters
    ----------
    raster
        The predictors, or a map.
    points
        A GeoDataFrame in any CRS, or a table with lon/lat or x/y columns.

    Returns
    -------
    GeoDataFrame
        The same rows in the same order, plus a column per layer. It is NaN off the grid; and for
        a point that matches no step, which a warning counts. A point on a cell's edge takes the
        cell to its east or south. A column that has a layer's name is replaced.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))
    >>> records = xsdm.datasets.virtual_species(env).presences(50, random_state=0)
    >>> list(env[["temperature", "rainfall"]].sdm.sample(records))
    ['species', 'geometry', 'temperature', 'rainfall']
    """
    if isinstance(raster, xr.DataArray) and raster.name is None:
        raster = raster.rename("value")
    stack = stepped(Stack.of(raster), match)
    rows, columns = locate(stack.grid, points)
    matched = match_steps(stack, points, match)
    matched.warn_of_faults("{} points have no values")
    sampled = as_points(points, stack.grid.crs).copy()
    for name, column in values_at(stack, rows, columns, matched.step).items():
        sampled[name] = column
    if stack.extra:  # So that a fit to this table does not take them for predictors.
        sampled.attrs["step_columns"] = list(map(str, stack.extra))
    return sampled
