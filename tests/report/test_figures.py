"""One visual language for maps: their colours, coast, borders and scale bar."""

import io

import geopandas as gpd
import numpy as np
import pytest
import shapely
import xarray as xr
from helpers import assert_close
from matplotlib.figure import Figure
from pyproj import Geod, Transformer

import xsdm
from xsdm.report.pictures import as_png


def layer(values, name, x=None, y=None, crs=4326):
    values = np.array(values, float)
    rows, columns = (np.arange(size) + 0.5 for size in values.shape)
    coords = {"y": 60 - rows if y is None else y, "x": columns if x is None else x}
    return xr.DataArray(values, coords, name=name).rio.write_crs(crs)


def colours(ax, values):
    return ax.images[0].to_rgba(np.array(values, float))[:, :3]


@pytest.mark.parametrize("name", ["suitability", "abundance", "presence", "shapley"])
def test_nothing_has_one_grey_and_no_value_is_white(name):
    ax = layer([[0, 1], [np.nan, 1]], name).sdm.plot()
    np.testing.assert_allclose(colours(ax, [0]), 0xDD / 255, atol=0.01)
    assert ax.get_facecolor() == (1, 1, 1, 1)
    assert colours(ax, np.linspace(-1, 1, 99)).min(axis=1).max() < 0.88


def test_extrapolation_begins_at_a_sharp_edge():
    ax = layer([[-5, 0], [5, 50]], "mess").sdm.plot()
    (red, _, blue), *within = colours(ax, [-0.01, 0, 0.01])
    assert red - blue > 0.5
    assert all(blue > red for red, _, blue in within)


def test_the_coast_follows_the_edges_of_cells():
    values = np.ones((6, 6))
    values[1, 2] = np.nan
    (coast,) = layer(values, "suitability").sdm.plot().lines
    edges = shapely.multilinestrings(coast.get_xydata().reshape(-1, 3, 2)[:, :2])
    assert edges.equals(shapely.box(2, 58, 3, 59).boundary)


@pytest.mark.parametrize(
    ("crs", "x", "y", "label"),
    [
        (4326, (10, 12), (61, 59), "20 km"),
        (4326, (0, 90), (70, 10), "1,000 km\nat 40°N"),
        (3857, (0, 4e5), (85e5, 83e5), "50 km"),
        (32633, (5e5, 5.02e5), (50.02e5, 50e5), "500 m"),
    ],
)
def test_the_scale_bar_is_as_long_as_it_says(crs, x, y, label):
    ax = layer(np.ones((40, 40)), "a", np.linspace(*x, 40), np.linspace(*y, 40), crs).sdm.plot()
    (bar,) = ax.artists
    assert bar.txt_label.get_text() == label
    length = bar.size_bar.get_children()[0].get_width()
    along = np.mean(x) + length * np.linspace(-0.5, 0.5, 50)
    lon, lat = Transformer.from_crs(crs, 4326, always_xy=True).transform(
        along, np.full(50, np.mean(y))
    )
    number, unit, *_ = label.replace(",", "").split()
    metres = float(number) * (1000 if unit == "km" else 1)
    assert Geod(ellps="WGS84").line_length(lon, lat) == pytest.approx(metres, rel=0.005)


def test_borders_are_projected_and_not_drawn_across_the_world(tmp_path):
    line = gpd.GeoSeries([shapely.LineString([(170, 10), (190, 10)])], crs=4326)
    line.to_file(tmp_path / "line.gpkg")
    x, y = np.linspace(-17e6, 17e6, 20), np.linspace(8e6, -8e6, 10)
    world = layer(np.ones((10, 20)), "a", x, y, "ESRI:54009")
    (drawn,) = world.sdm.plot(borders=tmp_path / "line.gpkg").lines
    assert np.nanmax(np.abs(np.diff(drawn.get_xdata()))) < 1e5
    assert_close(drawn.get_xydata()[[0, -1]], line.to_crs("ESRI:54009").get_coordinates())
    pacific = layer(np.ones((3, 3)), "a", [170, 180, 190], [20, 10, 0])
    (drawn,) = pacific.sdm.plot(borders=line).lines
    assert_close(drawn.get_xdata(), np.linspace(170, 190, len(drawn.get_xdata())))


def test_borders_that_cannot_be_drawn_are_refused(model):
    with pytest.raises(ValueError, match="borders have no CRS"):
        model.plot.novelty(borders=gpd.GeoSeries([shapely.box(0, 0, 1, 1)]))
    with pytest.raises(ValueError, match="no lines or polygons"):
        model.plot.map(borders=gpd.GeoSeries([shapely.Point(0, 0)], crs=4326))


def test_the_titles_of_twelve_scenarios_do_not_touch():
    names = [
        f"{gcm} ssp{ssp} 2061-2080"
        for gcm in ("MPI-ESM1-2-HR", "MIROC6", "UKESM1-0-LL")
        for ssp in (126, 245, 370, 585)
    ]
    maps = layer(np.eye(8), "presence").expand_dims(scenario=names)
    axes = []
    as_png(lambda figure: axes.extend(maps.sdm.plot(figure=figure)))
    assert axes[0].figure.get_figwidth() < 10.5
    boxes = [ax.title.get_window_extent() for ax in axes]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 12


def test_a_vector_file_holds_the_cells_as_they_are():
    ax = layer(np.eye(7), "presence").sdm.plot(figure=Figure())
    pdf = io.BytesIO()
    ax.figure.savefig(pdf, format="pdf")
    assert pdf.getvalue().count(b"/Subtype /Image /Width 7 /Height 7") >= 1


def test_an_interaction_shows_every_value(model):
    expected = xsdm.explain.partial_dependence(model, ["soil", "rainfall"], points=6)
    ax = model.plot.interaction("soil", "rainfall", points=6)
    assert_close(ax.collections[0].get_array().T, expected)
    assert model.plot.interaction("soil", "rainfall", points=6, surface=True).name == "3d"
