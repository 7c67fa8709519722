"""WorldClim, CHELSA and Natural Earth."""

import geopandas as gpd
import numpy as np
import pytest
import shapely
from loopback import (
    FUTURE,
    PRESENT,
    WORLD,
    bioclim,
    centres,
    geotiff,
    serve_countries,
    world_layers,
    zipped,
)

from xsdm.providers import chelsa, countries, worldclim
from xsdm.providers.regions import Box

pytestmark = pytest.mark.usefixtures("services")

SCENARIO = {"gcm": "MIROC6", "ssp": "ssp585", "period": "2061-2080"}
TILE = "/wc/climate/worldclim/2_1/tiles/tile/tile_{}_wc2.1_30s_bio.tif"
ELEVATION = PRESENT.replace("bio", "elev")
CHELSA = "/chelsa/bioclim/bio{0:02}/1981-2010/CHELSA_bio{0:02}_1981-2010_V.2.1.tif"
CHELSA_BOUNDS = tuple(np.array([-180, -90, 180, 84]) - 1 / 7200)


def assert_true_to_place(env, warming=0.0, atol=1e-3):
    expected = bioclim(*np.meshgrid(env["x"], env["y"]), warming)
    for name, layer in env.compute().items():
        np.testing.assert_allclose(layer, expected[int(name[3:]) - 1], atol=atol, err_msg=name)


def cached(tmp_path):
    return [path.name for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_the_present_is_lazy_named_credited_and_cached(services):
    env = worldclim("10m")
    assert list(env) == [f"bio{k}" for k in range(1, 20)]
    assert env["bio1"].chunks
    assert (env["bio1"].units, env["bio12"].units) == ("°C", "mm")
    assert "non-commercial" in env["bio7"].attrs["xsdm_terms"]
    assert env["bio1"].sel(y=slice(-60, -90)).isnull().all()
    services.stop()
    part = worldclim("10m", variables=["BIO12", "bio1"], region=(170, -20.5, -175, 0))
    assert part.rio.bounds() == (170, -21, 185, 0)
    assert_true_to_place(part)


def test_scenarios_are_dimensions():
    future = worldclim(**SCENARIO | {"ssp": ["ssp585", "ssp245"]}, region=(-80, -10, -60, 10))
    assert future["bio1"].dims == ("gcm", "ssp", "period", "y", "x")
    assert_true_to_place(future.sel(ssp="ssp245").squeeze(), warming=2)
    assert_true_to_place(future.sel(ssp="ssp585").squeeze(), warming=4)
    with pytest.raises(FileNotFoundError, match="lack some pathways"):
        worldclim(**SCENARIO | {"ssp": "ssp126"})
    with pytest.raises(ValueError, match="Did you mean 'MIROC6'"):
        worldclim(**SCENARIO | {"gcm": "miroc6"})
    with pytest.raises(ValueError, match="has no ssp"):
        worldclim(gcm="MIROC6")


def test_months_are_padded(services):
    months = {
        f"wc2.1_10m_tmin_{k:02}.tif": geotiff(np.full((1, 4, 8), float(k))) for k in range(1, 13)
    }
    services.files[PRESENT.replace("bio", "tmin")] = zipped(months)
    env = worldclim(variables="tmin")
    assert env["tmin_03"][0, 0] == 3


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda bands: bands * np.nan, "bio1 has no value"),
        (lambda bands: bands * np.r_[10, np.ones(18)][:, None, None], "bio1 runs from"),
        (lambda bands: bands[[*range(11), 12, 11, *range(13, 19)]], "bio13 exceeds bio12"),
        (lambda bands: bands[:18], "18 bands"),
    ],
)
def test_a_wrong_file_is_refused_and_not_kept(services, tmp_path, spoil, message):
    bands = spoil(bioclim(*centres(WORLD, 10)))
    services.files[FUTURE.format("ssp585")] = geotiff(bands)
    with pytest.raises(ValueError, match=message):
        worldclim(**SCENARIO)
    assert not cached(tmp_path)


