"""Records from range maps, atlases and scanned maps."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
import xarray as xr
from numpy.typing import ArrayLike

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_choice, check_positive
from xsdm.grid.blockwise import reduce_blocks
from xsdm.grid.crs import parse_crs
from xsdm.grid.points import Places, Points, as_points, cell_numbers, cell_points, make_points
from xsdm.grid.sampling import Picked, join_picked
from xsdm.grid.stack import Block, Stack
from xsdm.prepare.masks import Polygons, Shapes


@described()
def range_points(env: xr.Dataset, polygons: Shapes) -> gpd.GeoDataFrame:
    """The centre of every valid cell that lies in the polygons of a range map.

    Parameters
    ----------
    polygons
        A GeoDataFrame or GeoSeries in any CRS, or a shapely geometry in the grid's.

    Returns
    -------
    geopandas.GeoDataFrame
        A point for each cell, in the grid's CRS.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))
    >>> import shapely
    >>> len(env.sdm.range_points(shapely.box(17, 45, 18, 46)))
    25
    """
    stack = Stack.of(env).flat("range_points")
    job = partial(_cells_within, Polygons.of(polygons, stack.grid))
    (cells,) = reduce_blocks(stack, job, join_picked, "range-points")
    if not len(cells):
        raise ValueError("The polygons hold the centre of no valid cell. Check their CRS.")
    return cell_points(stack.grid, *np.divmod(np.sort(cells), stack.grid.x.size))


def _cells_within(polygons: Polygons, block: Block) -> Picked:
    rows, columns = np.nonzero(block.valid() & polygons(block))
    return [(rows + block.rows.start) * block.grid.x.size + columns + block.columns.start]


@described()
def atlas_points(
    env: xr.Dataset, squares: Points, *, how: str = "cells", size_km: float | None = None
) -> gpd.GeoDataFrame:
    """Records from the occupied squares of an atlas.

    Parameters
    ----------
    squares
        Polygons; or, with ``size_km``, the squares' centres in the atlas's projected CRS.
    how
        "cells" gives every valid cell within the squares, "centroids" one point per square.
    size_km
        The side of a square, if ``squares`` holds their centres.

    Returns
    -------
    geopandas.GeoDataFrame
        The cells' centres; or the squares' rows, each with its centroid.
    """
    check_choice("value of how", how, ("cells", "centroids"))
    check_positive("size_km", size_km)
    squares = as_points(squares)
    if size_km is not None:
        crs = parse_crs(str(Places.of(squares).require_crs("size_km").crs))
        if crs.is_geographic:
            raise ValueError("With size_km, give the centres in the atlas's own projected CRS.")
        half = 500 * size_km / crs.axis_info[0].unit_conversion_factor
        squares = squares.set_geometry(squares.buffer(half, cap_style="square"))
    if how == "cells":
        return range_points(env, squares)
    centroids = shapely.centroid(np.asarray(squares.geometry.array))
    return squares.set_geometry(centroids, crs=squares.crs)


def georeference(
    pixels: ArrayLike, *, tie_pixels: ArrayLike, tie_places: Points, order: int = 1
) -> tuple[gpd.GeoDataFrame, float]:
    """Place points digitised from a scanned map, by a polynomial through tie points.

    Parameters
    ----------
    pixels
        The (column, row) of each record on the scan.
    tie_pixels, tie_places
        The same for landmarks, and those landmarks as points with a CRS.
    order
        1 is affine and needs 3 tie points; 2 needs 6, and 3 needs 10.

    Returns
    -------
    points, rms_km
        The records, in the landmarks' CRS, and the root mean square error at the tie points.
        With no more tie points than the order needs, that error is zero and says nothing.
    """
    check_choice("order", order, (1, 2, 3))
    ties = np.asarray(tie_pixels, float)
    places = Places.of(tie_places).require_crs("georeferencing")
    if ties.shape != (len(places), 2):
        raise ValueError(f"Expected a (column, row) for each of the {len(places)} tie places.")

    def terms(points: Array) -> Array:
        u, v = ((points - ties.mean(axis=0)) / np.ptp(ties)).T
        powers = [(i, total - i) for total in range(order + 1) for i in range(total + 1)]
        return np.column_stack([u**i * v**j for i, j in powers])

    is_degrees = parse_crs(str(places.crs)).is_geographic
    eastings = np.unwrap(places.x, period=360) if is_degrees else places.x
    targets = np.column_stack([eastings, places.y])
    solution, _, rank, _ = np.linalg.lstsq(terms(ties), targets)
    if rank < len(solution):
        raise ValueError(f"Order {order} needs {len(solution)} tie points, spread over the map.")
    x, y = (terms(ties) @ solution).T
    errors = Places(x, y, places.crs).in_space() - places.in_space()
    x, y = (terms(np.asarray(pixels, float)) @ solution).T
    points = make_points(pd.DataFrame(index=range(len(x))), x, y, places.crs)
    return points, float(np.sqrt((errors**2).sum(axis=1).mean()))


@described()
def describe_sources(env: xr.Dataset, sources: Mapping[str, Points]) -> pd.DataFrame:
    """Compare sets of records by their size and spread.

    Parameters
    ----------
    sources
        The points of each set, by its name.

    Returns
    -------
    pandas.DataFrame
        A row per set: its ``points``, the ``cells`` that they occupy, and the area of their convex
        hull, ``hull_km2``.
    """
    grid = Stack.of(env).grid
    rows = {}
    for name, points in sources.items():
        cells = cell_numbers(grid, points, none_is_fine=True)
        places = Places.of(points).on(grid).require_crs("areas")
        plane = places[np.isfinite(places.x + places.y)].in_plane()
        hull = shapely.convex_hull(shapely.multipoints(plane)).area
        rows[name] = len(cells), len(np.unique(cells[cells >= 0])), hull
    table = pd.DataFrame.from_dict(rows, "index", columns=["points", "cells", "hull_km2"])
    return table.rename_axis("source")
