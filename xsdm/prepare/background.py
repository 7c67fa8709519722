"""Background points: random cells, or the cells where other species were recorded."""

from __future__ import annotations

import math
from functools import partial
from itertools import product
from typing import cast

import dask.array as da
import geopandas as gpd
import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.labelled import Map
from xsdm.common.messages import check_choice, check_positive, warn
from xsdm.common.seeds import RandomState, as_seed, derive
from xsdm.grid.blockwise import map_blocks
from xsdm.grid.geodesy import positions
from xsdm.grid.lottery import draw_cells
from xsdm.grid.points import Places, Points, as_points, cell_numbers, cell_points, locate
from xsdm.grid.sampling import values_at
from xsdm.grid.stack import Block, Stack
from xsdm.prepare.dated_background import dated_background, step_shares, steps_or_all
from xsdm.prepare.matching import Match, match_option, match_steps, step_columns, stepped
from xsdm.scorers.radial import KernelSum
from xsdm.scorers.tiles import score_rows

_TILE = 64  # Cells along the side of a square that shares one search for records.


@described(match_option)
def sample_background(
    env: xr.Dataset,
    n: int,
    *,
    mask: xr.DataArray | None = None,
    bias: xr.DataArray | None = None,
    exclude: Points | None = None,
    replicates: int = 1,
    records: Points | None = None,
    match: Match = None,
    random_state: RandomState = None,
) -> gpd.GeoDataFrame:
    """Draw the centres of ``n`` distinct valid cells, in proportion to their area.

    A seed gives the same cells for any chunking, axis order or longitude convention. If fewer
    than ``n`` cells qualify, each comes once, with a warning.

    Where the layers vary in time or depth, each point also has a step, and comes from the cells
    that are valid then. A step with too few of them repeats its cells, to keep its share.

    Parameters
    ----------
    n
        The number of cells in each draw.
    mask
        Draw only where this is true; see ``background_mask``.
    bias
        Relative sampling effort, which multiplies the chance of each cell.
    exclude
        Points whose cells are never drawn; if they are dated, at their own steps.
    replicates
        Independent draws, numbered from 0 in the column ``replicate``.
    records
        The points follow the distribution of these over the steps, so that the growth of recording
        does not pass for a preference. Without them, all steps have equal shares.

    Returns
    -------
    geopandas.GeoDataFrame
        A point for each cell drawn, in the grid's CRS, and a column for each extra dimension.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))
    >>> len(env.sdm.sample_background(200, random_state=0))
    200
    """
    check_positive("n", n)
    check_positive("replicates", replicates)
    stack = stepped(Stack.of(env), match)
    seed = as_seed(random_state)
    taken = None if exclude is None or not len(exclude) else locate(stack.grid, exclude)
    # Excluding an earlier draw of the same seed would otherwise remove just the luckiest cells.
    n_excluded = None if taken is None else len(taken[0])
    seeds = [derive(seed, "background", k, n_excluded) for k in range(replicates)]
    if stack.extra:
        shares = step_shares(stack, records, match)
        never = None if taken is None else (*taken, steps_or_all(stack, exclude, match))
        return dated_background(shares, int(n), seeds, mask=mask, bias=bias, exclude=never)
    draws = draw_cells(stack, int(n), seeds, mask=mask, bias=bias, exclude=taken)
    found = len(draws[0].rows)
    if found < n:
        warn(
            f"{n:,} background points were wanted, but only {found:,} cells qualify: "
            "took each once."
        )
    rows = np.concatenate([cells.rows for cells in draws])
    columns = np.concatenate([cells.columns for cells in draws])
    return cell_points(stack.grid, rows, columns, replicate=np.arange(replicates).repeat(found))


