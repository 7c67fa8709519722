import io
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from helpers import assert_close, coordinates

import xsdm
from xsdm.cli import main
from xsdm.common.parallel import map_threads


@pytest.fixture(scope="module")
def folder(env, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for name, layer in env.items():
        xsdm.write(layer, folder / "now" / f"{name}.tif")
    xsdm.write(env["temperature"] + 2, folder / "warm" / "temperature.tif")
    xsdm.write(env["temperature"] + 2, folder / "misnamed" / "temp.tif")
    records, _ = xsdm.datasets.virtual_community(env, 2, 50)
    table = pd.DataFrame(coordinates(records), columns=["lon", "lat"]).assign(
        species=["../A b"] * 50 + ["=C d"] * 50
    )
    pd.concat([table, table[:1].assign(lon=0, lat=0, species="=C d")]).to_csv(
        folder / "two.csv", index=False
    )
    table[:50].to_csv(folder / "one.csv", index=False)
    return folder


def test_demo(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    assert float(re.search(r"r = (0\.\d+)", capsys.readouterr().out)[1]) > 0.85
    assert {"suitability.png", "suitability.zarr", "report.html"} <= set(os.listdir(tmp_path))


def test_run_then_predict(folder, env, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    out, common = tmp_path / "out", ["--predictors", "now", "--model", "maxent"]
    assert (
        main(
            [
                "run",
                *common,
                "--occurrences",
                "one.csv",
                "--future",
                "warm=warm/*.tif",
                "--buffer-km",
                "150",
                "--out",
                str(out),
            ]
        )
        == 0
    )
    model = xsdm.load(out / "model.xsdm")
    assert model.schema.categorical == ("soil",)
    assert_close(
        xsdm.open_predictors(out / "suitability.tif")["suitability"], env.sdm.predict(model), 0
    )
    assert_close(
        xsdm.open_predictors(out / "future.tif")["future"],
        env.assign(temperature=env["temperature"] + 2).sdm.predict(model),
        0,
    )
    assert_close(pd.read_csv(out / "scores.csv", index_col=0)["mean"], model.scores)
    assert (
        main(
            [
                "predict",
                str(out / "model.xsdm"),
                "--predictors",
                "now/*.tif",
                "--out",
                str(tmp_path / "p.zarr"),
            ]
        )
        == 0
    )
    assert_close(
        xsdm.open_predictors(tmp_path / "p.zarr")["suitability"], env.sdm.predict(model), 0
    )


def test_each_species_gets_a_safe_folder(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    arguments = (
        "run --predictors now --occurrences two.csv --species-column species --background "
        "target-group --model glm --scheduler synchronous"
    )
    assert main([*arguments.split(), "--out", str(tmp_path)]) == 0
    assert sorted(os.listdir(tmp_path)) == [
        ".xsdm-results.json",
        "A_b",
        "C_d",
        "dropped.csv",
        "models.xsdm",
        "report.html",
        "richness.tif",
        "species.csv",
        "weighted_richness.tif",
    ]
    assert pd.read_csv(tmp_path / "dropped.csv")[["species", "reason"]].to_numpy().tolist() == [
        ["'=C d", "zero coordinates"]
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--predictors nowhere/*.tif", "No raster file matches"),
        ("--occurrences nothing.csv", "no file"),
        ("--occurrences now/soil.tif", "Cannot read soil.tif"),
        ("--occurrences two.csv", "names 2 species.*--species-column"),
        ("--model maxnet", "Did you mean 'maxent'"),
        ("--background randon", "Did you mean 'random'"),
        ("--background target-group", "need --species-column"),
        ("--categorical soils", "Missing predictor 'soils'"),
        ("--future a=misnamed", "lacks .*'temperature'"),
        ("--crs nonsense", "not a CRS"),
        ("--scheduler thread", "must be threads"),
        ("--out now", "not empty.*--overwrite"),
    ],
)
def test_a_mistake_gives_one_message_and_writes_nothing(
    folder, tmp_path, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(folder)
    assert (
        main(
            [
                "run",
                "--predictors",
                "now",
                "--occurrences",
                "one.csv",
                "--out",
                str(tmp_path),
                *arguments.split(),
            ]
        )
        == 1
    )
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(f"^xsdm: error: .*{message}", line)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_in_terminals_and_not_in_logs(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    map_threads(time.sleep, [2.2], "waiting")
    assert ("waiting" in stream.getvalue()) == is_terminal


def python(code, **options):
    return subprocess.run(
        [sys.executable, "-c", code], check=True, capture_output=True, text=True, **options
    ).stdout


def test_importing_and_help_load_nothing_heavy():
    code = (
        "import sys, xsdm.cli; print([m for m in ('numba', 'sklearn', 'lightgbm', 'geopandas', "
        "'matplotlib') if m in sys.modules])"
    )
    assert python(code).strip() == "[]"


def test_a_read_only_install_works(tmp_path):
    """Files stand where the cache folders would go, which stops even root."""
    package = shutil.copytree(
        Path(xsdm.__file__).parent, tmp_path / "xsdm", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in [path for path in package.rglob("*") if path.is_dir()]:
        (folder / "__pycache__").touch()
    blocked = str(package / "py.typed")
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | {
        "HOME": blocked,
        "XDG_CACHE_HOME": blocked,
    }
    code = (
        "import xsdm; print(xsdm.__file__, xsdm.models.GLM().fit([[0], [1], [2], [3]], [0, 1, 0, "
        "1]).predict([[9]]))"
    )
    assert python(code, cwd=tmp_path, env=environment).split() == [
        str(package / "__init__.py"),
        "[1]",
    ]


def run_in(folder, out, arguments):
    inputs = ["--predictors", str(folder / "now"), "--model", "glm", "--out", str(out)]
    return main(["run", *inputs, *arguments.split()])


def test_a_survey_with_its_own_threshold(folder, species, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    survey = species.survey(400, random_state=0)
    table = survey.get_coordinates().assign(pr_ab=survey["observed"])
    pd.concat([table, table]).to_csv("survey.csv", index=False)
    assert run_in(folder, "a", "--occurrences survey.csv") == 1
    assert re.search("'pr_ab'.*--response 'pr_ab'.*--no-response", capsys.readouterr().err)
    assert run_in(folder, "a", "--occurrences survey.csv --response pr_ab --threshold 0.25") == 0
    model = xsdm.load("a/model.xsdm")
    assert (model.counts["presences"], len(model.training)) == (2 * table["pr_ab"].sum(), 800)
    assert pd.read_csv("a/scores.csv", index_col=0).loc["threshold"].tolist() == [0.25] * 6
    maps = xsdm.open_predictors(["a/suitability.tif", "a/presence.tif"])
    assert maps["presence"].sum() == (maps["suitability"] >= 0.25).sum() > 0
    assert run_in(folder, "b", "--occurrences survey.csv --no-response --threshold p10") == 0
    assert xsdm.load("b/model.xsdm").counts["presences"] == 400


def test_background_in_the_crs_of_the_records(folder, presences, background, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    presences.to_crs(3035).get_coordinates().to_csv("records.csv", index=False)
    background.to_crs(3035).get_coordinates().to_csv("metres.csv", index=False)
    background.get_coordinates().set_axis(["lon", "lat"], axis=1).to_csv("degrees.csv", index=False)
    for name in "metres", "degrees":
        arguments = f"--occurrences records.csv --crs EPSG:3035 --background {name}.csv"
        assert run_in(folder, name, arguments) == 0
    first, second = (xsdm.load(f"{name}/model.xsdm") for name in ("metres", "degrees"))
    assert (first.counts["background"], first.scorer.digest) == (600, second.scorer.digest)


def test_the_sloth_with_a_future(data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    env = xsdm.open_predictors(data / "bradypus", categorical=["biome"])
    for name, layer in env.drop_vars("biome").items():
        warming = 30 * (name in ("bio1", "bio5", "bio6", "bio8"))
        xsdm.write(layer + warming, f"warm/BIO_{name[3:]:0>2}.tif")
    command = (
        f"run --predictors {data}/bradypus --categorical biome --model maxent --future w=warm "
    )
    command += f"--occurrences {data}/bradypus/bradypus.csv --out out"
    assert main(command.split()) == 0
    model = xsdm.load("out/model.xsdm")
    (change,) = pd.read_csv("out/range_change.csv").itertuples()
    assert_close(change.current, env.sdm.predict(model).sdm.area(threshold=model.threshold))
    assert change.loss + change.gain > 0.05 * change.current
    xsdm.write(env["bio1"] / 10 + 3, "warm/BIO_01.tif", overwrite=True)
    assert main([*command.split(), "--overwrite"]) == 1
    assert re.search("'bio1'.*other units.*--no-unit-check", capsys.readouterr().err)
    assert main([*command.split(), "--overwrite", "--no-unit-check"]) == 0
