import numpy as np
import pyproj
import pytest
from helpers import points
from scipy.spatial.distance import cdist
from sklearn.model_selection import cross_val_score

from xsdm.evaluation import BufferedLeaveOneOut, Checkerboard, EnvironmentalClusters, SpatialBlocks
from xsdm.evaluation.folds import autocorrelation_range
from xsdm.models import GLM


@pytest.fixture(scope="module")
def sites():
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 100, (1500, 2))
    X = np.sin(xy / 8) + rng.normal(size=xy.shape) / 9
    return X, rng.random(1500) < 0.1 + 0.08 * X[:, 0], xy


def test_blocks_stay_whole_and_folds_are_balanced(sites):
    _, y, xy = sites
    labels = SpatialBlocks(block_km=10).labels(*sites)
    blocks = np.unique((xy - xy.min(axis=0)) // 10, axis=0, return_inverse=True)[1]
    assert all(len(set(labels[blocks == block])) == 1 for block in set(blocks))
    assert np.ptp(np.bincount(labels[y])) <= 1


def test_block_size_follows_the_range_of_autocorrelation(sites):
    xy = sites[2]
    short, long = (
        autocorrelation_range(xy, np.sqrt(2) * np.sin(xy / scale), 0) for scale in (3, 12)
    )
    # The variogram of a sine in the plane is 1 - J0(h / scale), which reaches 0.95 at 2.3 scales.
    assert (short, long) == pytest.approx((2.3 * 3, 2.3 * 12), rel=0.35)


def test_checkerboard_alternates():
    x, y = np.meshgrid(np.arange(4.0), np.arange(4.0))
    labels = Checkerboard(block_km=2).labels(None, None, np.column_stack([x.ravel(), y.ravel()]))
    assert labels.reshape(4, 4).tolist() == [[0, 0, 1, 1]] * 2 + [[1, 1, 0, 0]] * 2


def test_environmental_clusters_separate_environments():
    rng = np.random.default_rng(0)
    group = np.arange(300) % 3
    X = np.eye(3)[group] * [10, 1000, 0.1] + rng.normal(size=(300, 3)) * [0.5, 50, 0.005]
    labels = EnvironmentalClusters(n_splits=3).labels(X, np.arange(300) < 60)
    assert len(set(zip(group, labels, strict=True))) == len(set(labels)) == 3


def test_buffered_leave_one_out_keeps_its_distance_across_the_antimeridian():
    rng = np.random.default_rng(0)
    lon, lat, y = (
        (rng.uniform(177, 183, 200) + 180) % 360 - 180,
        rng.uniform(-3, 3, 200),
        np.arange(200) < 15,
    )
    splits = list(BufferedLeaveOneOut(buffer_km=150).split(lon[:, None], y, points(lon, lat)))
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(200))
    for k, (train, test) in enumerate(splits):
        km = (
            pyproj.Geod(ellps="WGS84").inv(lon, lat, np.full(200, lon[k]), np.full(200, lat[k]))[2]
            / 1000
        )
        assert set(train) == set(np.flatnonzero(km > 150)) - set(test)
        assert y[test].sum() == 1


@pytest.mark.parametrize(
    "cv", [SpatialBlocks(), Checkerboard(block_km=20), EnvironmentalClusters(n_splits=2)]
)
def test_splitters_work_in_sklearn(sites, cv):
    X, y, xy = sites
    assert len(cross_val_score(GLM(), X, y, groups=xy, cv=cv, scoring="roc_auc")) == cv.n_splits


def test_spatial_folds_lie_further_apart_than_random_ones(sites):
    X, y, xy = sites
    train, test = next(SpatialBlocks().split(X, y, xy))
    assert np.median(cdist(xy[test], xy[train]).min(axis=1)) > 2.5  # Random folds give 1.4.
    with pytest.raises(ValueError, match="coordinates"):
        next(SpatialBlocks().split(X, y))
