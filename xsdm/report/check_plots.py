"""The methods of ``model.plot`` that check a model against sites that it never saw."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter
from scipy.stats import beta

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.evaluation.metrics import calibration_bins
from xsdm.evaluation.thresholds import Confusion, paired, tss_curve
from xsdm.fitting.model import Model
from xsdm.report.labels import quantity, rounded
from xsdm.report.maps import frame_axes
from xsdm.report.plots_base import Plots
from xsdm.report.style import BLUE, VERMILION, axes_or_new, colour, legend_beside, marker, styled

_MOST_FOLDS_NAMED = 10


def _with_equal_classes(y: Array, p: Array) -> tuple[Array, Array]:
    """The presences, repeated until they are as many as the other sites; then those."""
    ones = np.flatnonzero(y)
    zeros = np.flatnonzero(~y)
    rows = np.append(np.resize(ones, max(len(ones), len(zeros))), zeros)
    return y[rows], p[rows]


def _share_limits(shares: Array, sizes: Array) -> Array:
    """The ends of Jeffreys' 95% interval."""
    return np.asarray(
        beta.ppf([[0.025], [0.975]], shares * sizes + 0.5, (1 - shares) * sizes + 0.5)
    )


def _draw_count_calibration(ax: Axes, model: Model, rows: pd.DataFrame) -> Axes:
    rising = rows.assign(expected=rows["predicted"] * rows["effort"]).sort_values("predicted")
    tenths = rising.groupby(np.arange(len(rising)) * 10 // len(rising)).sum()
    predicted = tenths["expected"] / tenths["effort"]
    observed = tenths["observed"] / tenths["effort"]
    _square_root_axes(ax, max(predicted.max(), observed.max()))
    ax.plot(predicted, observed, "o-", color=BLUE, clip_on=False)
    ax.set(xlabel=f"Predicted {quantity(model)}", ylabel=f"Observed {quantity(model)}")
    return ax


def _square_root_axes(ax: Axes, highest: float) -> None:
    """With the line of agreement. Counts then scatter about as widely all along it."""
    top = 1.05 * highest or 1.0
    ax.plot([0, top], [0, top], ":", color="grey")
    scale = (lambda count: np.sqrt(np.maximum(count, 0)), np.square)
    ax.set_xscale("function", functions=scale)
    ax.set_yscale("function", functions=scale)
    ticks = sorted({float(f"{top * share:.1g}") for share in (0, 0.02, 0.1, 0.3, 0.7)})
    for axis in ax.xaxis, ax.yaxis:
        axis.set_ticks(ticks)
        axis.set_major_formatter(FuncFormatter(lambda value, _: rounded(value)))
    ax.set(xlim=(0, top), ylim=(0, top), box_aspect=1)


class CheckPlots(Plots):
    def _held_out(self) -> pd.DataFrame:
        if self._model.held_out.empty:
            raise ValueError(
                "This model has no background or absences, so it was not cross-validated."
            )
        return self._model.held_out

    def _presences_held_out(self, what: str) -> pd.DataFrame:
        if self._model.training.family.is_count:
            raise ValueError(
                f"A model of counts has no threshold, and so no {what}. Use "
                "model.plot.observed() or model.plot.calibration()."
            )
        return self._held_out()

    @styled
    @described()
    def roc(self, *, ax: Axes | None = None) -> Axes:
        """The ROC curve of each held-out fold.

        Returns
        -------
        matplotlib.axes.Axes
            What was drawn on.
        """
        rows = self._presences_held_out("ROC curve")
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

        For a survey, bars span 95% of what chance allows each share. For counts, it is the count
        per unit of effort in each tenth of the sites.

        Returns
        -------
        matplotlib.axes.Axes
            What was drawn on.
        """
        model = self._model
        rows = self._held_out()
        ax = axes_or_new(ax, (4.5, 4.5))
        if model.training.family.is_count:
            return _draw_count_calibration(ax, model, rows)
        y, p = paired(rows["observed"], rows["predicted"])
        ylabel = "Share of presences"
        if model.provenance["balance"] and not model.training.family.is_calibrated:
            y, p = _with_equal_classes(y, p)
            ylabel += "\n(classes weighted equally)"
        bins = calibration_bins(y, p)
        ax.plot([0, 1], [0, 1], ":", color="grey")
        ax.plot(bins.predicted, bins.observed, "o-", color=BLUE)
        if model.training.family.is_calibrated:
            ax.vlines(
                bins.predicted, *_share_limits(bins.observed, bins.share * len(y)), color=BLUE
            )
        ax.set(xlabel=f"Predicted {quantity(model)}", ylabel=ylabel, aspect=1)
        return ax

    @styled
    @described()
    def observed(self, *, ax: Axes | None = None) -> Axes:
        """Each held-out site's count, against the one expected for its effort.

        Returns
        -------
        matplotlib.axes.Axes
            What was drawn on. Both scales follow the square root.
        """
        if not self._model.training.family.is_count:
            raise ValueError(
                "Only a model of counts has counts to compare. For presences, use "
                "model.plot.calibration()."
            )
        rows = self._held_out()
        expected = (rows["predicted"] * rows["effort"]).to_numpy()
        observed = rows["observed"].to_numpy()
        ax = axes_or_new(ax, (4.5, 4.5))
        faintness = float(np.clip(200 / len(rows), 0.08, 0.6))
        ax.scatter(
            expected, observed, s=14, color=BLUE, alpha=faintness, linewidths=0, clip_on=False
        )
        _square_root_axes(ax, max(expected.max(), observed.max()))
        ax.set(xlabel="Expected count", ylabel="Observed count")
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
        rows = self._presences_held_out("true skill statistic")
        ax = axes_or_new(ax)
        ax.plot(tss_curve(rows["observed"], rows["predicted"]), color=BLUE)
        ax.axvline(self._model.threshold, color=VERMILION, label="model.threshold")
        ax.set(xlabel="Threshold", ylabel="True skill statistic")
        ax.legend()
        return ax

    @styled
    @described()
    def folds(self, *, ax: Axes | None = None) -> Axes:
        """Where the folds lie: background or absences as dots, presences as markers.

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
        size, alpha = (9, 0.6) if sites.family.is_calibrated else (2, 0.35)
        for k, rows in enumerate(folds):
            zeros = sites.places[rows[~sites.y[rows]]]
            ones = sites.places[rows[sites.y[rows]]]
            ax.scatter(zeros.x, zeros.y, s=size, color=colour(k), alpha=alpha, linewidths=0)
            ax.scatter(
                ones.x,
                ones.y,
                s=14,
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
