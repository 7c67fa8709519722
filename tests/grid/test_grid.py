import dask.array as da
import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from helpers import assert_close, nothing_computed, points, raster, reference

import xsdm
from xsdm.grid.geodesy import cell_areas

GEOD = pyproj.Geod(ellps="WGS84")
ALL = slice(None)


@pytest.fixture(params=["lonlat", "projected"])
def dem(request):
    cells = reference(f"grid_{request.param}.csv")
    dataset = cells.set_index(["y", "x"]).to_xarray().sortby("y", ascending=False)
    return request.param, dataset.rio.write_crs(reference("grids.json")[request.param]["crs"])


def test_extraction_equals_terra(dem):
    kind, dataset = dem
    sites = reference(f"extract_{kind}.csv")
    found = dataset[["elev", "row", "col"]].chunk(5).sdm.sample(sites[["x", "y"]])
    # On the lon/lat grid, rounding decides R's answer on an edge.
    exact = ~sites["kind"].str.contains("edge|corner") | (kind == "projected")
    assert_close(found.loc[exact, "elev"], sites.loc[exact, "elev"])
    assert (found[["row", "col"]] - sites[["row", "col"]]).abs().max().max() <= (kind == "lonlat")


def test_bradypus_points_on_edges_go_east_and_south(bradypus):
    env, sloths = bradypus
    assert env.sdm.sample(sloths)["bio1"].sum() == 29153
    assert env.sortby("y").sortby("x", ascending=False).sdm.sample(sloths)["bio1"].sum() == 29153


def test_cell_areas_equal_terra(dem):
    _, dataset = dem
    areas = np.broadcast_to(cell_areas(xsdm.Grid.of(dataset), ALL, ALL), dataset["elev"].shape)
    np.testing.assert_allclose(areas * 1e6, dataset["area_m2"], rtol=1e-7)


def test_areas_of_the_globe_and_of_a_distorted_map():
    world = raster({"a": np.ones((90, 180), bool)}, west=0, north=90, step=2)
    assert world["a"].sdm.area() == pytest.approx(510_065_621.7, rel=1e-9)
    mercator = raster({"a": np.ones((700, 600), bool)}, west=0, north=9e6, step=3000, crs=3857)
    west, south, east, north = mercator.rio.transform_bounds("EPSG:4326")
    lon = np.linspace(west, east, 500)
    expected = (
        GEOD.polygon_area_perimeter(np.r_[lon, lon[::-1]], [south] * 500 + [north] * 500)[0] / 1e6
    )
    assert mercator["a"].chunk(256).sdm.area() == pytest.approx(expected, rel=1e-5)


def test_terrain_equals_terra(dem):
    kind, dataset = dem
    found = dataset.chunk(4).sdm.terrain("elev", edges="nan").compute()
    known = (dataset["slope"].notnull() & dataset["elev"].notnull()).values
    np.testing.assert_array_equal(found["slope"].notnull(), known)
    sloping = known & (dataset["slope"] > 1e-9).values
    turn = (found["aspect"] - dataset["aspect"] + 180) % 360 - 180
    np.testing.assert_allclose(
        found["slope"].values[known],
        dataset["slope"].values[known],
        rtol=0.01 if kind == "lonlat" else 1e-9,
        atol=1e-9,
    )
    assert np.abs(turn.values[sloping]).max() < (0.5 if kind == "lonlat" else 1e-9)
    flat = known & ~sloping
    assert flat.any()
    assert np.isnan(found["aspect"].values[flat]).all()
    assert (found["northness"].values[flat] == 0).all()


