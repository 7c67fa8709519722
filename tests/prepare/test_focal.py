"""Means and shares within a radius, against geodesics from every cell to every other."""

import numpy as np
import pyproj
import pytest
import xarray as xr
from helpers import assert_close, nothing_computed, raster

import xsdm
from xsdm.prepare import focal as module
from xsdm.prepare.focal import focal

GEOD = pyproj.Geod(ellps="WGS84")
ROTATED = "+proj=ob_tran +o_proj=longlat +o_lat_p=39.25 +o_lon_p=0 +lon_0=18 +datum=WGS84"
# The CRS, the first and last centre along x and y, the shape, and the radius.
GRIDS = {
    "lon/lat": (4326, (10, 14), (62, 60), (30, 50), 33),
    "reversed axes": (4326, (14, 10), (60, 62), (30, 50), 33),
    "over 180°": (4326, (177, 183), (-15, -19), (30, 50), 60),
    "world": (4326, (-177, 177), (87, -87), (30, 60), 1500),
    "world from 0°, rows on the poles": (4326, (0, 354), (90, -90), (31, 60), 1500),
    "tropics": (4326, (-179, 179), (9, -9), (10, 180), 700),
    "polar cap": (4326, (-177, 177), (89.9, 84.1), (30, 60), 150),
    "polar sector": (4326, (0, 250), (89.9, 84.1), (30, 60), 150),
    "nearly around": (4326, (-170, 173), (80, 40), (20, 70), 1100),
    "wider than the grid": (4326, (10, 12), (51, 50), (20, 30), 130),
    "one row": (4326, (10, 14), (60, 60), (1, 50), 33),
    "Mercator": (3857, (0, 3e6), (12e6, 7e6), (40, 40), 200),
    "Mercator over 180°": (3857, (19e6, 21e6), (1e6, -1e6), (30, 40), 210),
    "Mercator world": (3857, (-19.7035e6, 19.7035e6), (19e6, -19e6), (40, 60), 900),
    "equal-area world": (6933, (-17.078e6, 17.078e6), (7.1e6, -7.1e6), (30, 60), 1500),
    "UTM": (32633, (6.0e5, 7.2e5), (5.03e6, 5e6), (31, 121), 5),
    "feet": (2263, (9e5, 1e6), (2e5, 1.5e5), (40, 40), 3),
    "Europe's corner": (3035, (6e6, 7.5e6), (5.5e6, 5e6), (26, 151), 70),
    "Albers": (5070, (-2.4e6, 2.3e6), (3.2e6, 2e5), (30, 50), 500),
    "polar stereographic": (3031, (-2e6, 2e6), (2e6, -2e6), (41, 41), 430),
    "sheared sinusoidal": ("ESRI:54008", (9e6, 9.3e6), (6.1e6, 6e6), (21, 101), 17),
    "sinusoidal world": ("ESRI:54008", (-19.7e6, 19.7e6), (9.7e6, -9.7e6), (30, 60), 1500),
    "Mollweide world": ("ESRI:54009", (-17.7e6, 17.7e6), (8.8e6, -8.8e6), (30, 60), 1500),
    "Equal Earth": (8857, (-17e6, 17e6), (8.2e6, -8.2e6), (30, 60), 1500),
    "rotated pole": (ROTATED, (-20, 20), (20, -20), (30, 40), 500),
    "rotated world": (ROTATED, (-177, 177), (87, -87), (30, 60), 1500),
}


def noise(crs, x, y, shape):
    values = np.random.default_rng(0).random(shape)
    values[values < 0.15] = np.nan
    coordinates = {"y": np.linspace(*y, shape[0]), "x": np.linspace(*x, shape[1])}
    env = xr.Dataset({"a": (("y", "x"), values)}, coordinates).rio.write_crs(crs)
    env["spatial_ref"].attrs["GeoTransform"] = "0 0.1 0 0 0 -0.1"  # Read only for a single row.
    return env


