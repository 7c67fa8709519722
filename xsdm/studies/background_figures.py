"""The figures of Cerasoli et al. (2017)."""

from __future__ import annotations

from collections.abc import Hashable

from matplotlib.axes import Axes
from mpl_toolkits.mplot3d import Axes3D

from xsdm import studies
from xsdm.arrays import Array
from xsdm.explain import contributions, interactions, partial_dependence
from xsdm.report.maps import plot_map
from xsdm.report.model_plots import draw_response
from xsdm.report.style import GREEN, GREY, ORANGE, colour, panels, styled

LEADING = 3
"""How many of a model's predictors the paper shows."""


class BackgroundFigures:
    """``study.plot``: the figures of Cerasoli et al. (2017).

    Parameters
    ----------
    study
        From ``compare_backgrounds``.
    """

    def __init__(self, study: studies.BackgroundStudy) -> None:
        self._study = study
        self._schemes = list(dict.fromkeys(scheme for _, scheme in study.models))

    @styled
    def boxes(self, metric: str = "auc") -> Array:
        """Figures 2 and 3: a column of ``study.samples`` by scheme. AUC comes with both TSS.

        Parameters
        ----------
        metric
            The column, such as "auc" or "deviance_explained".

        Returns
        -------
        numpy.ndarray
            The axes of the panels.
        """
        study = self._study
        axes = panels(len(study.species), size=(3, 3.2), sharey=True)
        for ax, name in zip(axes, study.species, strict=True):
            ax.boxplot(
                [study.sample(name, scheme, metric) for scheme in self._schemes],
                tick_labels=self._schemes,
                showmeans=True,
                patch_artist=True,
                boxprops={"facecolor": GREY},
                medianprops={"color": "black"},
                meanprops={"marker": "s", "markerfacecolor": "white", "markeredgecolor": "black"},
            )
            ax.set_title(str(name))
        if metric == "auc":
            self._add_tss(axes)
        else:
            axes[0].set_ylabel(metric.replace("_", " ").capitalize())
        return axes

    def _add_tss(self, axes: Array) -> None:
        boxes = range(1, len(self._schemes) + 1)
        for ax, name in zip(axes, self._study.species, strict=True):
            own = self._study.thresholds.xs(name)
            ax.plot(boxes, own["p10_tss"], "^", c=ORANGE, label="TSS, 10th percentile", zorder=3)
            ax.plot(boxes, own["max_tss"], "*", c=GREEN, label="TSS, maximum", zorder=3, ms=9)
        axes[0].set_ylabel("AUC, and training TSS")
        handles, labels = axes[0].get_legend_handles_labels()
        axes[0].figure.legend(handles, labels, loc="outside lower center", ncols=2)

    @styled
    def tss(self) -> Array:
        """Figures S2 and S3: TSS by threshold.

        Returns
        -------
        numpy.ndarray
            The axes of the panels.
        """
        axes = panels(len(self._study.species), sharey=True)
        for ax, name in zip(axes, self._study.species, strict=True):
            for k, scheme in enumerate(self._schemes):
                ax.plot(self._study.tss_curves[name, scheme], color=colour(k), label=scheme)
            ax.set(title=str(name), xlabel="Threshold")
        axes[0].set_ylabel("Training TSS")
        axes[0].legend()
        return axes

    def maps(self, species: Hashable | None = None) -> Axes | Array:
        """Figure 4: a row of maps per species. For one ``species``, its records are shown too.

        Parameters
        ----------
        species
            One of ``study.species``; by default all.

        Returns
        -------
        numpy.ndarray
            The axes of the panels.
        """
        study = self._study
        if species is None:
            return plot_map(study.maps)
        records = study.records[study.records[study.by] == species]
        return plot_map(study.maps.sel(species=species), records, title=str(species))

    @styled
    def responses(self, species: Hashable) -> Array:
        """Figures 5 to 7: a row per scheme, with its three leading predictors.

        Parameters
        ----------
        species
            One of ``study.species``.

        Returns
        -------
        numpy.ndarray
            The axes of the panels.
        """
        models = [self._study.models[species, scheme] for scheme in self._schemes]
        count = min(LEADING, len(models[0].predictors))
        axes = panels(count * len(models), columns=count, size=(3, 2.2), sharey="row")
        axes = axes.reshape(-1, count)
        for row, scheme, model in zip(axes, self._schemes, models, strict=True):
            for ax, (name, share) in zip(row, contributions(model).items(), strict=False):
                draw_response(ax, model, partial_dependence(model, [name]))
                ax.set_title(f"{scheme}: {share:.0f}%")
            row[0].set_ylabel("Suitability")
        axes[0, 0].figure.suptitle(str(species))
        return axes

    def interaction(
        self, species: Hashable, scheme: str = "RDM", pair: tuple[Hashable, Hashable] | None = None
    ) -> Axes3D:
        """Figure 8: the surface over two predictors.

        Parameters
        ----------
        species
            One of ``study.species``.
        scheme
            "UTGB", "WTGB" or "RDM".
        pair
            The predictors; by default the strongest pair of table 6.

        Returns
        -------
        mpl_toolkits.mplot3d.Axes3D
            What was drawn on.
        """
        model = self._study.models[species, scheme]
        if pair is None:
            leading = contributions(model).index[:LEADING]
            pair = interactions(model, leading).index[0]
        return model.plot.interaction(*pair, surface=True)
