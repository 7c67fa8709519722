"""Moran's I, with Cliff and Ord's variances."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse, stats
from scipy.spatial import KDTree

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_choice, check_positive
from xsdm.grid.crs import WGS84, crs_text, parse_crs
from xsdm.grid.grid import Axis, Grid, Raster
from xsdm.grid.points import Places, Points
from xsdm.grid.sampling import values_at
from xsdm.grid.stack import Stack

_MOST_CELLS = 10_000_000
_STEPS = {"rook": [(0, 1), (1, 0)], "queen": [(0, 1), (1, 0), (1, 1), (1, -1)]}


def morans_i(
    values: ArrayLike,
    *,
    neighbours: str = "queen",
    style: str = "W",
    assumption: str = "randomisation",
) -> pd.Series:
    """Moran's I of a grid: whether neighbouring cells are alike.

    Parameters
    ----------
    values
        A 2-D array. NaN cells are left out.
    neighbours
        "rook" (shared sides) or "queen" (corners too).
    style
        "W" makes each cell's weights sum to one; "B" leaves them binary.
    assumption
        "randomisation" or "normality", for the variance.

    Returns
    -------
    pandas.Series
        ``I``, its ``expected`` value and ``variance`` by chance, ``z`` and the two-sided ``p``.

    Examples
    --------
    >>> chessboard = [[0, 1, 0, 1], [1, 0, 1, 0]]
    >>> print(xsdm.evaluation.morans_i(chessboard, neighbours="rook")["I"].round(2))
    -1.0
    """
    check_choice("neighbourhood", neighbours, _STEPS)
    cells = np.asarray(values, float)
    valid = np.isfinite(cells)
    return _moran(cells[valid], _cell_links(valid, neighbours), style, assumption)


def _cell_links(valid: Array, neighbours: str) -> sparse.csr_array:
    """Which of the valid cells are neighbours."""
    count = valid.sum()
    number = np.full(valid.shape, -1)
    number[valid] = np.arange(count)
    number = np.pad(number, 1, constant_values=-1)
    shifted = [np.roll(number, (-down, -east), (0, 1)) for down, east in _STEPS[neighbours]]
    pairs = np.concatenate([[number.ravel(), other.ravel()] for other in shifted], axis=1)
    first, second = pairs[:, (pairs >= 0).all(axis=0)]
    links = sparse.csr_array((np.ones(len(first)), (first, second)), (count, count))
    return links + links.T


def _moran(values: Array, links: sparse.csr_array, style: str, assumption: str) -> pd.Series:
    check_choice("style", style, ("W", "B"))
    check_choice("assumption", assumption, ("randomisation", "normality"))
    if len(values) < 4 or np.ptp(values) == 0 or not links.nnz:
        raise ValueError(
            "Moran's I needs at least four neighbouring values that are not all equal."
        )
    if style == "W":
        links = sparse.diags_array(1 / np.maximum(links.sum(axis=1), 1)) @ links
    z = values - values.mean()
    n = float(len(values))
    index = n / links.sum() * (z @ (links @ z)) / (z @ z)
    expected = -1 / (n - 1)
    variance = _second_moment(z, links, assumption) - expected**2
    score = (index - expected) / np.sqrt(variance)
    p = 2 * stats.norm.sf(abs(score))
    return pd.Series({"I": index, "expected": expected, "variance": variance, "z": score, "p": p})


def _second_moment(z: Array, links: sparse.csr_array, assumption: str) -> float:
    """The mean square of I by chance, in Cliff and Ord's notation."""
    n = float(len(z))
    s0 = links.sum()
    s1 = (links + links.T).power(2).sum() / 2
    s2 = ((links.sum(axis=0) + links.sum(axis=1)) ** 2).sum()
    if assumption == "normality":
        return (n * n * s1 - n * s2 + 3 * s0**2) / (s0**2 * (n * n - 1))
    kurtosis = n * (z**4).sum() / (z @ z) ** 2
    moment = n * ((n * n - 3 * n + 3) * s1 - n * s2 + 3 * s0**2)
    moment -= kurtosis * ((n * n - n) * s1 - 2 * n * s2 + 6 * s0**2)
    return moment / ((n - 1) * (n - 2) * (n - 3) * s0**2)


