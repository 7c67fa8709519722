"""What a model learned: importance, response curves and interactions."""

from xsdm.explain.importance import contributions, permutation_importance
from xsdm.explain.response import (
    interaction_size,
    interactions,
    partial_dependence,
    response_curves,
)

__all__ = [
    "contributions",
    "interaction_size",
    "interactions",
    "partial_dependence",
    "permutation_importance",
    "response_curves",
]
