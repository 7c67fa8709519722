"""``model.plot``, and those of its methods that show how a model responds to its predictors."""

from __future__ import annotations

import textwrap
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d import Axes3D
from numpy.typing import ArrayLike

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.schema import as_names
from xsdm.common.seeds import RandomState
from xsdm.evaluation.metrics import merit
from xsdm.explain import partial_dependence, permutation_importance
from xsdm.fitting.model import Model
from xsdm.fitting.scores import METRIC_LABELS
from xsdm.report.check_plots import CheckPlots
from xsdm.report.interaction_charts import draw_heat_map, draw_surface
from xsdm.report.labels import class_names, map_label, predictor_label
from xsdm.report.map_plots import MapPlots
from xsdm.report.style import BLUE, VERMILION, at_most, axes_or_new, new_figure, panels, styled
from xsdm.report.why_plots import WhyPlots

_MOST_TICKS = 300
_HEADROOM = 2.5
_LETTERS_ACROSS = 24  # Of class names, beyond which they are turned upright.


def draw_response(ax: Axes, model: Model, curve: xr.DataArray) -> None:
    """One predictor's ``partial_dependence``: a line with ticks at presences, or class bars."""
    (name,) = curve.dims
    if name in model.schema.categorical:
        labels = class_names(model, name, curve[name].values)
        is_crowded = sum(map(len, labels)) > _LETTERS_ACROSS
        ax.bar(range(len(labels)), curve.values, color=BLUE, tick_label=labels)
        if "lower" in curve.coords:
            ax.vlines(range(len(labels)), curve["lower"], curve["upper"], color="black")
        ax.tick_params(axis="x", labelsize="x-small", labelrotation=90 if is_crowded else 0)
    else:
        presences = model.training.X[model.training.y, model.predictors.index(name)]
        ticks = at_most(presences, _MOST_TICKS)
        heights = np.full(len(ticks), 0.025)
        ax.plot(curve[name], curve, color=BLUE)
        ax.plot(ticks, heights, "|", color=VERMILION, alpha=0.5, transform=ax.get_xaxis_transform())
        if "lower" in curve.coords:
            ends = curve["lower"], curve["upper"]
            ax.fill_between(curve[name], *ends, color=BLUE, alpha=0.2, linewidth=0)
        ax.locator_params(axis="x", nbins=4)
    ax.set_xlabel(textwrap.fill(predictor_label(model, name), 32))


@styled
def draw_importance(ax: Axes, model: Model, table: pd.DataFrame, metric: str | None = None) -> Axes:
    """A table of ``permutation_importance`` as bars, with its first row on top."""
    rising = table.iloc[::-1]
    labels = [predictor_label(model, name) for name in rising.index]
    ax.barh(labels, rising["importance"], xerr=rising["sd"], color=BLUE)
    metric = metric or model.training.family.metrics[0]
    label = METRIC_LABELS.get(metric, metric.upper())
    change = "Loss of" if merit(metric, 1.0) > merit(metric, 0.0) else "Rise in"
    ax.set_xlabel(f"{change} {label if label.isupper() else label.lower()} when shuffled")
    return ax


class ModelPlots(MapPlots, WhyPlots, CheckPlots):
    """``model.plot``: the maps, responses, explanations and checks of one model.

    Parameters
    ----------
    model
        From ``fit``.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50)).compute()
    >>> records = xsdm.datasets.virtual_species(env).presences(80, random_state=0)
    >>> model = env.sdm.fit(records, "glm", cv=None, random_state=0)
    >>> model.plot.map(title="A virtual species").get_title()
    'A virtual species'
    """

    @styled
    @described(partial_dependence)
    def response(
        self,
        predictors: Iterable[Hashable] | None = None,
        *,
        figure: Figure | None = None,
        points: int = 50,
        method: str = "average",
        level: float | None = 0.9,
    ) -> Array:
        """A panel of ``partial_dependence`` for each predictor. Ticks mark the presences.

        Parameters
        ----------
        predictors
            By default all.
        level
            Of the bands that a model from ``model.bootstrap(n)`` gets. None leaves them out.

        Returns
        -------
        numpy.ndarray
            The axes of the panels.
        """
        model = self._model
        names = as_names(predictors) or model.predictors
        level = level if model.refits else None
        axes = panels(len(names), figure, size=(3, 2.1), sharey=True)
        highest = 0.0
        for ax, name in zip(axes, names, strict=True):
            curve = partial_dependence(model, [name], points=points, method=method, level=level)
            draw_response(ax, model, curve)
            highest = max(highest, float(curve.max()))
        # Bands of counts can be so wide that the curves would lie flat.
        axes[0].set_ylim(0, min(axes[0].get_ylim()[1], _HEADROOM * highest) or None)
        axes[0].locator_params(axis="y", nbins=4)
        axes[0].figure.supylabel(map_label(model.potential), fontsize="medium")
        return axes

    @styled
    @described(partial_dependence)
    def interaction(
        self,
        first: Hashable,
        second: Hashable,
        *,
        ax: Axes | None = None,
        points: int = 25,
        method: str = "average",
        surface: bool = False,
    ) -> Axes:
        """Suitability or abundance over two predictors, in colours. Dots mark the presences.

        Parameters
        ----------
        first, second
            Their names.
        surface
            True draws it in three dimensions, seen from its low side. So do axes that were made
            with ``projection="3d"``.

        Returns
        -------
        matplotlib.axes.Axes
            What was drawn on.
        """
        values = partial_dependence(self._model, [first, second], points=points, method=method)
        if surface and ax is None:
            ax = new_figure((6.5, 5)).add_subplot(projection="3d")
        if isinstance(ax, Axes3D):
            return draw_surface(ax, self._model, values)
        if surface:
            raise ValueError('A surface needs axes made with projection="3d".')
        return draw_heat_map(axes_or_new(ax, (6, 4.6)), self._model, values)

    @styled
    @described(permutation_importance)
    def importance(
        self,
        *,
        ax: Axes | None = None,
        table: pd.DataFrame | None = None,
        observed: ArrayLike | None = None,
        effort: ArrayLike | None = None,
        metric: str | None = None,
        repeats: int = 5,
        random_state: RandomState = 0,
    ) -> Axes:
        """Bars of ``permutation_importance``, with its standard deviation.

        Parameters
        ----------
        observed
            1 or 0, or the count, for each row of ``table``.

        Returns
        -------
        matplotlib.axes.Axes
            What was drawn on.
        """
        found = permutation_importance(
            self._model,
            table,
            observed,
            effort=effort,
            metric=metric,
            repeats=repeats,
            random_state=random_state,
        )
        ax = axes_or_new(ax, (5.5, 1.2 + 0.28 * len(found)))
        return draw_importance(ax, self._model, found, metric)
