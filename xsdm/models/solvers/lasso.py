"""L1-penalised logistic regression on Maxent's features."""

import numpy as np
from scipy import linalg, optimize
from scipy.special import expit

from xsdm.arrays import Array
from xsdm.models.maxent_features import Features
from xsdm.models.solvers.logistic import backtrack, logistic_loss, weighted_gram


def fit_lasso(features: Features, y: Array, weights: Array, penalty: Array) -> tuple[Array, Array]:
    """Proximal Newton steps on a small working set; returns β, and βf at every site.

    With each feature's sign fixed for the step, the step is a non-negative least squares problem.
    """
    beta, link = np.zeros(len(penalty)), np.zeros(len(y))
    intercept = np.log(weights[y].sum() / weights[~y].sum())
    loss, cached = logistic_loss(link + intercept, y, weights), dict[int, Array]()
    for _ in range(200):
        p = expit(link + intercept)
        residual, curvature = weights * (y - p), weights * p * (1 - p)
        shift = residual.sum() / curvature.sum()
        pull = features.dot(residual - shift * curvature)
        work = np.union1d(np.flatnonzero(beta), _most_wanted(features, pull, penalty, beta))
        if not len(work):
            break
        cached = {k: cached[k] if k in cached else features.values(np.array([k]))[0] for k in work}
        columns = np.array(list(cached.values()))
        mean = columns @ curvature / curvature.sum()
        columns -= mean[:, None]
        signs = np.sign(np.where(beta[work] != 0, beta[work], pull[work]))
        step = _signed_step(
            weighted_gram(columns, curvature), pull[work], penalty[work], beta[work], signs
        )
        change, before = step @ columns + shift, loss

        def loss_at(size: float) -> float:
            lasso = penalty[work] @ np.abs(beta[work] + size * step)  # noqa: B023 - used at once
            return logistic_loss(link + intercept + size * change, y, weights) + lasso  # noqa: B023

        size, loss = backtrack(loss_at, loss)
        beta[work] += size * step
        link = link + size * (change - shift + step @ mean)
        intercept += size * (shift - step @ mean)
        if before - loss < 1e-6 * y.sum():
            break
    return beta, link


def _most_wanted(features: Features, pull: Array, penalty: Array, beta: Array) -> Array:
    """Unused features whose pull exceeds their penalty: of neighbouring hinges, the strongest."""
    excess = np.where(beta == 0, np.abs(pull) / penalty - 1, 0)
    is_peak = (excess >= np.roll(excess, 1)) & (excess >= np.roll(excess, -1))
    candidates = np.flatnonzero((excess > 1e-4) & (is_peak | ~features.is_knotted))
    return candidates[np.argsort(-excess[candidates])[: 15 + np.count_nonzero(beta) // 2]]


def _signed_step(hessian: Array, pull: Array, penalty: Array, beta: Array, signs: Array) -> Array:
    scale = signs / np.sqrt(np.diag(hessian) + 1e-100)
    scaled = hessian * np.outer(scale, scale) + 1e-9 * np.eye(len(beta))
    target = scaled @ (beta / scale) + scale * (pull - signs * penalty)
    root = linalg.cholesky(scaled, check_finite=False)
    sizes = optimize.nnls(
        root, linalg.solve_triangular(root, target, "T"), maxiter=100 * len(beta)
    )[0]
    return np.asarray(sizes * scale - beta)
