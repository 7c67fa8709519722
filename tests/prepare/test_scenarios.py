"""Futures that are misnamed, gapped or in other units never pass for sound ones."""

import inspect

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_close, cell_table, raster
from sklearn.linear_model import LogisticRegression

import xsdm
from xsdm.common.names import standard_name
from xsdm.common.units import same_unit, units_conflict

FROM_CELSIUS = {
    "°C": lambda t: t,
    "tenths": lambda t: 10 * t,
    "K": lambda t: t + 273.15,
    "tenths of K": lambda t: 10 * (t + 273.15),
    "°F": lambda t: 1.8 * t + 32,
}


@pytest.fixture(scope="module")
def present(env):
    named = env[["temperature", "rainfall", "elevation"]].copy()
    for layer in named.values():
        layer.attrs = {}
    return named.rename(temperature="bio_1", rainfall="bio_12")


@pytest.fixture(scope="module")
def fitted(present, presences):
    return present.sdm.fit(presences, "maxent", cv=None, random_state=0)


@pytest.mark.parametrize(
    "name",
    [
        *("bio1", "bio01", "BIO1", "bio_1", "Bio_01", "wc2.1_10m_bio_1", "CHELSA_bio10_01"),
        *("tile_32_wc2.1_30s_bio_1", "PER_wc2.1_30s_bio_1"),
        "CHELSA_bio_mon_ACCESS1-0_rcp45_r1i1p1_g025.nc_1_2041-2060_V1.2",
    ],
)
def test_every_spelling_is_one_variable(present, fitted, name):
    warm = present.assign(bio_1=present["bio_1"] + 2)
    expected = warm.sdm.predict(fitted)
    respelt = warm.rename(bio_1=name)
    assert_close(respelt.sdm.predict(fitted), expected, 0)
    assert_close(fitted.predict(cell_table(respelt)), expected.values.ravel(), 0)
    future = xsdm.stack_scenarios({"a": respelt[[name, "bio_12"]]}, static=present)
    assert set(future) == set(present)
    assert_close(future.sdm.predict(fitted)[0], expected, 0)


def test_other_names_stay_apart(present, fitted, presences):
    names = ["bio1", "bio10", "bio11", "bio20", "my_bio_1", "log_wc2.1_10m_bio_1", "biome"]
    assert len(set(map(standard_name, names))) == len(names)
    with pytest.raises(ValueError, match="could be any of 'bio1', 'BIO1'"):
        present.rename(bio_1="bio1").assign(BIO1=present["bio_12"]).sdm.predict(fitted)
    both = present.rename(bio_12="bio1").sdm.fit(presences, "glm", cv=None)
    with pytest.raises(ValueError, match="Missing predictor 'bio1'"):
        present.sdm.predict(both)


def test_every_spelling_has_one_label(fitted):
    (ax,) = fitted.plot.response("bio_1")
    assert ax.get_xlabel() == "bio1: annual mean temperature"


def test_a_misnamed_future_is_refused(env, model):
    warm = (env[["temperature", "rainfall"]] + 2).rename(temperature="temp")
    with pytest.raises(ValueError, match="lacks .*'temperature'.*unchanged="):
        xsdm.stack_scenarios({"a": warm}, static=env)
    future = xsdm.stack_scenarios({"a": warm[["temp"]]}, static=env)
    for each in future, future.sel(scenario="a"):
        for apply in each.sdm.predict, each.sdm.novelty:
            with pytest.raises(ValueError, match="changes no predictor"):
                apply(model)


def test_static_may_hold_just_the_layers_that_stay(env, model):
    warm = env.assign(temperature=env["temperature"] + 2)
    future = xsdm.stack_scenarios({"a": warm.drop_vars("soil")}, static=env[["soil"]])
    assert_close(future.sdm.predict(model)[0], warm.sdm.predict(model), 0)


def test_files_that_lack_a_bioclimatic_variable_are_refused(present, tmp_path):
    xsdm.write(present["bio_1"] + 2, tmp_path / "a" / "bio01.tif")
    pattern = f"{tmp_path}/{{pathway}}/*.tif"
    with pytest.raises(ValueError, match="lacks 'bio_12'"):
        xsdm.open_scenarios(pattern, static=present)
    with pytest.warns(xsdm.SDMWarning, match="no 'elevation', so those stay"):
        future = xsdm.open_scenarios(pattern, static=present, unchanged=["bio12"])
    assert_close(future["bio_1"][0], present["bio_1"] + 2)


