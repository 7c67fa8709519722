"""What NetCDF files, and Zarr stores made from them, say of themselves."""

import netCDF4
import numpy as np
import pyproj
import pytest
import xarray as xr
from helpers import assert_close, points

import xsdm

GEOD = pyproj.Geod(ellps="WGS84")
NAN = np.nan
LONLAT = {"lat": ([46.0, 45.0], {}), "lon": ([10.0, 11.0, 12.0], {})}


def save(path, stored, attrs=(), axes=LONLAT, mapping=None, form="NETCDF4", name="v"):
    """With netCDF4 alone, and the numbers just as they are given."""
    attrs = dict(attrs)
    with netCDF4.Dataset(path, "w", format=form) as file:
        for dim, (values, own) in axes.items():
            file.createDimension(dim, None if dim == "time" else len(values))
            axis = file.createVariable(dim, "f8", (dim,))
            axis.setncatts(own)
            axis[:] = values
        fill = attrs.pop("_FillValue", None)
        variable = file.createVariable(name, stored.dtype, tuple(axes), fill_value=fill)
        variable.set_auto_maskandscale(False)
        if mapping is not None:
            file.createVariable("crs", "i4").setncatts(mapping)
            attrs["grid_mapping"] = "crs"
        variable.setncatts(attrs)
        variable[:] = np.broadcast_to(stored, [len(values) for values, _ in axes.values()])
    return path


def random_variable(rng):
    dtype = np.dtype(rng.choice(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]))
    number = dtype.type
    stored = rng.integers(0 if dtype.kind == "u" else -100, 100, (9, 11)).astype(dtype)
    attrs = {}
    is_unsigned = dtype.kind == "i" and dtype.itemsize < 8 and rng.random() < 0.3
    if is_unsigned:
        attrs["_Unsigned"] = "true"
    elif dtype.itemsize > 1:
        stored[rng.random(stored.shape) < 0.1] = netCDF4.default_fillvals[dtype.str[1:]]
    if rng.random() < 0.5:
        attrs["_FillValue"] = stored[0, 0]
    if rng.random() < 0.4:
        attrs["missing_value"] = stored[1, : rng.integers(1, 3)]
    ends = np.array([10, -20 if is_unsigned else 80], dtype)
    limits = [{}, {"valid_range": ends}, {"valid_min": ends[0]}, {"valid_max": ends[1]}]
    attrs |= [*limits, limits[2] | limits[3]][rng.integers(5)]
    number = rng.choice([np.float32, np.float64])
    if rng.random() < 0.4:
        attrs["scale_factor"] = number(rng.choice([0.01, -0.5, 3]))
    if rng.random() < 0.3:
        attrs["add_offset"] = number(273.15)
    return stored, attrs


def test_layers_equal_the_masked_values_of_netcdf4(tmp_path):
    rng = np.random.default_rng(0)
    axes = {"lat": (np.arange(9), {}), "lon": (np.arange(11), {})}
    for case in range(150):
        stored, attrs = random_variable(rng)
        is_classic = stored.dtype.str[1:] in ("i1", "i2", "i4", "f4", "f8") and rng.random() < 0.5
        form = "NETCDF3_CLASSIC" if is_classic else "NETCDF4"
        path = save(tmp_path / f"{case}.nc", stored, attrs, axes, form=form)
        with netCDF4.Dataset(path) as file:
            expected = file["v"][:]
            expected = np.where(np.ma.getmaskarray(expected), NAN, expected.data.astype(float))
        found = xsdm.open_predictors(path, chunks=int(rng.integers(5, 12)))["v"]
        values = found.compute(scheduler="synchronous")
        np.testing.assert_array_equal(values, expected, f"{stored.dtype} {attrs}")
        assert values.dtype == found.dtype
        assert set(found.attrs) == {"grid_mapping"}


PACKED = {"scale_factor": np.float32(0.01), "add_offset": np.float32(400)}


