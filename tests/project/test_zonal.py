"""Zonal figures, against terra, geodesic areas of the polygons, and ``area``."""

import dask.array as da
import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
import xarray as xr
from helpers import assert_close, nothing_computed, peak_bytes, raster, reference
from shapely import Polygon, box

import xsdm

EARTH_KM2 = 510_065_621.724
PACIFIC = "+proj=laea +lon_0=180 +lat_0=-17 +datum=WGS84"
ROTATED = "+proj=ob_tran +o_proj=longlat +o_lat_p=39.25 +lon_0=18 +datum=WGS84"


def zones(*shapes, crs=4326, names=None):
    names = [f"z{k}" for k in range(len(shapes))] if names is None else names
    return gpd.GeoDataFrame({"name": names}, geometry=list(shapes), crs=crs)


def ones(shape, **grid):
    return raster({"a": np.ones(shape, "f4")}, **grid)["a"]


def world(west=-180):
    return ones((180, 360), west=west, north=90, step=1)


def square(crs, half=3e6, x=0, y=0):
    return ones((200, 200), west=x - half, north=y + half, step=half / 100, crs=crs)


def km2(layer, table):
    return layer.sdm.zonal(table, by="name")["area_km2"].values


def true_km2(table):
    step = shapely.length(table.geometry.values).max() / 2e4
    dense = shapely.orient_polygons(table.segmentize(step).to_crs(4326).values)
    geod = pyproj.Geod(ellps="WGS84")
    return np.array([abs(geod.geometry_area_perimeter(shape)[0]) / 1e6 for shape in dense])


def disc(x, y, radius):
    return shapely.Point(x, y).buffer(radius)


@pytest.fixture(scope="module")
def maps():
    values = np.random.default_rng(0).random((2, 3, 40, 50)).astype("f4")
    values[values < 0.1] = np.nan
    plane = ones((40, 50))
    labels = {"species": ["a", "b"], "scenario": ["mild", "warm", "hot"]}
    return xr.DataArray(values, {**labels, **plane.coords}, (*labels, "y", "x"))


@pytest.fixture(scope="module")
def tiles():
    seeds = shapely.multipoints(np.random.default_rng(1).uniform((10, 46), (15, 50), (12, 2)))
    return zones(*shapely.voronoi_polygons(seeds, extend_to=box(9, 45, 16, 51)).geoms)


# terra measures each cell's piece with geodesic sides, though it clips along straight ones.
@pytest.mark.parametrize(("kind", "tolerance"), [("lonlat", 1e-3), ("projected", 1e-5)])
def test_figures_equal_terras(kind, tolerance):
    case = reference("zonal.json")[kind]
    cells = reference("zonal_grid.csv").query("grid == @kind")
    coords = {
        "y": case["ymin"] + case["dy"] * (np.arange(12)[::-1] + 0.5),
        "x": case["xmin"] + case["dx"] * (np.arange(16) + 0.5),
    }
    values = cells.pivot(index="row", columns="col", values="value").to_numpy()
    layer = xr.DataArray(values, coords, ("y", "x")).rio.write_crs(case["crs"])
    expected = pd.DataFrame(case["zones"]).T
    table = zones(*shapely.from_wkt(expected["wkt"]), crs=case["crs"], names=expected.index)
    found = layer.sdm.zonal(table, by="name", threshold=0.5)
    assert list(found["zone"].values) == list(expected.index)
    assert_close(found["area_km2"] * 1e6, expected["area_m2"], tolerance)
    assert_close(found["habitat_km2"] * 1e6, expected["area_above_half_m2"], tolerance)
    assert_close(found["mean"], pd.to_numeric(expected["area_weighted_mean"]), tolerance)


def test_parts_of_cells_have_their_true_areas():
    shapes = [zone["wkt"] for zone in reference("zonal.json")["lonlat"]["zones"].values()]
    table = zones(*shapely.from_wkt(shapes))
    bound = np.radians(0.5) ** 2 / 12  # Of taking a cell's width as linear in latitude.
    assert_close(km2(ones((40, 60), west=0, north=70, step=0.5), table), true_km2(table), bound)


