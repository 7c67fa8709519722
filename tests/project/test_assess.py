"""One pass gives what the separate calls give."""

import numpy as np
import pytest
import xarray as xr
from helpers import assert_close, nothing_computed

import xsdm
from xsdm.project.assess import assess
from xsdm.scorers.links import Link


@pytest.fixture(scope="module", params=["mean", "median"])
def ensemble(request, env, presences, background):
    recipe = xsdm.Ensemble(["glm", "maxent", "domain"], method=request.param)
    return env.sdm.fit(presences, recipe, background=background, cv=None, random_state=0)


def test_the_layers_are_those_of_the_separate_calls(env, ensemble):
    future = xsdm.stack_scenarios({"hot": env[["temperature"]] + 2}, static=env)
    with nothing_computed():
        found = assess(env.chunk(50), ensemble, future)
    present = env.sdm.novelty(ensemble).assign(
        suitability=env.sdm.predict(ensemble), uncertainty=env.sdm.uncertainty(ensemble)
    )
    projected = future.sdm.novelty(ensemble).assign(suitability=future.sdm.predict(ensemble))
    xr.testing.assert_identical(found.present.compute(), present)
    xr.testing.assert_identical(found.future.compute(), projected.compute())
    without = assess(env, ensemble, distance=False).present
    xr.testing.assert_identical(without, present.drop_vars("distance"))


def test_each_cell_is_scored_once(env, ensemble, monkeypatch):
    widths = []
    apply = Link.__call__
    monkeypatch.setattr(
        Link, "__call__", lambda link, tile: widths.append(tile.shape[1]) or apply(link, tile)
    )
    lazy = env.chunk(50)
    lazy.sdm.predict(ensemble).compute()
    for_the_map = sum(widths)
    assess(lazy, ensemble, distance=False).present.compute()
    assert sum(widths) == 2 * for_the_map > 0


def test_other_units_are_refused(env, ensemble):
    with pytest.raises(ValueError, match="other units"):
        assess(env.assign(rainfall=env["rainfall"] * 10), ensemble)


def test_novelty_of_models_with_different_predictors(env, model, presences, background):
    other = env[["rainfall", "temperature"]].sdm.fit(
        presences, "glm", background=background, cv=None
    )
    models = {"few": other, "all": model}
    with nothing_computed():
        both = env.chunk(60).sdm.novelty(models)
    assert both["mess"].dims == ("model", "y", "x")
    assert both.rio.crs == env.rio.crs
    names = np.array(both["limiting"].attrs["flag_meanings"].split())
    for label, each in models.items():
        alone = env.sdm.novelty(each)
        found = both.sel(model=label).compute()
        land = alone["mess"].notnull().values
        assert_close(found["mess"], alone["mess"], 0)
        assert_close(found["distance"], alone["distance"], 0)
        expected = np.array(each.predictors)[alone["limiting"].values[land].astype(int)]
        assert (names[found["limiting"].values[land].astype(int)] == expected).all()
