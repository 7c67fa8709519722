"""Lazy layers computed once, and kept in a temporary folder for the next few steps."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

import dask.array as da
import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.parallel import compute

Key = TypeVar("Key")


def spill(layers: xr.Dataset, folder: Path) -> xr.Dataset:
    """The same layers, which share one shape and type, now read from a raw file for each chunk."""
    return spill_with(layers, folder, {})[0]


def spill_with(
    layers: xr.Dataset, folder: Path, others: Mapping[Key, xr.DataArray]
) -> tuple[xr.Dataset, dict[Key, xr.DataArray]]:
    """``spill``; and small arrays from the same pass, so that what they share is read once."""
    if not layers.chunks:
        return layers, dict(others)
    folder.mkdir()
    names = list(layers.data_vars)
    stacked = da.stack([layers[name].data for name in names]).rechunk({0: -1})
    receipts = np.empty((0,) * stacked.ndim, bool)
    saved = stacked.map_blocks(partial(_save, folder), chunks=(1,) * stacked.ndim, meta=receipts)
    _, *values = compute([saved, *(each.data for each in others.values())], "map")
    computed = {key: others[key].copy(data=own) for key, own in zip(others, values, strict=True)}
    cells = np.empty((0,) * (stacked.ndim - 1), stacked.dtype)
    data = {
        name: da.map_blocks(partial(_load, folder, number), chunks=stacked.chunks[1:], meta=cells)
        for number, name in enumerate(names)
    }
    return layers.copy(data=data), computed


def _path(folder: Path, block_id: tuple[int, ...]) -> Path:
    return folder / f"{'-'.join(map(str, block_id))}.npy"


def _save(folder: Path, chunk: Array, block_id: tuple[int, ...]) -> Array:
    np.save(_path(folder, block_id[1:]), chunk)
    return np.ones((1,) * chunk.ndim, bool)


def _load(folder: Path, layer: int, block_id: tuple[int, ...]) -> Array:
    return np.array(np.load(_path(folder, block_id), mmap_mode="r")[layer])
