"""Pictures of rasters."""

from __future__ import annotations

import math
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Patch

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.schema import class_labels
from xsdm.grid.crs import parse_crs
from xsdm.grid.grid import Grid
from xsdm.grid.points import Places, Points
from xsdm.report.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PALETTE,
    VERMILION,
    YELLOW,
    panels,
    styled,
    with_unit,
)
from xsdm.report.thumbnails import thumbnail

_MOST_PANELS = 36
_CLASS_COLOURS = {
    "presence": [GREY, GREEN],
    "range_change": [GREY, ORANGE, "#555555", BLUE, YELLOW],
}


def _classes(layer: xr.DataArray) -> dict[float, str] | None:
    if "flag_meanings" in layer.attrs:
        labels = class_labels(layer.attrs)
        held = np.unique(layer.values[np.isfinite(layer.values)]).tolist()
        # The kinds of change keep their colours, whichever of them occur.
        always = range(4) if layer.name == "range_change" else ()
        shown = sorted({*held, *always})
        return {value: labels.get(value, f"{value:g}").replace("_", " ") for value in shown}
    if layer.name == "presence":
        return {0: "unsuitable", 1: "suitable"}
    if layer.attrs.get("categorical") or layer.dtype == bool:
        values = np.unique(layer.values.astype(float))
        return {value: f"{value:g}" for value in values[np.isfinite(values)]}
    return None


def _colouring(layer: xr.DataArray, classes: dict[float, str] | None) -> dict[str, Any]:
    if classes:
        edges = [value - 1e-6 for value in classes] + [max(classes) + 1]
        cmap = ListedColormap(_class_colours(str(layer.name), len(classes)))
        return {"cmap": cmap, "norm": BoundaryNorm(edges, len(classes))}
    if layer.name == "mess":
        return {"cmap": "RdBu", "norm": Normalize(-100, 100)}
    known = layer.values[np.isfinite(layer.values)]
    if layer.name == "suitability" or not known.size:
        return {"cmap": "viridis", "norm": Normalize(0, 1)}
    return {"cmap": "viridis", "norm": Normalize(known.min(), known.max())}


def _class_colours(name: str, count: int) -> list[str] | Array:
    if name in _CLASS_COLOURS:
        return _CLASS_COLOURS[name][:count]
    if count > len(PALETTE):
        return np.asarray(mpl.colormaps["cividis"](np.linspace(0, 1, count)))
    return list(PALETTE[:count])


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


def map_coordinates(points: Points, grid: Grid) -> tuple[Array, Array]:
    """In the grid's CRS, and with its own range of longitudes."""
    places = Places.of(points).on(grid)
    if not grid.is_geographic:
        return places.x, places.y
    west = grid.x.low + grid.x.span / 2 - 180
    return (places.x - west) % 360 + west, places.y


@styled
@described()
def plot_map(
    layer: xr.DataArray,
    points: Points | None = None,
    *,
    ax: Axes | None = None,
    figure: Figure | None = None,
    title: str | None = None,
    study_area: xr.DataArray | None = None,
    **imshow: object,
) -> Axes | Array:
    """Draw a map. A large one is coarsened, and never loaded whole.

    Parameters
    ----------
    layer
        The map.
    points
        Records to mark.
    title
        The heading.
    study_area
        A boolean layer to outline, as from ``model.study_area.on(env)``.
    **imshow
        Keywords of matplotlib's ``imshow``, such as ``cmap``.

    Returns
    -------
    Axes or array of Axes
        A panel for each position along the map's other dimensions, if it has any.
    """
    grid = Grid.of(layer)
    extra = [dim for dim in layer.dims if dim not in grid.dims]
    shape = [layer.sizes[dim] for dim in extra]
    count = math.prod(shape)
    if count > (_MOST_PANELS if ax is None else 1):
        raise ValueError(f"That is {count} maps. Choose fewer with .sel({extra[0]}=...).")
    small = thumbnail(layer).compute().transpose(*extra, *grid.dims)
    edge = None if study_area is None else thumbnail(study_area.astype(np.float32)).compute()
    classes = _classes(small)
    colouring = _colouring(small, classes) | imshow
    if {"vmin", "vmax"} & set(imshow):
        del colouring["norm"]
    axes = [ax] if ax is not None else _map_panels(grid, shape, figure)
    for panel, at in zip(axes, np.ndindex(*shape), strict=True):
        image = _draw_cells(panel, small[at], colouring)
        if points is not None:
            _draw_records(panel, *map_coordinates(points, grid), size=12 if count == 1 else 5)
        if edge is not None:
            _draw_edge(panel, edge)
        labels = [str(small[dim].values[k]) for dim, k in zip(extra, at, strict=True)]
        panel.set_title(", ".join(labels) or title or "")
        if count > 1:
            panel.label_outer()
    if count > 1 and title:
        # With fixed aspects, matplotlib's layout needs spare height to keep the titles apart.
        whole = axes[0].figure
        whole.suptitle(title)
        if isinstance(whole, Figure):
            whole.set_figheight(whole.get_figheight() + 0.6)
    _legend(axes, image, small, classes)
    return np.array(axes, object).reshape(shape) if count > 1 else axes[0]


