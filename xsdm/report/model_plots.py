"""``model.plot``. Each method returns matplotlib axes."""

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
from xsdm.common.names import standard_name
from xsdm.common.schema import as_names
from xsdm.common.seeds import RandomState
from xsdm.evaluation.metrics import calibration_bins
from xsdm.evaluation.thresholds import Confusion, paired, tss_curve
from xsdm.explain import partial_dependence, permutation_importance
from xsdm.fitting.model import Model
from xsdm.grid.points import Points
from xsdm.prepare.bioclim import LONG_NAMES
from xsdm.project.change import range_change
from xsdm.project.novelty import novelty
from xsdm.project.predict import predict
from xsdm.report.maps import frame_axes, plot_map
from xsdm.report.style import (
    BLUE,
    VERMILION,
    at_most,
    axes_or_new,
    colour,
    legend_beside,
    marker,
    new_figure,
    panels,
    styled,
    with_unit,
)

_MOST_TICKS = 300
_MOST_FOLDS_NAMED = 10
_LETTERS_ACROSS = 24  # Of class names, beyond which they are turned upright.


def _label(model: Model, name: Hashable) -> str:
    unit = model.provenance.get("units", {}).get(name)
    standard = standard_name(name)
    if standard in LONG_NAMES:
        return with_unit(f"{standard}: {LONG_NAMES[standard].lower()}", unit)
    return with_unit(name, unit)


def _class_names(model: Model, name: Hashable, values: Array) -> list[str]:
    labels = dict(model.provenance.get("classes", {}).get(name, []))
    return [
        value if isinstance(value, str) else labels.get(value, f"{value:g}").replace("_", " ")
        for value in values
    ]


def draw_response(ax: Axes, model: Model, curve: xr.DataArray) -> None:
    """One predictor's ``partial_dependence``: a line with ticks at presences, or class bars."""
    (name,) = curve.dims
    if name in model.schema.categorical:
        labels = _class_names(model, name, curve[name].values)
        is_crowded = sum(map(len, labels)) > _LETTERS_ACROSS
        ax.bar(range(len(labels)), curve.values, color=BLUE, tick_label=labels)
        ax.tick_params(axis="x", labelsize="x-small", labelrotation=90 if is_crowded else 0)
    else:
        presences = model.training.X[model.training.y, model.predictors.index(name)]
        ticks = at_most(presences, _MOST_TICKS)
        heights = np.full(len(ticks), 0.025)
        ax.plot(curve[name], curve, color=BLUE)
        ax.plot(ticks, heights, "|", color=VERMILION, alpha=0.5, transform=ax.get_xaxis_transform())
    ax.set_xlabel(textwrap.fill(_label(model, name), 32))


@styled
def draw_importance(ax: Axes, model: Model, table: pd.DataFrame, metric: str = "auc") -> Axes:
    """A table of ``permutation_importance`` as bars, with its first row on top."""
    rising = table.iloc[::-1]
    labels = [_label(model, name) for name in rising.index]
    ax.barh(labels, rising["importance"], xerr=rising["sd"], color=BLUE)
    ax.set_xlabel(f"Loss of {metric.upper()} when shuffled")
    return ax


def _with_equal_classes(y: Array, p: Array) -> tuple[Array, Array]:
    """The presences, repeated until they are as many as the other sites; then those."""
    ones = np.flatnonzero(y)
    zeros = np.flatnonzero(~y)
    rows = np.append(np.resize(ones, max(len(ones), len(zeros))), zeros)
    return y[rows], p[rows]


