"""A model's response to two predictors, flat or as a surface."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.mplot3d import Axes3D

from xsdm.arrays import Array
from xsdm.fitting.model import Model
from xsdm.report.labels import class_names, map_label, predictor_label
from xsdm.report.map_colours import RISING
from xsdm.report.marks import FOUND
from xsdm.report.style import at_most

_MOST_DOTS = 400


def draw_heat_map(ax: Axes, model: Model, values: xr.DataArray) -> Axes:
    x, y = _label_axes(ax, model, values)
    mesh = ax.pcolormesh(x, y, values.values.T, cmap=RISING, vmin=0, shading="nearest")
    mesh.set_edgecolor("face")  # Viewers of vector files would show seams.
    ax.figure.colorbar(mesh, ax=ax, aspect=30, label=map_label(model.potential))
    if not set(values.dims) & set(model.schema.categorical) and min(values.shape) > 1:
        ax.contour(x, y, values.values.T, 5, colors="white", linewidths=0.5)
    sites = model.training.complete
    presences = at_most(sites.X[sites.y], _MOST_DOTS)
    dots = []
    for name in values.dims:
        position = model.predictors.index(name)
        own = presences[:, position]
        if name in model.schema.categorical:
            known = model.training.X[:, position]
            spread = np.random.default_rng(position).uniform(-0.3, 0.3, len(own))
            own = np.searchsorted(np.unique(known), own) + spread
        dots.append(own)
    ax.scatter(dots[0], dots[1], s=9, **FOUND)
    return ax


def draw_surface(ax: Axes3D, model: Model, values: xr.DataArray) -> Axes3D:
    x, y = _label_axes(ax, model, values)
    ax.plot_surface(*np.meshgrid(x, y, indexing="ij"), values.values, cmap="viridis")
    ax.set_zlabel(map_label(model.potential))
    ax.set_box_aspect(None, zoom=0.88)
    # From the corner that lies opposite its weight, so that the high ground is at the back.
    east, north = (np.linspace(-1, 1, size) for size in values.shape)
    is_high_in_east = east @ values.values.sum(axis=1) > 0
    is_high_in_north = north @ values.values.sum(axis=0) > 0
    azimuth = 120 if is_high_in_east else 60
    ax.view_init(elev=35, azim=-azimuth if is_high_in_north else azimuth)
    return ax


def _label_axes(ax: Axes, model: Model, values: xr.DataArray) -> list[Array]:
    """The result is where the steps of each predictor lie."""
    positions = []
    for axis, name in zip((ax.xaxis, ax.yaxis), values.dims, strict=True):
        steps = values[name].values
        axis.set_label_text(predictor_label(model, name))
        if name in model.schema.categorical:
            positions.append(np.arange(len(steps)))
            axis.set_ticks(positions[-1], class_names(model, name, steps))
        else:
            positions.append(steps)
            axis.set_major_locator(MaxNLocator(4))
    return positions
