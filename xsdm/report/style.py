"""What all the plots share."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec

import matplotlib as mpl
import numpy as np

Arguments = ParamSpec("Arguments")

BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, YELLOW = PALETTE = (
    *("#0072B2", "#E69F00", "#009E73", "#D55E00"),
    *("#CC79A7", "#56B4E9", "#F0E442"),
)
"""Okabe and Ito's colours, which stay distinct under every kind of colour blindness."""
GREY = "#DDDDDD"
MARKERS = "os^Dv<>PX*hpd"

_SETTINGS: Any = {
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
    before: Any = {key: mpl.rcParams[key] for key in _SETTINGS}
    mpl.rcParams.update(_SETTINGS)
    try:
        yield
    finally:
        mpl.rcParams.update(before)


def styled(draw: Callable[Arguments, Any]) -> Callable[Arguments, Any]:
    @wraps(draw)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        with style():
            axes = draw(*args, **kwargs)
            for ax in np.ravel(axes):  # Ticks are otherwise made later, under other settings.
                ax.get_xticklabels(), ax.get_yticklabels()
            return axes

    return wrapper


def colour(number: int) -> str:
    return PALETTE[number % len(PALETTE)]


def new_figure(size: tuple[float, float]) -> Any:
    import matplotlib.pyplot as plt

    return plt.figure(figsize=size, layout="constrained")


def axes_or_new(ax: Any, size: tuple[float, float] = (5.5, 4)) -> Any:
    return new_figure(size).add_subplot() if ax is None else ax


def panels(
    count: int,
    figure: Any = None,
    *,
    columns: int = 3,
    size: tuple[float, float] = (3.2, 2.6),
    **options: Any,
) -> Any:
    """A flat array of axes, on a figure sized to hold them."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = figure or new_figure(size)
    figure.set_size_inches(size[0] * columns + 0.6, size[1] * rows + 0.3)
    axes = np.ravel(figure.subplots(rows, columns, **options))
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def with_unit(name: Any, unit: Any) -> str:
    return f"{name} ({unit})" if unit else str(name)
