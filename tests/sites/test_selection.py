import numpy as np
import pandas as pd
import pytest

import xsdm
from xsdm.sites.selection import select_predictors


@pytest.fixture
def table():
    """a, b and c correlate; total is made of d, e and f, and correlates with none beyond 0.7."""
    rng = np.random.default_rng(0)
    common, a, b, c, d, e, f = rng.normal(size=(7, 2000))
    group = {"a": common + a / 3, "b": common + b / 3, "c": common + c / 3}
    return pd.DataFrame(group | {"d": d, "e": e, "f": f, "total": d + e + f, "flat": 1.0})


@pytest.mark.parametrize("keep", [["a"], ["b", "d"], ["a", "c", "total"], ["flat", "c", "f"]])
def test_named_predictors_stay_and_displace_their_likes(table, keep):
    kept = set(select_predictors(table, keep=keep))
    assert kept >= set(keep)
    assert kept & set("abc") == set(keep) & set("abc")
    assert len(kept & {"d", "e", "f", "total"}) == 3


@pytest.mark.parametrize("cause", ["a", "b", "c", "d", "total"])
def test_the_predictor_behind_a_humped_response_is_preferred(table, cause):
    is_seen = np.random.default_rng(1).random(len(table)) < np.exp(-2 * table[cause] ** 2)
    from_records = select_predictors(table, records=table[is_seen])
    from_survey = select_predictors(table.assign(seen=is_seen), response="seen")
    for kept in from_records, from_survey:
        assert cause in kept
        assert len(kept) == 4


@pytest.mark.parametrize(
    ("cause", "other"), [("temperature", "winter_cold"), ("winter_cold", "temperature")]
)
def test_records_on_layers(env, cause, other):
    layers = env[["temperature", "winter_cold", "soil"]]
    niche = {cause: (float(env[cause].median()), float(env[cause].std()) / 5)}
    records = xsdm.datasets.virtual_species(env, niche).presences(150, random_state=0)
    assert select_predictors(layers, records=records) == [cause, "soil"]
    assert select_predictors(layers, records=records, keep=other) == [other, "soil"]


def test_what_is_unclear_is_refused(env, presences):
    with pytest.raises(Exception, match="temprature"):
        select_predictors(env, keep=["temprature"])
    with pytest.raises(ValueError, match="response='seen'"):
        select_predictors(env, records=presences.assign(seen=np.arange(len(presences)) % 2))
    with pytest.raises(ValueError, match="records="):
        select_predictors(env, response="seen")
