"""Files of any fsspec file system, shown to GDAL under a path of its own.

rasterio's ``opener=`` adds a handler to GDAL for each open and removes it afterwards, while other
threads walk the same unguarded table. So one opener is registered once, and serves every mount.
"""

import atexit
import contextvars
import io
import posixpath
import re
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, BinaryIO
from urllib.parse import quote, unquote

import rasterio
from rasterio.abc import FileContainer

from xsdm.io.locations import Location

# GDAL looks for dozens of files beside a raster. Only these bear on its values or its place.
_SIDECARS = (
    ".aux.xml",
    ".msk",
    ".vat.dbf",
    ".vat.cpg",
    ".prj",
    ".hdr",
    ".gri",
    ".tfw",
    ".tifw",
    ".tiffw",
    ".wld",
    ".blw",
    ".bilw",
    ".PRJ",
    ".HDR",
    ".GRI",
    ".TFW",
)
_VRT_SOURCES = (
    ".tif",
    ".tiff",
    ".vrt",
    ".asc",
    ".grd",
    ".img",
    ".ige",
    ".bil",
    ".bip",
    ".bsq",
    ".flt",
    ".hgt",
    ".jp2",
    ".png",
    ".dat",
    ".bin",
    ".raw",
)
_WELL_KNOWN = (".tif", ".tiff", ".vrt", ".asc", ".grd", ".bil")
_READ_AHEAD = 256 * 1024
_CACHED = "/vsicached?file="
_ANCHOR = "anchor.vrt"
_ANCHOR_CONTENT = (
    b'<VRTDataset rasterXSize="1" rasterYSize="1"><GeoTransform>1, 2, 0, 1, 0, -2</GeoTransform>'
    b'<VRTRasterBand dataType="Byte" band="1"/></VRTDataset>'
)

Info = dict[str, Any]
_MOUNTS: dict[str, "Mount"] = {}
_REGISTERING = threading.Lock()


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """A raster and the files around it. Each is asked after once, not for every chunk."""

    location: Location
    infos: dict[str, Info | None] = field(default_factory=dict, repr=False)

    def info(self, path: str) -> Info | None:
        """None for a file that is absent, or of no use to the raster."""
        if path not in self.infos:
            if path == self.location.path:
                self.infos[path] = self.location.fs.info(path)
            elif self._may_matter(path):
                self.infos[path] = self._ask(path)
        return self.infos.get(path)

    def _may_matter(self, path: str) -> bool:
        location = self.location
        if location.is_local:
            return True
        if (location.is_web and not location.suffix) or re.search(r"\.(ovr|msk\.[^/]*)$", path):
            return False
        if path.endswith(_SIDECARS) or location.suffix not in _WELL_KNOWN:
            return True
        if path.endswith(".aux"):
            return not location.is_web
        return location.suffix == ".vrt" and path.lower().endswith(_VRT_SOURCES)

    def _ask(self, path: str) -> Info | None:
        try:
            info = self.location.fs.info(path)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            # Object stores answer "forbidden" for a missing key, unless one may list them.
            return None
        is_error_page = info.get("mimetype") == "text/html"
        return None if info["type"] == "directory" or is_error_page else info


class Mount:
    """One opening of a raster, with ``substitute`` in place of its own bytes if that is given."""

    def __init__(self, around: Neighbourhood, substitute: bytes | None, prefix: str) -> None:
        self.around = around
        self.substitute = substitute
        self.key = uuid.uuid4().hex
        self.failures: list[Exception] = []
        """An exception must not pass through GDAL, so it waits here."""
        # rasterio's opener reports the end of a file wrongly, so GDAL would find a .prj or a .tfw
        # empty. GDAL's caching layer keeps track of the end itself.
        self._folder = f"{prefix}{self.key}/"
        path = around.location.path
        self._inner = re.sub(r"^(\w+://[^/]*)?/*", "", path)
        self._root = path.removesuffix(self._inner)
        self.gdal_path = _CACHED + self._folder + quote(self._inner)

    def restore_paths(self, text: str) -> str:
        """GDAL's text, with the file system's paths."""
        text = unquote(text).replace(_CACHED, "") if _CACHED in text else text
        return text.replace(self._folder, self._root)

    def _path(self, inner: str) -> str:
        return self._root + (inner if inner == self._inner else posixpath.normpath(inner))

    def size(self, inner: str) -> int | None:
        if inner == self._inner and self.substitute is not None:
            return len(self.substitute)
        try:
            info = self.around.info(self._path(inner))
        except Exception as error:
            self.failures.append(error)
            return None
        return None if info is None else info["size"]

    def open(self, inner: str) -> BinaryIO:
        if inner == self._inner and self.substitute is not None:
            return io.BytesIO(self.substitute)
        location = Location(self.around.location.fs, self._path(inner))
        info = self.around.info(location.path) or {}
        # A server that knows no ranges sends everything each time, so ask it only once.
        ahead = _READ_AHEAD if info.get("partial", True) else info["size"]
        # fsspec's own handles to one file compare equal, and rasterio would mistake them.
        return io.BufferedReader(_Ranges(location, info["size"], self.failures), max(ahead, 1))


class _Ranges(io.RawIOBase):
    def __init__(self, location: Location, size: int, failures: list[Exception]) -> None:
        self._location = location
        self._size = size
        self._failures = failures
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        if end <= self._position or self._failures:
            return 0
        try:
            data = self._location.fs.cat_file(self._location.path, start=self._position, end=end)
            buffer[: len(data)] = data
        except Exception as error:
            self._failures.append(error)
            return 0
        self._position += len(data)
        return len(data)


class _Opener(FileContainer):
    """Its paths are a mount's key, then a path within that mount."""

    def open(self, path: str, mode: str = "rb", **_: Any) -> BinaryIO:
        if mode != "rb" or not self.isfile(path):
            raise FileNotFoundError(path)
        key, _slash, inner = path.partition("/")
        return io.BytesIO(_ANCHOR_CONTENT) if path == _ANCHOR else _MOUNTS[key].open(inner)

    def _size(self, path: str) -> int | None:
        if path == _ANCHOR:
            return len(_ANCHOR_CONTENT)
        key, _, inner = path.partition("/")
        return _MOUNTS[key].size(inner) if key in _MOUNTS else None

    def isfile(self, path: str) -> bool:
        return self._size(path) is not None

    def size(self, path: str) -> int:
        return self._size(path) or 0

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        # Without a listing, GDAL asks after each file by name.
        raise FileNotFoundError(path)

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)


@cache
def _registration() -> tuple[str, contextvars.Context]:
    """The opener's prefix, and the context in which rasterio knows it."""
    context = contextvars.Context()
    # The opener stays registered for as long as a dataset is open through it.
    anchor = context.run(rasterio.open, _ANCHOR, opener=_Opener())
    atexit.register(context.run, anchor.close)
    return context.run(lambda: anchor.files[0]).removesuffix(_ANCHOR), context


@contextmanager
def mounted(around: Neighbourhood, substitute: bytes | None) -> Iterator[Mount]:
    """Within this, and on this thread, GDAL can open the mount's ``gdal_path``."""
    with _REGISTERING:
        prefix, context = _registration()
    mount = Mount(around, substitute, prefix)
    with ExitStack() as cleanup:
        for variable, value in context.items():
            cleanup.callback(variable.reset, variable.set(value))
        _MOUNTS[mount.key] = mount
        cleanup.callback(_MOUNTS.pop, mount.key)
        # GDAL's own threads would be outside the context.
        cleanup.enter_context(rasterio.Env(GDAL_NUM_THREADS="1", VRT_NUM_THREADS="1"))
        yield mount
