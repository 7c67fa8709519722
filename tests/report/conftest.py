import html
import re

import pytest
from matplotlib.figure import Figure

import xsdm
from xsdm.report import pictures


class Written:
    """A report's text, and its figures by caption. They are drawn only when asked for."""

    def __init__(self, path, drawings):
        page = path.read_text("utf-8").replace("</td>", " | ").replace("</th>", " | ")
        self.text = " ".join(html.unescape(re.sub("<[^>]+>", "", page)).split())
        self._drawings = drawings

    def figure(self, words):
        (draw,) = [draw for caption, draw in self._drawings if words in caption]
        figure = Figure()
        draw(figure)
        return figure

    def numbers(self, pattern):
        """Those at each # of the pattern."""
        found = re.search(re.escape(pattern).replace(r"\#", r"([-+]?[\d,]*\.?\d+)"), self.text)
        assert found, pattern
        return [float(each.replace(",", "")) for each in found.groups()]


@pytest.fixture
def undrawn(monkeypatch):
    """The captions of the pictures that were put off, and how to draw them."""
    drawings = []

    def put_off(draw, caption, size=None):
        drawings.append((caption, draw))
        return pictures.Picture(b"", caption)

    monkeypatch.setattr(pictures.Picture, "of", put_off)
    return drawings


@pytest.fixture
def report(tmp_path, undrawn):
    def report(model, **options):
        undrawn.clear()
        model.report(tmp_path / "r.html", overwrite=True, **options)
        return Written(tmp_path / "r.html", list(undrawn))

    return report


@pytest.fixture(scope="package")
def land():
    return xsdm.datasets.virtual_landscape((41, 43))[["temperature", "rainfall"]].compute()


@pytest.fixture(scope="package")
def dweller(land):
    return xsdm.datasets.virtual_species(land)


@pytest.fixture(scope="package")
def warmer(land):
    return xsdm.stack_scenarios({"warm": land[["temperature"]] + 4}, static=land)
