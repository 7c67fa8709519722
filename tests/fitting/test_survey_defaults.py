"""The default models of surveys, against the known chances of simulated species."""

import dask
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import xsdm
from xsdm.common.schema import Schema
from xsdm.fitting.community import train_community
from xsdm.models.encoding import with_numbered_classes
from xsdm.models.extra_trees import grow_forests
from xsdm.models.solvers.hierarchical import Survey, Terms, fit_hierarchy
from xsdm.scorers.compose import chain
from xsdm.scorers.tiles import score_rows
from xsdm.sites.table import Sites

QUICK = {"cv": None, "random_state": 0}


def as_sites(X, categorical=(), weight=1.0):
    schema = Schema.of(pd.DataFrame(X), categorical)
    return with_numbered_classes(Sites.of(schema, np.asarray(X, float), weight=weight))


def draw(chances, rng):
    return (rng.random(chances.shape) < chances).astype(float)


def predictions(fitted, X):
    return np.column_stack([each.predict(X) for each in fitted])


def as_table(X, **columns):
    return pd.DataFrame(X).add_prefix("v").assign(**columns)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_regression_finds_the_mode_under_its_first_prior(rng):
    X = rng.normal(size=(200, 2))
    seen = draw(expit(X @ [2, -1]), rng)
    weights = rng.uniform(0.2, 3, 200)
    weights /= weights.mean()
    level = np.log((weights @ seen + 0.5) / (weights @ (1 - seen) + 0.5))

    def loss(beta):
        link = beta[0] + X @ beta[1:]
        surprise = (beta - [level, 0, 0]) ** 2 @ [1 / 9, 1 / 0.1, 1 / 2]
        return weights @ (np.logaddexp(0, link) - seen * link) + surprise / 2

    terms = Terms(X.T, np.array([0.1, 2]), np.array([0, 1]))
    found = fit_hierarchy(terms, Survey.of(seen[:, None], weights), rounds=0)[0]
    np.testing.assert_allclose(found, minimize(loss, np.zeros(3)).x, atol=0.01)


def test_a_tree_predicts_the_weighted_means_of_its_leaves(rng):
    X = rng.normal(size=(300, 3))
    weights = rng.uniform(0.2, 3, 300)
    values = rng.random((300, 2))
    front, forests = grow_forests(as_sites(X, weight=weights), X[:, :2], values, 1, 0, seed=0)
    for forest, own in zip(forests, values.T, strict=True):
        scores = score_rows(chain(front, forest), X)[:, 0]
        _, leaf, sizes = np.unique(scores, return_inverse=True, return_counts=True)
        assert sizes.min() >= 3
        assert len(sizes) > 30
        means = np.bincount(leaf, weights * own) / np.bincount(leaf, weights)
        np.testing.assert_allclose(scores, means[leaf], rtol=1e-5)


@pytest.mark.parametrize(("n_sites", "error"), [(250, 0.12), (2000, 0.06)])
def test_one_species_gets_its_chances_back_despite_an_interaction(rng, n_sites, error):
    X = rng.normal(size=(n_sites + 1000, 4))
    truth = expit(-1 + 1.5 * X[:, 0] * X[:, 1] + X[:, 2])
    table = as_table(X, seen=draw(truth, rng))
    model = xsdm.fit(table[1000:], response="seen", **QUICK)
    predicted = model.predict(table[:1000])
    assert np.abs(predicted - truth[:1000]).mean() < error
    assert predicted.mean() == pytest.approx(truth[:1000].mean(), abs=error / 2)
    assert ("brt" in model.tables["members"].index) == (n_sites == 2000)


def test_species_with_three_presences_gain_from_the_community(rng):
    X = rng.normal(size=(1400, 6))
    slopes = np.array([1.5, -1, 0, 0, 0, 0]) + 0.3 * rng.normal(size=(40, 6))
    seen = draw(expit(X @ slopes.T - 1.5), rng)
    responses = seen[:400].copy()
    for column in responses.T[:10]:
        column[rng.permutation(np.flatnonzero(column))[3:]] = 0
    sites = as_sites(X[:400])
    together = train_community(sites, responses, 0)[:10]
    alone = [train_community(sites, responses[:, [k]], 0)[0] for k in range(10)]
    with_others, without = (
        roc_auc_score(seen[400:, :10], predictions(each, X[400:])) for each in (together, alone)
    )
    assert with_others > max(0.8, without + 0.05)
    expected = predictions(together, X[:400]).sum(axis=0)
    assert ((expected > 2) & (expected < 5)).all()


