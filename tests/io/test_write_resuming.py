"""A Zarr write resumes where every input is known for certain, and otherwise starts again."""

import os
import shutil
import threading

import dask
import dask.array as da
import numpy as np
import pytest
import rasterio
import rioxarray
import s3fs
import xarray as xr
from helpers import assert_close, raster
from rasterio.vrt import WarpedVRT
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from zarr.storage import LocalStore

import xsdm
from xsdm.io.lineage import Lineage

VALUES = np.random.default_rng(0).random((6, 8), "f4")
TEMPLATE = raster({"a": VALUES})["a"]
VRT = """<VRTDataset rasterXSize="8" rasterYSize="6"><SRS>EPSG:4326</SRS>
<GeoTransform>10, 0.1, 0, 50, 0, -0.1</GeoTransform><VRTRasterBand dataType="Float32" band="1">
<SimpleSource><SourceFilename relativeToVRT="1">{}</SourceFilename></SimpleSource>
</VRTRasterBand></VRTDataset>"""


def store_inputs(values):
    """In place and at the same size, as another program would."""
    layer = TEMPLATE.copy(data=values)
    layer.rio.to_raster("a.tif")
    layer.to_netcdf("new.nc")
    os.replace("new.nc", "a.nc")
    layer.chunk(4).to_zarr("a.zarr", mode="a", consolidated=False)
    np.save("a.npy", values)


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store_inputs(VALUES)
    (tmp_path / "inner.vrt").write_text(VRT.format("a.tif"))
    (tmp_path / "outer.vrt").write_text(VRT.format("inner.vrt"))
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def write(monkeypatch):
    """Writes to m.zarr, stopping after so many chunks; returns how many it wrote."""
    original = LocalStore.set

    def write(layer, stop_after=None):
        written = []

        async def counting(store, key, *args, **kwargs):
            if key.startswith("result/c/"):
                if len(written) == stop_after:
                    raise ConnectionError
                written.append(key)
            await original(store, key, *args, **kwargs)

        with monkeypatch.context() as patch:
            patch.setattr(LocalStore, "set", counting)
            try:
                xsdm.write(layer.rename("result"), "m.zarr")
            except ConnectionError:
                assert stop_after is not None
        layer.close()
        return len(written)

    return write


def result():
    return xr.open_zarr("m.zarr")["result"].squeeze()


def by_xsdm(source, **options):
    (layer,) = xsdm.open_predictors(source, chunks=4, **options).values()
    return layer


def by_rioxarray(source, **options):
    return rioxarray.open_rasterio(source, chunks={"x": 4, "y": 4}, lock=False, **options)


def by_xarray(source, **options):
    return xr.open_dataarray(source, decode_coords="all", **options)


def add_the_file(block):
    return block * 0 + np.load("a.npy")[0, 0]


CERTAIN = {
    "GeoTIFF": lambda: by_xsdm("a.tif"),
    "NetCDF": lambda: by_xsdm("a.nc"),
    "Zarr": lambda: by_xsdm("a.zarr"),
    "resampled": lambda: by_xsdm("a.tif", like=raster({"a": VALUES}, west=10.01)).chunk(4),
    "arithmetic": lambda: np.sqrt(by_xsdm("a.tif") + 1).where(by_xsdm("a.tif") > 0.1, 2).clip(0, 9),
    "terrain": lambda: by_xsdm("a.tif").to_dataset().sdm.terrain("a")["slope"],
    "persisted VRT": lambda: by_xsdm("outer.vrt").persist(),
    "in memory": lambda: TEMPLATE.copy(data=np.load("a.npy")).chunk(4),
    "named by the user": lambda: TEMPLATE.copy(data=da.from_array(np.load("a.npy"), 4, name="a")),
    "xarray's NetCDF": lambda: by_xarray("a.nc", chunks=4),
    "xarray's Zarr": lambda: by_xarray("a.zarr", chunks=4, consolidated=False),
    "rioxarray's GeoTIFF": lambda: by_rioxarray("a.tif"),
}
OTHERS = {
    "nested VRT": lambda: by_xsdm("outer.vrt"),
    "rioxarray's VRT": lambda: by_rioxarray("outer.vrt"),
    "own function": lambda: TEMPLATE.copy(data=TEMPLATE.chunk(4).data.map_blocks(add_the_file)),
    "wrapped function": lambda: xr.apply_ufunc(
        add_the_file, TEMPLATE.chunk(4), dask="parallelized", vectorize=True
    ),
    "NumPy's reader": lambda: TEMPLATE.copy(
        data=da.from_delayed(dask.delayed(np.load, pure=True)("a.npy"), (6, 8), "f4").rechunk(4)
    ),
}