@pytest.mark.parametrize(("fault", "message"), [("cut", "broke off"), ("page", "web page")])
def test_a_file_appears_whole_or_not_at_all(services, tmp_path, fault, message):
    services.faults = [fault] * 3
    with pytest.raises(ConnectionError, match=message):
        worldclim(**SCENARIO)
    assert not cached(tmp_path)
    services.faults = [503, "cut"]
    future = worldclim(**SCENARIO, variables="bio1")
    np.testing.assert_allclose(future["bio1"].squeeze()[:150], world_layers(4)[0, :150], atol=1e-4)


def serve_island(services, lon, lat):
    """The coarse elevation, in which a single cell is land."""
    x, y = centres(WORLD, 1)
    heights = np.where((x == lon) & (y == lat), 20, -32768).astype("int16")
    file = geotiff(heights[None], nodata=-32768)
    services.files[ELEVATION] = zipped({"wc2.1_10m_elev.tif": file})


def test_only_the_tiles_needed_are_fetched_and_joined(services):
    serve_island(services, -174.5, -2.5)  # In the absent tile, and just beyond the region.
    alphabetical = sorted(range(1, 20), key=str)
    for number, bounds in {36: (150, 0, 180, 30), 25: (-180, 0, -150, 30)}.items():
        bands = bioclim(*centres(bounds, 1))[np.array(alphabetical) - 1]
        names = [f"wc2.1_30s_bio_{k}" for k in alphabetical]
        services.files[TILE.format(number)] = geotiff(bands, bounds, names=names)
    bounds = 150, -30, 180, 0
    services.files[TILE.format(48)] = geotiff(bioclim(*centres(bounds, 1)), bounds)
    for _ in "online", "offline":
        env = worldclim("30s", variables=["bio2", "bio12"], region=(170, -5, -175, 10))
        services.stop()
    tiles = {TILE.format(k) for k in (36, 25, 48, 37)}
    assert {path for path, _ in services.asked} == {*tiles, ELEVATION}
    assert env.rio.bounds() == (170, -5, 185, 10)
    assert_true_to_place(env.sel(y=slice(10, 0)))
    assert_true_to_place(env.sel(x=slice(170, 180)))
    assert env["bio2"].sel(x=slice(180, 185), y=slice(0, -5)).isnull().all()


@pytest.mark.parametrize("is_empty", [False, True])
def test_a_tile_of_land_is_never_taken_for_sea(services, is_empty):
    def serve(number, bounds, factor=1):
        bands = factor * bioclim(*centres(bounds, 3))
        services.files[TILE.format(number)] = geotiff(bands, bounds)

    serve(48, (150, -30, 180, 0))
    if is_empty:
        serve(37, (-180, -30, -150, 0), np.nan)
    at_sea = {"variables": "bio1", "region": (171, -6, -177, 0)}
    with pytest.raises(FileNotFoundError, match="tile_37.*may be sea.*10m_elev"):
        worldclim("30s", **at_sea)
    serve_island(services, -174.5, -2.5)
    worldclim("30s", **at_sea)
    with_island = at_sea | {"region": (171, -6, -171, 0)}
    with pytest.raises(ValueError, match="tile_37.*holds land"):
        worldclim("30s", **with_island)
    serve(37, (-180, -30, -150, 0))
    assert worldclim("30s", **with_island)["bio1"].notnull().all()


def test_a_future_tile(services):
    path = "/wc/cmip6/tiles/MIROC6/ssp585/wc2.1_30s_bioc_MIROC6_ssp585_2061-2080_tile-28.tif"
    bounds = -90, 0, -60, 30
    services.files[path] = geotiff(bioclim(*centres(bounds, 1), 4), bounds)
    future = worldclim("30s", variables="bio1", region=bounds, **SCENARIO)
    assert_true_to_place(future.squeeze(), warming=4)


def test_a_future_that_lacks_a_tile_of_land_is_refused(services):
    bounds = -90, 0, -60, 30
    services.files[TILE.format(28)] = geotiff(bioclim(*centres(bounds, 3)), bounds)
    worldclim("30s", variables="bio1", region=bounds)
    with pytest.raises(ValueError, match="tile-28.tif, though that tile holds land"):
        worldclim("30s", variables="bio1", region=bounds, **SCENARIO)


