"""Groups of maps that look alike."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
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
    """The result of ``cluster_maps``."""

    distances: pd.DataFrame
    """Euclidean, between maps standardised to mean 0 and standard deviation 1."""
    validity: pd.DataFrame
    """``silhouette`` and ``dunn`` for each method and number of clusters tried, best first."""
    labels: pd.Series
    """The cluster of each map, from 1, in the best partition."""
    linkage: Array
    """Average linkage, for a dendrogram."""
    means: xr.DataArray
    """Each cluster's mean map, lazy if the maps are."""


def dunn_index(distances: Array, labels: Array) -> float:
    """The smallest distance between clusters over the largest within one."""
    same = np.equal.outer(labels, labels)
    widest = np.asarray(distances)[same].max()
    return float(np.asarray(distances)[~same].min() / widest) if widest else np.inf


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

    cost, chosen = np.inf, list[int]()
    for _ in range(k):
        cost, chosen = best_with(chosen)
    while True:
        swap_cost, swapped = min(best_with(chosen[:j] + chosen[j + 1 :]) for j in range(k))
        if swap_cost >= cost * (1 - 1e-12):
            return chosen
        cost, chosen = swap_cost, swapped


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
    """
    grid = Grid.of(maps)
    dims: list[Hashable] = [dim for dim in maps.dims if dim not in grid.dims]
    ordered = maps.transpose(*dims, *grid.dims)
    layers = [ordered.variable[at] for at in np.ndindex(ordered.shape[:-2])]
    if len(layers) < 3:
        raise ValueError(f"Clustering needs at least three maps, got {len(layers)}.")
    stack = Stack(maps, grid, tuple(range(len(layers))), tuple(layers))
    moments = reduce_blocks(stack, _moments, Moments.merge, "map-distances")
    if moments.count < 2:
        raise ValueError("No cells are valid in every map. Leave out the maps of failed fits.")
    r = moments.correlation
    squared = (np.add.outer(np.diag(r), np.diag(r)) - 2 * r) * (moments.count - 1)
    distances = np.sqrt(np.where(squared > 1e-12 * moments.count, squared, 0))
    distinct = len(np.unique(distances.argmin(axis=1)))
    counts = [k for k in n_clusters if 2 <= k <= min(distinct, len(layers) - 1)]
    if not counts:
        raise ValueError(f"Cannot form that many clusters from {distinct} different maps.")
    tried = {(method, k): partition(distances, method, k) for method in methods for k in counts}
    validity = pd.DataFrame(
        [
            (silhouette_score(distances, c, metric="precomputed"), dunn_index(distances, c))
            for c in tried.values()
        ],
        pd.MultiIndex.from_tuples(tried, names=["method", "clusters"]),
        ["silhouette", "dunn"],
    )
    ranks = validity.round(9).rank(ascending=False, method="min")
    validity = validity.iloc[np.lexsort((ranks["silhouette"], ranks.mean(axis=1)))]
    labels = pd.factorize(tried[validity.index[0]])[0] + 1
    indexes = [ordered.get_index(dim) for dim in dims]
    index = indexes[0] if len(dims) == 1 else pd.MultiIndex.from_product(indexes, names=dims)
    groups = [[layers[k].data for k in np.flatnonzero(labels == c)] for c in np.unique(labels)]
    means = stack.wrap(np.stack([sum(g) / len(g) for g in groups]), "suitability", "cluster")
    return MapClusters(
        pd.DataFrame(distances, index, index),
        validity,
        pd.Series(labels, index, name="cluster"),
        _linkage(distances),
        means.assign_coords(cluster=np.unique(labels)),
    )
