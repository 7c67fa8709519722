"""A smooth correction to a prediction: a Gaussian process on a few landmarks.

Its length and size are those under which the data are likeliest, by Laplace's approximation. So
data that ask for no correction get next to none.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from xsdm.arrays import Array
from xsdm.models.solvers.logistic import Likelihood, cholesky, fit_penalised
from xsdm.scorers.affine import Affine
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import chain
from xsdm.scorers.radial import KernelSum

_LANDMARKS = 200  # A map pays for each of them in every cell.
_CLOSEST = 0.3  # Of the length. Landmarks closer together than this add next to nothing.
_SMALLEST_EIGENVALUE = 1e-3
_INTERCEPT_VARIANCE = 100.0


class Smooth(NamedTuple):
    """The correction is ``intercept + slopes · features + bumps(points)``."""

    intercept: float
    slopes: Array
    bumps: Scorer
    log_evidence: float


@dataclass(frozen=True)
class Offset:
    """The likelihood of a correction to ``offset``, the prediction so far on the link scale."""

    likelihood: Likelihood
    offset: Array

    @property
    def weights(self) -> Array:
        return self.likelihood.weights

    def loss(self, link: Array) -> float:
        return self.likelihood.loss(self.offset + link)

    def derivatives(self, link: Array) -> tuple[Array, Array]:
        return self.likelihood.derivatives(self.offset + link)

    def rescaled(self, link: Array) -> "Offset":
        return replace(self, likelihood=self.likelihood.rescaled(self.offset + link))


def fit_smooth(
    observed: Likelihood,
    points: Array,
    lengths: Sequence[float],
    variances: Sequence[float],
    features: Array,
    slope_variances: Array,
) -> Smooth:
    """``points`` and ``features`` have a row per site. A bump falls to 1/e at one length."""
    centre = points.mean(axis=0)
    linear = np.vstack([np.ones(len(points)), features.T])
    linear_variances = np.r_[_INTERCEPT_VARIANCE, slope_variances]
    candidates = []
    for length in lengths:
        scaled = (points - centre) / length
        landmarks = _far_apart(scaled)
        whitening = _whitening(_bumps(landmarks, landmarks))
        columns = np.vstack([linear, whitening @ _bumps(landmarks, scaled)])
        scaling = Affine.scaling(centre, np.full(len(centre), length))
        beta = None
        for variance in variances:
            precision = 1 / np.r_[linear_variances, np.full(len(whitening), variance)]
            beta, evidence = _posterior(observed, columns, precision, beta)
            bumps = KernelSum(landmarks, beta[len(linear) :] @ whitening, 0.0)
            slopes = beta[1 : len(linear)]
            candidates.append(Smooth(float(beta[0]), slopes, chain(scaling, bumps), evidence))
    return max(candidates, key=lambda smooth: smooth.log_evidence)


def _posterior(
    observed: Likelihood, columns: Array, precision: Array, start: Array | None
) -> tuple[Array, float]:
    """Its mode, and the log of the marginal likelihood."""
    beta, hessian = fit_penalised(columns, observed, precision, start)
    misfit = observed.loss(beta @ columns) + precision @ beta**2 / 2
    narrowing = np.log(np.diag(cholesky(hessian, precision)[0]) / np.sqrt(precision)).sum()
    return beta, -misfit - narrowing


def _bumps(landmarks: Array, points: Array) -> Array:
    return np.exp(-cdist(landmarks, points, "sqeuclidean"))


def _far_apart(points: Array) -> Array:
    """Some of the points, each the farthest from those before it."""
    gaps = np.full(len(points), np.inf)
    chosen: list[int] = []
    while len(chosen) < _LANDMARKS and gaps.max() > _CLOSEST**2:
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
    return points[chosen]


def _whitening(covariance: Array) -> Array:
    """From the bumps to features whose coefficients are independent under the prior (Nyström)."""
    values, vectors = np.linalg.eigh(covariance)
    kept = values > _SMALLEST_EIGENVALUE
    return (vectors[:, kept] / np.sqrt(values[kept])).T
