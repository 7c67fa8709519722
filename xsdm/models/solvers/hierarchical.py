"""A logistic regression per species, under one Gaussian prior that is learned from them all.

This is empirical Bayes: Newton steps on each species' coefficients alternate with updates of the
prior from the Laplace approximations of their posteriors.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from xsdm.arrays import Array
from xsdm.common.parallel import map_threads
from xsdm.models.solvers.logistic import weighted_gram

_SPECIES_PER_BATCH = 32
_LEAST_INTERCEPT_VARIANCE = 9.0
_FIRST_GUESS_WEIGHT = 4.0
"""A group's first variance counts as much as this many well-determined coefficients."""
_INDEPENDENCE_WEIGHT = 30.0
"""With this many species, their covariance counts as much as one without correlations."""
_MOST_FINAL_STEPS = 25
_CLOSE_ENOUGH = 0.05
"""A last step that promises no more log likelihood than this ends the fit."""


class Survey(NamedTuple):
    """A row per species, and a column per site."""

    seen: Array
    weights: Array
    """0 where the species was not searched for."""

    @classmethod
    def of(cls, responses: Array, weights: Array) -> "Survey":
        """From a column per species, with NaN where it was not searched for."""
        rows = np.ascontiguousarray(responses.T, np.float32)
        return cls(np.nan_to_num(rows), ~np.isnan(rows) * (weights / weights.mean()).astype("f4"))

    @property
    def presences(self) -> Array:
        return np.asarray((self.weights * self.seen).sum(axis=1), float)

    @property
    def absences(self) -> Array:
        return np.asarray((self.weights * (1 - self.seen)).sum(axis=1), float)


class Terms(NamedTuple):
    """The features of a regression, without its intercept."""

    columns: Array
    """A row per feature."""
    variances: Array
    """A first guess at the prior variance of each one's coefficient."""
    groups: Array
    """The variances in a group are scaled together."""

    def with_group(self, columns: Array, variance: float) -> "Terms":
        return Terms(
            np.vstack([self.columns, columns]),
            np.append(self.variances, np.full(len(columns), variance)),
            np.append(self.groups, np.full(len(columns), self.groups.max() + 1)),
        )

    def chances(self, beta: Array) -> Array:
        """A row per species, from its intercept and coefficients."""
        return np.asarray(expit(beta[:, :1] + beta[:, 1:] @ self.columns))


class _Prior(NamedTuple):
    mean: Array
    covariance: Array


class _Posterior(NamedTuple):
    modes: Array
    total_covariance: Array
    """Summed over the species that inform the prior."""
    promised_gains: Array


def fit_hierarchy(terms: Terms, survey: Survey, rounds: int) -> Array:
    """The posterior modes: a row per species, with the intercept first."""
    columns = np.vstack([np.ones(terms.columns.shape[1]), terms.columns]).astype(np.float32)
    presences = survey.presences
    absences = survey.absences
    informs = (presences > 0) & (absences > 0)
    modes = np.zeros((len(informs), len(columns)))
    modes[:, 0] = logit((presences + 0.5) / (presences + absences + 1))
    level = modes[informs, 0].mean() if informs.any() else 0.0
    variances = np.r_[_LEAST_INTERCEPT_VARIANCE, terms.variances]
    prior = _Prior(np.r_[level, np.zeros_like(terms.variances)], np.diag(variances))
    for number in range(1 + rounds + _MOST_FINAL_STEPS):
        modes, spread, gains = _step_all(columns, survey, informs, modes, prior)
        if 0 < number <= rounds and informs.any():
            prior = _updated(prior, modes[informs], spread, terms)
        elif number > rounds and gains.max() < _CLOSE_ENOUGH:
            break
    return modes


def _updated(prior: _Prior, modes: Array, total_covariance: Array, terms: Terms) -> _Prior:
    """The species' mean and covariance, trusted the more the more species there are."""
    count = len(modes)
    mean = modes.mean(axis=0)
    mean[1:] *= (count - 1) / count
    scatter = (modes - mean).T @ (modes - mean)
    # MacKay's (1992) update: squared size over the number of well-determined coefficients.
    determined = count - np.diag(total_covariance) / np.diag(prior.covariance)
    sizes = np.bincount(terms.groups, np.diag(scatter)[1:] / terms.variances)
    freedom = np.bincount(terms.groups, determined[1:].clip(0))
    scales = (sizes + _FIRST_GUESS_WEIGHT) / (freedom + _FIRST_GUESS_WEIGHT)
    intercept = max(scatter[0, 0] / count, _LEAST_INTERCEPT_VARIANCE)
    independent = np.diag([intercept, *(terms.variances * scales[terms.groups])])
    trust = (count - 1) / (count - 1 + _INDEPENDENCE_WEIGHT)
    return _Prior(mean, trust * (scatter + total_covariance) / count + (1 - trust) * independent)


def _step_all(
    columns: Array, survey: Survey, informs: Array, modes: Array, prior: _Prior
) -> _Posterior:
    precision = np.linalg.inv(prior.covariance)

    def step(first: int) -> _Posterior:
        batch = slice(first, first + _SPECIES_PER_BATCH)
        own = Survey(survey.seen[batch], survey.weights[batch])
        moved, covariances, gains = _newton_step(columns, own, modes[batch], prior.mean, precision)
        return _Posterior(moved, covariances[informs[batch]].sum(axis=0), gains)

    moved, totals, gains = zip(
        *map_threads(step, range(0, len(modes), _SPECIES_PER_BATCH)), strict=True
    )
    return _Posterior(np.vstack(moved), np.sum(totals, axis=0), np.concatenate(gains))


def _newton_step(
    columns: Array, survey: Survey, modes: Array, mean: Array, precision: Array
) -> tuple[Array, Array, Array]:
    """Each species' new coefficients, their covariance, and the gain that the step promised."""
    seen, weights = survey

    def links(beta: Array) -> Array:
        return np.asarray(beta.astype(np.float32) @ columns)

    def losses(beta: Array) -> Array:
        link = links(beta)
        each = np.maximum(link, 0) - seen * link + np.log(1 + np.exp(-np.abs(link)))
        surprise = ((beta - mean) @ precision * (beta - mean)).sum(axis=1)
        return np.asarray((weights * each).sum(axis=1, dtype=float) + surprise / 2)

    chances = expit(links(modes))
    hessians = [weighted_gram(columns, row) for row in weights * chances * (1 - chances)]
    covariances = np.linalg.inv(hessians + precision)
    gradients = (weights * (seen - chances)) @ columns.T - (modes - mean) @ precision
    steps = np.einsum("sij,sj->si", covariances, gradients)
    gains = (steps * gradients).sum(axis=1) / 2
    limit = losses(modes) + _CLOSE_ENOUGH  # The margin covers single precision.
    for _ in range(20):
        overshoots = losses(modes + steps) > limit
        if not overshoots.any():
            break
        steps[overshoots] /= 2
    return modes + steps, covariances, gains