@described(morans_i)
def record_autocorrelation(
    points: Points,
    *,
    cell_km: float,
    within: Raster | None = None,
    neighbours: str = "queen",
    style: str = "W",
    assumption: str = "randomisation",
) -> pd.Series:
    """``morans_i`` of the number of records in each square of an equal-area grid that spans them.

    Parameters
    ----------
    points
        The records: a GeoDataFrame, or a table with coordinate columns.
    cell_km
        The side of a square.
    within
        A Dataset or a mask. Squares whose centres are missing or false there are left out, unless
        they hold a record.

    Returns
    -------
    pandas.Series
        As from ``morans_i``.
    """
    check_positive("cell_km", cell_km)
    places = Places.of(points) if within is None else Places.of(points).on(Grid.of(within))
    places = places.require_crs("cell_km")
    places = _projected(places[np.isfinite(places.x + places.y)])
    grid = _squares_around(places, cell_km)
    counts = np.zeros(grid.shape)
    np.add.at(counts, grid.locate(places.x, places.y), 1)
    if within is not None:
        counts[~_is_inside(grid, within) & (counts == 0)] = np.nan
    return morans_i(counts, neighbours=neighbours, style=style, assumption=assumption)


def _projected(places: Places) -> Places:
    """Degrees go onto an equal-area map, centred on the point of median latitude."""
    if not parse_crs(str(places.crs)).is_geographic:
        return places
    middle = int(np.argsort(places.y)[len(places) // 2])
    centre = places[[middle]].to(WGS84)
    return places.to(crs_text(f"+proj=laea +lon_0={centre.x[0]} +lat_0={centre.y[0]} +datum=WGS84"))


def _squares_around(places: Places, cell_km: float) -> Grid:
    metres_per_unit = parse_crs(str(places.crs)).axis_info[0].unit_conversion_factor
    side = 1000 * cell_km / metres_per_unit

    def axis(dim: str, values: Array) -> Axis:
        first = values.min() // side
        last = values.max() // side
        return Axis(dim, (first + 0.5) * side, side, int(last - first) + 1)

    x = axis("x", places.x)
    y = axis("y", places.y)
    if x.size * y.size > _MOST_CELLS:
        raise ValueError(f"That grid would have over {_MOST_CELLS:,} squares. Raise cell_km.")
    return Grid(x, y, places.crs)


def _is_inside(grid: Grid, within: Raster) -> Array:
    """For each square, whether its centre is true in a mask, or has every layer of a Dataset."""
    stack = Stack.of(within)
    east, north = np.meshgrid(grid.x.centres(), grid.y.centres())
    centres = Places(east.ravel(), north.ravel(), grid.crs).on(stack.grid)
    found = pd.DataFrame(values_at(stack, *stack.grid.locate(centres.x, centres.y)))
    is_mask = stack.variables[0].dtype == bool
    inside = found.iloc[:, 0] == 1 if is_mask else found.notna().all(axis=1)
    return inside.to_numpy().reshape(grid.shape)


def residual_autocorrelation(
    points: Points, residuals: ArrayLike, *, neighbours: int = 8
) -> pd.Series:
    """Moran's I of residuals at points: whether a model errs alike at nearby sites.

    Parameters
    ----------
    points
        The sites: a GeoDataFrame, or a table with coordinate columns.
    residuals
        Observed minus predicted, at each site. Missing ones are left out.
    neighbours
        How many of the nearest sites each one is linked to.

    Returns
    -------
    pandas.Series
        As from ``morans_i``.
    """
    space = Places.of(points).in_space()
    values = np.asarray(residuals, float)
    if len(space) != len(values):
        raise ValueError(f"Got {len(values)} residuals for {len(space)} points.")
    known = np.isfinite(values) & np.isfinite(space).all(axis=1)
    return _moran(values[known], _nearest_links(space[known], neighbours), "W", "randomisation")


def _nearest_links(space: Array, neighbours: int) -> sparse.csr_array:
    count = len(space)
    _, nearest = KDTree(space).query(space, min(neighbours + 1, count))
    # Among points at one place, a point need not be its own first neighbour.
    is_other = nearest != np.arange(count)[:, None]
    rows, rank = np.nonzero(is_other & (is_other.cumsum(axis=1) <= neighbours))
    return sparse.csr_array((np.ones(len(rows)), (rows, nearest[rows, rank])), (count, count))
