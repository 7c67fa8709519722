"""Many fits, of which some may fail."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from xsdm.common.messages import listing, warn
from xsdm.fitting.model import Model

Result = TypeVar("Result")


def attempt(function: Callable[..., Result], *arguments: Any) -> Result | str:
    """The result, or why there is none: one failure must not cost the others their results."""
    try:
        return function(*arguments)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def announce_batch(models: Mapping[Any, Model], failures: Mapping[Any, str]) -> None:
    if not models:
        raise ValueError(f"Every fit failed: {listing(dict.fromkeys(failures.values()), 3)}")
    if failures:
        warn(f"No model for {listing(failures)}. The reasons are in .failures.")
    if noted := [name for name, model in models.items() if model.notes]:
        warn(f"The models of {listing(noted, 5)} have notes. Read them in each model's .notes.")
