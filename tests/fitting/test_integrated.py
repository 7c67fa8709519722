"""Records with a survey, and records with layers of bias."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, reference
from scipy.optimize import minimize
from scipy.special import expit

import xsdm
from xsdm.evaluation import auc
from xsdm.models import GLM

HABITAT = {"predictors": ["x1", "x2"], "cv": None, "random_state": 0}


@pytest.fixture(scope="module")
def sources():
    table = reference("integrated_input.csv")
    return table[table["source"] == "po"], table[table["source"] == "pa"]


def joint(records, cells, survey, model, **options):
    return xsdm.fit(
        records.drop(columns=["sp1", "sp2", "sp3"]),
        model,
        background=cells,
        survey=survey.drop(columns="bias"),
        response="sp1",
        bias=["bias"],
        effort="area",
        **HABITAT | options,
    )


@pytest.mark.parametrize("case", ["joint", "joint_binary"])
def test_the_joint_glm_equals_r(sources, case):
    cells, survey = sources
    records = cells.loc[cells.index.repeat(cells["sp1"])]
    if case == "joint_binary":
        records, cells = cells[cells["sp1"] > 0], cells[cells["sp1"] == 0]
    model = joint(records, cells, survey, GLM(terms="linear"))
    expected = reference("integrated.json")[case]
    found = model.tables["coefficients"]
    assert list(found.index) == ["intercept", "x1", "x2", "records", "bias"]
    assert_close(found["estimate"], list(expected["coef"].values()), 1e-6)
    assert_close(found["standard_error"], list(expected["se"].values()), 1e-6)
    intercept, *slopes = list(expected["coef"].values())[:3]
    density = np.exp(intercept + survey[["x1", "x2"]] @ slopes)
    assert_close(model.predict(survey), 1 - np.exp(-survey["area"].median() * density), 1e-6)


def test_squares_and_classes_maximise_the_likelihood_in_their_own_units(sources):
    cells, survey = (
        table.assign(x1=table["x1"] + 2, soil=np.where(table.index % 3, "clay", "sand"))
        for table in sources
    )
    records = cells.loc[cells.index.repeat(cells["sp1"])]
    model = joint(records, cells, survey, "glm", predictors=["soil", "x1"])

    def density(beta, at):
        terms = beta[1] * at["x1"] + beta[2] * at["x1"] ** 2 + beta[3] * (at["soil"] == "sand")
        return np.exp(beta[0] + terms).to_numpy()

    def loss(beta):
        thinning = np.exp(beta[4] + beta[5] * cells["bias"] + beta[6] * cells["bias"] ** 2)
        expected = cells["area"] * density(beta, cells) * thinning
        within = survey["area"] * density(beta, survey)
        of_survey = np.where(survey["sp1"], np.log(-np.expm1(-within)), -within).sum()
        return (expected - cells["sp1"] * np.log(expected)).sum() - of_survey

    found = model.tables["coefficients"]["estimate"]
    best = minimize(loss, found.round(1), method="BFGS").x
    assert list(found.index[1:4]) == ["x1", "x1^2", "soil=sand"]
    assert_close(found, best, 1e-3)
    chance = 1 - np.exp(-survey["area"].median() * density(best, survey))
    assert_close(model.predict(survey), chance, 1e-3)


@pytest.fixture(scope="module")
def world():
    """People look near roads, which avoid the high ``x1`` that the species likes."""
    rng = np.random.default_rng(0)
    cells = pd.DataFrame(rng.normal(size=(6000, 2)), columns=["x1", "x2"])
    cells["road"] = 0.7 * cells["x1"] + 0.7 * rng.normal(size=len(cells))
    cells["chance"] = expit(cells["x1"] - 0.5 * cells["x2"] - 1.5)
    cells["seen"] = (rng.random(len(cells)) < cells["chance"]).astype(int)
    effort = np.exp(-1.5 * cells["road"])
    records = cells.sample(400, weights=cells["chance"] * effort, replace=True, random_state=0)
    return cells, records[["x1", "x2", "road"]], cells[["x1", "x2", "road"]][:2000]


@pytest.mark.parametrize("algorithm", ["ensemble", "glm"])
def test_layers_of_bias_take_it_out_of_the_map(world, algorithm):
    cells, records, background = world

    def agreement(**options):
        model = xsdm.fit(records, algorithm, background=background, **HABITAT, **options)
        predicted = model.predict(cells[["x1", "x2"]])
        return cells["chance"].corr(pd.Series(predicted), method="spearman")

    assert agreement() < 0.5
    assert agreement(bias="road") > 0.85


@pytest.mark.parametrize("algorithm", ["domain", ["glm", "bioclim"]])
def test_an_envelope_cannot_correct_bias(world, algorithm):
    _, records, background = world
    with pytest.raises(ValueError, match="from the presences alone"):
        xsdm.fit(records, algorithm, background=background, bias="road", **HABITAT)


def test_a_survey_corrects_the_records_and_sets_the_level(world, tmp_path):
    cells, records, background = world
    survey, test = cells[:400], cells[400:]
    model = xsdm.fit(
        records, "maxent", background=background, survey=survey, response="seen", **HABITAT
    )
    predicted = model.predict(test)
    assert auc(test["seen"], predicted) > auc(test["seen"], test["chance"]) - 0.03
    assert predicted.mean() == pytest.approx(survey["seen"].mean(), abs=0.02)
    assert np.abs(predicted - test["chance"]).mean() < 0.07
    model.save(tmp_path / "both.xsdm")
    assert_close(xsdm.load(tmp_path / "both.xsdm").predict(test), predicted, 0)


def test_records_give_the_shape_that_a_small_survey_cannot(world):
    cells, _, background = world
    records = cells.sample(400, weights=cells["chance"], random_state=0)[["x1", "x2"]]
    survey = cells[cells["x1"].abs() < 0.1][:40]  # It sees nothing of the main gradient.
    model = xsdm.fit(
        records, "maxent", background=background, survey=survey, response="seen", **HABITAT
    )
    assert np.corrcoef(model.predict(cells), cells["chance"])[0, 1] > 0.85


def test_uneven_survey_effort_is_not_mistaken_for_habitat(world):
    cells, _, background = world
    rng = np.random.default_rng(1)
    records = cells.sample(300, weights=cells["chance"], random_state=0)[["x1", "x2"]]
    hours = np.exp(cells["x2"] + 0.7 * rng.normal(size=len(cells)))
    seen = rng.random(len(cells)) < 1 - (1 - cells["chance"]) ** hours
    survey = cells.assign(hours=hours, seen=seen)[:800]

    def error(**options):
        options |= {"background": background, "survey": survey, "response": "seen"}
        predicted = xsdm.fit(records, "maxent", **options, **HABITAT).predict(cells)
        return np.abs(predicted - cells["chance"]).mean()

    assert error(effort="hours") < 0.6 * error()
