"""What is drawn over a map's cells: the coast, borders, hatching, sites and a scale bar."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from xsdm.arrays import Array
from xsdm.grid.geodesy import cell_sizes
from xsdm.grid.grid import Grid
from xsdm.report.borders import Borders
from xsdm.report.marks import Marks
from xsdm.report.style import INK

_ZONES = "#AA3377"
_HATCH = "////"
_HATCH_VEIL = (1, 1, 1, 0.3)  # So that the lines show on dark cells.
_SPECKLED = 0.15  # Of the edges between cells. More are the gaps of clouds, and no coast.
_SAME_SCALE = 1.3  # The widest cell over the narrowest, up to which one bar serves all.


@dataclass(frozen=True)
class Overlay:
    """Its layers are small, and in memory."""

    marks: Sequence[Marks] = ()
    edge: xr.DataArray | None = None
    applicable: xr.DataArray | None = None
    """Hatched where it is 0."""
    borders: Borders | None = None
    zones: Borders | None = None

    def draw_lines(self, axes: Sequence[Axes], grid: Grid) -> dict[str, Artist]:
        """The same in every panel. The results here are keys for a legend."""
        keys: dict[str, Artist] = {}
        halo = [withStroke(linewidth=1.5, foreground="white", alpha=0.6)]
        for lines, shade in (self.borders, INK), (self.zones, _ZONES):
            if lines is not None:
                x, y = lines.on(grid)
                for ax in axes:
                    ax.plot(x, y, color=shade, linewidth=0.7, path_effects=halo)
        if self.zones is not None:
            keys["zones"] = Line2D([], [], color=_ZONES, linewidth=0.7, label="zones")
        if self.edge is not None:
            x, y, inside = _contoured(self.edge)
            if inside.min() < 0.5 < inside.max():
                for ax in axes:
                    # Black on white shows against every colour of the map.
                    ax.contour(x, y, inside, [0.5], colors="white", linewidths=2.2)
                    ax.contour(x, y, inside, [0.5], colors="black", linewidths=1, linestyles="--")
                keys["edge"] = Line2D([], [], color="black", lw=1, ls="--", label="study area")
        return keys

    def draw_hatching(self, ax: Axes, panel: Mapping[Hashable, int]) -> dict[str, Artist]:
        if self.applicable is None:
            return {}
        x, y, is_out = _contoured(self.applicable.isel(panel, missing_dims="ignore") == 0)
        if not is_out.any():
            return {}
        filled = ax.contourf(x, y, is_out, [0.5, 1.5], colors=[_HATCH_VEIL], hatches=[_HATCH])
        filled.set(edgecolor=INK, linewidth=0)
        key = Patch(label="not applicable", facecolor="white", edgecolor=INK, hatch=_HATCH, lw=0)
        return {"hatch": key}


def _contoured(plane: xr.DataArray) -> tuple[Array, Array, Array]:
    """With a further cell all round, so that contours reach the rim of the map."""
    grid = Grid.of(plane)
    x, y = (axis.centres(np.arange(-1, axis.size + 1)) for axis in (grid.x, grid.y))
    values = np.nan_to_num(plane.transpose(*grid.dims).values.astype(float))
    return x, y, np.pad(values, 1, mode="edge")


def draw_coast(ax: Axes, grid: Grid, is_missing: Array) -> None:
    """Along the very edges between cells that have a value and cells that have none."""
    rows, columns = np.nonzero(is_missing[1:] != is_missing[:-1])
    level = np.stack([rows[:, None] + [0.5, 0.5, np.nan], columns[:, None] + [-0.5, 0.5, np.nan]])
    rows, columns = np.nonzero(is_missing[:, 1:] != is_missing[:, :-1])
    upright = np.stack([rows[:, None] + [-0.5, 0.5, np.nan], columns[:, None] + [0.5, 0.5, np.nan]])
    rows, columns = np.hstack([level, upright])
    if 0 < len(rows) <= _SPECKLED * 2 * is_missing.size:
        x, y = grid.x.centres(columns.ravel()), grid.y.centres(rows.ravel())
        ax.plot(x, y, color="#777777", linewidth=0.5, snap=False, gid="coast")


def draw_scale_bar(ax: Axes, grid: Grid) -> None:
    """True from west to east at the middle of the map, which it says if that matters."""
    if grid.crs is None:
        return
    height, width = grid.shape
    widths, _ = cell_sizes(grid, slice(0, height), slice(width // 2, width // 2 + 1))
    middle = float(widths[[(height - 1) // 2, height // 2], 0].mean())
    if not middle > 0:  # The middle of the map lies off the globe.
        return
    room = middle * width / 4
    power = 10 ** np.floor(np.log10(room))
    km = max(step * power for step in (1, 2, 5) if step * power <= room)
    label = f"{km:,.0f} km" if km >= 1 else f"{1000 * km:g} m"
    if np.nanmax(widths) > _SAME_SCALE * np.nanmin(widths):
        latitude = grid.y.low + grid.y.span / 2
        there = f"{abs(latitude):.0f}°{'S' if latitude < 0 else 'N'}"
        label += f"\nat {there if grid.is_geographic else 'the centre'}"
    length = km / middle * abs(grid.x.step)
    font = {"size": "x-small"}
    bar = AnchoredSizeBar(ax.transData, length, label, "lower right", 0.3, 0.3, fontproperties=font)
    bar.patch.set(alpha=0.75, linewidth=0)
    bar.set_in_layout(False)
    ax.add_artist(bar)
