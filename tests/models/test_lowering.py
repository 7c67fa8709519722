"""Whatever classifier a user brings, the map is its own ``predict_proba``, or is refused."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from helpers import as_raster, assert_close
from sklearn import ensemble
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)
from sklearn.tree import DecisionTreeClassifier

import xsdm
from xsdm.models.lowering import Opaque, lower, lower_by_name
from xsdm.scorers.tiles import score_rows

NUMBERS = [30, 10, 20]
TEXTS = ["peat", "clay", "sand"]


def sites(seed, count, classes=NUMBERS, dtype="f8"):
    """Values in tenths, so that new cells fall on the thresholds between the training sites."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "mean temp": rng.normal(15, 8, count).round(1).astype(dtype),
            "rain": rng.normal(90, 20, count).round(1).astype(dtype),
            "soil": rng.choice(classes, count),
        }
    )
    if classes is not TEXTS:
        table["soil"] = table["soil"].astype(dtype)
    link = (table["mean temp"] - 15) / 8 + 3 * (table["soil"] == classes[2]) - 1
    return table, (link + rng.logistic(size=count) > 0).to_numpy().astype(int)


def mapped(estimator, table, **options):
    return as_raster(table).sdm.predict(estimator, **options)[0]


def boosted(kind=lgb.LGBMClassifier, **settings):
    return kind(n_estimators=25, min_data_per_group=5, n_jobs=1, verbose=-1, **settings)


def forest():
    return ensemble.RandomForestClassifier(8, random_state=0)


def encoded(encoder, last):
    columns = make_column_transformer((encoder, ["soil"]), remainder=StandardScaler())
    return make_pipeline(columns, last)


class Tempered(lgb.LGBMClassifier):
    def predict_proba(self, X):
        return 0.25 + super().predict_proba(X) / 2


class TemperedGLM(xsdm.models.GLM):
    def predict_proba(self, X):
        return 0.25 + super().predict_proba(X) / 2


ZOO = {
    "forest": forest(),
    "extra trees": ensemble.ExtraTreesClassifier(5),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=10),
    "exponential": ensemble.GradientBoostingClassifier(n_estimators=10, loss="exponential"),
    "histogram": ensemble.HistGradientBoostingClassifier(max_iter=5),
    "adaboost": ensemble.AdaBoostClassifier(n_estimators=5),
    "voting": ensemble.VotingClassifier([("a", forest()), ("b", GaussianNB())], voting="soft"),
    "logistic": LogisticRegression(max_iter=999),
    "scaled logistic": make_pipeline(StandardScaler(), LogisticRegression()),
    "scaled forest": make_pipeline(StandardScaler(), forest()),
    "twice scaled": make_pipeline(StandardScaler(with_std=False), StandardScaler(), forest()),
    "scaled lightgbm": make_pipeline(StandardScaler().set_output(transform="pandas"), boosted()),
    "min-max tree": make_pipeline(MinMaxScaler(), DecisionTreeClassifier()),
    "discriminant": QuadraticDiscriminantAnalysis(),
    "neighbours": KNeighborsClassifier(),
    "calibrated": CalibratedClassifierCV(forest(), cv=2),
    "search": GridSearchCV(DecisionTreeClassifier(), {"max_depth": [2, 5]}, cv=2),
    "lightgbm": boosted(),
    "sigmoid": boosted(sigmoid=0.4),
    "dart": boosted(boosting_type="dart"),
    "lightgbm forest": boosted(boosting_type="rf", subsample=0.6, subsample_freq=1),
    "linear trees": boosted(linear_tree=True),
    "early stop": boosted(pred_early_stop=True, pred_early_stop_freq=2, pred_early_stop_margin=1),
    "subclass": boosted(Tempered),
    "own subclass": TemperedGLM(),
}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ZOO)
def test_the_map_is_the_estimators_own(name, dtype):
    estimator = clone(ZOO[name]).fit(*sites(0, 300, dtype=dtype))
    cells, _ = sites(1, 1500, dtype=dtype)
    _, scorer = lower_by_name(estimator, None, dict(cells.dtypes))
    found = (
        mapped(estimator, cells) if dtype == "f8" else score_rows(scorer, cells.to_numpy())[:, 0]
    )
    assert_close(found, estimator.predict_proba(cells)[:, 1], 5e-6)


