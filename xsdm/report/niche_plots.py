"""The picture of a niche shift."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from xsdm.arrays import Array
from xsdm.report.style import BLUE, GREY, ORANGE, new_figure, styled

if TYPE_CHECKING:
    from xsdm.studies.niche_shift import NicheShift

_BOTH = "#3B3B3B"  # Darker than either range's colour, so that it stands apart in grey too.
_FAINTEST = 0.3
_OUTLINES = {"native": (BLUE, "solid"), "invaded": (ORANGE, "dashed")}
_QUESTIONS = {
    "equivalency": "Less overlap than one niche gives?",
    "similarity": "More overlap than chance gives?",
}


@styled
def plot_shift(shift: NicheShift, figure: Figure | None) -> Array:
    tests = list(shift.p_values.dropna().index)
    figure = figure or new_figure((9, 5.4) if tests else (6, 5.4))
    layout = [["niches", test] for test in tests] or [["niches"]]
    axes = figure.subplot_mosaic(layout, width_ratios=[1.7, 1] if tests else None)
    handles = _draw_niches(shift, axes["niches"])
    figure.legend(handles=handles, loc="outside lower center", ncols=3)
    for test in tests:
        _draw_test(shift, test, axes[test])
    return np.array([axes[name] for name in ("niches", *tests)])


def _draw_niches(shift: NicheShift, ax: Axes) -> list[Artist]:
    space = shift.space
    x, y = (space[dim] for dim in space["shared"].dims)
    native, invaded = space["occupied"].values
    shared = space["shared"].values
    # Each part's colour, and the density that shades it.
    parts = {
        f"Unfilling: {_percent(shift.unfilling)} of native": (BLUE, native * (invaded == 0)),
        f"Stability: {_percent(shift.stability)} of invaded": (_BOTH, invaded * (native > 0)),
        f"Expansion: {_percent(shift.expansion)} of invaded": (ORANGE, invaded * (native == 0)),
    }
    picture = np.zeros((*shared.shape, 4))
    picture[(native + invaded > 0) & ~shared] = to_rgba(GREY)
    handles: list[Artist] = []
    for label, (colour, density) in parts.items():
        cells = (density > 0) & shared
        picture[cells] = to_rgba(colour)
        picture[cells, 3] = _FAINTEST + (1 - _FAINTEST) * np.sqrt(density[cells])
        handles.append(Patch(color=colour, label=label))
    handles.append(Patch(color=GREY, label="Occupied, but not offered by both regions"))
    ax.pcolormesh(x, y, picture.swapaxes(0, 1), shading="nearest", rasterized=True)

    # A rim of empty cells closes the outlines that reach the grid's edge.
    rim = [np.pad(axis.values, 1, "reflect", reflect_type="odd") for axis in (x, y)]
    for name, (colour, dashes) in _OUTLINES.items():
        offered = np.pad(space["available"].sel(range=name).values.T > 0, 1)
        ax.contour(*rim, offered, [0.5], colors=colour, linestyles=dashes, linewidths=1.2)
        handles.append(Line2D([], [], color=colour, ls=dashes, label=f"The {name} region"))
    ax.set(xlabel=x.attrs["long_name"], ylabel=y.attrs["long_name"])
    ax.set_title(f"Overlap: D = {shift.D:.2f}, I = {shift.I:.2f}")
    return handles


def _percent(share: float) -> str:
    return "unknown share" if np.isnan(share) else f"{share:.0%}"


def _draw_test(shift: NicheShift, test: str, ax: Axes) -> None:
    ax.hist(shift.null.loc[test]["D"], 40, range=(0, 1), color="#AAAAAA")
    ax.axvline(shift.D, color="black")
    ax.set(xlabel="D; the line is that observed", ylabel="Repeats", xlim=(-0.02, 1.02))
    p_value = shift.p_values["D"][test]
    ax.set_title(f"{_QUESTIONS[test]}\n{test.capitalize()} test: p = {p_value:.3g}")
