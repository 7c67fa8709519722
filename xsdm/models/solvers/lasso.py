"""L1-penalised logistic regression on Maxent's features."""

import numpy as np
from scipy.special import expit

from xsdm.arrays import Array
from xsdm.models.maxent_features import Features
from xsdm.models.solvers import nonnegative
from xsdm.models.solvers.feature_kernels import centre_and_scale
from xsdm.models.solvers.logistic import backtrack, logistic_loss


def fit_lasso(features: Features, y: Array, weights: Array, penalty: Array) -> tuple[Array, Array]:
    """Proximal Newton steps on a small working set; returns β, and βf at every site.

    With each feature's sign fixed for the step, the step is a non-negative least squares problem.
    """
    y = y.astype(float)
    beta = np.zeros(len(penalty))
    intercept = np.log((weights @ y) / (weights @ (1 - y)))
    link = np.full(len(y), intercept)
    loss = logistic_loss(link, y, weights)
    for _ in range(200):
        p = expit(link)
        residual = weights * (y - p)
        curvature = weights * p * (1 - p)
        total_curvature = curvature.sum()
        shift = residual.sum() / total_curvature
        pull = features.dot(residual - shift * curvature)
        in_work = beta != 0
        in_work[_most_wanted(features, pull, penalty, beta)] = True
        work = np.flatnonzero(in_work)
        if not len(work):
            break
        columns = features.values(work)
        mean = columns @ curvature / total_curvature
        root = np.sqrt(curvature + 1e-200)
        centre_and_scale(columns, mean, root)
        signs = np.sign(np.where(beta[work] != 0, beta[work], pull[work]))
        step = _signed_step(columns @ columns.T, pull[work], penalty[work], beta[work], signs)
        change = step @ columns / root + shift
        before = loss

        def loss_at(size: float) -> float:
            lasso = penalty[work] @ np.abs(beta[work] + size * step)  # noqa: B023 - used at once
            return logistic_loss(link + size * change, y, weights) + lasso  # noqa: B023

        size, loss = backtrack(loss_at, loss)
        beta[work] += size * step
        link += size * change
        intercept += size * (shift - step @ mean)
        if before - loss < 1e-6 * y.sum():
            break
    return beta, link - intercept


def _most_wanted(features: Features, pull: Array, penalty: Array, beta: Array) -> Array:
    """Unused features whose pull exceeds their penalty: of neighbouring hinges, the strongest."""
    excess = np.where(beta == 0, np.abs(pull) / penalty - 1, 0)
    ring = np.concatenate([excess[-1:], excess, excess[:1]])
    is_peak = (excess >= ring[:-2]) & (excess >= ring[2:])
    candidates = np.flatnonzero((excess > 1e-4) & (is_peak | ~features.is_knotted))
    return candidates[np.argsort(-excess[candidates])[: 15 + np.count_nonzero(beta) // 2]]


def _signed_step(hessian: Array, pull: Array, penalty: Array, beta: Array, signs: Array) -> Array:
    scale = signs / np.sqrt(np.diag(hessian) + 1e-100)
    scaled = hessian * np.outer(scale, scale) + 1e-9 * np.eye(len(beta))
    target = scaled @ (beta / scale) + scale * (pull - signs * penalty)
    return nonnegative.minimise(scaled, target, beta != 0) * scale - beta
