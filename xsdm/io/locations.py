"""Local paths and URLs alike."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

import fsspec
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.local import LocalFileSystem

from xsdm.common.messages import require

PathLike: TypeAlias = str | os.PathLike[str]
StorageOptions: TypeAlias = Mapping[str, Any] | None


@dataclass(frozen=True)
class Location:
    """A path on a file system. Its text never holds credentials."""

    fs: Any
    path: str

    @classmethod
    def of(cls, target: PathLike, storage_options: StorageOptions = None) -> "Location":
        text = os.fspath(target)
        if text.startswith("s3:/") and not text.startswith("s3://"):
            raise ValueError(f"pathlib has corrupted the URL {text!r}. Pass it as a string.")
        if text.startswith("s3://"):
            require("s3fs", "s3")
        options = storage_options if "://" in text else None
        fs, path = fsspec.url_to_fs(text, **(options or {}))
        fs.invalidate_cache()
        return cls(fs, path)

    @classmethod
    def of_store(cls, store: object) -> "Location | None":
        """Where a Zarr store keeps its files, if that is known."""
        from zarr.storage import FsspecStore, LocalStore

        if isinstance(store, LocalStore):
            return cls.of(store.root)
        if not isinstance(store, FsspecStore):
            return None
        fs = getattr(store.fs, "sync_fs", store.fs)
        if getattr(fs, "asynchronous", False):
            fs = type(fs)(**{**fs.storage_options, "asynchronous": False})
        return cls(fs, fs._strip_protocol(store.path))

    def __str__(self) -> str:
        return self.path if self.is_local else self.fs.unstrip_protocol(self.path).split("?")[0]

    def __dask_tokenize__(self) -> str:
        return str(self)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> PurePosixPath:
        return PurePosixPath(PurePosixPath(self.path.split("?")[0]).name)

    @property
    def suffix(self) -> str:
        return self.name.suffix.lower()

    @property
    def identity(self) -> str:
        """The same for every spelling of one place."""
        return Path(self.path).resolve().as_posix() if self.is_local else str(self)

    def existing(self) -> "Location":
        if not self.fs.exists(self.path):
            raise FileNotFoundError(f"There is no file {str(self)!r}.")
        return self

    def signature(self) -> list[tuple[Any, ...]] | None:
        """What changes when a file here is edited; None if the file system cannot tell."""
        self.fs.invalidate_cache()
        files = sorted(self.fs.find(self.path, detail=True).items())
        marks = [(name, i["size"], i.get("ETag") or i.get("mtime")) for name, i in files]
        return marks if marks and all(mark for _, _, mark in marks) else None

    def zarr_store(self, *, read_only: bool) -> Any:
        from zarr.storage import FsspecStore, LocalStore

        if self.is_local:
            return LocalStore(self.path, read_only=read_only)
        # A synchronous file system closes its sessions at exit; an asynchronous one does not.
        fs = type(self.fs)(**{**self.fs.storage_options, "use_listings_cache": False})
        return FsspecStore(AsyncFileSystemWrapper(fs, asynchronous=True), read_only, self.path)
