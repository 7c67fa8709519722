"""The features of the Bayesian regression: tamed predictors, their bends, and smooth bumps."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtri

from xsdm.arrays import Array
from xsdm.models.encoding import category_table, replacing
from xsdm.models.solvers.hierarchical import Terms
from xsdm.scorers.affine import Affine
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import chain
from xsdm.scorers.curves import Curve, Curves
from xsdm.scorers.radial import KernelSum
from xsdm.scorers.tiles import score_rows
from xsdm.sites.table import Sites

_LEVELS = (np.arange(20) + 0.5) / 20
_MOST_TAMING = 0.8
_REACH = 3.0
"""Trends go on for this many standard deviations beyond the sites, and are then held."""
_MOST_CLASSES = 50
_CENTRES = 120
_BUMP_FEATURES = 40
# First guesses at the variance of the logit that each kind of term explains.
_SLOPES_VARIANCE = 2.0
_BENDS_VARIANCE = 0.2
_CLASS_VARIANCE = 0.3
BUMPS_VARIANCE = 2.0


def tamed(sites: Sites) -> tuple[Sites, Scorer | None]:
    """Standardised numbers, with long tails drawn in; and the scorer that gives them."""
    taming = replacing([_taming(column, sites.X[:, column]) for column in sites.numeric])
    if taming is None:
        return sites, None
    return replace(sites, X=score_rows(taming, sites.X, sites.X.shape[1])), taming


def _taming(column: int, x: Array) -> Curve:
    """A rising line, which bends towards the normal scores as far as the values are not normal."""
    if not np.ptp(x):
        return Curve.steps(column, np.empty(0), np.zeros(1))
    levels = np.r_[0, _LEVELS, 1]
    knots, position = np.unique(np.quantile(x, levels), return_inverse=True)
    normal = np.bincount(position, ndtri(levels.clip(0.01, 0.99))) / np.bincount(position)
    misfit = 1 - np.corrcoef(x, np.interp(x, knots, normal))[0, 1] ** 2
    share = min(_MOST_TAMING, 4 * misfit)
    heights = (1 - share) * (knots - x.mean()) / x.std() + share * normal
    values = np.interp(x, knots, heights)
    heights = (heights - values.mean()) / values.std()
    beyond = _REACH * np.ptp(knots) / np.ptp(heights)
    return Curve.through(
        column,
        np.r_[knots[0] - beyond, knots, knots[-1] + beyond],
        np.r_[heights[0] - _REACH, heights, heights[-1] + _REACH],
    )


class MainEffects(NamedTuple):
    """A slope and a bend for each number, and an indicator for each common class."""

    scorer: Scorer
    terms: Terms
    """Their groups are the predictors."""

    @classmethod
    def of(cls, sites: Sites) -> "MainEffects":
        """The sites are tamed."""
        count = len(sites.numeric)
        sources = sites.numeric * 2
        variances = [_SLOPES_VARIANCE / max(count, 1)] * count
        variances += [_BENDS_VARIANCE / max(count, 1)] * count
        curves = [_bend(count + k, sites.X[:, column]) for k, column in enumerate(sites.numeric)]
        for column in sites.categories:
            sizes = np.bincount(sites.X[:, column].astype(np.intp), minlength=sites.levels[column])
            for code in np.argsort(-sizes, kind="stable")[:_MOST_CLASSES]:
                curves.append(category_table(len(sources), np.arange(len(sizes)) == code))
                sources.append(column)
                variances.append(_CLASS_VARIANCE)
        copies = Affine(np.eye(sites.X.shape[1])[sources], np.zeros(len(sources)))
        scorer = chain(copies, Curves.of(curves, "replace"))
        columns = score_rows(scorer, sites.X, len(sources)).T
        return cls(scorer, Terms(columns, np.array(variances), np.array(sources)))


def _bend(column: int, z: Array) -> Curve:
    """``z² - 1``, and straight beyond the sites, where a parabola would run away."""
    low = z.min()
    high = np.nextafter(z.max(), np.inf)
    pieces = [[low**2 - 1, 2 * low, 0], [-1, 0, 1], [high**2 - 1, 2 * high, 0]]
    return Curve(column, np.array([low, high]), np.array([low, 0, high]), np.array(pieces))


class Bumps(NamedTuple):
    """The smoothest functions of a Gaussian process, by Nyström's method: the interactions."""

    metric: Affine
    centres: Array
    means: Array
    """Of each centre's bump, over the sites."""
    mixtures: Array
    """The weight of each centre's bump in each feature."""
    columns: Array

    @classmethod
    def of(cls, sites: Sites, relevance: Array, seed: int) -> "Bumps":
        """Distances count each number in proportion to its relevance."""
        scales = np.sqrt(relevance / (2 * relevance.sum()))
        metric = Affine(
            np.eye(sites.X.shape[1])[sites.numeric] * scales[:, None], np.zeros(len(scales))
        )
        points = sites.X[:, sites.numeric] * scales
        chosen = np.random.default_rng(seed).permutation(len(points))[:_CENTRES]
        bumps = np.exp(-cdist(points, points[chosen], "sqeuclidean"))
        centring = np.eye(len(chosen)) - 1 / len(chosen)
        sizes, shapes = np.linalg.eigh(centring @ bumps[chosen] @ centring)
        kept = np.flatnonzero(sizes > 1e-6)[-_BUMP_FEATURES:]
        mixtures = shapes[:, kept] / np.sqrt(sizes[kept])
        means = bumps.mean(axis=0)
        return cls(metric, points[chosen], means, mixtures, ((bumps - means) @ mixtures).T)

    def scorer(self, coefficients: Array) -> Scorer:
        weights = self.mixtures @ coefficients
        return chain(self.metric, KernelSum(self.centres, weights, -float(weights @ self.means)))
