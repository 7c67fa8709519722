"""Warnings and errors that teach."""

import difflib
import importlib
import inspect
import sys
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path
from types import ModuleType

_PACKAGE = str(Path(__file__).parents[1])


class SDMWarning(UserWarning):
    """Something about the data or the fit that the analyst should know."""


class CannotFitError(ValueError):
    """These data give no model: too few of them, or nothing in them to learn."""


def warn(message: str) -> None:
    """Warn at the user's own line of code."""
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level += 1
    # On a cluster's worker, distributed also passes the warning on to the client.
    sys.modules.get("distributed", warnings).warn(message, SDMWarning, stacklevel=level)


def refusal(
    cause: str, *, python: str, command_line: str, kind: type[Exception] = ValueError
) -> Exception:
    """An error whose remedy is an argument in Python, and a flag on the command line."""
    error = kind(f"{cause} {python}")
    # In the instance's dictionary, which pickles, and so comes back from a worker.
    vars(error)["command_line"] = f"{cause} {command_line}"
    return error


def command_line_text(error: BaseException) -> str:
    """The error's message, in the words of the command line."""
    return str(vars(error).get("command_line", error))


def with_context(context: str, error: BaseException) -> Exception:
    """A ``ValueError`` that says ``context`` first, and keeps both wordings of the remedy."""
    return refusal(context, python=str(error), command_line=command_line_text(error))


def listing(items: Iterable[object], most: int = 20) -> str:
    names = [repr(str(item)) for item in items]
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def check_choice(what: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not among the choices, naming the nearest one."""
    if value in list(choices):
        return
    by_lower = {str(choice).lower(): str(choice) for choice in choices}
    nearest = difflib.get_close_matches(str(value).lower(), by_lower, n=1, cutoff=0.4)
    hint = f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""
    raise ValueError(f"Unknown {what} {value!r}.{hint} Choose from {listing(choices, 40)}.")


def check_positive(name: str, value: float | None) -> None:
    if value is not None and not 0 < value < float("inf"):
        raise ValueError(f"{name} must be a positive number, got {value!r}.")


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs the package {module!r}. Install it, or install xsdm with its "
            f"{extra!r} extra."
        ) from error
