"""From a species' name to a report, in one command."""

import pandas as pd
import pytest

import xsdm
from xsdm.cli import main

pytestmark = pytest.mark.usefixtures("services")

SLOTH = ["run", "--gbif", "Bradypus variegatus", "--climate", "worldclim:10m"]


def test_the_command_runs_and_runs_again_with_the_servers_stopped(services, tmp_path, capsys):
    services.records = services.records[:60]
    services.records[0] |= {"distanceFromCentroidInMeters": 12.5}
    services.records[1] |= {"basisOfRecord": "FOSSIL_SPECIMEN", "decimalLongitude": 100}
    services.faults = [429, None, "cut", None, 503]
    command = [*SLOTH, "--future", "MIROC6:ssp585:2061-2080", "--model", "glm", "--out"]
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
