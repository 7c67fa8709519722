"""Zones, dispersal, agreement and confidential records, in the report and in a run's files."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import assert_close
from matplotlib.figure import Figure

import xsdm
from xsdm.cli.outputs import save_model_results

NONE_DROPPED = pd.DataFrame({"reason": []})


@pytest.fixture(scope="module")
def glm(land, dweller):
    return land.sdm.fit(dweller.presences(80, random_state=1), "glm", cv=2, random_state=0)


@pytest.fixture(scope="module")
def future(land):
    scenarios = {f"by {k}": land[["temperature"]] + k for k in (1, 2, 4)}
    return xsdm.stack_scenarios(scenarios, static=land)


@pytest.fixture(scope="module")
def parks(land):
    """They follow the edges of cells, and overlap."""
    edges = np.linspace(10, 20, 44)
    shapes = [shapely.box(edges[0], 40, edges[25], 52), shapely.box(edges[20], 40, edges[30], 52)]
    return gpd.GeoDataFrame({"name": ["<West>", "Middle"]}, geometry=shapes, crs=4326)


def habitat(layers, model):
    return layers.sdm.predict(model) >= model.threshold


def km2(cells, columns=slice(None)):
    return cells.isel(x=columns).sdm.area()


def test_the_report_measures_zones_now_and_later(land, future, glm, parks, report):
    page = report(glm, env=land.chunk(25), future=future, zones=parks, by="name", dispersal="none")
    now = habitat(land, glm)
    kept = now & habitat(future, glm).sel(scenario="by 4", drop=True)
    for row, cells in ("Present", now), ("by 4", kept):
        whole, inside = km2(cells), km2(cells, slice(30))
        found = page.numbers(f"{row} | # | # | #% |")
        assert found == pytest.approx([whole, inside, 100 * inside / whole], rel=0.006)
    _, _, amount, _, _, net = page.numbers("Middle | # | # | # | #% | #% | #%")
    middle = slice(20, 30)
    assert amount == pytest.approx(km2(now, middle), rel=0.006)
    assert net == round(100 * (km2(kept, middle) / km2(now, middle) - 1))
    assert "<West> |" in page.text
    assert "if the species cannot reach new habitat" in page.text


def test_agreement_counts_the_scenarios(land, future, glm, report):
    ax = report(glm, future=future).figure("3 scenarios agree").axes[0]
    names = np.array([text.get_text() for text in ax.get_legend().get_texts()])
    drawn = ax.images[0].get_array()
    now = habitat(land, glm).values
    changes = (habitat(future, glm).values != now).sum(axis=0)
    lost = np.array(["stable", "loss in some", "loss in most", "loss in all"])[changes]
    gained = np.array(["unsuitable", "gain in some", "gain in most", "gain in all"])[changes]
    expected = np.where(now, lost, gained)[~drawn.mask]
    np.testing.assert_array_equal(names[drawn.compressed().astype(int)], expected)
    assert len(set(expected)) == 8


def test_options_that_would_be_ignored_are_refused(glm, report):
    with pytest.raises(ValueError, match="there is no future"):
        report(glm, dispersal=10)
    with pytest.raises(ValueError, match="Pass zones="):
        report(glm, by="name")


def test_a_run_writes_the_zones_of_counts(land, future, dweller, parks, tmp_path, undrawn):
    sites = dweller.survey(200, random_state=1)[["observed", "geometry"]]
    model = land.sdm.fit(sites, "glm", response="observed", family="poisson", cv=2, random_state=0)
    save_model_results(
        model, land, future, tmp_path, title="", dropped=NONE_DROPPED, zones=parks, by="name"
    )
    cells = [km2(land["rainfall"].fillna(0).where(land.y == y).notnull()) / 43 for y in land.y]
    now, later = (
        np.nansum(each.sdm.predict(model).values * np.array(cells)[:, None], axis=-2)
        for each in (land, future)
    )
    middle = pd.read_csv(tmp_path / "zones.csv").query("zone == 'Middle'")
    assert_close(middle["total"], np.full(3, now[20:30].sum()))
    assert_close(middle["future"], later[:, 20:30].sum(axis=1))
    held = pd.read_csv(tmp_path / "protected.csv")
    assert_close(held["future_percent"], 100 * later[:, :30].sum(axis=1) / later.sum(axis=1))


def test_a_confidential_run_shows_no_place(tmp_path, undrawn):
    env = xsdm.datasets.virtual_landscape((60, 80), bounds=(0, 20, 60, 60), sea=0)
    env = env[["temperature", "rainfall"]].compute()
    rng = np.random.default_rng(0)
    records = pd.DataFrame({"lon": rng.normal(40, 1, 60), "lat": rng.normal(30, 1, 60)})
    model = env.sdm.fit(records, "glm", spatial=True, cv=2, random_state=0)
    assert model.study_area.radius_km
    save_model_results(model, env, None, tmp_path, title="", dropped=NONE_DROPPED, records=False)
    axes = [np.ravel(draw(Figure()))[0] for _, draw in undrawn]
    drawn = [ax for ax in axes if ax.get_xlabel() == "Longitude (°)"]
    assert len(drawn) == 4
    for ax in drawn:
        assert np.ptp(ax.get_xlim()) > 55
        assert not [each for each in ax.collections if not getattr(each, "filled", False)]
    assert not (tmp_path / "study_area.tif").exists()
    assert "distance" not in xsdm.open_predictors(tmp_path / "novelty.tif")
    (written,) = xsdm.open_predictors(tmp_path / "suitability.tif").values()
    assert_close(written, env.sdm.predict(model.potential))