def test_a_future_takes_the_coordinates_and_classes_of_the_present(env):
    shifted = env.assign_coords(y=env.y + 7e-15, x=env.x + 1e-13).sortby("y")
    shifted["soil"].attrs = {}
    future = xsdm.stack_scenarios({"a": shifted}, static=env)
    assert_close((future - env)["rainfall"][0], env["rainfall"] * 0)
    assert future["soil"].attrs["categorical"] == 1


@pytest.mark.parametrize("chunks", [None, 30])
def test_habitat_without_a_future_is_unknown(env, model, chunks):
    now = env.sdm.predict(model)
    now = now.chunk(chunks) if chunks else now
    change = xsdm.range_change(now, now.where(now.y < 47), threshold=0.5)
    (areas,) = change.areas.itertuples()
    assert_close(areas.current, now.sdm.area(threshold=0.5))
    assert_close(areas.unknown, now.where(now.y >= 47).sdm.area(threshold=0.5))
    assert areas.unknown > 0
    assert (areas.loss, areas.gain, areas.change_percent) == (0, 0, 0)
    assert change.map.sdm.plot().get_legend().get_texts()[-1].get_text() == "unknown"
    futures = xr.concat([now, now * np.nan], pd.Index(["sound", "void"], name="ssp"))
    with pytest.raises(ValueError, match="Scenario 'void' is empty"):
        _ = xsdm.range_change(now, futures, threshold=0.5).areas


def test_an_empty_layer_is_refused_when_stacked(present):
    void = present.assign(bio_12=present["bio_12"] * np.nan)
    with pytest.raises(ValueError, match="'bio_12' of scenario 'b' has no value"):
        xsdm.stack_scenarios({"a": present, "b": void.chunk(40)}, static=present)


@pytest.mark.parametrize("today", FROM_CELSIUS)
def test_a_future_in_another_scale_of_temperature_is_refused(present, presences, today):
    heat = present["bio_1"]
    now = present.drop_vars("bio_1").assign(heat=FROM_CELSIUS[today](heat))
    model = now.sdm.fit(presences, "glm", cv=None, random_state=0)
    for later, convert in FROM_CELSIUS.items():
        future = now.assign(heat=convert(heat + 4))
        actions = [
            lambda f=future, **o: xsdm.stack_scenarios({"a": f}, static=now, **o).sdm.predict(
                model
            ),
            lambda f=future, **o: f.sdm.predict(model, **o),
            lambda f=future, **o: f.chunk(40).sdm.predict(model, **o),
        ]
        for action in actions:
            if later == today:
                assert action().count() == heat.count()
            elif "°F" not in (today, later) or "°C" in (today, later):
                with pytest.raises(ValueError, match="'heat'.*other units.*check_units=False"):
                    action().compute()
                assert action(check_units=False).count() == heat.count()


def test_tenths_against_degrees_on_real_layers(bradypus):
    env, sloths = bradypus
    model = env.sdm.fit(sloths, "maxent", cv=None, random_state=0)
    degrees = env.assign(bio1=env["bio1"] / 10 + 3)
    with pytest.raises(ValueError, match="'bio1' is in other units"):
        degrees.sdm.predict(model).compute()


@pytest.mark.filterwarnings("error::xsdm.SDMWarning")
def test_real_change_and_other_climates_are_not_taken_for_other_units(bradypus):
    env, sloths = bradypus
    near = env.sdm.background_mask(sloths[:20], buffer_km=300)
    model = env.sdm.fit(sloths[:20], "glm", mask=near, cv=None, random_state=0)
    extreme = env.assign(
        bio1=env["bio1"] + 80,
        bio6=env["bio6"] - 200,
        bio12=env["bio12"] + 273,
        bio17=env["bio17"] * 0.3,
    )
    future = xsdm.stack_scenarios({"a": extreme}, static=env)
    assert future.chunk(x=20, y=20).sdm.predict(model).count() == 9766