@described(match_option)
def target_group_background(
    env: xr.Dataset,
    records: Points,
    *,
    exclude: Points | None = None,
    per: str = "cell",
    match: Match = None,
) -> gpd.GeoDataFrame:
    """Background that shares the presences' sampling bias: where similar species were recorded.

    Parameters
    ----------
    records
        Records of the target group. Those without predictor values are left out, with a warning.
    exclude
        Points whose cells are left out, usually the presences of the species to model.
    per
        "cell" gives the centre of each occupied cell once, or once for each of its steps. "record"
        keeps every record as it is.

    Returns
    -------
    geopandas.GeoDataFrame
        The background points, for ``fit(background=...)``.
    """
    check_choice("value of per", per, ("cell", "record"))
    stack = stepped(Stack.of(env), match)
    points = as_points(records, stack.grid.crs)
    rows, columns = locate(stack.grid, points)
    matched = match_steps(stack, points, match)
    matched.warn_of_faults("Left out {} target-group records")
    values = pd.DataFrame(values_at(stack, rows, columns, matched.step))
    usable = values.notna().all(axis=1).to_numpy(copy=True)
    if lost := int((~usable & (matched.step >= 0)).sum()):
        warn(f"Left out {lost:,} target-group records off the grid or on missing cells.")
    n_cells = math.prod(stack.grid.shape)
    cells = rows * stack.grid.x.size + columns
    visits = matched.step * n_cells + cells
    if exclude is not None and len(exclude):
        taken = cell_numbers(stack.grid, exclude)
        when = steps_or_all(stack, exclude, match)
        usable &= ~np.isin(cells, taken[when < 0])
        usable &= ~np.isin(visits, (when * n_cells + taken)[taken >= 0])
    if not usable.any():
        raise ValueError("No target-group record is left. Pass the records of other species too.")
    if per == "record":
        return points[usable].copy()
    step, cells = np.divmod(pd.unique(visits[usable]), n_cells)
    labels = step_columns(matched.axes, step)
    return cell_points(stack.grid, *np.divmod(cells, stack.grid.x.size), **labels)


@described()
def sampling_effort(env: xr.Dataset, records: Points, *, bandwidth_km: float) -> Map:
    """A smooth density of records, for ``sample_background(bias=...)``; lazy if ``env`` is.

    Parameters
    ----------
    records
        Records that show where people looked, such as those of all similar species.
    bandwidth_km
        The standard deviation of the Gaussian bump around each record.

    Returns
    -------
    xarray.DataArray
        ``effort``: the sum of the bumps at each valid cell.
    """
    check_positive("bandwidth_km", bandwidth_km)
    stack = Stack.of(env)
    stack.grid.require_crs("bandwidth_km")
    places = Places.of(records).on(stack.grid)
    rows, _ = locate(stack.grid, records)
    space = places[rows >= 0].in_space()
    # Records within an eighth of the bandwidth act as one, which bounds the work per cell.
    _, group, counts = np.unique(
        np.floor(space * 8 / bandwidth_km), axis=0, return_inverse=True, return_counts=True
    )
    centres = np.column_stack([np.bincount(group.ravel(), axis) / counts for axis in space.T])
    scale = np.sqrt(2) * bandwidth_km
    job = partial(_effort, centres / scale, counts.astype(float), scale)
    return cast(Map, stack.wrap(map_blocks(stack, job, "effort"), "effort"))


def static_effort(stack: Stack, records: Points, bandwidth_km: float) -> xr.DataArray:
    """``sampling_effort`` once for all the steps, whose valid cells may differ."""
    grid = stack.grid
    cells = da.zeros(grid.shape, chunks=tuple(stack.chunks[dim] for dim in grid.dims))
    blank = xr.Dataset({"blank": (grid.dims, cells)}, grid.coordinates(stack.source))
    return sampling_effort(
        blank if stack.is_lazy else blank.compute(), records, bandwidth_km=bandwidth_km
    )


def _effort(centres: Array, counts: Array, scale: float, block: Block, out: Array) -> None:
    valid = block.valid()
    tree = KDTree(centres)
    height, width = valid.shape
    out[:] = np.nan
    for top, left in product(range(0, height, _TILE), range(0, width, _TILE)):
        rows, columns = np.nonzero(valid[top : top + _TILE, left : left + _TILE])
        if not len(rows):
            continue
        rows = rows + top
        columns = columns + left
        cells = positions(block.grid, rows + block.rows.start, columns + block.columns.start)
        cells /= scale
        origin = cells[0]
        # Further off, a bump is below 1e-10.
        reach = np.linalg.norm(cells - origin, axis=1).max() + 5
        near = np.sort(np.array(tree.query_ball_point(origin, reach), np.intp))
        bumps = KernelSum(centres[near] - origin, counts[near], 0.0)
        density = score_rows(bumps, cells - origin)[:, 0]
        out[0, rows, columns] = np.round(density, 6)
