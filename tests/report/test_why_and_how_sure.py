"""Explanations, bands and hatching show the numbers that the library gives."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_close
from matplotlib.backends.backend_agg import FigureCanvasAgg

import xsdm
from xsdm.report.atlas import WHOLE, Atlas
from xsdm.report.lattice import Lattice, predictor_stack, strided
from xsdm.report.limits import limiting_map
from xsdm.report.shown_steps import Shown


@pytest.fixture(scope="module")
def records(dweller):
    return dweller.presences(80, random_state=1)


@pytest.fixture(scope="module")
def glm(land, records):
    return land.sdm.fit(records, "glm", cv=2, random_state=0)


@pytest.fixture(scope="module")
def refitted(glm):
    return glm.bootstrap(6)


def cells(ax):
    return ax.images[0].get_array().filled(np.nan)


def test_a_waterfall_runs_from_the_baseline_to_the_prediction(land, records, glm):
    site = land.sdm.sample(records[:1])
    values = xsdm.explain.shapley(glm, site).iloc[0]
    coordinates = pd.Series({"lon": site.geometry.x[0], "lat": site.geometry.y[0]})
    for given in site, coordinates:
        ax = glm.plot.waterfall(given)
        first, last = ax.patches
        assert first.get_x() == pytest.approx(values["baseline"])
        assert last.get_x() == pytest.approx(first.get_x() + first.get_width())
        assert last.get_x() + last.get_width() == pytest.approx(glm.predict(site)[0], abs=1e-5)
        assert first.get_width() == pytest.approx(
            values[ax.get_yticklabels()[0].get_text().split()[0]]
        )
    with pytest.raises(ValueError, match="one site, not 2"):
        glm.plot.waterfall(records[:2])
    with pytest.raises(ValueError, match="has no 'rainfall'"):
        glm.plot.waterfall(site.assign(rainfall=np.nan))


def test_a_waterfall_of_many_predictors_still_adds_up():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, 14))).add_prefix("v")
    seen = (table.sum(axis=1) + rng.normal(0, 4, 200) > 0).astype(int)
    model = xsdm.fit(table.assign(seen=seen), "glm", response="seen", cv=None)
    ax = model.plot.waterfall(table.iloc[0])
    assert ax.get_yticklabels()[-1].get_text() == "3 other predictors"
    end = ax.patches[-1].get_x() + ax.patches[-1].get_width()
    assert end == pytest.approx(model.predict(table[:1])[0], abs=1e-5)


def test_the_summary_has_each_value_in_its_predictors_row(land, records, glm):
    table = land.sdm.sample(records[:30])
    values = xsdm.explain.shapley(glm, table)
    ax = glm.plot.shapley(table)
    x, y = ax.collections[0].get_offsets().T
    for row, label in enumerate(ax.get_yticklabels()):
        name = label.get_text().split()[0]
        is_own = y.round() == row
        assert_close(x[is_own], values[name])
        lightness = ax.collections[0].get_facecolors()[is_own, :3] @ [0.3, 0.59, 0.11]
        assert np.diff(lightness[table[name].argsort()]).min() >= 0


def test_maps_of_a_change_give_all_of_it_to_the_predictor_that_changed(land, warmer, glm):
    axes = glm.plot.shapley_maps(warmer, reference=land).ravel()
    assert [ax.get_title() for ax in axes] == ["temperature, warm", "rainfall, warm"]
    change = warmer.sdm.predict(glm)[0] - land.sdm.predict(glm)
    np.testing.assert_allclose(cells(axes[0]), change, atol=1e-5)
    assert np.nanmax(np.abs(cells(axes[1]))) < 1e-6


def test_limiting_factors_keep_their_names_when_the_rare_are_merged(land, records):
    rng = np.random.default_rng(0)
    layers = land.assign({f"n_{k}": (("y", "x"), rng.random((41, 43))) for k in range(8)})
    model = layers.sdm.fit(records, "bioclim", cv=2, random_state=0)
    drawn = limiting_map(model, layers)
    is_known = drawn.notnull().values
    names = np.array(drawn.attrs["class_names"])[drawn.values[is_known].astype(int)]
    codes = layers.sdm.limiting_factor(model).values[is_known].astype(int)
    expected = np.array([*model.predictors, "none"])[codes]
    is_habitat = (layers.sdm.predict(model) >= model.threshold).values[is_known]
    np.testing.assert_array_equal(names == "suitable", is_habitat)
    is_named = ~np.isin(names, ["suitable", "other"])
    np.testing.assert_array_equal(names[is_named], expected[is_named])
    assert not set(expected[names == "other"]) & set(names)
    legend = [text.get_text() for text in model.plot.limiting_factor().get_legend().get_texts()]
    assert (len(legend), legend[-2:]) == (8, ["other", "suitable"])
    assert set(legend) == set(names)


def test_curves_have_bands_only_after_a_bootstrap(glm, refitted):
    assert not glm.plot.response(["rainfall"])[0].collections
    (ax,) = refitted.plot.response(["rainfall"], points=5, level=0.5)
    curve = xsdm.explain.partial_dependence(refitted, "rainfall", points=5, level=0.5)
    x, y = ax.collections[0].get_paths()[0].vertices.T
    assert_close(pd.Series(y).groupby(x).agg(["min", "max"]).T, [curve["lower"], curve["upper"]])
    with pytest.raises(ValueError, match="bootstrap"):
        glm.plot.interval()


def test_hatching_covers_what_is_not_applicable_and_lets_the_map_show(warmer, glm):
    applicable = warmer.sdm.applicability(glm)["applicable"][0]
    ax = glm.plot.map(warmer, records=False, hatch=True, cmap="Reds")
    canvas = FigureCanvasAgg(ax.figure)
    ax.get_legend().remove()
    pictures = []
    for is_hatched in True, False:
        ax.collections[0].set_visible(is_hatched)
        canvas.draw()
        ax.figure.set_layout_engine("none")
        pictures.append(np.array(canvas.buffer_rgba(), int)[::-1])
    places = np.stack(np.meshgrid(applicable.x, applicable.y), axis=-1).reshape(-1, 2)
    columns, rows = ax.transData.transform(places).astype(int).T
    hatched, plain = (picture[rows, columns] for picture in pictures)
    is_out = (applicable == 0).values.ravel()
    assert 0.02 < is_out.mean() < 0.9
    np.testing.assert_array_equal((hatched != plain).any(axis=1), is_out)
    assert (hatched[is_out, 0] >= hatched[is_out, 1]).all()  # Still red or grey.


def test_the_report_says_how_sure(land, warmer, refitted, report):
    page = report(refitted, future=warmer)
    limits = land.sdm.area_interval(refitted, future=warmer).loc["warm"]
    km2 = limits.loc["current", ["lower", "upper"]].tolist()
    assert page.numbers("90% interval: # to # km²") == pytest.approx(km2, rel=0.006)
    assert page.numbers("| #% | #% to #% |") == limits.loc["change_percent"].round().tolist()
    applicable = warmer.sdm.applicability(refitted)["applicable"][0]
    share = 100 * (applicable == 0).sdm.area() / applicable.notnull().sdm.area()
    assert page.numbers("#% in the worst scenario") == [round(share)]
    classes = land.sdm.interval(refitted, threshold=refitted.threshold)["habitat"]
    for ax in page.figure("or across it").axes[0], refitted.plot.interval():
        assert_close(cells(ax), classes)
    legend = page.figure("Range change, if").axes[0].get_legend()
    assert "not applicable" in [text.get_text() for text in legend.get_texts()]


def test_each_row_of_change_is_that_of_its_scenario(land, refitted, report):
    warming = xr.DataArray([[1, 2], [3, 5]], {"ssp": ["z", "y"], "gcm": ["b", "a"]})
    future = land.assign(temperature=land["temperature"] + warming)
    layers = future.sel(ssp="y", gcm="b", drop=True)
    limits = land.sdm.area_interval(refitted, future=layers)
    novel = (layers.sdm.novelty(refitted)["mess"] < 0).sdm.area()
    novel *= 100 / land["rainfall"].notnull().sdm.area()
    expected = [
        *limits["estimate"][["loss", "stable", "gain"]],
        *limits.loc["change_percent"],
        novel,
    ]
    for row, scenarios in ("y, b", future), ("Future", layers):
        found = report(refitted, future=scenarios).numbers(
            f"{row} | # | # | # | #% | #% to #% | #%"
        )
        assert found == pytest.approx(expected, abs=0.51)


def test_intervals_need_no_crs(land, records, report):
    layers = {name: (layer.dims, layer.values) for name, layer in land.items()}
    bare = xr.Dataset(layers, {"x": land.x.values * 1e5, "y": land.y.values * 1e5})
    table = pd.DataFrame({"x": records.geometry.x * 1e5, "y": records.geometry.y * 1e5})
    page = report(bare.sdm.fit(table, "glm", cv=2, random_state=0).bootstrap(3))
    assert "come from 3 refits" in page.text
    assert "km²" not in page.text


@pytest.mark.parametrize("chunks", [None, {"x": 3, "y": 17}])
def test_a_lattice_holds_the_cells_that_slicing_gives(warmer, glm, chunks):
    stack = predictor_stack(glm, warmer.chunk(chunks) if chunks else warmer)
    window = strided(stack.grid, 50, {"y": slice(5, 38), "x": slice(10, 43)})
    found = Lattice.of(stack, Shown.of(warmer, stack.extra), window).layers()
    assert 30 < found.sizes["x"] * found.sizes["y"] <= 50
    for name, expected in warmer.isel(window).items():
        assert_close(found[name].squeeze(), expected.squeeze())
    assert_close(np.r_[found.x, found.y], np.r_[expected.x, expected.y])


def test_a_stored_atlas_takes_its_lattice_from_the_same_reading(land, glm, tmp_path):
    reads = []
    lazy = land.chunk(25)
    lazy["rainfall"].data = lazy["rainfall"].data.map_blocks(
        lambda block: reads.append(1) or block, meta=np.empty((0, 0), "f4")
    )
    atlas = Atlas.of(glm, lazy).stored(tmp_path)
    assert_close(atlas.lattices[WHOLE].layers()["rainfall"], land["rainfall"])
    assert len(reads) == 4
