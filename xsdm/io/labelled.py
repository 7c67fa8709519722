"""Lazy layers from NetCDF, from Zarr and from Datasets."""

import math
import re
import uuid
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from dask.base import tokenize

from xsdm.arrays import Array
from xsdm.common.messages import require
from xsdm.common.names import short_name
from xsdm.grid.crs import CRS_ATTRIBUTES
from xsdm.grid.decoding import NETCDF_SUFFIXES, STORAGE_ATTRIBUTES, Decoder, Packing
from xsdm.grid.grid import Grid
from xsdm.grid.readers import CellReader, Key, lazy_array, read_cells
from xsdm.grid.stack import spatial_names
from xsdm.grid.steps import (
    CLIMATOLOGY_MARK,
    bounds_of,
    decoded_axis,
    end_names,
    is_climatology,
    is_time_name,
)
from xsdm.io.classes import FLAG_ATTRIBUTES, attribute_labels, class_attributes
from xsdm.io.gdal_file import unreadable
from xsdm.io.layers import Chunks, Layer, decode, natural_order, plane_chunks
from xsdm.io.locations import Location
from xsdm.io.netcdf_length import check_length
from xsdm.io.series import time_axis

if TYPE_CHECKING:
    from zarr.abc.store import Store

_NAMELESS = ("Band1", "band_data", "layer", "__xarray_dataarray_variable__")
_STEP_NAMES = re.compile(r"band|t|z|.*time.*|date|depth\w?|[pz]?lev(el)?|height|altitude")
# Values are decoded here, because xarray knows neither default fills nor valid ranges.
_AS_STORED: dict[str, Any] = {
    "decode_coords": "all",
    "mask_and_scale": False,
    "decode_times": False,
    "decode_timedelta": False,
    "cache": False,
}


@dataclass(frozen=True, eq=False)
class _VariableReader:
    """A variable that xarray has opened but not read."""

    variable: xr.Variable
    packing: Packing | None
    nodata: Decoder
    """What else is missing, among the unpacked values."""
    description: str
    sources: tuple[Location, ...]
    is_zarr: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.variable.shape

    @property
    def ndim(self) -> int:
        return self.variable.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.packing is None:
            return self.variable.dtype
        dtype = self.packing.dtype
        return np.promote_types(dtype, np.float32) if self.nodata.nodata else dtype

    @property
    def sources_are_complete(self) -> bool:
        return bool(self.sources)

    @property
    def cell_reader(self) -> CellReader | None:
        """NetCDF would read every combination of the cells' rows and columns."""
        return self._cells if self.is_zarr else None

    def _cells(self, cells: Array) -> Array:
        return self._read(lambda: read_cells(self.variable, cells))

    def __getitem__(self, key: Key) -> Array:
        return self._read(lambda: self.variable[key].values)

    def _read(self, fetch: Callable[[], Array]) -> Array:
        try:
            stored = fetch()
        except (PermissionError, ConnectionError, MemoryError):
            raise
        except Exception as error:  # Each codec has errors of its own.
            raise unreadable(self.description, error) from error
        if self.packing is None:
            return stored
        values = self.packing(stored)
        return decode(self.nodata, values) if self.dtype.kind == "f" else values