@pytest.mark.parametrize(
    ("stored", "attrs", "expected"),
    [
        (np.float32([1, 9.969209968386869e36, 3]), {}, [1, NAN, 3]),
        (np.float32([1, 2, 300]), {"valid_range": np.float32([1, 2])}, [1, 2, NAN]),
        (np.int16([0, -32767, 100]), PACKED, [400, NAN, 401]),
        (np.int16([7, 8, 9]), PACKED | {"valid_max": np.int16(8)}, [400.07, 400.08, NAN]),
        # NCEP gives the range in kelvin, which netCDF4 would compare with the packed numbers.
        (
            np.int16([-10000, 0, 1]),
            PACKED | {"valid_range": np.float32([150, 400])},
            [300, 400, NAN],
        ),
        (
            np.int16([1, 100, 101]),
            {"scale_factor": 1e-4, "valid_range": [0.0, 100.0]},
            [1e-4, 0.01, NAN],
        ),
        (
            np.int8([-56, 1, -1]),
            {"_Unsigned": "true", "valid_range": np.int16([0, 250])},
            [200, 1, NAN],
        ),
    ],
)
def test_missing_values_however_the_file_is_opened(tmp_path, stored, attrs, expected):
    path = save(tmp_path / "a.nc", stored, attrs)
    with xr.open_dataset(path, decode_cf=False) as bare:
        bare.to_zarr(tmp_path / "a.zarr", consolidated=False, encoding={"v": {"_FillValue": None}})
    sites = points([10, 11, 12], [46] * 3)
    with xr.open_dataset(path) as opened:
        assert_close(opened.sdm.sample(sites)["v"], expected, 1e-6)
        # Zarr has no default fill for whole numbers.
        stores = [] if -32767 in stored.tolist() else [tmp_path / "a.zarr"]
        for source in path, opened, opened.chunk(), *stores:
            assert_close(xsdm.open_predictors(source)["v"][0], expected, 1e-6)


def test_a_valid_range_does_not_outlive_a_change_of_units(tmp_path):
    path = save(tmp_path / "a.nc", np.float32([280, 290, 300]), {"valid_min": np.float32(150)})
    with xr.open_dataset(path) as opened:
        for kelvin in opened, xsdm.open_predictors(path):
            assert_close(xsdm.open_predictors(kelvin - 273)["v"][0], [7, 17, 27])


@pytest.mark.parametrize("before", [None, {}])
@pytest.mark.parametrize("after", [xr.Dataset.copy, xr.Dataset.chunk])
def test_arithmetic_in_place_never_blanks_cells(tmp_path, before, after):
    path = save(tmp_path / "a.nc", np.float32([280, 290, 0]), {"valid_min": np.float32(10)})
    sites = points([10, 11, 12], [46] * 3)
    with xr.open_dataset(path, chunks=before) as opened:
        assert_close(after(opened).sdm.sample(sites)["v"], [280, 290, NAN])
        opened["v"] -= 273
        with pytest.raises(ValueError, match="a.nc.*valid_min 10.*changed it in place"):
            after(opened).sdm.sample(sites)
        with pytest.raises(ValueError, match="changed it in place"):
            xsdm.open_predictors(after(opened)).compute()
        assert_close(opened.drop_encoding().sdm.sample(sites)["v"], [7, 17, -273])


def test_a_valid_range_holds_for_any_part_of_a_loaded_file(tmp_path, monkeypatch):
    monkeypatch.setattr("xsdm.grid.valid_range._PIECE_CELLS", 1)
    stored = np.int16([[[1, 251, 3]] * 2, [[252, 2, 3]] * 2, [[1, 2, 253]] * 2])
    attrs = {"valid_range": np.int16([0, 100]), "scale_factor": 0.1}
    axes = {"time": [0, 1, 2], "lat": [46, 45], "lon": [10, 11, 12]}
    xr.Dataset({"v": (list(axes), stored, attrs)}, axes).to_netcdf(tmp_path / "a.nc")
    for decodes in True, False:
        loaded = xr.load_dataset(tmp_path / "a.nc", mask_and_scale=decodes).rename(v="lai")
        for step in 1, 2, 0:
            found = xsdm.open_predictors(loaded.isel(time=step))["lai"]
            assert_close(found, np.where(stored[step] > 100, NAN, stored[step] / 10), 1e-6)


