"""``like=`` against GDAL's warp of the whole layer."""

import itertools

import dask.array as da
import numpy as np
import pyproj
import pytest
import xarray as xr
from affine import Affine
from helpers import assert_close, nothing_computed, peak_bytes, raster
from rasterio.enums import Resampling
from rasterio.env import GDALVersion
from rasterio.io import MemoryFile
from rasterio.vrt import WarpedVRT
from scipy import ndimage

import xsdm
from xsdm.io.resampling import plan

# CRS, then west, south, east and north. Odd bounds keep cell edges from coinciding.
GRIDS = {
    "world": ("EPSG:4326", -180, -90, 180, 90),
    "0-360": ("EPSG:4326", 0, -90, 360, 90),
    "150-210E": ("EPSG:4326", 150.13, 20.07, 210.31, 75.19),
    "arctic": ("EPSG:3413", -3.85e6, -4.35e6, 3.75e6, 4.85e6),
    "antarctic": ("EPSG:3031", -3.31e6, -3.23e6, 3.37e6, 3.41e6),
    "pacific": ("EPSG:3832", -1.1e6, 1.3e6, 7.9e6, 1.13e7),
    "alaska": ("EPSG:3338", -2.2e6, 3.1e5, 1.5e6, 2.5e6),
    "mollweide": ("ESRI:54009", -1.81e7, -9.05e6, 1.81e7, 9.05e6),
    "sinusoidal": ("+proj=sinu +R=6371007.181", -2.003e7, -1.0e7, 2.003e7, 1.0e7),
    "homolosine": ("+proj=igh +datum=WGS84", -2.004e7, -8.7e6, 2.004e7, 8.7e6),
    "utm": ("EPSG:32601", -3.0e5, 5.5e6, 1.3e6, 7.5e6),
    "km": ("+proj=laea +lat_0=60 +lon_0=175 +datum=WGS84 +units=km", -2510, -2030, 2470, 2090),
}
WORLDS = ["world", "0-360", "mollweide", "sinusoidal", "homolosine"]
# Every grid to and from longitude and latitude, and to and from one other.
OTHERS = ["antarctic", "mollweide", "arctic", "homolosine", "pacific", "150-210E", "utm"]
OTHERS += ["sinusoidal", "alaska", "km", "0-360"]
LINKS = [*itertools.product(["world"], OTHERS), *itertools.pairwise(OTHERS)]
PAIRS = [pair for link in LINKS for pair in (link, link[::-1])]
# Points off a map are infinite.
pytestmark = pytest.mark.filterwarnings(
    "ignore:invalid value encountered:RuntimeWarning:test_regrid"
)
# From 3.11, GDAL counts a cell that lies partly within a new one as part of a vote.
GDAL_WEIGHTS_MODE = GDALVersion.runtime().at_least("3.11")
METHODS = ["bilinear", "nearest", "average", "mode"]


def blank(name, cell_km):
    crs, west, south, east, north = GRIDS[name]
    unit_km = {"degree": 111.2, "metre": 1e-3, "kilometre": 1}[
        pyproj.CRS(crs).axis_info[0].unit_name
    ]
    width, height = (round(span * unit_km / cell_km) for span in (east - west, north - south))
    coords = {
        "y": north - (north - south) * (np.arange(height) + 0.5) / height,
        "x": west + (east - west) * (np.arange(width) + 0.5) / width,
    }
    return xr.DataArray(np.zeros((height, width)), coords, name="a").rio.write_crs(crs)


def transformed(x, y, source, target):
    return pyproj.Transformer.from_crs(source, target, always_xy=True).transform(x, y)


def place_field(grid):
    """A smooth function of the place on Earth, which changes by at most 1 in 6,371 km."""
    x, y = np.meshgrid(grid.x, grid.y)
    lon, lat = transformed(x, y, grid.rio.crs, 4326)
    on_map = np.abs(transformed(lon, lat, 4326, grid.rio.crs)[0] - x) < 1
    lon, lat = np.radians([lon, lat])
    values = 0.6 * np.cos(lat) * np.sin(lon + 0.3) + 0.8 * np.sin(lat)
    return grid.copy(data=np.where(on_map, values, np.nan))


def gdal(layer, like, method):
    """The whole layer in one warp, with an exact transformer and no widened kernel."""
    crs = layer.rio.crs
    if crs.is_geographic:
        crs = f"+proj=longlat +datum=WGS84 +lon_wrap={float(layer.x.mean())}"
    # GDAL interpolates along a row if its middle agrees, as it does by symmetry on a world map.
    # So give it the target's columns as rows, and lengthen them at one end.
    spare = 3
    transposed = like.rio.transform(recalc=True) * Affine(0, 1, 0, 1, 0, -spare)
    height, width = layer.shape
    transform = layer.rio.transform(recalc=True)
    options = {"XSCALE": 1, "YSCALE": 1} if method == "bilinear" else {}
    with MemoryFile() as file:
        with file.open(
            "GTiff", width, height, 1, layer.rio.crs, transform, "float64", np.nan
        ) as out:
            out.write(layer.values, 1)
        with (
            file.open() as source,
            WarpedVRT(
                source,
                src_crs=crs,
                crs=like.rio.crs,
                transform=transposed,
                width=like.shape[0] + spare,
                height=like.shape[1],
                resampling=Resampling[method],
                tolerance=1e-9,
                SOURCE_EXTRA=max(layer.shape),
                **options,
            ) as warped,
        ):
            return warped.read(1).T[spare:]


