"""``model.plot``. Each method returns matplotlib axes."""

import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.names import standard_name
from xsdm.common.schema import as_names
from xsdm.evaluation.metrics import calibration_bins
from xsdm.evaluation.thresholds import Confusion, paired, tss_curve
from xsdm.explain import partial_dependence, permutation_importance
from xsdm.fitting.model import Model
from xsdm.prepare.bioclim import LONG_NAMES
from xsdm.project.change import range_change
from xsdm.project.novelty import novelty
from xsdm.project.predict import predict
from xsdm.report.maps import frame_axes, plot_map
from xsdm.report.style import (
    BLUE,
    MARKERS,
    VERMILION,
    axes_or_new,
    colour,
    new_figure,
    panels,
    styled,
    with_unit,
)


def _label(model: Model, name: Any) -> str:
    standard = standard_name(name)
    described = f"{standard}: {LONG_NAMES[standard].lower()}" if standard in LONG_NAMES else name
    return with_unit(described, model.provenance.get("units", {}).get(name))


def _class_names(model: Model, name: Any, values: Array) -> list[str]:
    labels = dict(model.provenance.get("classes", {}).get(name, []))
    return [
        value if isinstance(value, str) else labels.get(value, f"{value:g}").replace("_", " ")
        for value in values
    ]