def _map_panels(grid: Grid, shape: list[int], figure: Figure | None) -> list[Axes]:
    count = math.prod(shape)
    if len(shape) > 1 and shape[-1] <= 6:
        columns = shape[-1]
    else:
        columns = 3 if count == 3 else math.ceil(math.sqrt(count))
    stretch = _stretch(grid.crs, grid.y.low + grid.y.span / 2)
    tallness = np.clip(stretch * grid.y.span / grid.x.span, 0.4, 1.25)
    width = 6.4 if count == 1 else 3.2
    size = (width, 0.82 * width * tallness + 0.5)
    return list(panels(count, figure, columns=columns, size=size, sharex=True, sharey=True))


def _draw_cells(ax: Axes, plane: xr.DataArray, colouring: dict[str, Any]) -> AxesImage:
    grid = Grid.of(plane)
    left, step_x, _, top, _, step_y = grid.geotransform
    right = left + step_x * grid.x.size
    bottom = top + step_y * grid.y.size
    options = {"origin": "upper", "interpolation": "nearest", **colouring}
    image = ax.imshow(plane.values.astype(float), extent=(left, right, bottom, top), **options)
    # Fixed limits, so that records beyond the map do not widen it.
    ax.set(xlim=sorted([left, right]), ylim=sorted([bottom, top]))
    ax.set_facecolor(GREY if plane.name == "mess" else "white")  # There, white is a value.
    frame_axes(ax, grid.crs, grid.y.low + grid.y.span / 2)
    return image


def _draw_records(ax: Axes, x: Array, y: Array, *, size: float) -> None:
    ax.scatter(x, y, s=size, c=VERMILION, edgecolors="white", linewidths=0.4, label="records")


def _draw_edge(ax: Axes, inside: xr.DataArray) -> None:
    grid = Grid.of(inside)
    values = np.nan_to_num(inside.transpose(*grid.dims).values)
    if min(grid.shape) > 1 and values.min() < 0.5 < values.max():
        # Black on white shows against every colour of the map.
        for shade, width in ("white", 2.2), ("black", 1):
            ax.contour(
                grid.x.centres(), grid.y.centres(), values, [0.5], colors=shade, linewidths=width
            )
        ax.plot([], [], color="black", linewidth=1, label="study area")


def _legend(
    axes: list[Axes], image: AxesImage, layer: xr.DataArray, classes: dict[float, str] | None
) -> None:
    handles = axes[0].get_legend_handles_labels()[0]
    name = str(layer.attrs.get("long_name") or str(layer.name or "").replace("_", " ").capitalize())
    if classes:
        colours = image.to_rgba(np.array(list(classes), float))
        pairs = zip(colours, classes.values(), strict=True)
        handles += [Patch(color=tuple(shade), label=text) for shade, text in pairs]
        axes[-1].legend(handles=handles, title=name, loc="center left", bbox_to_anchor=(1, 0.5))
        return
    axes[0].figure.colorbar(
        image, ax=axes, shrink=0.8, aspect=30, label=with_unit(name, layer.attrs.get("units"))
    )
    if handles:
        axes[0].legend(loc="lower left", frameon=True, handletextpad=0.4)
