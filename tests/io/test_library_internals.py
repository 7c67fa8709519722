"""What xsdm assumes of other libraries beyond their public interfaces.

A failure here names the one file to change.
"""

import asyncio
import inspect

import dask.array as da
import numpy as np
import rasterio.errors
from zarr.storage import MemoryStore


def test_zarr_runs_stores_on_the_loop_that_sync_uses():
    import zarr
    from zarr.core.sync import sync

    loops = set()

    class Watched(MemoryStore):
        async def set(self, *arguments, **options):
            loops.add(asyncio.get_running_loop())
            await super().set(*arguments, **options)

    async def running_loop():
        return asyncio.get_running_loop()

    zarr.create_group(Watched())
    assert loops == {sync(running_loop())}, "Change xsdm/io/zarr_keys.py"


def test_dask_hands_each_task_its_slices():
    from xsdm.grid.windows import chunk_windows

    array = da.zeros(5, chunks=2)
    spans = da.blockwise(
        lambda window, _: np.arange(window[0].start, window[0].stop),
        "i",
        *(chunk_windows(array.chunks), "i", array, "i"),
        align_arrays=False,
        meta=np.empty(0, int),
    )
    assert spans.compute().tolist() == [0, 1, 2, 3, 4], "Change xsdm/grid/windows.py"


def test_a_dask_layer_keeps_its_mark_until_the_array_is_changed():
    from xsdm.grid.readers import lazy_array, reader_of

    reader = np.arange(6.0).reshape(2, 3)
    array = lazy_array(reader, (1, 3), "marked")
    assert reader_of(array) is reader, "Change xsdm/grid/readers.py"
    for changed in array + 1, array[:1], array.rechunk(1), array.persist(), reader:
        assert reader_of(changed) is None, "Change xsdm/grid/readers.py"


def test_gdal_errors_have_a_base_class_apart_from_rasterios():
    from rasterio._err import CPLE_BaseError, CPLE_OpenFailedError

    assert issubclass(CPLE_OpenFailedError, CPLE_BaseError), "Change xsdm/io/gdal_file.py"
    assert not issubclass(CPLE_BaseError, rasterio.errors.RasterioError), (
        "xsdm/io/gdal_file.py no longer needs the private class"
    )


def test_fsspec_has_every_coroutine_that_the_web_file_system_replaces():
    from fsspec.implementations.http import HTTPFileSystem

    from xsdm.io.web import WebFileSystem

    ours = {name for name, item in vars(WebFileSystem).items() if inspect.iscoroutinefunction(item)}
    replaced = {name for name in ours if hasattr(HTTPFileSystem, name)}
    helpers = {"_request", "_describe", "_download", "_kind"}
    assert "_ls_real" in replaced, "Change xsdm/io/web.py"
    assert replaced == ours - helpers, "Change xsdm/io/web.py"


def test_xarray_keeps_an_unread_zarr_variable_in_its_graph():
    import xarray as xr

    from xsdm.grid.readers import cell_reader_of

    store = MemoryStore()
    xr.Dataset({"v": (("y", "x"), [[1, 2], [3, 4]])}).to_zarr(store, consolidated=False)
    reader = cell_reader_of(xr.open_zarr(store, consolidated=False)["v"].variable)
    assert reader is not None, "Change xsdm/grid/readers.py"
    assert reader(np.array([[1, 0], [0, 1]])).tolist() == [3, 2]


def test_proj_finds_its_database_for_a_geotiff_in_kilometres(tmp_path, capfd):
    import pyproj

    import xsdm

    crs = "+proj=utm +zone=52 +south +datum=WGS84 +units=km"
    transform = rasterio.Affine(1, 0, 700, 0, -1, 8600)
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 2, 2, 1, crs, transform, "uint8") as file:
        file.write(np.ones((1, 2, 2), "uint8"))
    layers = xsdm.open_predictors(tmp_path / "a.tif").compute()
    assert pyproj.CRS(layers.rio.crs).equals(crs)
    assert "proj.db" not in capfd.readouterr().err, "Change xsdm/io/proj_database.py"


def test_xarray_reads_netcdf_under_its_hdf5_lock():
    from xarray.backends.locks import HDF5_LOCK
    from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

    assert HDF5_LOCK in NETCDF4_PYTHON_LOCK.locks, "Change xsdm/grid/valid_range.py"
