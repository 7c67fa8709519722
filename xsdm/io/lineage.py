"""What a lazy result reads: to keep a write off its own inputs, and to know when it may resume.

Resuming needs certainty. So every object in the graph must be a reader that names all its files,
plain data, or code that is known to read nothing. Anything else means starting again.
"""

import os
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import cast

import numpy as np
import rasterio
import xarray as xr
import zarr
from dask.base import tokenize
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem
from rasterio.io import DatasetReader
from xarray.backends import BackendArray, FileManager
from zarr.abc.store import Store

from xsdm.arrays import Array
from xsdm.common.messages import refusal
from xsdm.grid.readers import Reader
from xsdm.io.graph_walk import is_self_contained, parts
from xsdm.io.locations import Location, PathLike
from xsdm.scorers.base import Scorer

_SCALARS = frozenset([bool, bytes, complex, float, int, type(None)])
_CONTAINERS = frozenset([dict, frozenset, list, set, slice, tuple])
_LONGEST_PATH = 4096


def store_identity(store: Store) -> str:
    location = Location.of_store(store)
    return location.identity if location else str(store)


@dataclass
class Lineage:
    """The files and values behind one or more results."""

    roots: set[str] = field(default_factory=set)
    """The identity of every file and whole store that is known to be read."""
    is_certain: bool = True
    _inputs: dict[str, Location] = field(default_factory=dict)
    _arrays: list[Array] = field(default_factory=list)
    _settings: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, *datasets: xr.Dataset, files: Iterable[PathLike | None] = ()) -> "Lineage":
        """``files`` are further inputs as the user named them: paths, folders, globs or URLs."""
        lineage = cls()
        seen: dict[int, object] = {}
        for variable in (v for dataset in datasets for v in dataset.variables.values()):
            if isinstance(source := variable.encoding.get("source"), str):
                lineage._add_path(source)
            if variable.chunks is not None:
                lineage._walk(variable.data.__dask_graph__(), seen, note_arrays=True)
            elif not isinstance(variable, xr.IndexVariable):
                # It may be unread as yet. If it is in memory, chunking it will hash its values.
                bare = variable.copy(deep=False)
                bare.attrs = {}
                lineage._walk(bare.drop_encoding(), seen, note_arrays=False)
        for name in filter(None, files):
            lineage._add_named(Location.of(name))
        return lineage

    def input_at(self, target: str) -> str | None:
        """An input that is the target, lies inside it, or holds it."""
        for root in sorted(self.roots):
            if f"{root}/".startswith(f"{target}/") or target.startswith(f"{root}/"):
                return root
        return None

    def refuse_as_target(self, target: str) -> None:
        if root := self.input_at(target):
            raise refusal(
                f"The result is computed from {root}, so it cannot be written to {target}.",
                python="Choose another target.",
                command_line="Choose another --out.",
            )

    def signature(self) -> str | None:
        """Changes whenever an input does; None if that cannot be established."""
        if not self.is_certain:
            return None
        versions = [_version(location) for _, location in sorted(self._inputs.items())]
        if not all(versions):
            return None
        # A persisted array keeps its dask name, whatever its file held when it was read.
        values = sorted({_checksum(array) for array in self._arrays})
        return tokenize(repr((versions, values, sorted(self._settings))))

    def _walk(self, start: object, seen: dict[int, object], *, note_arrays: bool) -> None:
        pending = [start]
        while pending:
            item = pending.pop()
            if type(item) in _SCALARS or id(item) in seen:
                continue
            seen[id(item)] = item
            if type(item) in _CONTAINERS:
                pending += parts(item)
            elif isinstance(item, np.ndarray):
                if isinstance(item, np.memmap) and item.filename:
                    self._add_path(os.fspath(item.filename))
                if note_arrays:
                    self._arrays.append(item)
            elif isinstance(item, Scorer) and note_arrays:
                # Its digest covers its values, and the tables that it caches come and go.
                self._walk(parts(item), seen, note_arrays=False)
                self.is_certain &= is_self_contained(item)
            elif not self._note_source(item):
                self.is_certain &= is_self_contained(item)
                pending += parts(item)

    def _note_source(self, item: object) -> bool:
        """Note what the item reads. True if nothing more is to be learnt from its parts."""
        if isinstance(item, str | os.PathLike):
            self._add_path(os.fsdecode(item))
        elif type(item).__module__.startswith("xsdm.") and hasattr(item, "sources_are_complete"):
            return self._add_reader(cast(Reader, item))
        elif isinstance(item, zarr.Array) and (root := Location.of_store(item.store)):
            self.roots.add(root.identity)
            self._add(Location(root.fs, f"{root.path}/{item.path}".rstrip("/")))
        elif isinstance(item, FileManager):
            return self._add_managed(item)
        elif isinstance(item, AbstractBufferedFile):
            self.roots.add(Location(item.fs, item.path).identity)
            self.is_certain = False
        elif isinstance(item, AbstractFileSystem):
            self.is_certain = False
        else:
            if isinstance(item, Store):
                self.roots.add(store_identity(item))
            elif isinstance(item, BackendArray):
                self._note_rioxarray_options(item)
            return False
        return True

    def _add_reader(self, reader: Reader) -> bool:
        for source in reader.sources:
            self._add(source)
        self.is_certain &= reader.sources_are_complete
        return reader.sources_are_complete

    def _note_rioxarray_options(self, array: BackendArray) -> None:
        """rioxarray leaves these out of the dask name, though they change the values."""
        options = [getattr(array, name, None) for name in ("masked", "mask_and_scale")]
        self._settings.add(repr(options))
        if getattr(array, "vrt_params", None):
            self.is_certain = False

    def _add_managed(self, manager: FileManager) -> bool:
        """A file that plain xarray or rioxarray opened."""
        try:
            with manager.acquire_context() as file:
                if isinstance(file, DatasetReader):
                    self._add_gdal(file.name, set())
                    return True
                if type(file).__module__.startswith("netCDF4"):
                    self.is_certain &= os.path.isfile(file.filepath())
                    self._add_path(file.filepath())
                    return True
        except OSError:
            pass  # It has gone. If its values are still needed, computing them will say so.
        self.is_certain = False
        return False

    def _add_gdal(self, name: str, opened: set[str]) -> None:
        opened.add(name)
        with rasterio.open(name) as file:
            driver = file.driver
            files = file.files
        # Other drivers can read files that they do not list.
        self.is_certain &= driver == "GTiff" and all(map(os.path.isfile, [name, *files]))
        for each in files:
            self._add_path(each.replace("/vsis3/", "s3://"))
            if driver == "VRT" and each not in opened and each.lower().endswith(".vrt"):
                self._add_gdal(each, opened)

    def _add(self, location: Location) -> None:
        self._inputs[location.identity] = location
        self.roots.add(location.identity)

    def _add_path(self, text: str) -> None:
        if len(text) > _LONGEST_PATH or '"' in text:  # Such as a CRS, which may cite a URL.
            return
        if "://" in text:
            self.roots.add(text.partition("?")[0].rstrip("/"))
            self.is_certain = False
        elif "." in text or os.sep in text:
            is_store = text.endswith(".zarr") and os.path.isdir(text)
            if is_store or os.path.isfile(text):
                self._add(Location.of(text))

    def _add_named(self, location: Location) -> None:
        if not location.is_local:
            self.roots.add(location.identity)
            return
        fs = location.fs
        matches = [location.path] if fs.exists(location.path) else fs.glob(location.path)
        for match in matches:
            paths = fs.ls(match) if fs.isdir(match) else [match]
            for path in paths:
                if fs.isfile(path):
                    self._add(Location(fs, path))


def _version(location: Location) -> object:
    """Something that changes when a file here does, or something false."""
    if not location.is_local:
        return location.signature()
    paths = [location.path] if os.path.isfile(location.path) else []
    for folder, _, names in os.walk(location.path, followlinks=True):
        paths += [os.path.join(folder, name) for name in names]
    # A copy can keep a file's size and modification time, but not the time of its last change.
    stats = {path: os.stat(path) for path in sorted(paths) if os.path.exists(path)}
    return [(path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats.items()]


def _checksum(array: Array) -> str:
    if array.dtype.hasobject or isinstance(array, np.ma.MaskedArray):
        return tokenize(array)
    return str(zlib.crc32(np.ravel(array).view(np.uint8).data))