def test_stated_units(env, model):
    for first, second in (
        ("K", "kelvin"),
        ("m", "meters"),
        ("°C", "degrees_Celsius"),
        ("mm", "kg m-2"),
    ):
        assert same_unit("a", first, second)
    assert same_unit("bio_7", "K", "degC")
    assert units_conflict("a", "metres", "ft")
    assert not units_conflict("a", "mm", "mm/year")
    kelvin = env.assign(temperature=env["temperature"].assign_attrs(units="K"))
    with pytest.raises(ValueError, match="different units: 'K' in scenario 'a', and '°C'"):
        xsdm.stack_scenarios({"a": kelvin}, static=env)
    spelt_out = env.assign(elevation=env["elevation"].assign_attrs(units="meters"))
    assert xsdm.stack_scenarios({"a": env, "b": spelt_out}).sdm.predict(model).count() > 0


@pytest.mark.parametrize("code", [-9999, -999.9, 65535, 1e20])
@pytest.mark.parametrize("name", ["rainfall", "soil"])
def test_an_undeclared_code_is_refused_at_prediction(env, model, name, code):
    spoilt = env.copy(deep=True)
    spoilt[name][50, 60] = code
    own = LogisticRegression(max_iter=5000).fit(model.training.table, model.training.y)
    for action in (
        lambda: spoilt.sdm.predict(model, clamp=True),
        lambda: spoilt.chunk(40).sdm.predict(own).compute(),
        lambda: spoilt.sdm.novelty(model),
        lambda: spoilt.sdm.richness({"a": model}),
        lambda: model.predict(cell_table(spoilt)),
    ):
        with pytest.raises(ValueError, match=f"'{name}' holds .*nodata="):
            action()


def test_a_real_depth_of_999_metres_is_data():
    depths = -np.arange(4000.0).reshape(4, 1000)
    shelf = pd.DataFrame({"depth": -np.arange(200.0)})
    model = xsdm.fit(shelf[:60], "glm", background=shelf, cv=None)
    assert raster({"depth": depths}).chunk(y=1).sdm.predict(model).count() == 4000


def test_classes_that_differ_only_in_case():
    rng = np.random.default_rng(0)
    ones = pd.DataFrame({"cover": rng.choice(["Forest", "Town"], 90, p=[0.9, 0.1])})
    zeros = pd.DataFrame({"cover": rng.choice(["Forest", "Town"], 900, p=[0.2, 0.8])})
    model = xsdm.fit(ones, "glm", background=zeros, cv=None)
    typed = model.predict(pd.DataFrame({"cover": ["Forest", "forest", "FOREST ", "Town"]}))
    assert typed[0] == typed[1] == typed[2] > typed[3]
    with pytest.raises(ValueError, match="both 'Forest' and 'forest'"):
        xsdm.fit(ones.replace("Town", "forest"), "glm", background=zeros)


def test_declared_classes_are_labelled_in_plots(env, presences, tmp_path):
    labels = {"flag_values": [5, 4, 3, 2, 1], "flag_meanings": "peat clay sandy_loam silt sand"}
    named = env.assign(soil=env["soil"].assign_attrs(labels))
    named.sdm.fit(presences, "glm", cv=2).save(tmp_path / "m.xsdm")
    (ax,) = xsdm.load(tmp_path / "m.xsdm").plot.response("soil")
    expected = ["sand", "silt", "sandy loam", "clay", "peat"]
    assert [text.get_text() for text in ax.get_xticklabels()] == expected
    assert [
        text.get_text() for text in named["soil"].sdm.plot().get_legend().get_texts()
    ] == expected


@pytest.mark.parametrize("scale", ["tenths", "K", "tenths of K"])
def test_other_units_in_another_region_are_refused(present, fitted, scale):
    elsewhere = present.assign_coords(x=present.x + 60)
    converted = elsewhere.assign(bio_1=FROM_CELSIUS[scale](elsewhere["bio_1"]))
    for action in (
        lambda: converted.sdm.predict(fitted),
        lambda: converted.chunk(40).sdm.predict(fitted).compute(),
        lambda: fitted.predict(cell_table(converted)),
    ):
        with pytest.raises(ValueError, match="'bio_1'.* in other units"):
            action()


def test_open_scenarios_takes_every_keyword_of_open_predictors():
    ours = inspect.signature(xsdm.open_scenarios).parameters
    _source, *keywords = inspect.signature(xsdm.open_predictors).parameters.values()
    assert [ours.get(keyword.name) for keyword in keywords] == keywords
