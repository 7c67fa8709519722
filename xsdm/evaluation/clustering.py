"""Groups of maps that look alike."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

from xsdm.arrays import Array
from xsdm.common.messages import check_choice
from xsdm.grid.blockwise import reduce_blocks
from xsdm.grid.grid import Grid
from xsdm.grid.moments import Moments
from xsdm.grid.stack import Block, Stack

METHODS = ("hierarchical", "kmeans", "pam")


@dataclass(frozen=True)
class MapClusters:
    """The result of ``cluster_maps``.

    Attributes
    ----------
    distances
        Euclidean, between maps standardised to mean 0 and standard deviation 1.
    validity
        ``silhouette`` and ``dunn`` for each method and number of clusters tried, best first.
    labels
        The cluster of each map, from 1, in the best partition.
    linkage
        Average linkage, for a dendrogram.
    means
        Each cluster's mean map, lazy if the maps are.
    """

    distances: pd.DataFrame
    validity: pd.DataFrame
    labels: pd.Series
    linkage: Array
    means: xr.DataArray


def dunn_index(distances: ArrayLike, labels: ArrayLike) -> float:
    """The smallest distance between clusters over the largest within one.

    Parameters
    ----------
    distances
        A square matrix.
    labels
        The cluster of each of its rows.

    Returns
    -------
    float
        Higher for clusters that are compact and far apart; infinite if each is one point.
    """
    matrix = np.asarray(distances)
    same = np.equal.outer(labels, labels)
    widest = matrix[same].max()
    return float(matrix[~same].min() / widest) if widest else np.inf


def partition(distances: Array, method: str, k: int) -> Array:
    """Labels from 0, by average linkage, by k-means started from that, or around medoids."""
    check_choice("method", method, METHODS)
    if method == "pam":
        return distances[:, _medoids(distances, k)].argmin(axis=1)
    labels = hierarchy.cut_tree(_linkage(distances), k).ravel()
    if method == "hierarchical":
        return np.asarray(labels)
    # Classical scaling recovers points with exactly these distances.
    squared = distances**2
    centred = squared - squared.mean(axis=0) - squared.mean(axis=1)[:, None] + squared.mean()
    values, vectors = np.linalg.eigh(-centred / 2)
    points = vectors * np.sqrt(np.maximum(values, 0))
    starts = np.array([points[labels == cluster].mean(axis=0) for cluster in range(k)])
    return np.asarray(KMeans(k, init=starts, n_init=1).fit_predict(points))


def _linkage(distances: Array) -> Array:
    return np.asarray(hierarchy.linkage(squareform(distances, checks=False), "average"))


def _medoids(distances: Array, k: int) -> list[int]:
    """Kaufman and Rousseeuw's build, then swap."""

    def best_with(others: list[int]) -> tuple[float, list[int]]:
        nearest = distances[:, others].min(axis=1, initial=np.inf, keepdims=True)
        costs = np.minimum(distances, nearest).sum(axis=0)
        return costs.min(), [*others, int(costs.argmin())]

    cost = np.inf
    chosen: list[int] = []
    for _ in range(k):
        cost, chosen = best_with(chosen)
    while True:
        swap_cost, swapped = min(best_with(chosen[:j] + chosen[j + 1 :]) for j in range(k))
        if swap_cost >= cost * (1 - 1e-12):
            return chosen
        cost = swap_cost
        chosen = swapped


def _moments(block: Block) -> Moments:
    return Moments.of(block.layers)


def cluster_maps(
    maps: xr.DataArray,
    *,
    methods: Iterable[str] = METHODS,
    n_clusters: Iterable[int] = range(2, 7),
) -> MapClusters:
    """Cluster the maps along the non-spatial dimensions, reading each chunk once.

    The method and the number of clusters are those with the best mean rank on silhouette width
    and Dunn index. Only cells that are valid in every map count.

    Parameters
    ----------
    maps
        Three or more, as ``predict`` gives for a mapping of models.
    methods
        Those to try, of "hierarchical" (average linkage), "kmeans" and "pam" (around medoids).
    n_clusters
        The numbers of clusters to try.

    Returns
    -------
    MapClusters
        Each map's cluster in ``labels`` and the clusters' ``means``; also the ``distances``, their
        ``linkage``, and the ``validity`` of each partition tried.
    """
    grid = Grid.of(maps)
    dims: list[Hashable] = [dim for dim in maps.dims if dim not in grid.dims]
    ordered = maps.transpose(*dims, *grid.dims)
    layers = [ordered.variable[at] for at in np.ndindex(ordered.shape[:-2])]
    if len(layers) < 3:
        raise ValueError(f"Clustering needs at least three maps, got {len(layers)}.")
    stack = Stack(maps, grid, tuple(range(len(layers))), tuple(layers))
    distances = _distances(stack)
    distinct = len(np.unique(distances.argmin(axis=1)))
    counts = [k for k in n_clusters if 2 <= k <= min(distinct, len(layers) - 1)]
    if not counts:
        raise ValueError(f"Cannot form that many clusters from {distinct} different maps.")
    tried = {(method, k): partition(distances, method, k) for method in methods for k in counts}
    validity = _validity(distances, tried)
    labels = pd.factorize(tried[validity.index[0]])[0] + 1
    indexes = [ordered.get_index(dim) for dim in dims]
    index = indexes[0] if len(dims) == 1 else pd.MultiIndex.from_product(indexes, names=dims)
    return MapClusters(
        distances=pd.DataFrame(distances, index, index),
        validity=validity,
        labels=pd.Series(labels, index, name="cluster"),
        linkage=_linkage(distances),
        means=_means(stack, labels),
    )


def _distances(stack: Stack) -> Array:
    """Between the standardised layers, from their correlations."""
    moments = reduce_blocks(stack, _moments, Moments.merge, "map-distances")
    if moments.count < 2:
        raise ValueError("No cells are valid in every map. Leave out the maps of failed fits.")
    r = moments.correlation
    squared = (np.add.outer(np.diag(r), np.diag(r)) - 2 * r) * (moments.count - 1)
    return np.sqrt(np.where(squared > 1e-12 * moments.count, squared, 0))


def _validity(distances: Array, tried: dict[tuple[str, int], Array]) -> pd.DataFrame:
    """A row per partition, best first."""
    labels = list(tried.values())
    scores = {
        "silhouette": [silhouette_score(distances, own, metric="precomputed") for own in labels],
        "dunn": [dunn_index(distances, own) for own in labels],
    }
    table = pd.DataFrame(scores, pd.MultiIndex.from_tuples(tried, names=["method", "clusters"]))
    ranks = table.round(9).rank(ascending=False, method="min")
    return table.iloc[np.lexsort((ranks["silhouette"], ranks.mean(axis=1)))]


def _means(stack: Stack, labels: Array) -> xr.DataArray:
    clusters = np.unique(labels)
    means = []
    for cluster in clusters:
        members = [stack.variables[k].data for k in np.flatnonzero(labels == cluster)]
        means.append(sum(members) / len(members))
    return stack.wrap(np.stack(means), "suitability", "cluster").assign_coords(cluster=clusters)
