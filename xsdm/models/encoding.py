"""Classes as the algorithms see them: numbered, as indicators, or in order of their response."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from xsdm.arrays import Array
from xsdm.scorers.affine import Affine
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import chain
from xsdm.scorers.curves import Curve, Curves
from xsdm.scorers.tiles import score_rows
from xsdm.sites.table import Sites, Source

_MOST_CLASSES = 1000


def category_table(column: int, values: ArrayLike) -> Curve:
    """A value for each of the codes 0, 1, …."""
    table = np.asarray(values, float)
    return Curve.steps(column, np.arange(len(table) - 1) + 0.5, table)


def replacing(curves: list[Curve]) -> Scorer | None:
    return Curves.of(curves, "replace") if curves else None


def with_numbered_classes(sites: Sites) -> Sites:
    """Classes as 0, 1, …. This is the one place that decides what an unseen class counts as."""
    if not sites.categories:
        return sites
    X = sites.X.copy(order="K")
    levels = np.zeros(X.shape[1], np.intp)
    is_scored = sites.source != Source.OTHER_GROUP
    curves = []
    values = {}
    for column in sites.categories:
        known = ~np.isnan(X[:, column])
        classes, counts = np.unique(X[known & is_scored, column], return_counts=True)
        if not 0 < len(classes) <= _MOST_CLASSES:
            raise ValueError(
                f"Categorical predictor {sites.schema.names[column]!r} has {len(classes):,} "
                f"classes; the limit is {_MOST_CLASSES:,}. Was it resampled as if it were a number?"
            )
        unseen = int(counts.argmax())
        levels[column] = len(classes)
        # From presences alone, it is a class where the species was not found.
        if sites.y.all() and not sites.family.is_count:
            unseen = len(classes)
            levels[column] += 1
        codes = np.searchsorted(classes, X[known, column])
        X[known, column] = np.where(np.isin(X[known, column], classes), codes, unseen)
        curves.append(Curve.at_points(column, classes, np.arange(len(classes)), unseen))
        values[column] = classes
    return replace(sites, X=X, levels=levels, classes=values, coding=replacing(curves))


def spread_out(sites: Sites, *, standardise: bool = True) -> tuple[Array, Scorer, Array]:
    """Standardised numbers and an indicator per class; their scorer; each one's predictor."""
    levels = sites.levels
    source = np.repeat(np.arange(len(levels)), np.maximum(levels, 1))
    is_numeric = levels[source] == 0
    centre = np.zeros(len(source))
    scale = np.ones(len(source))
    if standardise:
        centre[is_numeric] = sites.X[:, sites.numeric].mean(axis=0)
        scale[is_numeric] = safe_scale(sites.X[:, sites.numeric])
    copies = Affine(np.eye(len(levels))[source] / scale[:, None], -centre / scale)
    indicators = []
    for output in np.flatnonzero(~is_numeric).tolist():
        code = output - np.searchsorted(source, source[output])
        indicators.append(category_table(output, np.arange(levels[source[output]]) == code))
    scorer = chain(copies, replacing(indicators))
    return score_rows(scorer, sites.X, len(source)), scorer, source


def ordered_by_response(sites: Sites) -> tuple[Array, Scorer | None]:
    """Classes renumbered by their share of presences or their rate, for a tree to cut."""
    X = sites.X.copy()
    is_count = sites.family.is_count
    found = sites.weight * (sites.response if is_count else sites.y)
    searched = sites.weight * sites.effort if is_count else sites.weight
    tables = []
    for column in sites.categories:
        codes = sites.X[:, column].astype(np.intp)
        ones = np.bincount(codes, found, sites.levels[column])
        totals = np.bincount(codes, searched, sites.levels[column])
        # One average row steadies the rare classes.
        shares = (ones + found.mean()) / (totals + searched.mean())
        ranks = np.unique(shares, return_inverse=True)[1]
        X[:, column] = ranks[codes]
        tables.append(category_table(column, ranks))
    return X, replacing(tables)


def safe_scale(values: Array) -> Array:
    """Standard deviations of columns, 1 for a constant one."""
    return np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1.0)
