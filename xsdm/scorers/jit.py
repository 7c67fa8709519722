"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numba.extending

Compiled: TypeAlias = Any
"""A function that Numba compiles for the types that it is called with."""

intrinsic: Compiled = numba.extending.intrinsic
"""Untyped, because callers do not pass the first argument that its functions declare."""


def kernel(function: Callable[..., object], **options: Any) -> Compiled:
    """Compile serially and without the GIL: dask or a thread pool owns the parallelism."""
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Neither the package nor the home folder is writable.
        return numba.njit(**options)(function)


def checked_kernel(function: Callable[..., object]) -> Compiled:
    """A kernel with bounds checks, for indices that come from a model file."""
    return kernel(function, boundscheck=True)


def inline(function: Callable[..., object]) -> Compiled:
    """A helper of kernels, merged into each caller. It must not allocate or return arrays.

    Counting references to its arguments would cost more than evaluating a small tree.
    """
    options: Any = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(forceinline=True, error_model="numpy", **options)(function)
