"""Smooth logistic regressions whose shrinkage is learned, for one species or a community."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import chdtri

from xsdm.arrays import Array
from xsdm.models.base import Estimator
from xsdm.models.fitted import Fitted
from xsdm.models.smooth_terms import BUMPS_VARIANCE, Bumps, MainEffects, tamed
from xsdm.models.solvers.hierarchical import Survey, fit_hierarchy
from xsdm.scorers.affine import Affine
from xsdm.scorers.compose import chain, total
from xsdm.sites.table import Sites

_PILOT_ROUNDS = 1
_ROUNDS = 5


@dataclass(kw_only=True, repr=False, eq=False)
class BayesianRegression(Estimator):
    """Quadratic logistic regression plus a Gaussian process, each shrunk as the data suggest."""

    max_rows: ClassVar = 100_000

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        return fit_regressions(sites, Survey.of(sites.y[:, None], sites.weight), seed)[0]


def fit_regressions(sites: Sites, survey: Survey, seed: int) -> list[Fitted]:
    """A model per species. Each is drawn towards the responses that are usual among them."""
    sites, taming = tamed(sites)
    main = MainEffects.of(sites)
    terms = main.terms
    bumps = None
    if sites.numeric:
        bumps = Bumps.of(sites, _relevance(sites, main, survey), seed)
        terms = terms.with_group(bumps.columns, BUMPS_VARIANCE)

    def lowered(beta: Array) -> Fitted:
        intercept, of_main, of_bumps = np.split(beta, [1, 1 + len(main.terms.columns)])
        parts = [chain(main.scorer, Affine.row(of_main, intercept.item()))]
        if bumps is not None:
            parts.append(bumps.scorer(of_bumps))
        return Fitted.linked("logistic", taming, total(parts))

    return [lowered(beta) for beta in fit_hierarchy(terms, survey, _ROUNDS)]


def _relevance(sites: Sites, main: MainEffects, survey: Survey) -> Array:
    """How far each number moves the logit: in a pilot fit, and in interactions that it missed."""
    columns = main.terms.columns
    beta = fit_hierarchy(main.terms, survey, _PILOT_ROUNDS)
    variances = (beta[:, 1:] ** 2).mean(axis=0) * columns.var(axis=1)
    alone = np.bincount(main.terms.groups, variances)[sites.numeric]
    paired = _interactions(sites.X[:, sites.numeric], survey, main.terms.chances(beta))
    return np.asarray(np.sqrt(alone + paired.sum(axis=1)) + 1e-6)


def _interactions(Z: Array, survey: Survey, chances: Array) -> Array:
    """The mean squared coefficient of each product, as far as score tests show more than chance."""
    residuals = survey.weights * (survey.seen - chances)
    curvatures = survey.weights * chances * (1 - chances)
    squares = Z**2
    statistic = sum(
        ((Z.T * residual) @ Z) ** 2 / ((squares.T * curvature) @ squares + 1)
        for residual, curvature in zip(residuals, curvatures, strict=True)
    )
    information = (squares.T * curvatures.sum(axis=0)) @ squares + len(chances)
    by_chance = chdtri(len(chances), 1 / information.size)  # Few passes are in error.
    return np.asarray((statistic - by_chance).clip(0) / information * (1 - np.eye(Z.shape[1])))
