"""Fisher scoring with a Gaussian prior, for rows that each have a likelihood of their own kind."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import linalg
from scipy.special import expit

from xsdm.arrays import Array
from xsdm.models.solvers.logistic import backtrack, cholesky, weighted_gram

_STEPS = 100
_LINK_BOUNDS = -300.0, 30.0  # Keeps rates finite, and above zero, at a wild trial step.


class Terms(NamedTuple):
    """For each row: its log likelihood, the slope of that in the link, and its information."""

    log_likelihood: Array
    score: Array
    information: Array


Likelihood: TypeAlias = Callable[[Array], Terms]
"""From the value of the link at each row."""


class Solution(NamedTuple):
    coefficients: Array
    factor: tuple[Array, bool]
    """Cholesky's, of the expected information plus the prior's."""
    log_posterior: float

    @property
    def covariance(self) -> Array:
        return linalg.cho_solve(self.factor, np.eye(len(self.coefficients)))


def logit_terms(y: Array, link: Array) -> Terms:
    chance = expit(link)
    return Terms(y * link - np.logaddexp(0, link), y - chance, chance * (1 - chance))


def poisson_terms(counts: Array, link: Array) -> Terms:
    rate = np.exp(np.clip(link, *_LINK_BOUNDS))
    return Terms(counts * link - rate, counts - rate, rate)


def cloglog_terms(y: Array, link: Array) -> Terms:
    """Whether a Poisson count is above zero."""
    rate = np.exp(np.clip(link, *_LINK_BOUNDS))
    chance = -np.expm1(-rate)
    slope = rate * np.exp(-rate) / chance
    return Terms(np.where(y, np.log(chance), -rate), np.where(y, slope, -rate), rate * slope)


def maximise(
    columns: Array,
    likelihood: Likelihood,
    weights: Array,
    offset: Array,
    precision: Array,
    *,
    start: Array | None = None,
    tolerance: float = 1e-14,
) -> Solution:
    """``columns`` has a row per feature. The prior is centred on zero, with that ``precision``.

    It stops when a step gains less than ``tolerance`` for each unit of weight.
    """

    def loss(beta: Array) -> float:
        terms = likelihood(offset + beta @ columns)
        return float(precision @ beta**2 / 2 - weights @ terms.log_likelihood)

    def along(beta: Array, step: Array) -> Callable[[float], float]:
        return lambda size: loss(beta + size * step)

    beta = np.zeros(len(columns)) if start is None else start
    current = loss(beta)
    for _ in range(_STEPS):
        terms = likelihood(offset + beta @ columns)
        factor = cholesky(weighted_gram(columns, weights * terms.information), precision)
        gradient = columns @ (weights * terms.score) - precision * beta
        step = linalg.cho_solve(factor, gradient)
        size, current = backtrack(along(beta, step), current)
        beta = beta + size * step
        if size * (gradient @ step) < tolerance * weights.sum():
            break
    return Solution(beta, factor, -current)
