"""One file for the models of many species."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_close

import xsdm
from xsdm.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::xsdm.SDMWarning")


@pytest.fixture(scope="module")
def models(env, species):
    sites = species.survey(200, random_state=0)[["observed", "geometry"]]
    rng = np.random.default_rng(0)
    sites[7] = rng.binomial(sites["observed"].astype(int), 0.5)
    sites["never"] = 0
    return env.sdm.fit_species(sites, response=["observed", 7, "never"], cv=2, random_state=0)


def test_loaded_models_are_the_same(env, models, tmp_path):
    models.save(tmp_path / "all.xsdm")
    loaded = xsdm.load(tmp_path / "all.xsdm")
    assert list(loaded) == ["observed", 7]
    assert loaded.failures == models.failures
    pd.testing.assert_frame_equal(loaded.scores, models.scores)
    xr.testing.assert_identical(env.sdm.richness(loaded), env.sdm.richness(models))
    with pytest.raises(FileExistsError):
        models.save(tmp_path / "all.xsdm")


def test_what_species_share_is_stored_once(models, tmp_path):
    xsdm.SpeciesModels({"a": models[7]}, {}).save(tmp_path / "one.xsdm")
    xsdm.SpeciesModels({"a": models[7], "b": models[7]}, {}).save(tmp_path / "two.xsdm")
    with (
        zipfile.ZipFile(tmp_path / "one.xsdm") as one,
        zipfile.ZipFile(tmp_path / "two.xsdm") as two,
    ):
        assert one.namelist() == two.namelist()


def test_thresholds_cut_each_species_at_its_own(env, models):
    habitat = env.sdm.predict(models).sdm.binary(models.thresholds)
    for position, model in enumerate(models.values()):
        expected = env.sdm.predict(model).sdm.binary(model.threshold)
        np.testing.assert_array_equal(habitat[position], expected)


def test_the_command_line_maps_every_species_of_a_file(env, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    named = xsdm.SpeciesModels({str(name): model for name, model in models.items()}, {})
    named.save("all.xsdm")
    xsdm.write(env, "env.zarr")
    assert main(["predict", "all.xsdm", "--predictors", "env.zarr", "--out", "maps.zarr"]) == 0
    written = xr.open_zarr("maps.zarr", consolidated=False)["suitability"]
    np.testing.assert_array_equal(written, env.sdm.predict(named))


def test_a_stored_file_of_every_kind_of_model_still_predicts_as_it_did():
    """This file is never regenerated: users hold files just like it."""
    folder = Path(__file__).parents[1] / "model_files"
    loaded = xsdm.load(folder / "species-v2.xsdm")
    expected = pd.read_csv(folder / "expected-species-v2.csv")
    assert list(loaded) == ["counts", "integrated", "spatial", "member"]
    assert list(loaded.failures) == ["unseen"]
    for name, model in loaded.items():
        assert_close(model.predict(expected), expected[name], 1e-6)
    assert_close(loaded["counts"].uncertainty(expected), expected["counts_uncertainty"], 1e-6)
    for name in "counts", "integrated":
        assert len(loaded[name].bootstrap(2).refits) == 2
