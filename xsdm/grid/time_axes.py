"""Daily, monthly and yearly layers on one axis of time: that of the finest."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.messages import refusal
from xsdm.grid.calendars import Spans, are_dates
from xsdm.grid.stack import Stack
from xsdm.grid.steps import Steps

_CALENDAR_NAMES = ("year", "years", "month", "months", "season", "dayofyear", "day_of_year", "doy")
_NO_FINER = 0.9  # Months and years differ a little in length.


def steps_within(fine: Steps, coarse: Steps) -> Array:
    """For each fine step, the coarse one that holds its middle; negative if none does."""
    middle = fine.middle + fine.origin
    return coarse.find_dates(Spans(middle, middle))


def can_follow(fine: Steps, coarse: Steps) -> bool:
    """Whether each of the fine steps says which coarse one goes with it."""
    is_dated = fine.kind in ("dates", "years") and coarse.takes_dates
    return is_dated and coarse.length > _NO_FINER * fine.length


def repeated(variable: xr.Variable, dim: Hashable, positions: Array) -> xr.Variable:
    """The steps at these positions, and NaN where a position is negative."""
    taken = variable.isel({dim: np.maximum(positions, 0)})
    if (positions >= 0).all():
        return taken
    if taken.dtype.kind in "biu":
        taken = taken.astype(np.promote_types(taken.dtype, np.float32))
    gapped = taken.where(xr.Variable((dim,), positions >= 0))
    return xr.Variable(gapped.dims, gapped.data, variable.attrs)


def no_shared_steps(what: str, dim: Hashable, first: Steps, second: Steps) -> Exception:
    return refusal(
        f"{what} have different steps along {dim!r}: {first}, and {second}.",
        python=f"Open them apart, and choose the same steps with .sel({dim}=...).",
        command_line=f"Give files that hold one {dim} each, or the same steps.",
    )


def on_one_time_axis(stack: Stack) -> Stack:
    """Beside an axis of dates, a day takes its own ``year`` or ``month``, and not each in turn."""
    source = stack.source
    dims = [dim for dim in stack.extra if dim in source.coords]
    dated = [dim for dim in dims if are_dates(source[dim].values)]
    others = [dim for dim in dims if str(dim).lower() in _CALENDAR_NAMES and dim not in dated]
    if not dated or len(dated + others) < 2:
        return stack
    axes = [Steps.of(source, dim) for dim in dated + others]
    fine = min(axes[: len(dated)], key=lambda axis: (axis.kind != "dates", axis.length))
    variables = list(stack.variables)
    for axis in axes:
        owners = [k for k, each in enumerate(variables) if axis.dim in each.dims]
        if not can_follow(fine, axis) or any(fine.dim in variables[k].dims for k in owners):
            continue
        positions = steps_within(fine, axis)
        if (positions < 0).all():
            raise no_shared_steps("The layers", fine.dim, fine, axis)
        for k in owners:
            taken = repeated(variables[k], axis.dim, positions)
            renamed = [fine.dim if dim == axis.dim else dim for dim in taken.dims]
            variables[k] = xr.Variable(renamed, taken.data, taken.attrs, variables[k].encoding)
    tied = replace(stack, names=(), variables=())
    for name, variable in zip(stack.names, variables, strict=True):
        tied = tied.with_variable(name, variable)
    return tied
