"""Pictures of rasters."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Patch

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.grid.crs import parse_crs
from xsdm.grid.grid import Grid
from xsdm.grid.points import Points
from xsdm.grid.stack import Stack
from xsdm.io.zones import ZoneSource
from xsdm.prepare.matching import Match, match_option
from xsdm.report.borders import Borders
from xsdm.report.map_colours import classes_of, colouring_of
from xsdm.report.marks import map_coordinates as map_coordinates
from xsdm.report.marks import record_marks, recorded_steps
from xsdm.report.overlay import Overlay, draw_coast, draw_scale_bar
from xsdm.report.shown_steps import Shown
from xsdm.report.style import NO_DATA, panels, styled, with_unit
from xsdm.report.thumbnails import thumbnail

MOST_PANELS = 36
_LEGEND_INCHES = 1.2  # More than a colour bar takes.
_WIDTH = 6.4
HALF_WIDTH = 4.2
_PANEL_WIDTH = 3.2
_ROW_WIDTH = 8.4  # Panels share it, so that a page need not shrink their type.
_LETTERS_AN_INCH = 10


def _stretch(crs: str | None, middle_y: float) -> float:
    """How much longer a unit of y must be drawn than one of x."""
    if crs and parse_crs(crs).is_geographic:
        return 1 / max(math.cos(math.radians(middle_y)), 0.2)
    return 1.0


def frame_axes(ax: Axes, crs: str | None, middle_y: float) -> None:
    """Label the axes, and keep shapes true at the middle latitude."""
    ax.set_aspect(_stretch(crs, middle_y))
    if crs and parse_crs(crs).is_geographic:
        ax.set(xlabel="Longitude (°)", ylabel="Latitude (°)")
    else:
        unit = crs and parse_crs(crs).axis_info[0].unit_name
        ax.set(xlabel=with_unit("x", unit), ylabel=with_unit("y", unit))


@styled
@described(match_option)
def plot_map(
    layer: xr.DataArray,
    points: Points | None = None,
    *,
    ax: Axes | None = None,
    figure: Figure | None = None,
    title: str | None = None,
    study_area: xr.DataArray | None = None,
    applicable: xr.DataArray | None = None,
    borders: ZoneSource | None = None,
    match: Match = None,
    **imshow: object,
) -> Axes | Array:
    """Draw a map. A large one is coarsened, and never loaded whole.

    White is no data, and grey unsuitable. Saved as PDF or SVG, all but the cells is vector.

    Parameters
    ----------
    layer
        The map.
    points
        Records to mark. Along time or depth, each is marked in the panel of its own step.
    title
        The heading.
    study_area
        A boolean layer to outline, as from ``model.study_area.on(env)``.
    applicable
        That layer of ``ds.sdm.applicability``, to hatch the cells where it is 0.
    borders
        Lines or polygons to draw, in any CRS: a GeoDataFrame, or a file that GeoPandas reads.
    **imshow
        Keywords of matplotlib's ``imshow``, such as ``cmap``.

    Returns
    -------
    Axes or array of Axes
        A panel for each position along the map's other dimensions, if it has any. Of more than 36
        steps of time or depth, a few are drawn.
    """
    marks = [] if points is None else [record_marks(Stack.of(layer), points, match)]
    shown = Shown.of(layer, extra_dims(layer), recorded_steps(marks), MOST_PANELS)
    check_panels(shown, ax, layer)
    hatched = None if applicable is None else small(shown.take(applicable))
    overlay = Overlay(marks, outline(study_area), hatched, lines_of(borders))
    return draw_map(small(shown.take(layer)), shown, overlay, ax, figure, title, imshow)


def extra_dims(layer: xr.DataArray) -> list[Any]:
    return [dim for dim in layer.dims if dim not in Grid.of(layer).dims]


def check_panels(shown: Shown, ax: Axes | None, layers: xr.DataArray | xr.Dataset) -> None:
    if shown.count > (MOST_PANELS if ax is None else 1):
        count = math.prod(layers.sizes[dim] for dim in shown.chosen)
        longest = max(shown.chosen, key=lambda dim: len(shown.chosen[dim]))
        raise ValueError(f"That is {count} maps. Choose fewer with .sel({longest}=...).")


def lines_of(borders: ZoneSource | None) -> Borders | None:
    return None if borders is None else Borders.read(borders)


def small(layer: xr.DataArray) -> xr.DataArray:
    return thumbnail(layer).compute()


def outline(area: xr.DataArray | None) -> xr.DataArray | None:
    """The cells that lie in the area at any step."""
    if area is None:
        return None
    return small(area.astype(np.float32).max(extra_dims(area)))


@styled
def draw_map(
    cells: xr.DataArray,
    shown: Shown,
    overlay: Overlay,
    ax: Axes | None = None,
    figure: Figure | None = None,
    title: str | None = None,
    imshow: Mapping[str, object] | None = None,
    width: float = _WIDTH,
) -> Axes | Array:
    """``cells`` is a thumbnail of the steps that are shown. ``width`` is that of a lone map."""
    grid = Grid.of(cells)
    extra = extra_dims(cells)
    shape = [cells.sizes[dim] for dim in extra]
    count = math.prod(shape)
    cells = cells.transpose(*extra, *grid.dims)
    classes = classes_of(cells)
    colouring = colouring_of(cells, classes) | dict(imshow or {})
    if {"vmin", "vmax"} & set(colouring):
        del colouring["norm"]
    axes = [ax] if ax is not None else _map_panels(grid, shape, figure, bool(classes), width)
    letters = round(_LETTERS_AN_INCH * (_panel_width(shape) if count > 1 else _WIDTH))
    keys: dict[str, Artist] = {}
    for panel, at, positions in zip(axes, np.ndindex(*shape), shown.each(extra), strict=True):
        image = _draw_cells(panel, cells[at], colouring)
        for marks in overlay.marks:
            keys[marks.label] = marks.draw(panel, grid, positions, size=12 if count == 1 else 7)
        keys |= overlay.draw_hatching(panel, dict(zip(extra, at, strict=True)))
        heading = textwrap.fill(shown.title(positions), letters, break_on_hyphens=False)
        panel.set_title(heading or title or "")
    keys |= overlay.draw_lines(axes, grid)
    draw_scale_bar(axes[-1], grid)
    if count > 1:
        _tidy(axes, ", ".join(filter(None, [title, shown.note])))
    _legend(axes, image, cells, classes, list(keys.values()))
    return np.array(axes, object).reshape(shape) if count > 1 else axes[0]


def _tidy(axes: list[Axes], heading: str) -> None:
    """Name the axes once, along the outer edges."""
    for ax in axes:
        ax.locator_params(nbins=3, steps=[1, 2, 5, 10])
        if not ax.xaxis.get_tick_params().get("labelbottom", True):
            ax.set_xlabel("")
        if not ax.yaxis.get_tick_params().get("labelleft", True):
            ax.set_ylabel("")
    whole = axes[0].figure
    if heading:
        whole.suptitle(heading)
        # With fixed aspects, matplotlib's layout needs spare height to keep the titles apart.
        if isinstance(whole, Figure):
            whole.set_figheight(whole.get_figheight() + 0.6)


def _columns(shape: list[int]) -> int:
    count = math.prod(shape)
    if len(shape) > 1 and 1 < shape[-1] <= 6:
        return shape[-1]
    return 3 if count == 3 else math.ceil(math.sqrt(count))


def _panel_width(shape: list[int]) -> float:
    return min(_PANEL_WIDTH, _ROW_WIDTH / _columns(shape))


def _map_panels(
    grid: Grid, shape: list[int], figure: Figure | None, has_classes: bool, width: float
) -> list[Axes]:
    count = math.prod(shape)
    columns = _columns(shape)
    stretch = _stretch(grid.crs, grid.y.low + grid.y.span / 2)
    tallness = np.clip(stretch * grid.y.span / grid.x.span, 0.4, 1.25)
    width = width if count == 1 else _panel_width(shape)
    has_room = width * columns > HALF_WIDTH
    spare = _LEGEND_INCHES / columns if has_classes and has_room else 0
    size = (width + spare, 0.82 * width * tallness + 0.5)
    axes = list(panels(count, figure, columns=columns, size=size, sharex=True, sharey=True))
    for ax in axes[max(count - columns, 0) :]:  # The last row may be short.
        ax.xaxis.set_tick_params(labelbottom=True)
    return axes


def _draw_cells(ax: Axes, plane: xr.DataArray, colouring: dict[str, Any]) -> AxesImage:
    grid = Grid.of(plane)
    left, step_x, _, top, _, step_y = grid.geotransform
    right = left + step_x * grid.x.size
    bottom = top + step_y * grid.y.size
    options = {"origin": "upper", "interpolation": "none", **colouring}
    values = plane.values.astype(float)
    image = ax.imshow(values, extent=(left, right, bottom, top), **options)
    # Fixed limits, so that records beyond the map do not widen it.
    ax.set(xlim=sorted([left, right]), ylim=sorted([bottom, top]))
    ax.set_facecolor(NO_DATA)
    draw_coast(ax, grid, ~np.isfinite(values))
    frame_axes(ax, grid.crs, grid.y.low + grid.y.span / 2)
    return image


def _legend(
    axes: list[Axes],
    image: AxesImage,
    layer: xr.DataArray,
    classes: dict[float, str] | None,
    keys: list[Artist],
) -> None:
    name = str(layer.attrs.get("long_name") or str(layer.name or "").replace("_", " ").capitalize())
    whole = axes[0].figure
    if classes:
        colours = image.to_rgba(np.array(list(classes), float))
        pairs = zip(colours, classes.values(), strict=True)
        keys = [*keys, *(Patch(color=tuple(shade), label=text) for shade, text in pairs)]
        # Beside a short last row, it would push the columns apart.
        last = max(reversed(axes), key=lambda ax: ax.get_position().x0)
        last.legend(handles=keys, title=name, loc="center left", bbox_to_anchor=(1, 0.5))
        return
    label = with_unit(name, layer.attrs.get("units"))
    extend = _overflow(layer, image)
    whole.colorbar(image, ax=axes, shrink=0.8, aspect=30, label=label, extend=extend)
    if keys and len(axes) > 1:
        whole.legend(handles=keys, loc="outside lower center", ncols=len(keys))
    elif keys:
        axes[0].legend(
            handles=keys, loc="lower left", frameon=True, handletextpad=0.4, edgecolor="none"
        )


def _overflow(layer: xr.DataArray, image: AxesImage) -> str:
    """Which ends of the colour scale stand for more than they say."""
    low, high = image.get_clim()
    is_below, is_above = bool((layer.values < low).any()), bool((layer.values > high).any())
    return ("neither", "min", "max", "both")[is_below + 2 * is_above]
