"""The algorithms against R, the libraries that fit them, and scikit-learn's contract."""

import numpy as np
import pandas as pd
import pytest
from helpers import PREDICTORS, assert_close, quick, reference
from scipy import optimize, stats
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.utils.estimator_checks import parametrize_with_checks

import xsdm
from xsdm import models
from xsdm.common.schema import Schema
from xsdm.models import gaussian_process, stepwise
from xsdm.models.bart import lower_bart
from xsdm.models.maxent_features import Features
from xsdm.scorers.compose import Draws, Spread
from xsdm.scorers.tiles import score_rows
from xsdm.sites.table import Sites

EXEMPTIONS = [
    (
        "check_sample_weight_equivalence_on_dense_data",
        "Samples, folds, knots or scales come from the rows, so a weight is not a repeat.",
        set(models.ALGORITHMS) - {"bioclim", "domain"},
    ),
    (
        "check_classifiers_train",
        "decision_function is the method's raw score, whose zero is not a probability of 0.5.",
        {"bioclim", "domain", "mahalanobis", "rf", "cta", "maxent"},
    ),
    ("check_classifiers_classes", "As for check_classifiers_train.", {"bioclim", "maxent"}),
    ("check_classifiers_one_label", "Presences alone are valid input.", {"bioclim", "mahalanobis"}),
]


def exemptions(estimator):
    (name,) = (name for name, kind in models.ALGORITHMS.items() if kind is type(estimator))
    return {check: reason for check, reason, names in EXEMPTIONS if name in names}


@parametrize_with_checks(
    [quick(name) for name in models.ALGORITHMS], expected_failed_checks=exemptions
)
def test_sklearn_contract(estimator, check):
    if isinstance(estimator, models.BART) and check.func.__name__.endswith("proba_consistency"):
        pytest.skip("The mean of draws is not the draw of means: they rank alike only by chance.")
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "column"),
    [
        (models.Bioclim(), "bioclim"),
        (models.Bioclim(tails="low"), "bioclim_low"),
        (models.Bioclim(tails="high"), "bioclim_high"),
        (models.Domain(variant="dismo"), "domain"),
        (models.Domain(), "own_domain_carpenter"),
        (models.Mahalanobis(variant="nearest"), "mahal"),
        (models.Mahalanobis(), "mahal_centre"),
    ],
)
def test_envelopes_equal_dismo(estimator, column):
    presences, query = reference("envelope_train.csv"), reference("envelope_query.csv")
    assert_close(estimator.fit(presences).decision_function(query), query[column])
    bounded = stats.chi2.sf(1 - query[column], 4) if "mahal" in column else query[column].clip(0, 1)
    assert_close(estimator.predict_proba(query)[:, 1], bounded)


@pytest.mark.parametrize("weighted", ["", "_w"])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_glm_equals_r(train, query, family, weighted):
    glm = models.GLM(family=family, terms="linear").fit(
        train[PREDICTORS], train["y"], train["w"] if weighted else None
    )
    predicted = (
        glm.decision_function(query) if family == "gaussian" else glm.predict_proba(query)[:, 1]
    )
    assert_close(
        predicted, query[f"glm_{family}{weighted}"], 1e-9 if family == "gaussian" else 1e-6
    )


def test_quadratic_glm_equals_a_linear_one_given_the_squares(train, query):
    def with_squares(table):
        return table[PREDICTORS].join((table[PREDICTORS[:3]] ** 2).add_suffix("²"))

    quadratic = models.GLM().fit(train[PREDICTORS], train["y"])
    linear = models.GLM(terms="linear").fit(with_squares(train), train["y"])
    assert_close(quadratic.predict_proba(query), linear.predict_proba(with_squares(query)), 1e-5)


