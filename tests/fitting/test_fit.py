import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import PREDICTORS, assert_close, cell_table, points, quick
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import xsdm
from xsdm import models
from xsdm.evaluation import BufferedLeaveOneOut, auc, find_threshold
from xsdm.scorers.compose import chain
from xsdm.scorers.tiles import score_rows


@pytest.fixture(scope="module")
def tables(train):
    return train.loc[train["y"] == 1, PREDICTORS], train.loc[train["y"] == 0, PREDICTORS]


def test_every_record_is_counted(env, presences):
    first = presences.iloc[0].geometry
    extra = points(
        [first.x, 99, 10.1, np.nan, 16],
        [first.y, 0, 46, 1, 46],
        occurrenceStatus=[None] * 4 + ["ABSENT"],
    )
    with pytest.warns(xsdm.SDMWarning, match="Left out"):
        model = env.sdm.fit(pd.concat([presences, extra]), "glm", cv=None)
    assert model.counts == {
        "presences": 120,
        "background": int(env["soil"].count()),
        "presences marked absent": 1,
        "presences off the grid or without coordinates": 2,
        "presences with missing predictors": 1,
        "presences sharing a cell": 1,
    }


def test_background_is_balanced_and_absences_are_not(tables, query):
    linear = models.GLM(terms="linear")
    ones, zeros = tables
    assert_close(
        xsdm.fit(ones, linear, background=zeros, cv=None).predict(query),
        query["glm_binomial_w"],
        1e-6,
    )
    assert_close(
        xsdm.fit(ones, linear, background=zeros, balance=False, cv=None).predict(query),
        query["glm_binomial"],
        1e-6,
    )
    assert_close(
        xsdm.fit(ones, linear, absences=zeros, cv=None).predict(query), query["glm_binomial"], 1e-6
    )


@pytest.mark.parametrize(
    "name",
    [*sorted(set(models.ALGORITHMS) - {"bioclim", "domain", "mahalanobis", "maxent"}), "ensemble"],
)
def test_true_absences_give_calibrated_probabilities(env, species, name):
    survey = env.sdm.sample(species.survey(1500, random_state=0))
    ones, zeros = (survey[survey["observed"] == k] for k in (1, 0))
    model = xsdm.fit(
        ones,
        name if name == "ensemble" else quick(name),
        absences=zeros,
        predictors=list(env),
        cv=None,
        random_state=0,
    )
    assert env.sdm.predict(model).mean() == pytest.approx(len(ones) / 1500, abs=0.03)


def test_replicates_are_fitted_apart_and_averaged(env, presences):
    background = env.sdm.sample_background(120, replicates=3, random_state=0)
    alone = [
        env.sdm.predict(env.sdm.fit(presences, "gam", background=own, cv=None))
        for _, own in background.groupby("replicate")
    ]
    model = env.sdm.fit(presences, "gam", background=background, cv=None)
    assert_close(env.sdm.predict(model), np.mean(alone, axis=0), 1e-6)
    assert_close(env.sdm.uncertainty(model), np.std(alone, axis=0), 1e-6)


def test_costly_algorithms_draw_replicates_from_a_large_pool(env, presences):
    assert len(env.sdm.fit(presences, quick("brt"), cv=None).estimators) == 5
    assert len(env.sdm.fit(presences, quick("brt"), cv=None, subsample=False).estimators) == 1


def test_scores_and_threshold_come_from_held_out_rows(tables, train):
    cv, (ones, zeros) = KFold(4, shuffle=True, random_state=0), tables
    model, table, y = (
        xsdm.fit(ones, "glm", absences=zeros, cv=cv),
        pd.concat(tables),
        np.sort(train["y"])[::-1],
    )
    held_out, fold = np.empty(500), np.empty(500)
    for k, (learn, test) in enumerate(cv.split(table)):
        held_out[test], fold[test] = (
            models.GLM().fit(table.iloc[learn], y[learn]).predict_proba(table.iloc[test])[:, 1],
            k,
        )
    assert_close(
        model.fold_scores["auc"], [auc(y[fold == k], held_out[fold == k]) for k in range(4)]
    )
    for k, nested in enumerate(model.fold_scores["tss_nested"]):
        cut = find_threshold(y[fold != k], held_out[fold != k])
        assert_close(nested, xsdm.evaluate(y[fold == k], held_out[fold == k], threshold=cut)["tss"])
    assert_close(model.threshold, find_threshold(y, held_out), 1e-6)
    assert_close(model.scores, model.fold_scores.mean())


def test_nothing_fitted_sees_the_fold_it_is_scored_on(tables):
    """Changing some held-out rows must leave the predictions for the others as they were."""
    ones, zeros = (table.drop(columns="cat") for table in tables)
    recipe = xsdm.Ensemble(
        [xsdm.Tuned("maxent", {"regularization": [1, 4]}, cv=2), "gam"], method="weighted", cv=2
    )
    options = {"pca": True, "cv": KFold(2, shuffle=True, random_state=0), "random_state": 0}
    before = xsdm.fit(ones, recipe, background=zeros, **options).held_out.query("fold == 0")
    changed = before["row"][before["observed"] == 0].iloc[:60]
    zeros.iloc[changed - len(ones)] *= 3
    after = xsdm.fit(ones, recipe, background=zeros, **options).held_out.query("fold == 0")
    np.testing.assert_array_equal(
        before["predicted"] == after["predicted"], ~before["row"].isin(changed)
    )


