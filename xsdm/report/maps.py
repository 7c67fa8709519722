"""Pictures of rasters."""

import math
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap, Normalize
from matplotlib.patches import Patch

from xsdm.common.schema import class_labels
from xsdm.grid.grid import Grid, parse_crs
from xsdm.grid.points import Places
from xsdm.report.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    VERMILION,
    YELLOW,
    colour,
    panels,
    styled,
    with_unit,
)

_MOST_PIXELS = 900
_MOST_PANELS = 36
_CLASS_COLOURS = {
    "presence": [GREY, GREEN],
    "range_change": [GREY, ORANGE, "#555555", BLUE, YELLOW],
}


def thumbnail(layer: xr.DataArray) -> xr.DataArray:
    """Small enough to draw; lazy if the layer is. Classes are sampled, numbers averaged."""
    grid = Grid.of(layer)
    has_panels = layer.size > math.prod(grid.shape)
    pixels = _MOST_PIXELS // 2 if has_panels else _MOST_PIXELS
    steps = {
        dim: min(math.ceil(max(grid.shape) / pixels), max(layer.sizes[dim] // 2, 1))
        for dim in grid.dims
    }
    layer = layer.assign_coords(grid.coordinates())
    if max(steps.values()) > 1 and (layer.attrs.get("categorical") or layer.dtype == bool):
        layer = layer.isel({dim: slice(step // 2, None, step) for dim, step in steps.items()})
    elif max(steps.values()) > 1:
        windows: Any = layer.coarsen(steps, boundary="trim")
        layer = (
            (windows.sum() / windows.count().where(lambda n: n > 0))
            .assign_attrs(layer.attrs)
            .rename(layer.name)
        )
    return layer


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
        many = mpl.colormaps["cividis"](np.linspace(0, 1, len(classes)))
        colours = _CLASS_COLOURS.get(str(layer.name)) or (
            many if len(classes) > 7 else map(colour, range(len(classes)))
        )
        edges = [value - 1e-6 for value in classes] + [max(classes) + 1]
        return {
            "cmap": ListedColormap(list(colours)[: len(classes)]),
            "norm": BoundaryNorm(edges, len(classes)),
        }
    if layer.name == "mess":
        return {"cmap": "RdBu", "norm": Normalize(-100, 100)}
    known = layer.values[np.isfinite(layer.values)]
    limits = (0, 1) if layer.name == "suitability" or not known.size else (known.min(), known.max())
    return {"cmap": "viridis", "norm": Normalize(*limits)}


def frame_axes(ax: Any, crs: str | None, middle_y: float) -> None:
    """Label the axes, and keep shapes true at the middle latitude."""
    if crs and parse_crs(crs).is_geographic:
        ax.set(xlabel="Longitude (°)", ylabel="Latitude (°)")
        ax.set_aspect(1 / max(np.cos(np.radians(middle_y)), 0.2))
    else:
        unit = crs and parse_crs(crs).axis_info[0].unit_name
        ax.set(xlabel=with_unit("x", unit), ylabel=with_unit("y", unit), aspect=1)


def map_coordinates(points: Any, grid: Grid) -> tuple[Any, Any]:
    places, middle = Places.of(points).on(grid), grid.x.low + grid.x.span / 2
    return (
        places.x - middle + 180
    ) % 360 + middle - 180 if grid.is_geographic else places.x, places.y


@styled
def plot_map(
    layer: xr.DataArray,
    points: Any = None,
    *,
    ax: Any = None,
    figure: Any = None,
    title: str | None = None,
    study_area: xr.DataArray | None = None,
    **imshow: Any,
) -> Any:
    """Draw a map, with records if given. A large map is coarsened, never loaded whole.

    Returns the axes; an array of them if the map has other dimensions, with a panel for each.
    Other keywords, such as ``cmap``, go to matplotlib's ``imshow``.
    """
    grid = Grid.of(layer)
    extra = [dim for dim in layer.dims if dim not in grid.dims]
    shape = [layer.sizes[dim] for dim in extra]
    count = math.prod(shape)
    if count > (_MOST_PANELS if ax is None else 1):
        raise ValueError(f"That is {count} maps. Choose fewer with .sel({extra[0]}=...).")
    small = thumbnail(layer).compute().transpose(*extra, *grid.dims)
    middle_y, classes = grid.y.low + grid.y.span / 2, _classes(small)
    stretch = 1 / max(np.cos(np.radians(middle_y)), 0.2) if grid.is_geographic else 1
    width, tallness = (
        6.4 if count == 1 else 3.2,
        np.clip(stretch * grid.y.span / grid.x.span, 0.4, 1.25),
    )
    columns = (
        shape[-1]
        if len(shape) > 1 and shape[-1] <= 6
        else math.ceil(math.sqrt(count)) + (count == 3)
    )
    size = width, 0.82 * width * tallness + 0.5
    axes = (
        [ax]
        if ax is not None
        else panels(count, figure, columns=columns, size=size, sharex=True, sharey=True)
    )
    style = _colouring(small, classes) | imshow
    if {"vmin", "vmax"} & set(imshow):
        del style["norm"]
    edge = None if study_area is None else thumbnail(study_area.astype(np.float32)).compute()
    shown = Grid.of(small)
    left, step_x, _, top, _, step_y = shown.geotransform
    extent = left, left + step_x * shown.x.size, top + step_y * shown.y.size, top
    for own, at in zip(axes, np.ndindex(*shape), strict=True):
        image = own.imshow(
            small.values[at].astype(float),
            extent=extent,
            origin="upper",
            interpolation="nearest",
            **style,
        )
        if points is not None:
            marks = {
                "s": 12 if count == 1 else 5,
                "c": VERMILION,
                "edgecolors": "white",
                "linewidths": 0.4,
            }
            own.scatter(*map_coordinates(points, grid), label="records", **marks)
        if edge is not None:
            _draw_edge(own, edge)
        own.set(xlim=sorted(extent[:2]), ylim=sorted(extent[2:]))
        own.set_title(
            ", ".join(str(small[d].values[k]) for d, k in zip(extra, at, strict=True))
            or title
            or ""
        )
        own.set_facecolor(GREY if layer.name == "mess" else "white")  # There, white is a value.
        frame_axes(own, grid.crs, middle_y)
        if count > 1:
            own.label_outer()
    if count > 1 and title:
        axes[0].figure.suptitle(title)
    _legend(list(axes), image, small, classes)
    return np.reshape(axes, shape) if count > 1 else axes[0]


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
    axes: list[Any], image: Any, layer: xr.DataArray, classes: dict[float, str] | None
) -> None:
    handles = axes[0].get_legend_handles_labels()[0]
    name = str(layer.attrs.get("long_name") or str(layer.name or "").replace("_", " ").capitalize())
    if classes:
        handles += [
            Patch(color=image.cmap(image.norm(value)), label=text)
            for value, text in classes.items()
        ]
        axes[-1].legend(handles=handles, title=name, loc="center left", bbox_to_anchor=(1, 0.5))
        return
    axes[0].figure.colorbar(
        image, ax=axes, shrink=0.8, aspect=30, label=with_unit(name, layer.attrs.get("units"))
    )
    if handles:
        axes[0].legend(loc="lower left", frameon=True, handletextpad=0.4)