def test_float32_layers_are_scaled_in_float32():
    estimator = clone(ZOO["scaled forest"]).fit(*sites(0, 300, dtype="f4"))
    cells, _ = sites(1, 1500, dtype="f4")
    assert_close(mapped(estimator, cells), estimator.predict_proba(cells)[:, 1], 5e-6)


@pytest.mark.parametrize("name", ["scaled logistic", "twice scaled", "scaled lightgbm", "dart"])
def test_what_agrees_keeps_its_kernel(name):
    assert not isinstance(lower(clone(ZOO[name]).fit(*sites(0, 300))), Opaque)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_layers_of_whole_numbers_are_scaled_in_their_own_precision(dtype):
    table, y = sites(0, 300)
    estimator = clone(ZOO["scaled forest"]).fit((10 * table).round().astype(dtype), y)
    cells = (10 * sites(1, 1500)[0]).round().astype(dtype)
    _, scorer = lower_by_name(estimator, None, dict(cells.dtypes))
    found = score_rows(scorer, cells.to_numpy())[:, 0]
    assert_close(found, estimator.predict_proba(cells)[:, 1], 5e-6)


@pytest.mark.parametrize("name", ["forest", "lightgbm", "neighbours", "scaled logistic"])
@pytest.mark.parametrize(
    "labels",
    [
        ("pseudo-absence", "presence"),
        ("absent", "Present"),
        ("background", "Bradypus"),
        ("unoccupied", "occupied"),
        ("not detected", "detected"),
        ("N", "Y"),
        ("0", "1"),
        (False, True),
        (-1, 1),
    ],
)
def test_presence_is_found_from_the_labels(name, labels):
    table, y = sites(0, 200)
    estimator = clone(ZOO[name]).fit(table, np.array(labels)[y])
    column = list(estimator.classes_).index(labels[1])
    assert_close(mapped(estimator, table), estimator.predict_proba(table)[:, column], 5e-6)


@pytest.mark.parametrize("labels", [(1, 2), ("a", "b"), ("absent", "background"), (-1, 0)])
def test_labels_that_do_not_say_are_refused(labels):
    table, y = sites(0, 100)
    with pytest.raises(ValueError, match="which of the estimator's classes"):
        mapped(GaussianNB().fit(table, np.array(labels)[y]), table)


def test_other_refusals():
    table, y = sites(0, 100)
    with pytest.raises(ValueError, match="in that order"):
        mapped(GaussianNB().fit(table, y), table, predictors=list(table)[::-1])
    with pytest.raises(ValueError, match="two classes"):
        mapped(forest().fit(table, np.column_stack([y, y])), table)
    with pytest.raises(ValueError, match="objective 'binary'"):
        mapped(lgb.train({"verbose": -1, "num_threads": 1}, lgb.Dataset(table, y), 2), table)


def as_category(table, classes, ordered=False):
    return table.assign(
        soil=table["soil"]
        .astype(object)
        .map({c: c for c in classes})
        .astype(pd.CategoricalDtype(classes, ordered))
    )


