"""Models of where a species is, as against where it could be."""

import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from helpers import assert_close, cell_table, nothing_computed, points, raster
from scipy.special import expit, logit

import xsdm
from xsdm.project.assess import assess

SHAPE = 40, 60
OPTIONS = {"spatial": True, "cv": None, "random_state": 0}
GRIDS = {
    "degrees": {},
    "antimeridian": {"west": 178.5, "north": 70.0},
    "projected": {"west": 4e6, "north": 3e6, "step": 900.0, "crs": "EPSG:3035"},
    "unknown": {"crs": None},
}


def landscape(**grid):
    """Rough layers, which say nothing of where a cell lies."""
    heat, rain = np.random.default_rng(0).normal(size=(2, *SHAPE)).astype(np.float32)
    return raster({"heat": heat, "rain": rain}, **grid)


def cells_of(env):
    """The species likes heat, and has reached only the western third."""
    x, y = np.meshgrid(env["x"], env["y"])
    cells = points(x, y, env.rio.crs, **cell_table(env))
    cells["is_west"] = np.indices(SHAPE)[1].ravel() < SHAPE[1] / 3
    cells["chance"] = expit(1.5 * cells["heat"]) * cells["is_west"]
    return cells


def records_of(cells):
    return cells.sample(60, weights="chance", random_state=0)[["geometry"]]


@pytest.fixture(scope="module")
def land():
    return landscape()


@pytest.fixture(scope="module")
def cells(land):
    return cells_of(land)


@pytest.fixture(scope="module")
def spatial(land, cells):
    return land.sdm.fit(records_of(cells), ["glm", "maxent"], mask="all", **OPTIONS | {"cv": 3})


@pytest.mark.parametrize("grid", GRIDS)
def test_maps_equal_tables_on_any_grid_and_in_any_chunks(grid):
    env = landscape(**GRIDS[grid])
    cells = cells_of(env)
    model = env.sdm.fit(records_of(cells), "glm", mask="all", **OPTIONS)
    whole = env.sdm.predict(model)
    with nothing_computed():
        lazy = env.chunk({"y": 17, "x": 23}).sdm.predict(model)
    assert_close(lazy, whole, 0)
    assert_close(whole.values.ravel(), model.predict(cells), 2e-4)
    assert_close(env.isel(x=slice(7, 30)).sdm.predict(model), whole[:, 7:30], 2e-4)
    if cells.crs is not None:
        assert_close(model.predict(cells.to_crs("EPSG:3413")), model.predict(cells), 1e-5)


def test_the_shift_follows_the_distance_on_the_ground_across_the_antimeridian():
    env = landscape(**GRIDS["antimeridian"])
    cells = cells_of(env)
    records = records_of(cells)
    model = env.sdm.fit(records, "glm", mask="all", **OPTIONS)
    shift = logit(model.predict(cells)) - logit(env.sdm.predict(model.potential).values.ravel())
    ends = np.broadcast_arrays(
        *(each.to_numpy()[:, None] for each in (cells.geometry.x, cells.geometry.y)),
        *(each.to_numpy() for each in (records.geometry.x, records.geometry.y)),
    )
    metres = pyproj.Geod(ellps="WGS84").inv(*ends)[2].min(axis=1)
    in_order = shift[np.argsort(metres)]
    assert np.diff(in_order).max() < 2e-3
    assert in_order[0] > 0 > in_order[-1]


def test_the_occupied_range_leaves_out_habitat_that_was_never_reached(land, cells, spatial):
    def habitat(model):
        return land.sdm.predict(model) >= model.threshold

    occupied, potential = habitat(spatial), habitat(spatial.potential)
    assert occupied[:, 40:].sum() < 0.05 * potential[:, 40:].sum()
    assert occupied[:, :20].sum() > 0.85 * potential[:, :20].sum()


@pytest.mark.parametrize("kind", ["survey", "counts", "integrated"])
def test_a_survey_finds_the_range_and_keeps_its_level(land, cells, kind):
    rng = np.random.default_rng(0)
    truth = cells["chance"] * (3 if kind == "counts" else 1)
    found = rng.poisson(truth) if kind == "counts" else rng.binomial(1, truth)
    survey = cells[["geometry"]].assign(found=found).sample(300, random_state=0)
    options = OPTIONS | {"response": "found", "family": "poisson" if kind == "counts" else None}
    if kind == "integrated":
        model = land.sdm.fit(records_of(cells), "glm", survey=survey, mask="all", **options)
    else:
        model = land.sdm.fit(survey, "glm", **options)
    predicted = land.sdm.predict(model)
    assert predicted.name == ("abundance" if kind == "counts" else "suitability")
    at_survey = predicted.values.ravel()[survey.index]
    assert at_survey.mean() == pytest.approx(survey["found"].mean(), rel=0.05)
    errors = [
        np.abs(each.values.ravel() - truth).mean()
        for each in (predicted, land.sdm.predict(model.potential))
    ]
    assert errors[0] < 0.5 * errors[1]


