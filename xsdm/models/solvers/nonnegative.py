"""The minimum of a convex quadratic over numbers that may not be negative."""

import numpy as np
from scipy import optimize
from scipy.linalg import blas

from xsdm.arrays import Array

_MOST_ROUNDS = 15
_FEWEST_TO_PIVOT = 40  # SciPy is quicker below this, and seven times slower at 250.


def minimise(hessian: Array, target: Array, guess: Array) -> Array:
    """The x ≥ 0 that minimises ``x · hessian · x / 2 - target · x``.

    ``guess`` says which of x are likely to be positive.
    """
    if len(target) >= _FEWEST_TO_PIVOT and (x := _pivot(hessian, target, guess)) is not None:
        return x
    root = np.linalg.cholesky(hessian).T
    projected = blas.dtrsv(root, target, trans=1)
    return np.asarray(optimize.nnls(root, projected, maxiter=100 * len(target))[0])


def _pivot(hessian: Array, target: Array, is_free: Array) -> Array | None:
    """Block principal pivoting: change every wrong guess at once. None if that does not settle."""
    for _ in range(_MOST_ROUNDS):
        x = np.zeros(len(target))
        free = np.flatnonzero(is_free)
        if len(free):
            root = np.linalg.cholesky(hessian.take(free, axis=0).take(free, axis=1)).T
            x[free] = blas.dtrsv(root, blas.dtrsv(root, target[free], trans=1))
        is_wrong = np.where(is_free, x < 0, hessian @ x < target)
        if not is_wrong.any():
            return x
        is_free = is_free ^ is_wrong
    return None