@pytest.mark.parametrize("weighted", ["", "_w"])
def test_gam_follows_mgcv(train, query, weighted):
    gam = models.GAM().fit(train[PREDICTORS], train["y"], train["w"] if weighted else None)
    inside = query[query["in_range"] == 1]
    assert np.corrcoef(gam.predict_proba(inside)[:, 1], inside[f"gam_reml{weighted}"])[0, 1] >= 0.99
    assert_close(gam.edf_[:3], reference("models.json")[f"gam_reml{weighted}"]["edf"], 0.1)


def test_gam_can_select_a_useless_predictor_away(train):
    X = train[["x1", "x2"]].assign(noise=np.resize([0.0, 1, 2, 3, 4], len(train)))
    kept, dropped = (models.GAM(select=s).fit(X, train["y"]).edf_["noise"] for s in (False, True))
    assert dropped < 0.5 < 0.99 < kept


@pytest.mark.parametrize("clamp", [True, False])
@pytest.mark.parametrize(("features", "name"), [("auto", "default"), ("lq", "lq")])
def test_maxent_equals_maxnet(train, query, features, name, clamp):
    maxent = models.Maxent(features=features, clamp=clamp).fit(train[PREDICTORS], train["y"])
    assert_close(
        np.sort(maxent.penalties_), np.sort(reference(f"maxnet_{name}_penalty.csv")["penalty"])
    )
    expected = query[f"maxnet_{name}{'' if clamp else '_noclamp'}"]
    assert np.abs(maxent.predict_proba(query)[:, 1] - expected).max() <= 0.03
    assert maxent.entropy_ == pytest.approx(
        reference("models.json")[f"maxnet_{name}"]["entropy"], abs=0.02
    )


def test_maxent_outputs_and_regularisation(train):
    X, y = train[PREDICTORS], train["y"]
    fits = {
        output: models.Maxent(output=output).fit(X, y) for output in ("raw", "logistic", "cloglog")
    }
    raw = fits["raw"].predict_proba(X)[:, 1]
    rate = raw * np.exp(stats.entropy(raw))
    assert raw.sum() == pytest.approx(1)
    assert_close(fits["logistic"].predict_proba(X)[:, 1], rate / (1 + rate), 1e-8)
    assert_close(fits["cloglog"].predict_proba(X)[:, 1], 1 - np.exp(-rate), 1e-8)
    assert np.count_nonzero(models.Maxent(regularization=8).fit(X, y).coef_) < np.count_nonzero(
        fits["raw"].coef_
    )


def test_maxent_has_maxnets_thresholds():
    x = np.arange(103.0)  # So that 1/51 of the range is 2.
    features = Features.of(x[None], np.array([0]), "t")
    assert_close(features.values(np.arange(len(features.kind))), x > np.arange(4, 101, 2)[:, None])


def test_the_default_glm_finds_an_optimum():
    x = np.linspace(-3, 3, 600)
    y = np.random.default_rng(0).random(600) < np.exp(-(x**2))
    assert (
        xsdm.evaluation.auc(y, models.GLM().fit(x[:, None], y).predict_proba(x[:, None])[:, 1])
        > 0.9
    )


def test_maxent_shortcuts_equal_the_dense_features():
    rng = np.random.default_rng(0)
    X = np.array([rng.normal(size=300), rng.integers(50, size=300), rng.integers(3, size=300)])
    features = Features.of(X, np.array([0, 0, 3]), "lqpht")
    dense, residual = features.values(np.arange(len(features.kind))), rng.normal(size=300)
    beta = rng.normal(size=len(dense)) * (rng.random(len(dense)) < 0.5)
    assert_close(features.dot(residual), dense @ residual)
    assert_close(score_rows(features.lower(beta, 1.5, clamp=True), X.T)[:, 0], beta @ dense + 1.5)


@pytest.fixture(scope="module")
def numeric(train, query):
    X, new = train[PREDICTORS[:3]].to_numpy(), query[PREDICTORS[:3]].to_numpy()
    return X, train["y"].to_numpy(), new, (new - X.mean(axis=0)) / X.std(axis=0)