def places_and_areas(env):
    """By PROJ alone. Cells off the globe have no area."""
    crs = pyproj.CRS(env.rio.crs.to_wkt())
    transformer = pyproj.Transformer.from_crs(crs, 4326, always_xy=True)
    x, y = np.meshgrid(env.x, env.y)
    lon, lat = transformer.transform(x, y)
    if crs.is_geographic and not crs.is_derived:
        half = abs(y[-1, 0] - y[0, 0]) / max(len(y) - 1, 1) / 2 or 0.05
        edges = np.clip([y + half, y - half], -90, 90)
        equal_area = pyproj.Proj("+proj=cea +datum=WGS84")
        north, south = equal_area(0 * edges, edges)[1]
        return lon, lat, north - south
    nudge = 1e-5 if crs.is_geographic else 1
    with np.errstate(invalid="ignore"):
        east = GEOD.inv(lon, lat, *transformer.transform(x + nudge, y))
        north = GEOD.inv(lon, lat, *transformer.transform(x, y + nudge))
        areas = east[2] * north[2] * np.abs(np.sin(np.radians(east[0] - north[0])))
    if "Mercator" not in crs.name:
        areas[~np.isclose(transformer.transform(lon, lat, direction="INVERSE")[0], x)] = np.nan
    return lon, lat, areas


def direct(env, values, radius_km, every=1):
    """The means at every so many cells, and whether any cell is too near the rim to tell."""
    lon, lat, areas = (each.ravel() for each in places_and_areas(env))
    valid = np.isfinite(values.ravel() * areas)
    means = np.full(values.size, np.nan)
    is_clear = np.zeros(values.size, bool)
    is_clear[~valid] = True
    for cell in np.flatnonzero(valid)[::every]:
        near = np.flatnonzero(valid & (np.abs(lat - lat[cell]) < radius_km / 110))
        same = np.full(len(near), cell)
        km = GEOD.inv(*(list(each) for each in (lon[same], lat[same], lon[near], lat[near])))[2]
        ratio = np.divide(km, 1000 * radius_km)
        inside = near[ratio <= 1]
        means[cell] = np.average(values.ravel()[inside], weights=areas[inside])
        is_clear[cell] = np.abs(ratio - 1).min() > 5e-5
    return means.reshape(values.shape), is_clear.reshape(values.shape)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(module, "_TILE_WIDTH", 24)
    monkeypatch.setattr(module, "_TILE_CELLS", 200)


@pytest.mark.parametrize("grid", GRIDS)
def test_means_equal_those_by_geodesics(grid, request):
    *layout, radius = GRIDS[grid]
    env = noise(*layout)
    expected, is_clear = direct(env, env["a"].values, radius, 5)
    assert np.isfinite(expected[is_clear]).sum() > 0.08 * expected.size
    whole = focal(env, "a", radius_km=radius)[f"a_{radius}km"].values
    assert_close(whole[is_clear], expected[is_clear], 1e-4)
    request.getfixturevalue("small_tiles")
    assert_close(focal(env, "a", radius_km=radius)[f"a_{radius}km"], whole)


@pytest.mark.parametrize("grid", ["lon/lat", "tropics", "world", "Europe's corner"])
def test_chunks_change_no_bit_even_if_smaller_than_the_radius(grid, small_tiles):
    *layout, radius = GRIDS[grid]
    env = noise(*layout)
    expected = focal(env, "a", radius_km=radius)
    assert expected[f"a_{radius}km"].chunks is None
    for chunks in {"y": 2, "x": 37}, {"y": -1, "x": 3}:
        with nothing_computed():
            lazy = focal(env.chunk(chunks), "a", radius_km=radius)
        assert lazy.chunks == env.chunk(chunks).chunks
        xr.testing.assert_identical(lazy.compute(), expected)


def test_a_disc_that_the_edge_cuts_short_is_no_pattern_for_its_neighbours():
    env = noise(*GRIDS["sheared sinusoidal"][:3], (23, 20))
    expected, is_clear = direct(env, env["a"].values, 76.346)
    result = focal(env, "a", radius_km=76.346)["a_76.346km"].values
    assert_close(result[is_clear], expected[is_clear], 1e-5)


def test_a_repeated_meridian_counts_once():
    env = noise(4326, (0, 354), (87, -87), (30, 60))
    closed = xr.concat([env, env.isel(x=[0]).assign_coords(x=[360.0])], "x", data_vars="all")
    expected = focal(env, "a", radius_km=1500)["a_1500km"].values
    assert_close(focal(closed, "a", radius_km=1500)["a_1500km"], expected[:, [*range(60), 0]])


