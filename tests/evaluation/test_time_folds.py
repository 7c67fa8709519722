"""Folds that hold out periods."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from xsdm.evaluation import SpaceTimeBlocks, SpatialBlocks, TimeBlocks


@pytest.fixture(scope="module")
def sites():
    """Most are recent."""
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2020-12-31") - pd.to_timedelta(rng.exponential(900, 600).round(), "D")
    lon, lat = rng.uniform(0, 20, (2, 600))
    return pd.DataFrame({"lon": lon, "lat": lat, "date": days, "seen": np.arange(600) % 3 == 0})


def test_periods_do_not_overlap_and_share_the_presences(sites):
    splits = list(TimeBlocks(n_splits=4).split(sites, sites["seen"]))
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(600))
    for train, test in splits:
        dates = sites["date"][test]
        assert len(train) + len(test) == 600
        assert not sites["date"][train].between(dates.min(), dates.max()).any()
        assert abs(sites["seen"][test].sum() - 50) <= 1


@pytest.mark.parametrize("kind", [TimeBlocks, SpaceTimeBlocks])
def test_forward_folds_never_train_on_the_future(sites, kind):
    folds = kind(forward=True)
    splits = list(folds.split(sites, sites["seen"]))
    assert len(splits) == folds.get_n_splits(sites, sites["seen"]) == folds.get_n_splits()
    for train, test in splits:
        assert sites["date"][train].max() < sites["date"][test].min()


def test_space_and_time_are_both_new_to_the_model(sites):
    regions = SpatialBlocks(n_splits=3, block_km=500).labels(sites, sites["seen"])
    periods = TimeBlocks(n_splits=3).labels(sites, sites["seen"])
    for train, test in SpaceTimeBlocks(block_km=500).split(sites, sites["seen"]):
        (region,) = set(regions[test])
        (period,) = set(periods[test])
        assert list(train) == list(np.flatnonzero((regions != region) & (periods != period)))


def test_one_crowded_year_leaves_no_fold_empty():
    years = np.array([1990] * 2 + [1991] * 2 + [2020] * 96)
    labels = TimeBlocks(n_splits=3).labels(None, np.arange(100) % 2, years)
    assert np.bincount(labels).tolist() == [2, 2, 96]
    with pytest.raises(ValueError, match="3 different times, too few for 5"):
        TimeBlocks().labels(None, np.arange(100) % 2, years)


def test_scikit_learn_takes_the_dates_as_groups(sites):
    X = sites[["lon"]].to_numpy()
    dates = sites["date"].dt.strftime("%d/%m/%Y")
    scores = cross_val_score(LogisticRegression(), X, sites["seen"], groups=dates, cv=TimeBlocks())
    assert len(scores) == 5
    with pytest.raises(ValueError, match="need a date for every presence"):
        list(TimeBlocks().split(X, sites["seen"]))
