"""Maps along time and depth: a few panels, each with its own records, and a series."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dated import cube, records
from helpers import assert_close

import xsdm
from xsdm.report.shown_steps import step_titles

YEARS = np.arange(1981, 2021)


@pytest.fixture(scope="module")
def warming(land):
    return land.assign(
        temperature=land["temperature"] + xr.DataArray((YEARS - 1981) / 10, {"year": YEARS})
    )


@pytest.fixture(scope="module")
def sightings(dweller):
    return dweller.presences(90, random_state=0).assign(year=np.resize(YEARS[::3], 90))


@pytest.fixture(scope="module")
def dated_model(warming, sightings):
    background = warming.sdm.sample_background(500, records=sightings, random_state=0)
    return warming.sdm.fit(sightings, "glm", background=background, cv=2, random_state=0)


def marks(ax):
    return sorted(map(tuple, ax.collections[0].get_offsets().round(6).tolist()))


def test_ten_years_of_days_give_a_few_panels_with_their_own_records():
    days = pd.date_range("2001", periods=3650)
    points = records(column=[0, 1, 2], eventDate=["2001-01-05", "2001-01-05", "2006-12-30"])
    axes = cube(time=days)["sst"].sdm.plot(points)
    assert axes[0].figure.get_suptitle() == "6 of 3,650 steps of time"
    by_day = {ax.get_title(): [x for x, _ in marks(ax)] for ax in axes}
    assert {day: x for day, x in by_day.items() if x} == {
        "2001-01-05": [10.5, 11.5],
        "2006-12-30": [12.5],
    }
    for ax in axes:
        assert ax.images[0].get_array()[0, 0] == 1000 * days.get_loc(ax.get_title())


def test_records_go_by_date_and_depth_in_any_calendar():
    months = xr.date_range("2001", periods=2, freq="MS", calendar="360_day", use_cftime=True)
    points = records(column=[0, 1], eventDate=["2001-02-27", "2001-01-27"], z=[3, 48])
    axes = cube(time=months, depth=[0.0, 50.0])["sst"].sdm.plot(points, match={"depth": "z"})
    assert {ax.get_title(): len(marks(ax)) for ax in axes.flat} == {
        "2001-01, depth 0": 0,
        "2001-01, depth 50": 1,
        "2001-02, depth 0": 1,
        "2001-02, depth 50": 0,
    }


@pytest.mark.parametrize("columns", [{"name": ["a"]}, {"eventDate": ["1990-05-20"]}])
def test_records_that_are_of_no_step_are_in_every_panel(columns):
    axes = cube(year=[2050, 2051])["sst"].sdm.plot(records(**columns))
    assert [len(marks(ax)) for ax in axes] == [1, 1]


def test_too_many_named_maps_are_still_refused():
    with pytest.raises(ValueError, match=r"40 maps.*sel\(species="):
        cube(species=[f"s{k}" for k in range(40)])["sst"].sdm.plot()


@pytest.mark.parametrize(
    ("axis", "titles"),
    [
        (
            xr.Variable("time", [-5000, 0], {"units": "years since 1950-01-01"}),
            ["5,000 years BP", "0 years BP"],
        ),
        (xr.Variable("month", [12, 1]), ["December", "January"]),
        (xr.Variable("time", pd.to_datetime(["2001-07-02", "2002-07-02"])), ["2001", "2002"]),
        (xr.Variable("depth", [0.5, 10], {"units": "m"}), ["depth 0.5 m", "depth 10 m"]),
    ],
)
def test_steps_are_named_for_their_period(axis, titles):
    (dim,) = axis.dims
    assert step_titles(xr.Dataset(coords={dim: axis}), dim) == titles


def test_a_model_marks_each_site_at_its_own_step(warming, sightings, dated_model):
    def of_year(year):
        own = sightings[sightings["year"] == year].geometry
        return sorted(set(zip(own.x.round(6), own.y.round(6), strict=True)))

    for ax in dated_model.plot.map():
        assert marks(ax) == of_year(int(ax.get_title())) != []
    assert marks(dated_model.plot.map(warming.sel(year=1984))) == of_year(1984)
    assert marks(dated_model.plot.map(warming.sel(year=1985))) == []


def test_the_report_follows_habitat_through_every_step(warming, dated_model, report):
    page = report(dated_model, env=warming.chunk(year=16, x=30))
    maps = warming.sdm.predict(dated_model)
    expected = maps.sdm.centre(threshold=dated_model.threshold)
    for axes in page.figure("and its centre").axes, dated_model.plot.series():
        for ax, name in zip(axes, ["area_km2", "latitude", "longitude"], strict=True):
            assert_close(ax.lines[0].get_xydata().T, [YEARS, expected[name]])
    km2 = expected["area_km2"]
    assert page.numbers("from # km² (#) to # km² (#)") == pytest.approx(
        np.array([km2.min(), km2.idxmin(), km2.max(), km2.idxmax()]), abs=500
    )
    assert f"({km2.idxmin().item():.0f}) to" in page.text
    for ax in page.figure("sites of its own step").axes[:6]:
        assert_close(ax.images[0].get_array().filled(np.nan), maps.sel(year=int(ax.get_title())))
    assert "along year (40 steps, 1981 to 2020) by the calendar year" in page.text


def test_a_loaded_model_knows_its_own_series(warming, report, tmp_path):
    few = warming.isel(year=slice(6))
    sightings = xsdm.datasets.virtual_species(few.isel(year=0, drop=True)).presences(
        60, random_state=0
    )
    model = few.sdm.fit(
        sightings.assign(year=np.resize(YEARS[:6], 60)), "glm", cv=2, random_state=0
    )
    model.save(tmp_path / "m.xsdm")
    loaded = xsdm.load(tmp_path / "m.xsdm")
    assert "the model found" in report(loaded, env=few).text
    other = few.assign(temperature=few["temperature"] + 1.23)
    assert "do not hold here" in report(loaded, env=other).text


def test_a_series_needs_steps(model):
    with pytest.raises(ValueError, match="vary along time"):
        model.plot.series()
