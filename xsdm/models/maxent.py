"""Maxent, as the infinitely weighted logistic regression of maxnet (Phillips et al. 2017)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import logsumexp

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_choice, check_positive
from xsdm.models.base import Estimator
from xsdm.models.fitted import Fitted
from xsdm.models.maxent_features import Features
from xsdm.models.solvers.lasso import fit_lasso
from xsdm.scorers.affine import Affine
from xsdm.scorers.compose import chain
from xsdm.scorers.links import Link
from xsdm.sites.table import Sites

_BACKGROUND_WEIGHT = 100


@described()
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
        Hold predictors and features within their training range, as maxnet does. This is part
        of the fitted model, whatever ``clamp`` is in ``predict``.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((60, 80))
    >>> records = xsdm.datasets.virtual_species(env).presences(80, random_state=0)
    >>> smooth = xsdm.models.Maxent(features="lq", regularization=2)
    >>> env.sdm.fit(records, smooth, random_state=0).estimators[0].features_
    'lq'
    """

    features: str = "auto"
    regularization: float = 1.0
    output: str = "cloglog"
    clamp: bool = True

    max_rows: ClassVar = 60_000
    gives_probabilities: ClassVar = False

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        check_choice("output", self.output, ("cloglog", "logistic", "raw"))
        check_positive("regularization", self.regularization)
        presences = sites.X[sites.y]
        background = sites.X[~sites.y]
        m = len(presences)
        self.features_ = self.features
        if self.features == "auto":
            self.features_ = ("l", "lq", "lqh", "lqph")[np.searchsorted([10, 15, 80], m, "right")]
        if not self.features_ or set(self.features_) - set("lqpht"):
            raise ValueError(
                f"features must be 'auto' or letters from 'lqpht', got {self.features!r}."
            )
        # The background must cover the presences, or the likelihood has no maximum.
        added = _not_among(presences, background)
        X = np.concatenate([presences, background, added]).T
        mass = np.append(_with_mean_one(sites.weight[~sites.y]), np.ones(len(added)))
        weights = np.append(_with_mean_one(sites.weight[sites.y]), _BACKGROUND_WEIGHT * mass)
        features = Features.of(X, sites.levels, self.features_)
        self.penalties_ = self.regularization * features.penalties(np.arange(m))
        is_presence = np.arange(len(weights)) < m
        self.coef_, link = fit_lasso(features, is_presence, weights, m * self.penalties_)

        self.alpha_ = -float(logsumexp(link[m:], b=mass))
        log_raw = link[m:] + self.alpha_
        self.entropy_ = -float((mass * np.exp(log_raw)) @ log_raw)
        log_likelihood = float((link[:m] + self.alpha_).sum())
        self.aicc_ = _aicc(log_likelihood, int(np.count_nonzero(self.coef_)), m)
        raw = features.lower(self.coef_, self.alpha_, clamp=self.clamp)
        if self.output == "raw":
            return Fitted.linked(chain(Link("exp"), Link("clip")), raw)
        return Fitted.linked(chain(Affine.row(np.ones(1), self.entropy_), Link(self.output)), raw)


def _not_among(rows: Array, others: Array) -> Array:
    """The rows that equal none of the others."""
    alike = others[np.isin(others[:, 0], rows[:, 0])]
    known = {row.tobytes() for row in alike}
    return rows[[row.tobytes() not in known for row in rows]]


def _with_mean_one(weights: Array) -> Array:
    return weights / weights.mean()


def _aicc(log_likelihood: float, parameters: int, presences: int) -> float:
    """Warren and Seifert (2011), with the background standing for the landscape."""
    spare = presences - parameters - 1
    return 2 * parameters * presences / spare - 2 * log_likelihood if spare > 0 else np.inf
