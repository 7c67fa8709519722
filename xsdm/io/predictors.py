"""``open_predictors``: from files to one lazy Dataset on one grid."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xsdm.common.messages import listing
from xsdm.common.schema import as_names, check_present
from xsdm.grid.grid import Grid, Raster, crs_text
from xsdm.grid.stack import NODATA_ATTRIBUTES, Decoder
from xsdm.io import raster_files
from xsdm.io.locations import Location, PathLike, StorageOptions
from xsdm.io.raster_files import Layers
from xsdm.io.regrid import regrid

_LABELLED = (".nc", ".nc4", ".zarr")
_RASTERS = (".tif", ".tiff", ".asc", ".grd", ".img", ".bil", ".vrt", *_LABELLED)
_SIDECARS = (".gri", ".prj", ".xml", ".hdr", ".tfw", ".ovr", ".aux", ".csv", ".md", ".dbf", ".cpg")
_STORAGE_ATTRIBUTES = (*NODATA_ATTRIBUTES, "scale_factor", "add_offset", "grid_mapping")


def open_predictors(
    source: Any,
    *,
    categorical: Iterable[str] = (),
    crs: Any = None,
    chunks: Any = "auto",
    like: Raster | PathLike | None = None,
    nodata: float | Mapping[str, float] | None = None,
    storage_options: StorageOptions = None,
) -> xr.Dataset:
    """Open environmental layers lazily, as one Dataset.

    Parameters
    ----------
    source
        A file, glob, folder, URL, Zarr store, Dataset or named DataArray; a list of these; or a
        mapping from names to single layers. Variables take the file's stem, or the names of its
        bands or variables. WorldClim's and CHELSA's long names become ``bio1``, ``bio2``, ….
    categorical
        Layers whose values are classes. They get ``attrs["categorical"] = 1``.
    crs
        The CRS of layers that state none.
    chunks
        Cells along each side, or ``{"y": ..., "x": ...}``. By default about a million cells,
        in whole blocks of the storage.
    like
        A raster, or its path, to whose grid every layer is resampled: numbers by averaging or
        bilinearly, classes by mode or nearest neighbour.
    nodata
        A value that means "missing" although the files do not say so; or one per layer name.
    storage_options
        For fsspec, such as ``{"key": ..., "secret": ..., "endpoint_url": ...}`` for S3.
    """
    missing: dict[Any, float] = {}
    if nodata is not None:
        missing = dict(nodata) if isinstance(nodata, Mapping) else {None: nodata}
    found = _open(source, chunks, missing, storage_options)
    if not found:
        raise ValueError("The source holds no raster layer.")
    if repeated := [name for name, n in Counter(name for name, _ in found).items() if n > 1]:
        raise ValueError(
            f"More than one layer is named {listing(repeated)}. Narrow the pattern, or name the "
            "layers yourself: open_predictors({'name': path, ...})."
        )
    layers = _with_crs(dict(found), crs)
    classes = as_names(categorical)
    check_present([*classes, *filter(None, missing)], layers, "the files")
    for name in classes:
        layers[name] = layers[name].assign_attrs(categorical=1)
    if like is None:
        return _combine(layers, next(iter(layers.values())))
    if not isinstance(like, xr.Dataset | xr.DataArray):
        like = _open(like, chunks, {}, storage_options)[0][1]
    return _combine({name: regrid(layer, like, name) for name, layer in layers.items()}, like)


def _open(source: Any, chunks: Any, nodata: dict[Any, float], options: StorageOptions) -> Layers:
    again = partial(_open, chunks=chunks, nodata=nodata, options=options)
    if isinstance(source, xr.DataArray):
        source = source.to_dataset(name=source.name or "layer")
    if isinstance(source, xr.Dataset):
        layers = raster_files.dataset_layers(source)
    elif isinstance(source, dict):
        layers = []
        for name, each in source.items():
            value = nodata.get(name, nodata.get(None))
            own = again(each, nodata={} if value is None else {None: value})
            if len(own) != 1:
                raise ValueError(f"The source named {name!r} holds {len(own)} layers, not one.")
            layers.append((name, own[0][1]))
        return layers
    elif isinstance(source, str | os.PathLike):
        files = _expand(Location.of(source, options))
        return [layer for file in files for layer in again(file)]
    elif isinstance(source, Location) and not (source.suffix in _LABELLED or _is_zarr(source)):
        return raster_files.gdal_layers(source, chunks, nodata)
    elif isinstance(source, Iterable) and not isinstance(source, Mapping):
        return [layer for each in source for layer in again(each)]
    else:
        layers = raster_files.labelled_layers(source, chunks)
    return [(name, _decoded(each, nodata.get(name, nodata.get(None)))) for name, each in layers]


def _is_zarr(location: Location) -> bool:
    roots = (f"{location.path}/{name}" for name in ("zarr.json", ".zgroup"))
    return location.suffix not in _RASTERS[:-1] and any(map(location.fs.exists, roots))


def _expand(location: Location) -> list[Location]:
    fs, path = location.fs, location.path
    if fs.isfile(path) or _is_zarr(location):
        return [location]
    if location.suffix == ".zarr" and fs.isdir(path):
        raise ValueError(f"{location} is not a finished Zarr store. Run its write again.")
    in_folder = fs.isdir(path)
    listed = [Location(fs, each) for each in (fs.ls(path, False) if in_folder else fs.glob(path))]
    files = [
        each
        for each in listed
        if not str(each.name).startswith(".")
        and (each.suffix in _RASTERS if in_folder else each.suffix not in ("", *_SIDECARS))
    ]
    if not files:
        raise FileNotFoundError(f"No raster file matches {str(location)!r}.")
    return sorted(files, key=lambda each: raster_files.natural_order(each.path))


def _decoded(layer: xr.DataArray, nodata: float | None) -> xr.DataArray:
    decoder = Decoder.of(layer.attrs)
    if nodata is not None:
        # xarray has already unpacked the values of a NetCDF or Zarr source.
        unpacked = replace(Decoder.of(layer.encoding), nodata=())
        stored = np.array([nodata], layer.dtype if layer.dtype.kind == "f" else float)
        decoder = replace(decoder, nodata=(*decoder.nodata, nodata, float(unpacked(stored)[0])))
    layer = layer.squeeze("band", drop=True) if layer.sizes.get("band") == 1 else layer
    attrs = {key: value for key, value in layer.attrs.items() if key not in _STORAGE_ATTRIBUTES}
    data = layer.data
    if decoder != Decoder():
        function, dtype = partial(raster_files.decode, decoder), np.promote_types(data.dtype, "f4")
        data = function(data) if layer.chunks is None else data.map_blocks(function, dtype=dtype)
    return xr.DataArray(data, layer.coords, layer.dims, attrs=attrs)


def _with_crs(layers: dict[str, xr.DataArray], crs: Any) -> dict[str, xr.DataArray]:
    if crs is None:
        return layers
    grids = {name: Grid.of(layer) for name, layer in layers.items()}
    wanted = {name: replace(grid, crs=crs_text(crs)) for name, grid in grids.items()}
    if not any(grids[name].matches(wanted[name]) for name in layers):
        raise ValueError(
            f"The layers state a CRS of their own ({next(iter(grids.values()))}), which is not "
            f"crs={crs!r}. Leave out crs=, or reproject with like=."
        )
    return {
        name: layer if grids[name].crs else layer.assign_coords(wanted[name].coordinates(layer))
        for name, layer in layers.items()
    }


def _combine(layers: dict[str, xr.DataArray], reference: Raster) -> xr.Dataset:
    """Copy one set of coordinates to all: xarray would join those that differ by rounding."""
    grid = Grid.of(reference)
    crs = grid.crs or next(filter(None, (Grid.of(layer).crs for layer in layers.values())), None)
    grid = replace(grid, crs=crs)
    variables, extra, chunks = {}, [], dict[Any, Any]()
    for name, layer in layers.items():
        variable = grid.align(layer, f"Layer {name!r}")
        if variable.chunks is not None:
            chunks = chunks or {dim: variable.chunksizes[dim] for dim in grid.dims}
            if any(variable.chunksizes[dim] != sizes for dim, sizes in chunks.items()):
                variable = variable.chunk(chunks)
        variable.attrs = {**variable.attrs, "grid_mapping": "spatial_ref"}
        variables[name] = variable
        if others := [d for d in variable.dims if d not in grid.dims and d in layer.coords]:
            extra.append(xr.Dataset(coords={dim: layer[dim].variable for dim in others}))
    coordinates = dict(xr.merge(extra, join="exact").coords.variables)
    return xr.Dataset(variables, {**coordinates, **grid.coordinates(reference)})