@pytest.mark.parametrize("grid", ["lon/lat", "polar cap", "UTM"])
def test_the_widest_radius_gives_the_mean_of_a_region(grid):
    env = noise(*GRIDS[grid][:-1])
    areas = xr.DataArray(places_and_areas(env)[2], dims=("y", "x"))
    expected = env["a"] * 0 + env["a"].weighted(areas).mean()
    assert_close(focal(env, "a", radius_km=5000)["a_5000km"], expected, 1e-8)


@pytest.fixture
def cover():
    codes = np.random.default_rng(1).choice(np.uint8([10, 20, 40, 255]), (12, 15))
    env = raster({"cover": codes})
    env["cover"].attrs.update(categorical=1, _FillValue=255)
    return env


def test_classes_give_shares_that_are_no_longer_classes(cover):
    shares = focal(cover.chunk(5), "cover", radius_km=25)
    assert list(shares) == ["cover_10_25km", "cover_20_25km", "cover_40_25km"]
    codes = cover["cover"].values
    for code, share in zip((10, 20, 40), shares.values(), strict=True):
        expected, _ = direct(cover, np.where(codes == 255, np.nan, codes == code), 25)
        assert_close(share, expected, 1e-6)
        assert share.attrs["units"] == "fraction"
        assert not {"categorical", "_FillValue"} & set(share.attrs)


def test_listed_classes_need_no_reading_and_have_a_share_even_if_absent(cover):
    flags = {"flag_values": [10, 20, 30, 40, 255], "flag_meanings": "wood crop/grass ice town none"}
    cover["cover"].attrs.update(flags)
    with nothing_computed():
        shares = focal(cover.chunk(5), "cover", radius_km=25)
    assert list(shares) == [f"cover_{word}_25km" for word in ("wood", "crop_grass", "ice", "town")]
    assert shares["cover_ice_25km"].max() == 0
    cover["cover"].attrs["flag_values"] = [10, 20]
    with pytest.raises(ValueError, match="holds '40', which .* flag_values does not list"):
        focal(cover, "cover", radius_km=25)


@pytest.mark.parametrize("dtype", [str, object])
def test_text_is_classes(cover, dtype, small_tiles):
    labels = {10: "bog", 20: "dry heath", 40: "wood", 255: "" if dtype is str else None}
    text = np.array([[labels[code] for code in row] for row in cover["cover"].values], dtype)
    shares = focal(raster({"cover": text}), "cover", radius_km=25)
    assert list(shares) == ["cover_bog_25km", "cover_dry_heath_25km", "cover_wood_25km"]
    assert shares["cover_bog_25km"].chunks is None
    assert_close(shares.to_dataarray(), focal(cover, "cover", radius_km=25).to_dataarray(), 0)


def test_each_layer_keeps_its_own_dimensions_and_units():
    env = noise(*GRIDS["lon/lat"][:-1])
    factor = xr.DataArray([[1, 2, 3], [4, 5, 6]], {"depth": [0, 50], "time": [1990, 2000, 2010]})
    env["b"] = (env["a"] * factor).transpose("x", "time", "y", "depth").assign_attrs(units="mm")
    result = focal(env.chunk(time=2), ["a", "b"], radius_km=[12.5, 30])
    assert list(result) == ["a_12.5km", "a_30km", "b_12.5km", "b_30km"]
    assert result["a_30km"].dims == ("y", "x")
    assert result["b_30km"].attrs["units"] == "mm"
    assert result.rio.crs == env.rio.crs
    expected = (result["a_30km"] * factor).transpose("time", "depth", "y", "x")
    xr.testing.assert_allclose(result["b_30km"], expected)
    xr.testing.assert_identical(focal(env, ["a", "b"], radius_km=[12.5, 30]), result.compute())


