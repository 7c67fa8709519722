import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, reference

import xsdm
from xsdm.evaluation import niche_space
from xsdm.studies.niche_shift import niche_shift

DYNAMICS = ["expansion", "stability", "unfilling"]


@pytest.fixture(scope="module")
def tables():
    sets = {
        name: rows[["pc1", "pc2"]] for name, rows in reference("overlap_points.csv").groupby("set")
    }
    return (sets["background1"], sets["background2"]), sets["species1"], sets["species2"]


@pytest.mark.parametrize("as_ecospat", [False, True])
@pytest.mark.parametrize(("trim", "case"), [(0, "ecospat_th0"), (0.05, "ecospat_th5")])
@pytest.mark.parametrize(
    ("corrected", "marginal", "indices", "dynamics"),
    [(True, 0, "corrected", "dynamics"), (False, 0.1, "uncorrected", "dynamics_intersection_10")],
)
def test_equals_ecospat(
    tables, monkeypatch, as_ecospat, trim, case, corrected, marginal, indices, dynamics
):
    if as_ecospat:  # It evaluates the densities beside the cells' centres.
        monkeypatch.setattr(niche_space, "CENTRES", np.arange(100) / 98)
    found = niche_shift(*tables, trim=trim, corrected=corrected, marginal=marginal, repeats=0)
    expected = reference("overlap.json")[case]
    for part, tolerance in (indices, 0.03), (dynamics, 0.05):
        for name, value in expected[part].items():
            assert found.indices[name] == pytest.approx(
                value, abs=1e-9 if as_ecospat else tolerance
            )


def test_a_seed_repeats_the_tests_for_any_order_of_rows_and_columns(tables):
    (first, second), native, invaded = tables
    found = niche_shift(*tables, repeats=19, random_state=1)
    turned = (first[::-1], second[["pc2", "pc1"]]), native[::-1], invaded[::-1]
    assert_close(niche_shift(*turned, repeats=19, random_state=1).null, found.null)
    assert not niche_shift(*tables, repeats=19, random_state=2).null.equals(found.null)


def test_error_rates_where_the_regions_differ():
    rng = np.random.default_rng(0)

    def sites(centre, spread, count):
        return pd.DataFrame(rng.normal(centre, spread, (count, 2)), columns=["u", "v"])

    def records(region, optimum):  # A bell of width 0.6, in a region of width 1.
        precision = 1 + 1 / 0.6**2
        return sites((region + optimum / 0.6**2) / precision, precision**-0.5, 60)

    regions = sites(0, 1, 1000), sites(1, 1, 1000)
    same, apart = [], []
    for seed in range(40):
        optimum, other = rng.normal([[0.5], [1]], [[0.5], [1]], (2, 2))
        for found, second in (same, optimum), (apart, other):
            pair = records(0, optimum), records(1, second)
            shift = niche_shift(regions, *pair, corrected=False, repeats=19, random_state=seed)
            found.append(shift.p_values["D"] <= 0.05)
    same, apart = pd.DataFrame(same).mean(), pd.DataFrame(apart).mean()
    # Of 40 true null hypotheses, more than 5 are rejected once in 70 times.
    assert same["equivalency"] <= 5 / 40
    assert apart["similarity"] <= 5 / 40
    assert apart["equivalency"] > 0.7
    assert same["similarity"] > apart["similarity"]


def test_an_invader_on_layers(env):
    west = env["x"] < env["x"].median()
    halves = env.sel(x=west), env.sel(x=~west)
    native, invaded = (half.sdm.sample_background(60, random_state=0) for half in halves)
    found = niche_shift(halves, native, invaded, repeats=0)
    assert "soil" not in found.pca.loadings_.index
    valid = env.to_dataarray().notnull().all("variable")
    assert found.counts.loc["background"].sum() == valid.sum()
    masks = (valid & west), (valid & ~west)
    masked = niche_shift(env.chunk(40), native, invaded, mask=masks, repeats=0)
    assert_close(masked.indices, found.indices)
    regions = niche_shift(env, native, invaded, repeats=0).regions
    assert all("km of the records" in region for region in regions.values())


def test_regions_with_nothing_in_common(tables):
    (first, second), native, invaded = tables
    found = niche_shift((first, second + 50), native, invaded + 50, repeats=9, random_state=0)
    assert (found.D, found.novel) == (0, 1)
    assert found.indices[DYNAMICS].isna().all()
    assert (found.p_values == 1).all(axis=None)
    assert len(found.plot()) == 3


def test_rows_that_are_left_out_are_counted(tables):
    regions, native, invaded = tables
    native = native.assign(seen=np.arange(len(native)) >= 10)
    invaded = invaded.assign(seen=1, pc1=invaded["pc1"].mask(np.arange(len(invaded)) < 3))
    with pytest.raises(ValueError, match="response='seen'"):
        niche_shift(regions, native, invaded)
    with pytest.warns(xsdm.SDMWarning, match="invaded range: Left out 3"):
        found = niche_shift(regions, native, invaded, response="seen", repeats=0)
    assert found.counts.loc["presences"].tolist() == [60, 47]
    assert found.counts.loc["rows that are no presences"].tolist() == [10, 0]


def test_bad_input_is_refused(tables, env, presences):
    regions, native, invaded = tables
    for arguments, options, message in [
        ((regions, native, invaded[:4]), {}, "invaded range has too few"),
        ((regions, native, invaded + 50), {}, "All of the invaded records"),
        (tables, {"predictors": ["pc1"]}, "two numeric predictors"),
        (tables, {"trim": 5}, "trim must be a share"),
        ((env, presences, presences), {"predictors": ["soil", "rainfall"]}, "holds classes"),
    ]:
        with pytest.raises(ValueError, match=message):
            niche_shift(*arguments, **options)


def test_the_plot_shows_the_figures(tables):
    found = niche_shift(*tables, repeats=19, random_state=0)
    niches, equivalency, _ = found.plot()
    assert f"D = {found.D:.2f}" in niches.get_title()
    assert sum(bar.get_height() for bar in equivalency.patches) == 19
    assert len(niche_shift(*tables, repeats=0).plot()) == 1
