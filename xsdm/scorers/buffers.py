"""Memory for tiles, used again and again.

Dask's workers hand freed memory straight back to the system, so every fresh tile would be paid for
in page faults.
"""

import threading
from collections import defaultdict

import numpy as np

from xsdm.arrays import Array

_LARGEST_KEPT = 2**20  # In values. Larger tiles are rare, and would hold memory for nothing.
_CACHE_LINE = 64


class _Shelves(threading.local):
    """This thread's idle buffers with their aligned addresses, by size."""

    def __init__(self) -> None:
        self.by_size: defaultdict[int, list[tuple[Array, int]]] = defaultdict(list)


_shelves = _Shelves()


class _Loan:
    """Owns a tile's memory, which goes back on its shelf when no array refers to it any more."""

    def __init__(self, rows: int, width: int) -> None:
        size = 1 << (rows * width - 1).bit_length()
        self._shelf = _shelves.by_size[size] if size <= _LARGEST_KEPT else []
        self._memory = self._shelf.pop() if self._shelf else _allocate(size)
        self.__array_interface__ = {
            "version": 3,
            "shape": (rows, width),
            "typestr": "f8",
            "data": (self._memory[1], False),
        }

    def __del__(self) -> None:
        if hasattr(self, "_memory"):  # Not after a MemoryError.
            self._shelf.append(self._memory)


def _allocate(size: int) -> tuple[Array, int]:
    buffer = np.empty(size + _CACHE_LINE)
    address = buffer.ctypes.data
    return buffer, address + -address % _CACHE_LINE


def new_tile(rows: int, width: int) -> Array:
    """As ``np.empty((rows, width))``, starting on a cache line."""
    return np.asarray(_Loan(rows, width))
