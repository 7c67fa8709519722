"""The type of a NumPy array, for every layer."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
"""Its type of item is in the name or the docstring of whatever holds it."""
