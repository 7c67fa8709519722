"""``Family``: what a response means, and so how it is fitted, scored and mapped."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    """One kind of response."""

    name: str
    zeros: str
    """What the sites with a response of 0 are called."""
    is_calibrated: bool
    """Whether predictions are on the response's own scale. Its sites are then never thinned,
    balanced or subsampled, since that would shift the scale."""
    output: str = "suitability"
    """The name of its maps."""
    bounds: tuple[float, float] = (0.0, 1.0)
    """The range of its predictions, and so of a threshold."""
    metrics: tuple[str, ...] = ("auc", "tss", "cbi", "sensitivity", "specificity")
    """The scores that displays lead with."""
    is_count: bool = False
    """Whether it is a number per unit of effort, which has no threshold."""


PRESENCE_BACKGROUND = Family("presence-background", zeros="background", is_calibrated=False)
BINOMIAL = Family("binomial", zeros="absences", is_calibrated=True)
POISSON = Family(
    "poisson",
    zeros="absences",
    is_calibrated=True,
    output="abundance",
    bounds=(0.0, float("inf")),
    metrics=("deviance_explained", "spearman", "mae"),
    is_count=True,
)
FAMILIES = {family.name: family for family in (PRESENCE_BACKGROUND, BINOMIAL, POISSON)}