def draw_response(ax: Any, model: Model, name: Any, **options: Any) -> None:
    """A curve with a tick for each presence, or a bar for each class."""
    curve = partial_dependence(model, [name], **options)
    if name in model.schema.categorical:
        labels = _class_names(model, name, curve[name].values)
        ax.bar(range(len(labels)), curve.values, color=BLUE, tick_label=labels)
        ax.tick_params(
            axis="x", labelsize="x-small", labelrotation=90 * (len("".join(labels)) > 24)
        )
    else:
        presences = model.training.X[model.training.y, model.predictors.index(name)]
        ticks = presences[:: len(presences) // 300 + 1]
        ax.plot(curve[name], curve, color=BLUE)
        ax.plot(
            ticks,
            np.full(len(ticks), 0.025),
            "|",
            color=VERMILION,
            alpha=0.5,
            transform=ax.get_xaxis_transform(),
        )
    ax.set_xlabel(textwrap.fill(_label(model, name), 32))


class ModelPlots:
    """Plots of one model. Those of maps take a Dataset; by default the one it was fitted on."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def _env(self, env: xr.Dataset | None) -> xr.Dataset:
        env = self._model.env if env is None else env
        if env is None:
            raise ValueError("This model was not fitted on rasters here. Pass the Dataset to map.")
        return env

    def map(self, env: xr.Dataset | None = None, *, records: bool = True, **options: Any) -> Any:
        """Suitability, with the presences and the edge of the study area."""
        data = self._model.training
        points = data.places[data.y] if records and data.places is not None else None
        env = self._env(env)
        area = self._model.study_area.on(env) if records else None
        return plot_map(predict(env, self._model), points, study_area=area, **options)

    def novelty(self, env: xr.Dataset | None = None, *, layer: str = "mess", **options: Any) -> Any:
        """One layer of ``ds.sdm.novelty``. In the default, red is outside the training range."""
        return plot_map(novelty(self._env(env), self._model)[layer], **options)

    def range_change(
        self,
        future: xr.Dataset,
        env: xr.Dataset | None = None,
        *,
        dispersal: str | float = "unlimited",
        **options: Any,
    ) -> Any:
        """Loss, stable range and gain, at the model's threshold."""
        maps = (predict(each, self._model) for each in (self._env(env), future))
        return plot_map(
            range_change(*maps, threshold=self._model.threshold, dispersal=dispersal).map, **options
        )

    @styled
    def response(
        self, predictors: Iterable[Any] | None = None, *, figure: Any = None, **options: Any
    ) -> Any:
        """A panel of ``partial_dependence`` for each predictor."""
        names = as_names(predictors) or self._model.predictors
        axes = panels(len(names), figure, size=(3, 2.2), sharey=True)
        for ax, name in zip(axes, names, strict=True):
            draw_response(ax, self._model, name, **options)
        axes[0].set_ylim(bottom=0)
        axes[0].figure.supylabel("Suitability", fontsize="medium")
        return axes

    @styled
    def interaction(self, first: Any, second: Any, *, ax: Any = None, **options: Any) -> Any:
        """The surface of suitability over two predictors. ``ax`` must be 3-D."""
        surface = partial_dependence(self._model, [first, second], **{"points": 25, **options})
        ax = ax or new_figure((6.5, 5)).add_subplot(projection="3d")
        places = []
        for axis, name in (ax.xaxis, first), (ax.yaxis, second):
            is_class = name in self._model.schema.categorical
            places.append(np.arange(surface.sizes[name]) if is_class else surface[name].values)
            axis.set_label_text(_label(self._model, name))
            if is_class:
                axis.set_ticks(places[-1], _class_names(self._model, name, surface[name].values))
            else:
                axis.get_major_locator().set_params(nbins=4)
        ax.plot_surface(*np.meshgrid(*places, indexing="ij"), surface.values, cmap="viridis")
        ax.set_zlabel("Suitability")
        ax.set_box_aspect(None, zoom=0.88)
        return ax

    @styled
    def importance(self, *, ax: Any = None, **options: Any) -> Any:
        """Bars of ``permutation_importance``."""
        table = permutation_importance(self._model, **options)[::-1]
        ax = axes_or_new(ax, (5.5, 1.2 + 0.28 * len(table)))
        labels = [_label(self._model, name) for name in table.index]
        ax.barh(labels, table["importance"], xerr=table["sd"], color=BLUE)
        ax.set_xlabel(f"Loss of {options.get('metric', 'auc').upper()} when shuffled")
        return ax

    def _held_out(self) -> Any:
        if self._model.held_out.empty:
            raise ValueError(
                "This model has no background or absences, so it was not cross-validated."
            )
        return self._model.held_out

    @styled
    def roc(self, *, ax: Any = None) -> Any:
        """The ROC curve of each held-out fold."""
        ax, rows, scores = axes_or_new(ax, (4.5, 4.5)), self._held_out(), self._model.fold_scores
        folds = [own for _, own in rows.groupby("fold")] if len(scores) > 1 else [rows]
        for k, own in enumerate(folds):
            y, p = paired(own["observed"], own["predicted"])
            counts = Confusion.at(y, p, np.append(np.unique(p), np.inf))
            label = f"fold {k + 1}: AUC {scores['auc'].iloc[k]:.2f}"
            ax.plot(1 - counts.specificity, counts.sensitivity, color=colour(k), label=label)
        ax.plot([0, 1], [0, 1], ":", color="grey", label="chance")
        zeros = self._model.training.family.zeros
        ax.set(
            xlabel=f"Share of {zeros} called suitable", ylabel="Share of presences found", aspect=1
        )
        ax.legend(loc="lower right")
        return ax

    @styled
    def calibration(self, *, ax: Any = None) -> Any:
        """Held-out presence rate by suitability, with background weighted as in the fit."""
        ax, rows = axes_or_new(ax, (4.5, 4.5)), self._held_out()
        y, p = paired(rows["observed"], rows["predicted"])
        is_balanced = (
            self._model.provenance["balance"] and not self._model.training.family.is_calibrated
        )
        if is_balanced:
            repeated = np.r_[
                np.resize(np.flatnonzero(y), max((~y).sum(), y.sum())), np.flatnonzero(~y)
            ]
            y, p = y[repeated], p[repeated]
        bins = calibration_bins(y, p)
        ax.plot([0, 1], [0, 1], ":", color="grey")
        ax.plot(bins["predicted"], bins["observed"], "o-", color=BLUE)
        ylabel = "Share of presences" + (" (classes weighted equally)" if is_balanced else "")
        ax.set(xlabel="Predicted suitability", ylabel=ylabel, aspect=1)
        return ax

    @styled
    def tss(self, *, ax: Any = None) -> Any:
        """The held-out TSS at each threshold."""
        ax, rows = axes_or_new(ax), self._held_out()
        ax.plot(tss_curve(rows["observed"], rows["predicted"]), color=BLUE)
        ax.axvline(self._model.threshold, color=VERMILION, label="model.threshold")
        ax.set(xlabel="Threshold", ylabel="True skill statistic")
        ax.legend()
        return ax

    @styled
    def folds(self, *, ax: Any = None) -> Any:
        """Where the folds lie: background as dots, presences as markers."""
        data = self._model.training
        if data.places is None:
            raise ValueError(
                "This model holds no coordinates: it was loaded, or fitted without any."
            )
        ax = axes_or_new(ax, (6.5, 5.5))
        for k, rows in enumerate(
            own["row"].to_numpy() for _, own in self._held_out().groupby("fold")
        ):
            zeros, ones = data.places[rows[~data.y[rows]]], data.places[rows[data.y[rows]]]
            ax.scatter(zeros.x, zeros.y, s=3, color=colour(k), alpha=0.35, linewidths=0)
            marks = {
                "marker": MARKERS[k % len(MARKERS)],
                "edgecolors": "black",
                "linewidths": 0.5,
                "zorder": 3,
            }
            ax.scatter(
                ones.x,
                ones.y,
                s=20,
                color=colour(k),
                label=f"fold {k + 1}" if k < 10 else None,
                **marks,
            )
        frame_axes(ax, data.places.crs, float(np.nanmean(data.places.y)))
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        return ax
