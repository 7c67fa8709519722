from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_close, cell_table, nothing_computed, quick
from scipy.special import expit
from scipy.stats import norm
from sklearn.ensemble import RandomForestClassifier

import xsdm
from xsdm.explain.bands import limits_for
from xsdm.fitting.bootstrap import resampled, spatial_blocks
from xsdm.project.interval import area_interval, interval, interval_with_areas

NAMES = ["temperature", "rainfall"]


@pytest.fixture(scope="module")
def fit(env, presences, background):
    def fitted(algorithm, **options):
        options = {"background": background, "cv": 2, "random_state": 0} | options
        return env[NAMES].sdm.fit(presences, algorithm, **options)

    return fitted


@pytest.fixture(scope="module")
def glm(fit):
    return fit("glm").bootstrap(30)


def each_refit(model):
    return [replace(model, scorer=scorer) for scorer in model.refits]


def expected_ends(estimate, draws, level):
    """The wider of the percentile and the bias-corrected interval, for one value."""
    draws = np.asarray(draws)
    bias = norm.ppf(
        (np.sum(draws < estimate) + np.sum(draws == estimate) / 2 + 0.5) / (len(draws) + 1)
    )
    plain = norm.interval(level)
    ends = np.quantile(draws, norm.cdf([*plain, *(2 * bias + np.array(plain))]), method="weibull")
    return min(*ends, estimate), max(*ends, estimate)


def digests(model):
    return [scorer.digest for scorer in model.refits]


def test_intervals_are_the_quantiles_of_the_refits_on_any_chunks(env, glm):
    maps = np.array([env.sdm.predict(each) for each in each_refit(glm)])
    with nothing_computed():
        lazy = interval(env.chunk(41), glm, level=0.8, threshold=glm.threshold)
    found = lazy.compute()
    own = env.sdm.predict(glm)
    for row, column in np.argwhere(own.values > 1e-6)[::97]:
        ends = expected_ends(own.values[row, column], maps[:, row, column], 0.8)
        assert_close([found[name][row, column] for name in ("lower", "upper")], ends, 1e-6)
    assert found.identical(interval(env, glm, level=0.8, threshold=glm.threshold))
    classes = 1 + (found["lower"] >= glm.threshold) - (found["upper"] < glm.threshold)
    assert_close(found["habitat"], classes.where(own.notnull()))
    assert all((found["habitat"] == code).any() for code in range(3))
    assert_close(glm.uncertainty(cell_table(env)), maps.std(axis=0, ddof=1).ravel(), 1e-6)
    assert_close(env.sdm.uncertainty(glm), maps.std(axis=0, ddof=1), 1e-6)


@pytest.mark.parametrize("count", [3, 10, 19, 100])
def test_any_number_of_draws_covers_a_further_one_at_the_level(count):
    draws = np.random.default_rng(0).normal(size=(count + 1, 5000))
    tile = np.vstack([np.median(draws[1:], axis=0), draws[1:]])
    lower, upper = limits_for(count, 0.9, (-np.inf, np.inf))(tile)
    assert 0.88 < np.mean((lower <= draws[0]) & (draws[0] <= upper)) < 0.93


def test_a_correct_model_is_covered(env):
    layers = env[NAMES].isel(x=slice(None, None, 2), y=slice(None, None, 2))
    truth = expit((layers["temperature"] - 8) / 3 + (layers["rainfall"] - 900) / 300)
    species = xsdm.datasets.VirtualSpecies("", truth.rename("suitability"))
    covered = []
    for seed in range(30):
        survey = species.survey(300, random_state=seed)
        algorithm = xsdm.models.GLM(terms="linear")
        model = layers.sdm.fit(survey, algorithm, response="observed", cv=None, random_state=seed)
        ends = interval(layers, model.bootstrap(39))
        is_covered = (ends["lower"] <= truth) & (truth <= ends["upper"])
        covered.append(is_covered.where(truth.notnull()).mean())
    assert 0.85 < np.mean(covered) < 0.95


def test_neighbours_are_resampled_together(glm):
    sites = glm.training
    copies = sites[np.arange(len(sites)).repeat(3)]
    blocks = spatial_blocks(copies)
    assert (np.ptp(blocks.reshape(-1, 3), axis=1) == 0).all()
    assert 40 <= len(set(blocks[copies.y])) < 90
    sample = resampled(copies.assign(group=blocks), blocks, 0)
    weights = pd.Series(sample.weight).groupby(sample.group)
    assert (weights.nunique() == 1).all()
    assert weights.first().sum() == len(set(blocks))


