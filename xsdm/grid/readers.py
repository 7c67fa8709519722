"""Dask arrays that remember the reader they came from.

dask's cost of preparing a fused task grows with the square of its inputs. Layers that come
straight from readers can instead be read by one task per chunk.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import dask.array as da
import numpy as np
import xarray as xr

from xsdm.arrays import Array

if TYPE_CHECKING:
    from xsdm.io.locations import Location

Key: TypeAlias = tuple[int | slice, ...]
CellReader: TypeAlias = Callable[[Array], Array]
"""Reads single cells, given a row of positions for each dimension."""


class Reader(Protocol):
    """An array that is read when it is sliced, and that knows where from."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def ndim(self) -> int: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def sources(self) -> tuple["Location", ...]:
        """The files and store folders known to be read, with sidecars and a VRT's sources."""

    @property
    def sources_are_complete(self) -> bool:
        """False if anything else may be read."""

    def __getitem__(self, key: Key) -> Array: ...


def lazy_array(reader: Reader, chunks: tuple[int | tuple[int, ...], ...], name: str) -> da.Array:
    """The reader as a dask array, marked so that ``reader_of`` finds it again."""
    meta = np.empty((0,) * reader.ndim, reader.dtype)
    array = da.from_array(reader, chunks, name=name, meta=meta, fancy=False, inline_array=True)
    # On the graph's layer, so that any operation on the array, even persisting it, drops the mark.
    array.dask.layers[name].xsdm_reader = reader
    return array


def reader_of(array: object) -> Reader | None:
    """None unless the array is just as ``lazy_array`` made it."""
    if not isinstance(array, da.Array):
        return None
    return getattr(array.dask.layers.get(array.name), "xsdm_reader", None)


def cell_reader_of(variable: xr.Variable) -> CellReader | None:
    """For a layer that comes straight from Zarr, which fetches many chunks in one call."""
    array = variable.data
    if (reader := reader_of(array)) is not None:
        return getattr(reader, "cell_reader", None)
    # xarray's own graph holds the unread variable under this key, until anything is done to it.
    key = f"original-{array.name}"
    is_zarr = "compressors" in variable.encoding
    if not is_zarr or key not in array.dask.layers:
        return None
    unread = getattr(array.dask.layers[key][key], "array", None)
    if getattr(unread, "shape", None) != variable.shape:
        return None
    return partial(read_cells, xr.Variable(variable.dims, unread))


def read_cells(unread: xr.Variable, cells: Array) -> Array:
    return unread[tuple(xr.Variable("cell", positions) for positions in cells)].values


@dataclass(frozen=True)
class StackedReader:
    """An array of readers of one shape, as a reader with those dimensions in front."""

    readers: tuple[Reader, ...]
    leading: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.leading, *self.readers[0].shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*(reader.dtype for reader in self.readers))

    @property
    def sources(self) -> tuple["Location", ...]:
        return tuple(dict.fromkeys(each for reader in self.readers for each in reader.sources))

    @property
    def sources_are_complete(self) -> bool:
        return all(reader.sources_are_complete for reader in self.readers)

    def __getitem__(self, key: Key) -> Array:
        outer = key[: len(self.leading)]
        inner = key[len(self.leading) :]
        chosen = np.arange(len(self.readers)).reshape(self.leading)[outer]
        parts = [np.asarray(self.readers[k][inner]) for k in np.ravel(chosen)]
        if not parts:
            return np.broadcast_to(np.zeros((), self.dtype), self.shape)[key]
        return np.stack(parts, dtype=self.dtype).reshape(*np.shape(chosen), *parts[0].shape)
