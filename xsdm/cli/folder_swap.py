"""Swapping one set of files in a folder for another, so that the two are never there together.

All the old files move out before any new one moves in. Meanwhile both sets wait in a visible
folder, whose state tells ``settle`` whether to undo the swap or to finish it.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from xsdm.io.drafts import draft_folder
from xsdm.io.zarr_keys import ROOT_KEYS

UNFINISHED = "UNFINISHED-xsdm-run"
_NOTE = """\
A run of xsdm was stopped while it replaced the results in the folder above, so some are missing
there. Nothing is lost. Run the command again: it first puts one whole set of results back.
"""
# What makes a set look finished leaves first and arrives last.
_LAST = (*ROOT_KEYS, "report.html", "species.csv")


def swap(folder: Path, old: Iterable[Path], new: Path) -> None:
    """Remove the ``old`` files of ``folder``, and move in all that lies in ``new``."""
    state = folder / UNFINISHED
    with draft_folder(folder) as draft:
        (draft / "README.txt").write_text(_NOTE)
        new.rename(draft / "waiting")
        draft.rename(state)
    try:
        for path in reversed(_in_order(old)):
            _move(path, state / "old" / path.relative_to(folder))
        (state / "waiting").rename(state / "new")  # From here on, the swap goes forward.
    finally:
        settle(folder)


def settle(folder: Path) -> None:
    """Undo or finish a swap, if one has begun."""
    state = folder / UNFINISHED
    if not state.is_dir():
        return
    source = state / "new" if (state / "new").exists() else state / "old"
    for path in _in_order(_files(source)):
        destination = folder / path.relative_to(source)
        if os.path.lexists(destination):
            raise FileExistsError(
                f"{destination} is in the way of a result that waits in {source}. Move it "
                "elsewhere, and run the command again."
            )
        _move(path, destination)
    for retired in sorted((state / "old").rglob("*/"), reverse=True):
        emptied = folder / retired.relative_to(state / "old")
        if emptied.is_dir() and not any(emptied.iterdir()):
            emptied.rmdir()
    # In one step: a half-deleted state would read as a swap to undo.
    with draft_folder(folder) as draft:
        state.rename(draft / "settled")


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if not path.is_dir()]


def _in_order(paths: Iterable[Path]) -> list[Path]:
    def rank(path: Path) -> tuple[int, int]:
        lateness = _LAST.index(path.name) if path.name in _LAST else -1
        return lateness, -len(path.parts)  # A store's root comes after its arrays.

    return sorted(paths, key=rank)


def _move(path: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    path.rename(destination)
