"""Hidden folders to work in, which the next writer removes if their own was killed.

A writer holds a lock in its folder. The system frees the lock however the process ends, so a folder
whose lock can be taken is abandoned.
"""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import locket

_NAME = re.compile(r"\.xsdm-[a-z]+-[0-9a-f]{16}")
_LOCK = "lock"


def is_draft(path: Path) -> bool:
    return _NAME.fullmatch(path.name) is not None


@contextmanager
def draft_folder(parent: Path, kind: str = "draft", *, private: bool = False) -> Iterator[Path]:
    """An empty folder below ``parent``, removed afterwards. A ``private`` one admits no others."""
    with ExitStack() as stack:
        while True:
            folder = parent / f".xsdm-{kind}-{uuid.uuid4().hex[:16]}"
            folder.mkdir(mode=0o700 if private else 0o777)
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            # On a disk without locks, nobody else can take this one, so the draft is safe.
            with suppress(OSError):
                stack.enter_context(locket.lock_file(str(folder / _LOCK)))
            if folder.exists():  # Until it was locked, another writer could take it for abandoned.
                break
        _remove_abandoned(beside=folder)
        contents = folder / "contents"
        contents.mkdir()
        yield contents


def has_rival(draft: Path) -> bool:
    """Whether a live writer has a draft of the same kind beside this one."""
    own = draft.parent
    for other in _others(own):
        if _kind(other) == _kind(own):
            try:
                with suppress(OSError), locket.lock_file(str(other / _LOCK), timeout=0):
                    pass
            except locket.LockError:
                return True
    return False


def _kind(folder: Path) -> str:
    return folder.name.split("-")[1]


def _others(own: Path) -> list[Path]:
    names = filter(_NAME.fullmatch, os.listdir(own.parent))
    return [own.parent / name for name in names if name != own.name]


def _remove_abandoned(beside: Path) -> None:
    owner = beside.stat().st_uid
    for other in _others(beside):
        with suppress(locket.LockError, OSError):
            # In a shared folder, what another user made could lead anywhere.
            if other.is_symlink() or other.stat().st_uid != owner:
                continue
            with locket.lock_file(str(other / _LOCK), timeout=0):
                shutil.rmtree(other, ignore_errors=True)
            other.rmdir()  # NFS keeps the lock's file until it is closed.
