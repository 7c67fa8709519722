"""What all the plots share."""

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, Literal, ParamSpec, TypeVar

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xsdm.arrays import Array

Arguments = ParamSpec("Arguments")
Drawn = TypeVar("Drawn", bound=Axes | Array)

BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
VERMILION = "#D55E00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
YELLOW = "#F0E442"
PALETTE = BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, YELLOW
"""Okabe and Ito's colours, which stay distinct under every kind of colour blindness."""
MUTED = (
    *("#332288", "#88CCEE", "#44AA99", "#117733", "#999933"),
    *("#DDCC77", "#CC6677", "#882255", "#AA4499"),
)
"""Paul Tol's, for a few classes more."""
NO_DATA = "white"
GREY = "#DDDDDD"
"""On every map: unsuitable, or no effect."""
INK = "#222222"
_MARKERS = "os^Dv<>PX*hpd"

_SETTINGS: dict[Any, object] = {
    "text.parse_math": False,  # A dollar in a user's name is a dollar.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "legend.fontsize": "small",
    "legend.frameon": False,
}


@contextmanager
def style() -> Iterator[None]:
    """Not ``rc_context``, which would also undo what a notebook sets up with its first figure."""
    before = {key: mpl.rcParams[key] for key in _SETTINGS}
    mpl.rcParams.update(_SETTINGS)
    try:
        yield
    finally:
        mpl.rcParams.update(before)


def styled(draw: Callable[Arguments, Drawn]) -> Callable[Arguments, Drawn]:
    """Draw within ``style``."""

    @wraps(draw)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Drawn:
        with style():
            axes = draw(*args, **kwargs)
            # Ticks are otherwise made later, under other settings.
            for ax in np.asarray(axes).flat:
                ax.get_xticklabels()
                ax.get_yticklabels()
            return axes

    return wrapper


def colour(number: int) -> str:
    return PALETTE[number % len(PALETTE)]


def marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def new_figure(size: tuple[float, float]) -> Figure:
    import matplotlib.pyplot as plt

    return plt.figure(figsize=size, layout="constrained")


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (5.5, 4)) -> Axes:
    return new_figure(size).add_subplot() if ax is None else ax


def panels(
    count: int,
    figure: Figure | None = None,
    *,
    columns: int = 3,
    size: tuple[float, float] = (3.2, 2.6),
    sharex: bool = False,
    sharey: bool | Literal["row"] = False,
) -> Array:
    """A flat array of axes, on a figure sized to hold them."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    width, height = size
    figure = figure or new_figure(size)
    figure.set_size_inches(width * columns + 0.6, height * rows + 0.3)
    axes = figure.subplots(rows, columns, sharex=sharex, sharey=sharey, squeeze=False).ravel()
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def legend_beside(ax: Axes) -> None:
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def at_most(values: Array, count: int) -> Array:
    """Evenly spaced rows, few enough to draw."""
    return values[:: len(values) // count + 1]


def with_unit(name: Hashable, unit: str | None) -> str:
    return f"{name} ({unit})" if unit else str(name)
