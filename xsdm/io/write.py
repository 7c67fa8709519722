"""``write``: results to Zarr, GeoTIFF or NetCDF, without ever losing or faking one."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
import xarray as xr
from zarr.abc.store import Store

from xsdm.common.messages import check_choice, require
from xsdm.common.version import __version__
from xsdm.grid.grid import Grid, Raster
from xsdm.grid.stack import Stack, spatial_names
from xsdm.io.lineage import Lineage, store_identity
from xsdm.io.locations import Location, PathLike, StorageOptions
from xsdm.io.output_names import check_netcdf_names
from xsdm.io.staging import IncompleteWriteError, naming_full_disk, staged_file
from xsdm.io.write_geotiff import write_geotiff
from xsdm.io.write_zarr import write_zarr


def write(
    result: Raster,
    target: PathLike | Store,
    *,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    zarr_format: int = 3,
) -> None:
    """Compute a raster chunk by chunk and store it, with its CRS and provenance.

    An interrupted write never opens as a finished one, and a failed overwrite leaves one whole
    copy. Running the same call again resumes a Zarr write, if the model and the input files are
    provably the same; otherwise it starts afresh.

    Parameters
    ----------
    result
        A DataArray or a Dataset on a grid, lazy or in memory.
    target
        A path or URL that ends in ``.zarr``, ``.tif`` (cloud-optimised) or ``.nc``; or a Zarr
        store object. It cannot be one of the result's own inputs.
    overwrite
        Replace an existing result. Other files in a store's folder are left alone. A GeoTIFF's
        sidecars, such as ``.aux.xml`` and ``.ovr``, go with the file that they describe.
    storage_options
        For fsspec, such as ``{"key": ..., "secret": ..., "endpoint_url": ...}`` for S3.
    zarr_format
        3, or 2 for older readers.

    Examples
    --------
    >>> xsdm.write(xsdm.datasets.virtual_landscape((60, 80))["rainfall"], "rainfall.tif")
    >>> xsdm.open_predictors("rainfall.tif")["rainfall"].shape
    (60, 80)
    """
    if not isinstance(result, xr.Dataset | xr.DataArray):
        raise TypeError(f"write takes a DataArray or a Dataset, not {type(result).__name__}.")
    check_choice("Zarr format", zarr_format, (2, 3))
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name=result.name or "value")
    dataset = result
    lineage = Lineage.of(dataset)
    if isinstance(target, str | os.PathLike):
        location = Location.of(target, storage_options)
        check_choice("suffix", location.suffix, (".zarr", ".tif", ".tiff", ".nc"))
        lineage.refuse_as_target(location.identity)
        if location.suffix != ".zarr":
            write_file = _write_netcdf if location.suffix == ".nc" else write_geotiff
            with staged_file(location, overwrite=overwrite) as path:
                write_file(_tidy(dataset), path)
            return
        if location.fs.isfile(location.path):
            raise FileExistsError(f"{location} is a file, not a Zarr store. Choose another name.")
        store = location.zarr_store(read_only=False)
    else:
        store = target
    name = store_identity(store)
    lineage.refuse_as_target(name)
    with naming_full_disk(name):
        write_zarr(_tidy(dataset), store, lineage, overwrite=overwrite, zarr_format=zarr_format)


def _tidy(dataset: xr.Dataset) -> xr.Dataset:
    """Even chunks, a current transform, and no inherited encoding to round the values."""
    grid = Grid.of(dataset)
    names = spatial_names(dataset, grid)
    if "spatial_ref" in names:
        raise ValueError("The name 'spatial_ref' is kept for the CRS. Change it with .rename().")
    chunks = {dim: max(lengths) for dim, lengths in Stack.of(dataset).chunks.items()}
    stale = [name for name, variable in dataset.variables.items() if "crs_wkt" in variable.attrs]
    tidy = dataset.drop_vars(stale).drop_encoding().assign_coords(grid.coordinates(dataset))
    for name, variable in list(tidy.variables.items()):
        if variable.dtype.kind in "UT":
            variable = variable.astype(object)  # Fixed-width text has no stable form in Zarr 3.
            tidy[name] = variable
        if name in names:
            sizes = {dim: chunks.get(dim, 1) for dim in variable.dims}
            variable = variable.transpose(..., *grid.dims).chunk(sizes)
            variable.attrs = {**variable.attrs, "grid_mapping": "spatial_ref"}
            tidy[name] = variable
        elif variable.chunks is not None:
            tidy[name] = variable.compute()
    return tidy.assign_attrs(xsdm_version=__version__, Conventions="CF-1.10")


def _write_netcdf(dataset: xr.Dataset, path: Path) -> None:
    require("netCDF4", "netcdf")
    check_netcdf_names(dataset)
    encoding = {
        name: {"zlib": True, "complevel": 1, "chunksizes": variable.data.chunksize}
        for name, variable in dataset.variables.items()
        if variable.chunks is not None and np.issubdtype(variable.dtype, np.number)
    }
    try:
        dataset.to_netcdf(path, engine="netcdf4", encoding=encoding)
    except RuntimeError as error:
        if "NetCDF: HDF error" not in str(error):
            raise
        raise IncompleteWriteError(str(error)) from error
    except PermissionError as error:
        # The library says this of any file that it cannot start, whatever the reason.
        if os.fsdecode(error.filename or "") != str(path):
            raise
        raise IncompleteWriteError("NetCDF could not start the file") from error
