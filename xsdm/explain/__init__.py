"""What a model learned: importance, response curves, interactions and Shapley values."""

from xsdm.explain.importance import contributions, permutation_importance
from xsdm.explain.response import (
    interaction_size,
    interactions,
    partial_dependence,
    response_curves,
)
from xsdm.explain.shapley_values import shapley

__all__ = [
    "contributions",
    "interaction_size",
    "interactions",
    "partial_dependence",
    "permutation_importance",
    "response_curves",
    "shapley",
]
