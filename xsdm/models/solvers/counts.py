"""The likelihood of counts with a log link: Poisson, or negative binomial if they are clumped."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize
from scipy.special import gammaln

from xsdm.arrays import Array

_DISPERSION_RANGE = 1e-4, 1e3
_HIGHEST_LINK = 300.0  # A trial step may go anywhere; this keeps its loss finite.


@dataclass(frozen=True)
class Counts:
    """Counts whose mean is ``exposure · exp(link)``, and variance ``mean + dispersion · mean²``.

    Extra zeros give a variance of that same form, so the mean is still estimated without bias.
    """

    y: Array
    weights: Array
    exposure: Array
    dispersion: float = 0.0

    def mean(self, link: Array) -> Array:
        return self.exposure * np.exp(np.minimum(link, _HIGHEST_LINK))

    def loss(self, link: Array) -> float:
        """The negative log-likelihood, less the terms that do not depend on the link."""
        mean = self.mean(link)
        if not self.dispersion:
            return float(self.weights @ (mean - self.y * link))
        size = 1 / self.dispersion
        return float(self.weights @ ((self.y + size) * np.log1p(mean / size) - self.y * link))

    def derivatives(self, link: Array) -> tuple[Array, Array]:
        mean = self.mean(link)
        inflation = 1 + self.dispersion * mean
        score = self.weights * (self.y - mean) / inflation
        return score, self.weights * mean * (1 + self.dispersion * self.y) / inflation**2

    def rescaled(self, link: Array) -> "Counts":
        """With the dispersion that is likeliest at this link."""
        values, position = np.unique(self.y, return_inverse=True)
        shares = np.bincount(position, self.weights)

        def loss(log_dispersion: float) -> float:
            size = np.exp(-log_dispersion)
            constant = gammaln(values + size) - gammaln(size) - values * np.log(size)
            return replace(self, dispersion=1 / size).loss(link) - shares @ constant

        bounds = np.log(_DISPERSION_RANGE)
        best = optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": 0.02})
        return replace(self, dispersion=float(np.exp(best.x)))
