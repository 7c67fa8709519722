"""Every model of counts, against independent fits and a known abundance."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from helpers import as_raster
from scipy import optimize, stats
from sklearn.base import clone
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import xsdm
from xsdm.evaluation.counts import evaluate_counts
from xsdm.models import BRT, GAM, GLM, RandomForest
from xsdm.models.lowering.trees import grown_forest
from xsdm.models.solvers.counts import Counts
from xsdm.models.solvers.forest import Ranked, grow_trees
from xsdm.scorers.link_scale import link_scale
from xsdm.scorers.tiles import score_rows

pytestmark = pytest.mark.filterwarnings("ignore:The sites lack distinct coordinates")

LAYERS = ["warmth", "rain", "noise"]
MODELS = {
    "glm": GLM(),
    "gam": GAM(),
    "brt": BRT(n_folds=2, learning_rate=0.1, max_trees=300),
    "rf": RandomForest(n_trees=50),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def truth(table):
    return np.exp(0.5 + 0.6 * table["warmth"] - 0.5 * table["rain"] ** 2).to_numpy()


def survey(size=500, noise="poisson", seed=0):
    """People search some twenty times longer at the warm end than at the cold one."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(-1.5, 1.5, (size, 3)), columns=LAYERS)
    hours = np.exp(table["warmth"] + rng.normal(0, 0.4, size))
    clumps = {
        "poisson": 1,
        "clumped": rng.gamma(1, 1, size),
        "extra zeros": 2 * rng.integers(2, size=size),
    }
    return table.assign(hours=hours, count=rng.poisson(truth(table) * hours * clumps[noise]))


SITES = survey()
NEW = survey(2000, seed=1)[LAYERS]
RATES = SITES["count"] / SITES["hours"]


def fit(model, sites=SITES, **options):
    defaults = {"response": "count", "family": "poisson", "effort": "hours", "cv": None}
    return xsdm.fit(sites, model, random_state=0, **defaults | options)


def test_the_glm_equals_poisson_regression_with_weights_and_classes():
    rng = np.random.default_rng(0)
    sites = SITES.assign(
        soil=rng.choice(["clay", "loam", "sand"], 500), trust=rng.uniform(1, 3, 500)
    )
    squares = (sites[LAYERS] ** 2).add_suffix("²")
    design = pd.get_dummies(sites[[*LAYERS, "soil"]], drop_first=True).join(squares)
    peer = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-10)
    peer.fit(design, RATES, sample_weight=sites["hours"] * sites["trust"])
    model = fit("glm", sites, weights="trust")
    np.testing.assert_allclose(model.predict(sites), peer.predict(design), rtol=1e-6)
    np.testing.assert_allclose(model.estimators[0].predict(sites), peer.predict(design), rtol=1e-6)
    with pytest.raises(ValueError, match="no probabilities"):
        model.estimators[0].predict_proba(sites)


def test_the_dispersion_and_derivatives_are_those_of_the_negative_binomial():
    sites = survey(noise="clumped")
    y, hours, link = sites["count"].to_numpy(), sites["hours"].to_numpy(), np.log(truth(sites))

    def losses(size, shift=0.0):
        return -stats.nbinom.logpmf(y, size, size / (size + hours * np.exp(link + shift)))

    found = Counts(y, np.ones(len(y)), hours).rescaled(link)
    size = 1 / found.dispersion
    best = optimize.minimize_scalar(lambda size: losses(size).sum(), bounds=(0.1, 10))
    assert size == pytest.approx(best.x, rel=0.02)
    below, at, above = (losses(size, shift) for shift in (-1e-3, 0, 1e-3))
    score, curvature = found.derivatives(link)
    np.testing.assert_allclose(score, (below - above) / 2e-3, atol=1e-5)
    np.testing.assert_allclose(curvature, (below + above - 2 * at) / 1e-6, atol=1e-4)


