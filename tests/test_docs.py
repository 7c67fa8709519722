"""The Python examples of the README and the manual run as written."""

import re
from pathlib import Path

import pandas as pd
import pytest

import xsdm

ROOT = Path(__file__).parents[1]
# A comment before an example says why it cannot run here.
EXAMPLE = re.compile(r"(?<!-->\n)```python\n(.*?)```", re.DOTALL)
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if EXAMPLE.search(p.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, env, presences, tmp_path, monkeypatch, capsys):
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
    exec(compile("".join(EXAMPLE.findall(page.read_text("utf-8"))), page.name, "exec"), {})
    assert capsys.readouterr().out
