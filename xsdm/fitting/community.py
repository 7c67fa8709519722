"""The default model of a community: every species of a survey, fitted at once."""

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.parallel import one_blas_thread
from xsdm.models.encoding import spread_out
from xsdm.models.fitted import Fitted
from xsdm.models.solvers.logistic import fit_logistic
from xsdm.scorers.affine import Affine, Clamp, Products
from xsdm.scorers.compose import Combine, total
from xsdm.sites.table import Sites


def train_community(sites: Sites, responses: Array, seed: int) -> list[Fitted]:
    """A model for each column of ``responses``: 1 or 0 at each site, or NaN if not searched."""
    Z, spread, _ = spread_out(sites)
    columns = np.vstack([np.ones(len(Z)), Z.T, Z.T**2])
    weights = sites.with_unit_weights().weight * ~np.isnan(responses.T)
    pairs = np.arange(Z.shape[1]).repeat(2).reshape(-1, 2)
    unbounded = np.full(len(pairs), np.inf)

    def fit(seen: Array, weight: Array, ridge: float) -> Fitted:
        penalty = np.r_[0.1, np.full(2 * len(pairs), ridge)]
        beta = fit_logistic(columns, seen > 0, weight, penalty)[0]
        slopes, bends = np.split(beta[1:], 2)
        terms = [Affine.row(slopes, beta[0]), Products(pairs, bends, -unbounded, unbounded)]
        return Fitted.linked("logistic", Clamp(*sites.ranges), spread, total(terms))

    def blend(seen: Array, weight: Array) -> Fitted:
        both = Combine(tuple(fit(seen, weight, ridge).scorer for ridge in (1, 10)), np.ones(2))
        names = pd.Index(["loose", "tight"], name="member")
        members = pd.DataFrame({"settings": ["ridge 1", "ridge 10"], "weight": 0.5}, names)
        return Fitted(both, both, tables={"members": members})

    with one_blas_thread:
        return list(map(blend, responses.T, weights))