def test_zones_on_the_rim_of_a_world_projection():
    table = zones(box(175, -17, 180, -16), box(-180, 65, -170, 70))
    rim = table.set_geometry(
        table.segmentize(0.01).to_crs("ESRI:54009").scale(1 + 1e-10, 1, 1, (0, 0))
    )
    assert_close(km2(world(), rim), true_km2(table), 1e-5)


@pytest.mark.parametrize("crs", [4326, 3035])
def test_zones_that_tile_a_map_sum_to_its_area(maps, tiles, crs):
    found = maps.sdm.zonal(tiles.to_crs(crs), by="name", threshold=0.7).sum("zone")
    assert_close(found["habitat_km2"], maps.sdm.area(threshold=0.7), 1e-11)
    assert_close(found["area_km2"], maps.sdm.area(threshold=0), 1e-11)


@pytest.mark.parametrize(
    "change",
    [
        lambda maps: maps.chunk(y=13, x=17, scenario=2),
        lambda maps: maps.chunk(species=1, y=1 + 38),
        lambda maps: maps.isel(y=slice(None, None, -1), x=slice(None, None, -1)),
        lambda maps: maps.transpose("x", "species", "y", "scenario"),
        lambda maps: maps.fillna(-9999).assign_attrs(_FillValue=-9999),
    ],
)
def test_the_layout_changes_nothing(maps, tiles, change):
    found, expected = (
        m.sdm.zonal(tiles[:5], by="name", threshold=0.5) for m in (change(maps), maps)
    )
    assert found["mean"].dims == ("zone", "species", "scenario")
    xr.testing.assert_allclose(found, expected, rtol=1e-12)


def test_each_species_has_its_threshold(maps, tiles):
    thresholds = xr.DataArray([0.8, 0.3], {"species": ["b", "a"]})
    found = maps.chunk(x=30).sdm.zonal(tiles, by="name", threshold=thresholds)
    for name, threshold in ("a", 0.3), ("b", 0.8):
        own = maps.sel(species=name).sdm.zonal(tiles, by="name", threshold=threshold)
        xr.testing.assert_allclose(found.sel(species=name, drop=True), own)


def test_a_boolean_map_needs_no_threshold(maps, tiles):
    found = (maps >= 0.5).sdm.zonal(tiles, by="name")["habitat_km2"]
    assert_close(found, maps.sdm.zonal(tiles, by="name", threshold=0.5)["habitat_km2"])


def test_rows_of_one_name_count_once_and_other_zones_may_overlap():
    first, second, apart = box(11, 47, 12, 48), box(11.5, 47, 13, 48), box(14, 47, 14.5, 48)
    table = zones(first, first, second, apart, names=[7, 3, 7, 7])
    found = ones((40, 50)).sdm.zonal(table, by="name")
    assert found["zone"].values.tolist() == [7, 3]
    assert_close(found["area_km2"], true_km2(zones(first)) * [2.5, 1], 1e-7)


def test_a_zone_on_cell_edges_takes_nothing_from_its_neighbours():
    layer = ones((40, 50)).copy()
    layer[3:7, 3:7] = np.nan
    found = layer.sdm.zonal(zones(box(10.3, 49.3, 10.7, 49.7)), by="name")
    assert found["area_km2"].item() == 0
    assert np.isnan(found["mean"].item())