def serve_chelsa(services, numbers, step=1.0):
    layers = bioclim(*centres(CHELSA_BOUNDS, step))
    for number in numbers:
        offset = -273.15 if number == 1 else 0
        stored = (layers[number - 1] - offset) * 10
        stored = stored / 100 if number == 3 else stored.round().astype("uint16")
        services.files[CHELSA.format(number)] = geotiff(
            stored[None], CHELSA_BOUNDS, nodata=None, scale=0.1, offset=offset, tiled=True
        )


@pytest.mark.parametrize("has_ranges", [True, False])
def test_chelsa_has_the_names_and_units_of_worldclim(services, has_ranges):
    services.has_ranges = has_ranges
    serve_chelsa(services, [1, 3, 12])
    options = {"variables": ["bio1", "bio3", "bio12"], "region": (170, 0, -170, 9), "land": False}
    services.faults = [None, 503, "cut"] if has_ranges else []
    chelsa(**options)
    services.stop()
    env = chelsa(**options)
    assert env.rio.bounds() == pytest.approx((170, 0, 191, 10), abs=1e-3)
    assert_true_to_place(env, atol=0.06)
    assert env["bio3"].units == "%"


def test_chelsa_fetches_only_a_window(services):
    path = "/chelsa/bioclim/bio12/2071-2100/MRI-ESM2-0/ssp370/"
    path += "CHELSA_mri-esm2-0_ssp370_bio12_2071-2100_V.2.1.tif"
    stored = np.zeros((1, 1740, 3600), "uint16")
    stored[..., ::2] = 15
    services.files[path] = geotiff(stored, CHELSA_BOUNDS, nodata=0, scale=0.1, tiled=True)
    scenario = {"gcm": "MRI-ESM2-0", "ssp": "ssp370", "period": "2071-2100"}
    env = chelsa(variables="bio12", region=(10, 40, 12, 42), land=False, **scenario)
    assert services.bytes_sent < stored.nbytes / 5
    assert set(np.unique(env["bio12"])) == {0, 1.5}  # No rain is not missing, whatever the tag.


def test_chelsa_without_its_scale_is_refused(services):
    services.files[CHELSA.format(1)] = geotiff(np.full((1, 9, 18), 2900, "uint16"), nodata=None)
    with pytest.raises(ValueError, match="2900, which cannot be °C"):
        chelsa(variables="bio1", land=False)


def test_countries_give_chelsa_its_coasts(services, tmp_path):
    columns = {"ADMIN": ["Fiji", "Atlantis"], "ISO_A2_EH": ["FJ", "-99"]}
    shapes = [shapely.box(-178.5, 2.5, -176.5, 3.5), shapely.box(0, 0, 5, 5)]
    serve_countries(services, tmp_path, gpd.GeoDataFrame(columns, geometry=shapes, crs=4326))
    world = countries("10m")
    assert list(world["name"]) == ["Fiji", "Atlantis"]
    assert list(world["iso2"].isna()) == [False, True]
    serve_chelsa(services, [1])
    layer = chelsa(variables="bio1", region=(170, 0, -175, 9))["bio1"]
    land = layer.dropna("x", how="all").dropna("y", how="all")
    assert land.rio.bounds(recalc=True) == pytest.approx((181, 2, 184, 4), abs=1e-3)


def test_the_region_of_records_has_a_margin_and_may_cross_the_antimeridian():
    fiji = gpd.GeoSeries.from_xy([177, 178, -179], [-18, -17, -16], crs=4326)
    assert Box.of(fiji) == (172, -23, 186, -11)
    assert Box.of(fiji.to_crs(3460)) == (172, -23, 186, -11)
    assert Box.of(gpd.GeoSeries.from_xy([0], [89], crs=4326)) == (-180, 84, 180, 90)
    assert Box.of(shapely.box(-120, 0, 120, 10)) == (-120, 0, 120, 10)
    with pytest.raises(ValueError, match="west, south, east, north"):
        Box.of((0, 10, 5, 0))