def test_a_tree_of_counts_equals_scikit_learns_of_rates_weighted_by_effort():
    X = SITES[LAYERS].to_numpy()
    count, hours = SITES["count"].to_numpy(), SITES["hours"].to_numpy()
    sample = np.random.default_rng(0).integers(500, size=(1, 500))
    tree = grow_trees(Ranked.of(X), count, sample, np.zeros(1, np.uint64), 3, 20, hours)
    rows, repeats = np.unique(sample, return_counts=True)
    peer = DecisionTreeRegressor(min_samples_leaf=20)
    peer.fit(X[rows], RATES[rows], repeats * hours[rows])
    np.testing.assert_allclose(score_rows(grown_forest(tree), X)[:, 0], peer.predict(X), rtol=1e-6)


@pytest.mark.parametrize("noise", ["poisson", "clumped", "extra zeros"])
@every_model
def test_abundance_is_recovered_where_effort_is_low_and_where_it_is_high(model, noise):
    predicted = fit(model, survey(4000, noise)).predict(NEW)
    for half in NEW["warmth"] < 0, NEW["warmth"] > 0:
        assert predicted[half].sum() / truth(NEW)[half].sum() == pytest.approx(1, abs=0.12)
    assert evaluate_counts(truth(NEW), predicted)["deviance_explained"] > 0.85


def test_clumps_are_not_mistaken_for_habitat():
    rng = np.random.default_rng(0)
    clumps = SITES.assign(count=rng.poisson(20 * SITES["hours"] * rng.gamma(0.5, 2, 500)))
    assert fit("gam", clumps).estimators[0].edf_.sum() < 6
    leaves = [fit(MODELS["rf"], sites).estimators[0].min_leaf_ for sites in (SITES, clumps)]
    assert leaves[0] < leaves[1]


@every_model
def test_the_unit_of_effort_only_scales_the_map(model):
    tiny_unit = SITES.assign(hours=SITES["hours"] * 2.0**50)
    scaled = fit(model, tiny_unit).predict(NEW) * 2.0**50
    np.testing.assert_allclose(scaled, fit(model).predict(NEW), rtol=1e-4)


@pytest.mark.parametrize("model", [*MODELS.values(), PoissonRegressor(alpha=0), Ridge()])
def test_far_from_the_sites_abundance_stays_positive_and_bounded(model):
    fitted = fit(model)
    far = fitted.predict(NEW * 1000, check_units=False)
    assert 0 < far.min() <= far.max() <= 5.001 * fitted.predict(SITES).max()


@every_model
def test_counts_without_zeros_or_with_hardly_anything_else_are_fitted(model):
    common = SITES.assign(count=SITES["count"] + 1, hours=1.0)
    rare = SITES.assign(count=(SITES["warmth"].rank() > 494).astype(int), hours=1.0)
    for sites in common, rare:
        predicted = fit(model, sites).predict(sites)
        assert predicted.sum() == pytest.approx(sites["count"].sum(), rel=0.1)
        assert predicted[sites["warmth"] > 1].mean() > 2 * predicted[sites["warmth"] < -1].mean()


@pytest.fixture(scope="module")
def ensemble():
    return fit("ensemble", cv=2)


def test_the_default_ensemble_averages_abundances_as_they_are(ensemble, tmp_path):
    weights = ensemble.tables["members"]["weight"]
    assert weights.to_dict() == {"gam": 0.5, "brt": 0.25, "rf": 0.25}
    members = np.array([member.predict(NEW) for member in ensemble.estimators])
    mean = weights.to_numpy() @ members
    ensemble.save(tmp_path / "counts.xsdm")
    loaded = xsdm.load(tmp_path / "counts.xsdm")
    np.testing.assert_allclose(loaded.predict(NEW), mean, rtol=1e-6)
    spread = np.sqrt(weights.to_numpy() @ (members - mean) ** 2)
    np.testing.assert_allclose(loaded.uncertainty(NEW), spread, rtol=1e-5)
    links = score_rows(link_scale(loaded.scorer), NEW.to_numpy())[:, 0]
    np.testing.assert_allclose(links, weights.to_numpy() @ np.log(members), atol=1e-8)


def test_importance_is_the_deviance_that_a_shuffle_adds(ensemble):
    importance = xsdm.explain.permutation_importance
    own = importance(ensemble, repeats=40)
    assert own["percent"]["noise"] < 3 < 20 < own["percent"][["warmth", "rain"]].min()
    given = importance(ensemble, SITES, SITES["count"], effort=SITES["hours"], repeats=40)
    np.testing.assert_allclose(given["importance"][own.index], own["importance"], atol=0.06)
    with pytest.raises(ValueError, match="effort="):
        importance(ensemble, SITES, SITES["count"])
    with pytest.raises(ValueError, match="metric for counts 'auc'"):
        importance(ensemble, metric="auc")


