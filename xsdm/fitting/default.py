"""The members of the default ensemble. ``docs/algorithms.md`` gives the evidence for them."""

import numpy as np

from xsdm.fitting.data import TrainingData
from xsdm.fitting.training import Algorithm, Options, Recipe, Trained
from xsdm.models.base import code_categories
from xsdm.models.brt import BRT
from xsdm.models.community import fit_community
from xsdm.models.gam import GAM
from xsdm.models.rows import Rows
from xsdm.models.small_maxents import SmallMaxents
from xsdm.models.trees import RandomForest
from xsdm.scorers.compose import chain
from xsdm.scorers.tiles import score_rows


class _Community(Recipe):
    name = "community"

    def __repr__(self) -> str:
        return "a network shared with the target group"

    def train(self, data: TrainingData, options: Options, seed: int) -> Trained:
        data = data.complete
        X = data.X.copy()
        levels, recode = code_categories(data.schema, X, has_zeros=True)
        rows = Rows(X, data.y, np.ones(len(X)), levels)
        scorer = chain(recode, fit_community(rows, np.asarray(data.others), seed))
        return Trained(scorer, bool(np.ptp(score_rows(scorer, data.X)) > 1e-6), [], [])


class _AgainstAllRecords(Algorithm):
    """A small target group shows little of the region; other groups' records fill it in."""

    def train(self, data: TrainingData, options: Options, seed: int) -> Trained:
        if data.outside is not None:
            y = np.append(data.y, np.zeros(len(data.outside), bool))
            data = TrainingData(data.schema, np.vstack([data.X, data.outside]), y)
        return super().train(data, options, seed)


def default_members(data: TrainingData) -> dict[Recipe, float]:
    """Unlike learners, and their weights."""
    leaf = int(np.clip(data.y.sum() // 15, 1, 4))
    if data.has_absences:  # Only those whose scores are then probabilities.
        members = RandomForest(n_trees=300, min_leaf=leaf), GAM(select=True), BRT(n_folds=5)
        return {Algorithm(member): 1 for member in members}
    forest = RandomForest(n_trees=300, min_leaf=leaf, max_samples=3000)
    weights: dict[Recipe, float] = {
        Algorithm("maxent"): 1.0,
        Algorithm(SmallMaxents()): 2.0,
        _AgainstAllRecords(forest): 2.0,
    }
    # Domain ignores the background, and so would undo a target group's correction of bias.
    return (
        {**weights, Algorithm("domain"): 1.0}
        if data.others is None
        else {**weights, _Community(): 2.0}
    )
