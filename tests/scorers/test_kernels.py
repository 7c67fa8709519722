"""Each kernel against NumPy, SciPy or the library that fitted it."""

import pickle

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from helpers import as_raster, assert_close
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from xsdm.models.lowering import Opaque, lower
from xsdm.scorers.affine import Affine, Clamp, Products
from xsdm.scorers.curves import Curve, Curves
from xsdm.scorers.forest import Forest
from xsdm.scorers.links import ChiSquareTail, Link
from xsdm.scorers.nearest import Nearest
from xsdm.scorers.radial import KernelSum
from xsdm.scorers.tiles import score_into, score_rows

seeds = st.integers(0, 2**16)


def problem(seed, rows=400, columns=5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    y = X[:, 0] - X[:, 1] ** 2 + X[:, 2] * X[:, 3] + rng.normal(size=rows) > -1
    return rng, X, y


def around_thresholds(rng, forest, columns, dtype):
    """Random rows whose values lie on the model's thresholds, or one step to either side."""
    X = rng.normal(size=(1000, columns)).astype(dtype)
    for column in range(columns):
        cuts = forest.value[(forest.left >= 0) & (forest.input == column)].astype(dtype)
        if len(cuts):
            nearby = np.r_[cuts, np.nextafter(cuts, dtype(9)), np.nextafter(cuts, dtype(-9))]
            X[:700, column] = rng.choice(nearby, 700)
    return X


@given(seeds, st.sampled_from([2, 6, 17, 63, 300]), st.sampled_from([np.float32, np.float64]))
def test_lightgbm_on_its_own_thresholds(seed, leaves, dtype):
    rng, X, y = problem(seed, rows=1200)
    X[:, 4] = X[:, 4].round()  # Gives splits at LightGBM's special zero.
    settings = {
        "objective": "binary",
        "num_leaves": leaves,
        "min_data_in_leaf": 1,
        "num_threads": 1,
        "verbose": -1,
    }
    booster = lgb.train(settings, lgb.Dataset(X, y), 40)
    scorer = lower(booster)
    cells = around_thresholds(rng, scorer.steps[0], 5, dtype)
    cells[-3:, 4] = -1e-35, 1e-35, 0
    assert_close(score_rows(scorer, cells)[:, 0], booster.predict(cells, num_threads=1), 1e-6)


@given(seeds, st.sampled_from([3, 14, 70]))
def test_lightgbm_categories(seed, classes):
    rng, X, y = problem(seed, rows=1500)
    X[:, 4] = 3 * rng.integers(classes, size=len(X))
    y ^= X[:, 4] % 2 == 0
    settings = {
        "objective": "binary",
        "min_data_per_group": 3,
        "cat_smooth": 1,
        "num_threads": 1,
        "verbose": -1,
    }
    booster = lgb.train(settings, lgb.Dataset(X, y, categorical_feature=[4]), 30)
    cells = rng.normal(size=(2000, 5))
    cells[:, 4] = np.r_[rng.integers(-2, 3 * classes + 9, 1000), rng.uniform(-2, 3 * classes, 1000)]
    scorer = lower(booster)
    assert len(scorer.steps[0].set_members)
    assert_close(score_rows(scorer, cells)[:, 0], booster.predict(cells, num_threads=1), 1e-6)


def test_ten_thousand_trees_keep_their_precision():
    rng, X, y = problem(0)
    settings = {
        "objective": "binary",
        "num_leaves": 6,
        "learning_rate": 0.002,
        "num_threads": 1,
        "verbose": -1,
    }
    booster, cells = lgb.train(settings, lgb.Dataset(X, y), 10_000), rng.normal(size=(500, 5))
    assert_close(
        score_rows(lower(booster), cells)[:, 0], booster.predict(cells, num_threads=1), 1e-6
    )


@pytest.mark.parametrize("classes", [["b", "a", "c"], [30, 10, 20]])
def test_lightgbm_with_pandas_categories_and_spaced_names(classes):
    rng, X, y = problem(0)
    table = pd.DataFrame(
        {"mean temp": X[:, 0], "soil": pd.Categorical(rng.choice(classes, 400), classes)}
    )
    y ^= table["soil"] == classes[1]
    fitted = lgb.LGBMClassifier(n_estimators=20, min_data_per_group=5, n_jobs=1, verbose=-1).fit(
        table, y
    )
    assert_close(as_raster(table).sdm.predict(fitted)[0], fitted.predict_proba(table)[:, 1], 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("estimator", "rows"),
    [
        (RandomForestClassifier(20, random_state=0), 600),
        (RandomForestClassifier(3, random_state=0), 9000),
        (ExtraTreesClassifier(10, class_weight="balanced", random_state=0), 600),
        (DecisionTreeClassifier(random_state=0), 600),
        (GradientBoostingClassifier(n_estimators=30, random_state=0), 600),
    ],
)
def test_sklearn_trees_on_their_own_thresholds(estimator, rows, dtype):
    rng, X, y = problem(1, rows)
    scorer = lower(estimator.fit(X, y))
    cells = around_thresholds(rng, scorer.steps[0], 5, dtype)
    assert_close(score_rows(scorer, cells)[:, 0], estimator.predict_proba(cells)[:, 1], 1e-6)


def test_a_linear_pipeline_is_lowered():
    _, X, y = problem(2)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(5 * X + 100, y)
    assert not isinstance(lower(pipeline), Opaque)
    assert_close(
        score_rows(lower(pipeline), 5 * X + 100)[:, 0], pipeline.predict_proba(5 * X + 100)[:, 1]
    )


@given(seeds, st.integers(1, 300), st.sampled_from([1, 20]))
def test_ranks_equal_searchsorted_however_skewed(seed, count, skew):
    rng = np.random.default_rng(seed)
    edges = np.sort(np.exp(skew * rng.normal(size=count)).clip(0, 1e30))
    x = np.r_[
        edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf), -1e37, 1e37, rng.normal(size=50)
    ]
    ranks = Curves.of([Curve.steps(0, edges, np.arange(count + 1.0))], "sum")
    np.testing.assert_array_equal(score_rows(ranks, x[:, None])[:, 0], np.searchsorted(edges, x))


