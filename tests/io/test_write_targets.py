"""Awkward names, sidecars, folders on S3, and stores of an earlier version."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio
import s3fs
import xarray as xr
from helpers import assert_close, raster

import xsdm
from xsdm.io import folder_exchange

VALUES = np.random.default_rng(0).random((6, 8), "f4")
LAYER = raster({"a": VALUES})["a"]
AWKWARD = [
    "Anas crecca/carolinensis",
    "back\\slash",
    "..",
    "zarr.json",
    ".zattrs",
    ".xsdm-unfinished",
    " leading",
    "trailing ",
    "new\nline",
    "bell\a",
    "Quercus × rosacea [cf.] *?",
    "Ise\u0301re",
    "c",
    "x.partial",
    "spatial_ref2",
    "é" * 130,
]


@pytest.mark.parametrize("suffix", ["zarr", "nc", "tif"])
@pytest.mark.parametrize("role", ["variable", "dimension", "label"])
def test_a_name_comes_back_as_it_was_or_is_refused(tmp_path, suffix, role):
    kept = 0
    for number, name in enumerate(AWKWARD):
        path = tmp_path / f"{number}.{suffix}"
        dataset, band = {
            "variable": (LAYER.to_dataset(name=name), name),
            "dimension": (LAYER.expand_dims({name: [7]}).to_dataset(), f"a {name}=7"),
            "label": (LAYER.expand_dims(species=[name]).to_dataset(), f"a species={name}"),
        }[role]
        try:
            xsdm.write(dataset, path)
        except ValueError as error:
            assert "cannot hold" in str(error)
            assert not path.is_file()
            continue
        kept += 1
        if suffix == "tif":
            with rasterio.open(path) as file:
                assert file.descriptions == (band,)
        else:
            with xr.open_dataset(path, decode_coords="all") as found:
                xr.testing.assert_equal(found, dataset)
    assert kept >= 5


def test_a_layer_named_like_the_crs_is_refused(tmp_path):
    dataset = raster({"a": VALUES, "spatial_ref": VALUES}, crs=None)
    with pytest.raises(ValueError, match="kept for the CRS"):
        xsdm.write(dataset, tmp_path / "m.zarr")


def test_attributes_named_like_rasterios_arguments_are_kept(tmp_path):
    xsdm.write(LAYER.assign_attrs(ns="north", bidx="7", units="mm"), tmp_path / "m.tif")
    with rasterio.open(tmp_path / "m.tif") as file:
        assert file.tags(1) == {"NS": "north", "BIDX": "7", "units": "mm"}


def test_an_old_geotiffs_sidecars_go_with_it(tmp_path):
    path = tmp_path / "m.tif"
    xsdm.write(LAYER, path)
    Path(f"{path}.aux.xml").write_text("<PAMDataset><SRS>EPSG:3857</SRS></PAMDataset>")
    xsdm.write(LAYER[::2, ::2], tmp_path / "overview.tif")
    (tmp_path / "overview.tif").rename(f"{path}.ovr")
    (tmp_path / "m.qml").write_text("a style")
    with rasterio.open(path) as file:
        assert (file.crs, file.overviews(1)) == ("EPSG:3857", [2])
    failing = LAYER.copy(data=LAYER.chunk().data.map_blocks(lambda _: 1 / 0, meta=VALUES))
    with pytest.raises(ZeroDivisionError):
        xsdm.write(failing, path, overwrite=True)
    assert len(os.listdir(tmp_path)) == 4
    xsdm.write(1 - LAYER, path, overwrite=True)
    assert sorted(os.listdir(tmp_path)) == ["m.qml", "m.tif"]


def test_a_crs_that_needs_a_sidecar_keeps_it(tmp_path):
    crs = "+proj=healpix +ellps=WGS84 +lon_0=20"
    rotated = "+proj=ob_tran +o_proj=moll +o_lat_p=40 +lon_0=10 +datum=WGS84"
    for number, each in enumerate([crs, rotated]):
        xsdm.write(raster({"a": VALUES}, crs=each, step=1000), tmp_path / f"{number}.tif")
        with rasterio.open(tmp_path / f"{number}.tif") as file:
            assert file.crs.to_dict() == rasterio.CRS.from_string(each).to_dict()
    assert list(tmp_path.glob("*.aux.xml"))


@pytest.fixture
def bucket(s3):
    return s3fs.S3FileSystem(**s3, use_listings_cache=False)


@pytest.mark.parametrize("marker", ["", "inner/"])
def test_an_empty_folder_made_in_the_s3_console_is_a_target(s3, bucket, marker):
    name = f"console{len(marker)}.zarr"
    for key in {f"{name}/", f"{name}/{marker}"}:
        bucket.call_s3("put_object", Bucket="maps", Key=key, Body=b"")
    for values in LAYER, 1 - LAYER:
        xsdm.write(values, f"s3://maps/{name}", storage_options=s3, overwrite=values is not LAYER)
        assert_close(xr.open_zarr(f"s3://maps/{name}", storage_options=s3)["a"], values)


def test_sidecars_go_on_s3_too(s3, bucket):
    bucket.pipe({"maps/sidecars/m.tif": b"old", "maps/sidecars/m.tif.aux.xml": b"old"})
    xsdm.write(LAYER, "s3://maps/sidecars/m.tif", storage_options=s3, overwrite=True)
    assert bucket.find("maps/sidecars") == ["maps/sidecars/m.tif"]


@pytest.mark.parametrize(("store", "variable"), [("run[1].zarr", "a"), ("run1.zarr", "a[1]")])
def test_wildcards_are_refused_on_s3(s3, store, variable):
    with pytest.raises(ValueError, match=r"\* \? \["):
        xsdm.write(LAYER.rename(variable), f"s3://maps/{store}", storage_options=s3)


@pytest.fixture
def released(request, tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / f"released/{request.param}.zip") as archive:
        archive.extractall(tmp_path)
    values = np.arange(48.0).reshape(6, 8)
    values[:4, :4] = np.nan
    return values


@pytest.mark.parametrize("can_exchange", [True, False])
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("name", ["v2.zarr", "v3.zarr"])
@pytest.mark.parametrize("released", ["0.1.0", "0.2.0"], indirect=True)
def test_stores_of_releases_open_whole_and_can_be_overwritten(
    released, tmp_path, monkeypatch, name, zarr_format, can_exchange
):
    if not can_exchange:
        monkeypatch.setattr(folder_exchange, "_exchange", lambda *folders: False)
    store = tmp_path / name
    found = xsdm.open_predictors(store)
    assert found.rio.crs == "EPSG:4326"
    assert_close(found["old"], released)
    (store / "notes").mkdir()
    (store / "notes" / "draft.partial").write_text("mine")
    xsdm.write(LAYER, store, overwrite=True, zarr_format=zarr_format)
    xr.testing.assert_equal(xr.open_zarr(store, decode_coords="all"), LAYER.to_dataset())
    assert (store / "notes" / "draft.partial").read_text() == "mine"
    assert not (store / "old").exists()
    assert not list(tmp_path.glob(".xsdm*")) + list(store.glob(".xsdm*"))


@pytest.mark.parametrize("released", ["0.1.0"], indirect=True)
def test_a_swap_that_0_1_0_left_half_done_is_finished(released, tmp_path):
    with pytest.raises(FileExistsError, match="overwrite=True"):
        xsdm.write(LAYER, tmp_path / "half-swapped.zarr")
    assert_close(xr.open_zarr(tmp_path / "half-swapped.zarr")["old"], released + 100)