PASS_THROUGH = make_column_transformer((StandardScaler(), ["rain"]), remainder="passthrough")
WITH_CATEGORIES = {
    "plain": boosted(),
    "pipeline": make_pipeline(boosted()),
    "columns": make_pipeline(PASS_THROUGH.set_output(transform="pandas"), boosted()),
    "subclass": boosted(Tempered),
    "linear trees": boosted(linear_tree=True),
    "search": GridSearchCV(boosted(), {"num_leaves": [3, 6]}, cv=2),
    "calibrated": CalibratedClassifierCV(boosted(), cv=2),
    "histogram": ensemble.HistGradientBoostingClassifier(max_iter=5),
    "one-hot": encoded(OneHotEncoder(handle_unknown="ignore"), LogisticRegression()),
    "imputed": encoded(
        make_pipeline(
            SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
        ),
        forest(),
    ),
}


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("classes", [NUMBERS, TEXTS])
@pytest.mark.parametrize("name", WITH_CATEGORIES)
def test_categories_reach_the_estimator_as_it_knows_them(name, classes, ordered):
    table, y = sites(0, 300, classes)
    estimator = clone(WITH_CATEGORIES[name]).fit(as_category(table, classes, ordered), y)
    cells, _ = sites(1, 300, classes)
    expected = estimator.predict_proba(as_category(cells, classes, ordered))[:, 1]
    assert_close(mapped(estimator, cells), expected, 5e-6)


@pytest.mark.parametrize("ordered", [False, True])
def test_an_unseen_class_follows_the_estimators_rule(ordered):
    table, y = sites(0, 300)
    estimator = boosted().fit(as_category(table, NUMBERS, ordered), y)
    cells = table.assign(soil=15.0)
    expected = estimator.predict_proba(as_category(cells, NUMBERS, ordered))[:, 1]
    assert_close(mapped(estimator, cells), expected, 5e-6)


def test_lightgbm_whose_categorical_feature_is_another_column():
    table, y = sites(0, 400)
    table["zone"] = np.resize([4, 7, 9], 400)
    given = as_category(table, NUMBERS)
    estimator = boosted().fit(given, y, categorical_feature=["zone"])
    assert_close(mapped(estimator, table), estimator.predict_proba(given)[:, 1], 5e-6)
    # Now either column could have held the codes.
    estimator.fit(given.assign(zone=np.resize([0, 1, 2], 400)), y, categorical_feature=["zone"])
    with pytest.raises(ValueError, match="which columns"):
        mapped(estimator, table)


def test_a_pipeline_that_makes_its_own_categories():
    def banded(table):
        return table.assign(rain=pd.cut(table["rain"], [0, 80, 100, 999], labels=[7, 8, 9]))

    table, y = sites(0, 300)
    estimator = make_pipeline(FunctionTransformer(banded), boosted()).fit(table, y)
    assert_close(mapped(estimator, table), estimator.predict_proba(table)[:, 1], 5e-6)


@pytest.mark.parametrize("classes", [NUMBERS, TEXTS])
@pytest.mark.parametrize("kind", ["one-hot", "ordinal", "alone", "histogram"])
def test_fit_gives_a_pipeline_the_users_own_classes(kind, classes):
    one_hot = OneHotEncoder(categories=[sorted(classes)], handle_unknown="ignore")
    estimator = {
        "one-hot": encoded(one_hot, LogisticRegression()),
        "ordinal": encoded(
            OrdinalEncoder(categories=[sorted(classes)]), DecisionTreeClassifier(max_depth=2)
        ),
        "alone": make_pipeline(one_hot, LogisticRegression()),
        "histogram": ensemble.HistGradientBoostingClassifier(
            max_iter=5, categorical_features=["soil"]
        ),
    }[kind]
    table, y = sites(0, 300, classes)
    table = table[["soil"]] if kind == "alone" else table
    options = {"absences": table[y == 0], "categorical": ["soil"], "cv": None}
    model = xsdm.fit(table[y == 1], estimator, **options)
    assert_close(
        mapped(model, table), clone(estimator).fit(table, y).predict_proba(table)[:, 1], 5e-6
    )


@pytest.mark.parametrize("name", ["scaled forest", "scaled lightgbm", "early stop", "subclass"])
def test_fit_maps_what_its_estimator_predicts(name):
    table, y = sites(0, 300)
    model = xsdm.fit(table[y == 1], ZOO[name], absences=table[y == 0], cv=None)
    cells, _ = sites(1, 1500)
    assert_close(mapped(model, cells), model.estimators[0].predict_proba(cells)[:, 1], 5e-6)
