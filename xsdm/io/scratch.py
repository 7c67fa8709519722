"""Lazy layers computed once, and kept in a temporary folder for the next few steps."""

from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.parallel import compute


def spill(layers: xr.Dataset, folder: Path) -> xr.Dataset:
    """The same layers, which share one shape and type, now read from a raw file for each chunk."""
    if not layers.chunks:
        return layers
    folder.mkdir()
    names = list(layers.data_vars)
    stacked = da.stack([layers[name].data for name in names]).rechunk({0: -1})
    receipts = np.empty((0,) * stacked.ndim, bool)
    saved = stacked.map_blocks(partial(_save, folder), chunks=(1,) * stacked.ndim, meta=receipts)
    compute([saved], "map")
    cells = np.empty((0,) * (stacked.ndim - 1), stacked.dtype)
    data = {
        name: da.map_blocks(partial(_load, folder, number), chunks=stacked.chunks[1:], meta=cells)
        for number, name in enumerate(names)
    }
    return layers.copy(data=data)


def _path(folder: Path, block_id: tuple[int, ...]) -> Path:
    return folder / f"{'-'.join(map(str, block_id))}.npy"


def _save(folder: Path, chunk: Array, block_id: tuple[int, ...]) -> Array:
    np.save(_path(folder, block_id[1:]), chunk)
    return np.ones((1,) * chunk.ndim, bool)


def _load(folder: Path, layer: int, block_id: tuple[int, ...]) -> Array:
    return np.array(np.load(_path(folder, block_id), mmap_mode="r")[layer])
