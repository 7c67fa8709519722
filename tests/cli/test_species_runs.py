"""`xsdm run` for many species together, by zone, and for confidential records."""

import contextlib
import io
from collections import Counter
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import assert_close, coordinates

import xsdm
from xsdm.cli import main, run
from xsdm.cli.earlier_results import results_in
from xsdm.cli.result_names import result_names
from xsdm.io.raster_files import BandReader
from xsdm.report.pictures import Picture

RUN = "run --predictors now --occurrences two.csv --model glm"
NAMES = ["=elm", "oak"]


@pytest.fixture(scope="module")
def land():
    return xsdm.datasets.virtual_landscape((24, 24))[["temperature", "rainfall"]].compute()


@pytest.fixture(scope="module")
def folder(land, tmp_path_factory):
    folder = tmp_path_factory.mktemp("species")
    for name, layer in land.items():
        xsdm.write(layer, folder / "now" / f"{name}.tif")
    for name, degrees in ("warm", 2), ("hot", 4):
        xsdm.write(land["temperature"] + degrees, folder / name / "temperature.tif")
    records, _ = xsdm.datasets.virtual_community(land, 2, 40)
    table = pd.DataFrame(coordinates(records), columns=["lon", "lat"])
    table["species"] = ["=elm"] * 40 + ["oak"] * 39 + ["yew"]
    table.loc[4, ["lon", "lat"]] = 0
    table.assign(locality="Secret Wood").to_csv(folder / "two.csv", index=False)
    middle = float(land["x"].mean())
    halves = [shapely.box(middle - 60, -80, middle, 80), shapely.box(middle, -80, middle + 60, 80)]
    zones = gpd.GeoDataFrame({"name": ["west", "east"], "code": [1, 2]}, geometry=halves, crs=4326)
    zones.to_file(folder / "zones.gpkg")
    return folder


def run_undrawn(folder, flags):
    """Gives what was printed, and the number of cells read from each file after the fit."""
    reads = Counter()
    read = BandReader.__getitem__
    fit = run._fit

    def counted(reader, key):
        values = read(reader, key)
        reads[Path(reader.sources[0].path).relative_to(folder).as_posix()] += values.size
        return values

    def fit_and_count(*args):
        models = fit(*args)
        patch.setattr(BandReader, "__getitem__", counted)
        return models

    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as out:
        patch.chdir(folder)
        patch.setattr(run, "_fit", fit_and_count)
        patch.setattr(Picture, "of", lambda draw, caption, size=None: Picture(b"", caption))
        assert main(f"{RUN} {flags}".split()) == 0
    return out.getvalue(), reads


@pytest.fixture(scope="module")
def many(folder):
    flags = "--species-column species --future warm=warm hot=hot --dispersal none --buffer-km 150"
    zones = "--zones zones.gpkg --zones-by name --borders zones.gpkg"
    _, reads = run_undrawn(folder, f"{flags} {zones} --out many")
    return folder / "many", reads


def test_each_raster_is_read_once_after_the_fit(many):
    files = "now/temperature", "now/rainfall", "warm/temperature", "hot/temperature"
    assert many[1] == {f"{name}.tif": 24 * 24 for name in files}


def test_the_names_reserved_are_those_written(many):
    written = {name for name in results_in(many[0]) if not name.endswith((".json", "area.tif"))}
    assert written == set(result_names(NAMES, scenarios=2, has_zones=True))


def test_joint_results_agree_with_each_species_own(many, land):
    out, _ = many
    models = xsdm.load(out / "models.xsdm")
    assert (list(models), list(models.failures)) == (NAMES, ["yew"])
    table = pd.read_csv(out / "species.csv", index_col="species")
    zones = pd.read_csv(out / "zones.csv", index_col=["species", "scenario", "zone"]).sort_index()
    assert table.index.tolist() == ["'=elm", "oak", "yew"]
    present = []
    for name, own in ("'=elm", "elm"), ("oak", "oak"):
        row = table.loc[name]
        model = xsdm.load(out / own / "model.xsdm")
        present.append(land.sdm.predict(model).sdm.binary(model.threshold))
        now = present[-1].sdm.area(threshold=1)
        later = land.assign(temperature=land["temperature"] + 4).sdm.predict(model)
        kept = later.where(present[-1] == 1).sdm.area(threshold=model.threshold)
        assert row["threshold"] == pytest.approx(model.threshold)
        assert row["habitat_km2"] == pytest.approx(now)
        assert row["change_percent_hot"] == pytest.approx(100 * (kept / now - 1))
        assert zones.loc[name, "hot"]["habitat_km2"].sum() == pytest.approx(now, 1e-5)
        assert f'href="{own}/report.html"' in (out / "report.html").read_text("utf-8")
    assert_close(xsdm.open_predictors(out / "richness.tif")["richness"], sum(present))
    weighted = xsdm.open_predictors(out / "weighted_richness.tif")["weighted_richness"]
    assert np.nansum(weighted) == pytest.approx(2, 1e-5)


def test_hidden_records_leave_only_their_row_numbers(folder):
    printed, _ = run_undrawn(folder, "--one-species --buffer-km 50 --hide-records --out hidden")
    dropped = pd.read_csv(folder / "hidden" / "dropped.csv", index_col="row")
    assert list(dropped) == ["reason"]
    assert dropped.loc[5, "reason"] == "zero coordinates"
    assert not (folder / "hidden" / "study_area.tif").exists()
    assert "model.xsdm is as confidential as the records" in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--zones zones.gpkg", "has the columns 'name', 'code'"),
        ("--zones zones.gpkg --zones-by title", "Unknown column of the zones 'title'"),
        ("--zones nowhere.gpkg --zones-by name", "nowhere.gpkg"),
        ("--zones-by name", "needs --zones"),
        ("--borders nowhere.gpkg", "nowhere.gpkg"),
        ("--dispersal 20", "needs --future"),
        ("--dispersal far --future warm=warm", "Unknown dispersal 'far'"),
        ("--dispersal 0 --future warm=warm", "must be a positive number"),
        ("--dispersal none --future warm=warm --family poisson", "no range to disperse"),
    ],
)
def test_bad_flags_are_refused_before_the_fit(folder, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(folder)
    assert main(f"{RUN} {flags} --out refused".split()) == 1
    printed = capsys.readouterr()
    assert message in printed.err
    assert "Fitting" not in printed.out
