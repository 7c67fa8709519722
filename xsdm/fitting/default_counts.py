"""The default ensemble for counts. ``docs/benchmarks/counts.md`` gives the evidence for it."""

from xsdm.fitting.training import Algorithm, Recipe
from xsdm.models.brt import BRT
from xsdm.models.gam import GAM
from xsdm.models.trees import RandomForest


def count_members() -> dict[Recipe, float]:
    """Unlike learners, and their weights."""
    members = GAM(select=True), BRT(n_folds=5), RandomForest(n_trees=300)
    return {Algorithm(member): 1.0 for member in members}
