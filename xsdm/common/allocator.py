"""Lets GDAL and NumPy use their freed buffers again on dask's workers, as they do elsewhere.

Dask starts workers with a setting that makes glibc hand every larger buffer back to the system.
Each block that GDAL decodes is then paid for in page faults: a quarter of a map's time. The setting
is lifted only while a chunk is read or scored, so other tasks find the worker as dask set it up.
"""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from xsdm.common.parallel import WhileAnyThread

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_AS_DASK_SETS = {_M_TRIM_THRESHOLD: 2**16, _M_MMAP_THRESHOLD: 2**17}
_WHILE_WORKING = {_M_TRIM_THRESHOLD: 2**26, _M_MMAP_THRESHOLD: 2**25}  # glibc's own ceilings.


@cache
def _mallopt() -> Callable[[int, int], int] | None:
    """None unless dask's default is the only setting: any other is the user's own choice."""
    settings = {name: value for name, value in os.environ.items() if name.startswith("MALLOC_")}
    is_default = settings == {"MALLOC_TRIM_THRESHOLD_": str(_AS_DASK_SETS[_M_TRIM_THRESHOLD])}
    if not is_default or "GLIBC_TUNABLES" in os.environ or platform.libc_ver()[0] != "glibc":
        return None
    return ctypes.CDLL(None).mallopt


def _apply(settings: dict[int, int]) -> None:
    if mallopt := _mallopt():
        for parameter, value in settings.items():
            mallopt(parameter, value)


@contextmanager
def _lifted() -> Iterator[None]:
    _apply(_WHILE_WORKING)
    try:
        yield
    finally:
        _apply(_AS_DASK_SETS)


buffers_reused = WhileAnyThread(_lifted)
