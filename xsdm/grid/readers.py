"""Dask arrays that remember the reader they came from.

dask's cost of preparing a fused task grows with the square of its inputs. Layers that come
straight from readers can instead be read by one task per chunk.
"""

from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from xsdm.scorers.base import Array


def lazy_array(reader: Any, chunks: Any, name: str) -> da.Array:
    """``reader`` has ``shape``, ``dtype`` and ``ndim``, and can be sliced."""
    meta = np.empty((0,) * reader.ndim, reader.dtype)
    array = da.from_array(reader, chunks, name=name, meta=meta, fancy=False, inline_array=True)
    # On the graph's layer, so that any operation on the array, even persisting it, drops the mark.
    array.dask.layers[name].xsdm_reader = reader
    return array


def reader_of(array: Any) -> Any:
    """None unless the array is just as ``lazy_array`` made it."""
    layers = getattr(getattr(array, "dask", None), "layers", {})
    return getattr(layers.get(getattr(array, "name", None)), "xsdm_reader", None)


@dataclass(frozen=True)
class StackedReader:
    """An array of readers of one shape, as a reader with those dimensions in front."""

    readers: tuple[Any, ...]
    leading: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.leading, *self.readers[0].shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        return np.result_type(*(reader.dtype for reader in self.readers))

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        chosen = np.arange(len(self.readers)).reshape(self.leading)[key[: len(self.leading)]]
        parts = [np.asarray(self.readers[k][key[len(self.leading) :]]) for k in np.ravel(chosen)]
        if not parts:
            return np.broadcast_to(np.zeros((), self.dtype), self.shape)[key]
        return np.stack(parts, dtype=self.dtype).reshape(*np.shape(chosen), *parts[0].shape)
