import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_close, cell_table, nothing_computed, quick

import xsdm
from xsdm.explain import shapley
from xsdm.project.explanations import limiting_factor
from xsdm.project.explanations import shapley as shapley_map


def enumerated(model, site, references):
    """The definition, through ``predict`` alone."""
    names = model.predictors
    subsets = list(product((False, True), repeat=len(names)))
    is_own = np.repeat(subsets, len(references), axis=0)
    others = pd.concat([references[names]] * len(subsets), ignore_index=True)
    mixed = others.mask(is_own, site[names], axis=1)
    scores = model.predict(mixed, check_units=False).astype(float).reshape(len(subsets), -1)
    worth = dict(zip(subsets, scores.mean(axis=1), strict=True))
    values = np.zeros(len(names))
    for subset, k in product(subsets, range(len(names))):
        if not subset[k]:
            gain = worth[(*subset[:k], True, *subset[k + 1 :])] - worth[subset]
            values[k] += gain / (len(names) * math.comb(len(names) - 1, sum(subset)))
    return values


@pytest.fixture(scope="module")
def small(env):
    return env.isel(y=slice(40, 60), x=slice(40, 65))


@pytest.fixture(scope="module")
def table(env):
    return cell_table(env).dropna().sample(60, random_state=0)


def test_every_model_sums_to_its_prediction(each_model, table):
    sites = table[:3].copy()
    sites.iloc[1, 0] = np.nan
    values = shapley(each_model, sites, check_units=False)
    assert list(values) == [*each_model.predictors, "baseline"]
    assert values.index.equals(sites.index)
    assert_close(values.sum(axis=1, skipna=False), each_model.predict(sites), 1e-6)


@pytest.mark.parametrize("algorithm_name", ["rf", "maxent"])
def test_eight_predictors_lie_near_the_enumeration(algorithm_name):
    env = xsdm.datasets.virtual_landscape((50, 60), extra=2).compute()
    niche = {"temperature": (7, 2), "rainfall": (1050, 220), "elevation": (700, 400)}
    records = xsdm.datasets.virtual_species(env, niche).presences(100, random_state=0)
    background = env.sdm.sample_background(500, random_state=0)
    model = env.sdm.fit(
        records, quick(algorithm_name), background=background, cv=None, random_state=0
    )
    sites = model.training.table.iloc[::60]
    references = model.training.table[-32:]
    expected = [enumerated(model, site, references) for _, site in sites.iterrows()]
    found = shapley(model, sites, reference=references)
    assert len(model.predictors) == 8
    assert np.abs(found[model.predictors] - np.array(expected)).mean(axis=None) < 0.005
    assert_close(found["baseline"], model.predict(references).mean(), 1e-6)


def test_a_few_references_are_enumerated_exactly_behind_a_pca(env, presences, background, table):
    model = env.sdm.fit(presences, "glm", background=background, pca=True, cv=None, random_state=0)
    found = shapley(model, table[:1], reference=table[1:3])
    assert_close(found.iloc[0, :-1], enumerated(model, table.iloc[0], table[1:3]), 1e-6)


def test_the_default_reference_stands_for_the_background(model, table):
    whole = shapley(model, table, reference=model.training.table[~model.training.y])
    assert (shapley(model, table) - whole).abs().mean(axis=None) < 0.006


def test_the_true_limit_is_found_and_an_idle_predictor_gets_nothing():
    env = xsdm.datasets.virtual_landscape((60, 70), extra=1).compute()
    env = env[["temperature", "rainfall", "climate1"]]
    species = xsdm.datasets.virtual_species(env)
    model = env.sdm.fit(species.presences(400, random_state=0), "maxent", cv=None, random_state=0)
    is_rain = abs(env["rainfall"] - 1050) / 220 > abs(env["temperature"] - 6.5) / 1.8
    is_right = limiting_factor(env, model) == is_rain
    assert is_right.where(species.suitability < 0.1).mean() > 0.8
    sizes = abs(shapley_map(env, model)).mean(["y", "x"])
    assert sizes.sel(predictor="climate1") < sizes.sel(predictor="temperature") / 8


