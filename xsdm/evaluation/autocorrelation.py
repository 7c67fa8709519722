"""Moran's I, with Cliff and Ord's variances."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from scipy.spatial import KDTree

from xsdm.arrays import Array
from xsdm.common.messages import check_choice, check_positive
from xsdm.grid.grid import WGS84, Axis, Grid, Raster, crs_text, parse_crs
from xsdm.grid.points import Places
from xsdm.grid.sampling import values_at
from xsdm.grid.stack import Stack

_MOST_CELLS = 10_000_000
_STEPS = {"rook": [(0, 1), (1, 0)], "queen": [(0, 1), (1, 0), (1, 1), (1, -1)]}


def morans_i(
    values: Any, *, neighbours: str = "queen", style: str = "W", assumption: str = "randomisation"
) -> pd.Series:
    """Moran's I of a 2-D array, with ``expected``, ``variance``, ``z`` and two-sided ``p``.

    Parameters
    ----------
    neighbours
        "rook" (shared sides) or "queen" (corners too). NaN cells are left out.
    style
        "W" makes each cell's weights sum to one; "B" leaves them binary.
    assumption
        "randomisation" or "normality", for the variance.
    """
    check_choice("neighbourhood", neighbours, _STEPS)
    cells = np.asarray(values, float)
    valid = np.isfinite(cells)
    number = np.pad(
        np.where(valid, np.cumsum(valid).reshape(cells.shape) - 1, -1), 1, constant_values=-1
    )
    shifted = [np.roll(number, (-down, -east), (0, 1)) for down, east in _STEPS[neighbours]]
    pairs = np.concatenate([[number.ravel(), other.ravel()] for other in shifted], axis=1)
    pairs = pairs[:, (pairs >= 0).all(axis=0)]
    links = sparse.csr_array((np.ones(pairs.shape[1]), tuple(pairs)), (valid.sum(),) * 2)
    return _moran(cells[valid], links + links.T, style, assumption)


def _moran(values: Array, links: Any, style: str, assumption: str) -> pd.Series:
    check_choice("style", style, ("W", "B"))
    check_choice("assumption", assumption, ("randomisation", "normality"))
    if len(values) < 4 or np.ptp(values) == 0 or not links.nnz:
        raise ValueError(
            "Moran's I needs at least four neighbouring values that are not all equal."
        )
    if style == "W":
        links = sparse.diags_array(1 / np.maximum(links.sum(axis=1), 1)) @ links
    z, n = values - values.mean(), float(len(values))
    s0, s1 = links.sum(), (links + links.T).power(2).sum() / 2
    s2 = ((links.sum(axis=0) + links.sum(axis=1)) ** 2).sum()
    index, expected = n / s0 * (z @ (links @ z)) / (z @ z), -1 / (n - 1)
    if assumption == "normality":
        second = (n * n * s1 - n * s2 + 3 * s0**2) / (s0**2 * (n * n - 1))
    else:
        kurtosis = n * (z**4).sum() / (z @ z) ** 2
        second = n * ((n * n - 3 * n + 3) * s1 - n * s2 + 3 * s0**2)
        second -= kurtosis * ((n * n - n) * s1 - 2 * n * s2 + 6 * s0**2)
        second /= (n - 1) * (n - 2) * (n - 3) * s0**2
    variance = second - expected**2
    score = (index - expected) / np.sqrt(variance)
    p = 2 * stats.norm.sf(abs(score))
    return pd.Series({"I": index, "expected": expected, "variance": variance, "z": score, "p": p})


def record_autocorrelation(
    points: Any, *, cell_km: float, within: Raster | None = None, **options: Any
) -> pd.Series:
    """``morans_i`` of the number of records in each square of an equal-area grid.

    The grid spans the records. With ``within``, a Dataset or a mask, squares whose centres are
    missing or false there are left out, unless they hold a record.
    """
    check_positive("cell_km", cell_km)
    places = Places.of(points) if within is None else Places.of(points).on(Grid.of(within))
    places = places.require_crs("cell_km")[np.isfinite(places.x + places.y)]
    if parse_crs(str(places.crs)).is_geographic:
        first = places[[int(np.argsort(places.y)[len(places) // 2])]].to(WGS84)
        places = places.to(
            crs_text(f"+proj=laea +lon_0={first.x[0]} +lat_0={first.y[0]} +datum=WGS84")
        )
    side = 1000 * cell_km / parse_crs(str(places.crs)).axis_info[0].unit_conversion_factor
    x, y = (
        Axis(dim, (v.min() // side + 0.5) * side, side, int(v.max() // side - v.min() // side) + 1)
        for dim, v in (("x", places.x), ("y", places.y))
    )
    if x.size * y.size > _MOST_CELLS:
        raise ValueError(f"That grid would have over {_MOST_CELLS:,} squares. Raise cell_km.")
    counts = np.zeros((y.size, x.size))
    np.add.at(counts, Grid(x, y, places.crs).locate(places.x, places.y), 1)
    if within is not None:
        stack = Stack.of(within)
        east, north = np.meshgrid(x.centres(), y.centres())
        centres = Places(east.ravel(), north.ravel(), places.crs).on(stack.grid)
        found = pd.DataFrame(values_at(stack, *stack.grid.locate(centres.x, centres.y)))
        is_mask = stack.variables[0].dtype == bool
        inside = (found.iloc[:, 0] == 1 if is_mask else found.notna().all(axis=1)).to_numpy()
        counts[~inside.reshape(counts.shape) & (counts == 0)] = np.nan
    return morans_i(counts, **options)


def residual_autocorrelation(points: Any, residuals: Any, *, neighbours: int = 8) -> pd.Series:
    """Moran's I of residuals at points, each linked to its nearest ``neighbours``."""
    space, values = Places.of(points).in_space(), np.asarray(residuals, float)
    if len(space) != len(values):
        raise ValueError(f"Got {len(values)} residuals for {len(space)} points.")
    known = np.isfinite(values) & np.isfinite(space).all(axis=1)
    space, values = space[known], values[known]
    nearest = KDTree(space).query(space, min(neighbours + 1, len(space)))[1]
    # Among points at one place, a point need not be its own first neighbour.
    is_other = nearest != np.arange(len(space))[:, None]
    rows, rank = np.nonzero(is_other & (is_other.cumsum(axis=1) <= neighbours))
    links = sparse.csr_array((np.ones(len(rows)), (rows, nearest[rows, rank])), (len(space),) * 2)
    return _moran(values, links, "W", "randomisation")
