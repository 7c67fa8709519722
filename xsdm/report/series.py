"""The amount of habitat and its centre, along time or depth."""

from collections.abc import Hashable

import numpy as np
import xarray as xr
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, FuncFormatter

from xsdm.arrays import Array
from xsdm.fitting.model import Model
from xsdm.grid.calendars import Dates
from xsdm.grid.steps import Steps
from xsdm.report.labels import rounded
from xsdm.report.shown_steps import MOST_READABLE, Shown, ordered_axis, step_titles
from xsdm.report.style import colour, panels, styled, with_unit

_MOST_DOTS = 60
_LINE_STYLES = "-", "--", ":", "-."


def series_axis(values: xr.DataArray) -> Steps | None:
    """The dimension to draw along: time, if there is one."""
    axes = [ordered_axis(values, dim) for dim in values.dims if values.sizes[dim] > 1]
    return max(filter(None, axes), key=lambda axis: (axis.is_time, len(axis)), default=None)


def amount_label(model: Model, *, has_km: bool) -> str:
    if model.training.family.is_count:
        return "Expected total"
    return with_unit("Occupied range" if model.place else "Habitat", "km²" if has_km else "cells")


@styled
def draw_series(
    amount: xr.DataArray, centre: xr.Dataset | None, label: str, figure: Figure | None = None
) -> Array:
    """A line for each position along any further dimensions."""
    axis = series_axis(amount)
    if axis is None:
        raise ValueError(
            "A series needs layers that vary along time, depth or another ordered dimension."
        )
    rows = {label: amount}
    if centre is not None:
        rows["Centre: latitude (°)"] = centre["latitude"]
        rows["Centre: longitude (°)"] = _without_seam(centre["longitude"])
    others = [dim for dim in amount.dims if dim != axis.dim]
    lines = Shown.of(amount, others)
    order = np.argsort(axis.low)
    x, name = _positions(axis, amount[axis.dim].attrs.get("units"))
    axes = panels(len(rows), figure, columns=1, size=(7.4, 1.7 if centre else 3), sharex=True)
    for ax, (text, values) in zip(axes, rows.items(), strict=True):
        for k, positions in enumerate(lines.each(others)):
            ax.plot(
                x[order],
                values.isel(positions)[order],
                label=lines.title(positions),
                **_line(k, len(x)),
            )
        ax.set_ylabel(text)
    axes[0].set_ylim(0, 1.08 * float(amount.max()) or 1)
    axes[0].yaxis.set_major_formatter(FuncFormatter(lambda value, _: rounded(value)))
    if centre is not None:
        axes[-1].yaxis.set_major_formatter(FuncFormatter(_longitude_text))
    axes[-1].set_xlabel(name)
    if x.dtype.kind == "M":
        axes[-1].xaxis.set_major_locator(locator := AutoDateLocator())
        axes[-1].xaxis.set_major_formatter(ConciseDateFormatter(locator))
    elif len(axis) <= MOST_READABLE and axis.kind in ("month", "season"):
        axes[-1].set_xticks(x, [title[:3] for title in step_titles(amount, axis.dim)])
    if others:
        axes[0].figure.legend(handles=axes[0].lines, loc="outside right upper", title=lines.note)
    axes[0].figure.align_ylabels(axes)
    return axes


def _line(number: int, steps: int) -> dict[str, object]:
    return {
        "color": colour(number % 6),  # The seventh is too pale for a line.
        "linestyle": _LINE_STYLES[number // 6 % len(_LINE_STYLES)],
        "marker": "o" if steps <= _MOST_DOTS else "",
        "markersize": 4,
        "linewidth": 1.5 if steps <= _MOST_DOTS else 0.8,
    }


def _positions(axis: Steps, unit: str | None) -> tuple[Array, Hashable]:
    """What matplotlib can draw along, which a model's own calendar is not; and its name."""
    if axis.kind == "dates":
        dates = Dates.of(axis.labels)
        if dates.year.min() > 1 and dates.year.max() < 9000:
            return dates.days + dates.second.astype("timedelta64[s]"), "Date"
        return dates.years, "Year"
    if axis.kind == "years":
        return axis.labels, f"Years since {axis.origin:g}" if axis.origin else "Year"
    if axis.kind == "numbers":
        return axis.labels, with_unit(axis.dim, unit)
    return axis.low, axis.kind.replace("dayofyear", "day of the year").capitalize()


def _longitude_text(degrees: float, _: object) -> str:
    return Formatter.fix_minus(f"{180 - (180 - degrees) % 360:.6g}")


def _without_seam(longitude: xr.DataArray) -> xr.DataArray:
    """Around their mean, so that a centre near the antimeridian does not leap."""
    angles = np.radians(longitude.values[np.isfinite(longitude.values)])
    middle = np.degrees(np.arctan2(np.sin(angles).sum(), np.cos(angles).sum()))
    return (longitude - middle + 180) % 360 - 180 + middle
