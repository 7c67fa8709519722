import numpy as np
import pytest
from helpers import PREDICTORS, assert_close, quick, reference
from sklearn import inspection

import xsdm
from xsdm import explain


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
