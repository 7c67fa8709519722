"""Accuracy on public data, against R's figures."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xsdm
from xsdm import explain, models


def test_sloths_against_a_buffer_with_a_pca(bradypus, tmp_path):
    env, sloths = bradypus
    area = env.sdm.background_mask(sloths, buffer_km=500)
    background = env.sdm.sample_background(10_000, mask=area, random_state=0)
    model = env.sdm.fit(sloths, "brt", background=background, pca=True, random_state=0)
    xsdm.write(env.sdm.predict(model), tmp_path / "sloth.zarr")
    assert (model.counts["presences"], len(model.fold_scores)) == (94, 5)
    assert 0.55 < model.scores["auc"] < 0.75
    assert xr.open_zarr(tmp_path / "sloth.zarr")["suitability"].count() == 9766


@pytest.mark.parametrize("name", models.ALGORITHMS)
def test_every_algorithm_on_bradypus(bradypus, name):
    env, sloths = bradypus
    model = models.BART(n_trees=50, n_draws=40, burn_in=60) if name == "bart" else name
    fits = [env.sdm.fit(sloths, model, cv=5, random_state=seed) for seed in range(3)]
    floor = (
        0.75
        if name in ("bioclim", "domain", "mahalanobis", "cta")
        else 0.86
        if name == "brt"
        else 0.85
    )
    assert np.mean([fit.scores["auc"] for fit in fits]) >= floor
    assert env.sdm.predict(fits[0]).count() == 9766


def test_brt_on_eels_agrees_with_gbm_step(data):
    train, test = (
        pd.read_csv(data / "anguilla" / f"Anguilla_{part}.csv") for part in ("train", "test")
    )
    ones, zeros = (
        train[train["Angaus"] == k].drop(columns=["Site", "Angaus", "LocSed"]) for k in (1, 0)
    )
    brt = models.BRT(learning_rate=0.01, tree_complexity=5, bag_fraction=0.5)
    fits = [xsdm.fit(ones, brt, absences=zeros, cv=None, random_state=seed) for seed in (1, 2, 3)]
    summary = sum(fit.estimators[0].cv_summary_["mean"] for fit in fits) / 3
    assert summary["auc"] >= 0.865
    assert summary["deviance"] <= 0.70
    assert (
        np.mean(
            [
                xsdm.evaluation.auc(test["Angaus_obs"], f.predict(test.assign(Method="electric")))
                for f in fits
            ]
        )
        >= 0.855
    )
    assert sum(map(explain.contributions, fits)).idxmax() == "SegSumT"
    assert ("SegSumT", "USRainDays") in sum(map(explain.interactions, fits)).nlargest(3).index
    grids = xsdm.open_predictors(data / "anguilla" / "Anguilla_grids.tif")
    assert (
        grids.assign(Method=xr.full_like(grids["DSDam"], "electric", object))
        .sdm.predict(fits[0])
        .count()
        == 8058
    )
