"""The folder of ``xsdm run`` holds one run's results, whole, and the user's files are safe."""

import errno
import json
import os
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from helpers import coordinates

import xsdm
from xsdm.cli import main
from xsdm.cli import run as workflow
from xsdm.cli.earlier_results import MANIFEST
from xsdm.cli.result_names import JOINT_RESULTS
from xsdm.cli.results_folder import results_folder

RUN = "run --model glm --scheduler synchronous --overwrite --predictors now --occurrences one.csv"
EACH = "--occurrences two.csv --species-column species"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    env = xsdm.datasets.virtual_landscape((24, 24)).compute()
    for name in "temperature", "rainfall":
        xsdm.write(env[name], folder / "now" / f"{name}.tif")
    records, _ = xsdm.datasets.virtual_community(env, 2, 40)
    table = pd.DataFrame(coordinates(records), columns=["lon", "lat"])
    table["species"] = ["A b"] * 40 + ["C d"] * 40
    table.to_csv(folder / "two.csv", index=False)
    table[:40].to_csv(folder / "one.csv", index=False)
    table[:41].to_csv(folder / "rare.csv", index=False)
    with zipfile.ZipFile(Path(__file__).parents[1] / "released" / "0.1.0.zip") as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(autouse=True)
def here(inputs, tmp_path, monkeypatch):
    """The inputs, and the folders 'one' and 'two' with results of 0.1.0."""
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "here"))
    # A report takes seconds, and is a file like any other here.
    monkeypatch.setattr(xsdm.Model, "report", lambda self, path, **_: path.write_text("report"))


def run(arguments):
    return main([*RUN.split(), *arguments.split()])


def snapshot(folder="."):
    paths = Path(folder).rglob("*")
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in paths}


def publish(folder, **files):
    with results_folder(Path(folder), overwrite=True) as results:
        results.reserve(files)
        for name, text in files.items():
            (results.draft / name).write_text(text)


def test_a_run_among_the_users_files_leaves_them_alone():
    shutil.copy("one.csv", "species.csv")
    shutil.copy("one/future.tif", "future.tif")
    mine = snapshot()
    for _ in range(2):
        assert run("--occurrences species.csv --out .") == 0
        assert mine.items() < snapshot().items()


@pytest.mark.parametrize(
    ("prepare", "arguments", "message"),
    [
        (
            lambda: shutil.copy("two.csv", "species.csv"),
            f"{EACH} --occurrences species.csv --out .",
            "species.csv is an input",
        ),
        (lambda: Path("scores.csv").write_text("mine"), "--out .", "'scores.csv' in"),
        (lambda: shutil.copy("one/model.xsdm", "."), "--out .", "'model.xsdm' in"),
        (lambda: os.rename("v3.zarr", "suitability.zarr"), "--out .", "'suitability.zarr' in"),
        (lambda: Path("A_b").write_text("mine"), f"{EACH} --out .", "'A_b' in"),
        (lambda: os.symlink("one", "C_d"), f"{EACH} --out .", "'C_d' in"),
        (
            lambda: shutil.copy("now/rainfall.tif", "future.tif"),
            "--future same=now --out .",
            "'future.tif' in",
        ),
        (None, "--predictors now one/presence.tif --out one", "presence.tif is an input"),
        (None, "--predictors now one/suitability.zarr --out one", "suitability.zarr is an input"),
        (None, "--like one/future.tif --out one", "future.tif is an input"),
        (None, "--background one/dropped.csv --out one", "dropped.csv is an input"),
    ],
)
def test_a_taken_name_or_an_input_is_refused_before_the_work(
    monkeypatch, capsys, prepare, arguments, message
):
    if prepare:
        prepare()
    before = snapshot()
    monkeypatch.setattr(workflow, "fit_rasters", None)
    monkeypatch.setattr(workflow, "fit_species_rasters", None)
    assert run(arguments) == 1
    assert message in capsys.readouterr().err
    assert snapshot() == before


