"""Maxent, as the infinitely weighted logistic regression of maxnet (Phillips et al. 2017)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import linalg, optimize
from scipy.special import expit, logsumexp

from xsdm.common.messages import check_choice, check_positive
from xsdm.models.base import Estimator, Lowered
from xsdm.models.logistic import backtrack, logistic_loss, weighted_gram
from xsdm.models.maxent_features import Features
from xsdm.models.rows import Rows
from xsdm.scorers.affine import Affine
from xsdm.scorers.base import Array
from xsdm.scorers.compose import chain
from xsdm.scorers.links import Link

_BACKGROUND_WEIGHT = 100


@dataclass(kw_only=True, repr=False, eq=False)
class Maxent(Estimator):
    """Maximum entropy with an L1 penalty, with maxnet's features and defaults.

    Maxent weights the two classes itself; ``sample_weight`` acts within each.

    Parameters
    ----------
    features
        Letters for linear, quadratic, product, hinge and threshold features. "auto" gives "l"
        below 10 presences, "lq" below 15, "lqh" below 80, and "lqph" from there.
    regularization
        Multiplies every penalty. Larger is smoother.
    output
        "cloglog", "logistic", or "raw", which sums to 1 over the background.
    clamp
        Hold predictors and features within their training range.
    """

    features: str = "auto"
    regularization: float = 1.0
    output: str = "cloglog"
    clamp: bool = True

    max_rows: ClassVar = 60_000

    def _learn(self, rows: Rows, seed: int) -> Lowered:
        check_choice("output", self.output, ("cloglog", "logistic", "raw"))
        check_positive("regularization", self.regularization)
        presences, background = rows[rows.y], rows[~rows.y]
        m = len(presences)
        self.features_ = self.features
        if self.features == "auto":
            self.features_ = ("l", "lq", "lqh", "lqph")[np.searchsorted([10, 15, 80], m, "right")]
        if not self.features_ or set(self.features_) - set("lqpht"):
            raise ValueError(
                f"features must be 'auto' or letters from 'lqpht', got {self.features!r}."
            )
        # The background must cover the presences, or the likelihood has no maximum.
        hashes = [
            pd.util.hash_pandas_object(pd.DataFrame(r.X), index=False)
            for r in (presences, background)
        ]
        added = presences.X[~hashes[0].isin(hashes[1]).to_numpy()]
        X = np.ascontiguousarray(np.concatenate([presences.X, background.X, added]).T)
        mass = np.r_[background.with_unit_weights().weights, np.ones(len(added))]
        weights = np.r_[presences.with_unit_weights().weights, _BACKGROUND_WEIGHT * mass]
        features = Features.of(X, rows.levels, self.features_)
        self.penalties_ = self.regularization * features.penalties(np.arange(m))
        self.coef_, link = _fit_lasso(
            features, np.arange(len(weights)) < m, weights, m * self.penalties_
        )

        self.alpha_ = -float(logsumexp(link[m:], b=mass))
        log_raw = link[m:] + self.alpha_
        self.entropy_ = -float((mass * np.exp(log_raw)) @ log_raw)
        self.aicc_ = _aicc(float((link[:m] + self.alpha_).sum()), np.count_nonzero(self.coef_), m)
        raw = features.lower(self.coef_, self.alpha_, clamp=self.clamp)
        if self.output == "raw":
            return Lowered(raw, chain(raw, Link("exp"), Link("clip")))
        return Lowered(raw, chain(raw, Affine.row(np.ones(1), self.entropy_), Link(self.output)))


def _aicc(log_likelihood: float, parameters: Any, presences: int) -> float:
    """Warren and Seifert (2011), with the background standing for the landscape."""
    spare = presences - parameters - 1
    return 2 * parameters * presences / spare - 2 * log_likelihood if spare > 0 else np.inf


def _fit_lasso(features: Features, y: Array, weights: Array, penalty: Array) -> tuple[Array, Array]:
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
