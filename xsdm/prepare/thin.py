"""Thinning records by cell, by distance or in environmental space."""

from __future__ import annotations

from collections.abc import Sequence

import geopandas as gpd
import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_positive, warn
from xsdm.common.seeds import RandomState, as_seed
from xsdm.grid.geodesy import chord
from xsdm.grid.grid import Grid
from xsdm.grid.points import Places, Points, as_points, locate, move_to_cells
from xsdm.grid.sampling import values_at
from xsdm.grid.stack import Stack, categorical_names, spatial_names
from xsdm.grid.steps import Steps
from xsdm.prepare.clean import group_codes, repeats
from xsdm.prepare.matching import Match, match_option, match_steps, stepped
from xsdm.scorers.jit import inline, kernel


@described(match_option)
def thin(
    env: xr.Dataset,
    points: Points,
    *,
    match: Match = None,
    distance_km: float | None = None,
    environment: Sequence[str] | None = None,
    bins: int = 10,
    snap: bool = False,
    by: str | None = None,
    random_state: RandomState = None,
) -> gpd.GeoDataFrame:
    """Keep one point per cell, or no two closer than a distance.

    Where the layers vary in time or depth, each step is thinned by itself.

    Parameters
    ----------
    env
        The predictors, whose grid gives the cells.
    points
        The records: a GeoDataFrame, or a table with coordinate columns.
    distance_km
        The least geodesic distance between points.
    environment
        Also keep only one point per cell of environmental space, in which each of these
        predictors is cut into ``bins`` equal parts.
    bins
        The number of those parts.
    snap
        Move the points to their cells' centres.
    by
        Thin separately within each value of this column, such as the species.
    random_state
        Earlier rows have priority, unless a seed is given to shuffle them.

    Returns
    -------
    geopandas.GeoDataFrame
        The kept rows, in the input's order and with its index. ``attrs["thinned"]`` counts what
        went.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))
    >>> import pandas as pd
    >>> records = pd.DataFrame({"lon": [17.1, 17.4, 19.1], "lat": [45.1, 45.1, 45.1]})
    >>> list(env.sdm.thin(records, distance_km=50).index)
    [0, 2]
    """
    check_positive("distance_km", distance_km)
    check_positive("bins", bins)
    grid = Grid.of(env)
    layers = _with_steps_of_records(env, match)
    records = as_points(points, grid.crs)
    rows, columns = locate(grid, records)
    groups = group_codes(records, by)
    kept = np.flatnonzero(rows >= 0)
    if len(kept) < len(records):
        warn(f"Left out {len(records) - len(kept):,} points that are not on the grid.")
    matched = match_steps(layers, records, match)
    matched.among(rows >= 0).warn_of_faults("Left out {} points")
    kept = kept[matched.step[kept] >= 0]
    rivals = groups + (groups.max(initial=0) + 2) * matched.step
    if random_state is not None:
        kept = np.random.default_rng(as_seed(random_state)).permutation(kept)
    if snap:
        records = move_to_cells(records, grid, rows, columns, kept)
    if distance_km is None:
        kept = kept[~repeats([rivals[kept], rows[kept], columns[kept]])]
    else:
        space = Places.of(records).require_crs("distance_km")[kept].in_space()
        kept = kept[_keep_apart(space, rivals[kept], chord(distance_km))]
    if environment is not None:
        classes = categorical_names(env)
        chosen = stepped(Stack.of(env, environment), match)
        step = match_steps(chosen, records.iloc[kept], match).step
        values = values_at(chosen, rows[kept], columns[kept], step)
        keys = [
            layer if name in classes else pd.cut(layer, bins, labels=False)
            for name, layer in values.items()
        ]
        kept = kept[~repeats([groups[kept], *keys])]
    thinned = records.iloc[np.sort(kept)].copy()
    rule = "one record per cell"
    if distance_km is not None:
        rule = f"records at least {distance_km:g} km apart"
    if layers.extra:
        rule += f" in each step of {' and '.join(map(str, layers.extra))}"
    if environment is not None:
        rule += f", and one per cell of environmental space ({bins} bins a predictor)"
    thinned.attrs["thinning"] = rule
    thinned.attrs["thinned"] = len(records) - len(kept)
    return thinned


def _with_steps_of_records(env: xr.Dataset, match: Match) -> Stack:
    """Records belong to no scenario, so unless it is named, an axis of labels parts none."""
    grid = Grid.of(env)
    if isinstance(env, xr.Dataset) and not spatial_names(env, grid):
        return Stack(env, grid, (), ())
    stack = stepped(Stack.of(env), match)
    labelled = [
        dim for dim in stack.extra if dim not in env.coords or Steps.of(env, dim).kind == "labels"
    ]
    return stack.at({dim: 0 for dim in labelled if dim not in (match or ())})


@inline
def _bucket(x: float, y: float, z: float, group: int, size: int) -> int:
    return (int(x) * 73856093 + int(y) * 19349663 + int(z) * 83492791 + group * 15485863) % size


@kernel
def _keep_apart(space: Array, groups: Array, reach: float) -> Array:
    """Greedily, with the kept points hashed into cubes twice the reach wide."""
    size = 2 * len(space) + 1
    # Each bucket is a linked list: its newest point, and for each point the one before it.
    newest = np.full(size, -1, np.int32)
    earlier = np.empty(len(space), np.int32)
    keep = np.ones(len(space), np.bool_)
    for i in range(len(space)):
        x = space[i, 0] / (2 * reach)
        y = space[i, 1] / (2 * reach)
        z = space[i, 2] / (2 * reach)
        for corner in range(8):
            other = newest[
                _bucket(
                    np.floor(x - 0.5) + (corner & 1),
                    np.floor(y - 0.5) + (corner >> 1 & 1),
                    np.floor(z - 0.5) + (corner >> 2),
                    groups[i],
                    size,
                )
            ]
            while other >= 0 and keep[i]:
                gap = 0.0
                for axis in range(3):
                    gap += (space[i, axis] - space[other, axis]) ** 2
                keep[i] = gap >= reach * reach or groups[other] != groups[i]
                other = earlier[other]
            if not keep[i]:
                break
        if keep[i]:
            own = _bucket(np.floor(x), np.floor(y), np.floor(z), groups[i], size)
            earlier[i] = newest[own]
            newest[own] = i
    return keep
