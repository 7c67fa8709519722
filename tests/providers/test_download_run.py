"""From a species' name to a report, in one command."""

import geopandas as gpd
import pandas as pd
import pytest
import shapely
from loopback import serve_countries

import xsdm
from xsdm.cli import main

pytestmark = pytest.mark.usefixtures("services")

SLOTH = ["run", "--gbif", "Bradypus variegatus", "--climate", "worldclim:10m"]


def test_the_command_runs_and_runs_again_with_the_servers_stopped(services, tmp_path, capsys):
    services.records = services.records[:60]
    services.records[0] |= {"distanceFromCentroidInMeters": 12.5}
    services.records[1] |= {"basisOfRecord": "FOSSIL_SPECIMEN", "decimalLongitude": 100}
    services.faults = [429, None, "cut", None, 503]
    lands = {"West": (-90, -20, -75, 20), "Far": (0, 0, 5, 5), "East": (-75, -20, -70, 20)}
    shapes = [shapely.box(*bounds) for bounds in lands.values()]
    world = gpd.GeoDataFrame({"ADMIN": list(lands)}, geometry=shapes, crs=4326)
    serve_countries(services, tmp_path, world)
    command = [*SLOTH, "--future", "MIROC6:ssp585:2061-2080", "--model", "glm"]
    command += ["--zones", "countries", "--borders", "countries", "--out"]
    assert main([*command, str(tmp_path / "online")]) == 0
    services.stop()
    out = tmp_path / "offline"
    assert main([*command, str(out)]) == 0
    assert "non-commercial" in capsys.readouterr().out

    for name in "scores.csv", "range_change.csv":
        assert (out / name).read_text() == (tmp_path / "online" / name).read_text()
    reasons = set(pd.read_csv(out / "dropped.csv")["reason"])
    assert {"country centroid", "fossil"} <= reasons
    assert list(pd.read_csv(out / "gbif_datasets.csv")["records"]) == [20, 20, 20]
    assert xsdm.open_predictors(out / "suitability.tif").rio.bounds() == (-85, -11, -63, 13)
    page = (out / "report.html").read_text("utf-8")
    for text in "10.1002/joc.5086", "non-commercial use. Redistribution", "20 under CC BY-NC":
        assert text in page
    assert "Zones from Natural Earth" in page
    assert "Borders from Natural Earth" in page
    areas = pd.read_csv(out / "zones.csv", index_col="zone")["area_km2"]
    assert list(areas.index) == ["West", "East"]
    assert areas["West"] == pytest.approx(2 * areas["East"])
    sources = xsdm.load(out / "model.xsdm").provenance["sources"]
    assert [(each["role"], each["source"]) for each in sources] == [
        ("records", "GBIF"),
        ("predictors", "WorldClim 2.1"),
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (SLOTH[:3], "Give --predictors"),
        ([*SLOTH[:4], "worldclim:1m"], "Unknown climate"),
        ([*SLOTH, "--future", "MIROC6:ssp999:2061-2080"], "Unknown ssp"),
        ([*SLOTH[:3], "--predictors", "a.tif", "--future", "a:b:c"], "needs --climate"),
        (["run", "--occurrences", "a.csv", *SLOTH[3:], "--country", "BR"], "needs --gbif"),
    ],
)
def test_a_slip_costs_no_download(services, tmp_path, capsys, words, message):
    assert main([*words, "--out", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err
    assert not services.asked


def test_countries_of_your_own_make_the_word_ambiguous(services, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "countries").mkdir()
    assert main([*SLOTH, "--borders", "countries", "--out", "out"]) == 1
    assert "write ./countries" in capsys.readouterr().err
    assert not services.asked


def test_records_that_gbif_flags_can_be_kept(services, tmp_path, capsys):
    services.records = services.records[:30]
    services.records[0] |= {"distanceFromCentroidInMeters": 12.5, "decimalLongitude": -55}
    command = [*SLOTH, "--keep-gbif-flagged", "--model", "bioclim", "--out", str(tmp_path / "out")]
    assert main(command) == 0
    dropped = pd.read_csv(tmp_path / "out" / "dropped.csv")
    assert set(dropped["reason"]) <= {"in the same cell as another record"}
