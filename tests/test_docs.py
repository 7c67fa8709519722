"""The Python examples of the README and the manual run as written."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

import xsdm
from xsdm.cli import main

ROOT = Path(__file__).parents[1]
# A comment before an example says why it cannot run here.
EXAMPLE = re.compile(r"(?<!-->\n)```python\n(.*?)```", re.DOTALL)
PAGES = [p for p in sorted(ROOT.glob("docs/*.md")) if EXAMPLE.search(p.read_text("utf-8"))]


@pytest.fixture
def run_page(env, presences, tmp_path, monkeypatch, capsys):
    """Runs a page's examples among the files that the manual assumes; gives what they print."""
    monkeypatch.chdir(tmp_path)
    for name, layer in env.items():
        xsdm.write(layer, f"climate/{name}.tif")
    for name, records in {
        "records": presences,
        "community": xsdm.datasets.virtual_community(env, 4)[0],
    }.items():
        pd.concat([records["species"], records.get_coordinates()], axis=1).to_csv(
            f"{name}.csv", index=False
        )

    def run(page):
        exec(compile("".join(EXAMPLE.findall(page.read_text("utf-8"))), page.name, "exec"), {})
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual(run_page, page):
    assert run_page(page)


def test_the_readme(run_page):
    assert "auc" in run_page(ROOT / "README.md")
    assert Path("suitability.zarr").is_dir()
    assert Path("report.html").is_file()
    (command,) = re.findall(r"`xsdm (run [^`]+)`", (ROOT / "README.md").read_text("utf-8"))
    assert main(shlex.split(command)) == 0
    assert Path("results/report.html").is_file()
