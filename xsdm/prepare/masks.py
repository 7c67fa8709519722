"""The area that background is drawn from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias, cast

import dask.array as da
import geopandas as gpd
import numpy as np
import shapely
import xarray as xr
from scipy.spatial import KDTree
from shapely.affinity import translate

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.labelled import Map
from xsdm.common.messages import check_positive
from xsdm.grid.blockwise import map_blocks
from xsdm.grid.crs import crs_text, parse_crs, reproject
from xsdm.grid.geodesy import chord, positions
from xsdm.grid.grid import Grid
from xsdm.grid.points import Places, Points, locate
from xsdm.grid.stack import Block, Stack, is_true
from xsdm.prepare.patches import drop_small_patches

_TILE = 8
Condition: TypeAlias = Callable[[Block], Array]
Shapes: TypeAlias = gpd.GeoDataFrame | gpd.GeoSeries | shapely.Geometry
"""Polygons in any CRS, or a shapely geometry in the grid's."""


@described()
def background_mask(
    env: xr.Dataset,
    points: Points | None = None,
    *,
    buffer_km: float | None = None,
    region: Shapes | None = None,
    where: xr.DataArray | None = None,
    min_patch_km2: float | None = None,
) -> Map:
    """The valid cells that meet all the conditions given, as a boolean layer; lazy if ``env`` is.

    Parameters
    ----------
    points, buffer_km
        The cell's centre lies within this geodesic distance of one of the points.
    region
        It lies in these polygons: a GeoDataFrame or GeoSeries in any CRS, or a shapely
        geometry in the grid's.
    where
        This layer is true there, as in ``where=env.elevation > 400``.
    min_patch_km2
        It belongs to a patch of such cells, joined by sides or corners, of at least this area.

    Returns
    -------
    xarray.DataArray
        ``mask``, for the parameter of that name in ``fit``, ``sample_background`` and ``pca``.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))
    >>> records = xsdm.datasets.virtual_species(env).presences(50, random_state=0)
    >>> mask = env.sdm.background_mask(records, buffer_km=50, where=env.elevation > 400)
    >>> mask.attrs["made_with"]
    'a buffer of 50 km and a condition on a layer'
    """
    if (points is None) != (buffer_km is None):
        raise ValueError("A buffer needs both points and buffer_km.")
    check_positive("buffer_km", buffer_km)
    check_positive("min_patch_km2", min_patch_km2)
    stack = Stack.of(env)
    conditions: list[Condition] = []
    if where is not None:
        stack = stack.with_layer("where", where)
        conditions.append(_last_layer)
    if points is not None and buffer_km is not None:
        stack.grid.require_crs("buffer_km")
        locate(stack.grid, points)  # Refuses points that all miss the grid.
        space = Places.of(points).on(stack.grid).in_space()
        conditions.append(Buffer(space[np.isfinite(space).all(axis=1)], chord(buffer_km)))
    if region is not None:
        conditions.append(Polygons.of(region, stack.grid))
    cells = map_blocks(stack, partial(_meet_all, conditions), "mask", dtype=bool)
    mask = stack.wrap(cells, "mask")
    if min_patch_km2 is not None:
        mask = drop_small_patches(mask, min_patch_km2)
    steps = {
        f"a buffer of {buffer_km or 0:,g} km": buffer_km,
        "polygons": region,
        "a condition on a layer": where,
        f"patches of at least {min_patch_km2 or 0:,g} km²": min_patch_km2,
    }
    made_with = " and ".join(text for text, given in steps.items() if given is not None)
    if made_with:
        mask = mask.assign_attrs(made_with=made_with)
    return cast(Map, mask)


def within_buffer(env: xr.Dataset, buffer: Buffer) -> xr.DataArray:
    """The cells within a buffer, valid or not. It reads no layer."""
    grid = Grid.of(env)
    layers = Stack.of(env)
    chunks = tuple(layers.chunks[dim] for dim in grid.dims)
    blank = da.zeros(grid.shape, dtype=bool, chunks=chunks)
    stack = Stack.of(xr.DataArray(blank, grid.coordinates(env), grid.dims))
    mask = stack.wrap(map_blocks(stack, partial(_meet_all, [buffer]), "mask", dtype=bool), "mask")
    return mask if layers.is_lazy else mask.compute(scheduler="threads")


def _meet_all(conditions: list[Condition], block: Block, out: Array) -> None:
    out[0] = block.valid()
    for condition in conditions:
        if out.any():
            out[0] &= condition(block)


def _last_layer(block: Block) -> Array:
    return is_true(block.layers[-1])


def _tiles_to_cells(tiles: Array, height: int, width: int) -> Array:
    return tiles.repeat(_TILE, 0).repeat(_TILE, 1)[:height, :width]


