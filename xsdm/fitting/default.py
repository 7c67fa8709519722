"""The members of the default ensemble. ``docs/algorithms.md`` gives the evidence for them."""

import numpy as np

from xsdm.fitting.training import Algorithm, Recipe
from xsdm.models.brt import BRT
from xsdm.models.community import CommunityNetwork
from xsdm.models.gam import GAM
from xsdm.models.small_maxents import SmallMaxents
from xsdm.models.trees import RandomForest
from xsdm.sites.table import NONE, Sites


def default_members(sites: Sites) -> dict[Recipe, float]:
    """Unlike learners, and their weights."""
    leaf = int(np.clip(sites.y.sum() // 15, 1, 4))
    if sites.family.is_calibrated:  # Only those whose scores are then probabilities.
        members = RandomForest(n_trees=300, min_leaf=leaf), GAM(select=True), BRT(n_folds=5)
        return {Algorithm(member): 1.0 for member in members}
    forest = RandomForest(n_trees=300, min_leaf=leaf, max_samples=3000)
    weights: dict[Recipe, float] = {
        Algorithm("maxent"): 1.0,
        Algorithm(SmallMaxents()): 2.0,
        # A small target group shows little of the region; other groups' records fill it in.
        Algorithm(forest, uses_other_groups=True): 2.0,
    }
    species = sites.species[~sites.y]
    is_target_group = ((species != NONE) & (species != sites.species[sites.y][:1])).any()
    if is_target_group:
        # Domain ignores the background, and so would undo a target group's correction of bias.
        return {**weights, Algorithm(CommunityNetwork()): 2.0}
    return {**weights, Algorithm("domain"): 1.0}