def test_a_survey_without_a_spatial_pattern_gets_none(land, cells):
    found = np.random.default_rng(0).binomial(1, expit(cells["heat"]))
    survey = cells[["geometry"]].assign(found=found).sample(300, random_state=0)
    model = land.sdm.fit(survey, "glm", response="found", **OPTIONS)
    assert np.abs(model.predict(cells) - model.potential.predict(cells)).mean() < 0.02


def test_every_map_applies_the_place(land, cells, spatial):
    suitability = land.sdm.predict(spatial)
    spread = land.sdm.uncertainty(spatial)
    assert_close(spread.values.ravel(), spatial.uncertainty(cells), 1e-6)
    assert spread[:, 40:].mean() < 0.5 * land.sdm.uncertainty(spatial.potential)[:, 40:].mean()
    present = assess(land, spatial).present
    assert_close(present["suitability"], suitability, 0)
    assert_close(present["uncertainty"], spread, 0)
    assert_close(present["mess"], land.sdm.novelty(spatial)["mess"], 0)
    mixed = {"is": spatial, "could be": spatial.potential, "again": spatial}
    maps = land.sdm.predict(mixed)
    assert_close(maps.sel(model="again"), suitability, 0)
    assert_close(maps.sel(model="could be"), land.sdm.predict(spatial.potential), 0)
    assert_close(land.sdm.richness(mixed, binary=False), maps.sum("model"), 1e-6)


OTHER_WORLDS = {
    "scenarios": lambda env: xr.concat([env, env], pd.Index(["a", "b"], name="scenario")),
    "warmer": lambda env: env.assign(heat=env["heat"] + 0.1),
    "warmer, in chunks": lambda env: env.assign(heat=env["heat"] + 0.1).chunk(10),
    "warmer and finer": lambda env: finer(env.assign(heat=env["heat"] + 0.5)),
    "elsewhere": lambda env: env.assign_coords(x=env["x"] + 30),
}


def finer(env):
    layers = {name: np.kron(layer, np.ones((2, 2))) for name, layer in env.data_vars.items()}
    return raster(layers, step=0.05)


@pytest.mark.parametrize("world", OTHER_WORLDS)
def test_other_times_and_regions_are_refused(land, spatial, world):
    other = OTHER_WORLDS[world](land)
    with pytest.raises(ValueError, match=r"model\.potential"):
        other.sdm.predict(spatial).compute()
    assert other.sdm.predict(spatial.potential).notnull().all()
    assert other.sdm.novelty(spatial)["mess"].notnull().all()


def test_a_finer_grid_of_today_is_no_other_world(land, spatial):
    assert finer(land).sdm.predict(spatial).notnull().all()
    with pytest.raises(ValueError, match=r"model\.potential"):
        assess(land, spatial, future=land)


def test_a_loaded_model_of_a_table_still_knows_its_world(land, cells, tmp_path):
    sites = cells[["heat", "rain", "geometry"]]
    records = sites.loc[records_of(cells).index]
    model = xsdm.fit(records, "glm", background=sites[::3], **OPTIONS | {"cv": 2})
    model.save(tmp_path / "spatial.xsdm")
    loaded = xsdm.load(tmp_path / "spatial.xsdm")
    assert_close(land.sdm.predict(loaded).values.ravel(), model.predict(cells), 1e-6)
    with pytest.raises(ValueError, match="other values"):
        land.assign(heat=land["heat"] + 0.5).sdm.predict(loaded)


def test_a_table_needs_coordinates_in_the_region(cells, spatial):
    with pytest.raises(ValueError, match="where each row lies"):
        spatial.predict(pd.DataFrame(cells[["heat", "rain"]]))
    with pytest.raises(ValueError, match="outside that region"):
        spatial.predict(cells.set_geometry(cells.geometry.to_crs(3857).translate(5e6)))
    table = pd.DataFrame({"heat": 0.0, "rain": 0.0, "lon": [11, np.nan], "lat": 48})
    assert np.isnan(spatial.predict(table)).tolist() == [False, True]


def test_richness_is_expected_for_surveys_and_refused_for_counts(land, cells):
    rng = np.random.default_rng(0)
    chances = {"a": expit(cells["heat"]), "b": expit(cells["rain"] - 1)}
    found = {name: rng.binomial(1, chance) for name, chance in chances.items()}
    survey = cells[["geometry"]].assign(**found)[::4]
    models = land.sdm.fit_species(survey, "glm", response=["a", "b"], cv=None)
    assert_close(land.sdm.richness(models), land.sdm.predict(models).sum("species"), 1e-6)
    assert set(np.unique(land.sdm.richness(models, binary=True))) == {0, 1, 2}
    counted = land.sdm.fit(survey[["a", "geometry"]], "glm", response="a", family="poisson", cv=2)
    assert "xsdm_threshold" not in land.sdm.predict(counted).attrs
    with pytest.raises(ValueError, match="give abundance"):
        land.sdm.richness({"a": counted}, binary=False)
    with pytest.raises(ValueError, match="one map cannot hold"):
        land.sdm.predict({"a": counted, "b": models["b"]})