def labelled_layers(source: "Location | Store", chunks: Chunks) -> list[Layer]:
    """NetCDF or Zarr at a ``Location``, or a Zarr store object."""
    is_netcdf = isinstance(source, Location) and source.suffix in NETCDF_SUFFIXES
    root = source if isinstance(source, Location) else Location.of_store(source)
    dataset = _open_netcdf(root) if root and is_netcdf else _open_zarr(source)
    is_own = "xsdm_version" in dataset.attrs
    grid = Grid.of(dataset)
    dataset = _with_plain_steps(dataset, grid)
    time = time_axis(dataset)
    dataset = _without_single_steps(dataset, grid, any_numbered=not is_own)
    names = spatial_names(dataset, grid)
    deepest = max(names, key=lambda name: dataset.variables[name].size, default=None)
    stored = {} if deepest is None else dataset[deepest].encoding.get("preferred_chunks", {})
    blocks = stored.get(grid.y.dim, 1), stored.get(grid.x.dim, grid.x.size)
    sizes = {dim: stored.get(dim, 1) for dim in dataset.dims}
    steps = math.prod(size for dim, size in sizes.items() if dim not in grid.dims)
    sizes |= dict(zip(grid.dims, plane_chunks(chunks, grid, blocks, steps), strict=True))
    version = _version(source)

    def build(name: Hashable, nodata: float | None) -> xr.DataArray:
        variable = dataset.variables[name]
        attrs = dict(variable.attrs)
        if is_own:  # Results of 0.1.0 kept the range of the numbers they were unpacked from.
            attrs = {key: value for key, value in attrs.items() if not key.startswith("valid_")}
        packing = None
        decoder = Decoder()
        if variable.dtype.kind in "iuf":
            packing = Packing.of(attrs, variable.dtype, is_netcdf=is_netcdf and not is_own)
            decoder = packing.decoder
            attrs |= _flags(variable, packing)
        reader = _VariableReader(
            variable.drop_encoding(),
            packing,
            Decoder(_stored_or_unpacked(nodata, packing)),
            f"{name!r} in {root or 'the Zarr store'}",
            (root,) if root else (),
            is_zarr=not is_netcdf,
        )
        own = tuple(sizes[dim] for dim in variable.dims)
        data = lazy_array(reader, own, f"read-{tokenize(version, name, own, nodata)}")
        attrs = _layer_attributes(str(name), attrs, decoder)
        return _located(xr.Variable(variable.dims, data, attrs), dataset, grid)

    titles = [str(name) for name in names]
    if isinstance(source, Location) and len(names) == 1 and names[0] in _NAMELESS:
        titles = [source.name.stem]
    return [
        Layer(short_name(title), partial(build, name), title, time)
        for name, title in zip(names, titles, strict=True)
    ]


def dataset_layers(dataset: xr.Dataset) -> list[Layer]:
    """The layers of a Dataset, however it was opened."""
    grid = Grid.of(dataset)
    dataset = _with_plain_steps(dataset, grid)
    time = time_axis(dataset)
    dataset = _without_single_steps(dataset, grid, any_numbered=False)

    def build(name: Hashable, nodata: float | None) -> xr.DataArray:
        variable = dataset.variables[name]
        decoder = Decoder.of_variable(variable)
        data = variable.data
        attrs = dict(variable.attrs)
        packing = None
        if variable.dtype.kind in "iuf":
            stored = np.dtype(variable.encoding.get("dtype", variable.dtype))
            stored = stored if stored.kind in "iuf" else variable.dtype
            packing = Packing.of(variable.encoding, stored, is_netcdf=False)
            attrs |= _flags(variable, packing)
        if nodata is not None:
            codes = packing and replace(packing, missing=Decoder((nodata,)))
            unpacked = codes.missing_when_unpacked(_floats(variable)).nodata if codes else ()
            decoder = replace(decoder, nodata=(*decoder.nodata, nodata, *unpacked))
        if decoder != Decoder() and variable.dtype.kind in "biuf":
            function = partial(decode, decoder)
            is_lazy = variable.chunks is not None
            data = data.map_blocks(function, dtype=_floats(variable)) if is_lazy else function(data)
        # The flags are stored numbers, so judge them by what xarray has already applied, too.
        applied = packing.decoder if packing else Decoder()
        measure = replace(
            applied if packing and packing.is_packed else decoder,
            nodata=(*decoder.nodata, *applied.nodata),
            range_source=None,  # A flag need not occur in the file.
        )
        attrs = _layer_attributes(str(name), attrs, measure)
        return _located(xr.Variable(variable.dims, data, attrs), dataset, grid)

    return [
        Layer(short_name(str(name)), partial(build, name), str(name), time)
        for name in spatial_names(dataset, grid)
    ]


def _floats(variable: xr.Variable) -> np.dtype[Any]:
    return np.promote_types(variable.dtype, np.float32)


def _open_netcdf(location: Location) -> xr.Dataset:
    require("netCDF4", "netcdf")
    if not location.is_local:
        raise ValueError(f"NetCDF is read from local files only. Download {location} first.")
    try:
        dataset = xr.open_dataset(location.path, engine="netcdf4", **_AS_STORED)
    except OSError as error:
        raise unreadable(location, error.strerror) from error
    check_length(location.path)
    return dataset