def test_validation_waits_until_needed_and_survives_pickling(env, presences, background):
    lazy, eager = (
        env.sdm.fit(presences, "maxent", background=background, cv=cv, random_state=0)
        for cv in (None, "spatial")
    )
    assert "first needed" in repr(lazy)
    assert pickle.loads(pickle.dumps(lazy)).threshold == eager.threshold
    assert not lazy.is_validated
    assert "5 spatial folds" in eager._repr_html_()


def test_leave_one_out_pools_its_folds(env, presences, background):
    model = env.sdm.fit(
        presences[:12], "glm", background=background, cv=BufferedLeaveOneOut(buffer_km=30)
    )
    assert_close(
        model.fold_scores["auc"], [auc(model.held_out["observed"], model.held_out["predicted"])]
    )


def test_the_mask_bounds_background_and_pca(env, presences):
    mask = env["elevation"] > 300
    model = env.sdm.fit(presences, "glm", mask=mask, pca=True, cv=None)
    assert model.training.table["elevation"][~model.training.y].min() > 300
    assert_close(model.pca.eigenvalues_, env.sdm.pca(mask=mask).eigenvalues_)
    by_hand = env.sdm.transform(model.pca)
    assert_close(
        env.sdm.predict(model),
        by_hand.sdm.predict(by_hand.sdm.fit(presences, "glm", mask=mask, cv=None)),
        1e-4,
    )


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(20, min_samples_leaf=3),
        GaussianNB(),
        make_pipeline(StandardScaler(), KNeighborsClassifier(15)),
        make_pipeline(
            make_column_transformer((OneHotEncoder(), ["soil"]), remainder=StandardScaler()),
            KNeighborsClassifier(15),
        ),
    ],
)
def test_any_sklearn_classifier(env, presences, background, estimator):
    first, second = (
        env.sdm.fit(presences, estimator, background=background, cv=3, random_state=0) for _ in "12"
    )
    assert first.scores["auc"] > 0.7
    assert_close(env.chunk(60).sdm.predict(first), env.sdm.predict(second), 1e-6)
    assert not hasattr(estimator, "classes_")


def test_brt_can_learn_from_incomplete_rows(tables, query):
    ones, zeros = (
        table.assign(
            x3=table["x3"].mask(table.index % 4 == 0), cat=table["cat"].mask(table.index % 9 == 0)
        )
        for table in tables
    )
    dropping, learning = (
        xsdm.fit(ones, quick("brt", missing=m), absences=zeros, cv=3) for m in ("drop", "learn")
    )
    assert (
        dropping.counts["presences"]
        == len(ones.dropna())
        < learning.counts["presences"]
        == len(ones)
    )
    assert learning.scores["auc"] > 0.75
    np.testing.assert_array_equal(np.isnan(learning.predict(ones)), ones.isna().any(axis=1))


@pytest.mark.parametrize("count", [2, 3, 9])
def test_the_default_fits_very_few_presences(env, presences, count):
    model = env.sdm.fit(presences[:count], random_state=0)
    assert len(model.fold_scores) == min(count, 5)
    assert env.sdm.predict(model).std() > 0.01


def test_every_algorithm_with_one_predictor(env, background, algorithm):
    presences = xsdm.datasets.virtual_species(env, {"temperature": (13, 2)}).presences(
        99, random_state=0
    )
    assert (
        env[["temperature"]]
        .sdm.fit(presences, algorithm, background=background, cv=2, random_state=0)
        .scores["auc"]
        > 0.62
    )


def test_every_algorithm_with_137_000_presences(algorithm):
    rng = np.random.default_rng(0)
    ones, zeros = (
        pd.DataFrame(rng.normal(1, 0.5, (137_000, 2)), columns=["a", "b"]),
        pd.DataFrame(rng.normal(0, 2, (10_000, 2)), columns=["a", "b"]),
    )
    model = xsdm.fit(ones, algorithm, background=zeros, cv=None, random_state=0)
    assert auc([1] * 500 + [0] * 500, model.predict(pd.concat([ones[:500], zeros[:500]]))) > 0.65
    assert any("learns from a random" in note for note in model.notes) or not getattr(
        algorithm, "max_rows", None
    )


def test_a_flat_model_is_an_error(tables):
    with pytest.raises(xsdm.CannotFitError, match="learned nothing"):
        xsdm.fit(
            tables[0].assign(x1=1), "brt", background=tables[1].assign(x1=1), predictors=["x1"]
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(occ=int(len(t) < 200)), "response itself"),
        (lambda t: t.assign(site=[f"s{k}" for k in t.index]), "identifier"),
        (
            lambda t: t.assign(x1=t["x1"].astype(str).mask(t.index == t.index[0], "n.d.")),
            "numbers as text.*'n.d.'",
        ),
        (lambda t: t.assign(x1=t["x1"].mask(t.index % 9 == 0, -9999)), "'x1' holds -9999.*nodata"),
    ],
)
def test_columns_that_would_mislead_are_refused(tables, change, message):
    with pytest.raises(ValueError, match=message):
        xsdm.fit(change(tables[0]), "glm", background=change(tables[1]))


