"""Generalised linear models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_choice
from xsdm.models.abundance import counts_of, from_log_rate
from xsdm.models.base import Estimator
from xsdm.models.encoding import category_table, safe_scale
from xsdm.models.fitted import Fitted
from xsdm.models.solvers.logistic import fit_logistic, fit_penalised, logistic_loss
from xsdm.scorers.affine import Affine, Products
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import chain, total
from xsdm.scorers.curves import Curves
from xsdm.sites.family import Family
from xsdm.sites.table import Sites


def indicators(sites: Sites, column: int) -> Array:
    """A row per class."""
    return (np.arange(sites.levels[column])[:, None] == sites.X[:, column]).astype(float)


@described()
@dataclass(kw_only=True, repr=False, eq=False)
class GLM(Estimator):
    """Unpenalised regression on each predictor, with a coefficient for each class.

    Parameters
    ----------
    family
        "binomial" is logistic regression. "gaussian" is least squares, as in Konowalik and Nosol
        (2021): ``predict_proba`` clips it to 0-1, and ``decision_function`` does not. Counts get
        Poisson regression, whether this is "poisson" or left as it is.
    terms
        "quadratic" adds each number's square, which allows an optimum; "linear" does not.
    """

    family: str = "binomial"
    terms: str = "quadratic"

    takes_counts: ClassVar = True

    def _check_family(self, family: Family) -> None:
        check_choice("family", self.family, ("binomial", "gaussian", "poisson"))
        if self.family == "gaussian" and family.is_count:
            raise ValueError("Counts need a log link. Leave out the GLM's family='gaussian'.")
        if self.family == "poisson" and not family.is_count:
            raise ValueError(
                "A Poisson GLM learns from counts. Pass them as xsdm.fit(sites, 'glm', "
                "response='count', family='poisson')."
            )

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        check_choice("value of terms", self.terms, ("linear", "quadratic"))
        centre = sites.X.mean(axis=0)
        scale = safe_scale(sites.X)
        numeric = sites.numeric
        standardise = Affine(np.diag(1 / scale)[numeric], -(centre / scale)[numeric])
        z = ((sites.X - centre) / scale).T[numeric]
        squared = z**2 if self.terms == "quadratic" else z[:0]
        blocks = [
            np.ones((1, len(sites))),
            z,
            squared,
            *(indicators(sites, k)[1:] for k in sites.categories),
        ]
        columns = np.concatenate(blocks)
        beta = self._solve(columns, sites)
        ends = np.cumsum([len(block) for block in blocks])
        intercept, slopes, bends, *classes = np.split(beta, ends[:-1])
        parts: list[Scorer] = [standardise.then(Affine.row(slopes, intercept[0]))]
        if len(bends):
            pairs = np.arange(len(z)).repeat(2).reshape(-1, 2)
            unbounded = np.full(len(z), np.inf)
            parts.append(chain(standardise, Products(pairs, bends, -unbounded, unbounded)))
        if classes:
            tables = zip(sites.categories, classes, strict=True)
            parts.append(Curves.of([category_table(k, np.r_[0, b]) for k, b in tables], "sum"))
        if sites.family.is_count:
            return from_log_rate(total(parts), sites, beta @ columns)
        return Fitted.linked("logistic" if self.family == "binomial" else "clip", total(parts))

    def _solve(self, columns: Array, sites: Sites) -> Array:
        if self.family == "gaussian":
            root = np.sqrt(sites.weight)
            return np.linalg.lstsq((columns * root).T, sites.y * root, rcond=1e-9)[0]
        # So slight a ridge changes nothing unless the classes separate, and then keeps β finite.
        ridge = np.full(len(columns), 1e-10 * sites.weight.sum())
        if sites.family.is_count:
            return fit_penalised(columns, counts_of(sites), ridge)[0]
        beta = fit_logistic(columns, sites.y, sites.weight, ridge)[0]
        if logistic_loss(beta @ columns, sites.y, sites.weight) < 1e-3 * sites.weight.sum():
            self.notes_.append(
                "The predictors separate the presences perfectly, so the GLM is overconfident. Use "
                "fewer predictors, or 'gam' or 'maxent'."
            )
        return beta