def gdal_without_seam(layer, like, method):
    """GDAL does not join a global layer's two ends, so warp it with the seam on either side."""
    expected = gdal(layer, like, method)
    if not (layer.rio.crs.is_geographic and np.ptp(layer.x.values) > 350):
        return expected
    half = layer.sizes["x"] // 2
    turned = layer.roll(x=-half).assign_coords(x=layer.x + float(layer.x[half] - layer.x[0]))
    lon, _ = transformed(*np.meshgrid(like.x, like.y), like.rio.crs, 4326)
    with np.errstate(invalid="ignore"):
        near_seam = np.cos(np.radians(lon - float(layer.x[0]))) > 0
    return np.where(near_seam, gdal(turned, like, method), expected)


def source_positions(layer, like, offset):
    """Fractional columns and rows in the layer, of the point at an offset within each new cell."""
    rows, columns = np.indices(like.shape) + offset
    x, y = like.rio.transform(recalc=True) * (columns, rows)
    x, y = transformed(x, y, like.rio.crs, layer.rio.crs)
    with np.errstate(invalid="ignore"):
        if layer.rio.crs.is_geographic:
            west = float(layer.x.mean()) - 180
            x = (x - west) % 360 + west
        return np.array(~layer.rio.transform(recalc=True) * (x, y))


def is_whole(layer, like):
    """New cells that no pole, interruption or edge of a map runs through."""
    halves = np.diff([source_positions(layer, like, offset) for offset in (0, 0.5, 1)], axis=0)
    if layer.rio.crs.is_geographic:
        turn = 360 / layer.rio.resolution(recalc=True)[0]
        halves[:, 0] = (halves[:, 0] + turn / 2) % turn - turn / 2
        halves[:, 0] = np.where(np.abs(halves[:, 0].sum(axis=0)) < turn / 4, halves[:, 0], np.nan)
    bend = np.abs(halves[0] - halves[1]).sum(axis=0)
    return bend < 0.4 * np.abs(halves[0] + halves[1]).sum(axis=0)


def is_inland(layer, like):
    """New cells whose corners lie away from the layer's edges and the rim of its projection."""
    usable = ndimage.binary_erosion(place_field(layer).notnull(), np.ones((3, 3)), iterations=2)
    corners = (np.nan_to_num(source_positions(layer, like, k), nan=-1) for k in (0, 0.5, 1))
    found = [ndimage.map_coordinates(usable, each[::-1] - 0.5, order=0) for each in corners]
    return np.all(found, axis=0)


def resampled(layer, like, categorical=False):
    return xsdm.open_predictors(layer, like=like, categorical=["a"] if categorical else [])["a"]


def random_case(source, target, method, rng):
    """Noise with gaps, which shows any error of position, and a target for the method."""
    cell_km = rng.uniform(200, 260) if {source, target} <= set(WORLDS) else rng.uniform(110, 150)
    layer = blank(source, cell_km)
    like = blank(target, cell_km * (2.9 if method in ("average", "mode") else 0.7))
    values = rng.random(layer.shape)
    if method in ("nearest", "mode"):
        values = np.ceil(4 * values**3)
    return layer.copy(data=np.where(rng.random(layer.shape) < 0.05, np.nan, values)), like


def random_chunks(layer, rng):
    cuts = {dim: rng.choice(np.arange(1, n), 3, replace=False) for dim, n in layer.sizes.items()}
    sizes = {dim: np.diff([0, *sorted(cuts[dim]), layer.sizes[dim]]) for dim in cuts}
    return layer.chunk({dim: tuple(each.tolist()) for dim, each in sizes.items()})


