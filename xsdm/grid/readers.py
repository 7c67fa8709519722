"""Dask arrays that remember the reader they came from.

dask's cost of preparing a fused task grows with the square of its inputs. Layers that come
straight from readers can instead be read by one task per chunk.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import dask.array as da
import numpy as np

from xsdm.arrays import Array

if TYPE_CHECKING:
    from xsdm.io.locations import Location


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

    def __getitem__(self, key: tuple[Any, ...]) -> Array: ...


def lazy_array(reader: Reader, chunks: Any, name: str) -> da.Array:
    """The reader as a dask array, marked so that ``reader_of`` finds it again."""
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

    readers: tuple[Reader, ...]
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

    @property
    def sources(self) -> tuple["Location", ...]:
        return tuple(dict.fromkeys(each for reader in self.readers for each in reader.sources))

    @property
    def sources_are_complete(self) -> bool:
        return all(reader.sources_are_complete for reader in self.readers)

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        chosen = np.arange(len(self.readers)).reshape(self.leading)[key[: len(self.leading)]]
        parts = [np.asarray(self.readers[k][key[len(self.leading) :]]) for k in np.ravel(chosen)]
        if not parts:
            return np.broadcast_to(np.zeros((), self.dtype), self.shape)[key]
        return np.stack(parts, dtype=self.dtype).reshape(*np.shape(chosen), *parts[0].shape)
