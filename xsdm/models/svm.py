"""Support vector machines, fitted by scikit-learn."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_positive
from xsdm.models.base import Estimator, Subsampling
from xsdm.models.encoding import spread_out
from xsdm.models.fitted import Fitted
from xsdm.models.sampling import tuning_folds
from xsdm.models.solvers.logistic import fit_logistic
from xsdm.scorers.affine import Affine
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import chain
from xsdm.scorers.links import Link
from xsdm.scorers.radial import KernelSum
from xsdm.scorers.tiles import score_rows
from xsdm.sites.table import Sites

if TYPE_CHECKING:
    from sklearn.svm import SVC


def lower_svc(svc: SVC, gamma: float) -> Scorer:
    """The decision function of a radial SVC."""
    root = np.sqrt(gamma)
    centres = svc.support_vectors_ * root
    size = centres.shape[1]
    bumps = KernelSum(centres, svc.dual_coef_[0].copy(), float(svc.intercept_[0]))
    return chain(Affine(root * np.eye(size), np.zeros(size)), bumps)


@described()
@dataclass(kw_only=True, repr=False, eq=False)
class SVM(Estimator):
    """A classifier with a radial kernel on standardised predictors.

    Its margins become probabilities by Platt's method, on held-out folds.

    Parameters
    ----------
    C
        The cost of a misclassified row.
    gamma
        The kernel is ``exp(-gamma · distance²)``. By default one over the number of predictors.
    """

    C: float = 1.0
    gamma: float | None = None

    subsampling: ClassVar = Subsampling(replicates=3, at_least=1000)
    max_rows: ClassVar = 6000

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        from sklearn.svm import SVC  # Slow to import.

        check_positive("gamma", self.gamma)
        sites = sites.with_unit_weights()
        gamma = self.gamma or 1 / len(sites.levels)
        X, spread, _ = spread_out(sites)

        def fit(which: Array | slice) -> SVC:
            return SVC(C=self.C, gamma=gamma).fit(X[which], sites.y[which], sites.weight[which])

        self.svc_ = fit(slice(None))
        margin = lower_svc(self.svc_, gamma)
        fitted = score_rows(margin, X)[:, 0]
        held_out = fitted.copy()
        for train, test in tuning_folds(sites, 3, seed):
            held_out[test] = score_rows(lower_svc(fit(train), gamma), X[test])[:, 0]
        intercept, slope = _platt(held_out, sites)
        if slope <= 0:  # Tiny folds can point the wrong way, which must not invert the map.
            intercept, slope = _platt(fitted, sites)
        raw = chain(spread, margin)
        return Fitted.linked(chain(Affine.row(np.array([slope]), intercept), Link("logistic")), raw)


def _platt(margins: Array, sites: Sites) -> Array:
    ones = np.count_nonzero(sites.y)
    zeros = len(sites) - ones
    targets = np.where(sites.y, (ones + 1) / (ones + 2), 1 / (zeros + 2))
    columns = np.array([np.ones(len(sites)), margins])
    return fit_logistic(columns, targets, sites.weight, np.full(2, 1e-6))[0]