def test_a_group_stays_in_one_block(glm):
    sites = glm.training.assign(group=np.arange(len(glm.training)) // 2)
    assert (pd.Series(spatial_blocks(sites)).groupby(sites.group).nunique() == 1).all()


def test_areas_and_change_are_those_of_whole_refits(env, glm):
    future = env.assign(temperature=env["temperature"] + xr.DataArray([1, 3], {"ssp": ["a", "b"]}))
    is_west = (env["x"] < 16) & env["rainfall"].notnull()
    changes = [
        xsdm.range_change(
            env.sdm.predict(each).where(is_west),
            future.sel(ssp="b").sdm.predict(each).where(is_west),
            threshold=glm.threshold,
        ).areas
        for each in (glm, *each_refit(glm))
    ]
    changes = pd.concat(changes)
    found = area_interval(env, glm, future=future, mask=is_west)
    assert found.index.names == ["ssp", "quantity"]
    for name in "loss", "current", "change_percent":
        ends = expected_ends(changes[name].iloc[0], changes[name][1:], 0.9)
        assert_close(found.loc["b", name], [changes[name].iloc[0], *ends], 1e-6)
    assert_close(area_interval(env, glm, mask=is_west).loc["area"], found.loc["b", "current"])


@pytest.mark.parametrize("chunks", [None, 50])
def test_one_scoring_gives_the_maps_and_the_areas_of_two(env, glm, chunks, tmp_path):
    layers = env.chunk(chunks) if chunks else env
    options = {"mask": (env["x"] < 16) & env["rainfall"].notnull()}
    if chunks:
        options |= {
            "future": layers.assign(temperature=env["temperature"] + 1),
            "dispersal": "none",
        }
    maps, areas = interval_with_areas(layers, glm, tmp_path / "refits", **options)
    xr.testing.assert_identical(maps, interval(env, glm, threshold=glm.threshold))
    pd.testing.assert_frame_equal(areas, area_interval(layers, glm, **options), rtol=1e-12)


def test_response_curves_have_bands(glm):
    curve = xsdm.explain.response_curves(glm, level=0.9)["rainfall"]
    curves = [xsdm.explain.partial_dependence(each, "rainfall") for each in each_refit(glm)]
    assert_close(curve, xsdm.explain.partial_dependence(glm, "rainfall"))
    ends = [
        expected_ends(*pair, 0.9) for pair in zip(curve.values, np.transpose(curves), strict=True)
    ]
    assert_close(np.column_stack([curve["lower"], curve["upper"]]), ends)
    both = xsdm.explain.partial_dependence({"a": glm, "b": glm}, NAMES, points=4, level=0.9)
    assert both["lower"].shape == both.shape


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (quick("rf"), {"pca": True, "balance": False}),
        (["glm", xsdm.Tuned("maxent", {"regularization": (1, 3)}, metric="aicc")], {}),
    ],
)
def test_a_loaded_model_gives_the_same_refits(fit, algorithm, options, tmp_path):
    model = fit(algorithm, **options).bootstrap(2)
    model.save(tmp_path / "first.xsdm")
    xsdm.load(tmp_path / "first.xsdm").save(tmp_path / "second.xsdm")
    loaded = xsdm.load(tmp_path / "second.xsdm")
    assert loaded.training.places is None
    assert digests(loaded) == digests(model) == digests(loaded.bootstrap(3))[:2]
    assert digests(model.bootstrap(2, random_state=5)) != digests(model)


def test_a_file_keeps_the_records_of_other_groups_and_the_layers_of_bias(env, presences, tmp_path):
    records, _ = xsdm.datasets.virtual_community(env, 6, 25)
    records["kind"] = records["species"] < "species 4"
    options = {
        "by": "species",
        "species": ["species 1"],
        "group": "kind",
        "cv": 2,
        "random_state": 0,
    }
    (grouped,) = env[NAMES].sdm.fit_species(records, background="target-group", **options).values()
    assert len(grouped.refitter.sites) > len(grouped.training)
    biased = env[[*NAMES, "elevation"]].sdm.fit(
        presences, "glm", bias=["elevation"], cv=2, random_state=0
    )
    for model in grouped, biased:
        model.save(tmp_path / "m.xsdm", overwrite=True)
        assert digests(xsdm.load(tmp_path / "m.xsdm").bootstrap(2)) == digests(model.bootstrap(2))


def test_another_librarys_model_must_be_supplied_again(fit, tmp_path):
    forest = RandomForestClassifier(5)
    model = fit(forest)
    model.save(tmp_path / "m.xsdm")
    loaded = xsdm.load(tmp_path / "m.xsdm")
    with pytest.raises(ValueError, match=r"bootstrap\(n, model=...\)"):
        loaded.bootstrap(2)
    with pytest.raises(ValueError, match="refits of 'glm'"):
        loaded.bootstrap(2, model="glm")
    assert digests(loaded.bootstrap(2, model=forest)) == digests(model.bootstrap(2))


def test_a_file_of_the_first_release_is_resampled_site_by_site():
    path = Path(__file__).parents[1] / "model_files" / "glm-v1.xsdm"
    with pytest.warns(xsdm.SDMWarning, match="one by one"):
        assert len(xsdm.load(path).bootstrap(2, model="glm").refits) == 2


def test_counts_have_intervals_beyond_one(env):
    sites = env.sdm.sample(env.sdm.sample_background(150, random_state=0))
    sites["n"] = np.random.default_rng(0).poisson(np.exp(sites["temperature"] / 3))
    options = {"response": "n", "family": "poisson", "cv": None, "random_state": 0}
    model = env[NAMES].sdm.fit(sites, "glm", **options).bootstrap(5)
    assert interval(env, model)["lower"].max() > 5
    with pytest.raises(ValueError, match="threshold"):
        area_interval(env, model)


def test_refusals(env, fit, glm):
    with pytest.raises(ValueError, match=r"model.bootstrap\(100\)"):
        interval(env, fit("glm"))
    with pytest.raises(ValueError, match="level must lie"):
        interval(env, glm, level=90)
    with pytest.raises(ValueError, match="at least 2"):
        glm.bootstrap(1)
    spatial = fit("glm", spatial=True).bootstrap(2)
    with pytest.raises(ValueError, match=r"model\.potential"):
        interval(env, spatial)
    assert interval(env, spatial.potential)["upper"].max() > 0.5
