"""Proof that a GeoTIFF is whole. GDAL only prints many of its write errors, and carries on.

Nothing is decompressed: the uncompressed draft is compared with what was sent to it, and the final
file's tiles must account for every byte from the first of them to the end.
"""

import os
import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import Interleaving
from rasterio.io import DatasetReader
from rasterio.windows import Window

from xsdm.arrays import Array

# GDAL's COG driver puts a tile's size before it, and repeats its last four bytes after it.
_LEADER = 4
_TRAILER = 4


@dataclass(frozen=True)
class Piece:
    """What one call wrote."""

    bands: list[int]
    window: Window
    checksum: int


def checksum(planes: Array) -> int:
    if planes.dtype.kind == "f":
        # GDAL stores a tile of NaNs with its own NaN, whose bits can differ from ours.
        missing = np.isnan(planes)
        if missing.any():
            planes = np.where(missing, np.nan, planes)
    return zlib.crc32(planes.data)


def check_values(path: Path, pieces: Iterable[Piece]) -> None:
    with rasterio.open(path) as file:
        for piece in pieces:
            if checksum(file.read(piece.bands, window=piece.window)) != piece.checksum:
                raise OSError("cells differ from those that were written")


def check_tiles(path: Path) -> None:
    """Every tile of a cloud-optimised GeoTIFF, and of its overviews, is where its header says."""
    with rasterio.open(path) as file:
        levels = len(file.overviews(1))
        tiles = _tiles(file)
    for level in range(levels):
        with rasterio.open(path, overview_level=level) as overview:
            tiles += _tiles(overview)
    tiles.sort()
    starts = [offset - _LEADER for offset, _ in tiles]
    ends = [offset + size + _TRAILER for offset, size in tiles]
    if ends != [*starts[1:], os.path.getsize(path)]:
        raise OSError("its tiles do not fill the file")
    with path.open("rb", buffering=0) as raw:
        for offset, size in tiles:
            raw.seek(offset - _LEADER)
            leader = raw.read(_LEADER)
            raw.seek(offset + size - _TRAILER)
            tail = raw.read(2 * _TRAILER)
            # A tile ends in its Deflate checksum, so zeros there are a hole in the file.
            has_trailer = tail[:_TRAILER] == tail[_TRAILER:] and any(tail)
            if leader != struct.pack("<I", size) or not has_trailer:
                raise OSError("a tile is damaged")


def _tiles(file: DatasetReader) -> list[tuple[int, int]]:
    """The offset and size of each."""
    tiles = []
    for band in file.indexes if file.interleaving == Interleaving.band else [1]:
        own = []
        for (row, column), _ in file.block_windows(band):
            offset = file.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", band)
            if offset is None:
                raise OSError("a tile is missing")
            own.append((int(offset), file.block_size(band, row, column)))
        # On closing, GDAL appends an empty tile in place of any that it failed to write.
        if any(earlier >= later for earlier, later in pairwise(own)):
            raise OSError("a tile is out of place")
        tiles += own
    return tiles