@pytest.mark.parametrize("out", ["one", "new/folder"])
def test_a_run_that_fails_half_way_changes_nothing(monkeypatch, capsys, out):
    write_bytes = Path.write_bytes

    def full_disk(path, data):
        if path.suffix != ".png":
            return write_bytes(path, data)
        write_bytes(path, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    before = snapshot()
    monkeypatch.setattr(Path, "write_bytes", full_disk)
    assert run(f"--out {out}") == 1
    assert f"error: Could not write {out}: No space left" in capsys.readouterr().err
    assert snapshot() == before


@pytest.mark.parametrize("has_manifest", [False, True])
def test_a_species_that_fails_in_the_rerun_leaves_no_folder(capsys, has_manifest):
    if has_manifest:
        assert run(f"{EACH} --out two") == 0
    assert run(f"{EACH} --occurrences rare.csv --out two") == 0
    assert set(os.listdir("two")) == {MANIFEST, "A_b", "dropped.csv", *JOINT_RESULTS}
    printed = capsys.readouterr()
    assert "C d has no model" in printed.out
    assert "Removed the earlier run's 'C_d'" in printed.err


@pytest.mark.parametrize("folder", ["one", "two"])
def test_all_the_results_of_0_1_0_are_replaced_and_nothing_else(folder):
    shutil.copytree("two/A_b", f"{folder}/A_b_backup")
    shutil.copytree("one", "copy")
    os.rename("copy", f"{folder}/another_run")
    within = "C_d/" if folder == "two" else ""
    notes = [f"{within}notes.txt", f"{within}suitability.zarr/notes.txt"]
    for name in notes:
        Path(folder, name).write_text("mine")
    Path(folder, within, "suitability.tif.aux.xml").write_text("<PAMDataset/>")
    before = {name for name, content in snapshot(folder).items() if content}
    mine = {name for name in before if name.startswith(("A_b_backup", "another_run"))}
    publish(folder, map="new")
    after = {name for name, content in snapshot(folder).items() if content}
    assert after == {MANIFEST, "map", *notes, *mine}


def test_a_result_that_the_user_has_changed_is_theirs():
    publish("out", first="1", second="2")
    Path("out/second").write_text("3")
    with pytest.raises(FileExistsError, match="'second' .* changed since"):
        publish("out", second="4")
    publish("out", third="5")
    assert sorted(os.listdir("out")) == [MANIFEST, "second", "third"]


def test_a_name_taken_during_the_run_is_not_replaced():
    with (
        pytest.raises(FileExistsError, match="'map'"),
        results_folder(Path("out"), overwrite=True) as results,
    ):
        (results.draft / "map").write_text("the run's")
        Path("out/map").write_text("mine")
    assert snapshot("out") == {"map": b"mine"}


def test_a_manifest_cannot_reach_outside_its_folder():
    publish("out", map="same")
    Path("outside").write_text("same")
    digest = json.loads(Path("out", MANIFEST).read_text())["results"]["map"]
    hashes = dict.fromkeys(["map", "../outside", os.path.abspath("outside")], digest)
    Path("out", MANIFEST).write_text(json.dumps({"results": hashes}))
    publish("out", map="new")
    assert Path("outside").exists()


def test_two_runs_cannot_share_a_folder():
    with (
        results_folder(Path("out"), overwrite=True),
        pytest.raises(FileExistsError, match="Another run"),
    ):
        publish("out", map="second")


@pytest.mark.parametrize("out", ["now/rainfall.tif", "now/unused.tif", "grid.tif", "model.tif"])
def test_predict_refuses_to_write_onto_what_it_was_given(capsys, out):
    env = xsdm.open_predictors("now")
    env.sdm.fit(xsdm.read_occurrences("one.csv"), "bioclim", cv=None).save("model.tif")
    for copy in "now/unused.tif", "grid.tif":
        shutil.copy("now/rainfall.tif", copy)
    before = snapshot()
    arguments = f"predict model.tif --predictors now --like grid.tif --overwrite --out {out}"
    assert main(arguments.split()) == 1
    assert "Choose another --out" in capsys.readouterr().err
    assert snapshot() == before
