import functools
import http.server
import shutil
import threading

import numpy as np
import pytest
import rasterio
import xarray as xr
from helpers import assert_close, nothing_computed, raster
from rasterio.enums import Resampling

import xsdm

VALUES = np.arange(48, dtype="f4").reshape(6, 8)


def save(path, values=VALUES, **options):
    path.parent.mkdir(exist_ok=True)
    raster({"a": values}, **options)["a"].rio.to_raster(path)
    return path


def test_globs_folders_lists_and_mappings(tmp_path):
    paths = [save(tmp_path / name) for name in ("bio2.tif", "bio10.TIF", "soil.asc")]
    (tmp_path / "._bio2.tif").write_text("A Mac's metadata")
    for source in tmp_path, tmp_path / "*", paths:
        with nothing_computed():
            env = xsdm.open_predictors(source, categorical="soil")
        assert list(env) == ["bio2", "bio10", "soil"]
        assert [layer.attrs.get("categorical") for layer in env.values()] == [None, None, 1]
        assert env.rio.crs == "EPSG:4326"
        assert_close(env.to_dataarray(), [VALUES] * 3)
    assert list(xsdm.open_predictors({"heat": paths[0]})) == ["heat"]


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ({"tiled": True, "blockxsize": 400, "blockysize": 400}, (800, 1200)),
        ({"blockysize": 8}, (520, 2000)),
    ],
)
def test_default_chunks_are_whole_stored_blocks(tmp_path, layout, expected):
    raster({"a": np.ones((1500, 2000), "u1")}, step=0.001)["a"].rio.to_raster(
        tmp_path / "a.tif", **layout
    )
    assert xsdm.open_predictors(tmp_path)["a"].data.chunksize == expected


def test_any_slice_of_a_file_reads_the_right_cells(tmp_path):
    layer = xsdm.open_predictors(save(tmp_path / "a.tif"), chunks=4)["a"]
    for key in np.s_[::-1, 1::3], np.s_[2, :], np.s_[5:0:-2, 7], np.s_[[4, 1], 2:5], np.s_[3:3, :]:
        assert_close(layer[key], VALUES[key])


@pytest.mark.parametrize(
    ("stem", "name"),
    [
        ("wc2.1_10m_bio_1", "bio1"),
        ("wc2.1_2.5m_bio_12", "bio12"),
        ("wc2.0_bio_10m_05", "bio5"),
        ("wc2.1_30s_elev", "elev"),
        ("wc2.1_30s_tmin_01", "tmin_01"),
        ("CHELSA_bio10_1981-2010_V.2.1", "bio10"),
        ("CHELSA_bio1_2041-2070_gfdl-esm4_ssp585_V.2.1", "bio1"),
        ("CHELSA_gfdl-esm4_ssp126_bio04_2011-2040_V.2.1", "bio4"),
        ("CHELSA_bio10_01", "bio1"),
        ("my_bio_1", "my_bio_1"),
    ],
)
def test_published_names_are_shortened(tmp_path, stem, name):
    assert list(xsdm.open_predictors(save(tmp_path / f"{stem}.tif"))) == [name]


@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_a_future_worldclim_file_matches_the_present_names(tmp_path, interleave):
    bands = (
        raster({f"b{k}": VALUES + k for k in range(19)})
        .to_dataarray("band")
        .assign_coords(band=range(1, 20))
    )
    bands.rio.to_raster(
        path := tmp_path / "wc2.1_10m_bioc_MIROC6_ssp585_2061-2080.tif", interleave=interleave
    )
    env = xsdm.open_predictors(path)
    assert list(env) == [f"bio{k}" for k in range(1, 20)]
    assert_close(env["bio12"], VALUES + 11)


