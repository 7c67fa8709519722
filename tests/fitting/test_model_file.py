import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_close
from sklearn.naive_bayes import GaussianNB

import xsdm
from xsdm import explain
from xsdm.fitting import model_archive

STORED = Path(__file__).parents[1] / "model_files"
VERSION_1 = sorted(path.stem.removesuffix("-v1") for path in STORED.glob("*-v1.xsdm"))


def test_a_loaded_model_does_all_that_it_did(env, each_model, tmp_path):
    each_model.save(tmp_path / "m.xsdm")
    loaded = xsdm.load(tmp_path / "m.xsdm")
    xr.testing.assert_identical(env.sdm.predict(loaded), env.sdm.predict(each_model))
    xr.testing.assert_identical(env.sdm.novelty(loaded), env.sdm.novelty(each_model))
    xr.testing.assert_identical(
        *(explain.partial_dependence(m, "soil") for m in (loaded, each_model))
    )
    pd.testing.assert_frame_equal(loaded.fold_scores, each_model.fold_scores)
    for name, table in each_model.tables.items():
        pd.testing.assert_frame_equal(loaded.tables[name], table, check_dtype=False)
    assert (repr(loaded), loaded.provenance) == (repr(each_model), each_model.provenance)


@pytest.mark.parametrize("name", VERSION_1)
def test_version_1_files_still_predict_as_they_did(query, name):
    """These files are never regenerated: users hold files just like them."""
    loaded, expected = (
        xsdm.load(STORED / f"{name}-v1.xsdm"),
        pd.read_csv(STORED / "expected-v1.csv"),
    )
    assert_close(loaded.predict(query), expected[name], 1e-6)
    assert 0 <= loaded.threshold <= 1
    if f"{name}_uncertainty" in expected:
        assert_close(loaded.uncertainty(query), expected[f"{name}_uncertainty"], 1e-6)


def test_the_file_holds_no_pickle_and_no_coordinates(model, presences, tmp_path):
    model.save(tmp_path / "m.xsdm")
    with np.load(tmp_path / "m.xsdm", allow_pickle=False) as archive:
        arrays = [archive[name] for name in archive if name != "model.json"]
    assert max(np.isin(presences.geometry.x, array).mean() for array in arrays) < 0.1
    with pytest.raises(FileExistsError):
        model.save(tmp_path / "m.xsdm")


def test_what_cannot_be_lowered_is_refused_with_advice(env, presences, background, tmp_path):
    with pytest.raises(ValueError, match="its own code.*xsdm's algorithms"):
        env.sdm.fit(presences, ["glm", GaussianNB()], background=background, cv=None).save(
            tmp_path / "m.xsdm"
        )
    assert not list(tmp_path.iterdir())


def test_damaged_newer_and_oversized_files(model, tmp_path, monkeypatch):
    model.save(path := tmp_path / "m.xsdm")
    whole = path.read_bytes()
    for damaged in whole[: len(whole) // 2], whole[:5000] + bytes(99) + whole[5099:], b"lon,lat":
        (tmp_path / "bad.xsdm").write_bytes(damaged)
        with pytest.raises(ValueError, match="truncated or damaged"):
            xsdm.load(tmp_path / "bad.xsdm")
    with zipfile.ZipFile(tmp_path / "new.xsdm", "w") as archive:
        archive.writestr("model.json", json.dumps({"format": "xsdm-model", "version": 3}))
    with pytest.raises(ValueError, match="version 3.*Upgrade"):
        xsdm.load(tmp_path / "new.xsdm")
    monkeypatch.setattr(model_archive, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="past the limit"):
        xsdm.load(path)


@pytest.mark.parametrize("name", VERSION_1)
def test_version_1_files_keep_their_scores_and_take_other_thresholds(name, tmp_path):
    with zipfile.ZipFile(STORED / f"{name}-v1.xsdm") as archive:
        document = json.loads(archive.read("model.json"))
        table = document["fold_scores"]
        stored = {
            metric: np.load(io.BytesIO(archive.read(f"{array}.npy")))
            for metric, array in zip(table["names"], table["columns"], strict=True)
        }
    loaded = xsdm.load(STORED / f"{name}-v1.xsdm")
    loaded.save(tmp_path / "again.xsdm")
    for model in loaded, xsdm.load(tmp_path / "again.xsdm"):
        assert model.threshold == document["threshold"]
        pd.testing.assert_frame_equal(model.fold_scores, pd.DataFrame(stored), check_names=False)
        assert model.with_threshold(0.4).scores["threshold"] == 0.4


@pytest.mark.parametrize("name", ["regional", "survey"])
def test_version_2_files_still_predict_as_they_did(name):
    """These files are never regenerated either."""
    loaded = xsdm.load(STORED / f"{name}-v2.xsdm")
    expected = pd.read_csv(STORED / "expected-v2.csv")
    assert_close(loaded.predict(expected), expected[name], 1e-6)
    found = loaded.training.family.name, loaded.threshold_rule, str(loaded.study_area)
    assert list(found) == json.loads((STORED / "expected-v2.json").read_text())[name]
    assert loaded.scores["threshold"] == loaded.threshold
    assert (np.ptp(loaded.training.weight) > 0) == (name == "survey")
    assert (loaded.study_area.centres is not None) == (name == "regional")


def test_a_saved_model_knows_other_units_but_no_records_cell(env, presences, tmp_path):
    tenths = env.assign(temperature=(10 * env["temperature"]).drop_attrs()).rename(temperature="t")
    tenths.sdm.fit(presences, "glm", cv=2).save(tmp_path / "m.xsdm")
    loaded = xsdm.load(tmp_path / "m.xsdm")
    assert set(loaded.training.cell[loaded.training.y]) == {-1}
    with pytest.raises(ValueError, match="'t' is in other units"):
        tenths.assign(t=tenths["t"] / 10).sdm.predict(loaded)
