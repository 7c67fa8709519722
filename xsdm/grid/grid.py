"""``Grid``: the geometry of a raster, derived from its coordinates."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.messages import listing, refusal
from xsdm.grid.crs import (
    WGS84,
    grid_mapping,
    is_in_degrees,
    is_lonlat,
    parse_crs,
    read_crs,
    reproject,
)

Raster: TypeAlias = xr.Dataset | xr.DataArray

_SAME_PLACE = 0.02  # Of a cell. Coordinates stored as float32 are off by less.
_ON_EDGE = 1e-7  # Of a cell. Rounding must not move a point that lies on an edge.
_X_STEP = 1  # Its place in GDAL's GeoTransform.
_Y_STEP = 5
_AXIS_NAMES = {
    "X": {"x", "lon", "longitude", "long", "easting", "rlon"},
    "Y": {"y", "lat", "latitude", "northing", "rlat"},
}
_CF_NAMES = {
    "X": {"longitude", "projection_x_coordinate", "grid_longitude", "degrees_east"},
    "Y": {"latitude", "projection_y_coordinate", "grid_latitude", "degrees_north"},
}


@dataclass(frozen=True)
class Axis:
    """Evenly spaced cell centres, in the order the data has them."""

    dim: Hashable
    first: float
    step: float
    size: int

    @property
    def low(self) -> float:
        return min(self.first, self.first + self.step * (self.size - 1)) - abs(self.step) / 2

    @property
    def span(self) -> float:
        return abs(self.step) * self.size

    def centres(self, index: Array | slice = slice(None)) -> Array:
        if isinstance(index, slice):
            index = np.arange(*index.indices(self.size))
        return self.first + self.step * index

    def count_cells(self, distance: Array, *, reverse: bool) -> Array:
        """The cell at a distance from one end, or -1. The far boundary is inside."""
        cells = distance / abs(self.step)
        inside = (cells >= -_ON_EDGE) & (cells <= self.size + _ON_EDGE)
        index = np.minimum(np.where(inside, cells + _ON_EDGE, 0).astype(np.intp), self.size - 1)
        return np.where(inside, self.size - 1 - index if reverse else index, -1)

    def covers_same_cells(self, other: Axis) -> bool:
        low_drift = abs(self.low - other.low)
        high_drift = abs(self.low + self.span - other.low - other.span)
        return self.size == other.size and max(low_drift, high_drift) < _SAME_PLACE * abs(self.step)


@dataclass(frozen=True)
class Grid:
    """The one place that knows dimension names, axis order and longitude wrapping.

    ``Grid.of(raster)`` gives that of a Dataset or a DataArray.

    Attributes
    ----------
    x, y
        Each axis: its dimension's name, first cell centre, step and number of cells.
    crs
        Well-known text, or None if the raster has no CRS.
    """

    x: Axis
    y: Axis
    crs: str | None

    @classmethod
    def of(cls, raster: Raster) -> Grid:
        x_dim = _find_dim(raster, "X")
        y_dim = _find_dim(raster, "Y")
        mapping = grid_mapping(raster)
        crs = read_crs(raster, mapping, x_dim, y_dim)
        stored = dict(enumerate(str(mapping.get("GeoTransform", "")).split()))
        x = np.asarray(raster[x_dim].variable, float)
        y = np.asarray(raster[y_dim].variable, float)
        if crs and is_in_degrees(crs) and np.abs(np.diff(x)).max(initial=0) > 180:
            x = np.unwrap(x, period=360)
        return cls(_axis(x_dim, x, stored.get(_X_STEP)), _axis(y_dim, y, stored.get(_Y_STEP)), crs)

    @property
    def dims(self) -> tuple[Hashable, Hashable]:
        return self.y.dim, self.x.dim

    @property
    def shape(self) -> tuple[int, int]:
        return self.y.size, self.x.size

    @property
    def is_geographic(self) -> bool:
        """Whether x and y are longitude and latitude. Those around a rotated pole are not."""
        return self.crs is not None and is_lonlat(self.crs)

    @property
    def _is_in_degrees(self) -> bool:
        return self.crs is not None and is_in_degrees(self.crs)

    @property
    def wraps(self) -> bool:
        """Whether the first and last columns are neighbours."""
        return self._is_in_degrees and abs(self.x.span - 360) < _SAME_PLACE * abs(self.x.step)

    @property
    def geotransform(self) -> tuple[float, ...]:
        """In GDAL's order."""
        x = self.x
        y = self.y
        return x.first - x.step / 2, x.step, 0.0, y.first - y.step / 2, 0.0, y.step

    def __str__(self) -> str:
        name = parse_crs(self.crs).name if self.crs else "no CRS"
        if name == "unknown":
            name = "longitude and latitude" if self.is_geographic else "a projection without a name"
        x, y = (f"{axis.low:.10g} to {axis.low + axis.span:.10g}" for axis in (self.x, self.y))
        return f"{self.y.size} × {self.x.size} cells, x {x}, y {y}, {name}"

    def require_crs(self, purpose: str) -> str:
        if self.crs is None:
            raise refusal(
                f"The raster has no CRS, which is needed for {purpose}.",
                python="Pass crs=... to open_predictors, or use .rio.write_crs(...).",
                command_line=(
                    "Name it with --raster-crs, such as --raster-crs EPSG:4326 for longitude and "
                    "latitude."
                ),
            )
        return self.crs

    def lonlat(self, x: Array, y: Array, purpose: str = "distances in km") -> tuple[Array, Array]:
        crs = self.require_crs(purpose)
        return (x, y) if self.is_geographic else reproject(x, y, crs, WGS84)

    def locate(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Row and column of each point, or -1 for both. An edge belongs to the east or south."""
        with np.errstate(invalid="ignore"):
            east = x - self.x.low
            if self._is_in_degrees:
                slack = _ON_EDGE * abs(self.x.step)
                # No convention has longitudes past 360: those are projected numbers.
                east = np.where(np.abs(x) <= 360, (east + slack) % 360 - slack, np.nan)
            column = self.x.count_cells(east, reverse=self.x.step < 0)
            row = self.y.count_cells(self.y.low + self.y.span - y, reverse=self.y.step > 0)
        outside = (row < 0) | (column < 0)
        return np.where(outside, -1, row), np.where(outside, -1, column)

    def cell_names(self, rows: Array | slice, columns: Array | slice) -> tuple[Array, Array]:
        """Numbers for rows and columns that survive flipping, cropping and longitude shifts."""
        x = self.x.centres(columns)
        x = (x + 180) % 360 if self.is_geographic else x
        # Centres tend to lie at simple fractions of a step, so round well away from those.
        y_names = np.floor(self.y.centres(rows) / abs(self.y.step) + 0.2137)
        x_names = np.floor(x / abs(self.x.step) + 0.2137)
        return y_names.astype(np.int64), x_names.astype(np.int64)

    def matches(self, other: Grid) -> bool:
        """Whether both hold the same cells, in whatever order."""
        if not (self.x.covers_same_cells(other.x) and self.y.covers_same_cells(other.y)):
            return False
        if self.crs is None or other.crs is None:
            return True
        # One CRS has many spellings, so ask where each puts the same cells.
        stride = self.x.size // 4 + 1
        x = self.x.centres()[::stride]
        y = np.resize(self.y.centres(), self.x.size)[::stride]
        moved_x, moved_y = reproject(x, y, self.crs, other.crs)
        shift = (moved_x - x + 180) % 360 - 180 if self._is_in_degrees else moved_x - x
        moved = np.maximum(np.abs(shift / self.x.step), np.abs((moved_y - y) / self.y.step))
        return bool(np.isfinite(moved).any() and (moved[np.isfinite(moved)] < _SAME_PLACE).all())

    def align(self, layer: xr.DataArray, what: str) -> xr.Variable:
        """The layer in this grid's order and dimension names, or an error."""
        if not isinstance(layer, xr.DataArray):
            raise TypeError(
                f"{what} must be a DataArray on the predictors' grid, not {type(layer).__name__}."
            )
        other = Grid.of(layer)
        if not self.matches(other):
            raise refusal(
                f"{what} is on a different grid ({other}) from the rest ({self}).",
                python="Bring them to one grid with xsdm.open_predictors(..., like=...).",
                command_line="Bring them to one grid with --like FILE.",
            )
        variable = layer.variable
        renamed = {}
        for ours, theirs in (self.x, other.x), (self.y, other.y):
            renamed[theirs.dim] = ours.dim
            if ours.step * theirs.step < 0:
                variable = variable.isel({theirs.dim: slice(None, None, -1)})
        dims = [renamed.get(dim, dim) for dim in variable.dims]
        return xr.Variable(dims, variable.data, variable.attrs)

    def coordinates(self, like: Raster | None = None) -> dict[Hashable, xr.Variable]:
        """Fresh coordinates that rioxarray, odc-geo and GDAL all recognise."""
        names = "projection_x_coordinate", "projection_y_coordinate"
        if self.is_geographic:
            names = "longitude", "latitude"
        elif self._is_in_degrees:
            names = "grid_longitude", "grid_latitude"
        coordinates: dict[Hashable, xr.Variable] = {}
        for axis, letter, name in zip((self.x, self.y), "XY", names, strict=True):
            attrs = {"axis": letter, "standard_name": name}
            if self.is_geographic:
                attrs["units"] = "degrees_east" if letter == "X" else "degrees_north"
            elif self.crs is None and like is not None and "units" in like[axis.dim].attrs:
                # A CRS that is named later must be put in this unit.
                attrs["units"] = like[axis.dim].attrs["units"]
            values = axis.centres() if like is None else like[axis.dim].values
            coordinates[axis.dim] = xr.Variable((axis.dim,), values, attrs)
        mapping = dict(_cf_attributes(self.crs)) if self.crs else {}
        mapping["GeoTransform"] = " ".join(map(repr, self.geotransform))
        coordinates["spatial_ref"] = xr.Variable((), 0, mapping)
        return coordinates


@lru_cache(maxsize=64)
def _cf_attributes(crs: str) -> dict[str, Any]:
    return {**parse_crs(crs).to_cf(), "crs_wkt": crs, "spatial_ref": crs}


def _find_dim(raster: Raster, letter: str) -> Hashable:
    for dim in raster.dims:
        if dim in raster.coords:
            attrs = raster.coords.variables[dim].attrs
            names = {str(dim).lower(), str(attrs.get("standard_name")), str(attrs.get("units"))}
            if attrs.get("axis") == letter or names & (_AXIS_NAMES[letter] | _CF_NAMES[letter]):
                return dim
    raise refusal(
        f"Found no {letter.lower()} coordinate among the dimensions {listing(raster.dims)}.",
        python="Rename the spatial ones to 'x' and 'y', and give them the cells' centres.",
        command_line="Resample the file to a regular grid, as with gdalwarp or cdo remapbil.",
    )


def _axis(dim: Hashable, centres: Array, stored_step: str | None) -> Axis:
    if len(centres) == 1 and stored_step:
        return Axis(dim, float(centres[0]), float(stored_step), 1)
    if len(centres) < 2:
        raise ValueError(
            f"The raster has {len(centres)} cells along {dim!r}, so its cell size is unknown. "
            "If you sliced it, mind that y usually runs from north to south."
        )
    step = (centres[-1] - centres[0]) / (len(centres) - 1)
    axis = Axis(dim, float(centres[0]), float(step), len(centres))
    if not np.abs(axis.centres() - centres).max() < _SAME_PLACE * abs(step):
        raise refusal(
            f"Coordinate {dim!r} is not evenly spaced.",
            python=(
                "This happens when xarray joins layers whose coordinates differ by rounding: "
                "combine them with xsdm.open_predictors([...]). A grid that is uneven in its "
                "file, such as a Gaussian one, must be interpolated to an even one first."
            ),
            command_line="Resample the file to a regular grid, as with cdo remapbil.",
        )
    return axis