GRIDS = {
    "-180 to 180": world,
    "0 to 360": lambda: world(0),
    "Mollweide": lambda: ones((250, 500), west=-1.81e7, north=9.05e6, step=72400, crs="ESRI:54009"),
    "Pacific": lambda: ones((250, 500), west=-1.8e7, north=9e6, step=72000, crs="EPSG:8859"),
    "rotated": lambda: ones((180, 360), west=-180, north=90, step=1, crs=ROTATED),
}
SHAPES = {
    "past 180": zones(box(170.3, -20.2, 190.4, -10.1) - box(178, -16, 183, -14)),
    "split": zones(box(170.3, -20, 180, -10) | box(-180, -20, -169.6, -10)),
    "Greenwich and 30 W": zones(box(-33.3, 40.2, 5.5, 52.7)),
    "projected across 180": zones(disc(0, 0, 5e5) - disc(0, 1e5, 2e5), crs=PACIFIC),
}
POLAR = {
    "around": disc(2e5, 1e5, 1.5e6),
    "ring": disc(2e5, 1e5, 2e6) - disc(0, 0, 1e6),
    "corner at": box(0, 0, 2e6, 2e6),
    "edge through": box(-2e6, -2e6, 2e6, 0),
}


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("shape", SHAPES)
def test_zones_at_seams_have_their_true_area(grid, shape):
    # The cells of a projected map have interpolated areas.
    tolerance = 1e-6 if grid.endswith("0") else 2e-3
    assert_close(km2(GRIDS[grid](), SHAPES[shape]), true_km2(SHAPES[shape]), tolerance)


def test_a_zone_across_the_antimeridian_takes_the_cells_on_both_sides():
    table = zones(box(178, 0, 183, 1))
    for layer in world(), world(0), ones((20, 20), west=170, north=10, step=1):
        east = layer * (layer["x"] % 360)
        assert_close(east.sdm.zonal(table, by="name")["mean"], [180.5])


@pytest.mark.parametrize("crs", [3413, 3031])
def test_zones_at_a_pole_have_their_true_area(crs):
    table = zones(*POLAR.values(), crs=crs)
    other = {3413: "EPSG:6931", 3031: "EPSG:6932"}[crs]
    for layer in world(), world(0), square(other), square(crs):
        assert_close(km2(layer, table), true_km2(table), 1e-4)


@pytest.mark.parametrize(
    "table", [SHAPES["projected across 180"], zones(POLAR["ring"], crs=3031)], ids=["180", "pole"]
)
def test_longitudes_that_jump_are_read_the_short_way(table):
    drawn = table.set_geometry(table.segmentize(1e4).to_crs(4326))
    with pytest.warns(xsdm.SDMWarning, match="1 of the zones' 1 shapes .* crossing the antimer"):
        assert_close(km2(world(), drawn), true_km2(table), 1e-4)


def test_a_parallel_encloses_its_pole():
    parallel = Polygon([(x, 80) for x in range(-180, 181, 10)])
    cap = zones(box(-180, 80, 180, 90))
    assert_close(km2(world(), zones(parallel)), km2(world(), cap))
    assert_close(km2(square("EPSG:3413"), cap), km2(world(), cap), 1e-4)


@pytest.mark.parametrize(
    "layer",
    [
        world(0),
        ones((181, 360), west=-0.5, north=90.5, step=1),
        GRIDS["rotated"](),
        square("EPSG:32633", 2e5, 5e5, 5e6),
        square("EPSG:3031"),
        square(PACIFIC),
        square("+proj=laea +lon_0=-80 +lat_0=10 +datum=WGS84", 8.4e6),
    ],
)
def test_the_whole_world_holds_any_map(layer):
    assert_close(km2(layer, zones(box(-180, -90, 180, 90))), layer.sdm.area(threshold=0), 1e-7)


@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:3035"])
def test_a_zone_lands_in_its_place_on_a_projected_map(crs):
    table = zones(Polygon([(14, 45), (16, 45.2), (15.5, 46)]))
    centre = table.segmentize(0.001).to_crs(crs).centroid.item()
    layer = square(crs, 2e5, centre.x + 3e4, centre.y - 5e4)
    for axis, expected in ("x", centre.x), ("y", centre.y):
        found = (layer * layer[axis]).sdm.zonal(table, by="name")["mean"].item()
        assert abs(found - expected) < 20  # Metres, in cells of 2 km.