@pytest.mark.parametrize(("crs", "north", "step"), [(4326, 60, 0.01), (3857, 8.4e6, 1000)])
def test_a_plane_has_its_true_slope_up_to_borders_and_coasts(crs, north, step):
    dataset = raster({"z": np.zeros((20, 24))}, north=north, step=step, crs=crs)
    lon, lat = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(
        *np.meshgrid(dataset.x, dataset.y)
    )
    z = GEOD.inv(lon, lat, lon, np.full_like(lat, 59))[2] * np.tan(np.radians(8))
    z[5:9, 5:9] = np.nan
    for variant in dataset.assign(z=(("y", "x"), z)), dataset.assign(z=(("y", "x"), z)).sortby("y"):
        with nothing_computed():
            lazy = variant.chunk(7).sdm.terrain("z")
        found = lazy.compute()
        assert_close(found["slope"], variant["z"] * 0 + 8, 1e-3)
        assert_close(found["northness"], variant["z"] * 0 - 1, 1e-6)
        xr.testing.assert_equal(found, variant.sdm.terrain("z"))


def test_terrain_joins_across_the_antimeridian():
    z = np.random.default_rng(0).uniform(0, 9000, (10, 36))
    world = raster({"z": z}, west=-180, north=50, step=10)
    rolled = raster({"z": np.roll(z, 18, axis=1)}, west=0, north=50, step=10)
    assert_close(
        np.roll(world.sdm.terrain("z")["slope"], 18, axis=1),
        rolled.chunk(8).sdm.terrain("z")["slope"],
    )


def test_sampling_keeps_rows_and_reads_only_chunks_with_points():
    read = []

    def block(block_id=None):
        read.append(block_id)
        return np.full((10, 10), 10.0 * block_id[0] + block_id[1])

    data = da.map_blocks(block, chunks=((10,) * 5,) * 2, meta=np.empty((0, 0)))
    dataset = raster({"a": np.zeros((50, 50))}).assign(a=(("y", "x"), data))
    sites = pd.DataFrame(
        {"lon": [14.5, 99, 10.5, np.nan], "lat": [45.5, 0, 49.5, 1], "id": list("wxyz")},
        [7, 7, 3, 1],
    )
    found = dataset.sdm.sample(sites)
    assert sorted(read) == [(0, 0), (4, 4)]
    assert (found.index.tolist(), found["id"].tolist()) == ([7, 7, 3, 1], list("wxyz"))
    assert_close(found["a"], [44, np.nan, 0, np.nan])


def test_a_grid_across_the_antimeridian_in_either_spelling():
    east = raster({"a": np.arange(40.0).reshape(2, 20)}, west=170, north=1, step=1)
    jumping = east.assign_coords(x=(east.x + 180) % 360 - 180)
    for dataset in east, jumping:
        assert_close(
            dataset.sdm.sample(points([175.5, -175.5, 184.5, 0], [0.5] * 4))["a"],
            [5, 14, 14, np.nan],
        )


def test_geometry_comes_from_coordinates_not_a_stale_transform(env):
    for variant in (
        env.isel(x=slice(3, None, 4)),
        env.sortby("y"),
        env.coarsen(x=2, boundary="trim").mean(),
    ):
        assert_close(
            xsdm.Grid.of(variant).geotransform, variant.rio.transform(recalc=True).to_gdal()
        )


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda d: d.isel(x=[0, 1, 5]).sdm.sample(points(10.1, 49.9)), "not evenly spaced"),
        (lambda d: d.sel(y=slice(40, 60)).sdm.sample(points(10.1, 49.9)), "north to south"),
        (lambda d: d.drop_vars("spatial_ref").sdm.sample(points(10.1, 49.9)), "no CRS.*write_crs"),
        (lambda d: d.drop_vars("spatial_ref")["a"].sdm.area(threshold=0.5), "no CRS"),
        (lambda d: d.sdm.sample(points(100, 9)), "No point lies on the grid.*CRS"),
        (lambda d: d.sdm.sample(pd.DataFrame({"a": [1]})), "lon and lat"),
        (lambda d: d.expand_dims(period=2).sdm.sample(points(10.1, 49.9)), r"isel\(period=0\)"),
        (lambda d: d.sdm.sample_background(5, mask=d["a"] > 9), "mask is empty"),
        (lambda d: d.sdm.sample_background(5, mask=d["a"][1:] > 0), "different grid.*like="),
    ],
)
def test_errors_name_the_cause_and_the_remedy(action, message):
    with pytest.raises(ValueError, match=message):
        action(raster({"a": np.ones((8, 8))}))
