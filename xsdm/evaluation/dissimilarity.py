"""The area of applicability (Meyer and Pebesma 2021), as R's CAST defines it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xsdm.arrays import Array
from xsdm.common.messages import listing, warn
from xsdm.common.parallel import one_blas_thread
from xsdm.common.schema import Schema
from xsdm.grid.blockwise import score_columns
from xsdm.scorers.affine import Affine
from xsdm.scorers.base import Scorer, doubles
from xsdm.scorers.compose import chain
from xsdm.scorers.curves import Curve, Curves
from xsdm.scorers.jit import kernel
from xsdm.scorers.lanes import (
    CELLS,
    absolute,
    load,
    minimum,
    multiply_add,
    splat,
    square_root,
    store,
    where,
)
from xsdm.scorers.links import Link
from xsdm.scorers.nearest import Nearest
from xsdm.scorers.tiles import is_valid, score_rows

Weights: TypeAlias = Mapping[Hashable, float] | pd.Series | ArrayLike

_MOST_PROBES = 12_000  # Of more training sites, so many stand for all in the mean and threshold.


def applicability(
    train: pd.DataFrame,
    query: pd.DataFrame,
    *,
    weights: Weights | None = None,
    folds: ArrayLike | None = None,
) -> pd.DataFrame:
    """Find the sites that are enough like the training sites for a model's scores to apply.

    The dissimilarity is the distance to the nearest training site, over standardised and weighted
    predictors, divided by the mean distance between training sites (Meyer and Pebesma 2021).

    Parameters
    ----------
    train
        The training sites. Each column but the geometry is a predictor; text and categories are
        classes.
    query
        The sites to judge, with the same columns.
    weights
        Each predictor's importance, by name or in order; negative counts as 0. By default equal.
    folds
        The fold of each training site. The threshold is the upper fence (Q3 + 1.5 IQR) of their
        dissimilarities from the other folds; by default, from all the other sites.

    Returns
    -------
    pandas.DataFrame
        With the index of ``query``: ``dissimilarity``, and ``applicable``, 1 up to the threshold
        and 0 beyond it. Both are NaN where a predictor is missing. ``attrs`` holds the
        ``threshold`` and the ``mean_distance``.

    Examples
    --------
    >>> import pandas as pd
    >>> train = pd.DataFrame({"rain": [10, 11, 13, 14]})
    >>> query = pd.DataFrame({"rain": [12, 20]})
    >>> xsdm.evaluation.applicability(train, query)["applicable"].tolist()
    [1.0, 0.0]
    """
    table = pd.DataFrame(train).select_dtypes(exclude="geometry")
    schema = Schema.of(table)
    X = schema.matrix(table)
    labels = np.arange(len(X)) if folds is None else _fold_numbers(folds, len(X))
    is_complete = np.asarray(is_valid(X).all(axis=1))
    if not is_complete.all():
        warn(f"Left out {(~is_complete).sum():,} rows of train, which lack a predictor.")
    index = Dissimilarity.of(schema, X[is_complete], weights, labels[is_complete])
    sites = pd.DataFrame(query)
    values = score_columns(index.scorer, schema.columns(sites), np.float64)
    is_inside = np.where(np.isnan(values), np.nan, values <= index.threshold)
    result = pd.DataFrame({"dissimilarity": values, "applicable": is_inside}, sites.index)
    result.attrs = {"threshold": index.threshold, "mean_distance": index.mean_distance}
    return result


def _fold_numbers(folds: ArrayLike, count: int) -> Array:
    labels = np.asarray(folds)
    if labels.shape != (count,) or pd.isna(labels).any():
        raise ValueError(f"folds needs a label for each of the {count:,} rows of train.")
    return np.asarray(pd.factorize(labels)[0])


@dataclass(frozen=True, eq=False)
class Dissimilarity(Scorer, storable=False):
    """The dissimilarity of each cell, and below it whether that is within the threshold."""

    scorer: Scorer
    threshold: float
    mean_distance: float

    @classmethod
    def of(cls, schema: Schema, X: Array, weights: Weights | None, folds: Array) -> Dissimilarity:
        """``X`` is complete. Its rows of fold -1 were never held out."""
        if len(X) < 2 or not np.ptp(folds):
            raise ValueError("Applicability needs two training sites or more, in different folds.")
        front, count = _weighted_space(schema, X, _in_order(weights, schema))
        points = score_rows(front, X, count)
        mean_distance, apart = _among_themselves(points, folds)
        own = np.sqrt(apart) * (1 / mean_distance)
        low, high = np.quantile(own, [0.25, 0.75])
        threshold = min(high + 1.5 * (high - low), own.max())
        scale = Affine.row(np.array([1 / mean_distance]))
        scorer = chain(front, Nearest(points, squared=True), Link("sqrt"), scale)
        return cls(scorer, float(threshold), mean_distance)

    def __call__(self, tile: Array) -> Array:
        values = self.scorer(tile)
        return np.concatenate([values, values <= self.threshold])


def _in_order(weights: Weights | None, schema: Schema) -> Array:
    if weights is None:
        return np.ones(len(schema.names))
    if isinstance(weights, Mapping | pd.Series):
        if missing := [name for name in schema.names if name not in weights]:
            raise ValueError(
                f"There is no weight for {listing(missing)}. Give one, or leave out the column."
            )
        weights = [weights[name] for name in schema.names]
    values = np.asarray(weights, float)
    if values.shape != (len(schema.names),) or not np.isfinite(values).all():
        raise ValueError(f"weights needs one number for each of {listing(schema.names)}.")
    return values.clip(min=0)


def _weighted_space(schema: Schema, X: Array, weights: Array) -> tuple[Scorer, int]:
    """A scorer of the coordinates in which distances are taken, and their number."""
    sources: list[int] = []
    indicators = []
    for column in np.flatnonzero((weights > 0) & (np.ptp(X, axis=0) > 0)).tolist():
        if not schema.is_categorical[column]:
            sources.append(column)
            continue
        for value in np.unique(X[:, column]):
            indicators.append(Curve.at_points(len(sources), np.array([value]), 1.0, 0.0))
            sources.append(column)
    if not sources:
        raise ValueError("No predictor both varies among the training sites and has a weight.")
    copies = Affine(np.eye(X.shape[1])[sources], np.zeros(len(sources)))
    columns = chain(copies, Curves.of(indicators, "replace") if indicators else None)
    values = score_rows(columns, X, len(sources))
    scale = values.std(axis=0, ddof=1) / weights[sources]
    # Turned to its principal axes, the cloud of sites fits the search tree's boxes far better.
    with one_blas_thread:
        axes = np.linalg.eigh(np.atleast_2d(np.cov((values / scale).T)))[1]
    turn = Affine(axes.T, np.zeros(len(axes)))
    return chain(columns, Affine.scaling(values.mean(axis=0), scale), turn), len(sources)


def _among_themselves(points: Array, folds: Array) -> tuple[float, Array]:
    """The mean distance of all pairs, and each held-out site's squared one to the other folds."""
    probes = np.random.default_rng(0).permutation(len(points))[:_MOST_PROBES]
    padded = np.resize(probes, -(-len(probes) // CELLS) * CELLS)
    sums, nearest = np.empty((2, len(padded)))
    _all_pairs(
        doubles(points[padded].T),
        doubles(folds[padded]),
        doubles(points),
        doubles(folds),
        sums,
        nearest,
    )
    mean_distance = sums[: len(probes)].mean() / (len(points) - 1)
    return float(mean_distance), nearest[: len(probes)][folds[probes] >= 0]


@kernel
def _all_pairs(
    probes: Array, probe_folds: Array, points: Array, folds: Array, sums: Array, nearest: Array
) -> None:
    width = probes.shape[1]
    for start in range(0, width, CELLS):
        total = splat(0.0, CELLS)
        least = splat(np.inf, CELLS)
        for k in range(len(points)):
            squared = splat(0.0, CELLS)
            for axis in range(points.shape[1]):
                gap = load(probes, axis * width + start, CELLS) - points[k, axis]
                squared = multiply_add(gap, gap, squared)
            total = total + square_root(squared)
            is_other = absolute(load(probe_folds, start, CELLS) - folds[k]) > 0.5
            least = where(is_other, minimum(squared, least), least)
        store(sums, start, total)
        store(nearest, start, least)
