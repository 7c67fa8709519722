import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, cell_table, nothing_computed, reference
from scipy.spatial.distance import cdist, pdist

import xsdm
from xsdm.evaluation.dissimilarity import applicability
from xsdm.project.applicability import applicability as applicability_map

CAST = reference("aoa.json")
NAMES = list(CAST["weights"])
TRAIN = reference("aoa_train.csv")
QUERY = reference("aoa_query.csv")


@pytest.mark.parametrize("case", ["plain", "weighted", "cv", "weighted_cv"])
def test_it_equals_cast(case):
    weights = CAST["weights"] if "weighted" in case else None
    folds = TRAIN["fold"] if "cv" in case else None
    found = applicability(TRAIN[NAMES], QUERY, weights=weights, folds=folds)
    assert_close(found["dissimilarity"], QUERY[f"di_{case}"])
    assert_close(found["applicable"], QUERY[f"aoa_{case}"])
    for name in "threshold", "mean_distance":
        assert_close(found.attrs[name], CAST[case][name])


def test_a_class_is_an_indicator_per_level_and_an_unseen_one_is_all_zeros():
    train = TRAIN[["temp"]].assign(soil=np.array(["clay", "sand", "peat"])[TRAIN["fold"] % 3])
    query = pd.DataFrame({"temp": [9.0, 12.0], "soil": ["sand", "rock"]})
    dummies = pd.get_dummies(train, dtype=float)
    asked = pd.get_dummies(query, dtype=float).reindex(columns=dummies.columns, fill_value=0)
    scale = dummies.std() / [1, 3, 3, 3]
    expected = cdist(asked / scale, dummies / scale).min(axis=1) / pdist(dummies / scale).mean()
    assert_close(applicability(train, query, weights=[1, 3])["dissimilarity"], expected)


@pytest.mark.parametrize("far", [0, 1e4, 1e30])
def test_scattered_sites_in_many_dimensions_are_exact(far):
    train, query = map(pd.DataFrame, np.random.default_rng(0).normal(size=(2, 700, 10)))
    query[::9] += far
    expected = cdist(query / train.std(), train / train.std()).min(axis=1)
    found = applicability(train, query)
    assert_close(found["dissimilarity"] * found.attrs["mean_distance"], expected, 1e-12)


def test_incomplete_training_rows_are_counted():
    train = TRAIN[NAMES].mask(TRAIN[NAMES] > 1500)
    with pytest.warns(xsdm.SDMWarning, match=f"Left out {train.isna().any(axis=1).sum()} rows"):
        found = applicability(train, QUERY)
    pd.testing.assert_frame_equal(found, applicability(train.dropna(), QUERY))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"temp": 1}}, "no weight for 'rain'"),
        ({"weights": [1, 2]}, "one number for each"),
        ({"weights": [0, 0, -1, 0]}, "has a weight"),
        ({"folds": [0, 1]}, "a label for each"),
        ({"folds": np.zeros(len(TRAIN))}, "different folds"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        applicability(TRAIN[NAMES], QUERY, **options)


def test_the_map_uses_the_models_importances_and_folds(env, model, tmp_path):
    warmer = env.assign(temperature=env["temperature"] + 3)
    train = model.training.table.astype({"soil": "category"})
    weights = xsdm.explain.permutation_importance(model)["importance"]
    folds = model.held_out.sort_values("row")["fold"]
    expected = applicability(train, cell_table(warmer), weights=weights, folds=folds)
    model.save(tmp_path / "m.xsdm")
    with nothing_computed():
        lazy = applicability_map(warmer.chunk(37), xsdm.load(tmp_path / "m.xsdm"))
    assert_close(cell_table(lazy), expected, 1e-6)
    assert 0.2 < expected["applicable"].mean() < 0.99
    assert lazy.identical(applicability_map(warmer, model))


def test_a_mapping_and_a_model_of_presences_alone(env, presences, model):
    envelope = xsdm.fit(env.sdm.sample(presences), "bioclim", predictors=["temperature"])
    maps = applicability_map(env, {"brt": model, "bioclim": envelope})["applicable"]
    assert maps.dims == ("model", "y", "x")
    assert maps.sel(model="bioclim").mean() < maps.sel(model="brt").mean()