def test_a_wide_box_is_taken_as_drawn():
    assert_close(km2(world(), zones(box(-179.9999, -90, 179.9999, 0))), EARTH_KM2 / 2, 1e-6)
    assert_close(km2(world(), zones(box(-100, -90, 100, 90))), EARTH_KM2 * 200 / 360)


def test_chunks_without_a_zone_are_not_read_and_memory_is_flat():
    def make(block_id=None):
        assert block_id[0] < 8
        return np.ones((250, 250), "f4")

    cells = da.map_blocks(make, chunks=((250,) * 10,) * 2, meta=np.empty((0, 0), "f4"))
    layer = ones((2500, 2500), step=0.001).copy(data=cells)
    table = zones(box(10, 48.1, 12.5, 50))
    assert_close(km2(layer, table), true_km2(table), 1e-7)
    assert peak_bytes(lambda: km2(layer, table)) < cells.nbytes / 5


def test_on_a_cluster(client, maps, tiles):
    found = maps.chunk(x=30).sdm.zonal(tiles, by="name")
    xr.testing.assert_allclose(found, maps.sdm.zonal(tiles, by="name"))


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson", ".shp.zip", ".parquet"])
def test_zones_from_a_file(tmp_path, tiles, suffix):
    path = tmp_path / f"zones{suffix}"
    write = tiles.to_parquet if suffix == ".parquet" else tiles.to_file
    write(path)
    assert_close(km2(ones((40, 50)), path), km2(ones((40, 50)), tiles))


def test_files_that_cannot_serve(tmp_path, tiles):
    with pytest.raises(ValueError, match="Cannot read zones from .*none.gpkg"):
        km2(world(), tmp_path / "none.gpkg")
    for layer in "parks", "towns":
        tiles.to_file(tmp_path / "two.gpkg", layer=layer)
    with pytest.raises(ValueError, match="has the layers 'parks', 'towns'"):
        km2(world(), tmp_path / "two.gpkg")


UNIT = box(0, 0, 1, 1)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (zones(UNIT, crs=None), "no CRS"),
        (zones(UNIT)[:0], "no rows"),
        (zones(UNIT).rename(columns={"name": "NAME"}), "Did you mean 'NAME'"),
        (zones(UNIT).geometry, "no column 'name'"),
        (zones(UNIT, UNIT, UNIT, names=["a", None, " "]), "2 of the zones' 3 rows have no name"),
        (zones(UNIT, UNIT.centroid, UNIT.boundary), r"2 of .* \(named 'z1', 'z2'\) are points or"),
        (zones(box(5e5, 5e6, 6e5, 6e6)), "cannot be longitude and latitude"),
        (zones(box(0, 0, np.inf, 1)), "not finite"),
        (zones(box(-170, -60, 170, 80)), "either way round"),
        (zones(box(0, 0, 2e7, 1e5), crs=PACIFIC), "has no place in"),
    ],
)
def test_bad_zones_are_refused(table, message):
    with pytest.raises(ValueError, match=message):
        km2(world(), table)


def test_other_bad_arguments(maps):
    with pytest.raises(TypeError, match="GeoDataFrame of polygons"):
        km2(world(), UNIT)
    with pytest.raises(ValueError, match="raster has no CRS"):
        km2(ones((4, 4), west=5e5, crs=None), zones(UNIT))
    with pytest.raises(ValueError, match="from 0 to 1"):
        maps.sdm.zonal(zones(UNIT), by="name", threshold=50)
    with pytest.raises(ValueError, match="on a different grid"):
        maps.sdm.zonal(zones(UNIT), by="name", threshold=ones((4, 5)))
    with pytest.raises(ValueError, match="what counts as habitat"):
        maps.sdm.protected(zones(UNIT))


