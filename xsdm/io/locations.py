"""Local paths and URLs alike."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, TypeAlias

import fsspec
from dask.base import tokenize
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.local import LocalFileSystem

from xsdm.common.messages import require

if TYPE_CHECKING:
    from zarr.abc.store import Store

PathLike: TypeAlias = str | os.PathLike[str]
StorageOptions: TypeAlias = Mapping[str, Any] | None

_WEB_URL = re.compile(
    r"(?P<scheme>https?://)(?:(?P<login>[^/?]*)@)?(?P<place>[^?#]*)(?:\?(?P<query>[^#]*))?(?:#.*)?",
    re.IGNORECASE | re.DOTALL,
)
_COLLAPSED_URL = re.compile(r"(?:s3|https?):[/\\](?!/)")
# fsspec would take these for part of a path, and quote them in its errors.
_MISPLACED_SECRET = re.compile(r"(?:s3|https?)://[^/]*:[^/]*@|://[^?]*\?(?!versionId=)[\w-]+=")


def without_secrets(text: str) -> str:
    """A URL, or a message that quotes some, without their queries and logins."""
    text = re.sub(r"(\w:/+)[^/\s]*@", r"\1", text)
    return re.sub(r"(\w:[/\\][^?\s]*)\?[^\s'\"]*", r"\1", text)


@dataclass(frozen=True, repr=False)
class Location:
    """A path on a file system. Its text never holds credentials."""

    fs: fsspec.AbstractFileSystem
    path: str

    @classmethod
    def of(cls, target: PathLike, storage_options: StorageOptions = None) -> "Location":
        text = os.fspath(target)
        if _COLLAPSED_URL.match(text):
            raise ValueError(
                f"pathlib has corrupted the URL {without_secrets(text)!r}. Pass it as a string."
            )
        options = dict(storage_options or {}) if "://" in text else {}
        if url := _WEB_URL.fullmatch(text):
            require("aiohttp", "http")
            from xsdm.io.web import WebFileSystem

            secrets = {"query": url["query"] or "", "login": url["login"] or ""}
            return cls(WebFileSystem(**secrets, **options), url["scheme"].lower() + url["place"])
        if _MISPLACED_SECRET.search(text):
            raise ValueError(
                f"The URL of {without_secrets(text)} holds a query or a password that cannot be "
                "used there. Give credentials in the environment, or as storage_options."
            )
        if text.startswith("s3://"):
            require("s3fs", "s3")
        fs, path = fsspec.url_to_fs(text, **options)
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
        return cls(fs, fs.get_mapper(store.path).root)

    def __str__(self) -> str:
        return self.path if self.is_local else without_secrets(self.fs.unstrip_protocol(self.path))

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    def __dask_tokenize__(self) -> str:
        # A query may be all that tells two files apart. It goes in as a hash.
        return tokenize(str(self), self.fs.storage_options.get("query"))

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def is_web(self) -> bool:
        return self.path.startswith(("http://", "https://"))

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

    def signature(self) -> list[tuple[str, int, object]] | None:
        """What changes when a file here is edited; None if the file system cannot tell."""
        if self.is_web:
            return None
        self.fs.invalidate_cache()
        files = sorted(self.fs.find(self.path, detail=True).items())
        marks = [(name, i["size"], i.get("ETag") or i.get("mtime")) for name, i in files]
        return marks if marks and all(mark for _, _, mark in marks) else None

    def zarr_store(self, *, read_only: bool) -> "Store":
        from zarr.storage import FsspecStore, LocalStore

        if self.is_local:
            return LocalStore(self.path, read_only=read_only)
        # A synchronous file system closes its sessions at exit; an asynchronous one does not.
        fs = type(self.fs)(**{**self.fs.storage_options, "use_listings_cache": False})
        return FsspecStore(AsyncFileSystemWrapper(fs, asynchronous=True), read_only, self.path)
