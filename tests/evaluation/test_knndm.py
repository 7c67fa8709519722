import numpy as np
import pandas as pd
import pytest
from helpers import coordinates, peak_bytes, points, reference
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance
from sklearn.metrics.pairwise import haversine_distances

from xsdm.evaluation.knndm import KNNDM

CELLS = reference("knndm_prediction_points.csv")


def design(name):
    sites = reference("knndm_points.csv").query("design == @name")
    if name == "lonlat":
        return sites.rename(columns={"x": "lon", "y": "lat"})[["lon", "lat"]], CELLS[["lon", "lat"]]
    return sites[["x", "y"]], CELLS[["x", "y"]]


def distances(first, second):
    if "lon" not in first:
        return cdist(first, second)
    return 6_371_010 * haversine_distances(
        *(np.radians(t[["lat", "lon"]]) for t in (first, second))
    )


def mismatch(sites, cells, labels):
    between = np.where(labels[:, None] != labels, distances(sites, sites), np.inf)
    return wasserstein_distance(between.min(axis=1), distances(cells, sites).min(axis=1))


def clumps(count, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0, 1000, (40, 2))
    return centres[rng.integers(40, size=count)] + rng.normal(0, 8, (count, 2))


@pytest.mark.parametrize("name", ["clustered", "corner", "lonlat"])
def test_the_match_is_at_least_as_good_as_casts(name):
    sites, cells = design(name)
    labels, stated = KNNDM(domain=cells).layout(sites, None)
    found = mismatch(sites, cells, labels)
    assert found <= reference("knndm.json")[name]["W_knndm"] * (1 + 1e-9)
    assert stated * (1000 if name == "lonlat" else 1) == pytest.approx(found, rel=0.02)
    assert set(labels) == set(range(5))
    assert np.bincount(labels).max() <= 50


@pytest.mark.parametrize("name", ["regular", "random"])
def test_even_sites_get_equal_random_folds(name):
    sites, cells = design(name)
    first, second = (KNNDM(domain=cells, random_state=k).labels(sites, None) for k in (0, 1))
    assert np.bincount(first).tolist() == [20] * 5
    assert (first != second).mean() > 0.5


def test_background_is_the_domain_and_joins_the_nearest_presence():
    sites, cells = design("clustered")
    y = np.r_[np.ones(len(sites)), np.zeros(len(cells))]
    labels = KNNDM().labels(pd.concat([sites, cells]), y)
    own = labels[: len(sites)]
    assert mismatch(sites, cells, own) <= reference("knndm.json")["clustered"]["W_knndm"] + 1e-6
    assert (labels[len(sites) :] == own[cdist(cells, sites).argmin(axis=1)]).all()


def test_every_fold_of_a_survey_holds_both_classes():
    sites, cells = design("clustered")
    y = np.arange(len(sites)) % 12 == 0
    for splitter in KNNDM(domain=cells), KNNDM(zeros="absences"):
        assert (pd.crosstab(splitter.labels(sites, y), y) > 0).all(axis=None)


def test_a_survey_without_a_domain_is_matched_to_its_hull():
    sites = pd.DataFrame(clumps(400), columns=["x", "y"])
    cells = pd.DataFrame(np.random.default_rng(0).uniform(100, 900, (500, 2)), columns=["x", "y"])
    labels = KNNDM(zeros="absences").labels(sites, np.arange(400) % 2)
    assert mismatch(sites, cells, labels) < mismatch(sites, cells, np.arange(400) % 5) / 3


def test_a_mask_is_a_domain(env):
    west = env["elevation"].notnull() & (env["x"] < 12)
    records = env.sdm.sample_background(60, mask=west, random_state=0)
    near = KNNDM(domain=west).layout(records, None)[1]
    far = KNNDM(domain=env).layout(records, None)[1]
    assert near < 10 < 100 < far


def test_the_antimeridian_changes_nothing():
    lon, lat = (clumps(200) / 100).T
    cells = np.random.default_rng(0).uniform(0, 10, (300, 2))

    def mismatch_at(east):
        domain = points((cells[:, 0] + east + 180) % 360 - 180, cells[:, 1])
        return KNNDM(domain=domain).layout(points((lon + east + 180) % 360 - 180, lat), None)[1]

    assert mismatch_at(175) == pytest.approx(mismatch_at(0), rel=0.3)


def test_many_sites_are_matched_in_bounded_memory():
    sites = clumps(30_000)
    cells = np.random.default_rng(1).uniform(0, 1000, (1000, 2))
    found = []
    assert peak_bytes(lambda: found.extend(KNNDM(domain=cells).layout(None, None, sites))) < 80e6
    assert found[1] < cdist(cells, sites[:2000]).min(axis=1).mean() / 4


def test_sites_at_a_few_spots_or_on_a_line_still_get_folds():
    for sites in np.repeat([[0, 0], [5, 5.0]], 10, axis=0), np.arange(40.0).reshape(20, 2):
        assert set(KNNDM().labels(None, None, sites)) == set(range(5))


def test_fit_takes_it(env, presences, background):
    model = env.sdm.fit(presences, "glm", background=background, cv=KNNDM(4), random_state=0)
    assert model.held_out["fold"].nunique() == 4
    assert model.validation.description.startswith("KNNDM(n_splits=4)")


def test_refusals(presences):
    with pytest.raises(ValueError, match="only 3. Use fewer folds"):
        KNNDM().labels(presences, np.arange(len(presences)) < 3)
    with pytest.raises(ValueError, match="n_splits must be"):
        KNNDM(1).labels(presences, None)
    with pytest.raises(ValueError, match="domain is empty"):
        KNNDM(domain=np.empty((0, 2))).labels(None, None, coordinates(presences))