def test_a_missing_value_in_another_precision(tmp_path):
    path = save(tmp_path / "a.nc", np.float32([1, 1e20, 255]), {"missing_value": 1e20})
    assert_close(xsdm.open_predictors(path)["v"][0], [1, NAN, 255])


@pytest.mark.parametrize(
    "form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4"]
)
@pytest.mark.parametrize("axes", [LONLAT, {"time": ([0, 1], {}), **LONLAT}])
def test_a_truncated_file_is_refused(tmp_path, form, axes):
    path = save(tmp_path / "whole.nc", np.int16([1, 2, 3]), {"units": "°C"}, axes, form=form)
    assert xsdm.open_predictors(path)["v"].max() == 3
    (tmp_path / "cut.nc").write_bytes(path.read_bytes()[:-2])
    with pytest.raises(OSError, match="cut.nc.*truncated"):
        xsdm.open_predictors(tmp_path / "cut.nc")


def test_a_damaged_chunk_names_its_store(env, tmp_path):
    xsdm.write(env[["rainfall"]], tmp_path / "env.zarr")
    chunk = tmp_path / "env.zarr" / "rainfall" / "c" / "0" / "0"
    chunk.write_bytes(chunk.read_bytes()[:100])
    with pytest.raises(OSError, match="'rainfall' in .*env.zarr.*truncated"):
        xsdm.open_predictors(tmp_path / "env.zarr").compute()


@pytest.mark.parametrize(
    "units", ["years since 1950-01-01 00:00:00.0", "months since 1960-01", "day as %Y%m%d.%f"]
)
def test_times_that_are_no_dates_stay_numbers(tmp_path, units):
    axes = {"time": ([-20000, 0], {"units": units, "calendar": "standard"}), **LONLAT}
    env = xsdm.open_predictors(save(tmp_path / "a.nc", np.float32(1), axes=axes))
    xsdm.write(env, tmp_path / "a.zarr")
    for each in env, xsdm.open_predictors(tmp_path / "a.zarr"):
        assert (each["time"].values.tolist(), each["time"].attrs["units"]) == ([-20000, 0], units)


def test_dates_are_dates_and_must_agree(tmp_path):
    def layer(name, units):
        axes = {"time": ([0, 31], {"units": units}), **LONLAT}
        return save(tmp_path / f"{name}.nc", np.float32(1), axes=axes, name=name)

    paths = [layer("a", "days since 2000-01-01"), layer("b", "days since 2000-1-1 00:00")]
    assert xsdm.open_predictors(paths)["time"].dt.month.values.tolist() == [1, 2]
    for other in (
        [paths[0], layer("c", "days since 2010-01-01")],
        [layer("d", "years since 1950-01-01"), layer("e", "years since 2000-01-01")],
    ):
        with pytest.raises(ValueError, match="different steps along 'time'"):
            xsdm.open_predictors(other)


def test_single_dates_and_depths_stack(tmp_path):
    paths = []
    for name, day, depth in ("heat", 0, 0.49), ("salt", 9000, 5):
        axes = {"time": ([day], {"units": "days since 1970-01-01"}), "deptht": ([depth], {})}
        paths.append(save(tmp_path / f"{name}.nc", np.float32(day), {}, axes | LONLAT, name=name))
    for source in paths, [xr.load_dataset(path) for path in paths]:
        env = xsdm.open_predictors(source)
        assert set(env.coords) == {"lat", "lon", "spatial_ref"}
        assert_close(env.to_dataarray()[:, 0, 0], [0, 9000])
    lone = xsdm.stack_scenarios({2050: env}, dims="period")
    xsdm.write(lone, tmp_path / "lone.zarr")
    for source in lone, tmp_path / "lone.zarr":
        assert xsdm.open_predictors(source)["period"].values.tolist() == [2050]


LAEA = pyproj.CRS(3035)
PROJ4 = "+proj=laea +lat_0=52 +lon_0=10 +x_0=4321000 +y_0=3210000 +ellps=GRS80 +units=m"
PARAMETERS = {key: value for key, value in LAEA.to_cf().items() if key != "crs_wkt"}
IN_KM = PARAMETERS | {"false_easting": 4321.0, "false_northing": 3210.0}


