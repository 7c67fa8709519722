"""From anyone's fitted estimator to a scorer: a kernel where there is one, else its own code."""

from xsdm.models.lowering.checked import family_of, lower, lower_by_name, lower_regressor
from xsdm.models.lowering.opaque import Opaque

__all__ = ["Opaque", "family_of", "lower", "lower_by_name", "lower_regressor"]
