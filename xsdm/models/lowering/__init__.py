"""From anyone's fitted classifier to a scorer: a kernel where there is one, else its own code."""

from xsdm.models.lowering.checked import lower, lower_by_name
from xsdm.models.lowering.opaque import Opaque

__all__ = ["Opaque", "lower", "lower_by_name"]
