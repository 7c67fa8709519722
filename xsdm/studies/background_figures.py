"""The figures of Cerasoli et al. (2017)."""

from typing import Any

from xsdm.explain import contributions, interactions, partial_dependence
from xsdm.report.maps import plot_map
from xsdm.report.model_plots import draw_response
from xsdm.report.style import GREEN, GREY, ORANGE, colour, panels, styled


class BackgroundFigures:
    """``study.plot``. Each method returns matplotlib axes."""

    def __init__(self, study: Any) -> None:
        self._study = study
        self._schemes = list(dict.fromkeys(scheme for _, scheme in study.models))

    @styled
    def boxes(self, metric: str = "auc") -> Any:
        """Figures 2 and 3: a column of ``study.samples`` by scheme. AUC comes with both TSS."""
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
                own = study.thresholds.xs(name)
                ax.plot(
                    [1, 2, 3],
                    own["p10_tss"],
                    "^",
                    color=ORANGE,
                    label="TSS, 10th percentile",
                    zorder=3,
                )
                ax.plot(
                    [1, 2, 3],
                    own["max_tss"],
                    "*",
                    color=GREEN,
                    label="TSS, maximum",
                    zorder=3,
                    markersize=9,
                )
        axes[0].set_ylabel(
            "AUC, and training TSS" if metric == "auc" else metric.replace("_", " ").capitalize()
        )
        if metric == "auc":
            axes[0].figure.legend(
                *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2
            )
        return axes

    @styled
    def tss(self) -> Any:
        """Figures S2 and S3: TSS by threshold."""
        axes = panels(len(self._study.species), sharey=True)
        for ax, name in zip(axes, self._study.species, strict=True):
            for k, scheme in enumerate(self._schemes):
                ax.plot(self._study.tss_curves[name, scheme], color=colour(k), label=scheme)
            ax.set(title=str(name), xlabel="Threshold")
        axes[0].set_ylabel("Training TSS")
        axes[0].legend()
        return axes

    def maps(self, species: Any = None) -> Any:
        """Figure 4: a row of maps per species. For one ``species``, its records are shown too."""
        study = self._study
        if species is None:
            return plot_map(study.maps)
        return plot_map(
            study.maps.sel(species=species),
            study.records[study.records[study.by] == species],
            title=str(species),
        )

    @styled
    def responses(self, species: Any) -> Any:
        """Figures 5 to 7: a row per scheme, with its three leading predictors."""
        models = [self._study.models[species, scheme] for scheme in self._schemes]
        count = min(3, len(models[0].predictors))
        axes = panels(count * len(models), columns=count, size=(3, 2.2), sharey="row").reshape(
            -1, count
        )
        for row, scheme, model in zip(axes, self._schemes, models, strict=True):
            for ax, (name, share) in zip(row, contributions(model).items(), strict=False):
                draw_response(ax, model, partial_dependence(model, [name]))
                ax.set_title(f"{scheme}: {share:.0f}%")
            row[0].set_ylabel("Suitability")
        axes[0, 0].figure.suptitle(str(species))
        return axes

    def interaction(
        self, species: Any, scheme: str = "RDM", pair: tuple[Any, Any] | None = None
    ) -> Any:
        """Figure 8: the surface over two predictors; by default the strongest pair of table 6."""
        model = self._study.models[species, scheme]
        return model.plot.interaction(
            *(pair or interactions(model, contributions(model).index[:3]).index[0])
        )