def test_maps_equal_tables_on_any_chunks_and_from_a_file(small, model, tmp_path):
    model.save(tmp_path / "m.xsdm")
    loaded = xsdm.load(tmp_path / "m.xsdm")
    for draw in limiting_factor, shapley_map:
        with nothing_computed():
            lazy = draw(small.chunk(13), loaded)
        assert lazy.identical(draw(small, model))
    assert_close(lazy.values.reshape(7, -1).T, shapley(model, cell_table(small)), 1e-6)


def test_a_scenarios_change_is_shared_among_the_predictors_that_change(small, model):
    warming = xr.DataArray([1.0, 3.0], {"ssp": ["low", "high"]})
    future = small.assign(
        temperature=small["temperature"] + warming, rainfall=small["rainfall"] - 90
    )
    values = shapley_map(future.chunk(15), model, reference=small.isel(y=slice(None, None, -1)))
    values = values.compute()
    assert values.dims == ("predictor", "ssp", "y", "x")
    assert_close(values.sum("predictor", skipna=False), future.sdm.predict(model), 1e-6)
    assert_close(values.sel(predictor="baseline", ssp="low"), small.sdm.predict(model), 1e-6)
    assert abs(values.sel(predictor=["elevation", "soil"])).max() < 1e-9
    cell = np.nanargmax(abs(values.sel(predictor="rainfall", ssp="high")))
    site = cell_table(future.sel(ssp="high")).iloc[cell]
    expected = enumerated(model, site, cell_table(small).iloc[[cell]])
    assert_close(values.sel(ssp="high").values.reshape(7, -1)[:-1, cell], expected, 1e-6)


def test_the_limiting_factor_follows_its_definition(small, model):
    presences = model.training.table[model.training.y]
    typical = presences.mean().to_dict() | {"soil": presences["soil"].mode()[0]}
    cells = cell_table(small).dropna().astype(float)
    moved = [model.predict(cells.assign(**{name: typical[name]})) for name in model.predictors]
    can_gain = np.max(moved, axis=0) > model.predict(cells)
    found = limiting_factor(small, model).values.ravel()[cells.index]
    assert can_gain.mean() > 0.5
    assert (found == np.argmax(moved, axis=0))[can_gain].all()


def test_two_limits_at_once_name_one_and_the_typical_site_none(env, presences):
    names = ["elevation", "temperature", "rainfall"]
    model = xsdm.fit(env.sdm.sample(presences), "bioclim", predictors=names)
    typical = model.training.table.mean()
    cells = xr.ones_like(env[names].isel(y=[0, 1], x=[0, 1]), float) * typical.to_dict()
    assert (limiting_factor(cells, model, check_units=False) == 3).all()
    hostile = cells.assign(temperature=cells["temperature"] + 20, rainfall=cells["rainfall"] * 3)
    assert limiting_factor(hostile, model, check_units=False).isin([1, 2]).all()


def test_counts_sum_to_their_abundance(table):
    counts = table.assign(n=np.random.default_rng(0).poisson(np.exp(table["temperature"] / 3)))
    options = {"response": "n", "family": "poisson", "predictors": ["temperature", "rainfall"]}
    model = xsdm.fit(counts, "glm", cv=None, random_state=0, **options)
    assert model.predict(table).max() > 5
    assert_close(shapley(model, table).sum(axis=1), model.predict(table), 1e-6)


def test_a_spatial_model_is_explained_without_its_place_and_says_so(
    env, presences, background, small
):
    options = {"background": background, "cv": 2, "random_state": 0}
    model = env.sdm.fit(presences, "glm", spatial=True, **options)
    with pytest.warns(xsdm.SDMWarning, match="model.potential"):
        values = shapley_map(small, model)
    assert_close(values.sum("predictor", skipna=False), small.sdm.predict(model.potential), 1e-6)


def test_mappings_and_refusals(small, model, table):
    assert shapley_map(small[{"y": [0, 1]}], {"a": model}).dims == ("model", "predictor", "y", "x")
    assert shapley({"a": model}, table[:2]).index.nlevels == 2
    with pytest.raises(ValueError, match="No row of reference"):
        shapley(model, table, reference=table.assign(rainfall=np.nan))
    with pytest.raises(ValueError, match="different grid"):
        shapley_map(small, model, reference=small.isel(x=slice(5)))
    with pytest.raises(ValueError, match="-9999"):
        shapley(model, table.assign(rainfall=-9999.0))
    with pytest.raises(ValueError, match="other units"):
        shapley_map(small, model, reference=small.assign(temperature=small["temperature"] + 273))
