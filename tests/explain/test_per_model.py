"""A mapping of models gives what each of them gives alone."""

import numpy as np
import pandas as pd
import pytest
from helpers import PREDICTORS, quick
from pandas.testing import assert_frame_equal, assert_series_equal

import xsdm
from xsdm import explain


@pytest.fixture(scope="module")
def many(train):
    """The second has narrower ranges, never saw the class 'a', and lacks the predictor x2."""
    part = train[(train["x1"] > train["x1"].quantile(0.2)) & (train["cat"] != "a")]
    tables = {
        "wide": train[[*PREDICTORS, "y"]],
        "narrow": part[[*PREDICTORS, "y"]].drop(columns="x2"),
    }
    models = {
        name: xsdm.fit(table, quick("rf"), response="y", cv=None, random_state=0)
        for name, table in tables.items()
    }
    return xsdm.SpeciesModels(models, {"lost": "Too few records."})


@pytest.mark.parametrize("call", ["contributions", "permutation_importance", "interactions"])
def test_tables_gain_a_leading_level(many, call):
    function = getattr(explain, call)
    found = function(many)
    assert found.index.unique("species").tolist() == ["wide", "narrow"]
    for name, model in many.items():
        assert_frame_equal(pd.DataFrame(found.loc[name]), pd.DataFrame(function(model)))
    assert function(dict(many)).index.names[0] == "model"
    assert function(many, dim="taxon").index.names[0] == "taxon"


def test_each_model_can_have_its_own_observations(many, train):
    observed = pd.DataFrame({"narrow": 1 - train["y"], "wide": train["y"]})
    own = explain.permutation_importance(many, train, observed, metric="tss")
    shared = explain.permutation_importance(many, train, train["y"], metric="tss")
    for name, model in many.items():
        for found, y in (own, observed[name]), (shared, train["y"]):
            alone = explain.permutation_importance(model, train, y, metric="tss")
            assert_frame_equal(found.loc[name], alone)
    with pytest.raises(ValueError, match="key of observed 'narrow'"):
        explain.permutation_importance(many, train, {"wide": train["y"]})
    with pytest.raises(ValueError, match="one value for each"):
        explain.permutation_importance(many, train, train["y"][1:])


def test_each_curve_spans_its_own_models_training_range(many):
    found = explain.partial_dependence(many, "x1", points=7)
    assert found.dims == found["x1"].dims == ("species", "x1_step")
    for name, model in many.items():
        alone = explain.partial_dependence(model, "x1", points=7)
        np.testing.assert_array_equal(found.sel(species=name), alone)
        np.testing.assert_array_equal(found["x1"].sel(species=name), alone["x1"])
    assert len(found.plot.line(x="x1", hue="species")) == 2


def test_classes_line_up_by_name(many):
    found = explain.partial_dependence(many, ["cat", "x1"], points=4, method="mean")
    assert found.dims == ("species", "cat", "x1_step")
    assert found.sel(species="narrow", cat="a").isnull().all()
    for name, model in many.items():
        alone = explain.partial_dependence(model, ["cat", "x1"], points=4, method="mean")
        np.testing.assert_array_equal(found.sel(species=name, cat=alone["cat"]), alone)


def test_response_curves_hold_the_models_that_use_each_predictor(many):
    found = explain.response_curves(many, points=5)
    assert list(found) == list(many["wide"].predictors)
    assert found["x2"]["species"].values.tolist() == ["wide"]
    for name, model in many.items():
        for predictor, alone in explain.response_curves(model, points=5).items():
            own = found[predictor].sel(species=name).values
            np.testing.assert_array_equal(own[~np.isnan(own)], alone)


def test_a_tuple_is_one_key(many):
    models = {("b", 1): many["wide"], ("a", 2): many["narrow"]}
    found = explain.contributions(models)
    assert found.index.names == ["model", "predictor"]
    own = found[[key == ("a", 2) for key, _ in found.index]].droplevel("model")
    assert_series_equal(own, explain.contributions(many["narrow"]))
    assert explain.partial_dependence(models, "x1")["model"].values.tolist() == list(models)


def test_refusals_say_what_is_wrong(many):
    with pytest.raises(ValueError, match="For 'narrow': Unknown predictor 'x2'"):
        explain.response_curves(many, ["x2"])
    with pytest.raises(ValueError, match="no model"):
        explain.interactions({})
    with pytest.raises(TypeError, match="not str"):
        explain.contributions({"wide": "rf"})
    with pytest.raises(ValueError, match="this is one model"):
        explain.contributions(many["wide"], dim="species")
    with pytest.raises(ValueError, match="already named 'x1'"):
        explain.partial_dependence(many, "x1", dim="x1")
