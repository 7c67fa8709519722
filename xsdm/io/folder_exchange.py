"""Replacing a local Zarr store in one step, so that it never stops opening."""

import ctypes
import os
import shutil
import sys
from collections.abc import Collection
from pathlib import Path

from xsdm.io.drafts import draft_folder
from xsdm.io.staging import NO_ROOM

_AT_FDCWD = -100
_EXCHANGE = 2  # Linux's RENAME_EXCHANGE, and macOS's RENAME_SWAP.


def replace_folder(target: Path, new: Path, dropped: Collection[str]) -> bool:
    """Give ``target`` the files of ``new``, and keep its own but for the ``dropped`` paths.

    False, with nothing changed, where the system cannot link files or exchange folders.
    """

    def skip(folder: str, names: list[str]) -> list[str]:
        within = Path(folder).relative_to(target)
        return [name for name in names if (within / name).as_posix() in dropped]

    try:
        with draft_folder(target.parent) as draft:
            # Links cost no room, and leave both folders whole until the exchange.
            shutil.copytree(new, draft, copy_function=os.link, dirs_exist_ok=True)
            shutil.copytree(
                target, draft, symlinks=True, ignore=skip, copy_function=os.link, dirs_exist_ok=True
            )
            return _exchange(os.fsencode(draft), os.fsencode(target))
    except OSError as error:
        # Copying would fail too, with the old store gone. copytree keeps only its errors' texts.
        for code in NO_ROOM:
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code)) from error
        return False


def _exchange(first: bytes, second: bytes) -> bool:
    """Python's own library has no call for this."""
    if sys.platform == "win32":
        return False
    system = ctypes.CDLL(None)
    if hasattr(system, "renameat2"):
        return system.renameat2(_AT_FDCWD, first, _AT_FDCWD, second, _EXCHANGE) == 0
    if hasattr(system, "renamex_np"):
        return system.renamex_np(first, second, _EXCHANGE) == 0
    return False
