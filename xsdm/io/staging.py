"""Files that appear whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xsdm.common.messages import refusal
from xsdm.io.locations import Location


def refuse_existing(target: object) -> Exception:
    return refusal(
        f"{target} exists.",
        python="Choose another name, or pass overwrite=True.",
        command_line="Choose another --out, or add --overwrite.",
        kind=FileExistsError,
    )


@contextmanager
def staged_file(target: Location, *, overwrite: bool) -> Iterator[Path]:
    """A local path to write, which takes the target's place only if all goes well."""
    if target.fs.isdir(target.path):
        raise IsADirectoryError(f"{target} is a folder. Name a file.")
    if not overwrite and target.fs.exists(target.path):
        raise refuse_existing(target)
    # A rename is atomic only within one file system.
    parent = Path(target.identity).parent if target.is_local else None
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".xsdm-", dir=parent) as folder:
        staged = Path(folder, target.name)
        yield staged
        if target.is_local:
            staged.replace(target.identity)
        else:
            target.fs.put_file(str(staged), target.path)
