"""What the readers of rasters share: the layers they find, and how those are cut into chunks."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.grid.decoding import Decoder
from xsdm.grid.grid import Grid
from xsdm.scorers.tiles import LARGEST_VALUE

Chunks: TypeAlias = int | Sequence[int] | Mapping[Hashable, int] | Literal["auto"] | None
_CHUNK_SIDE = 1024
_MOST_FULL_STEPS = 4


@dataclass(frozen=True)
class Layer:
    """A layer of a source. It is built once all names are known, as ``nodata=`` goes by name."""

    name: str
    build: Callable[[float | None], xr.DataArray]
    """Takes a further value that means missing."""
    long_name: str = ""
    """The name that the source gave it, if that was shortened."""
    time: xr.Dataset | None = None
    """The coordinates of its file's time, by which it may be joined with its namesakes."""


def natural_order(name: object) -> str:
    """Sorts ``bio2`` before ``bio10``."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), str(name))


def default_chunks(
    shape: tuple[int, ...], stored: tuple[int, ...], steps: int = 1
) -> tuple[int, int]:
    """About a million cells, in whole stored blocks so that none is decoded twice.

    Fewer if a block holds many ``steps``, as those of daily layers often do.
    """
    side = _CHUNK_SIDE / max(steps / _MOST_FULL_STEPS, 1) ** 0.5
    width = min(shape[1], stored[1] * max(round(side / stored[1]), 1))
    height = stored[0] * max(round(side**2 / width / stored[0] - 0.25), 1)
    return min(shape[0], height), width


def plane_chunks(
    wanted: Chunks, grid: Grid, stored: tuple[int, ...], steps: int = 1
) -> tuple[int, ...]:
    """Cells along y and x."""
    default = default_chunks(grid.shape, stored, steps)
    if wanted is None or wanted == "auto":
        return default
    if isinstance(wanted, Mapping):
        axes = zip(grid.dims, "yx", default, strict=True)
        return tuple(wanted.get(dim, wanted.get(plain, size)) for dim, plain, size in axes)
    return (wanted, wanted) if isinstance(wanted, int) else tuple(wanted)


def decode(decoder: Decoder, stored: Array, largest: float = LARGEST_VALUE) -> Array:
    """Every kind of missing value as NaN."""
    values = decoder(stored)
    if (
        not values.size
        or max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) < largest
    ):
        return values
    return np.where(np.abs(values) >= largest, np.nan, values)
