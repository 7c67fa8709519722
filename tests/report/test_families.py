"""The report and the plots follow the kind of data: counts, surveys, both sources, and place."""

import numpy as np
import pytest
from helpers import assert_close
from pyproj import Geod

pytestmark = pytest.mark.filterwarnings("ignore::xsdm.SDMWarning")
QUICK = {"cv": 2, "random_state": 0}


@pytest.fixture(scope="module")
def survey(dweller):
    return dweller.survey(200, random_state=1)[["observed", "geometry"]]


@pytest.fixture(scope="module")
def records(dweller):
    return dweller.presences(80, random_state=1)


@pytest.fixture(scope="module")
def counts(land, survey):
    rng = np.random.default_rng(0)
    hours = rng.uniform(1, 4, len(survey))
    sites = survey[["geometry"]].assign(n=rng.poisson(5 * hours * survey["observed"]), hours=hours)
    return land.sdm.fit(sites, "glm", response="n", family="poisson", effort="hours", **QUICK)


@pytest.fixture(scope="module")
def spatial(land, records):
    return land.sdm.fit(records[records.geometry.y > 46], "glm", spatial=True, mask="all", **QUICK)


def total(layer):
    """Of value times km², with areas from pyproj."""
    dx, dy = float(layer.x[1] - layer.x[0]), float(layer.y[0] - layer.y[1])
    corners = [([0, dx, dx, 0], np.array([-1, -1, 1, 1]) * dy / 2 + y) for y in layer.y.values]
    km2 = [Geod(ellps="WGS84").polygon_area_perimeter(*each)[0] / 1e6 for each in corners]
    return float(np.nansum(layer.squeeze().values * np.array(km2)[:, None]))


def marked(ax):
    return [len(each.get_offsets()) for each in ax.collections]


def test_counts_are_reported_as_totals(land, counts, report):
    later = land.assign(temperature=(land["temperature"] + 1).where(land.x < 18))
    page = report(counts, future=later)
    before, after = land.sdm.predict(counts), later.sdm.predict(counts)
    expected = [total(before), total(after), total(before.where(land.x >= 18))]
    *found, net = page.numbers("Future | # | # | # | #%")
    assert found == pytest.approx(expected, rel=0.006)
    assert net == pytest.approx(100 * total(after - before) / total(before), abs=0.51)
    assert page.numbers("expected total is about #") == pytest.approx(expected[:1], rel=0.006)
    assert f"Rank correlation | {counts.scores['spearman']:.2f}" in page.text
    assert "Counts, with 'hours' as the effort" in page.text
    for word in "AUC", "uitab", "threshold is":
        assert word not in page.text
    change = page.figure("Change in abundance").axes[0].images[0]
    assert_close(change.get_array().filled(np.nan), after - before)
    assert change.norm.vmin == -change.norm.vmax


def test_a_map_of_counts_has_their_scale_and_their_sites(land, counts):
    ax = counts.plot.map()
    low, high = ax.images[0].get_clim()
    assert low == 0
    assert 1 < high <= land.sdm.predict(counts).max()
    assert marked(ax) == [counts.training.y.sum(), (~counts.training.y).sum()]
    assert ax.images[0].colorbar.ax.get_ylabel() == "Count per unit of hours"


def test_counts_are_checked_against_what_their_effort_should_give(counts):
    rows = counts.held_out
    expected, observed = counts.plot.observed().collections[0].get_offsets().T
    assert_close(expected, rows["predicted"] * counts.training.effort[rows["row"]])
    assert_close(observed, counts.training.response[rows["row"]])
    best = rows.nlargest(20, "predicted")
    rates = counts.plot.calibration().lines[1].get_ydata()
    assert rates[-1] == pytest.approx(best["observed"].sum() / best["effort"].sum())
    assert counts.plot.importance().get_xlabel() == "Loss of deviance explained when shuffled"
    assert counts.plot.importance(metric="mae").get_xlabel().startswith("Rise in mean absolute")


def test_plots_of_the_wrong_family_are_refused(land, counts, model):
    for plot in counts.plot.roc, counts.plot.tss:
        with pytest.raises(ValueError, match=r"counts has no threshold.*plot\.observed"):
            plot()
    with pytest.raises(ValueError, match="dispersal"):
        counts.plot.range_change(land, dispersal="none")
    with pytest.raises(ValueError, match="Only a model of counts"):
        model.plot.observed()


def test_a_community_member_shows_its_absences_and_its_calibration(land, survey, report):
    wide = survey[["geometry"]].assign(a=survey["observed"], b=1 - survey["observed"])
    model = land.sdm.fit_species(wide, response=["a", "b"], **QUICK)["a"]
    page = report(model)
    assert marked(page.figure("Probability of presence.").axes[0])[:2] == [
        wide["a"].sum(),
        wide["b"].sum(),
    ]
    for expected in "Brier score", "borrows strength", "held out for all species at once":
        assert expected in page.text
    assert "no true absences" not in page.text
    ax = model.plot.calibration()
    for (x, share), bar in zip(
        ax.lines[1].get_xydata(), ax.collections[0].get_segments(), strict=True
    ):
        assert bar[0, 0] == x
        assert bar[0, 1] - 1e-3 <= share <= bar[1, 1] + 1e-3


def test_an_integrated_model_tells_its_sources_apart(land, records, survey, report):
    layers = land.assign(roads=land["rainfall"].copy(data=np.indices((41, 43))[1] * 1.0))
    model = layers.sdm.fit(
        records, "glm", survey=survey, response="observed", bias=["roads"], **QUICK
    )
    page = report(model)
    seen = survey["observed"].sum()
    assert marked(model.plot.map()) == [seen, 200 - seen, 80]
    assert page.numbers("# presences and # absences in the survey") == [seen, 200 - seen]
    slope = model.tables["coefficients"].loc["roads"]
    assert page.numbers("roads | # | #") == pytest.approx(list(slope), rel=0.05)
    for expected in (
        "Used: survey absences",
        "Left out when fitting | Nothing",
        "Only survey sites are scored",
        "Fithian",
        "Terms in roads apply to the records alone",
    ):
        assert expected in page.text


def test_the_future_of_a_spatial_model_is_that_of_its_potential(land, warmer, spatial, report):
    page = report(spatial, future=warmer)
    occupied = total(land.sdm.predict(spatial) >= spatial.threshold)
    before, after = (
        each.sdm.predict(spatial.potential) >= spatial.potential.threshold
        for each in (land, warmer)
    )
    assert abs(occupied / total(before) - 1) > 0.05
    km2, _ = page.numbers("About # km², #% of the mapped area, is within the occupied range")
    assert km2 == pytest.approx(occupied, rel=0.006)
    expected = [total(before & ~after), total(before & after), total(~before & after)]
    assert page.numbers("warm | # | # | #") == pytest.approx(expected, rel=0.002)
    assert "without the model's term for place" in page.text
    assert "Modelled by a term for place" in page.text


@pytest.mark.parametrize("is_secret", [False, True])
def test_place_is_set_aside_elsewhere_and_for_secret_records(land, spatial, report, is_secret):
    layers = land if is_secret else land.assign_coords(x=land.x + 30)
    page = report(spatial, env=layers, records=not is_secret)
    assert "term for place is set aside" in page.text
    assert f"AUC | {spatial.potential.scores['auc']:.2f}" in page.text
    for ax in page.figure("from 0 (low)").axes[0], spatial.plot.map(layers, records=not is_secret):
        assert_close(ax.images[0].get_array().filled(np.nan), land.sdm.predict(spatial.potential))
        assert ax.images[0].colorbar.ax.get_ylabel() == "Potential suitability"