@pytest.mark.parametrize(
    ("units", "metres", "mapping", "attrs", "options"),
    [
        ("meter", 1, {"proj4": PROJ4}, {}, {}),
        ("m", 1, {"proj4string": "+init=epsg:3035"}, {}, {}),
        ("m", 1, {"epsg_code": "EPSG:3035"}, {}, {}),
        ("m", 1, None, {"projection": PROJ4}, {}),
        ("Meter", 1, None, {"esri_pe_string": LAEA.to_wkt("WKT1_ESRI")}, {}),
        ("km", 1000, {"crs_wkt": LAEA.to_wkt()}, {}, {}),
        ("kilometers", 1000, {"proj4": PROJ4 + " +towgs84=0,0,0"}, {}, {}),
        ("km", 1000, IN_KM, {}, {}),
        ("km", 1000, PARAMETERS, {}, {}),
        ("km", 1000, None, {}, {"crs": 3035}),
        ("100 km", 1e5, {"crs_wkt": LAEA.to_wkt()}, {}, {}),
        ("US_survey_foot", 1200 / 3937, {"crs_wkt": LAEA.to_wkt()}, {}, {}),
        ("ft", 0.3048, {"proj4": PROJ4.replace("=m", "=ft")}, {}, {}),
        # Labels that are wrong: R's for every projection, and one that outlived a conversion.
        ("meter", 1000, {"proj4": PROJ4.replace("=m", "=km")}, {}, {}),
        ("km", 1, {"crs_wkt": LAEA.to_wkt()}, {}, {}),
        ("m", 1, {"proj4": PROJ4.replace("=m", "=km")}, {}, {}),
    ],
)
def test_projections_in_any_unit(tmp_path, units, metres, mapping, attrs, options):
    """Cells of 10 km on an equal-area map, the middle one at 10°E 52°N."""
    offsets = np.arange(-10, 11) * 1e4
    axes = {
        "y": ((3210000 - offsets) / metres, {"units": units}),
        "x": ((4321000 + offsets) / metres, {"units": units}),
    }
    path = save(tmp_path / "a.nc", np.arange(441.0).reshape(21, 21), attrs, axes, mapping)
    env = xsdm.open_predictors(path, **options)
    xsdm.write(env, tmp_path / "a.tif")
    copies = [xsdm.open_predictors({"v": tmp_path / "a.tif"})]
    copies += [] if options else [xr.load_dataset(path, decode_coords="all")]
    middle = points(10, 52)
    for each in env, *copies:
        assert each.sdm.sample(middle)["v"].item() == 220
        assert (each["v"] >= 0).sdm.area() == pytest.approx(44100, rel=1e-6)
        near = each.sdm.background_mask(middle, buffer_km=55)
        assert near.sum() == (np.hypot(offsets, offsets[:, None]) <= 55e3).sum()


@pytest.mark.parametrize("units", ["rad", "degrees_east"])
def test_axes_that_do_not_fit_their_projection_are_refused(tmp_path, units):
    axes = {"y": ([0.1, 0.2], {"units": units}), "x": ([0.1, 0.2], {"units": units})}
    with pytest.raises(ValueError, match=f"a.nc.*axes are in '{units}'"):
        xsdm.open_predictors(save(tmp_path / "a.nc", np.float32(1), {}, axes, {"proj4": PROJ4}))


