"""Training rows as an algorithm sees them, and the encodings that algorithms share."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold

from xsdm.scorers.affine import Affine
from xsdm.scorers.base import Array, Scorer
from xsdm.scorers.compose import chain
from xsdm.scorers.curves import Curve, Curves
from xsdm.scorers.tiles import score_rows


def category_table(column: int, values: Any) -> Curve:
    """A value for each of the codes 0, 1, …."""
    return Curve.steps(column, np.arange(len(values) - 1) + 0.5, np.asarray(values, float))


def replacing(curves: list[Curve]) -> Scorer | None:
    return Curves.of(curves, "replace") if curves else None


@dataclass(frozen=True)
class Rows:
    """Categories are coded 0, 1, …; ``levels`` counts them, and is 0 for a numeric column."""

    X: Array
    y: Array
    weights: Array
    levels: Array

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, which: Any) -> "Rows":
        return Rows(self.X[which], self.y[which], self.weights[which], self.levels)

    @property
    def numeric(self) -> list[int]:
        return np.flatnonzero(self.levels == 0).tolist()

    @property
    def categories(self) -> list[int]:
        return np.flatnonzero(self.levels).tolist()

    @property
    def prevalence(self) -> float:
        return float(np.average(self.y, weights=self.weights))

    @property
    def rarer_count(self) -> int:
        return int(min(self.y.sum(), (~self.y).sum()))

    def with_unit_weights(self) -> "Rows":
        return replace(self, weights=self.weights / self.weights.mean())

    def folds(self, wanted: int, seed: int) -> list[tuple[Array, Array]]:
        """Stratified folds for tuning; fewer if a class is small, and none if it has one row."""
        count = min(wanted, self.rarer_count)
        if count < 2:
            return []
        return list(StratifiedKFold(count, shuffle=True, random_state=seed).split(self.y, self.y))

    def at_most(self, limit: int, rng: np.random.Generator) -> "Rows":
        """A sample that favours the rarer class, weighted to keep the prevalence."""
        share = max(limit // 2, limit - self.rarer_count)
        classes = np.flatnonzero(self.y), np.flatnonzero(~self.y)
        kept = [rng.permutation(rows)[:share] for rows in classes]
        weights = np.concatenate(
            [
                self.weights[part] * self.weights[rows].sum() / self.weights[part].sum()
                for rows, part in zip(classes, kept, strict=True)
            ]
        )
        return replace(
            self[np.concatenate(kept)], weights=weights / weights.mean() * self.weights.mean()
        )

    def resampled(self, seed: int) -> Array:
        """Rows in proportion to their weights, none twice: copies would fake certainty."""
        size = self.weights.sum() / self.weights.max()
        rng, chosen = np.random.default_rng(seed), []
        for members, share in (self.y, self.prevalence), (~self.y, 1 - self.prevalence):
            order = rng.permutation(np.flatnonzero(members))
            ladder = np.cumsum(self.weights[order])
            count = max(round(size * share), 1)
            chosen.append(order[ladder.searchsorted((np.arange(count) + 0.5) / count * ladder[-1])])
        return np.concatenate(chosen)

    def spread_out(self, *, standardise: bool = True) -> tuple[Array, Scorer, Array]:
        """Standardised numbers and an indicator per class; their scorer; each one's source."""
        source = np.repeat(np.arange(len(self.levels)), np.maximum(self.levels, 1))
        is_numeric = self.levels[source] == 0
        centre, scale = np.zeros(len(source)), np.ones(len(source))
        if standardise:
            centre[is_numeric] = self.X[:, self.numeric].mean(axis=0)
            scale[is_numeric] = safe_scale(self.X[:, self.numeric])
        copies = Affine(np.eye(len(self.levels))[source] / scale[:, None], -centre / scale)
        indicators = [
            category_table(
                k, np.arange(self.levels[source[k]]) == k - np.argmax(source == source[k])
            )
            for k in np.flatnonzero(~is_numeric).tolist()
        ]
        scorer = chain(copies, replacing(indicators))
        return score_rows(scorer, self.X, len(source)), scorer, source

    def ordered_by_response(self) -> tuple[Array, Scorer | None]:
        """Classes renumbered by their share of presences, for a tree to cut as numbers."""
        X, tables = self.X.copy(), []
        for column in self.categories:
            codes = self.X[:, column].astype(np.intp)
            ones, totals = (
                np.bincount(codes, w, self.levels[column])
                for w in (self.weights * self.y, self.weights)
            )
            prior = self.weights.mean()  # One average row steadies the rare classes.
            shares = (ones + prior * self.prevalence) / (totals + prior)
            ranks = np.unique(shares, return_inverse=True)[1]
            X[:, column] = ranks[codes]
            tables.append(category_table(column, ranks))
        return X, replacing(tables)


def safe_scale(values: Array) -> Array:
    """Standard deviations of columns, 1 for a constant one."""
    return np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1.0)