def _cells_of_tiles(is_chosen: Array, height: int, width: int) -> tuple[Array, Array]:
    corners = _TILE * np.array(np.nonzero(is_chosen))
    offsets = np.indices((_TILE, _TILE)).reshape(2, 1, -1)
    rows, columns = (corners[..., None] + offsets).reshape(2, -1)
    exists = (rows < height) & (columns < width)
    return rows[exists], columns[exists]


def _by_tiles(
    block: Block,
    place: Callable[[Array, Array], Array],
    is_inside: Callable[[Array], Array],
    is_near_edge: Callable[[Array, Array], Array],
) -> Array:
    """Test one point of each small tile, and every cell only where the edge may cross the tile."""
    height, width = block.stored[0].shape
    top = np.arange(block.rows.start, block.rows.stop + _TILE, _TILE)[:, None] - 0.5
    left = np.arange(block.columns.start, block.columns.stop + _TILE, _TILE) - 0.5
    corners = place(top, left)
    centres = place(top[:-1] + _TILE / 2, left[:-1] + _TILE / 2)
    sides = slice(None, -1), slice(1, None)
    with np.errstate(invalid="ignore"):
        gaps = [np.linalg.norm(corners[a, b] - centres, axis=-1) for a in sides for b in sides]
    radius = 1.1 * np.max(gaps, axis=0)
    known = np.isfinite(radius)
    inside = np.zeros(radius.shape, bool)
    settled = np.zeros(radius.shape, bool)
    inside[known] = is_inside(centres[known])
    settled[known] = ~is_near_edge(centres[known], radius[known])
    inside = _tiles_to_cells(inside, height, width)
    rows, columns = _cells_of_tiles(~settled, height, width)
    cells = place(rows + block.rows.start, columns + block.columns.start)
    known = np.isfinite(cells).all(axis=1)
    inside[rows[known], columns[known]] = is_inside(cells[known])
    return inside


@dataclass(frozen=True, eq=False)
class Buffer:
    """The cells whose centres lie within a chord of any of these Earth-centred points."""

    space: Array
    reach: float

    def holds(self, grid: Grid, rows: Array, columns: Array) -> Array:
        """Whether each of these cells lies within it."""
        cells = positions(grid, rows, columns)
        distances, _ = KDTree(self.space).query(cells, distance_upper_bound=2 * self.reach)
        return np.asarray(distances <= self.reach)

    def __call__(self, block: Block) -> Array:
        tree = KDTree(self.space, balanced_tree=False)

        def distance(cells: Array, limit: float) -> Array:
            return np.asarray(tree.query(cells, distance_upper_bound=limit * (1 + 1e-9))[0])

        def is_inside(cells: Array) -> Array:
            return distance(cells, self.reach) <= self.reach

        def is_near_edge(cells: Array, radius: Array) -> Array:
            farthest = self.reach + radius.max(initial=0)
            return np.abs(distance(cells, farthest) - self.reach) <= radius

        return _by_tiles(block, partial(positions, block.grid), is_inside, is_near_edge)


@dataclass(frozen=True)
class Polygons:
    """Cell centres go to the polygons' CRS: the other way round breaks at the antimeridian."""

    wkb: bytes
    crs: str | None

    @classmethod
    def of(cls, region: Shapes, grid: Grid) -> Polygons:
        if isinstance(region, gpd.GeoDataFrame | gpd.GeoSeries):
            shapes = np.asarray(region.geometry.array)
            crs = crs_text(region.crs) if region.crs else None
        else:
            shapes = np.atleast_1d(region)
            crs = None
        if not shapely.is_valid_input(shapes).all() or not (shapely.area(shapes) > 0).any():
            raise ValueError("region must hold polygons. Read a file with geopandas.read_file.")
        if crs:
            grid.require_crs("placing polygons that have one")
        crs = crs or grid.crs
        mended = shapely.make_valid(shapes, method="structure", keep_collapsed=False)
        whole = shapely.union_all(mended)
        west, _, east, _ = whole.bounds
        if crs and parse_crs(crs).is_geographic and (west < -180 or east > 180):
            whole = shapely.union_all([translate(whole, turn) for turn in (-360, 0, 360)])
        return cls(whole.wkb, crs)

    def __call__(self, block: Block) -> Array:
        grid = block.grid
        # Prepared geometries are not safe to share between threads.
        shape = shapely.from_wkb(self.wkb)
        edge = shape.boundary
        shapely.prepare([shape, edge])

        def place(rows: Array, columns: Array) -> Array:
            x, y = np.broadcast_arrays(grid.x.centres(columns), grid.y.centres(rows))
            if grid.crs and self.crs:
                x, y = reproject(x, y, grid.crs, self.crs)
                if parse_crs(self.crs).is_geographic:
                    with np.errstate(invalid="ignore"):
                        x = np.where(np.abs(x) > 180, (x + 180) % 360 - 180, x)
            return np.stack([x, y], axis=-1)

        return _by_tiles(
            block,
            place,
            lambda cells: shapely.intersects_xy(shape, cells),
            lambda cells, radius: shapely.dwithin(edge, shapely.points(cells), radius),
        )
