"""The short cuts on smooth ground: right by an independent answer, and the same in any company."""

from dataclasses import replace

import lightgbm as lgb
import numpy as np
import pytest
from helpers import assert_close
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.ensemble import RandomForestClassifier

from xsdm.models.lowering import lower
from xsdm.scorers import forest, nearest
from xsdm.scorers.affine import Affine, Clamp, Products
from xsdm.scorers.buffers import new_tile
from xsdm.scorers.compose import chain, total
from xsdm.scorers.curves import Curve, Curves
from xsdm.scorers.forest import Forest
from xsdm.scorers.nearest import Nearest
from xsdm.scorers.tiles import score_into, score_rows

seeds = st.integers(0, 2**16)
slopes = st.sampled_from([0, 0.002, 0.02, 0.2])


def ground(rng, count, slope, shape=(37, 150)):
    """Smooth layers, on a coarse scale so that cells fall on thresholds, with a few gaps."""
    rows, columns = np.indices(shape) * slope
    layers = [
        np.round(np.sin(a * rows + c) + np.sin(b * columns + d), 2)
        for a, b, c, d in rng.normal(size=(count, 4))
    ]
    layers[-1][20:, 30:70][rng.random((shape[0] - 20, 40)) < 0.5] = np.nan
    return layers


def scored(rng, scorer, layers, outputs=1):
    """The complete cells and their scores, which must be those of the same cells shuffled."""
    out = np.empty((outputs, *layers[0].shape))
    score_into(scorer, layers, out)
    cells = np.column_stack([layer.ravel() for layer in layers])
    scores = out.reshape(outputs, -1).T
    order = rng.permutation(len(cells))
    np.testing.assert_array_equal(score_rows(scorer, cells[order], outputs), scores[order])
    complete = ~np.isnan(cells).any(axis=1)
    return cells[complete], scores[complete]


def sites(rng, count=600):
    X = rng.normal(size=(count, 4)).round(2)
    return X, X[:, 0] - X[:, 1] ** 2 + X[:, 2] * X[:, 3] + rng.normal(size=count) > -1


@pytest.fixture(autouse=True, scope="module")
def small_forests_take_patches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Forest, "_budget", 2000)
        yield


def boosted(rng, leaves):
    settings = {"num_leaves": leaves, "min_data_in_leaf": 1, "num_threads": 1, "verbose": -1}
    return lgb.train({"objective": "binary", **settings}, lgb.Dataset(*sites(rng)), 70)


@given(seeds, slopes, st.sampled_from([2, 6, 40, 300]))
def test_boosted_trees(seed, slope, leaves):
    rng = np.random.default_rng(seed)
    booster = boosted(rng, leaves)
    cells, scores = scored(rng, lower(booster), ground(rng, 4, slope))
    assert_close(scores[:, 0], booster.predict(cells, num_threads=1), 1e-6)


@given(seeds, slopes)
def test_random_forests(seed, slope):
    rng = np.random.default_rng(seed)
    fitted = RandomForestClassifier(45, min_samples_leaf=2, random_state=0).fit(*sites(rng))
    cells, scores = scored(rng, lower(fitted), ground(rng, 4, slope))
    assert_close(scores[:, 0], fitted.predict_proba(cells)[:, 1], 1e-6)


def leaf_sums(trees, cells):
    """Each tree walked in NumPy, and the leaves added in float64."""
    nodes = np.tile(trees.roots, (len(cells), 1))
    while (is_split := trees.left[nodes] >= 0).any():
        x = np.take_along_axis(cells, np.where(is_split, trees.input[nodes], 0), axis=1)
        below = np.where(x <= trees.value[nodes], trees.left[nodes], trees.right[nodes])
        nodes = np.where(is_split, below, nodes)
    return trees.value[nodes].sum(axis=1) + trees.offset


@pytest.mark.parametrize("slope", [0, 0.002, 0.02, 0.2])
@pytest.mark.parametrize("leaves", [6, 300])
def test_rounded_leaves_sum_exactly_and_others_alike_in_any_company(leaves, slope):
    rng = np.random.default_rng(0)
    trees = lower(boosted(rng, leaves)).steps[0]
    stored = replace(
        trees, value=np.where(trees.left < 0, trees.value / 3, trees.value), offset=0.1
    )
    layers = ground(rng, 4, slope)
    cells, scores = scored(rng, stored, layers)
    assert_close(scores[:, 0], leaf_sums(stored, cells), 1e-6)
    rounded = stored.rounded()
    cells, scores = scored(rng, rounded, layers)
    np.testing.assert_array_equal(scores[:, 0], leaf_sums(rounded, cells))
    assert_close(scores[:, 0], leaf_sums(stored, cells), 1e-6)


def test_a_tile_of_several_groups_of_patches():
    rng = np.random.default_rng(0)
    trees = lower(boosted(rng, 6)).steps[0].rounded()
    cells, scores = scored(rng, trees, ground(rng, 4, 0.002, shape=(50, 600)))
    np.testing.assert_array_equal(scores[:, 0], leaf_sums(trees, cells))