def test_scorers_equal_the_libraries_that_fitted_them(numeric):
    X, y, new, standard = numeric
    brt, cta, svm, ann = (
        quick(name, random_state=0).fit(X, y) for name in ("brt", "cta", "svm", "ann")
    )
    assert_close(brt.predict_proba(new)[:, 1], brt.booster_.predict(new), 1e-6)
    assert_close(cta.predict_proba(new)[:, 1], cta.tree_.predict(new), 1e-6)
    assert_close(svm.decision_function(new), svm.svc_.decision_function(standard), 1e-8)
    units = expit(standard @ ann.hidden_weights_[:, :-1].T + ann.hidden_weights_[:, -1])
    assert_close(
        ann.predict_proba(new)[:, 1],
        expit(units @ ann.output_weights_[:-1] + ann.output_weights_[-1]),
    )


def test_bart_equals_stochtree(numeric):
    X, y, new, _ = numeric
    sampled = quick("bart")._sample(X, y, seed=0)
    draws = stats.norm.cdf(sampled.predict(new, terms="y_hat"))
    scorer = Draws(lower_bart(sampled))
    assert_close(score_rows(scorer, new)[:, 0], draws.mean(axis=1), 1e-6)
    assert_close(score_rows(Spread(scorer), new)[:, 0], draws.std(axis=1), 1e-6)


def test_gaussian_process_equals_a_direct_laplace_approximation(numeric):
    X, y, new, _ = numeric
    X, y = X[::8], y[::8]
    gp = models.GaussianProcess(lengthscales=[1, 2, 5]).fit(X, y)
    sites, cells = (
        (each - X.mean(axis=0)) / X.std(axis=0) / np.sqrt([1, 2, 5]) for each in (X, new)
    )
    K, across = (
        np.exp(-cdist(sites, sites, "sqeuclidean") / 2),
        np.exp(-cdist(cells, sites, "sqeuclidean") / 2),
    )
    mean, sign, root = (
        stats.norm.ppf(y.mean()),
        2 * y - 1,
        np.linalg.cholesky(K + 1e-10 * np.eye(len(K))),
    )
    white = optimize.minimize(
        lambda u: u @ u / 2 - stats.norm.logcdf(sign * (root @ u + mean)).sum(), 0 * sign, tol=1e-10
    ).x
    z = sign * (root @ white + mean)
    ratio = stats.norm.pdf(z) / stats.norm.cdf(z)
    latent = mean + across @ (sign * ratio)
    variance = 1 - np.einsum(
        "ij,ji->i", across, np.linalg.solve(K + np.diag(1 / (ratio * (ratio + z))), across.T)
    )
    quantiles = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    spread = stats.norm.cdf(latent[:, None] + np.sqrt(variance)[:, None] * quantiles).std(axis=1)
    assert_close(gp.predict_proba(new)[:, 1], stats.norm.cdf(latent), 1e-5)
    assert_close(score_rows(Spread(gp.scorer_), new)[:, 0], spread, 1e-3)


def test_gaussian_process_climbs_the_true_gradient(numeric):
    X, y = stats.zscore(numeric[0][::5]), numeric[1][::5] == 1
    rows = Sites.of(Schema((0, 1, 2)), X, response=y, weight=np.where(y, 1, 0.5))
    at = np.array([0.3, 1.0, 2.0])

    def evidence(log_scales):
        return gaussian_process.evidence(log_scales, X, np.arange(3), rows, -0.4, np.zeros(len(y)))

    assert_close(evidence(at)[1], optimize.approx_fprime(at, lambda s: evidence(s)[0], 1e-4), 1e-3)
    scales = models.GaussianProcess().fit(*numeric[:2]).lengthscales_
    assert scales[2] > 3 * scales[:2].max()  # x3 hardly matters.


