"""Random cells of layers that vary in time or depth."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.messages import warn
from xsdm.common.seeds import derive
from xsdm.grid.lottery import Cells, draw_cells
from xsdm.grid.points import Points, cell_points, locate
from xsdm.grid.stack import Stack
from xsdm.grid.step_lottery import Order, draw_at_steps, share_out
from xsdm.grid.steps import Steps
from xsdm.grid.time_axes import on_one_time_axis
from xsdm.prepare.matching import Match, has_columns, match_for, match_steps, step_columns, stepped

_EVERY_STEP = -1


class Shares(NamedTuple):
    """What a draw follows: a step for each record."""

    stack: Stack
    axes: tuple[Steps, ...]
    step: Array


def step_shares(stack: Stack, records: Points | None, match: Match) -> Shares:
    """Those of the records on the grid; without records, every step once."""
    if records is None:
        stack = on_one_time_axis(stack)
        axes = tuple(Steps.of(stack.source, dim) for dim in stack.extra)
        return Shares(stack, axes, np.arange(math.prod(stack.extra.values())))
    rows, _ = locate(stack.grid, records)
    matched = match_steps(stack, records, match)
    matched.warn_of_faults("The background does not follow {} records")
    is_followed = (rows >= 0) & (matched.step >= 0)
    if not is_followed.any():
        raise ValueError("None of the records that match a step lies on the grid.")
    return Shares(stack, matched.axes, matched.step[is_followed])


def steps_or_all(stack: Stack, points: Points | None, match: Match) -> Array:
    """The step of each point, or -1 for all of them if the points state none."""
    if points is None or not has_columns(stack, points, match):
        return np.full(0 if points is None else len(points), _EVERY_STEP)
    return match_steps(stack, points, match_for(points, match), may_all_miss=True).step


def _draw(
    shares: Shares,
    size: int,
    seeds: Sequence[int],
    mask: xr.DataArray | None,
    bias: xr.DataArray | None = None,
    exclude: tuple[Array, Array, Array] | None = None,
) -> list[Cells]:
    stack = shares.stack
    for what, layer in ("mask", mask), ("bias", bias):
        if layer is not None:
            stack = with_layer_of_same_steps(stack, what, layer)
    orders = [
        Order(seed, share_out(size, shares.axes, shares.step, None, derive(seed, "shares")))
        for seed in seeds
    ]
    return draw_at_steps(
        stack,
        shares.axes,
        orders,
        has_mask=mask is not None,
        has_bias=bias is not None,
        exclude=exclude,
    )


def with_layer_of_same_steps(stack: Stack, what: str, layer: xr.DataArray) -> Stack:
    """A mask or the like may vary along the predictors' dimensions, but along no other."""
    joined = stack.with_layer(what, layer)
    others = {dim: size for dim, size in joined.extra.items() if dim not in stack.extra}
    if any(size > 1 for size in others.values()):
        raise ValueError(
            f"{what} varies along {', '.join(map(str, others))}, which the predictors do not. "
            "Choose one of its steps."
        )
    return joined.at(dict.fromkeys(others, 0))


def dated_background(
    shares: Shares,
    size: int,
    seeds: Sequence[int],
    *,
    mask: xr.DataArray | None,
    bias: xr.DataArray | None,
    exclude: tuple[Array, Array, Array] | None,
) -> gpd.GeoDataFrame:
    """What ``sample_background`` gives: a draw for each seed."""
    draws = _draw(shares, size, seeds, mask, bias, exclude)
    first = draws[0]
    if (
        n_repeated := pd.MultiIndex.from_arrays([first.rows, first.columns, first.step])
        .duplicated()
        .sum()
    ):
        warn(
            f"Some steps have fewer cells than their share of {size:,} background points, so "
            f"{n_repeated:,} points repeat a cell."
        )
    if len(first.rows) < size:
        warn(
            f"{size:,} background points were wanted, but some steps have no cell that qualifies: "
            f"took {len(first.rows):,}."
        )
    return cell_points(
        shares.stack.grid,
        np.concatenate([each.rows for each in draws]),
        np.concatenate([each.columns for each in draws]),
        replicate=np.repeat(np.arange(len(draws)), [len(each.rows) for each in draws]),
        **step_columns(shares.axes, np.concatenate([each.step for each in draws])),
    )


def draw_evenly(stack: Stack, size: int, seed: int, mask: xr.DataArray | None) -> Cells:
    """Valid cells in proportion to area, spread evenly over any steps."""
    stack = stepped(stack, None)
    if not stack.extra:
        return draw_cells(stack, size, [seed], mask=mask)[0]
    return _draw(step_shares(stack, None, None), size, [seed], mask)[0]


def fixed_sample(stack: Stack, size: int, mask: xr.DataArray | None) -> pd.DataFrame:
    """The layers at some valid cells, which are the same each time."""
    return pd.DataFrame(draw_evenly(stack, size, 0, mask).values)
