import dask.array as da
import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from helpers import (
    as_raster,
    assert_close,
    cell_table,
    coordinates,
    nothing_computed,
    raster,
    reference,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression

import xsdm


def test_a_map_is_lazy_georeferenced_and_equal_to_the_table(env, each_model):
    with nothing_computed():
        lazy = env.chunk(50).sdm.predict(each_model)
    assert (lazy.dtype, lazy.rio.crs, lazy.rio.transform()) == (
        np.float32,
        env.rio.crs,
        env.rio.transform(),
    )
    assert 0 <= lazy.min() < lazy.max() <= 1
    np.testing.assert_array_equal(lazy.values.ravel(), each_model.predict(cell_table(env)))


@given(
    st.integers(9, 110),
    st.integers(9, 110),
    st.booleans(),
    st.booleans(),
    st.booleans(),
    st.sampled_from([0, -360, 360]),
)
def test_layout_changes_no_result(
    env, model, presences, rows, columns, flip_y, flip_x, transpose, turn
):
    other = env.isel(y=slice(None, None, 1 - 2 * flip_y), x=slice(None, None, 1 - 2 * flip_x))
    other = other.assign_coords(x=other.x + turn).chunk(y=rows, x=columns)
    other["rainfall"] = other["rainfall"].chunk(y=columns, x=rows)
    other = (other.transpose("x", "y") if transpose else other).rename(x="lon", y="lat")
    assert_close(
        other.sdm.predict(model).sortby("lon").sortby("lat", ascending=False),
        env.sdm.predict(model),
        0,
    )
    assert_close(other.sdm.sample(presences)["rainfall"], env.sdm.sample(presences)["rainfall"], 0)
    drawn = [coordinates(each.sdm.sample_background(40, random_state=3)) for each in (other, env)]
    assert_close(drawn[0] - [turn, 0], drawn[1])


@pytest.mark.parametrize(
    "estimator", [RandomForestClassifier(5), HistGradientBoostingClassifier(max_iter=5)]
)
def test_a_users_own_estimator_is_matched_by_name(env, model, estimator):
    table, y, cells = model.training.table.iloc[:, ::-1], model.training.y, cell_table(env).dropna()
    expected = estimator.fit(table, y).predict_proba(cells[table.columns].astype(float))[:, 1]
    assert_close(env.chunk(60).sdm.predict(estimator).values.ravel()[cells.index], expected, 1e-6)
    estimator.fit(table.to_numpy(), y)
    with pytest.raises(ValueError, match=r"predictors=\["):
        env.sdm.predict(estimator)
    expected = estimator.predict_proba(cells[table.columns].to_numpy(float))[:, 1]
    assert_close(
        env.sdm.predict(estimator, predictors=list(table)).values.ravel()[cells.index],
        expected,
        1e-6,
    )
    with pytest.raises(ValueError, match="classifier of two classes"):
        env.sdm.predict(LinearRegression().fit(table, y))


def test_many_models_share_one_read_of_each_chunk(env, model, presences, background):
    reads = []
    lazy = env.chunk(60)
    lazy["rainfall"].data = lazy["rainfall"].data.map_blocks(
        lambda b: reads.append(1) or b, meta=np.empty((0, 0), "f4")
    )
    other = env[["temperature"]].sdm.fit(presences, "gam", background=background, cv=None)
    maps = lazy.sdm.predict({f"m{k}": other if k % 7 == 3 else model for k in range(40)})
    assert max(maps.chunksizes["model"]) == 16
    maps = maps.compute()
    assert len(reads) == 4
    assert_close(
        maps.sel(model=["m38", "m39"]), [env.sdm.predict(other), env.sdm.predict(model)], 0
    )


def test_the_graph_grows_with_the_chunks_alone(model):
    def tasks(shape):
        blank = raster({"a": np.ones((2, 2))}).reindex(
            y=np.arange(shape[0]) / -1e3, x=np.arange(shape[1]) / 1e3
        )
        layers = {
            name: (("y", "x"), da.full(shape, k, chunks=100))
            for k, name in enumerate(model.predictors)
        }
        return len(blank.assign(layers).sdm.predict(model).data.dask)

    assert tasks((400, 500)) - 1 == 20 * (tasks((100, 100)) - 1)


def test_chunks_without_a_valid_cell_never_reach_the_model(env, model, monkeypatch):
    estimator = HistGradientBoostingClassifier(max_iter=2).fit(
        model.training.table, model.training.y
    )
    monkeypatch.setattr(
        type(estimator), "predict_proba", lambda *args: pytest.fail("It was asked.")
    )
    assert env.isel(x=slice(5)).chunk(20).sdm.predict(estimator).count() == 0


def test_scenarios_broadcast_over_static_layers(env, model):
    climates = {
        (gcm, k): env[["temperature"]] + k * rate
        for gcm, rate in (("mild", 1), ("hot", 2))
        for k in (0, 1, 2)
    }
    with nothing_computed():
        maps = xsdm.stack_scenarios(climates, dims=["gcm", "period"], static=env).sdm.predict(
            {"a": model}
        )
    assert maps.dims == ("model", "gcm", "period", "y", "x")
    expected = env.assign(temperature=env["temperature"] + 4).sdm.predict(model)
    assert_close(maps.sel(model="a", gcm="hot", period=2), expected, 0)
    warming = xr.DataArray([0, 4], {"degrees": [0, 4]}).astype("f4")
    assert_close(
        env.assign(temperature=env["temperature"] + warming).sdm.predict(model).sel(degrees=4),
        expected,
        0,
    )


def test_clamping_holds_predictors_in_their_training_range(env, presences, background):
    model = env.sdm.fit(presences, "glm", background=background, cv=None)
    hot, table = env.assign(temperature=env["temperature"] + 6), model.training.table
    held = hot.assign(
        {name: hot[name].clip(table[name].min(), table[name].max()) for name in table}
    )
    assert_close(hot.sdm.predict(model, clamp=True), held.sdm.predict(model), 1e-6)


def test_richness_counts_species_at_their_own_thresholds(env):
    records, _ = xsdm.datasets.virtual_community(env, 4, 40)
    fitted = env.sdm.fit_species(records, "maxent", by="species", random_state=0)
    maps, cuts = (
        env.sdm.predict(fitted),
        xr.DataArray([m.threshold for m in fitted.values()], {"species": list(fitted)}),
    )
    assert_close(
        env.chunk(60).sdm.richness(fitted), maps.sdm.binary(cuts[::-1]).sum("species", skipna=False)
    )
    assert_close(env.sdm.richness(fitted, binary=False), maps.sum("species", skipna=False), 1e-6)
    assert_close(
        maps.sdm.area(threshold=cuts),
        [maps.sel(species=s).sdm.area(threshold=m.threshold) for s, m in fitted.items()],
    )


def test_novelty_equals_dismo():
    presences, query = reference("envelope_train.csv"), reference("envelope_query.csv").dropna()
    found = (
        as_raster(query[presences.columns]).sdm.novelty(xsdm.fit(presences, "bioclim")).isel(y=0)
    )
    assert_close(found["mess"], query["mess"], 1e-6)
    each = query.filter(like="mess_").to_numpy()
    assert_close(each[np.arange(len(each)), found["limiting"].astype(int)], query["mess"])
    spread = presences.std(ddof=0)
    assert_close(
        found["distance"],
        cdist(query[presences.columns] / spread, presences / spread).min(axis=1),
        1e-6,
    )


def test_areas_by_class_and_by_threshold():
    values = np.array([[0, 0.2, 0.2, 0.7], [0.7, 0.7, 1, np.nan]], "f4")
    layer = raster({"a": values}, west=4e6, north=3e6, step=2000, crs=3035)["a"]
    table = layer.chunk(3).sdm.area()
    assert_close(table["hectares"], [400, 800, 0, 1200, 400], 1e-6)
    assert_close(table["percent"], np.array([1, 2, 0, 3, 1]) * 100 / 7, 1e-6)
    assert_close(layer.sdm.area(bins=[0.1, 0.7, 0.9])["km2"], [8, 12], 1e-6)
    assert_close(layer.sdm.area(threshold=0.7), 16, 1e-6)
    both = xr.concat([layer, layer / 2], pd.Index(["now", "then"], name="period"))
    assert_close(both.sdm.area(threshold=0.5).sel(period="then"), 4, 1e-6)
    assert_close(both.sdm.area(bins=2).loc["then", "km2"], [24, 4], 1e-6)


@pytest.mark.parametrize("dispersal", ["none", "unlimited", 700])
def test_range_change(dispersal):
    rng = np.random.default_rng(0)
    now, later = rng.random((20, 120)) ** 40, rng.random((2, 20, 120))
    now[3, 4] = np.nan
    maps = raster({"now": now, "a": later[0], "b": later[1]}, west=-180, north=70, step=3)
    with nothing_computed():
        change = xsdm.range_change(
            maps["now"],
            maps[["a", "b"]].to_dataarray("ssp").chunk(7),
            threshold=0.5,
            dispersal=dispersal,
        )
    lon, lat = np.meshgrid(maps.x, maps.y)
    geod, is_now, is_later = pyproj.Geod(ellps="WGS84"), now >= 0.5, later >= 0.5
    km = np.min(
        [
            geod.inv(lon, lat, lon * 0 + x, lat * 0 + y)[2] / 1000
            for x, y in zip(lon[is_now], lat[is_now], strict=True)
        ],
        axis=0,
    )
    reached = km <= {"none": 0, "unlimited": np.inf}.get(dispersal, dispersal)
    expected = np.select(
        [np.isnan(now), is_now & is_later, is_now, is_later & reached], [np.nan, 2, 1, 3]
    )
    assert_close(change.map, expected)
    assert_close(change.areas["gain"], (change.map == 3).sdm.area())
    assert_close(change.areas.loc["b", "current"], maps["now"].sdm.area(threshold=0.5))


def test_variance_shares_of_a_known_design():
    gcm, ssp = xr.DataArray([-1, 1], dims="gcm"), xr.DataArray([-1, 1], dims="ssp")
    maps = raster({"a": [[1, 0], [np.nan, 2]]})["a"].chunk(1) * (3 * gcm + 2 * ssp + gcm * ssp)
    with nothing_computed():
        shares = maps.sdm.variance_shares()
    assert_close(shares.to_dataarray()[:, 0, 0], [9 / 14, 4 / 14, 1 / 14, 14])
    assert_close(shares["gcm"], [[9 / 14, 0], [np.nan, 9 / 14]])
    assert shares.rio.crs == "EPSG:4326"


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["ash", "yew"], "no threshold for the map's species 'elm', only for 'ash', 'yew'"),
        (["ash", "elm", "elm"], "several thresholds for the species 'elm'"),
        (None, "3 thresholds along 'species', where the map has 2"),
    ],
)
def test_thresholds_must_match_the_labels(env, labels, message):
    maps = xr.full_like(env["rainfall"][:4, :4], 0.5).expand_dims(species=["ash", "elm"])
    cuts = xr.DataArray(np.full(len(labels or "abc"), 0.4), labels and [labels], ["species"])
    with pytest.raises(ValueError, match=message):
        maps.sdm.binary(cuts)


def test_a_map_of_thresholds_must_lie_on_the_grid(env):
    layer = xr.full_like(env["rainfall"][:2, :2], 0.5).compute()
    cuts = layer.copy(data=[[0.4, 0.6], [0.6, 0.6]])
    rounded = cuts.assign_coords(x=cuts["x"] + 1e-9)
    assert_close(layer.sdm.binary(rounded), [[1, 0], [0, 0]])
    with pytest.raises(ValueError, match="threshold is on a different grid"):
        layer.sdm.binary(cuts.assign_coords(x=cuts["x"] + 1))