def test_gbm_step_arithmetic():
    expected, folds, curve = (
        reference("brt.json"),
        reference("brt_folds.csv"),
        reference("brt_cv_curve.csv"),
    )
    losses = curve.set_index("trees").mean(axis=1)
    stops = [
        stepwise.has_converged(losses.iloc[:k].tolist(), expected["mean_null_deviance"])
        for k in range(1, 25)
    ]
    assert losses.index[stops.index(True)] == expected["trees_tried"]
    found = stepwise.fold_statistics(
        *(folds[c].to_numpy() for c in ("y", "w", "fold", "heldout_link"))
    )
    assert_close(
        found["deviance_per_row"].agg(["mean", "sem"]),
        [expected["cv_deviance"], expected["cv_deviance_se"]],
    )
    assert_close(
        found["auc"].round(4).agg(["mean", "sem"]), [expected["cv_auc"], expected["cv_auc_se"]]
    )


def test_brt_takes_the_trees_and_bag_with_the_least_deviance(train):
    def fit(bag):
        brt = models.BRT(
            learning_rate=0.02, tree_complexity=3, bag_fraction=bag, n_folds=4, random_state=0
        )
        return brt.fit(train[PREDICTORS], train["y"], train["w"])

    chosen, alone = (
        fit((0.3, 0.9)),
        {bag: fit(bag).cv_curve_.mean(axis=1).min() for bag in (0.3, 0.9)},
    )
    assert chosen.bag_fraction_ == min(alone, key=alone.get)
    assert chosen.booster_.num_trees() == chosen.cv_curve_.mean(axis=1).idxmin()
    assert_close(chosen.cv_folds_["deviance"], chosen.cv_curve_.loc[chosen.n_trees_])
    assert {tree["num_leaves"] for tree in chosen.booster_.dump_model()["tree_info"]} == {4}


def test_brt_learns_from_24_and_24(train, query):
    small = train.groupby("y").sample(24, random_state=0)
    brt = models.BRT(random_state=0).fit(small[PREDICTORS], small["y"])
    assert xsdm.evaluation.auc(train["y"], brt.predict_proba(train)[:, 1]) > 0.72


def test_cta_prunes_noise_but_keeps_a_split():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    y = (X[:, 0] > 0) ^ (rng.random(600) < 0.15)
    assert models.CTA(random_state=0).fit(X, y).tree_.get_n_leaves() == 2
    assert models.CTA(random_state=0).fit(X, rng.permutation(y)).tree_.get_n_leaves() >= 2


@pytest.mark.parametrize("name", sorted(set(models.ALGORITHMS) - {"domain"}))
def test_weights_move_the_map(name):
    x = np.random.default_rng(0).uniform(-3, 3, (600, 1))
    y, ends = np.abs(np.abs(x[:, 0]) - 1.5) < 0.7, np.array([[-1.5], [1.5]])
    y &= np.arange(600) % 4 > 0
    left, right = (
        quick(name, random_state=0)
        .fit(x, y, np.where(y & (side * x[:, 0] < 0), 0.05, 1))
        .predict_proba(ends)[:, 1]
        for side in (-1, 1)
    )
    assert left[0] > left[1] + 0.05
    assert right[1] > right[0] + 0.05


def test_a_large_table_is_sampled_with_a_note_and_keeps_its_prevalence():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50_000, 2))
    y = rng.random(len(X)) < expit(X[:, 0] - 2)
    with pytest.warns(xsdm.SDMWarning, match="random 800"):
        gp = models.GaussianProcess(random_state=0).fit(X, y)
    assert gp.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.02)


def test_estimators_match_columns_by_name_and_report_a_flat_fit(train):
    glm = models.GLM().fit(train[PREDICTORS], train["y"])
    assert_close(
        glm.predict_proba(train[train.columns[::-1]]), glm.predict_proba(train[PREDICTORS])
    )
    with pytest.warns(xsdm.SDMWarning, match="learned nothing"):
        quick("brt").fit(pd.DataFrame({"flat": np.ones(500)}), train["y"])
