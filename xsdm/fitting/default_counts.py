"""The default ensemble for counts. ``docs/benchmarks/counts.md`` gives the evidence for it."""

from xsdm.fitting.training import Algorithm, Recipe
from xsdm.models.brt import BRT
from xsdm.models.gam import GAM
from xsdm.models.trees import RandomForest


def count_members() -> dict[Recipe, float]:
    """Unlike learners, and their weights."""
    return {
        Algorithm(GAM()): 2.0,
        Algorithm(BRT(tree_complexity=2, n_folds=5)): 1.0,
        Algorithm(RandomForest(n_trees=300)): 1.0,
    }
