"""A neural network with one hidden layer, as in biomod2."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_positive
from xsdm.models.base import Estimator, Subsampling
from xsdm.models.encoding import spread_out
from xsdm.models.fitted import Fitted
from xsdm.models.sampling import tuning_folds
from xsdm.models.solvers.logistic import logistic_loss
from xsdm.scorers.affine import Affine
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import chain
from xsdm.scorers.links import Link
from xsdm.scorers.tiles import score_rows
from xsdm.sites.table import Sites


@described()
@dataclass(kw_only=True, repr=False, eq=False)
class ANN(Estimator):
    """Logistic hidden units and output, fitted to the log loss by L-BFGS.

    Parameters
    ----------
    size, decay
        Hidden units, and the penalty on squared weights. Given several, the pair with the lowest
        deviance over ``n_folds`` folds is taken, and kept in ``size_`` and ``decay_``.
    n_folds
        Stratified folds for that choice.
    n_steps
        The most steps of the optimiser.
    """

    size: int | Sequence[int] = (2, 4, 8)
    decay: float | Sequence[float] = (0.01, 0.1, 0.5)
    n_folds: int = 3
    n_steps: int = 200

    subsampling: ClassVar = Subsampling(replicates=5, at_least=1000)
    max_rows: ClassVar = 10_000

    def _tuned_settings(self) -> dict[str, object]:
        return {"size": self.size_, "decay": self.decay_}

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        X, spread, _ = spread_out(sites)
        pairs = list(product(np.atleast_1d(self.size).tolist(), np.atleast_1d(self.decay).tolist()))
        for size, decay in pairs:
            check_positive("size", size)
            check_positive("decay", decay)
        folds = tuning_folds(sites, self.n_folds, seed) if len(pairs) > 1 else []

        def fit(which: Array | slice, pair: tuple[int, float]) -> tuple[Array, Array]:
            return _train(X[which], sites[which], *pair, self.n_steps, seed)

        def held_out_loss(pair: tuple[int, float]) -> float:
            loss = 0.0
            for train, test in folds:
                link = score_rows(_lower(*fit(train, pair)), X[test])[:, 0]
                loss += logistic_loss(link, sites.y[test], sites.weight[test])
            return loss

        self.size_, self.decay_ = min(pairs, key=held_out_loss)
        self.hidden_weights_, self.output_weights_ = fit(slice(None), (self.size_, self.decay_))
        return Fitted.linked("logistic", spread, _lower(self.hidden_weights_, self.output_weights_))


def _lower(hidden: Array, output: Array) -> Scorer:
    """Each layer's bias is its last column."""
    return chain(
        Affine(hidden[:, :-1].copy(), hidden[:, -1].copy()),
        Link("logistic"),
        Affine.row(output[:-1], output[-1]),
    )


def _train(
    X: Array, sites: Sites, size: int, decay: float, steps: int, seed: int
) -> tuple[Array, Array]:
    inputs = np.vstack([X.T, np.ones(len(X))])
    split = size * len(inputs)
    penalty = np.full(split + size + 1, decay)
    penalty[-1] = 0

    def loss_and_gradient(weights: Array) -> tuple[float, Array]:
        units = 0.5 + 0.5 * np.tanh(0.5 * weights[:split].reshape(size, -1) @ inputs)
        link = weights[split:-1] @ units + weights[-1]
        error = sites.weight * (expit(link) - sites.y)
        backward = weights[split:-1, None] * ((units * (1 - units) * error) @ inputs.T)
        gradient = np.concatenate([backward.ravel(), units @ error, [error.sum()]])
        loss = logistic_loss(link, sites.y, sites.weight) + penalty @ weights**2
        return loss, gradient + 2 * penalty * weights

    start = np.random.default_rng(seed).uniform(-0.5, 0.5, len(penalty))
    options = {"maxiter": steps, "ftol": 1e-6}
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x
    return best[:split].reshape(size, -1), best[split:]
