"""A raster that GDAL opens, wherever it lies: its errors, and the files that it is made of."""

import logging
import posixpath
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from xml.etree import ElementTree

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader

from xsdm.io.gdal_mount import Neighbourhood, mounted
from xsdm.io.locations import Location, without_secrets
from xsdm.io.proj_database import show_proj_its_database

# These read nothing but the files that GDAL lists for them.
_SELF_CONTAINED = ("GTiff", "AAIGrid", "RRASTER", "EHdr", "ENVI", "HFA", "PNG", "JP2OpenJPEG")
_HEADERLESS = ("RRASTER", "EHdr", "ENVI")
_MOST_REMOTE_SOURCES = 200

show_proj_its_database()


def unreadable(location: object, cause: object) -> OSError:
    """The error for a file that is not whole, or not what its name says."""
    return OSError(
        f"Cannot read {location}: {without_secrets(str(cause)).rstrip('. ')}. The file may be "
        "truncated or damaged: copy or download it again."
    )


@dataclass(frozen=True)
class OpenRaster:
    """GDAL's dataset, and the way back from its paths to those of the file system."""

    dataset: DatasetReader
    around: Neighbourhood
    restore_paths: Callable[[str], str]

    def files(self) -> list[Location]:
        """The raster and its sidecars."""
        main = self.around.location
        # A VRT lists its sources too, which takes a request for each.
        listed = [] if self.dataset.driver == "VRT" else self.dataset.files
        paths = dict.fromkeys([main.path, *map(self.restore_paths, listed)])
        return [Location(main.fs, path) for path in paths if self.around.info(path)]

    @property
    def is_self_contained(self) -> bool:
        return self.dataset.driver in _SELF_CONTAINED

    def check_length(self) -> None:
        """GDAL reads zeros beyond the end of a file of bare numbers."""
        dataset = self.dataset
        if dataset.driver not in _HEADERLESS:
            return
        envi = dataset.tags(ns="ENVI")
        if envi.get("file_compression", "0") != "0":
            return
        bits = 8 * np.dtype(dataset.dtypes[0]).itemsize
        bits = int(dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", bits))
        needed = dataset.count * dataset.height * dataset.width * bits // 8
        needed += int(envi.get("header_offset", 0))
        files = self.files()
        values = next((each for each in files if each.suffix == ".gri"), files[0])
        size = (self.around.info(values.path) or {})["size"]
        if size < needed or (size > needed and dataset.driver == "RRASTER"):
            raise unreadable(values, f"it has {size:,} bytes, and its header calls for {needed:,}")


@dataclass(frozen=True, eq=False)
class GdalFile:
    """It holds no handle, so it pickles and needs no lock."""

    around: Neighbourhood
    substitute: bytes | None = field(default=None, repr=False)
    """What GDAL is shown in place of a header that it would misread."""

    @property
    def location(self) -> Location:
        return self.around.location

    @contextmanager
    def open(self) -> Iterator[OpenRaster]:
        """Whatever fails within this is reported with the file's name and the first cause."""
        with ExitStack() as stack:
            path = self.location.path
            restore_paths: Callable[[str], str] = str
            failures: list[Exception] = []
            if self.substitute is not None or not self.location.is_local:
                mount = stack.enter_context(mounted(self.around, self.substitute))
                path = mount.gdal_path
                restore_paths = mount.restore_paths
                failures = mount.failures
            try:
                with rasterio.open(path) as dataset:
                    yield OpenRaster(dataset, self.around, restore_paths)
            except (RasterioError, CPLE_BaseError) as error:
                cause = without_secrets(restore_paths(str(_first_cause(error))))
                # GDAL's own errors do not pickle, and may quote the signed URLs in a VRT.
                error.args = (cause,)
                error.__cause__ = error.__context__ = None
                if not failures:
                    raise self._explained(cause) from None
            # GDAL carries on without a sidecar or a block that did not arrive.
            if failures:
                failure = failures[0]
                if str(self.location) in str(failure):
                    raise failure
                raise OSError(f"Cannot read {self.location}: {failure}") from failure

    def _explained(self, cause: str) -> OSError:
        for path, info in list(self.around.infos.items()):
            if info is None and cause.startswith(f"{path}:"):
                return FileNotFoundError(f"Cannot read {self.location}: {path} is missing.")
        return unreadable(self.location, cause)


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__cause__) if error.__cause__ else error


@contextmanager
def refusing_lost_tags(location: Location) -> Iterator[None]:
    """A TIFF that is cut off within its tags opens without them, and GDAL only logs it."""
    complaints = _LostTags()
    logger = logging.getLogger("rasterio")
    logger.addHandler(complaints)
    try:
        yield
    finally:
        logger.removeHandler(complaints)
    if complaints.tags:
        raise unreadable(location, f"it ends within its tag {complaints.tags[0]}")


class _LostTags(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.tags: list[str] = []
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if threading.get_ident() == self._thread:
            self.tags += re.findall(r'IO error during reading of "([^"]+)"', record.getMessage())


def vrt_sources(vrt: Location) -> tuple[list[Location], bool]:
    """Every file behind a VRT, at any depth, and whether that is certain to be all."""
    found = {vrt: None}
    waiting = [vrt]
    is_complete = True
    while waiting:
        location = waiting.pop()
        try:
            with GdalFile(Neighbourhood(location)).open() as raster:
                found |= dict.fromkeys(raster.files())
                if raster.dataset.driver != "VRT":
                    is_complete &= raster.is_self_contained
                    continue
            named, are_all = _named_in(location)
        except (OSError, ElementTree.ParseError):
            is_complete = False
            continue
        new = [each for each in named if each not in found]
        found |= dict.fromkeys(new)
        is_complete &= are_all
        if location.is_local or len(new) <= _MOST_REMOTE_SOURCES:
            waiting += new
        else:
            is_complete = False
    return list(found), is_complete


def _named_in(vrt: Location) -> tuple[list[Location], bool]:
    root = ElementTree.fromstring(vrt.fs.cat_file(vrt.path))
    # Other kinds, and pixel functions in Python, can name inputs in ways of their own.
    are_all = root.get("subClass") is None and root.find(".//PixelFunctionLanguage") is None
    named: dict[Location, None] = {}
    for element in [*root.iter("SourceFilename"), *root.iter("SourceDataset")]:
        path = element.text or ""
        if part_of_file := re.match(r'\w+:"([^"]+)"', path):
            path = part_of_file[1]
            are_all = False
        is_relative = {k.lower(): v for k, v in element.items()}.get("relativetovrt") == "1"
        if path.startswith("/vsi") or "://" in path:
            are_all = False
        elif is_relative and not posixpath.isabs(path):
            scheme, marker, rest = vrt.path.rpartition("://")
            beside = posixpath.normpath(posixpath.join(posixpath.dirname(rest), path))
            named[Location(vrt.fs, scheme + marker + beside)] = None
        else:
            named[Location.of(path)] = None
    return list(named), are_all
