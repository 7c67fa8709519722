"""Gaussian process classification, as in GRaF (Golding and Purse 2016)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import linalg
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import log_ndtr, ndtri

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.models.base import Estimator, Subsampling
from xsdm.models.encoding import spread_out
from xsdm.models.fitted import Fitted
from xsdm.models.solvers.logistic import backtrack
from xsdm.scorers.affine import Affine
from xsdm.scorers.compose import chain
from xsdm.scorers.radial import GaussianPosterior, KernelSum
from xsdm.sites.table import Sites

_PRIOR_LOG_SCALE = np.log(10)


class _Mode(NamedTuple):
    """The Laplace approximation (Rasmussen and Williams 2006, algorithm 3.1)."""

    alpha: Array
    root_curvature: Array
    third_derivative: Array
    factor: Array
    log_evidence: float


@described()
@dataclass(kw_only=True, repr=False, eq=False)
class GaussianProcess(Estimator):
    """A probit Gaussian process by the Laplace approximation, with its posterior uncertainty.

    The kernel is ``exp(-Σ d² / 2l)`` on standardised predictors, with a mean at the prevalence.
    Predictions are at the posterior mode. Two unlike classes lie at ``d² = 2``.

    Parameters
    ----------
    lengthscales
        ``l``, the squared lengthscale, for all predictors or for each. By default it maximises
        the marginal likelihood under a log-normal prior around 10; see ``lengthscales_``.
    """

    lengthscales: float | Sequence[float] | None = None

    subsampling: ClassVar = Subsampling(replicates=5, at_least=250)
    max_rows: ClassVar = 800

    def _tuned_settings(self) -> dict[str, object]:
        return {"lengthscales": tuple(self.lengthscales_)}

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        X, spread, source = spread_out(sites)
        mean = float(ndtri(sites.prevalence))
        if self.lengthscales is None:
            self.lengthscales_ = _optimise(X, source, sites, mean)
        else:
            self.lengthscales_ = np.full(len(sites.levels), self.lengthscales, float)
        if not (self.lengthscales_ > 0).all():
            raise ValueError(f"lengthscales must be positive, got {self.lengthscales!r}.")
        scale = np.sqrt(2 * self.lengthscales_)[source]
        mode = _find_mode(_covariance(X / scale), sites, mean, np.zeros(len(sites)))
        whitening = linalg.solve_triangular(mode.factor, np.diag(mode.root_curvature), lower=True)
        latent = KernelSum(X / scale, mode.alpha, mean)
        posterior = GaussianPosterior(latent, Affine(whitening, np.zeros(len(sites))))
        front = chain(spread, Affine.scaling(np.zeros(len(scale)), scale))
        return Fitted(posterior, latent).behind(front)


def _covariance(scaled: Array) -> Array:
    return np.exp(-np.minimum(cdist(scaled, scaled, "sqeuclidean"), 50))


def _find_mode(covariance: Array, sites: Sites, mean: float, alpha: Array) -> _Mode:
    sign = np.where(sites.y, 1.0, -1.0)
    weights = sites.weight

    def loss(alpha: Array) -> float:
        latent = covariance @ alpha
        return float(alpha @ latent / 2 - weights @ log_ndtr(sign * (latent + mean)))

    current = loss(alpha)
    gain = np.inf
    for _ in range(50):
        latent = covariance @ alpha
        z = sign * (latent + mean)
        ratio = np.exp(-z * z / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi)
        root = np.sqrt(weights * ratio * (ratio + z))
        inner = np.eye(len(z)) + root[:, None] * covariance * root
        factor = linalg.cholesky(inner, lower=True, check_finite=False)
        if gain < 1e-5:
            break
        b = root**2 * latent + weights * sign * ratio
        solved = linalg.cho_solve((factor, True), root * (covariance @ b), check_finite=False)
        step = b - root * solved - alpha
        size, lower = backtrack(lambda size: loss(alpha + size * step), current)  # noqa: B023 - used at once
        alpha = alpha + size * step
        gain = current - lower
        current = lower
    third = weights * sign * ratio * ((ratio + z) * (2 * ratio + z) - 1)
    return _Mode(alpha, root, third, factor, -current - np.log(np.diag(factor)).sum())


def evidence(
    log_scales: Array, X: Array, source: Array, sites: Sites, mean: float, start: Array
) -> tuple[float, Array]:
    """The log marginal likelihood and its gradient (algorithm 5.1). Updates ``start`` in place."""
    scaled = X / np.sqrt(2 * np.exp(log_scales))[source]
    covariance = _covariance(scaled)
    alpha, root, third, factor, value = _find_mode(covariance, sites, mean, start)
    start[:] = alpha
    inverse = linalg.lapack.dpotri(factor, lower=True)[0]
    inverse += np.tril(inverse, -1).T
    # The posterior variance is (1 - inverse's diagonal) / W.
    drift = (1 - np.diag(inverse)) / np.maximum(root**2, 1e-12) * third / 2
    precision = root[:, None] * inverse * root
    implicit = drift - precision @ (covariance @ drift)
    each = (np.outer(alpha + 2 * implicit, alpha) - precision) * covariance / 2
    margins = each.sum(axis=0) + each.sum(axis=1)
    by_column = margins @ scaled**2 - 2 * (scaled * (each @ scaled)).sum(axis=0)
    return value, np.bincount(source, by_column)


def _optimise(X: Array, source: Array, sites: Sites, mean: float) -> Array:
    warm = np.zeros(len(sites))

    def cost(log_scales: Array) -> tuple[float, Array]:
        value, gradient = evidence(log_scales, X, source, sites, mean, warm)
        surprise = log_scales - _PRIOR_LOG_SCALE
        return surprise @ surprise / 2 - value, surprise - gradient

    start = np.full(len(sites.levels), _PRIOR_LOG_SCALE)
    options = {"maxiter": 30, "ftol": 1e-4}
    bounds = [(-6, 10)] * len(start)
    return np.exp(minimize(cost, start, jac=True, bounds=bounds, options=options).x)
