"""Files that appear whole or not at all."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xsdm.common.messages import refusal
from xsdm.io.drafts import draft_folder
from xsdm.io.locations import Location

_GEOTIFF_SIDECARS = (
    ".aux.xml",
    ".aux.json",
    ".ovr",
    ".ovr.aux.xml",
    ".msk",
    ".msk.ovr",
    ".vat.dbf",
    ".vat.cpg",
)
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class IncompleteWriteError(OSError):
    """A file could not be written whole, most often for lack of room."""


def refuse_existing(target: object) -> Exception:
    return refusal(
        f"{target} exists.",
        python="Choose another name, or pass overwrite=True.",
        command_line="Choose another --out, or add --overwrite.",
        kind=FileExistsError,
    )


def sidecars(path: str) -> list[str]:
    """The files that would overrule this one's CRS, classes, mask or overviews, if they exist."""
    is_geotiff = path.lower().endswith((".tif", ".tiff"))
    return [path + suffix for suffix in (_GEOTIFF_SIDECARS if is_geotiff else ())]


@contextmanager
def naming_full_disk(target: object) -> Iterator[None]:
    """Report a lack of room under the name that the user gave, not under a draft's."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM and not isinstance(error, IncompleteWriteError):
            raise
        # A run's files are named twice: first in its draft, and then by the run's folder.
        reason = vars(error).get("reason") or error.strerror or str(error)
        named = IncompleteWriteError(
            f"Could not write {target}: {reason}. If the disk or your quota is full, make room "
            "and try again."
        )
        named.errno = error.errno
        vars(named)["reason"] = reason
        raise named from error


@contextmanager
def staged_file(target: Location, *, overwrite: bool) -> Iterator[Path]:
    """A local path to write, which takes the target's place only if all goes well."""
    _check_target(target, overwrite=overwrite)
    # A rename is atomic only within one file system.
    parent = Path(target.identity).parent if target.is_local else Path(tempfile.gettempdir())
    with naming_full_disk(target):
        parent.mkdir(parents=True, exist_ok=True)
        with draft_folder(parent, private=not target.is_local) as folder:
            staged = folder / f"new{target.suffix}"
            yield staged
            _check_target(target, overwrite=overwrite)  # Writing may have taken hours.
            if target.is_local:
                _rename(staged, target)
            else:
                _upload(staged, target)


def _check_target(target: Location, *, overwrite: bool) -> None:
    target.fs.invalidate_cache()
    if target.fs.isdir(target.path):
        raise IsADirectoryError(f"{target} is a folder. Name a file.")
    if not overwrite and target.fs.exists(target.path):
        raise refuse_existing(target)


def _rename(staged: Path, target: Location) -> None:
    path = target.identity
    if os.path.exists(path):
        # Otherwise a power cut could keep the rename and lose the contents.
        with staged.open("rb+") as file:
            os.fsync(file.fileno())
    # The old file's sidecars go first, since they must never describe the new one.
    set_aside: dict[str, Path] = {}
    try:
        for stale in filter(os.path.isfile, sidecars(path)):
            set_aside[stale] = Path(stale).rename(staged.with_name(f"old-{len(set_aside)}"))
        staged.replace(path)
    except OSError:
        for stale, kept in set_aside.items():
            kept.rename(stale)
        raise
    for stale in filter(os.path.isfile, sidecars(target.path)):  # Beside a link to the file.
        os.remove(stale)
    for own, name in _own_sidecars(staged, path):
        os.replace(own, name)


def _upload(staged: Path, target: Location) -> None:
    target.fs.put_file(str(staged), target.path)
    for stale in filter(target.fs.isfile, sidecars(target.path)):
        target.fs.rm_file(stale)
    for own, name in _own_sidecars(staged, target.path):
        target.fs.put_file(own, name)


def _own_sidecars(staged: Path, path: str) -> list[tuple[str, str]]:
    """GDAL writes one for a CRS that GeoTIFF's keys cannot express."""
    pairs = zip(sidecars(str(staged)), sidecars(path), strict=False)
    return [(own, name) for own, name in pairs if os.path.exists(own)]