def test_packed_numbers_are_decoded_and_a_mask_gives_its_share():
    stored = np.random.default_rng(2).integers(-1, 9, (12, 15), np.int16)
    env = raster({"packed": stored, "wet": stored > 4})
    env["packed"].attrs.update(_FillValue=-1, scale_factor=0.5, add_offset=3.0)
    result = focal(env, ["packed", "wet"], radius_km=25)
    values = np.where(stored < 0, np.nan, stored / 2 + 3)
    assert_close(result["packed_25km"], direct(env, values, 25)[0], 1e-6)
    assert_close(result["wet_25km"], direct(env, 1.0 * (stored > 4), 25)[0], 1e-6)


@pytest.mark.parametrize("odd", [np.inf, -3.4e38, 7e25])
def test_an_extreme_value_touches_only_its_own_surroundings(odd):
    values = np.random.default_rng(3).random((8, 30))
    values[4, 2] = odd
    env = raster({"a": values})
    expected, _ = direct(env, np.where(np.abs(values) < 1e38, values, np.nan), 25)
    assert_close(focal(env, "a", radius_km=25)["a_25km"], expected, 1e-6)


def test_an_undeclared_code_for_missing_is_not_averaged():
    values = np.random.default_rng(3).random((8, 30))
    values[:, :4] = -9999
    with pytest.raises(ValueError, match="nodata=-9999"):
        focal(raster({"a": values}), "a", radius_km=25)


def test_the_results_are_predictors():
    env = xsdm.datasets.virtual_landscape((40, 50))
    around = focal(env, ["rainfall", "soil"], radius_km=150)
    both = env.assign(around)
    records = xsdm.datasets.virtual_species(env).presences(60, random_state=0)
    model = both.sdm.fit(records, "glm", cv=None, random_state=0)
    assert set(around) <= set(model.predictors)
    assert (both.sdm.predict(model).isnull() == env["rainfall"].isnull()).all()


def test_a_result_is_not_taken_for_the_layer_that_it_came_from():
    env = raster({"wc2.1_10m_bio_1": np.ones((4, 4))})
    assert list(focal(env, "wc2.1_10m_bio_1", radius_km=20)) == ["bio1_20km"]


def test_a_radius_within_a_cell_warns():
    env = noise(*GRIDS["lon/lat"][:-1])
    with pytest.warns(xsdm.SDMWarning, match="does not reach from one cell to the next"):
        assert_close(focal(env, "a", radius_km=0.5)["a_0.5km"], env["a"])


@pytest.mark.parametrize(
    ("radius", "error", "message"),
    [
        (0, ValueError, "positive"),
        ([10, -1], ValueError, "positive"),
        (np.nan, ValueError, "positive"),
        (np.inf, ValueError, "positive"),
        ([], ValueError, "empty"),
        (10_000, ValueError, "limit of 5,000 km.*in metres"),
        ("10", TypeError, "a number or a list"),
        (None, TypeError, "a number or a list"),
        (True, TypeError, "a number or a list"),
    ],
)
def test_bad_radii(cover, radius, error, message):
    with pytest.raises(error, match=message):
        focal(cover, "cover", radius_km=radius)


def test_bad_layers(cover):
    with pytest.raises(ValueError, match="Missing predictor 'rain'"):
        focal(cover, "rain", radius_km=25)
    with pytest.raises(ValueError, match="names is empty"):
        focal(cover, [], radius_km=25)
    with pytest.raises(ValueError, match="no CRS"):
        focal(raster({"a": np.ones((4, 4))}, crs=None), "a", radius_km=25)
    with pytest.raises(ValueError, match="Two results would be named 'cover_10_25km'"):
        focal(cover.assign(cover_10=1.0), ["cover", "cover_10"], radius_km=25)


def test_limits():
    many = raster({"id": np.arange(400).reshape(20, 20)})
    many["id"].attrs["categorical"] = 1
    with pytest.raises(ValueError, match="400 classes"):
        focal(many, "id", radius_km=25)
    fine = xsdm.datasets.virtual_landscape((40_000, 40_000))
    with pytest.raises(ValueError, match="GB for each thread"):
        focal(fine, "rainfall", radius_km=1000)
    goode = noise("ESRI:54052", (-19.7e6, 19.7e6), (8.4e6, -8.4e6), (30, 60))
    with pytest.raises(ValueError, match="a gap in its projection"):
        focal(goode.chunk(), "a", radius_km=1500)
