"""Models of layers that vary in time."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dated import cube, records
from helpers import assert_close

import xsdm
from xsdm.evaluation import KNNDM, SpaceTimeBlocks, TimeBlocks

MONTHS = pd.date_range("2019-01-01", periods=24, freq="MS")


def liking(sst):
    return np.exp(-(((sst - 16) / 2) ** 2) / 2)


@pytest.fixture(scope="module")
def sea():
    """Warm in the south, and warmer everywhere in summer."""
    env = cube((40, 30), time=MONTHS)
    season = 6 * np.sin(2 * np.pi * env["time"].dt.month / 12)
    sst = 28 - 0.6 * env["y"] + season + np.sin(env["x"] / 4)
    floor = np.random.default_rng(0).normal(size=(40, 30))
    return env.assign(sst=sst.transpose("time", ...).astype("f4"), floor=(("y", "x"), floor))


def sightings(sea, n, seed=0):
    """Recording grows with time."""
    chance = (liking(sea["sst"]).values * np.arange(1, 25)[:, None, None]).ravel()
    rng = np.random.default_rng(seed)
    drawn = rng.choice(chance.size, n, p=chance / chance.sum())
    step, row, column = np.unravel_index(drawn, sea["sst"].shape)
    days = MONTHS[step] + pd.to_timedelta(rng.integers(28, size=n), "D")
    return records(row, column, eventDate=days.strftime("%Y-%m-%d"))


@pytest.fixture(scope="module")
def seen(sea):
    return sightings(sea, 400)


@pytest.fixture(scope="module")
def dated(sea, seen):
    return sea.sdm.fit(seen, "maxent", cv=2, random_state=0)


def test_the_dated_model_follows_a_moving_band_and_the_mean_climate_does_not(sea, seen, dated):
    truth = liking(sea["sst"])
    mean_climate = sea.mean("time")
    static = mean_climate.sdm.fit(seen, "maxent", cv=None, random_state=0)
    with_dates = xr.corr(sea.sdm.predict(dated), truth, ("y", "x"))
    without = xr.corr(mean_climate.sdm.predict(static), truth, ("y", "x"))
    assert with_dates.min() > 0.9
    assert with_dates.mean() > without.mean() + 0.3


def test_the_background_has_the_steps_of_the_presences_for_any_chunks(sea, seen, dated):
    sites = dated.training
    presences = np.bincount(sites.step[sites.y], minlength=24)
    background = np.bincount(sites.step[~sites.y], minlength=24)
    assert np.abs(background - 10_000 * presences / presences.sum()).max() < 1
    assert_close(sites.table["sst"], sea["sst"].values.reshape(24, -1)[sites.step, sites.cell])
    other = sea.isel(time=slice(None, None, -1)).chunk(time=5, y=17, x=20)
    again = other.sdm.fit(seen, "bioclim", cv=None, random_state=0)
    np.testing.assert_array_equal(again.training.X, sites.X)


def test_every_record_is_counted(sea):
    dates = ["2019-01-01", "2019-01-27", "2019-02-01", "2019-03", "2019", "2030-01-01", None]
    table = records(20, [0, 0, 0, 1, 2, 3, 4], seen=dates)
    model = sea.sdm.fit(table, "bioclim", match={"time": "seen"}, cv=None)
    assert model.left_out.to_dict() == {
        1: "sharing a cell",
        4: "dated too vaguely for the time axis",
        5: "outside the time axis",
        6: "without a date",
    }
    assert sum(n for what, n in model.counts.items() if what.startswith("presences")) == len(table)
    assert model.provenance["steps"]["time"]["rule"] == "the calendar month"


def test_given_background_keeps_its_steps_or_is_dealt_those_of_the_records(sea, seen):
    late = seen[seen["eventDate"] > "2020-07"].rename(columns={"eventDate": "seen"})
    options = {"model": "bioclim", "match": {"time": "seen"}, "cv": None}
    even = sea.sdm.sample_background(240, random_state=0)
    model = sea.sdm.fit(late, background=even, **options)
    assert set(np.bincount(model.training.step[~model.training.y])) == {10}
    assert "unlike the records" in model.notes[0]
    model = sea.sdm.fit(late, background=even.drop(columns="time"), **options)
    assert (model.training.step.min(), model.notes) == (18, [])
    with pytest.raises(ValueError, match="Cannot match the absences"):
        sea.sdm.fit(late, absences=even.drop(columns="time"), **options)


def test_a_mask_may_change_with_time(sea, seen):
    model = sea.sdm.fit(seen, "bioclim", mask=sea["sst"] > 15, cv=None, random_state=0)
    assert model.training.table["sst"].min() > 15
    with pytest.raises(ValueError, match="other steps"):
        sea.sdm.fit(seen, mask=sea["sst"][::-1] > 15)


@pytest.mark.parametrize("background", ["random", "effort", "target-group"])
def test_each_species_has_background_of_its_own_steps(sea, seen, background):
    both = seen.assign(species=np.where(seen["eventDate"] < "2020-07", "early", "late"))
    models = sea.chunk(time=12).sdm.fit_species(
        both, "bioclim", by="species", background=background, cv=None, random_state=0
    )
    sites = models["late"].training
    assert set(sites.step[~sites.y] >= 18) == {background != "target-group"}
    if background == "target-group":  # Also where the species itself was, at another time.
        assert np.isin(sites.cell[~sites.y], sites.cell[sites.y]).any()


def test_yearly_layers_map_beside_monthly_ones_at_their_own_year(sea, seen):
    cover = cube((40, 30), "cover", year=[2020, 2019])["cover"]
    apart = sea.assign(cover=cover)
    model = apart.sdm.fit(seen, "glm", pca=True, cv=None, random_state=0)
    maps = apart.sdm.predict(model)
    assert maps.dims == apart.sdm.novelty(model)["mess"].dims == ("time", "y", "x")
    for step, year in (11, 2019), (12, 2020):
        assert_close(maps[step], apart.isel(time=step).sel(year=year).sdm.predict(model))
    merged = xr.merge(
        [sea, cube((40, 30), "cover", time=MONTHS[::12])], join="outer", compat="override"
    )
    with pytest.raises(ValueError, match="'cover' has values at only.*open_predictors"):
        merged.sdm.fit(seen)


def test_another_step_does_not_pass_for_another_unit(sea, seen, tmp_path):
    rain = (sea["sst"] * 0 + sea["x"]) * xr.where(sea["time"].dt.year == 2020, 1, 0.1)
    env = sea.assign(rain=rain, sst=sea["sst"].assign_attrs(units="degC"))
    model = env.sdm.fit(seen[seen["eventDate"] > "2020"], "glm", cv=2, random_state=0)
    model.save(tmp_path / "a.xsdm")
    for each in model, xsdm.load(tmp_path / "a.xsdm"):
        assert env.sdm.predict(each).notnull().all()
        for name, wrong in (
            ("sst", env["sst"] + 273.15),
            ("rain", rain * 10),
            ("floor", env["floor"] * 10),
        ):
            with pytest.raises(ValueError, match=f"'{name}'.*other units"):
                env.assign({name: wrong}).sdm.predict(each)


def test_folds_of_time_hold_out_whole_steps(sea, seen):
    model = sea.sdm.fit(seen, "glm", cv=TimeBlocks(n_splits=3, forward=True), random_state=0)
    steps = pd.Series(model.training.step[model.held_out["row"]]).groupby(model.held_out["fold"])
    assert steps.min()[0] > 0
    assert (steps.min()[1:].to_numpy() == steps.max()[:-1].to_numpy() + 1).all()
    both = SpaceTimeBlocks(n_regions=2, n_periods=2)
    model = sea.sdm.fit(seen, "glm", cv=both, random_state=0)
    assert sorted(model.held_out["row"]) == list(range(len(model.training)))


def test_folds_of_time_with_static_layers_and_with_tables(sea, seen):
    static = sea.mean("time")
    table = static.sdm.sample(seen).rename(columns={"eventDate": "on"})
    background = static.sdm.sample(static.sdm.sample_background(300, random_state=0))
    options = {"model": "glm", "background": background, "random_state": 0}
    for model in (
        static.sdm.fit(seen, cv=TimeBlocks(n_splits=2), **options),
        xsdm.fit(table, cv=TimeBlocks(n_splits=2), match={"time": "on"}, **options),
    ):
        held = model.held_out.query("observed == 1")
        dates = seen["eventDate"].to_numpy()[model.training.record[held["row"]]]
        assert dates[held["fold"] == 0].max() < dates[held["fold"] == 1].min()
    with pytest.raises(ValueError, match="date_column"):
        xsdm.fit(table, cv=TimeBlocks(), **options)


def test_a_survey_is_matched_too(sea, seen):
    survey = sea.sdm.sample(sea.sdm.sample_background(300, random_state=1))
    survey["found"] = (np.random.default_rng(0).random(300) < liking(survey["sst"])).astype(int)
    sites = survey[["geometry", "time", "found"]]
    model = sea.sdm.fit(sites, "glm", response="found", cv=KNNDM(n_splits=2), random_state=0)
    assert_close(model.training.table["sst"], survey["sst"].to_numpy()[model.training.record])
    model = sea.sdm.fit(seen, "glm", survey=sites, response="found", cv=TimeBlocks(n_splits=2))
    assert len(model.held_out) == len(survey)


def test_horses_from_their_files_to_five_maps(data):
    env = xsdm.open_predictors(data / "horses" / "climate.nc", categorical=["biome"])
    horses = xsdm.read_occurrences(data / "horses" / "horses.csv")
    model = env.sdm.fit(horses, "glm", cv=2, random_state=0)
    maps = env.sdm.predict(model)
    assert maps["time"].values.tolist() == [-20000, -15000, -10000, -5000, 0]
    assert sum(n for what, n in model.counts.items() if what.startswith("presences")) == 788
    sites = model.training[model.training.y]
    ages = horses["time_bp"].to_numpy()[sites.record]
    assert np.abs(maps["time"].values[sites.step] - ages).max() <= 2500


def test_the_steps_of_a_sampled_table_are_no_predictors(sea):
    presences = sea.sdm.sample_background(60, mask=sea["sst"] > 20, random_state=0)
    background = sea.sdm.sample(sea.sdm.sample_background(200, records=presences, random_state=1))
    model = xsdm.fit(sea.sdm.sample(presences), "glm", background=background, cv=None)
    assert model.predictors == ["sst", "floor"]


def test_a_spatial_model_cannot_carry_one_range_through_time(sea):
    with pytest.raises(ValueError, match="same at all dates"):
        sea.sdm.fit(sightings(sea, 50), "glm", spatial=True)