def test_scale_offset_and_untagged_nodata(tmp_path):
    with rasterio.open(save(tmp_path / "heat.tif", np.array([[2900, 0]] * 2, "u2")), "r+") as file:
        file.scales, file.offsets, file.nodata = (0.1,), (-273.15,), 0
    save(tmp_path / "rain.tif", np.array([[-3.4e38, 5]] * 2, "f4"))
    assert_close(
        xsdm.open_predictors(tmp_path).to_dataarray()[:, 0], [[16.85, np.nan], [np.nan, 5]], 1e-7
    )


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_netcdf_and_zarr_with_lon_lat_and_packing(tmp_path, suffix):
    source = (
        raster({"heat": np.where(VALUES > 3, VALUES / 2, np.nan)}, crs=None)
        .rename(x="lon", y="lat")
        .sortby("lat")
    )
    encoding = {"heat": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -99}}
    path = tmp_path / f"env.{suffix}"
    source.to_netcdf(path, encoding=encoding) if suffix == "nc" else source.to_zarr(
        path, encoding=encoding, zarr_format=2
    )
    env = xsdm.open_predictors(path, nodata=47)
    assert env.rio.crs == "EPSG:4326"
    assert_close(env["heat"], source["heat"].where(source["heat"] != 23.5))


def test_netcdf_files_without_a_variable_name_take_their_stems(tmp_path):
    for name in "heat", "rain":
        raster({"Band1": VALUES}).to_netcdf(tmp_path / f"{name}.nc")
    assert list(xsdm.open_predictors(tmp_path)) == ["heat", "rain"]


def test_rounding_flips_and_crs_spellings_are_one_grid(tmp_path):
    save(tmp_path / "a.tif")
    save(tmp_path / "b.tif", west=10 + 4e-14, crs="+proj=longlat +datum=WGS84 +towgs84=0,0,0")
    raster({"c": VALUES})["c"].sortby("y").rio.to_raster(tmp_path / "c.tif", recalc_transform=True)
    assert_close(xsdm.open_predictors(tmp_path).to_dataarray(), [VALUES] * 3)


@pytest.mark.parametrize("other", [{"west": 10.05}, {"step": 0.2}, {"crs": 32633}])
def test_different_grids_are_refused(tmp_path, other):
    with pytest.raises(ValueError, match="'b' is on a different grid.*like="):
        xsdm.open_predictors([save(tmp_path / "a.tif"), save(tmp_path / "b.tif", **other)])


def test_other_mistakes(tmp_path):
    path = save(tmp_path / "a.tif")
    with pytest.raises(FileNotFoundError, match="No raster file matches"):
        xsdm.open_predictors(tmp_path / "*.tiff")
    with pytest.raises(ValueError, match="Missing predictor 'soil'"):
        xsdm.open_predictors(path, categorical=["soil"])
    with pytest.raises(ValueError, match="More than one layer is named 'a'"):
        xsdm.open_predictors([path, save(tmp_path / "future" / "a.tif")])
    with pytest.raises(ValueError, match="CRS of their own"):
        xsdm.open_predictors(path, crs=32633)
    assert (
        xsdm.open_predictors(save(tmp_path / "bare.tif", crs=None), crs=32633).rio.crs
        == "EPSG:32633"
    )


def test_like_averages_numbers_and_takes_the_mode_of_classes():
    rng = np.random.default_rng(0)
    classes = rng.integers(1, 9, (20, 20)).repeat(3, 0).repeat(3, 1) * 1.0
    fine = raster(
        {
            "heat": rng.random((60, 60)),
            "soil": np.where(np.indices((60, 60)).sum(0) % 3 == 2, 9, classes),
        }
    )
    with nothing_computed():
        env = xsdm.open_predictors(
            fine.chunk(25), categorical=["soil"], like=raster({"a": np.ones((20, 20))}, step=0.3)
        )
    assert_close(env["heat"], fine["heat"].coarsen(x=3, y=3).mean(), 1e-6)
    assert_close(env["soil"], classes[::3, ::3])
    assert env["soil"].attrs["categorical"] == 1


def test_like_in_another_crs_equals_gdal_without_seams(env):
    like = raster({"a": np.ones((1200, 90))}, west=5e5, north=5.4e6, step=500, crs=32633)
    expected = (
        env["temperature"]
        .rio.write_nodata(np.nan)
        .rio.reproject_match(like, resampling=Resampling.bilinear)
    )
    found = xsdm.open_predictors(env[["temperature"]].chunk(10), like=like)["temperature"]
    assert_close(found, expected, 0.02)


