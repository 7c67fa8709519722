"""Bayesian additive regression trees, sampled by stochtree."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_positive, require
from xsdm.models.base import Estimator, Subsampling
from xsdm.models.encoding import ordered_by_response
from xsdm.models.fitted import Fitted
from xsdm.models.lowering.trees import stochtree_forest
from xsdm.models.sampling import resampled
from xsdm.scorers import compose
from xsdm.scorers.affine import Affine
from xsdm.scorers.forest import Forest
from xsdm.sites.table import Sites

if TYPE_CHECKING:
    from stochtree import BARTModel


@described()
@dataclass(kw_only=True, repr=False, eq=False)
class BART(Estimator):
    """Probit BART (Chipman et al. 2010), with its posterior uncertainty. Needs the ``bart`` extra.

    The sampler has no case weights, so rows with unequal weights are resampled in proportion to
    them. Classes are ordered by their share of presences.

    Parameters
    ----------
    n_trees
        Trees in each draw.
    n_draws, burn_in
        Posterior draws to keep, and to discard first. ``fit`` averages four replicates of a large
        background, which makes 1,000 draws in all.
    """

    n_trees: int = 100
    n_draws: int = 250
    burn_in: int = 100

    subsampling: ClassVar = Subsampling(replicates=4, at_least=1)
    max_rows: ClassVar = 4000

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        check_positive("n_trees", self.n_trees)
        check_positive("n_draws", self.n_draws)
        X, ordering = ordered_by_response(sites)
        chosen = resampled(sites, seed)
        forest = lower_bart(self._sample(X[chosen], sites.y[chosen], seed))
        mean = Affine.row(np.full(self.n_draws, 1 / self.n_draws))
        return Fitted(compose.Draws(forest), compose.chain(forest, mean)).behind(ordering)

    def _sample(self, X: Array, y: Array, seed: int) -> BARTModel:
        """Run stochtree. Its model cannot be pickled, so the estimator keeps only the trees."""
        stochtree = require("stochtree", "bart")
        model = stochtree.BARTModel()
        model.sample(
            np.ascontiguousarray(X),
            y.astype(float),
            num_gfr=0,
            num_burnin=self.burn_in,
            num_mcmc=self.n_draws,
            general_params={
                "outcome_model": stochtree.OutcomeModel(outcome="binary", link="probit"),
                "sample_sigma2_global": False,
                "random_seed": seed,
                "num_threads": 1,
            },
            mean_forest_params={
                "num_trees": self.n_trees,
                "min_samples_leaf": int(np.clip(len(y) // 8, 1, 5)),
                "sample_sigma2_leaf": False,
                "sigma2_leaf_init": (3 / 2) ** 2 / self.n_trees,
            },
        )
        return model


def lower_bart(model: BARTModel) -> Forest:
    forests = model.forest_container_mean
    return stochtree_forest(forests.dump_json_string(), forests.num_samples(), float(model.y_bar))
