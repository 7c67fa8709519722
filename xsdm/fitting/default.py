"""The members of the default ensemble."""

from xsdm.fitting.data import TrainingData
from xsdm.fitting.training import Algorithm, Recipe


def default_members(data: TrainingData) -> list[Recipe]:
    return [Algorithm("rf"), Algorithm("maxent"), Algorithm("gam")]
