import csv
import re
from dataclasses import replace
from html.parser import HTMLParser

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_close, peak_bytes, points

import xsdm
from xsdm.io.spreadsheet import write_csv
from xsdm.report.style import style
from xsdm.report.thumbnails import thumbnail

HOSTILE = "<script>alert(1)</script> $\\oops$ {{ 7 * 7 }}"


def test_a_map_shows_its_values_the_right_way_up(env, model, presences):
    suitability = env.sdm.predict(model)
    for layer in suitability, suitability.sortby("y").transpose():
        ax = layer.sdm.plot(presences)
        (image,), (marks,) = ax.images, ax.collections
        shown = image.get_array().filled(np.nan)
        assert_close(
            shown if image.get_extent()[3] == pytest.approx(50) else shown[::-1], suitability
        )
        assert_close([ax.get_xlim(), ax.get_ylim()], [(10, 20), (42, 50)])
        assert (ax.get_xlabel(), len(marks.get_offsets())) == ("Longitude (°)", 120)


def test_a_large_map_is_coarsened_and_never_loaded():
    layer = xsdm.datasets.virtual_landscape((4000, 4000), chunks=500)["rainfall"]
    layer[:9, :9].sdm.plot()
    assert peak_bytes(layer.sdm.plot) < layer.nbytes * 0.75


def test_model_plots(env, model):
    plot = model.plot
    assert "temperature (°C)" in [ax.get_xlabel() for ax in plot.response()]
    assert (
        len(plot.roc().lines),
        len(plot.folds().collections),
        len(plot.importance().patches),
    ) == (6, 10, 6)
    assert np.diff(plot.calibration().lines[1].get_xdata()).min() > 0
    assert plot.tss().lines[1].get_xdata()[0] == model.threshold
    assert plot.novelty().images[0].get_clim() == (-100, 100)
    legend = plot.range_change(env.assign(temperature=env["temperature"] + 2)).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == [
        "unsuitable",
        "loss",
        "stable",
        "gain",
    ]
    assert plot.interaction("soil", "rainfall").get_ylabel() == "rainfall (mm)"


