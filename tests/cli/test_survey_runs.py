"""`xsdm run` on surveys, counts, communities and dated layers."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close

import xsdm
from xsdm.cli import main
from xsdm.cli.inputs import response_columns


@pytest.fixture(scope="module")
def small(env):
    return env[["temperature", "rainfall"]]


@pytest.fixture(scope="module")
def folder(small, species, presences, tmp_path_factory):
    folder = tmp_path_factory.mktemp("surveys")
    for name, layer in small.items():
        xsdm.write(layer, folder / "now" / f"{name}.tif")
    xsdm.write(small["temperature"] + 2, folder / "warm" / "temperature.tif")
    sites = species.survey(200, random_state=0)
    rng = np.random.default_rng(0)
    table = sites.get_coordinates().set_axis(["lon", "lat"], axis=1)
    table["elm"] = sites["observed"].astype(int)
    table["oak"] = rng.binomial(table["elm"], 0.6).astype(float)
    table["yew"] = 0
    table["hours"] = rng.uniform(1, 3, len(table))
    table["birds"] = rng.poisson(table["hours"] * (0.2 + 3 * table["elm"]))
    table.loc[3, "oak"] = np.nan
    table.loc[7, "lon"] = 99
    table.to_csv(folder / "sites.csv", index=False)
    records = presences.get_coordinates().set_axis(["lon", "lat"], axis=1)
    records.to_csv(folder / "records.csv", index=False)
    return folder


@pytest.fixture
def run(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)

    def run(flags):
        assert main(["run", "--predictors", "now", *flags.split(), "--out", str(tmp_path)]) == 0
        return tmp_path

    return run


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["a:b"], "a:b"),
        (["sp 1", "z"], ["sp 1", "z"]),
        (["sp *"], ["sp 1", "sp 2"]),
        (["sp 2:z"], ["sp 2", "a:b", "z"]),
    ],
)
def test_the_columns_of_a_response(words, expected):
    assert response_columns(words, pd.Index(["x", "sp 1", "sp 2", "a:b", "z"])) == expected


def test_a_wide_table_gives_a_model_for_each_species_and_their_richness(run, small):
    out = run("--occurrences sites.csv --response elm:yew")
    failures = pd.read_csv(out / "species.csv", index_col="species")["failure"]
    assert failures.dropna().index.tolist() == ["yew"]
    reasons = pd.read_csv(out / "dropped.csv")["reason"]
    assert reasons.tolist() == ["without a response for 'oak'", "off the grid"]
    maps = [small.sdm.predict(xsdm.load(out / name / "model.xsdm")) for name in ("elm", "oak")]
    assert_close(xsdm.open_predictors(out / "richness.tif")["richness"], sum(maps), 1e-6)


def test_counts_give_abundance(run, small):
    flags = "--response birds --family poisson --effort hours --model glm --future warm=warm"
    out = run(f"--occurrences sites.csv {flags}")
    expected = small.sdm.predict(xsdm.load(out / "model.xsdm"))
    assert expected.max() > 1
    assert_close(xsdm.open_predictors(out / "abundance.tif")["abundance"], expected, 0)
    assert not (out / "presence.tif").exists()


def test_a_survey_joins_the_records_and_its_rows_are_accounted_for(run):
    out = run("--occurrences records.csv --survey sites.csv --response oak --model glm")
    reasons = pd.read_csv(out / "dropped_survey.csv")["reason"]
    assert reasons.tolist() == ["without a response", "off the grid"]
    assert len(xsdm.load(out / "model.xsdm").held_out) == 198


def test_intervals_hold_the_map(run):
    out = run("--occurrences sites.csv --response elm --model glm --intervals 20")
    assert len(xsdm.load(out / "model.xsdm").refits) == 20
    ends = xsdm.open_predictors(out / "interval.tif")
    mapped = xsdm.open_predictors(out / "suitability.tif")["suitability"]
    is_within = (ends["lower"] <= mapped) & (mapped <= ends["upper"])
    assert is_within.sum() == mapped.count()
    assert (ends["upper"] - ends["lower"]).max() > 0.05


def test_gamba_goes_from_its_files_to_a_report(data, tmp_path):
    gamba = data / "gamba"
    flags = ["--predictors", f"{gamba}/*.tif", "--occurrences", f"{gamba}/records.csv"]
    flags += ["--survey", f"{gamba}/survey.csv", "--response", "PA", "--bias", "sqrt_travel_time"]
    assert main(["run", *flags, "--crs", "predictors", "--out", str(tmp_path)]) == 0
    model = xsdm.load(tmp_path / "model.xsdm")
    assert model.predictors == ["soil_moisture", "sqrt_elevation"]
    observed = pd.read_csv(gamba / "survey.csv")["PA"].mean()
    assert model.held_out["predicted"].mean() == pytest.approx(observed, abs=0.05)
    assert (tmp_path / "report.html").is_file()
