"""xsdm's own trees against scikit-learn's."""

from itertools import product

import numpy as np
import pytest
from helpers import assert_close
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeRegressor

from xsdm.models import RandomForest
from xsdm.models.lowering.trees import grown_forest
from xsdm.models.solvers.forest import Ranked, grow_trees
from xsdm.scorers.tiles import score_rows


def sites(count, seed):
    """Two smooth predictors, one with many ties, one of noise and a constant one."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 5))
    X[:, 2] = X[:, 2].round()
    X[:, 4] = 7
    return X, rng.random(count) < expit(2 * X[:, 0] - X[:, 1] ** 2 + X[:, 2])


@pytest.mark.parametrize(
    ("count", "columns", "min_leaf"),
    [(9000, [0, 1, 2, 3, 4], 60), (640, [0, 1, 2], 25), (300, [0], 1), (300, [2], 1), (64, [4], 1)],
)
def test_each_tree_equals_that_of_scikit_learn(count, columns, min_leaf):
    X, y = sites(count, 0)
    X = X[:, columns]
    new = np.vstack([X, sites(1000, 1)[0][:, columns]])
    samples = np.random.default_rng(0).integers(count, size=(3, count))
    seeds = np.arange(3, dtype=np.uint64)
    trees = grow_trees(Ranked.of(X), y, samples, seeds, len(columns), min_leaf)

    # Chance decides between equally good splits, so each tree is one of a few.
    choices = []
    for sample in samples:
        rows, repeats = np.unique(sample, return_counts=True)
        theirs = (
            DecisionTreeRegressor(min_samples_leaf=min_leaf, random_state=k) for k in range(4)
        )
        choices.append([tree.fit(X[rows], y[rows], repeats) for tree in theirs])
    own = score_rows(grown_forest(trees), new)[:, 0]

    def difference(forest):
        return np.abs(np.mean([tree.predict(new) for tree in forest], axis=0) - own).max()

    closest = min(product(*choices), key=difference)
    assert difference(closest) < 1e-6
    gain = sum(count * tree.tree_.compute_feature_importances(normalize=False) for tree in closest)
    assert_close(np.bincount(trees.input, trees.gain, len(columns)), gain, 1e-6)


@pytest.mark.parametrize("max_features", ["sqrt", "log2", 1, 0.7, None])
def test_the_forest_follows_that_of_scikit_learn(max_features):
    X, y = sites(300, 0)
    new, _ = sites(500, 1)
    settings = {"max_features": max_features, "random_state": 0}
    own = RandomForest(n_trees=2000, min_leaf=3, downsample=False, **settings).fit(X, y)
    theirs = RandomForestClassifier(300, min_samples_leaf=3, **settings).fit(X, y)
    assert np.abs(own.predict_proba(new) - theirs.predict_proba(new)).mean() < 0.015
    assert_close(own.contributions_, 100 * theirs.feature_importances_, 2)


def test_weights_set_the_chance_of_being_drawn():
    y = np.arange(400) < 100
    forest = RandomForest(downsample=False, random_state=0)
    forest.fit(np.zeros((400, 1)), y, np.where(y, 9, 1))
    assert forest.predict_proba([[0]])[0, 1] == pytest.approx(0.75, abs=0.005)


@pytest.mark.parametrize("max_features", [0, 1.5, -1, "all"])
def test_a_meaningless_max_features_is_refused(max_features):
    with pytest.raises(ValueError, match="max_features"):
        RandomForest(max_features=max_features).fit(*sites(50, 0))
