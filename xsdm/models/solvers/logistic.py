"""Ridge-penalised regression by Newton's method: logistic, or with any other likelihood."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy import linalg
from scipy.special import expit

from xsdm.arrays import Array


def logistic_loss(link: Array, y: Array, weights: Array) -> float:
    return float(weights @ (np.maximum(link, 0) + np.log1p(np.exp(-np.abs(link))) - y * link))


class Likelihood(Protocol):
    """Of the sites' responses, as a function of their scores on the link scale."""

    @property
    def weights(self) -> Array: ...

    def loss(self, link: Array) -> float: ...

    def derivatives(self, link: Array) -> tuple[Array, Array]:
        """At each site: how steeply the loss falls, and its curvature."""

    def rescaled(self, link: Array) -> Self:
        """With its scale, if it has one, estimated at this link."""


class Binary(NamedTuple):
    """The likelihood of logistic regression."""

    y: Array
    weights: Array

    def loss(self, link: Array) -> float:
        return logistic_loss(link, self.y, self.weights)

    def derivatives(self, link: Array) -> tuple[Array, Array]:
        p = expit(link)
        return self.weights * (self.y - p), self.weights * p * (1 - p)

    def rescaled(self, link: Array) -> Self:
        return self


def backtrack(loss_at: Callable[[float], float], current: float) -> tuple[float, float]:
    """The first of the steps 1, 1/2, 1/4, … that does not raise the loss, and that loss."""
    for halvings in range(30):
        size = 0.5**halvings
        if (loss := loss_at(size)) <= current:
            return size, loss
    return 0.0, current


def weighted_gram(columns: Array, weights: Array) -> Array:
    """For a row per feature. BLAS halves the work when it sees the symmetry."""
    scaled = columns * np.sqrt(weights).astype(columns.dtype)
    return np.asarray(scaled @ scaled.T, float)


def fit_logistic(
    columns: Array,
    y: Array,
    weights: Array,
    penalty: Array,
    start: Array | None = None,
    steps: int = 100,
) -> tuple[Array, Array]:
    """``fit_penalised``, for presences and zeros."""
    return fit_penalised(columns, Binary(y, weights), penalty, start, steps)


def fit_penalised(
    columns: Array,
    likelihood: Likelihood,
    penalty: Array,
    start: Array | None = None,
    steps: int = 100,
) -> tuple[Array, Array]:
    """Minimise the loss plus ``penalty · β² / 2``; return β and the loss's last Hessian.

    ``columns`` has a row per feature, including any intercept.
    """
    beta = np.zeros(len(columns)) if start is None else start
    link = beta @ columns
    loss = likelihood.loss(link) + float(penalty @ beta**2) / 2
    for _ in range(steps):
        score, curvature = likelihood.derivatives(link)
        hessian = weighted_gram(columns, curvature)
        gradient = columns @ score - penalty * beta
        step = linalg.cho_solve(cholesky(hessian, penalty), gradient)
        change = step @ columns

        def loss_at(size: float) -> float:
            ridge = penalty @ (beta + size * step) ** 2 / 2  # noqa: B023 - used before they change
            return likelihood.loss(link + size * change) + ridge  # noqa: B023

        size, loss = backtrack(loss_at, loss)
        beta = beta + size * step
        link = link + size * change
        if size * (gradient @ step) < 1e-12 * likelihood.weights.sum():
            break
    return beta, hessian


def cholesky(hessian: Array, penalty: Array | float) -> tuple[Array, bool]:
    """Of the penalised Hessian, nudged so that collinear features do no harm."""
    nudge = 1e-11 * np.diag(hessian).max() + 1e-300
    ridge = np.diag(np.full(len(hessian), nudge) + penalty)
    return linalg.cho_factor(hessian + ridge, check_finite=False)
