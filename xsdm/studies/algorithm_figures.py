"""The figures of Konowalik and Nosol (2021)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import shapely
from matplotlib.axes import Axes
from scipy import stats
from scipy.cluster import hierarchy

from xsdm import studies
from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_choice
from xsdm.evaluation.metrics import LOWER_IS_BETTER
from xsdm.grid.grid import Grid
from xsdm.prepare.pca import pca
from xsdm.prepare.sample import sample
from xsdm.report.maps import frame_axes, map_coordinates, plot_map
from xsdm.report.style import BLUE, at_most, axes_or_new, colour, legend_beside, marker, styled

_MOST_POINTS = 1500
_LONGEST_ACRONYM = 4


def _label(metric: str) -> str:
    is_acronym = len(metric) <= _LONGEST_ACRONYM and metric != "bias"
    return metric.upper() if is_acronym else metric.replace("_", " ").capitalize()


def _ellipse(points: Array) -> Array:
    """The x and y of the curve around 95% of a normal distribution fitted to the points."""
    turn = np.linspace(0, 2 * np.pi, 100)
    circle = np.sqrt(stats.chi2.ppf(0.95, 2)) * np.array([np.cos(turn), np.sin(turn)])
    variances, directions = np.linalg.eigh(np.cov(points.T))
    return points.mean(axis=0)[:, None] + directions * np.sqrt(np.abs(variances)) @ circle


class AlgorithmFigures:
    """``study.plot``: the figures of Konowalik and Nosol (2021).

    Parameters
    ----------
    study
        From ``compare_models``.
    """

    def __init__(self, study: studies.ModelStudy) -> None:
        self._study = study
        self._sources = study.maps["source"].values.tolist()
        self._models = study.maps["model"].values.tolist()

    @styled
    @described()
    def extents(self, *, ax: Axes | None = None) -> Axes:
        """Figure 1: the convex hull of each source.

        Returns
        -------
        matplotlib.axes.Axes
            What was drawn on.
        """
        ax = axes_or_new(ax, (6.5, 5))
        grid = Grid.of(self._study.env)
        for k, (name, points) in enumerate(self._study.records.items()):
            xy = np.column_stack(map_coordinates(points, grid))
            hull = shapely.convex_hull(shapely.multipoints(xy[np.isfinite(xy).all(axis=1)]))
            ax.plot(*shapely.get_coordinates(hull).T, color=colour(k), label=name)
            x, y = at_most(xy, _MOST_POINTS).T
            ax.scatter(x, y, s=3, color=colour(k), linewidths=0)
        frame_axes(ax, grid.crs, grid.y.low + grid.y.span / 2)
        legend_beside(ax)
        return ax

    @styled
    @described()
    def coverage(self, *, ax: Axes | None = None) -> Axes:
        """Figure 2a: each source on the first two principal components, with its 95% ellipse.

        Returns
        -------
        matplotlib.axes.Axes
            What was drawn on.
        """
        ax = axes_or_new(ax, (6.5, 4.5))
        components = pca(self._study.env, n_components=2)
        for k, (name, points) in enumerate(self._study.records.items()):
            scores = components.transform(sample(self._study.env, points)).dropna().to_numpy()
            x, y = at_most(scores, _MOST_POINTS).T
            ax.scatter(x, y, s=6, color=colour(k), alpha=0.5, linewidths=0)
            if len(scores) > 2:
                ax.plot(*_ellipse(scores), color=colour(k), label=name)
        shares = components.explained_variance_ratio_
        ax.set(xlabel=f"PC 1 ({shares[0]:.0%} of variance)", ylabel=f"PC 2 ({shares[1]:.0%})")
        legend_beside(ax)
        return ax

    @styled
    @described()
    def scores(self, metric: str = "ground_truth", *, ax: Axes | None = None) -> Axes:
        """Figures 3a to 3d: one score for every algorithm and source. Better is higher up.

        Parameters
        ----------
        metric
            A column of ``study.scores``.

        Returns
        -------
        matplotlib.axes.Axes
            What was drawn on.
        """
        check_choice("metric", metric, self._study.scores.columns)
        ax = axes_or_new(ax, (8, 3.8))
        table = self._study.scores[metric].unstack("source")
        table = table.reindex(self._models, columns=self._sources)
        for k, name in enumerate(self._sources):
            shifted = np.arange(len(table)) + 0.5 * ((k + 0.5) / len(self._sources) - 0.5)
            ax.plot(shifted, table[name], marker(k), color=colour(k), label=name)
        ax.set_xticks(range(len(table)), self._models, rotation=45, ha="right")
        ax.set_ylabel(_label(metric))
        ax.yaxis.set_inverted(metric in LOWER_IS_BETTER)
        legend_beside(ax)
        return ax

    @styled
    @described()
    def pareto(self, metrics: Sequence[str] = ("auc", "mae"), *, ax: Axes | None = None) -> Axes:
        """Figures 3e, 3f and 6: two scores, with the Pareto front. Better is up and right.

        Parameters
        ----------
        metrics
            The columns of ``study.scores`` to rank by. The first two are the axes.

        Returns
        -------
        matplotlib.axes.Axes
            What was drawn on.
        """
        ranking = self._study.ranking(metrics)
        x, y = metrics[:2]
        ax = axes_or_new(ax, (7, 5))
        for (source, model), row in ranking.iterrows():
            ax.plot(
                row[x],
                row[y],
                marker(self._models.index(model)),
                color=colour(self._sources.index(source)),
                markeredgecolor="black" if row["pareto"] else "none",
                markersize=8,
            )
        front = ranking[ranking["pareto"]].sort_values(x)
        ax.plot(front[x], front[y], ":", color="black", label="Pareto front", zorder=1)
        # Empty lines, for the legend alone.
        for k, source in enumerate(self._sources):
            ax.plot([], [], color=colour(k), linewidth=5, label=source)
        for k, model in enumerate(self._models):
            ax.plot([], [], marker(k), color="grey", label=model)
        ax.set(xlabel=_label(x), ylabel=_label(y), title="Best: " + ", ".join(ranking.index[0]))
        ax.xaxis.set_inverted(x in LOWER_IS_BETTER)
        ax.yaxis.set_inverted(y in LOWER_IS_BETTER)
        legend_beside(ax)
        return ax

    @styled
    @described()
    def dendrogram(self, *, ax: Axes | None = None) -> Axes:
        """The maps by average linkage, each with the number of its cluster.

        Returns
        -------
        matplotlib.axes.Axes
            What was drawn on.
        """
        clusters = self._study.clusters
        ax = axes_or_new(ax, (6.5, 1 + 0.16 * len(clusters.labels)))
        labels = [f"{name} ({cluster})" for name, cluster in clusters.labels.items()]
        hierarchy.dendrogram(
            clusters.linkage,
            labels=labels,
            orientation="right",
            leaf_font_size=8,
            link_color_func=lambda _: BLUE,
            ax=ax,
        )
        ax.set_xlabel("Euclidean distance between standardised maps")
        return ax

    def cluster_means(self) -> Axes | Array:
        """Figure 4: the mean map of each cluster.

        Returns
        -------
        numpy.ndarray
            The axes of the panels.
        """
        means = self._study.clusters.means
        titles = [f"Cluster {k}" for k in means["cluster"].values]
        return plot_map(means.assign_coords(cluster=titles))

    def maps(self, source: str) -> Axes | Array:
        """Figure 5: every algorithm's map from one source.

        Parameters
        ----------
        source
            Its name.

        Returns
        -------
        numpy.ndarray
            The axes of the panels.
        """
        return plot_map(self._study.maps.sel(source=source), title=source)
