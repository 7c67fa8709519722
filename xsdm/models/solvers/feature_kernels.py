"""The passes over all sites that Maxent's fit repeats. ``X`` has a row per predictor."""

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.jit import kernel

LINEAR, PRODUCT, RISING, SATURATING, STEP, CLASS = range(6)
"""A product of a predictor with itself is its square. A hinge rises from a knot to the maximum, or
from the minimum to a knot where it saturates."""


@kernel
def fill_values(
    X: Array, kind: Array, source: Array, other: Array, start: Array, end: Array, out: Array
) -> None:
    """Each feature at each site."""
    for feature in range(len(kind)):
        x, row, origin = X[source[feature]], out[feature], start[feature]
        if kind[feature] == LINEAR:
            for i in range(len(x)):
                row[i] = x[i]
        elif kind[feature] == PRODUCT:
            second = X[other[feature]]
            for i in range(len(x)):
                row[i] = x[i] * second[i]
        elif kind[feature] == STEP:
            for i in range(len(x)):
                row[i] = x[i] > origin
        elif kind[feature] == CLASS:
            code = other[feature]
            for i in range(len(x)):
                row[i] = x[i] == code
        else:
            slope = 1 / (end[feature] - origin)
            for i in range(len(x)):
                ramp = (x[i] - origin) * slope
                ramp = ramp if ramp > 0 else 0.0
                row[i] = ramp if ramp < 1 else 1.0


@kernel
def fill_bins(X: Array, points: Array, out: Array) -> None:
    """How many of a predictor's evenly spaced points lie below each value."""
    last = points.shape[1] - 1
    for k in range(len(X)):
        own = points[k]
        per_unit = last / (own[last] - own[0]) if own[last] > own[0] else 0.0
        for i in range(X.shape[1]):
            # The nearest point, so that rounding cannot mislead.
            nearest = np.uintp(min(float(last), (X[k, i] - own[0]) * per_unit + 0.5))
            out[k, i] = nearest + (own[nearest] < X[k, i])


@kernel
def fill_sums_above(X: Array, bins: Array, residual: Array, out: Array) -> None:
    """For each predictor and bin, over that bin and all higher: Σ residual, and Σ residual · x."""
    for k in range(len(X)):
        sums = out[k]
        for i in range(len(residual)):
            slot, own, x = bins[k, i], residual[i], X[k, i]
            sums[slot, 0] += own
            sums[slot, 1] += own * x
        for j in range(len(sums) - 1, 0, -1):
            sums[j - 1, 0] += sums[j, 0]
            sums[j - 1, 1] += sums[j, 1]


@kernel
def centre_and_scale(columns: Array, means: Array, factors: Array) -> None:
    """In place, with a mean for each feature and a factor for each site."""
    for feature in range(len(columns)):
        row, mean = columns[feature], means[feature]
        for i in range(len(row)):
            row[i] = (row[i] - mean) * factors[i]
