"""The members of the default ensemble. ``docs/algorithms.md`` gives the evidence for them."""

import numpy as np

from xsdm.fitting.training import Algorithm, Recipe
from xsdm.models.base import Estimator
from xsdm.models.bayesian_regression import BayesianRegression
from xsdm.models.brt import BRT
from xsdm.models.community import CommunityNetwork
from xsdm.models.extra_trees import ExtraTrees
from xsdm.models.small_maxents import SmallMaxents
from xsdm.models.trees import RandomForest
from xsdm.sites.table import Sites

_ENOUGH_TO_BOOST = 150
"""With fewer presences, or absences, boosted trees add more noise than detail."""


def default_members(sites: Sites) -> dict[Recipe, float]:
    """Unlike learners, and their weights."""
    if sites.family.is_calibrated:
        return _for_survey(sites)
    leaf = int(np.clip(sites.y.sum() // 15, 1, 4))
    forest = RandomForest(n_trees=300, min_leaf=leaf, max_samples=3000)
    weights: dict[Recipe, float] = {
        Algorithm("maxent"): 1.0,
        Algorithm(SmallMaxents()): 2.0,
        # A small target group shows little of the region; other groups' records fill it in.
        Algorithm(forest, uses_other_groups=True): 2.0,
    }
    if sites.has_target_group:
        # Domain ignores the background, and so would undo a target group's correction of bias.
        return {**weights, Algorithm(CommunityNetwork()): 2.0}
    if sites.bias.shape[1]:  # Likewise that of the bias layers.
        return weights
    return {**weights, Algorithm("domain"): 1.0}


def _for_survey(sites: Sites) -> dict[Recipe, float]:
    """Half a smooth model and half trees. ``docs/benchmarks/surveys.md`` measures them."""
    trees: list[Estimator] = [ExtraTrees()]
    if sites.rarer_count >= _ENOUGH_TO_BOOST:
        # Beside the others, a search for the best number of trees gains too little for its cost.
        trees.append(BRT(n_trees=min(100 + sites.rarer_count // 4, 600), learning_rate=0.04))
    weights: dict[Recipe, float] = {Algorithm(BayesianRegression()): 1.0}
    return weights | {Algorithm(member): 1 / len(trees) for member in trees}