def test_like_wraps_longitudes():
    world = raster({"a": np.tile(np.arange(36.0), (18, 1))}, west=0, north=90, step=10)
    like = raster({"b": np.ones((2, 4))}, west=-20, north=20, step=10)
    assert_close(xsdm.open_predictors(world, like=like)["a"][0], [34, 35, 0, 1])


def test_real_files(bradypus, data):
    env, _ = bradypus
    assert (int(env["biome"].count()), int(env.to_dataarray().notnull().all("variable").sum())) == (
        9766,
        9766,
    )
    eels = xsdm.open_predictors(data / "anguilla" / "Anguilla_grids.tif")
    assert (len(eels), int(eels["SegSumT"].count()), eels.rio.crs) == (11, 8058, None)


def test_scenarios_from_a_pattern(tmp_path):
    for k, name in enumerate(["a_ssp1", "a_ssp5", "b-2_ssp1", "b-2_ssp5"]):
        save(tmp_path / name / "bio1.tif", VALUES + k)
    static = raster({"bio1": VALUES - 9, "soil": VALUES})
    with nothing_computed():
        future = xsdm.open_scenarios(f"{tmp_path}/{{gcm}}_{{pathway}}/*.tif", static=static)
    assert (future["bio1"].dims, future["soil"].dims) == (("gcm", "pathway", "y", "x"), ("y", "x"))
    assert_close(future["bio1"].sel(gcm="b-2", pathway="ssp1"), VALUES + 2)
    shutil.rmtree(tmp_path / "a_ssp5")
    with pytest.raises(ValueError, match="Every combination"):
        xsdm.open_scenarios(f"{tmp_path}/{{gcm}}_{{pathway}}/*.tif")
    with pytest.raises(ValueError, match="Missing predictor 'soil' in scenario 'b'"):
        xsdm.stack_scenarios({"a": static, "b": static[["bio1"]]})


def test_layers_read_together_keep_their_order_and_respect_persist(env, model, tmp_path):
    xsdm.write(env, tmp_path / "env.zarr")
    stored, expected = xsdm.open_predictors(tmp_path / "env.zarr"), env.sdm.predict(model)
    assert list(stored) == sorted(env)
    future = xsdm.stack_scenarios(
        dict.fromkeys("ab", stored[["soil", "temperature"]]), static=stored
    )
    assert_close(future.assign(rainfall=env["rainfall"]).sdm.predict(model), [expected] * 2, 0)
    assert_close(future["soil"][1, ::-2, 60], env["soil"][::-2, 60])
    persisted = stored.persist()
    shutil.rmtree(tmp_path / "env.zarr")
    assert_close(persisted.sdm.predict(model), expected, 0)


def test_the_virtual_landscape_is_lazy_seeded_and_free_of_seams(env):
    with nothing_computed():
        assert xsdm.datasets.virtual_landscape((50_000, 50_000), chunks=5000)["soil"].shape == (
            50_000,
            50_000,
        )
    xr.testing.assert_equal(xsdm.datasets.virtual_landscape((101, 103), chunks=30).compute(), env)
    assert not env.equals(xsdm.datasets.virtual_landscape((101, 103), random_state=1))
    assert 0.1 < env["soil"].isnull().mean() < 0.3


def test_bradypus_downloads_with_checksums(data, tmp_path):
    mirror = shutil.copytree(data / "bradypus", tmp_path / "mirror", copy_function=shutil.copyfile)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=mirror)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        env, sloths = xsdm.datasets.bradypus(cache=tmp_path / "cache", base_url=url)
        assert (len(env), env.sdm.sample(sloths)["bio1"].sum()) == (9, 29153)
        (mirror / "bio1.gri").write_bytes(b"changed")
        with pytest.raises(ValueError, match="SHA256"):
            xsdm.datasets.bradypus(cache=tmp_path / "other", base_url=url)
        server.shutdown()