def test_leaves_are_not_rounded_if_that_would_show():
    trees = lower(boosted(np.random.default_rng(0), 6)).steps[0]
    large = replace(trees, value=np.where(trees.left < 0, trees.value * 1001, trees.value))
    assert large.rounded() is large


@pytest.mark.parametrize("spread", [0, 1e-9, 1e-5, 1e-3, 1])
@pytest.mark.parametrize("axes", [1, 19, 60])
def test_the_scan_finds_the_nearest_of_points_that_16_bits_cannot_tell_apart(axes, spread):
    rng = np.random.default_rng(0)
    points = np.vstack([rng.random((150, axes)) * spread, np.ones((1, axes)) * (spread > 0)])
    cells = rng.random((512, axes)) * spread
    cells[::2] *= 10.0 ** rng.integers(-3, 20, (256, 1)) * rng.choice([-1, 1], (256, axes))
    gaps = np.abs(cells[:, None] - points)
    expected = sum(gaps[..., axis] for axis in range(axes)).min(axis=1)
    np.testing.assert_array_equal(score_rows(Nearest(points, False), cells)[:, 0], expected)


@pytest.mark.parametrize("outlier", [1e30, np.inf])
def test_a_huge_leaf_touches_only_its_own_cells(outlier):
    stumps = Forest(
        roots=np.array([0, 3]),
        left=np.array([1, -1, -1, -1]),
        right=np.array([2, -1, -1, -1]),
        input=np.zeros(4, int),
        value=np.array([0.5, 0.125, outlier, 0.25]),
    )
    assert_close(score_rows(stumps, np.array([[0.0], [1.0]]))[:, 0], [0.375, outlier], 1e-7)


@given(seeds, slopes, st.sampled_from([17, 300, 3000]), st.integers(1, 9), st.booleans())
def test_nearest_points(seed, slope, count, dimensions, squared):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(count, dimensions)).round(1)
    cells, scores = scored(rng, Nearest(points, squared), ground(rng, dimensions, slope))
    expected = cdist(cells, points, "sqeuclidean" if squared else "cityblock").min(axis=1)
    assert_close(scores[:, 0], expected)


def test_smooth_ground_never_needs_the_slower_kernels(monkeypatch):
    rng = np.random.default_rng(0)
    layers = ground(rng, 4, 0.002)
    scorers = lower(boosted(rng, 40)), Nearest(rng.normal(size=(500, 4)), False)
    monkeypatch.setattr(forest, "sum_trees", lambda *_: pytest.fail("The forest fell back."))
    monkeypatch.setattr(nearest, "scan", lambda *_: pytest.fail("The search fell back."))
    for scorer in scorers:
        score_into(scorer, layers, np.empty((1, *layers[0].shape)))


@given(seeds, slopes, st.sampled_from([3, 30, 900]))
def test_the_lowest_of_curves_with_one_peak_or_many(seed, slope, knots):
    rng = np.random.default_rng(seed)
    x = np.linspace(-2, 2, knots)
    heights = [-np.abs(x - rng.normal()).round(1) for _ in range(4)] + [rng.normal(size=knots)]
    curves = Curves.of([Curve.through(k, x, y) for k, y in enumerate(heights)], "argmin")
    cells, scores = scored(rng, curves, ground(rng, 5, slope), 2)
    each = np.column_stack([np.interp(cells[:, k], x, y) for k, y in enumerate(heights)])
    assert_close(scores[:, 0], each.min(axis=1))
    assert_close(each[np.arange(len(each)), scores[:, 1].astype(int)], each.min(axis=1))


@given(seeds, slopes)
def test_merged_additive_models_equal_their_sum(seed, slope):
    rng = np.random.default_rng(seed)
    parts = []
    for number in range(5):
        pick = Affine(np.eye(4)[rng.permutation(4)[:3]], np.zeros(3))
        clamp = Clamp(-rng.random(3).round(1), rng.random(3).round(1)) if number else None
        line = Curve.through(0, np.sort(rng.normal(size=4)), rng.normal(size=4), (1, -2))
        points = Curve.at_points(2, np.array([-0.2, 0.0, 0.5]), rng.normal(size=3), 0.3)
        pairs = np.array([[0, 1], [2, 2]])
        terms = [
            Affine.row(rng.normal(size=3), 0.7),
            Products(pairs, rng.normal(size=2), -rng.random(2), rng.random(2)),
            Curves.of([line, points] if number % 2 else [points], "sum"),
        ]
        parts.append(chain(pick, clamp, total(terms), Affine.row(rng.normal(size=1), 0.1)))
    parts.append(chain(Affine(2 * np.eye(4)[:3], np.zeros(3)), total(terms)))  # Not a mere pick.
    summed = total(parts)
    cells, scores = scored(rng, summed, ground(rng, 4, slope))
    assert len(summed._fewest_parts) == 3
    assert_close(scores, sum(score_rows(part, cells) for part in parts))


def test_a_tiles_memory_is_used_again_only_when_nothing_refers_to_it():
    tile = new_tile(3, 64)
    address = tile.ctypes.data
    row = tile[1]
    del tile
    other = new_tile(3, 64)
    assert not np.shares_memory(other, row)
    del row
    assert new_tile(3, 64).ctypes.data == address
    assert address % 64 == 0
