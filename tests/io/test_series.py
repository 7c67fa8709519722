"""Layers whose steps lie in several files."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dated import cube, steps_met
from helpers import nothing_computed

import xsdm

DAYS = pd.date_range("2020-01-30", periods=4)


def write_steps(folder, names):
    layers = cube(step=names)["sst"]
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        layers.sel(step=name, drop=True).rio.to_raster(folder / name)


@pytest.mark.parametrize(
    ("pattern", "form", "name"),
    [
        ("sst/{time}.tif", "sst/%Y-%m-%d.tif", "sst"),
        ("*_{time}.tif", "bio_1_%Y%m%d.tif", "bio_1"),
        ("{time}/*.tif", "%Y_%m_%d/heat.tif", "heat"),
        ("sst/{year}/{month}/{day}.tif", "sst/%Y/%m/%d.tif", "sst"),
        ("{year}/chl.{time}.tif", "%Y/chl.%Y%j.tif", "chl"),
        ("sst_{time:%d%m%y}_v2.tif", "sst_%d%m%y_v2.tif", "sst_v2"),
    ],
)
def test_dated_names_become_an_axis(tmp_path, pattern, form, name):
    write_steps(tmp_path, list(DAYS.strftime(form)))
    with nothing_computed():
        env = xsdm.open_predictors(tmp_path / pattern)
    assert env[name].dims == ("time", "y", "x")
    assert list(env.indexes["time"]) == list(DAYS)
    np.testing.assert_array_equal(env[name], cube(time=DAYS)["sst"])


def test_names_of_months_years_and_numbers(tmp_path):
    write_steps(tmp_path, ["ice/2020-01.tif", "ice/2021-01.tif"])
    env = xsdm.open_predictors({"sst": tmp_path / "ice/{time}.tif"})
    assert steps_met(env, date=["2021-01-31", "2020-06-01"]) == [1, -1]
    write_steps(tmp_path, ["old/0.tif", "old/-5000.tif", "old/-10000.tif"])
    env = xsdm.open_predictors({"sst": tmp_path / "old/{time}.tif"})
    assert steps_met(env, time=[-9000, -10]) == [2, 0]
    write_steps(tmp_path, [f"sst_{month}_{depth}m.tif" for month in (2, 10) for depth in (5, 100)])
    env = xsdm.open_predictors(tmp_path / "sst_{month}_{depth}m.tif")
    assert steps_met(env, {"depth": "z"}, date=["1999-10-01", "2000-02"], z=[0, 90]) == [2, 1]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["01-02-2020.tif", "02-02-2020.tif"], "either way round"),
        (["2020-01-01.tif", "mean.tif"], "Cannot read a date from 'mean'"),
        (["2020-01-01.tif", "20200101.tif"], "one file for 2020-01-01, but has 2"),
    ],
)
def test_doubtful_names_are_refused(tmp_path, names, cause):
    write_steps(tmp_path, names)
    with pytest.raises(ValueError, match=cause):
        xsdm.open_predictors(tmp_path / "{time}.tif")


@pytest.mark.parametrize("parts", [[[2, 3], [0, 1]], [[3], [0, 2], [1]], [1, 0, 3, 2]])
def test_netcdf_files_of_different_times_are_joined(tmp_path, parts):
    whole = cube(time=DAYS)
    for k, part in enumerate(parts):
        whole.isel(time=part).assign(file=whole["sst"][0] * 0 + k).to_netcdf(tmp_path / f"{k}.nc")
    env = xsdm.open_predictors(tmp_path)
    assert list(env.indexes["time"]) == list(DAYS)
    np.testing.assert_array_equal(env["sst"], whole["sst"])
    for k, part in enumerate(parts):
        assert (env["file"].isel(time=part) == k).all()


def test_files_that_do_not_belong_together_are_refused():
    whole = cube(time=DAYS)
    early = whole.isel(time=[0, 1])
    late = whole.isel(time=[2, 3])
    with pytest.raises(ValueError, match="More than one file holds 'sst' at '2020-01-30'"):
        xsdm.open_predictors([early, whole])
    with pytest.raises(ValueError, match="different units or calendars"):
        xsdm.open_predictors([early, late.convert_calendar("noleap")])
    in_units = [early["sst"].assign_attrs(units="K"), late["sst"].assign_attrs(units="degC")]
    with pytest.raises(ValueError, match="different units"):
        xsdm.open_predictors(in_units)


def test_coarser_layers_follow_the_finest_and_say_where_they_end():
    months = pd.to_datetime(["2019-12-16", "2020-01-16"])
    with pytest.warns(xsdm.SDMWarning, match="'chl'.*missing at 2 of the 4 steps"):
        env = xsdm.open_predictors([cube(name="chl", time=months), cube(time=DAYS)])
    np.testing.assert_array_equal(env["chl"][:, 0, 0], [1000, 1000, np.nan, np.nan])
    xr.testing.assert_equal(env["sst"].variable, cube(time=DAYS)["sst"].variable)


def test_long_chunks_of_time_keep_their_length_and_get_fewer_cells(tmp_path):
    shape = {"time": 365, "y": 2000, "x": 2000}
    coords = {
        "time": pd.date_range("2020", periods=365),
        "y": -np.arange(2000),
        "x": np.arange(2000),
    }
    days = da.zeros(tuple(shape.values()), dtype=np.float32, chunks=(365, 50, 50))
    env = xr.Dataset({"floor": (("y", "x"), days[0]), "sst": (tuple(shape), days)}, coords)
    env.to_zarr(tmp_path / "a.zarr", compute=False, consolidated=False)
    first = env["floor"].rename("first").chunk(1000)
    opened = xsdm.open_predictors([first, tmp_path / "a.zarr"])
    assert opened["sst"].data.chunksize == (365, 100, 100)
