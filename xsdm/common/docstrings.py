"""Parameters that many public calls share, described once."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import TypeVar

Documented = TypeVar("Documented", bound=Callable[..., object])

SHARED = {
    "env": "The predictors.",
    "random_state": "Seeds all that is random: a number, a NumPy generator, or None.",
    "overwrite": "Replace an existing result.",
    "storage_options": (
        'For fsspec, such as ``{"key": ..., "secret": ..., "endpoint_url": ...}`` for S3.'
    ),
    "ax": "The matplotlib axes to draw on; by default those of a new figure.",
    "figure": "The matplotlib figure to fill; by default a new one.",
    "observed": "1 at each site where the species was seen, and 0 at the others.",
    "predicted": "The suitability at the same sites.",
    "check_units": "False accepts a predictor that seems to be in other units than in training.",
    "clamp": (
        "Hold each predictor within its training range. Maxent does so anyway, also within the "
        "default ensemble, unless it was fitted as ``Maxent(clamp=False)``."
    ),
}

_HEADING = "Parameters\n----------\n"
_SECTION = re.compile(r"^\w[\w ]*\n-{3,}\n", re.MULTILINE)
_ENTRY = re.compile(r"^(\S.*)\n((?:(?: .*)?\n)*)", re.MULTILINE)


def split(docstring: str | None) -> tuple[str, dict[str, str], str]:
    """The text before the parameters, each one's description by its name, and the text after."""
    text = inspect.cleandoc(docstring or "") + "\n"
    before, heading, rest = text.partition(_HEADING)
    if not heading:
        start = _SECTION.search(text)
        cut = start.start() if start else len(text)
        return text[:cut], {}, text[cut:]
    end = _SECTION.search(rest)
    cut = end.start() if end else len(rest)
    entries = {
        name.strip(" *"): description.rstrip()
        for names, description in _ENTRY.findall(rest[:cut])
        for name in names.partition(" : ")[0].split(",")
    }
    return before, entries, rest[cut:]


def join(before: str, entries: dict[str, str], after: str) -> str:
    """The inverse of ``split``. Neighbours with one description share an entry."""
    merged: list[list[str]] = []
    for name, description in entries.items():
        if merged and merged[-1][1] == description:
            merged[-1][0] += f", {name}"
        else:
            merged.append([name, description])
    listed = "".join(f"{names}\n{description}\n" for names, description in merged)
    parts = before, _HEADING + listed if listed else "", after
    return "\n\n".join(part.strip("\n") for part in parts if part.strip())


def described(*sources: object) -> Callable[[Documented], Documented]:
    """Complete a docstring's parameters, from those of ``sources`` and then from ``SHARED``.

    A class also takes them from its bases.
    """

    def complete(target: Documented) -> Documented:
        before, own, after = split(target.__doc__)
        known = {name: _indented(text) for name, text in SHARED.items()}
        for source in reversed([*sources, *getattr(target, "__mro__", ())[1:]]):
            if getattr(source, "__module__", "").startswith("xsdm"):
                known |= split(source.__doc__)[1]
        known |= own
        entries = {
            f"**{name}" if each.kind == each.VAR_KEYWORD else name: known[name]
            for name, each in inspect.signature(target).parameters.items()
            if name in known
        }
        target.__doc__ = join(before, entries, after)
        return target

    return complete


def _indented(text: str) -> str:
    return textwrap.fill(text, 96, initial_indent="    ", subsequent_indent="    ")