@pytest.fixture
def small_pieces(monkeypatch):
    """Split small grids as finely as large ones are."""
    monkeypatch.setattr(plan, "_MOST_SOURCE_CELLS", 5000)
    plan.plan.cache_clear()
    yield
    plan.plan.cache_clear()


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_like_equals_gdal_for_any_chunking(source, target, small_pieces):
    seed = PAIRS.index((source, target))
    rng = np.random.default_rng(seed)
    method = METHODS[(seed + seed // 4) % 4]
    layer, like = random_case(source, target, method, rng)
    categorical = method in ("nearest", "mode")
    found = resampled(random_chunks(layer, rng), like, categorical).values
    np.testing.assert_array_equal(found, resampled(layer, like, categorical))

    expected = gdal_without_seam(layer, like, method)
    # GDAL drops some cells at the edges, where xsdm keeps them.
    compared = np.isfinite(expected) | is_inland(layer, like)
    if method in ("average", "mode"):
        compared &= is_whole(layer, like)
    assert compared.sum() >= 0.6 * np.isfinite(expected).sum() > 0
    if method == "mode" and GDAL_WEIGHTS_MODE:
        compared &= gdal_without_seam(layer, like, "min") == gdal_without_seam(layer, like, "max")
    assert_close(found[compared], expected[compared], 3e-4)


@pytest.mark.parametrize("cell_km", [120, 400])
@pytest.mark.parametrize(
    ("source", "target"),
    [
        *itertools.product(WORLDS[1:], ["world", "arctic", "homolosine"]),
        *itertools.product(["world"], ["mollweide", "antarctic", "alaska"]),
    ],
)
def test_no_place_on_earth_is_lost_or_moved(source, target, cell_km, small_pieces):
    layer = place_field(blank(source, 150))
    truth = place_field(blank(target, cell_km))
    error = np.abs(resampled(layer.chunk(40), truth) - truth).values[truth.notnull()]
    # At a pole, a world map's row can be narrower than a cell, and so holds no data.
    _, latitude = transformed(*np.meshgrid(truth.x, truth.y), truth.rio.crs, 4326)
    assert np.isfinite(error[np.abs(latitude[truth.notnull()]) < 87]).all()
    assert np.nanmax(error) < 500 / 6371


@pytest.mark.parametrize("method", METHODS[:3])
def test_a_large_target_has_no_seams_between_its_chunks(method):
    rng = np.random.default_rng(0)
    step = 0.004 if method == "average" else 0.02
    values = rng.integers(0, 9, (round(12 / step), round(1.2 / step))) * 1.0
    layer = raster({"a": values}, west=14.6, north=52, step=step)["a"]
    like = raster({"a": np.ones((1100, 40))}, west=5.003e5, north=5.7e6, step=1000, crs=32633)["a"]
    found = resampled(layer.chunk(170), like, method == "nearest")
    assert found.chunks == ((1024, 76), (40,))
    assert_close(found, gdal(layer, like, method), 1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_the_order_of_the_axes_changes_nothing(method):
    layer, like = random_case("world", "arctic", method, np.random.default_rng(0))
    categorical = method in ("nearest", "mode")
    expected = resampled(layer, like, categorical)
    backwards = {"x": slice(None, None, -1), "y": slice(None, None, -1)}
    found = resampled(layer.isel(backwards).T.chunk(50), like.isel(backwards), categorical)
    assert_close(found.y, like.y[::-1])
    assert_close(found.isel(backwards), expected, 1e-6)


def test_extra_dimensions_and_attributes_are_kept():
    layer, like = random_case("150-210E", "pacific", "bilinear", np.random.default_rng(0))
    years = xr.DataArray([1, 2, 3], {"year": [2030, 2050, 2070]})
    series = (layer * years).astype("f4").rename("a").assign_attrs(units="mm")
    found = resampled(series.chunk(year=2, x=20), like)
    assert (found.dims, found.dtype, found.attrs["units"]) == (("year", "y", "x"), "f4", "mm")
    assert_close(found.sel(year=2070), 3 * gdal(layer, like, "bilinear"), 1e-3)


def lazy_world(names, rows):
    step = 180 / rows
    coords = {
        "y": 90 - step * (np.arange(rows) + 0.5),
        "x": step * (np.arange(2 * rows) + 0.5) - 180,
    }
    layers = {
        name: (("y", "x"), da.full((rows, 2 * rows), k, dtype="f4", chunks=1024))
        for k, name in enumerate(names)
    }
    return xr.Dataset(layers, coords).rio.write_crs(4326)


def test_a_global_graph_is_lazy_small_and_planned_once():
    world = lazy_world("abc", 21600)
    like = blank("arctic", 4)
    plan.plan.cache_clear()
    with nothing_computed():
        env = xsdm.open_predictors(world, like=like)
    assert plan.plan.cache_info().misses == 1
    assert len(env["a"].data.dask) < 2 * world["a"].data.npartitions
    assert len({layer.data.name for layer in env.values()}) == 3


def test_names_last_and_tell_results_apart():
    layer, like = random_case("km", "utm", "bilinear", np.random.default_rng(0))
    name = resampled(layer, like).data.name
    assert resampled(layer.copy(), like.copy()).data.name == name
    assert resampled(layer + 1, like).data.name != name
    assert resampled(layer, like, categorical=True).data.name != name
    assert resampled(layer, like.assign_coords(x=like.x + 1)).data.name != name


def test_memory_is_bounded_when_many_cells_make_one():
    world = lazy_world("ba", 7200)["a"]
    coarse = resampled(world, blank("world", 222))
    assert peak_bytes(lambda: assert_close(coarse, np.ones(coarse.shape))) < world.nbytes / 4


@pytest.mark.parametrize(
    "like",
    [
        blank("antarctic", 100),
        raster({"a": np.ones((9, 9))}, west=11, north=50, step=0.1),
        raster({"a": np.ones((9, 9))}, west=7.3, north=50, step=0.3),
    ],
)
def test_a_layer_of_another_region_is_refused(like):
    with pytest.raises(ValueError, match="'a' .* does not overlap"):
        xsdm.open_predictors(raster({"a": np.ones((10, 10))}), like=like)