@pytest.mark.parametrize("source", CERTAIN)
def test_unchanged_inputs_resume(write, source):
    assert write(CERTAIN[source](), stop_after=2) == 2
    assert write(CERTAIN[source]()) == 2
    assert_close(result(), CERTAIN[source]().squeeze())


@pytest.mark.parametrize("source", CERTAIN | OTHERS)
def test_a_changed_input_starts_again_even_at_the_same_size_and_time(write, source):
    open_it = (CERTAIN | OTHERS)[source]
    before = open_it().compute()
    write(open_it(), stop_after=2)
    stats = {name: os.stat(name) for name in ("a.tif", "a.nc", "a.npy")}
    store_inputs(VALUES**2)
    for name, stat in stats.items():
        os.utime(name, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert write(open_it()) == 4
    assert_close(result(), open_it().squeeze())
    assert not np.allclose(result(), before, equal_nan=True)


@pytest.mark.parametrize("open_it", [by_xsdm, by_rioxarray])
def test_a_new_sidecar_starts_again(write, open_it, tmp_path):
    write(open_it("a.tif") * 1, stop_after=2)
    (tmp_path / "a.tif.aux.xml").write_text("<PAMDataset></PAMDataset>")
    assert write(open_it("a.tif") * 1) == 4


def test_rioxarrays_options_count_though_its_dask_names_omit_them():
    def signature(source, **options):
        return Lineage.of(by_rioxarray(source, **options).to_dataset(name="a")).signature()

    assert signature("a.tif") == signature("a.tif") != signature("a.tif", masked=True)
    with rasterio.open("a.tif") as file, WarpedVRT(file, crs="EPSG:3857") as warped:
        assert signature(warped) is None


def test_a_changed_data_file_on_s3_starts_again(write, s3):
    bucket = s3fs.S3FileSystem(**s3, use_listings_cache=False)
    TEMPLATE.rio.to_raster("a.grd", driver="RRASTER")
    for name in "a.grd", "a.gri":
        bucket.put_file(name, f"maps/resuming/{name}")
    write(by_xsdm("s3://maps/resuming/a.grd", storage_options=s3), stop_after=2)
    bucket.pipe_file("maps/resuming/a.gri", (1 - VALUES).tobytes())
    write(by_xsdm("s3://maps/resuming/a.grd", storage_options=s3))
    assert_close(result(), 1 - VALUES)


def test_receipts_do_not_outlive_their_arrays(write):
    write(by_xsdm("a.tif"), stop_after=2)
    shutil.rmtree("m.zarr/result")
    write(by_xsdm("a.tif"))
    assert_close(result(), VALUES)


@pytest.mark.parametrize(
    ("algorithm", "is_certain"),
    [
        (["glm", "maxent", "bioclim"], True),
        (GaussianNB(), True),
        (make_pipeline(FunctionTransformer(lambda X: X / 1000), LogisticRegression()), False),
    ],
)
def test_a_model_resumes_unless_it_holds_the_users_code(
    env, presences, background, algorithm, is_certain
):
    model = env.sdm.fit(presences, algorithm, background=background, cv=None)
    lazy = env.chunk(60).sdm.predict(model).to_dataset()
    signature = Lineage.of(lazy).signature()
    assert (signature is not None) == is_certain
    lazy.compute()
    assert Lineage.of(lazy).signature() == signature


@pytest.mark.parametrize(
    ("open_it", "target"),
    [
        (lambda: by_xsdm("a.tif"), "a.tif"),
        (lambda: by_xsdm("inner.vrt"), "a.tif"),
        (lambda: by_rioxarray("a.tif"), "a.tif"),
        (lambda: by_rioxarray("outer.vrt"), "a.tif"),
        (lambda: rioxarray.open_rasterio("a.tif"), "a.tif"),
        (lambda: by_xarray("a.nc"), "a.nc"),
        (lambda: by_xarray("a.nc", chunks=4), "a.nc"),
        (lambda: by_xarray("a.zarr", consolidated=False), "a.zarr"),
        (lambda: by_xarray("a.zarr", chunks=4, consolidated=False), "a.zarr/inner.zarr"),
    ],
)
def test_an_input_is_refused_as_the_target_whatever_else_the_graph_holds(open_it, target):
    with open_it() as layer:
        unpicklable = TEMPLATE.chunk().data.map_blocks(
            lambda block, lock: block, threading.Lock(), meta=VALUES, name="locked"
        )
        dataset = xr.Dataset({"first": (("y", "x"), unpicklable), "a": layer.drop_encoding()})
        with pytest.raises(ValueError, match="is computed from"):
            xsdm.write(dataset, target, overwrite=True)
