"""A model file's container: a zip of one JSON document and NumPy arrays. Loading runs no code."""

import io
import json
import zipfile
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np

from xsdm.arrays import Array
from xsdm.io.locations import Location, PathLike, StorageOptions
from xsdm.io.staging import staged_file

FORMAT = "xsdm-model"
VERSION = 2
MAX_BYTES = 2 * 2**30
"""Once expanded. A forest of 500 trees grown on 10,000 rows each takes tens of MB."""
_DOCUMENT = "model.json"

Document: TypeAlias = dict[str, Any]
Result = TypeVar("Result")


def write_archive(
    document: Document,
    arrays: Mapping[str, Array],
    path: PathLike,
    *,
    overwrite: bool,
    storage_options: StorageOptions,
) -> None:
    text = json.dumps({"format": FORMAT, "version": VERSION, **document}, indent=1, allow_nan=False)
    if len(text) + sum(array.nbytes for array in arrays.values()) > MAX_BYTES:
        raise ValueError(
            f"The model is larger than the limit of {MAX_BYTES >> 30} GiB for a model file."
        )
    with (
        staged_file(Location.of(path, storage_options), overwrite=overwrite) as staged,
        zipfile.ZipFile(staged, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr(_DOCUMENT, text)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


class _RefusedError(ValueError):
    """A sound file that this version will not read."""


def read_archive(
    path: PathLike,
    storage_options: StorageOptions,
    build: Callable[[Document, dict[str, Array]], Result],
) -> Result:
    """What ``build`` makes of the file. If it fails, the file is taken to be damaged."""
    location = Location.of(path, storage_options).existing()
    with location.fs.open(location.path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return build(*_read(archive))
        except _RefusedError as error:
            raise ValueError(f"Cannot load {location}: {error}") from None
        except (ConnectionError, TimeoutError):
            raise
        except Exception as error:
            # One changed bit can pass for a password, another compression or a place outside the
            # file, and each of those raises an error of its own kind.
            raise ValueError(
                f"{location} is not an xsdm model file, or is truncated or damaged"
                f"{_detail(error)}. Copy or save it again."
            ) from error


def _detail(error: Exception) -> str:
    """Only what is about the contents: zipfile's talk of passwords and versions would mislead."""
    return f" ({error})" if isinstance(error, zipfile.BadZipFile | ValueError) else ""


def _read(archive: zipfile.ZipFile) -> tuple[Document, dict[str, Array]]:
    if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise ValueError(f"it expands past the limit of {MAX_BYTES >> 30} GiB")
    document = json.loads(archive.read(_DOCUMENT))
    if document["format"] != FORMAT:
        raise ValueError("another format")
    if document["version"] > VERSION:
        raise _RefusedError(
            f"it has format version {document['version']}, newer than the {VERSION} that this xsdm "
            "reads. Upgrade xsdm."
        )
    arrays = {}
    for name in filter(lambda name: name.endswith(".npy"), archive.namelist()):
        # Read to the end, since only there does zipfile compare the checksum.
        member = io.BytesIO(archive.read(name))
        arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
    return document, arrays