def test_tuning_and_weights_go_by_the_deviance_explained():
    tuned = xsdm.Tuned("glm", {"terms": ["linear", "quadratic"]}, cv=3)
    table = fit(tuned, pca=True).tables["tuning"]
    assert list(table["terms"]) == ["quadratic", "linear"]
    weighted = xsdm.Ensemble(["glm", GLM(terms="linear")], method="weighted", cv=3)
    members = fit(weighted).tables["members"]
    skill = members["deviance_explained"].to_numpy()
    assert skill[0] > skill[1] + 0.1
    np.testing.assert_allclose(members["weight"], skill / skill.sum())


def boosted(objective):
    return lgb.LGBMRegressor(objective=objective, n_estimators=20, n_jobs=1, verbose=-1)


@pytest.mark.parametrize(
    ("regressor", "has_kernel"),
    [
        (PoissonRegressor(alpha=0.1), True),
        (RandomForestRegressor(5, min_samples_leaf=3, random_state=0), True),
        (GradientBoostingRegressor(n_estimators=20, learning_rate=0.8, random_state=0), True),
        (boosted("poisson"), True),
        (boosted("tweedie"), True),
        (boosted("regression"), True),
        (HistGradientBoostingRegressor(loss="poisson", max_iter=5), False),
    ],
)
def test_a_regressor_maps_its_own_predictions_of_the_rate(regressor, has_kernel, tmp_path):
    model = fit(regressor)
    sites = SITES.iloc[model.training.record]  # A bootstrap depends on the order of the rows.
    weights = sites["hours"] / sites["hours"].to_numpy().mean()
    own = clone(regressor).fit(sites[LAYERS], RATES[sites.index], sample_weight=weights)
    expected = own.predict(NEW).clip(min=0)
    np.testing.assert_allclose(model.predict(NEW), expected, rtol=1e-5, atol=1e-5)
    mapped = as_raster(NEW).sdm.predict(own)
    np.testing.assert_allclose(mapped.values[0], expected, rtol=1e-5, atol=1e-5)
    if has_kernel:
        model.save(tmp_path / "own.xsdm")
    else:
        with pytest.raises(ValueError, match="its own code"):
            model.save(tmp_path / "own.xsdm")


def test_effort_reaches_the_last_step_of_a_pipeline_or_is_said_not_to():
    steps = make_pipeline(StandardScaler(), PoissonRegressor(alpha=0, tol=1e-8))
    linear = fit(GLM(family="poisson", terms="linear"))
    np.testing.assert_allclose(fit(steps).predict(NEW), linear.predict(NEW), rtol=1e-4)
    search = GridSearchCV(steps, {"poissonregressor__alpha": [0]}, cv=2)
    np.testing.assert_allclose(fit(search).predict(NEW), linear.predict(NEW), rtol=1e-4)
    with pytest.warns(xsdm.SDMWarning, match="a short search counted as much"):
        fit(KNeighborsRegressor())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("maxent", "Maxent cannot learn from counts. Choose 'glm', 'gam', 'brt', 'rf'"),
        (["glm", "svm"], "SVM cannot learn from counts"),
        (xsdm.Ensemble(method="vote"), "no threshold to vote by"),
        (xsdm.Tuned("glm", {"terms": ["linear"]}, metric="auc"), "metric for counts 'auc'"),
        (LogisticRegression(), "counts need a regressor"),
        (GLM(family="gaussian"), "log link"),
        (RandomForest(downsample=True), "would inflate counts"),
    ],
)
def test_what_cannot_learn_from_counts_is_refused(model, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(model)


@pytest.mark.parametrize(
    ("model", "message"),
    [(PoissonRegressor(), "need a classifier"), (GLM(family="poisson"), "learns from counts")],
)
def test_what_learns_only_from_counts_refuses_presences(model, message):
    with pytest.raises((ValueError, TypeError), match=message):
        xsdm.fit(SITES[LAYERS].assign(seen=SITES["count"] > 0), model, response="seen", cv=None)