def test_plots_leave_matplotlibs_settings_as_they_were_meant_to_be():
    """A notebook turns interactive mode on while its first figure is made."""
    with mpl.rc_context({"interactive": False}):
        with style():
            mpl.interactive(True)
        assert mpl.is_interactive()
        assert mpl.rcParams["text.parse_math"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for key, value in attrs if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_keeps_text_as_text(env, presences, background, tmp_path):
    renamed = env.rename(rainfall=HOSTILE)
    model = renamed.sdm.fit(presences, ["glm", "maxent"], background=background, random_state=7)
    future = xsdm.stack_scenarios({HOSTILE: renamed[["temperature"]] + 2}, static=renamed)
    model.report(
        tmp_path / "r.html",
        title=HOSTILE,
        future=future,
        dropped=pd.DataFrame({"reason": [HOSTILE] * 3}),
    )
    page = Page(tmp_path / "r.html")
    assert "script" not in page.tags
    assert "<script>" not in model._repr_html_()
    assert len(page.links) == 12
    assert all(link.startswith("data:image/png") for link in page.links)
    for expected in (
        f"{HOSTILE}3",
        f"{model.scores['auc']:.2f}",
        "Random seed7",
        "Authors and contactTo fill in",
        "no true absences",
        "conditions that the model never saw",
    ):
        assert expected in page.text
    km2 = float(re.search(r"About ([\d,]+) km²", page.text)[1].replace(",", ""))
    assert km2 == pytest.approx(
        renamed.sdm.predict(model).sdm.area(threshold=model.threshold), rel=0.005
    )
    with pytest.raises(FileExistsError):
        model.report(tmp_path / "r.html")


def test_a_loaded_model_reports_without_maps(model, tmp_path):
    model.save(tmp_path / "m.xsdm")
    xsdm.load(tmp_path / "m.xsdm").report(tmp_path / "r.html")
    assert len(Page(tmp_path / "r.html").links) == 5


def test_spreadsheets_get_no_formulas(tmp_path):
    table = pd.DataFrame(
        {"=name": ["=1+1", " @x", "-2+3", "Río"], "lon": -65.4}, pd.Index(list("+abc"), name="id")
    )
    write_csv(table, tmp_path / "t.csv")
    rows = list(csv.reader((tmp_path / "t.csv").read_text("utf-8-sig").splitlines()))
    assert rows == [
        ["id", "'=name", "lon"],
        ["'+", "'=1+1", "-65.4"],
        ["a", "' @x", "-65.4"],
        ["b", "'-2+3", "-65.4"],
        ["c", "Río", "-65.4"],
    ]


def test_the_headline_is_for_the_study_area(tmp_path):
    env = xsdm.datasets.virtual_landscape((150, 200), bounds=(0, 20, 60, 60), sea=0).compute()
    region = env.sdm.background_mask(points(40, 30), buffer_km=400)
    species = xsdm.datasets.virtual_species(env, {"elevation": (700, 200)})
    records = species.presences(60, bias=region * 1.0, random_state=0)
    thinned = env.sdm.thin(records, distance_km=20)
    model = env.sdm.fit(thinned, "maxent", random_state=0)
    future = xsdm.stack_scenarios({"wet": env[["rainfall"]] * 1.1}, static=env)
    model.report(tmp_path / "r.html", future=future)
    text = Page(tmp_path / "r.html").text
    within = env.sdm.predict(model).where(model.study_area.on(env))
    km2 = float(re.search(r"About ([\d,]+) km², \d+% of the study area", text)[1].replace(",", ""))
    assert km2 == pytest.approx(within.sdm.area(threshold=model.threshold), rel=0.005)
    assert km2 < env.sdm.predict(model).sdm.area(threshold=model.threshold) / 2
    for expected in (
        f"The study area is {model.study_area}",
        "Within the study area",
        "Records at least 20 km apart; one presence per cell",
        "ClampingMaxent holds its predictors",
        f"AUC {model.scores['auc']:.3f} (standard error",
        "Moran's I of the held-out residuals",
    ):
        assert expected in text
    assert "study area" in [each.get_text() for each in model.plot.map().get_legend().get_texts()]


@pytest.mark.usefixtures("undrawn")
def test_scores_are_not_quoted_for_other_maps(env, model, tmp_path):
    steps = xr.DataArray([0, 9], {"time": [2000, 2100]})
    maps = {
        "home": env.chunk(60),
        "region": env.assign_coords(x=env.x + 30),
        "period": env.assign(temperature=env["temperature"] + 1),
        "steps": env.assign(temperature=env["temperature"] + steps),
    }
    for name, layers in maps.items():
        model.report(tmp_path / f"{name}.html", env=layers)
        text = Page(tmp_path / f"{name}.html").text
        assert ("the model found" in text) == (name == "home")
        assert ("do not hold here" in text) == (name != "home")
    share = (maps["steps"].sdm.novelty(model)["mess"] < 0).sdm.area().max() / env[
        "soil"
    ].notnull().sdm.area()
    assert f"Up to {100 * float(share):.0f}% of the mapped area lies outside" in text


@pytest.mark.usefixtures("undrawn")
def test_a_report_reads_each_chunk_once(env, model, tmp_path):
    reads = []
    lazy = env.chunk(60)
    lazy["rainfall"].data = lazy["rainfall"].data.map_blocks(
        lambda block: reads.append(1) or block, meta=np.empty((0, 0), "f4")
    )
    replace(model, env=lazy).report(tmp_path / "r.html")
    assert len(reads) == 4


@pytest.mark.parametrize("chunks", [None, 333])
def test_a_thumbnail_is_the_mean_of_the_known_cells(chunks):
    layer = xsdm.datasets.virtual_landscape((1903, 1001))["rainfall"].compute()
    expected = layer.coarsen(x=3, y=3, boundary="trim").mean()
    found = thumbnail(layer.chunk(chunks) if chunks else layer)
    assert_close(found, expected, 1e-6)
    assert_close(np.r_[found.x, found.y], np.r_[expected.x, expected.y])
