import numpy as np
import pandas as pd
import pytest
from helpers import PREDICTORS, assert_close, quick, reference
from sklearn import inspection
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

import xsdm
from xsdm import explain, models


def fit(train, model):
    ones, zeros = (train.loc[train["y"] == k, PREDICTORS][:n] for k, n in ((1, 90), (0, 210)))
    return xsdm.fit(ones, model, absences=zeros, cv=None, random_state=0)


@pytest.mark.parametrize("pair", ["x1_x2", "x1_cat"])
def test_interaction_size_equals_dismo(pair):
    link = reference(f"brt_grid_{pair}.csv")["link"].to_numpy().reshape(-1, 20)
    assert explain.interaction_size(link) == pytest.approx(
        reference("brt.json")[f"interaction_{pair}"], abs=0.005
    )


def test_interactions_use_dismos_grid(train):
    ones, zeros = (train.loc[train["y"] == k, PREDICTORS] for k in (1, 0))
    model = xsdm.fit(ones, quick("brt"), absences=zeros, cv=None, random_state=0)
    for other in "x2", "cat":
        link = (
            model.estimators[0]
            .decision_function(reference(f"brt_grid_x1_{other}.csv"))
            .reshape(-1, 20)
        )
        assert_close(explain.interactions(model)["x1", other], explain.interaction_size(link), 1e-6)
    assert explain.interactions(fit(train, "gam")).max() < 1e-6


@pytest.mark.parametrize("names", [["x1"], ["cat"], ["x2", "cat"]])
def test_partial_dependence_equals_sklearn(train, names):
    model = fit(train, quick("brt"))
    found = explain.partial_dependence(model, names, points=7)
    options = {
        "categorical_features": ["cat"],
        "grid_resolution": 7,
        "percentiles": (0, 1),
        "response_method": "predict_proba",
    }
    expected = inspection.partial_dependence(
        model.estimators[0], model.training.table, names, **options
    )
    assert_close(found, expected["average"][0], 1e-9)
    assert "cat" not in names or found["cat"].values.tolist() == list("abcd")


def test_importance_ranks_the_true_drivers_first(train):
    model = fit(train, quick("brt"))
    assert set(explain.contributions(model).index[:2]) == {"x1", "x2"}
    assert explain.contributions(model).sum() == pytest.approx(100)
    found = explain.permutation_importance(model, repeats=30)["importance"]
    data = model.training
    expected = inspection.permutation_importance(
        model.estimators[0], data.table, data.y, scoring="roc_auc", n_repeats=30, random_state=0
    )
    assert_close(found[PREDICTORS], expected.importances_mean, 0.02)
    with pytest.raises(ValueError, match="permutation_importance"):
        explain.contributions(fit(train, "glm"))


def test_every_model_can_be_explained(each_model):
    curve = explain.response_curves(each_model, ["temperature"], method="mean")["temperature"]
    assert np.isfinite(curve).all()
    assert explain.permutation_importance(each_model, repeats=1)["importance"].max() > 0
    assert len(explain.interactions(each_model)) == 15


ADDITIVE = [
    models.GLM(),
    models.GLM(family="gaussian"),
    *(models.Maxent(features="lq", output=each) for each in ("cloglog", "logistic", "raw")),
    make_pipeline(SplineTransformer(), LogisticRegression()),
    GaussianNB(),
    ["glm", "gam", models.Maxent(features="lqh")],
    xsdm.Ensemble(["glm", "gam"], method="vote", cv=2),
]


def narrow_niche(model, interaction=0.0, **options):
    """So narrow that suitability rounds to 0 at the ends of the gradients."""
    rng = np.random.default_rng(0)
    background = pd.DataFrame(rng.uniform(-9, 9, (1500, 3)), columns=list("abc"))
    presences = pd.DataFrame(rng.normal(size=(80, 3)), columns=list("abc"))
    presences["b"] += interaction * presences["a"]
    return xsdm.fit(presences, model, background=background, cv=None, random_state=0, **options)


@pytest.mark.parametrize("model", ADDITIVE, ids=range(len(ADDITIVE)))
def test_an_additive_model_has_no_interactions(model):
    assert explain.interactions(narrow_niche(model)).max() < 1e-9


def test_averaged_and_stored_additive_models_have_none_either(tmp_path):
    model = narrow_niche(quick("brt", tree_complexity=1))
    assert len(model.estimators) > 1
    model.save(tmp_path / "stumps.xsdm")
    assert explain.interactions(xsdm.load(tmp_path / "stumps.xsdm")).max() < 1e-6


@pytest.mark.parametrize(
    "model", [models.Maxent(features="lqp"), ["glm", models.Maxent(features="lqp")]]
)
def test_a_true_interaction_comes_first(model):
    found = explain.interactions(narrow_niche(model, interaction=2))
    assert found.index[0] == ("a", "b")
    assert found.iloc[0] > 1


def test_a_classifier_that_can_be_certain_is_measured_by_its_suitability():
    model = narrow_niche(KNeighborsClassifier())
    surface = explain.partial_dependence(model, ["a", "b"], points=20, method="mean")
    assert_close(
        explain.interactions(model)["a", "b"], explain.interaction_size(4 * surface.values)
    )


@pytest.mark.parametrize("call", ["interactions", "response_curves", "permutation_importance"])
def test_a_bare_classifier_is_refused(call):
    with pytest.raises(TypeError, match="Pass a classifier to fit"):
        getattr(explain, call)(GaussianNB().fit([[0], [1]], [0, 1]))


@pytest.mark.parametrize("values_per_call", [1, 2**22])
def test_importance_equals_shuffling_a_table_by_hand(train, monkeypatch, values_per_call):
    monkeypatch.setattr("xsdm.explain.importance._VALUES_PER_CALL", values_per_call)
    model = fit(train, quick("brt", tree_complexity=1))
    rng = np.random.default_rng(3)
    intact = roc_auc_score(train["y"], model.predict(train))
    found = explain.permutation_importance(model, train, train["y"], repeats=3, random_state=3)
    for name in model.predictors:
        tables = [train.assign(**{name: rng.permutation(train[name])}) for _ in range(3)]
        losses = [intact - roc_auc_score(train["y"], model.predict(each)) for each in tables]
        assert_close(found.loc[name, ["importance", "sd"]], [np.mean(losses), np.std(losses)], 1e-9)


def test_a_predictor_that_is_constant_at_the_sites_has_no_importance(train):
    found = explain.permutation_importance(fit(train, "glm"), train.assign(x1=0.0), train["y"])
    assert found.loc["x1", "importance"] == 0