@pytest.mark.parametrize(("n_species", "n_predictors"), [(2, 1), (2, 40), (12, 6)])
def test_opposite_and_unrelated_species_keep_their_own_responses(rng, n_species, n_predictors):
    X = rng.normal(size=(1200, n_predictors))
    numbers = np.arange(n_species)
    truth = expit(2 * X[:, numbers // 2] * (-1) ** numbers - 1)
    fitted = train_community(as_sites(X[:600]), draw(truth[:600], rng), 0)
    assert np.abs(predictions(fitted, X[600:]) - truth[600:]).mean(axis=0).max() < 0.09


def test_sites_that_were_not_searched_are_not_absences(rng):
    X = rng.normal(size=(800, 2))
    truth = expit(X @ rng.normal(size=(2, 8)))
    responses = draw(truth, rng)
    responses[rng.random(responses.shape) < 0.6] = np.nan
    predicted = predictions(train_community(as_sites(X), responses, 0), X)
    np.testing.assert_allclose(predicted.mean(axis=0), truth.mean(axis=0), atol=0.07)


@pytest.mark.parametrize("n_others", [0, 1, 8])
def test_columns_with_one_class_or_no_search_get_sound_models(rng, n_others):
    X = np.column_stack([rng.normal(size=100), np.ones(100)])
    odd = np.tile([0, 1, np.nan, 0], (100, 1))
    odd[0, 3] = 1
    others = draw(np.tile(expit(X[:, :1]), n_others), rng)
    predicted = predictions(train_community(as_sites(X), np.hstack([odd, others]), 0), X)
    assert np.isfinite(predicted).all()
    assert predicted[:, 0].mean() < 0.02
    assert predicted[:, 1].mean() > 0.98
    assert 0.003 < predicted[:, 3].mean() < 0.03


def test_classes_alone_give_their_weighted_shares(rng):
    X = rng.integers(3, size=(3000, 1))
    seen = draw(np.array([[0.1, 0.7], [0.6, 0.2], [0.3, 0.4]])[X[:, 0]], rng)
    weights = 1 + 2 * seen[:, 0]
    fitted = train_community(as_sites(X, [0], weights), seen, 0)
    shares = [np.average(seen[X[:, 0] == k], 0, weights[X[:, 0] == k]) for k in range(3)]
    np.testing.assert_allclose(predictions(fitted, np.arange(3.0)[:, None]), shares, atol=0.02)


def test_the_responses_at_sites_without_weight_leave_the_forest_alone(rng):
    X = rng.normal(size=(200, 2))
    weights = np.arange(200) % 2
    seen = (1.0 - weights)[:, None]
    front, (forest,) = grow_forests(as_sites(X, weight=weights), X, seen, 5, 2, seed=0)
    assert (score_rows(chain(front, forest), X) == 0).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_sites", [2, 3, 6])
def test_a_handful_of_sites_gives_chances(rng, n_sites):
    X = rng.normal(size=(n_sites, 3))
    predicted = predictions(train_community(as_sites(X), np.eye(n_sites), 0), X)
    assert (predicted.argmax(axis=0) == np.arange(n_sites)).all()


def test_a_trend_goes_on_beyond_the_sites_and_is_then_held(rng):
    X = rng.uniform(-1, 1, (500, 1))
    fitted = train_community(as_sites(X), draw(expit(np.hstack([X, -X])), rng), 0)
    edge, beyond, far, farther = fitted[0].predict(np.array([[1], [2], [50], [1e6]]))
    assert beyond > edge
    assert far == farther


def test_one_wild_value_does_not_flatten_the_response(rng):
    X = rng.normal(size=(500, 1))
    truth = expit(1 - 2 * X**2)
    seen = draw(np.hstack([truth, 1 - truth]), rng)
    X[0] = 9999
    predicted = train_community(as_sites(X), seen, 0)[0].predict(X[1:])
    assert np.abs(predicted - truth[1:, 0]).mean() < 0.06


def test_a_community_repeats_on_any_number_of_workers_and_survives_its_file(rng, tmp_path):
    X = rng.normal(size=(150, 2))
    seen = pd.DataFrame(draw(expit(X @ rng.normal(size=(2, 40))), rng)).add_prefix("s")
    table = as_table(X, soil=rng.choice(["clay", "sand"], 150)).join(seen)
    results = []
    for workers in 1, 3:
        with dask.config.set(num_workers=workers):
            model = xsdm.fit_species(table, response=list(seen), **QUICK)["s39"]
        results.append(model.predict(table))
    model.save(tmp_path / "one.xsdm")
    np.testing.assert_array_equal(*results)
    np.testing.assert_array_equal(xsdm.load(tmp_path / "one.xsdm").predict(table), results[0])
    assert model.scorer.has_spread