@pytest.mark.parametrize("first", [-5.0, 175.0])
def test_a_rotated_pole_has_true_places_areas_and_distances(tmp_path, first):
    rlon = first + np.arange(41) / 4
    rlat = np.arange(41) / 4 - 5
    axes = {"rlat": (rlat, {"units": "degrees"}), "rlon": (rlon, {"units": "degrees"})}
    mapping = {
        "grid_mapping_name": "rotated_latitude_longitude",
        "grid_north_pole_latitude": 39.25,
        "grid_north_pole_longitude": -162.0,
    }
    cells = np.arange(41.0**2).reshape(41, 41)
    env = xsdm.open_predictors(save(tmp_path / "a.nc", cells, {}, axes, mapping))

    def unrotated(x, y):
        x, y = np.radians(np.broadcast_arrays(x, y))
        tilt = np.radians(90 - 39.25)
        ahead = np.cos(y) * np.cos(x) * np.cos(tilt) - np.sin(y) * np.sin(tilt)
        up = np.cos(y) * np.cos(x) * np.sin(tilt) + np.sin(y) * np.cos(tilt)
        east = np.degrees(np.arctan2(np.cos(y) * np.sin(x), ahead))
        return (east + 18 + 180) % 360 - 180, np.degrees(np.arcsin(up))

    lon, lat = unrotated(rlon, rlat[:, None])
    assert_close(env.sdm.sample(points(lon, lat))["v"], cells.ravel())
    distances = GEOD.inv(lon, lat, lon * 0 + lon[20, 20], lat * 0 + lat[20, 20])[2]
    near = env.sdm.background_mask(points(lon[20, 20], lat[20, 20]), buffer_km=200)
    np.testing.assert_array_equal(near, distances <= 200e3)
    side = np.linspace(-5.125, 5.125, 200)
    ring_x = np.r_[side, [5.125] * 200, side[::-1], [-5.125] * 200]
    ring_y = np.r_[[-5.125] * 200, side, [5.125] * 200, side[::-1]]
    area = GEOD.polygon_area_perimeter(*unrotated(ring_x + first + 5, ring_y))[0] / 1e6
    assert (env["v"] >= 0).sdm.area() == pytest.approx(area, rel=1e-5)


FLAGS = {"flag_values": np.int16([1, 2, 3]), "flag_meanings": "wood raised_bog town"}


@pytest.mark.parametrize(
    ("stored", "attrs", "values", "meanings"),
    [
        (np.int16(1), FLAGS, [1, 2, 3], "wood raised_bog town"),
        (np.int16(1), FLAGS | {"_FillValue": np.int16(3)}, [1, 2], "wood raised_bog"),
        (
            np.int8(1),
            FLAGS | {"flag_values": np.int8([1, -56, 3]), "_Unsigned": "true"},
            [1, 3, 200],
            "wood town raised_bog",
        ),
        (np.float32(1), {"v_1": "Open sea", "v_2": "Desert"}, [1, 2], "Open_sea Desert"),
        # Measurements with flags for cloud and the like.
        (np.int16(9), FLAGS | {"valid_min": np.int16(4)}, None, None),
        (np.int16(9), FLAGS | {"scale_factor": 0.1}, None, None),
        (np.int16(9), FLAGS | {"units": "percent"}, None, None),
    ],
)
def test_declared_classes(tmp_path, stored, attrs, values, meanings):
    path = save(tmp_path / "a.nc", stored, attrs)
    for suffix in "tif", "zarr", "nc":
        xsdm.write(xsdm.open_predictors(path), tmp_path / f"copy.{suffix}")
    for source in path, xr.load_dataset(path), *tmp_path.glob("copy.*"):
        found = xsdm.open_predictors({"v": source})["v"].attrs
        assert found.get("categorical") == (1 if values else None), source
        assert (found.get("flag_values"), found.get("flag_meanings")) == (values, meanings)


def test_the_horses_climate_as_it_is(data):
    path = data / "horses" / "climate.nc"
    env = xsdm.open_predictors(path)
    assert list(env) == ["BIO1", "BIO10", "BIO12", "biome"]
    assert env["time"].values.tolist() == [-20000, -15000, -10000, -5000, 0]
    assert env["biome"].attrs["flag_meanings"].split()[21] == "Desert"
    with netCDF4.Dataset(path) as file:
        for name in env:
            np.testing.assert_array_equal(env[name], file[name][:].filled(NAN))
    west = np.linspace(0, 1, 50)
    rings = [
        (np.r_[west, west[::-1]], np.repeat([y - 0.5, y + 0.5], 50)) for y in env["lat"].values
    ]
    row_areas = np.array([GEOD.polygon_area_perimeter(*ring)[0] for ring in rings]) / 1e6
    land = env["BIO1"].notnull()
    assert_close(land.sdm.area(), land.values.sum(axis=2) @ row_areas, 1e-6)