def _open_zarr(source: "Location | Store") -> xr.Dataset:
    store: Any = source.zarr_store(read_only=True) if isinstance(source, Location) else source
    attempt = partial(xr.open_dataset, store, engine="zarr", **_AS_STORED)
    if isinstance(source, Location) and source.is_web:
        try:
            dataset = attempt(consolidated=True)
        except ValueError:
            dataset = attempt(consolidated=False)
        if not dataset.variables:
            raise ValueError(
                f"The server does not list the arrays of {source}, and the store has no "
                "consolidated metadata. Add them with zarr.consolidate_metadata, or download it."
            )
    else:
        dataset = attempt(consolidated=False)
    # A store lists its arrays in no fixed order, and a fit depends on the order.
    return dataset[sorted(dataset.data_vars, key=natural_order)]


def _version(source: "Location | Store") -> str:
    """Changes when a file or a store is written anew."""
    if not isinstance(source, Location) or source.is_web:
        return uuid.uuid4().hex
    paths = (source.path + root for root in ("", "/zarr.json", "/.zgroup"))
    return tokenize(source, [source.fs.ukey(path) for path in paths if source.fs.isfile(path)])


def _with_plain_steps(dataset: xr.Dataset, grid: Grid) -> xr.Dataset:
    """With the extra axes decoded, and their bounds as coordinates that follow each layer."""
    coordinates: dict[Hashable, xr.Variable] = {}
    for name, scalar in dataset.coords.variables.items():
        if not scalar.ndim and is_time_name(name):
            coordinates[name] = decoded_axis(scalar)
    for dim in dataset.indexes:
        if dim in grid.dims or dim not in dataset.dims:
            continue
        stored = dataset.variables[dim]
        axis = decoded_axis(stored).copy(deep=False)
        for notes in axis.attrs, axis.encoding:
            notes.pop("bounds", None)
            notes.pop("climatology", None)
        coordinates[dim] = axis
        if is_climatology(stored):
            axis.attrs[CLIMATOLOGY_MARK] = 1
        elif (bounds := bounds_of(dataset, dim)) is not None:
            ends = zip(end_names(dim), bounds.T, strict=True)
            coordinates |= {name: xr.Variable((dim,), values) for name, values in ends}
    return dataset.assign_coords(coordinates)


def _without_single_steps(dataset: xr.Dataset, grid: Grid, *, any_numbered: bool) -> xr.Dataset:
    """A layer of one date or depth is a plain layer. A lone scenario keeps its dimension."""

    def is_step(dim: Hashable) -> bool:
        axis = dataset[dim]
        return (
            _STEP_NAMES.fullmatch(str(dim).lower()) is not None
            or axis.attrs.get("axis") in ("T", "Z")
            or "positive" in axis.attrs
            or axis.dtype.kind == "M"
            or (any_numbered and axis.dtype.kind not in "OUST")
        )

    single = [dim for dim, size in dataset.sizes.items() if size == 1 and dim not in grid.dims]
    steps = dict.fromkeys(filter(is_step, single), 0)
    return dataset.isel(steps, drop=True) if steps else dataset


def _stored_or_unpacked(nodata: float | None, packing: Packing | None) -> tuple[float, ...]:
    """The user may know a code for missing cells in either form."""
    if nodata is None or packing is None:
        return ()
    code = np.array([nodata], np.promote_types(packing.stored, np.float32))
    return nodata, float((code * packing.scale + packing.offset)[0])


def _flags(variable: xr.Variable, packing: Packing) -> dict[Hashable, Any]:
    """A NetCDF enumeration as flags, or the flags with the sign that their values have."""
    metadata = getattr(variable.encoding.get("dtype"), "metadata", None) or {}
    if members := metadata.get("enum"):
        return {"flag_values": list(members.values()), "flag_meanings": list(members)}
    values = variable.attrs.get("flag_values")
    if values is None or isinstance(values, str):
        return {}
    return {"flag_values": packing.numbers(values)}


def _layer_attributes(name: str, attrs: dict[Any, Any], decoder: Decoder) -> dict[Any, Any]:
    """Without those that described the storage, and with classes in one form."""
    dropped = (*STORAGE_ATTRIBUTES, *CRS_ATTRIBUTES, *FLAG_ATTRIBUTES)
    kept = {key: value for key, value in attrs.items() if key not in dropped}
    return kept | class_attributes(attribute_labels(name, attrs, decoder), decoder.nodata)


def _located(variable: xr.Variable, dataset: xr.Dataset, grid: Grid) -> xr.DataArray:
    names = [name for dim in variable.dims for name in (dim, *end_names(dim))]
    others = {name: dataset.variables[name] for name in names if name in dataset.coords}
    return xr.DataArray(variable, {**others, **grid.coordinates(dataset)})