def test_ensemble_methods(env, presences, background):
    members, table = ["glm", "bioclim", "maxent"], cell_table(env).dropna()
    fits = {
        m: env.sdm.fit(
            presences,
            xsdm.Ensemble(members, method=m),
            background=background,
            cv=None,
            random_state=0,
        )
        for m in ("mean", "median", "weighted", "vote")
    }
    coding, combined = fits["mean"].scorer.steps
    raw = np.array([estimator.predict_proba(table)[:, 1] for estimator in fits["mean"].estimators])
    scaled = np.array(
        [
            score_rows(chain(coding, member), table.to_numpy(float))[:, 0]
            for member in combined.members
        ]
    )
    for own, common in zip(raw, scaled, strict=True):
        assert (np.diff(common[np.argsort(own)]) > -1e-9).all()
    assert np.ptp(np.quantile(scaled, 0.9, axis=1)) < 0.05 < np.ptp(np.quantile(raw, 0.9, axis=1))
    assert_close(fits["mean"].predict(table), scaled.mean(axis=0), 1e-6)
    assert_close(fits["mean"].uncertainty(table), scaled.std(axis=0), 1e-6)
    assert_close(fits["median"].predict(table), np.median(scaled, axis=0), 1e-6)
    weights = (fits["weighted"].tables["members"]["auc"] - 0.5).clip(lower=0)
    assert_close(fits["weighted"].predict(table), np.average(scaled, axis=0, weights=weights), 1e-6)
    cuts = fits["vote"].tables["members"]["threshold"].to_numpy()[:, None]
    assert_close(fits["vote"].predict(table), (raw.astype("f4") >= cuts).mean(axis=0), 1e-6)


def test_tuning_by_folds_and_by_aicc(tables):
    ones, zeros = tables
    model = xsdm.fit(
        ones,
        xsdm.Tuned("glm", {"terms": ["linear", "quadratic"]}, cv=3),
        background=zeros,
        cv=None,
        random_state=0,
    )
    assert model.estimators[0].terms == model.tables["tuning"]["terms"][0] == "quadratic"
    model = xsdm.fit(ones, xsdm.Tuned.maxent(), background=zeros, cv=None)
    (best,), results = model.estimators, model.tables["tuning"]
    k, likelihood = np.count_nonzero(best.coef_), best.decision_function(ones).sum()
    assert len(results) == 25
    assert_close(
        results["aicc"].min(), 2 * k - 2 * likelihood + 2 * k * (k + 1) / (len(ones) - k - 1), 1e-6
    )


@pytest.fixture(scope="module")
def community(env):
    records, _ = xsdm.datasets.virtual_community(env, 4, 40)
    return records.assign(group=records["species"].isin(["species 1", "species 2"]))


def test_target_groups_form_within_groups(env, community):
    sampled = env.sdm.sample(community)
    options = {
        "by": "species",
        "group": "group",
        "background": "target-group",
        "cv": None,
        "random_state": 0,
    }
    own, other = (sampled[sampled["species"] == f"species {k}"] for k in (1, 2))
    expected = set(other["rainfall"]) - set(own["rainfall"])
    for fitted in (
        env.sdm.fit_species(community, "glm", **options),
        xsdm.fit_species(sampled, "glm", predictors=list(env), **options),
    ):
        data = fitted["species 1"].training
        assert (len(fitted), set(data.table["rainfall"][~data.y])) == (4, expected)


@pytest.mark.parametrize("background", ["random", "effort"])
def test_other_backgrounds_for_many_species(env, community, background):
    fitted = env.sdm.fit_species(
        community,
        "glm",
        by="species",
        group="group",
        background=background,
        species=["species 3"],
        cv=2,
    )
    assert fitted.scores.index.tolist() == ["species 3"]
    assert fitted["species 3"].counts["background"] > 5000


def test_target_group_background_corrects_sampling_bias():
    gains = []
    for seed in range(4):
        env = xsdm.datasets.virtual_landscape((120, 150), random_state=seed).compute()
        effort = xsdm.datasets.virtual_effort(env, random_state=seed)
        records, truth = xsdm.datasets.virtual_community(
            env, 40, 60, bias=effort, random_state=seed
        )
        options = {"by": "species", "species": list(truth)[:4], "cv": None, "random_state": seed}
        maps = [
            env.sdm.predict(env.sdm.fit_species(records, quick("brt"), background=b, **options))
            for b in ("target-group", "random")
        ]
        for name in options["species"]:
            true = truth[name].suitability.to_series()
            group, random = (
                each.sel(species=name).to_series().corr(true, "spearman") for each in maps
            )
            gains.append(group - random)
    assert np.mean(gains) > 0