def test_repairs_are_counted():
    bow_tie = Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])
    lobes = zones(Polygon([(0, 0), (1, 1), (0, 2)]) | Polygon([(2, 0), (1, 1), (2, 2)]))
    with pytest.warns(xsdm.SDMWarning, match=r"1 of the zones' 2 shapes \(named 'z0'\) were inv"):
        assert_close(km2(world(), zones(bow_tie, UNIT))[0], true_km2(lobes), 1e-6)


@pytest.mark.parametrize("layer", [world(), square("EPSG:3031").chunk(100)])
def test_zones_without_ground_have_areas_of_zero(layer):
    with pytest.warns(xsdm.SDMWarning, match="2 of the zones' 2 shapes .* missing or empty"):
        assert km2(layer, zones(None, Polygon(), crs=3035)).tolist() == [0, 0]


def test_zones_that_all_miss_the_map(maps):
    with pytest.warns(xsdm.SDMWarning, match="No zone lies on the map"):
        assert not km2(maps.chunk(), zones(box(46, 10, 50, 15))).any()


RESERVES = zones(box(11, 47, 13, 49), box(12, 47, 14, 49), box(12.2, 47.5, 12.4, 48))
RESERVED = {"x": slice(11, 14), "y": slice(49, 47)}


def test_overlapping_reserves_protect_a_cell_once(maps):
    found = maps.sdm.protected(RESERVES.geometry, threshold=0.6)
    inside, whole = (each.sdm.area(threshold=0.6) for each in (maps.sel(RESERVED), maps))
    assert_close(found["protected_km2"], inside)
    assert_close(found["habitat_km2"], whole)
    assert_close(found["protected_percent"], 100 * inside / whole)


def change_of(maps):
    return xsdm.range_change(maps.isel(scenario=0, drop=True), maps, threshold=0.5)


def test_range_change_by_zone(maps):
    table = zones(box(11, 47, 14, 49), box(60, 0, 61, 1))
    found = change_of(maps.chunk(x=30)).zonal(table, by="name")
    pd.testing.assert_frame_equal(found.loc["z0"], change_of(maps.sel(RESERVED)).areas)
    assert (found.loc["z1"].drop(columns="change_percent") == 0).all(axis=None)


def test_the_protected_share_now_and_in_each_scenario(maps):
    found = change_of(maps).protected(RESERVES)
    inside = change_of(maps.sel(RESERVED)).areas
    whole = change_of(maps).areas
    assert found.index.equals(whole.index)
    assert_close(found["unknown_protected"], inside["unknown"])
    for when in "current", "future":
        assert_close(found[when], whole[when])
        assert_close(found[f"{when}_percent"], 100 * inside[when] / whole[when])


def test_a_single_future(maps):
    change = xsdm.range_change(maps[0, 0], maps[0, 1], threshold=0.5)
    assert change.zonal(RESERVES, by="name").index.tolist() == ["z0", "z1", "z2"]
    assert len(change.protected(RESERVES)) == 1
    with pytest.raises(ValueError, match="no dimension of scenarios"):
        change.agreement()


def test_agreement_among_scenarios():
    now = raster({"a": [[1, 1, 0, 0, np.nan]] * 2})["a"]
    rows = [[0, 1, 1, 0, 1], [0, 0, 1, 0, 1], [0, np.nan, 0, 0, 1], [0, 1, np.nan, 0, 1]]
    future = xr.concat([now.copy(data=[row] * 2) for row in rows], "scenario")
    future = future.expand_dims(species=["a", "b"]).chunk()
    with nothing_computed():
        found = xsdm.range_change(now, future, threshold=0.5).agreement()
    assert found["loss"].dims == ("species", "y", "x")
    assert found["loss"].rio.crs == now.rio.crs
    expected = {"loss": [4, 1, 0, 0], "stable": [0, 2, 0, 0], "gain": [0, 0, 2, 0]}
    for kind, counts in (expected | {"unknown": [0, 1, 1, 0]}).items():
        assert_close(4 * found[kind][0, 0], [*counts, np.nan])
