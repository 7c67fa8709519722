"""Lazy layers from one raster file."""

import re
import uuid
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import rasterio
import xarray as xr
from dask.base import tokenize
from rasterio.enums import Interleaving, MaskFlags
from rasterio.windows import Window

from xsdm.common.messages import require
from xsdm.common.names import short_name
from xsdm.grid.grid import Axis, Grid, crs_text
from xsdm.grid.readers import lazy_array
from xsdm.grid.stack import Decoder, spatial_names
from xsdm.io.locations import Location
from xsdm.scorers.base import Array
from xsdm.scorers.tiles import LARGEST_VALUE

Layers = list[tuple[str, xr.DataArray]]
_CHUNK_SIDE = 1024
_NAMELESS = ("Band1", "band_data", "layer", "__xarray_dataarray_variable__")


def natural_order(name: object) -> str:
    """Sorts ``bio2`` before ``bio10``."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), str(name))


def default_chunks(shape: tuple[int, ...], stored: tuple[int, ...]) -> tuple[int, int]:
    """About a million cells, in whole stored blocks so that none is decoded twice."""
    width = min(shape[1], stored[1] * max(round(_CHUNK_SIDE / stored[1]), 1))
    height = stored[0] * max(round(_CHUNK_SIDE**2 / width / stored[0] - 0.25), 1)
    return min(shape[0], height), width


def _chunks(wanted: Any, grid: Grid, stored: tuple[int, ...]) -> tuple[Any, ...]:
    default = default_chunks(grid.shape, stored)
    if wanted is None or wanted == "auto":
        return default
    if isinstance(wanted, dict):
        y, x = zip(grid.dims, "yx", default, strict=True)
        return tuple(wanted.get(dim, wanted.get(plain, size)) for dim, plain, size in (y, x))
    return (wanted, wanted) if isinstance(wanted, int) else tuple(wanted)


def decode(decoder: Decoder, stored: Array) -> Array:
    """Every kind of missing value as NaN."""
    values = decoder(stored)
    absurd = np.abs(values) >= LARGEST_VALUE
    return np.where(absurd, np.nan, values) if absurd.any() else values


def _open(location: Location) -> Any:
    return rasterio.open(location.path, opener=None if location.is_local else location.fs)


@dataclass(frozen=True)
class BandReader:
    """Bands of a file as an array. It holds no handle, so it pickles and needs no lock."""

    files: tuple[Location, ...]
    bands: tuple[int, ...]
    decoders: tuple[Decoder, ...]
    has_mask: bool
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    sources_are_complete: bool

    @property
    def sources(self) -> tuple[Location, ...]:
        return self.files

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        wanted = [range(size)[part] for size, part in zip(self.shape, key, strict=True)]
        spans = [range(part, part + 1) if isinstance(part, int) else part for part in wanted]
        *bands, rows, columns = spans
        if not all(spans):
            return np.empty([len(part) for part in wanted if isinstance(part, range)], self.dtype)
        window = Window.from_slices(*((min(s[0], s[-1]), max(s[0], s[-1]) + 1) for s in spans[-2:]))
        chosen = bands[0] if bands else range(1)
        with _open(self.files[0]) as file:
            stored = file.read([self.bands[k] for k in chosen], window=window)
            planes = [decode(self.decoders[k], s) for k, s in zip(chosen, stored, strict=True)]
            values = np.stack(planes) if bands else planes[0]
            if self.has_mask:
                values[..., file.dataset_mask(window=window) == 0] = np.nan
        values = values[..., :: rows.step, :: columns.step]
        return values[tuple(0 if isinstance(part, int) else slice(None) for part in wanted)]


def gdal_layers(location: Location, chunks: Any, nodata: dict[str | None, float]) -> Layers:
    """GeoTIFF, ESRI ASCII, ``.grd`` and whatever else GDAL reads."""
    with _open(location) as file:
        grid, names = _file_grid(file, location), _band_names(file, str(location.name.stem))
        decoders = []
        for name, *tags in zip(names, file.nodatavals, file.scales, file.offsets, strict=True):
            missing = [v for v in (tags[0], nodata.get(name, nodata.get(None))) if v is not None]
            decoders.append(Decoder(tuple(v for v in missing if np.isfinite(v)), *tags[1:]))
        sidecars = [Location(location.fs, path) for path in file.files if location.is_local]
        files, plane = (location, *sidecars[1:]), _chunks(chunks, grid, file.block_shapes[0])
        is_complete = location.is_local and file.driver != "VRT"
        has_mask = MaskFlags.per_dataset in file.mask_flag_enums[0]
        dtype = np.result_type(*file.dtypes, np.float32)
        version = tokenize([each.fs.ukey(each.path) for each in files])

        def lazy(bands: tuple[int, ...], leading: tuple[int, ...] = ()) -> da.Array:
            own = tuple(decoders[band - 1] for band in bands)
            reader = BandReader(
                files, bands, own, has_mask, (*leading, *grid.shape), dtype, is_complete
            )
            name = f"read-{tokenize(str(location), version, bands, own, plane)}"
            return lazy_array(reader, (*leading, *plane), name)

        if file.count > 1 and file.interleaving == Interleaving.pixel:
            arrays = list(lazy(file.indexes, (file.count,)))  # One band costs as much as all.
        else:
            arrays = [lazy((band,)) for band in file.indexes]
        tags = [{"units": u, **file.tags(k)} for k, u in zip(file.indexes, file.units, strict=True)]
    frame = xr.Coordinates(grid.coordinates())
    layers = []
    for name, array, tag in zip(names, arrays, tags, strict=True):
        attrs = {"units": tag["units"]} if tag["units"] else {}
        attrs |= {"categorical": 1} if tag.get("categorical") == "1" else {}
        layers.append((name, xr.DataArray(array, frame, grid.dims, attrs=attrs)))
    return layers


def _file_grid(file: Any, location: Location) -> Grid:
    t = file.transform
    if t.b or t.d:
        raise ValueError(f"{location} is rotated. Warp it to a north-up grid first (gdalwarp).")
    x, y = Axis("x", t.c + t.a / 2, t.a, file.width), Axis("y", t.f + t.e / 2, t.e, file.height)
    return Grid(x, y, crs_text(file.crs) if file.crs else None)


def _band_names(file: Any, stem: str) -> list[str]:
    if file.count == 1:
        return [short_name(stem)]
    numbered = [f"{stem}_{band}" for band in file.indexes]
    described = all(file.descriptions) and len(set(file.descriptions)) == file.count
    published = file.count == 19 and short_name(numbered[0]) == "bio1"
    return [short_name(n) for n in (file.descriptions if described and not published else numbered)]


def labelled_layers(source: Any, chunks: Any) -> Layers:
    """NetCDF or Zarr at a ``Location``, or a Zarr store object."""
    options: dict[str, Any] = {"decode_coords": "all", "decode_timedelta": False, "cache": False}
    if isinstance(source, Location) and source.suffix in (".nc", ".nc4"):
        require("netCDF4", "netcdf")
        if not source.is_local:
            raise ValueError(f"NetCDF is read from local files only. Download {source} first.")
        dataset = xr.open_dataset(source.path, engine="netcdf4", **options)
    else:
        store = source.zarr_store(read_only=True) if isinstance(source, Location) else source
        dataset = xr.open_dataset(store, engine="zarr", consolidated=False, **options)
        # A store lists its arrays in no fixed order, and a fit depends on the order.
        dataset = dataset[sorted(dataset.data_vars, key=natural_order)]
    grid = Grid.of(dataset)
    names = spatial_names(dataset, grid)
    stored = dataset[names[0]].encoding.get("preferred_chunks", {}) if names else {}
    blocks = stored.get(grid.y.dim, 1), stored.get(grid.x.dim, grid.x.size)
    sizes = {dim: stored.get(dim, 1) for dim in dataset.dims}
    sizes |= dict(zip(grid.dims, _chunks(chunks, grid, blocks), strict=True))
    version = str(source), _root_keys(source) if isinstance(source, Location) else uuid.uuid4().hex
    root = source if isinstance(source, Location) else Location.of_store(source)
    sources = (root,) if root else ()
    for name in names:
        variable = dataset.variables[name]
        own = tuple(sizes[dim] for dim in variable.dims)
        key = f"read-{tokenize(version, name, own)}"
        data: Any = lazy_array(_VariableReader(variable.drop_encoding(), sources), own, key)
        dataset[name] = variable.copy(deep=False, data=data)
    if isinstance(source, Location) and len(names) == 1 and names[0] in _NAMELESS:
        dataset = dataset.rename({names[0]: source.name.stem})
    return dataset_layers(dataset)


def _root_keys(source: Location) -> list[str]:
    """These change when a file or a store is written anew."""
    paths = (source.path + root for root in ("", "/zarr.json", "/.zgroup"))
    return [source.fs.ukey(path) for path in paths if source.fs.isfile(path)]


@dataclass(frozen=True, eq=False)
class _VariableReader:
    """A variable that xarray has opened but not read."""

    variable: xr.Variable
    sources: tuple[Location, ...]

    sources_are_complete = property(lambda self: bool(self.sources))
    shape = property(lambda self: self.variable.shape)
    ndim = property(lambda self: self.variable.ndim)
    dtype = property(lambda self: self.variable.dtype)

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        return self.variable[key].values


def dataset_layers(dataset: xr.Dataset) -> Layers:
    grid = Grid.of(dataset)
    located = dataset.assign_coords(spatial_ref=grid.coordinates()["spatial_ref"])
    return [(short_name(str(name)), located[name]) for name in spatial_names(dataset, grid)]
