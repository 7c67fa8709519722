"""Many small Maxent models in place of one large one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from xsdm.common.docstrings import described
from xsdm.common.messages import check_positive
from xsdm.common.schema import Schema
from xsdm.models.base import Estimator
from xsdm.models.encoding import replacing
from xsdm.models.fitted import Fitted
from xsdm.models.maxent import Maxent
from xsdm.scorers.affine import Affine
from xsdm.scorers.compose import chain, total
from xsdm.scorers.curves import Curve
from xsdm.scorers.tiles import score_rows
from xsdm.sites.table import Sites

_ROWS_PER_CLASS = 3000
_LEVELS = np.linspace(0, 1, 21)


@described()
@dataclass(kw_only=True, repr=False, eq=False)
class SmallMaxents(Estimator):
    """Maxent on random halves of the predictors, averaged on the link scale.

    No model can lean on a single predictor, which steadies the fit to few or clustered records
    (after Breiner et al. 2015). Predictors are first turned into quantiles of the background, so
    that the hinges lie where the data are.

    Parameters
    ----------
    n_models
        How many to average.
    """

    n_models: int = 12

    max_rows: ClassVar = 60_000
    gives_probabilities: ClassVar = False
    clamp: ClassVar = True

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        check_positive("n_models", self.n_models)
        to_quantiles = replacing(_quantile_curves(sites))
        size = len(sites.levels)
        rng = np.random.default_rng(seed)
        quantiles = score_rows(chain(to_quantiles), sites.X, size).T
        classes = np.flatnonzero(sites.y), np.flatnonzero(~sites.y)
        # Dealt from shuffled decks, so that every predictor serves about equally often.
        decks = np.concatenate([rng.permutation(size) for _ in range(2 * self.n_models)])
        parts = []
        for hand in decks[: self.n_models * max(size // 2, 2)].reshape(self.n_models, -1):
            columns = np.unique(hand)
            rows = np.concatenate([rng.permutation(each)[:_ROWS_PER_CLASS] for each in classes])
            schema = Schema(tuple(columns.tolist()))
            X = quantiles[columns].take(rows, axis=1).T
            own = Sites.of(schema, X, response=sites.y[rows], weight=sites.weight[rows])
            maxent = Maxent()
            fitted = maxent._learn(replace(own, levels=sites.levels[columns]), seed)
            pick = Affine(np.eye(size)[columns], np.zeros(len(columns)))
            share = Affine.row(np.array([1 / self.n_models]), maxent.entropy_ / self.n_models)
            parts.append(chain(pick, fitted.link_scorer, share))
        return Fitted.linked("cloglog", to_quantiles, total(parts))


def _quantile_curves(sites: Sites) -> list[Curve]:
    """From each numeric predictor that varies to its quantile in the background."""
    columns = np.ascontiguousarray(sites.X.T)
    background = np.sort(columns.compress(~sites.y, axis=1))  # Faster than finding many quantiles.
    knots = np.quantile(background, _LEVELS, axis=1, overwrite_input=True)
    knots[0] = columns.min(axis=1)
    knots[-1] = columns.max(axis=1)
    varied = [k for k in sites.numeric if knots[0, k] < knots[-1, k]]
    return [Curve.through_ties(k, knots[:, k], _LEVELS) for k in varied]