class ModelPlots:
    """``model.plot``: the maps, responses and checks of one model.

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

    def __init__(self, model: Model) -> None:
        self._model = model

    def _env(self, env: xr.Dataset | None) -> xr.Dataset:
        env = self._model.env if env is None else env
        if env is None:
            raise ValueError("This model was not fitted on rasters here. Pass the Dataset to map.")
        return env

    def _held_out(self) -> pd.DataFrame:
        if self._model.held_out.empty:
            raise ValueError(
                "This model has no background or absences, so it was not cross-validated."
            )
        return self._model.held_out

    @described()
    def map(
        self,
        env: xr.Dataset | None = None,
        *,
        records: bool = True,
        ax: Axes | None = None,
        figure: Figure | None = None,
        title: str | None = None,
        **imshow: object,
    ) -> Axes | Array:
        """Suitability, with the presences and the edge of the study area.

        Parameters
        ----------
        env
            The predictors; by default those that the model was fitted on.
        records
            False leaves out the presences and the study area, which gives their places away.
        title
            Written above the map.
        **imshow
            For matplotlib's ``imshow``, such as ``cmap``.

        Returns
        -------
        matplotlib.axes.Axes
            An array of them if the predictors have other dimensions, with a panel for each step.
        """
        env = self._env(env)
        sites = self._model.training
        points = sites.places[sites.y] if records and sites.places is not None else None
        area = self._model.study_area.on(env) if records else None
        layer = predict(env, self._model)
        return plot_map(layer, points, ax=ax, figure=figure, title=title, study_area=area, **imshow)

    @described(map)
    def novelty(
        self,
        env: xr.Dataset | None = None,
        *,
        layer: str = "mess",
        points: Points | None = None,
        study_area: xr.DataArray | None = None,
        ax: Axes | None = None,
        figure: Figure | None = None,
        title: str | None = None,
        **imshow: object,
    ) -> Axes | Array:
        """Where the predictors are unlike those of the training sites.

        Parameters
        ----------
        layer
            One of those of ``ds.sdm.novelty``. In "mess", red is outside the training range.
        points
            Records to mark on the map.
        study_area
            A mask on the same grid, whose edge is drawn.

        Returns
        -------
        matplotlib.axes.Axes
            An array of them if the predictors have other dimensions.
        """
        found = novelty(self._env(env), self._model)[layer]
        return plot_map(
            found, points, ax=ax, figure=figure, title=title, study_area=study_area, **imshow
        )

    @described(novelty)
    def range_change(
        self,
        future: xr.Dataset,
        env: xr.Dataset | None = None,
        *,
        dispersal: str | float = "unlimited",
        points: Points | None = None,
        study_area: xr.DataArray | None = None,
        ax: Axes | None = None,
        figure: Figure | None = None,
        title: str | None = None,
        **imshow: object,
    ) -> Axes | Array:
        """Loss, stable range and gain, at the model's threshold.

        Parameters
        ----------
        future
            The predictors of one scenario, or of several.
        env
            Those of the present; by default those that the model was fitted on.
        dispersal
            "unlimited", "none", or how many km the species can move from its present range.

        Returns
        -------
        matplotlib.axes.Axes
            An array of them for several scenarios.
        """
        before = predict(self._env(env), self._model)
        after = predict(future, self._model)
        change = range_change(before, after, threshold=self._model.threshold, dispersal=dispersal)
        return plot_map(
            change.map, points, ax=ax, figure=figure, title=title, study_area=study_area, **imshow
        )

    @styled
    @described(partial_dependence)
    def response(
        self,
        predictors: Iterable[Hashable] | None = None,
        *,
        figure: Figure | None = None,
        points: int = 50,
        method: str = "average",
    ) -> Array:
        """A panel of ``partial_dependence`` for each predictor. Ticks mark the presences.

        Parameters
        ----------
        predictors
            By default all.

        Returns
        -------
        numpy.ndarray
            The axes of the panels.
        """
        names = as_names(predictors) or self._model.predictors
        axes = panels(len(names), figure, size=(3, 2.2), sharey=True)
        for ax, name in zip(axes, names, strict=True):
            curve = partial_dependence(self._model, [name], points=points, method=method)
            draw_response(ax, self._model, curve)
        axes[0].set_ylim(bottom=0)
        axes[0].figure.supylabel("Suitability", fontsize="medium")
        return axes

    @styled
    @described(partial_dependence)
    def interaction(
        self,
        first: Hashable,
        second: Hashable,
        *,
        ax: Axes3D | None = None,
        points: int = 25,
        method: str = "average",
    ) -> Axes3D:
        """The surface of suitability over two predictors.

        Parameters
        ----------
        first, second
            Their names.
        ax
            Axes made with ``projection="3d"``; by default those of a new figure.

        Returns
        -------
        mpl_toolkits.mplot3d.Axes3D
            What was drawn on.
        """
        model = self._model
        surface = partial_dependence(model, [first, second], points=points, method=method)
        ax = ax or new_figure((6.5, 5)).add_subplot(projection="3d")
        positions = []
        for axis, name in (ax.xaxis, first), (ax.yaxis, second):
            values = surface[name].values
            axis.set_label_text(_label(model, name))
            if name in model.schema.categorical:
                positions.append(np.arange(len(values)))
                axis.set_ticks(positions[-1], _class_names(model, name, values))
            else:
                positions.append(values)
                axis.get_major_locator().set_params(nbins=4)
        ax.plot_surface(*np.meshgrid(*positions, indexing="ij"), surface.values, cmap="viridis")
        ax.set_zlabel("Suitability")
        ax.set_box_aspect(None, zoom=0.88)
        return ax

    @styled
    @described(permutation_importance)
    def importance(
        self,
        *,
        ax: Axes | None = None,
        table: pd.DataFrame | None = None,
        observed: ArrayLike | None = None,
        metric: str = "auc",
        repeats: int = 5,
        random_state: RandomState = 0,
    ) -> Axes:
        """Bars of ``permutation_importance``, with its standard deviation.

        Parameters
        ----------
        observed
            1 or 0 for each row of ``table``.

        Returns
        -------
        matplotlib.axes.Axes
            What was drawn on.
        """
        found = permutation_importance(
            self._model, table, observed, metric=metric, repeats=repeats, random_state=random_state
        )
        ax = axes_or_new(ax, (5.5, 1.2 + 0.28 * len(found)))
        return draw_importance(ax, self._model, found, metric)

    @styled
    @described()
    def roc(self, *, ax: Axes | None = None) -> Axes:
        """The ROC curve of each held-out fold.

        Returns
        -------
        matplotlib.axes.Axes
            What was drawn on.
        """
        rows = self._held_out()
        aucs = self._model.fold_scores["auc"]
        folds = [own for _, own in rows.groupby("fold")] if len(aucs) > 1 else [rows]
        ax = axes_or_new(ax, (4.5, 4.5))
        for k, own in enumerate(folds):
            y, p = paired(own["observed"], own["predicted"])
            counts = Confusion.at(y, p, np.append(np.unique(p), np.inf))
            label = f"fold {k + 1}: AUC {aucs.iloc[k]:.2f}"
            ax.plot(1 - counts.specificity, counts.sensitivity, color=colour(k), label=label)
        ax.plot([0, 1], [0, 1], ":", color="grey", label="chance")
        ax.set_xlabel(f"Share of {self._model.training.family.zeros} called suitable")
        ax.set_ylabel("Share of presences found")
        ax.set_aspect(1)
        ax.legend(loc="lower right")
        return ax

    @styled
    @described()
    def calibration(self, *, ax: Axes | None = None) -> Axes:
        """Held-out presence rate by suitability, with background weighted as in the fit.

        Returns
        -------
        matplotlib.axes.Axes
            What was drawn on.
        """
        model = self._model
        rows = self._held_out()
        y, p = paired(rows["observed"], rows["predicted"])
        ylabel = "Share of presences"
        if model.provenance["balance"] and not model.training.family.is_calibrated:
            y, p = _with_equal_classes(y, p)
            ylabel += " (classes weighted equally)"
        bins = calibration_bins(y, p)
        ax = axes_or_new(ax, (4.5, 4.5))
        ax.plot([0, 1], [0, 1], ":", color="grey")
        ax.plot(bins.predicted, bins.observed, "o-", color=BLUE)
        ax.set(xlabel="Predicted suitability", ylabel=ylabel, aspect=1)
        return ax

    @styled
    @described()
    def tss(self, *, ax: Axes | None = None) -> Axes:
        """The held-out TSS at each threshold.

        Returns
        -------
        matplotlib.axes.Axes
            What was drawn on.
        """
        rows = self._held_out()
        ax = axes_or_new(ax)
        ax.plot(tss_curve(rows["observed"], rows["predicted"]), color=BLUE)
        ax.axvline(self._model.threshold, color=VERMILION, label="model.threshold")
        ax.set(xlabel="Threshold", ylabel="True skill statistic")
        ax.legend()
        return ax

    @styled
    @described()
    def folds(self, *, ax: Axes | None = None) -> Axes:
        """Where the folds lie: background as dots, presences as markers.

        Returns
        -------
        matplotlib.axes.Axes
            What was drawn on.
        """
        sites = self._model.training
        if sites.places is None:
            raise ValueError(
                "This model holds no coordinates: it was loaded, or fitted without any."
            )
        folds = [own["row"].to_numpy() for _, own in self._held_out().groupby("fold")]
        ax = axes_or_new(ax, (6.5, 5.5))
        for k, rows in enumerate(folds):
            zeros = sites.places[rows[~sites.y[rows]]]
            ones = sites.places[rows[sites.y[rows]]]
            ax.scatter(zeros.x, zeros.y, s=3, color=colour(k), alpha=0.35, linewidths=0)
            ax.scatter(
                ones.x,
                ones.y,
                s=20,
                color=colour(k),
                marker=marker(k),
                edgecolors="black",
                linewidths=0.5,
                zorder=3,
                label=f"fold {k + 1}" if k < _MOST_FOLDS_NAMED else None,
            )
        frame_axes(ax, sites.places.crs, float(np.nanmean(sites.places.y)))
        legend_beside(ax)
        return ax
