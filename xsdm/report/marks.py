"""The sites that a map marks, each in the panel of its own step."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from xsdm.arrays import Array
from xsdm.common.messages import warn
from xsdm.grid.grid import Grid
from xsdm.grid.points import Places, Points
from xsdm.grid.stack import Stack
from xsdm.prepare.matching import Match, has_columns, match_steps, stepped
from xsdm.report.style import VERMILION

Style = dict[str, Any]
FOUND: Style = {"c": VERMILION, "edgecolors": "white", "linewidths": 0.4, "zorder": 3.2}
NOT_FOUND = {"c": "white", "edgecolors": "black", "linewidths": 0.4, "zorder": 3.1}
BESIDE_SURVEY = {"c": "black", "edgecolors": "white", "linewidths": 0.2, "marker": "D", "zorder": 3}
_UNCROWDED = 400  # More sites get smaller marks, so that the map shows between them.


@dataclass(frozen=True)
class Marks:
    """One kind of site."""

    label: str
    places: Places
    steps: Mapping[Hashable, Array] = field(default_factory=dict)
    """Their positions along the map's other dimensions, where known; negative for none."""
    style: Mapping[str, Any] = field(default_factory=FOUND.copy)
    sizes: Array | float = 1.0

    def draw(self, ax: Axes, grid: Grid, panel: Mapping[Hashable, int], size: float) -> Artist:
        """Those of the panel's steps. The result is their key for a legend."""
        is_own = np.ones(len(self.places), bool)
        for dim, steps in self.steps.items():
            is_own &= steps == panel.get(dim, 0)
        crowding = np.clip(np.sqrt(is_own.sum() / _UNCROWDED), 1, 3)
        sizes = np.broadcast_to(self.sizes, len(is_own))[is_own] * size / crowding
        x, y = map_coordinates(self.places[is_own], grid)
        ax.scatter(x, y, s=sizes, **self.style)
        return Line2D(
            [],
            [],
            linestyle="",
            label=self.label,
            marker=self.style.get("marker", "o"),
            markersize=5,
            markerfacecolor=self.style["c"],
            markeredgecolor=self.style["edgecolors"],
            markeredgewidth=0.4,
        )


def map_coordinates(points: Points, grid: Grid) -> tuple[Array, Array]:
    """In the grid's CRS, and with its own range of longitudes."""
    places = Places.of(points).on(grid)
    if not grid.is_geographic:
        return places.x, places.y
    west = grid.x.low + grid.x.span / 2 - 180
    return (places.x - west) % 360 + west, places.y


def record_marks(stack: Stack, points: Points, match: Match) -> Marks:
    """Along a dimension that they say nothing of, or all miss, they are in every panel."""
    stack = stepped(stack, match)
    steps = {}
    for dim in stack.extra:
        alone = stack.at({other: 0 for other in stack.extra if other != dim})
        is_named = dim in (match or {})
        try:
            if is_named or (dim in stack.source.coords and has_columns(alone, points, None)):
                steps[dim] = match_steps(alone, points, match, may_all_miss=not is_named).step
        except ValueError as error:
            if is_named:
                raise
            warn(f"Every record is drawn at every {dim}. {error}")
    known = {dim: own for dim, own in steps.items() if (own >= 0).any()}
    return Marks("records", Places.of(points), known)


def recorded_steps(marks: list[Marks]) -> Mapping[Hashable, Array]:
    """Those of the first kind, which are presences."""
    return marks[0].steps if marks else {}
