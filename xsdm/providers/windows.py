"""A region's window of a remote GeoTIFF, fetched by ranges of bytes and kept in the cache."""

from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import requests
from affine import Affine
from fsspec.spec import AbstractFileSystem
from rasterio.windows import Window

from xsdm.common.parallel import progress
from xsdm.grid.grid import Grid
from xsdm.io.drafts import draft_folder
from xsdm.io.gdal_file import GdalFile
from xsdm.io.gdal_mount import Neighbourhood
from xsdm.io.locations import Location
from xsdm.io.raster_files import gdal_layers
from xsdm.providers.climate import part_of
from xsdm.providers.regions import Box, column_runs
from xsdm.providers.service import Service, digest

_PARTIAL_CONTENT = 206
_STRIP_ROWS = 512


class _NoRangesError(OSError):
    """The server sends only whole files."""


class _RemoteFile(AbstractFileSystem):
    """One file of a service, so that GDAL's reads have the same retries as any other request."""

    protocol = "https", "http"
    cachable = False

    def __init__(self, service: Service, path: str) -> None:
        super().__init__()
        self._service = service
        self._path = path
        start, self._size = self._range(0, 200)
        service.check_start(path, start)

    def _range(self, start: int, end: int) -> tuple[bytes, int]:
        def read(reply: requests.Response) -> tuple[bytes, int]:
            if reply.status_code != _PARTIAL_CONTENT:
                raise _NoRangesError(f"{self._service.name} does not send parts of files.")
            return reply.content, int(reply.headers["Content-Range"].rpartition("/")[2])

        headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        return self._service.get(self._path, read, headers=headers)

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if path != self._service.address(self._path):
            raise FileNotFoundError(path)
        return {"name": path, "size": self._size, "type": "file"}

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        address = self._service.address(self._path)
        return [self.info(address) if detail else address]

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **_: Any
    ) -> bytes:
        start, end, _step = slice(start, end).indices(self._size)
        return self._range(start, end)[0] if start < end else b""


def fetch_window(service: Service, path: str, box: Box | None) -> Path:
    """A cached file that holds the box, or else the world."""
    if box is None:
        return service.file(path)

    def copy(draft: Path) -> None:
        whole = service.folder / Path(path).name
        if whole.exists():
            return _copy_window(Location.of(whole), box, draft)
        try:
            remote = _RemoteFile(service, path)
        except _NoRangesError:
            with draft_folder(service.folder) as folder:
                service.download(path, folder / whole.name)
                return _copy_window(Location.of(folder / whole.name), box, draft)
        return _copy_window(Location(remote, service.address(path)), box, draft)

    return service.cached(f"{Path(path).stem}-{digest(box)}.tif", copy)


def _copy_window(location: Location, box: Box, target: Path) -> None:
    """The values stay as they are stored, with their scale and offset."""
    grid = Grid.of(gdal_layers(location, "auto")[0].build(None))
    rows, columns = box.cells(grid)
    profile = {
        "height": len(rows),
        "width": len(columns),
        "transform": Affine.from_gdal(*part_of(grid, rows, columns).geotransform),
        "tiled": True,
        "compress": "deflate",
        "bigtiff": "if_safer",
    }
    runs = column_runs(columns, grid.x.size)
    with (
        GdalFile(Neighbourhood(location)).open() as raster,
        rasterio.open(target, "w", **(raster.dataset.meta | profile)) as copy,
        progress(location.name.name, len(rows)) as bar,
    ):
        source = raster.dataset
        copy.scales = source.scales
        copy.offsets = source.offsets
        for top in range(0, len(rows), _STRIP_ROWS):
            strip = rows[top : top + _STRIP_ROWS]
            windows = [Window.from_slices((strip.start, strip.stop), run) for run in runs]
            values = np.concatenate([source.read(window=window) for window in windows], axis=2)
            copy.write(values, window=Window(0, top, len(columns), len(strip)))
            bar.update(len(strip))
