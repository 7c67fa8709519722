"""The figures of Konowalik and Nosol (2021)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from matplotlib.lines import Line2D
from scipy import stats
from scipy.cluster import hierarchy

from xsdm.common.messages import check_choice
from xsdm.evaluation.metrics import LOWER_IS_BETTER
from xsdm.grid.grid import Grid
from xsdm.grid.sampling import sample
from xsdm.prepare.pca import pca
from xsdm.report.maps import frame_axes, map_coordinates, plot_map
from xsdm.report.style import BLUE, axes_or_new, colour, marker, styled

_MOST_POINTS = 1500
_OUTSIDE: Any = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}


def _label(metric: str) -> str:
    return (
        metric.replace("_", " ").capitalize() if metric[4:] or metric == "bias" else metric.upper()
    )


class AlgorithmFigures:
    """``study.plot``. Each method returns matplotlib axes."""

    def __init__(self, study: Any) -> None:
        self._study = study
        self._sources, self._models = (
            study.maps[dim].values.tolist() for dim in ("source", "model")
        )

    @styled
    def extents(self, *, ax: Any = None) -> Any:
        """Figure 1: the convex hull of each source."""
        ax, grid = axes_or_new(ax, (6.5, 5)), Grid.of(self._study.env)
        for k, (name, points) in enumerate(self._study.records.items()):
            xy = np.column_stack(map_coordinates(points, grid))
            hull = shapely.convex_hull(shapely.multipoints(xy[np.isfinite(xy).all(axis=1)]))
            ax.plot(*shapely.get_coordinates(hull).T, color=colour(k), label=name)
            ax.scatter(*xy[:: len(xy) // _MOST_POINTS + 1].T, s=3, color=colour(k), linewidths=0)
        frame_axes(ax, grid.crs, grid.y.low + grid.y.span / 2)
        ax.legend(**_OUTSIDE)
        return ax

    @styled
    def coverage(self, *, ax: Any = None) -> Any:
        """Figure 2a: each source on the first two principal components, with its 95% ellipse."""
        ax, axes = axes_or_new(ax, (6.5, 4.5)), pca(self._study.env, n_components=2)
        turn = np.linspace(0, 2 * np.pi, 100)
        circle = np.sqrt(stats.chi2.ppf(0.95, 2)) * np.array([np.cos(turn), np.sin(turn)])
        for k, (name, points) in enumerate(self._study.records.items()):
            scores = axes.transform(sample(self._study.env, points)).dropna().to_numpy()
            ax.scatter(
                *scores[:: len(scores) // _MOST_POINTS + 1].T,
                s=6,
                color=colour(k),
                alpha=0.5,
                linewidths=0,
            )
            if len(scores) > 2:
                variances, directions = np.linalg.eigh(np.cov(scores.T))
                ellipse = (
                    scores.mean(axis=0)[:, None] + directions * np.sqrt(np.abs(variances)) @ circle
                )
                ax.plot(*ellipse, color=colour(k), label=name)
        shares = axes.explained_variance_ratio_
        ax.set(xlabel=f"PC 1 ({shares[0]:.0%} of variance)", ylabel=f"PC 2 ({shares[1]:.0%})")
        ax.legend(**_OUTSIDE)
        return ax

    @styled
    def scores(self, metric: str = "ground_truth", *, ax: Any = None) -> Any:
        """Figures 3a to 3d: one score for every algorithm and source. Better is higher up."""
        check_choice("metric", metric, self._study.scores.columns)
        ax, table = axes_or_new(ax, (8, 3.8)), self._study.scores[metric].unstack("source")
        table = table.reindex(self._models, columns=self._sources)
        for k, name in enumerate(self._sources):
            shifted = np.arange(len(table)) + 0.5 * ((k + 0.5) / len(self._sources) - 0.5)
            ax.plot(shifted, table[name], marker(k), color=colour(k), label=name)
        ax.set_xticks(range(len(table)), self._models, rotation=45, ha="right")
        ax.set_ylabel(_label(metric))
        ax.yaxis.set_inverted(metric in LOWER_IS_BETTER)
        ax.legend(**_OUTSIDE)
        return ax

    @styled
    def pareto(self, metrics: Sequence[str] = ("auc", "mae"), *, ax: Any = None) -> Any:
        """Figures 3e, 3f and 6: two scores, with the Pareto front. Better is up and right."""
        ax, ranking, (x, y) = axes_or_new(ax, (7, 5)), self._study.ranking(metrics), metrics[:2]
        for (source, model), row in ranking.iterrows():
            shape = marker(self._models.index(model))
            edge = "black" if row["pareto"] else "none"
            ax.plot(
                row[x],
                row[y],
                shape,
                color=colour(self._sources.index(source)),
                markeredgecolor=edge,
                markersize=8,
            )
        front = ranking[ranking["pareto"]].sort_values(x)
        handles = ax.plot(front[x], front[y], ":", color="black", label="Pareto front", zorder=1)
        handles += [
            Line2D([], [], color=colour(k), linewidth=5, label=s)
            for k, s in enumerate(self._sources)
        ]
        handles += [
            Line2D([], [], color="grey", linestyle="", marker=marker(k), label=name)
            for k, name in enumerate(self._models)
        ]
        ax.set(xlabel=_label(x), ylabel=_label(y), title="Best: " + ", ".join(ranking.index[0]))
        ax.xaxis.set_inverted(x in LOWER_IS_BETTER)
        ax.yaxis.set_inverted(y in LOWER_IS_BETTER)
        ax.legend(handles=handles, **_OUTSIDE)
        return ax

    @styled
    def dendrogram(self, *, ax: Any = None) -> Any:
        """The maps by average linkage, each with the number of its cluster."""
        clusters = self._study.clusters
        ax = axes_or_new(ax, (6.5, 1 + 0.16 * len(clusters.labels)))
        labels = [f"{name} ({cluster})" for name, cluster in clusters.labels.items()]
        options = {"orientation": "right", "leaf_font_size": 8, "link_color_func": lambda _: BLUE}
        hierarchy.dendrogram(clusters.linkage, labels=labels, ax=ax, **options)
        ax.set_xlabel("Euclidean distance between standardised maps")
        return ax

    def cluster_means(self) -> Any:
        """Figure 4: the mean map of each cluster."""
        means = self._study.clusters.means
        return plot_map(
            means.assign_coords(cluster=[f"Cluster {k}" for k in means["cluster"].values])
        )

    def maps(self, source: str) -> Any:
        """Figure 5: every algorithm's map from one source."""
        return plot_map(self._study.maps.sel(source=source), title=source)