@given(seeds, st.integers(1, 500), st.integers(1, 9), st.booleans())
def test_nearest_equals_a_full_scan(seed, count, dimensions, squared):
    rng = np.random.default_rng(seed)
    sites, cells = (
        rng.normal(size=(count, dimensions)).round(1),
        rng.normal(size=(300, dimensions)).cumsum(0) / 9,
    )
    expected = cdist(cells, sites, "sqeuclidean" if squared else "cityblock").min(axis=1)
    assert_close(score_rows(Nearest(sites, squared), cells)[:, 0], expected)


@pytest.mark.parametrize(
    ("link", "expected", "tolerance"),
    [
        (Link("logistic"), stats.logistic.cdf, 1e-10),
        (Link("probit"), stats.norm.cdf, 1e-7),
        (Link("cloglog"), lambda x: -np.expm1(-np.exp(x.clip(max=700))), 1e-10),
        *((ChiSquareTail(k), lambda x, k=k: stats.chi2.sf(1 - x, k), 2e-7) for k in (1, 2, 7, 60)),
    ],
)
def test_links(link, expected, tolerance):
    x = np.r_[-1e30, np.linspace(-120, 40, 3001), 1e30]
    assert_close(score_rows(link, x[:, None])[:, 0], expected(x), tolerance)


def test_linear_and_radial_kernels():
    rng, X, _ = problem(3, 333)
    weights, centres, low, high = (
        rng.normal(size=(3, 5)),
        rng.normal(size=(40, 5)),
        -np.ones(5),
        np.arange(5.0),
    )
    assert_close(score_rows(Affine(weights, low[:3]), X, 3), X @ weights.T - 1)
    assert_close(score_rows(Clamp(low, high), X, 5), X.clip(low, high))
    products = Products(np.array([[0, 0], [1, 4]]), np.array([2.0, 3.0]), low[:2], high[1:3])
    assert_close(
        score_rows(products, X)[:, 0],
        2 * (X[:, 0] ** 2).clip(-1, 1) + 3 * (X[:, 1] * X[:, 4]).clip(-1, 2),
    )
    bumps = np.exp(-cdist(X, centres, "sqeuclidean"))
    assert_close(
        score_rows(KernelSum(centres, centres[:, 0], 2.0), X)[:, 0], 2 + bumps @ centres[:, 0]
    )


@given(seeds, st.integers(0, 20_000), st.sampled_from([0, 0.01, 0.7, 1]))
def test_tiles_skip_exactly_the_incomplete_cells(seed, size, missing):
    rng = np.random.default_rng(seed)
    layers = [
        rng.normal(size=size).astype("f4"),
        rng.integers(99, size=size, dtype="i2"),
        rng.normal(size=size),
    ]
    layers[0][rng.random(size) < missing] = np.nan
    layers[2][rng.random(size) < missing / 2] = rng.choice([np.inf, -np.inf, -3.4e38])
    out = np.zeros((1, size))
    score_into(Affine.row(np.ones(3)), layers, out)
    expected = np.where(np.abs(layers[2]) < 1e38, layers[2] + layers[0] + layers[1], np.nan)
    assert_close(out[0], expected)


@given(seeds, st.integers(1, 70), st.integers(1, 70))
def test_patches_visit_every_cell_once(seed, height, width):
    rng = np.random.default_rng(seed)
    sites, layer, out = (
        rng.random((300, 1)),
        rng.random((height, width)),
        np.zeros((1, height, width)),
    )
    layer[layer < 0.2] = np.nan
    assert Nearest(sites, False).gains_from_neighbours
    score_into(Nearest(sites, False), [layer], out)
    assert_close(out[0], np.abs(layer[..., None] - sites[:, 0]).min(axis=-1))


def test_a_pickled_forest_leaves_this_processors_tables_behind():
    _, X, y = problem(0)
    scorer = lower(RandomForestClassifier(3).fit(X, y))
    before = pickle.dumps(scorer)
    assert_close(score_rows(scorer, X), score_rows(pickle.loads(before), X), 0)
    assert pickle.dumps(scorer) == before


def test_inconsistent_arrays_raise_and_never_reach_a_kernel():
    X, stump = (
        np.zeros((3, 2)),
        {"roots": np.array([0]), "right": np.array([2, -1, -1]), "value": np.zeros(3)},
    )
    with pytest.raises(ValueError, match="reads 8 inputs"):
        score_rows(Forest(left=np.array([1, -1, -1]), input=np.array([7, 0, 0]), **stump), X)
    with pytest.raises(IndexError):
        score_rows(Forest(left=np.array([0, -1, -1]), input=np.zeros(3, int), **stump), X)
    with pytest.raises(ValueError, match="do not match"):
        score_rows(Curves(np.array([0]), np.array([2]), np.arange(2.0), np.zeros((1, 2)), "sum"), X)
