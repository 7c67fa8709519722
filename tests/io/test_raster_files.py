"""What the files that GDAL reads say of themselves."""

import numpy as np
import pandas as pd
import pyogrio
import pyproj
import pytest
import rasterio
import rasterio.shutil
from fsspec.implementations.local import LocalFileSystem
from helpers import assert_close, points

import xsdm
from xsdm.common.messages import command_line_text
from xsdm.grid.readers import reader_of

NAN = np.nan
CLASSES = np.uint8([[1, 2, 3], [3, 2, 1]])
ALPHABETICAL = sorted(range(1, 20), key=str)


def save(path, bands=(CLASSES,), names=None, driver="GTiff", crs="EPSG:4326", tags=(), **options):
    bands = np.array(bands)
    count, height, width = bands.shape
    place = rasterio.Affine(0.1, 0, 10, 0, -0.1, 50)
    profile = driver, width, height, count, crs, place, bands.dtype
    with rasterio.open(path, "w", *profile, **options) as file:
        file.write(bands)
        file.update_tags(1, **dict(tags))
        if names:
            file.descriptions = names
    return path


@pytest.mark.parametrize(
    "pattern", ["wc2.1_10m_bio_{}", "bio{:02}", "BIO_{}", "wc2_{}", "layer.{}"]
)
def test_band_names_win_over_position(tmp_path, pattern):
    bands = [CLASSES * 0 + number for number in ALPHABETICAL]
    path = save(tmp_path / "wc2.1_10m_bio.tif", bands, [pattern.format(k) for k in ALPHABETICAL])
    found = {name: int(layer[0, 0]) for name, layer in xsdm.open_predictors(path).items()}
    assert found == {f"bio{number}": number for number in ALPHABETICAL}


def test_position_names_no_variable_that_the_file_does_not(tmp_path):
    path = tmp_path / "wc2.1_10m_bio.tif"
    names = ["elev", *(f"bio{k}" for k in range(1, 19))]
    assert list(xsdm.open_predictors(save(path, [CLASSES] * 19, names))) == names
    with pytest.raises(ValueError, match="Missing predictor 'bio2'"):
        xsdm.open_predictors(save(path, [CLASSES] * 3), categorical="bio2")
    with pytest.raises(ValueError, match="More than one layer is named 'bio2'"):
        xsdm.open_predictors(save(path, [CLASSES] * 19, ["bio2", *[None] * 18]))
    partly = save(tmp_path / "bio.tif", [CLASSES] * 3, ["bio12", None, "bio5"])
    assert list(xsdm.open_predictors(partly)) == ["bio12", "bio_2", "bio5"]


def test_options_find_a_layer_by_any_spelling(tmp_path):
    paths = [save(tmp_path / f"{name}.tif") for name in ("BIO01", "wc2.1_10m_bio_2", "bio_1")]
    env = xsdm.open_predictors(paths[:2], categorical="bio1", nodata={"bio_02": 3})
    assert env["BIO01"].attrs["categorical"] == 1
    assert [int(layer.count()) for layer in env.values()] == [6, 4]
    paths.append(save(tmp_path / "tile_32_wc2.1_30s_bio_2.tif"))
    env = xsdm.open_predictors(paths, nodata={"bio_1": 3})
    counts = {name: int(layer.count()) for name, layer in env.items()}
    assert counts == {"BIO01": 6, "bio2": 6, "bio_1": 4, "tile_32_wc2.1_30s_bio_2": 6}


def test_the_default_fill_of_netcdf_in_a_converted_file(tmp_path):
    path = save(tmp_path / "a.tif", [np.float32([[1e30, 9.96921e36]] * 2)])
    assert_close(xsdm.open_predictors(path)["a"][0], [1e30, NAN], 1e-6)


def table(fields, rows, attributes=""):
    """A raster attribute table. Each field has a name, and GDAL's numbers for its type and use."""
    head = [
        f'<FieldDefn index="{k}"><Name>{name}</Name><Type>{kind}</Type><Usage>{use}</Usage>'
        "</FieldDefn>"
        for k, (name, kind, use) in enumerate(fields)
    ]
    body = [
        f'<Row index="{k}">{"".join(f"<F>{cell}</F>" for cell in row)}</Row>'
        for k, row in enumerate(rows)
    ]
    return (
        f"<GDALRasterAttributeTable {attributes}>{''.join(head + body)}</GDALRasterAttributeTable>"
    )


WORDS = ["wood", "raised bog", "forêt"]
LABELLED = {"categorical": 1, "flag_values": [1, 2, 3], "flag_meanings": "wood raised_bog forêt"}
CATEGORIES = "".join(f"<Category>{word}</Category>" for word in ["", *WORDS])


def class_attributes(layer):
    return {key: value for key, value in layer.attrs.items() if key in LABELLED}


@pytest.mark.parametrize(
    ("declaration", "expected"),
    [
        (f"<CategoryNames>{CATEGORIES}</CategoryNames>", LABELLED),
        (table([("ID", 0, 0), ("cover", 2, 0)], enumerate(WORDS, 1)), LABELLED),
        (
            table(
                [("OID", 0, 0), ("Value", 0, 5), ("note", 2, 0), ("Class", 2, 2)],
                [(k - 1, k, "x", word) for k, word in enumerate(WORDS, 1)],
            ),
            LABELLED,
        ),
        (
            table(
                [("Histogram", 1, 0), ("Class_Names", 2, 2)],
                [(9, word) for word in ["", *WORDS]],
                'Row0Min="0" BinSize="1"',
            ),
            LABELLED,
        ),
        # ArcGIS counts the values of any whole numbers; a legend may name ranges of them.
        (table([("Value", 0, 5), ("Count", 0, 1)], [(1, 2), (2, 2)]), {}),
        (
            table([("Min", 1, 3), ("Max", 1, 4), ("Class", 2, 2)], [(0, 2, "low"), (2, 9, "high")]),
            {},
        ),
    ],
)
@pytest.mark.parametrize(("name", "driver"), [("a.tif", "GTiff"), ("a.asc", "AAIGrid")])
def test_classes_in_a_sidecar(tmp_path, declaration, expected, name, driver):
    path = save(tmp_path / name, driver=driver)
    (tmp_path / f"{name}.aux.xml").write_text(
        f'<PAMDataset><PAMRasterBand band="1">{declaration}</PAMRasterBand></PAMDataset>', "utf-8"
    )
    assert class_attributes(xsdm.open_predictors(path)["a"]) == expected
    if "Class_Names" in declaration:
        rasterio.shutil.copy(path, tmp_path / "b.img", driver="HFA")
        assert class_attributes(xsdm.open_predictors(tmp_path / "b.img")["b"]) == expected


@pytest.mark.parametrize(("columns", "expected"), [({"Cover": WORDS}, LABELLED), ({}, {})])
def test_classes_in_a_table_from_arcgis(tmp_path, columns, expected):
    save(tmp_path / "a.tif")
    rows = pd.DataFrame({"Value": [1, 2, 3], "Count": 2.0, **columns})
    pyogrio.write_dataframe(rows, tmp_path / "a.tif.vat.dbf", driver="ESRI Shapefile")
    layer = xsdm.open_predictors(tmp_path / "*")["a"]
    assert class_attributes(layer) == expected
    assert "a.tif.vat.dbf" in [str(each.name) for each in reader_of(layer.data).sources]


@pytest.mark.parametrize(
    ("values", "meanings"),
    [("{1,2,3}", "wood raised_bog forêt"), ("1, 2, 3", "wood, raised bog, forêt")],
)
def test_classes_in_tags(tmp_path, values, meanings):
    path = save(tmp_path / "a.tif", tags={"flag_values": values, "flag_meanings": meanings})
    env = xsdm.open_predictors(path)
    assert class_attributes(env["a"]) == LABELLED
    env["a"].attrs["categorical"] = 0
    assert class_attributes(xsdm.open_predictors(env)["a"]) == {"categorical": 0}


GRD = (
    "[general]\ncreator=R package 'raster'\n[georeference]\nnrows=2\nncols=3\nxmin=10.5\nymin=45\n"
    "xmax=13.5\nymax=47\nprojection=+proj=longlat +datum=WGS84\n[data]\ndatatype=INT2S\n"
    "byteorder=big\nnbands=1\nbandorder=BIL\nnodatavalue=-9\n"
)
DIVA = (
    "[General]\r\nCreator=DIVA-GIS\r\n[GeoReference]\r\nProjection=GEOGRAPHIC\r\nDatum=WGS84\r\n"
    "Columns=3\r\nRows=2\r\nMinX=10.5\r\nMaxX=13.5\r\nMinY=45\r\nMaxY=47\r\n[Data]\r\n"
    "DataType=INT2BYTES\r\nByteOrder=BIG\r\nNoDataValue=-9\r\n"
)


def grd(folder, header, values=(0, 1, 2, 3, -9, 300)):
    np.array(values, ">i2").tofile(folder / "a.gri")
    (folder / "a.grd").write_bytes(header.encode())
    return folder / "a.grd"


@pytest.mark.parametrize(
    "header",
    [
        GRD,
        GRD.replace("\n", " \n"),
        GRD.replace("big", "big "),
        GRD.replace("s=", "s = "),
        GRD.replace(".5", ",5"),
        DIVA,
    ],
)
def test_grd_headers(tmp_path, header):
    layer = xsdm.open_predictors(grd(tmp_path, header))["a"]
    assert_close(layer, [[0, 1, 2], [3, NAN, 300]])
    assert (layer.rio.bounds(), layer.rio.crs.is_geographic) == ((10.5, 45, 13.5, 47), True)


def test_a_grd_without_a_code_for_missing_cells_keeps_its_zeros(tmp_path):
    assert xsdm.open_predictors(grd(tmp_path, GRD.replace("=-9", "=none")))["a"][0, 0] == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("10.5", "10.5E", "xmin as '10.5E'"),
        ("big", "network", "byteorder as 'network'"),
        ("ncols=3", "ncols=2", "a.gri: it has 12 bytes.*calls for 8"),
        ("ncols=3", "ncols=4", "a.gri: it has 12 bytes.*calls for 16"),
    ],
)
def test_grd_headers_that_are_refused(tmp_path, old, new, message):
    with pytest.raises((ValueError, OSError), match=message):
        xsdm.open_predictors(grd(tmp_path, GRD.replace(old, new)))


def test_factors_in_a_grd(tmp_path):
    factor = "ratnames=ID:cover\nrattypes=integer:character\nratvalues=1:2:3:" + ":".join(WORDS)
    header = GRD.replace("nbands=1", "nbands=3\nlayername=a:b:c\ncategorical=TRUE:FALSE:TRUE")
    env = xsdm.open_predictors(grd(tmp_path, header + factor, [1] * 18))
    assert [class_attributes(each) for each in env.values()] == [LABELLED, {}, {"categorical": 1}]


ASC = "ncols 3\nnrows 2\nxllcorner 10\nyllcorner 45\ncellsize 0.5\nNODATA_value -9999\n"
CENTRES = "NCOLS 3\r\nNROWS 2\r\nXLLCENTER 10,25\r\nYLLCENTER 45,25\r\nCELLSIZE 0,5\r\n"
GRASS = "north: 46\nsouth: 45\neast: 11.5\nwest: 10\nrows: 2\ncols: 3\n"


@pytest.mark.parametrize(
    "text",
    [
        ASC + "-9999 0 1\n2 -9999 4\n",
        ASC + "NA 0 1\n2 nan 4",
        ASC + "null 0 1 2\t-NaN\n\n4\n\x1a",
        ASC + "-1.#IND 0.0 1e0\n2 -inf +4\n",
        ASC + f"-{2**128 - 2**104} 0 1\n2 NA 4\n",
        ASC.replace("-9999", "NA") + "NA 0 1\n2 NA 4\n",
        ASC.replace("-9999", "-3.4e+38") + "-3.4e+38 0 1\n2 -3.4e+38 4\n",
        "\ufeff" + CENTRES + "NaN 0,0 1,0\r\n2,0 NaN 4,0\r\n",
        GRASS + "* 0 1\n2 * 4\n",
    ],
)
@pytest.mark.parametrize("name", ["a.asc", "a.ASC"])
def test_ascii_grids(tmp_path, text, name):
    (tmp_path / name).write_bytes(text.encode())
    (tmp_path / "a.prj").write_text("Projection GEOGRAPHIC\nDatum WGS84\nUnits DD\nParameters\n")
    layer = xsdm.open_predictors(tmp_path / name)["a"]
    assert_close(layer, [[NAN, 0, 1], [2, NAN, 4]])
    assert (layer.rio.bounds(), layer.rio.crs.is_geographic) == ((10, 45, 11.5, 46), True)


def test_an_ascii_grid_with_punctuation_in_its_path(tmp_path):
    path = save(tmp_path / "forêt 5%20 a+b&c=d.asc", driver="AAIGrid")
    (layer,) = xsdm.open_predictors(path).values()
    assert (layer.name, layer.rio.crs.is_geographic) == (path.stem, True)
    assert {each.suffix for each in reader_of(layer.data).sources} == {".asc", ".prj"}


def test_an_ascii_grid_under_another_suffix(tmp_path):
    (tmp_path / "a.txt").write_text(ASC + "1 NA 1\n2 3 4\n")
    assert_close(xsdm.open_predictors(tmp_path / "a.txt")["a"], [[1, NAN, 1], [2, 3, 4]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ASC + "0 1 2\n3 sea 5\n", "'sea' in row 2, column 2"),
        (ASC + "0 1,000 2.5\n3 4 5\n", "'1,000' in row 1, column 2"),
        (ASC + "0 1 2\n3 4", "2 × 3 values.*has 5.*truncated"),
        (ASC + "1 0 1 2\n2 3 4 5\n", "2 × 3 values.*has 8"),
        (ASC.replace("45", "45N") + "0 1 2\n3 4 5\n", "yllcorner as '45N'"),
        (ASC.replace("xllcorner 10\n", "") + "0 1 2\n3 4 5\n", "no xllcorner"),
    ],
)
def test_ascii_grids_that_are_refused(tmp_path, text, message):
    (tmp_path / "a.asc").write_text(text)
    with pytest.raises((ValueError, OSError), match=f"a.asc.*{message}"):
        xsdm.open_predictors(tmp_path).compute()


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_an_ascii_grid_equals_gdal_and_is_parsed_about_once(tmp_path, monkeypatch, dtype):
    values = np.random.default_rng(0).normal(0, 1e8, (900, 500)).astype(dtype)
    path = save(tmp_path / "a.asc", [values], driver="AAIGrid")
    layer = xsdm.open_predictors(path, chunks=150)["a"]
    lengths = []
    cat_file = LocalFileSystem.cat_file

    def counted(*args, **options):
        lengths.append(len(content := cat_file(*args, **options)))
        return content

    monkeypatch.setattr(LocalFileSystem, "cat_file", counted)
    with rasterio.open(path) as file:
        np.testing.assert_array_equal(layer, file.read(1))
    assert 0.99 < sum(lengths) / path.stat().st_size < 1.5


@pytest.mark.parametrize(
    ("name", "cut", "options"),
    [
        ("a.tif", "a.tif", {}),
        (
            "a.tif",
            "a.tif",
            {"compress": "deflate", "tiled": True, "blockxsize": 16, "blockysize": 16},
        ),
        ("a.tif", "a.tif", {"names": ["Tags that are added late go to the end"]}),
        ("a.bil", "a.bil", {"driver": "EHdr"}),
        ("a.bil", "a.bil", {"driver": "ENVI"}),
        ("a.grd", "a.gri", {"driver": "RRASTER"}),
    ],
)
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_truncated_file_is_named_wherever_it_was_cut(tmp_path, name, cut, options):
    values = np.random.default_rng(0).integers(1, 9, (32, 32), "u1")
    save(tmp_path / name, [values], nodata=1, **options)
    content = (tmp_path / cut).read_bytes()
    for length in range(len(content) - 6, 0, -53):
        (tmp_path / cut).write_bytes(content[:length])
        with pytest.raises(OSError, match=r"Cannot read .*a\.\w+: .*truncated") as caught:
            xsdm.open_predictors(tmp_path / name).compute()
        assert "previous exception" not in str(caught.value)


def test_refusals_name_the_flag_on_the_command_line(tmp_path):
    bare = save(tmp_path / "bare.asc", driver="AAIGrid", crs=None)
    small = save(tmp_path / "small.tif", [CLASSES[:, :2]])
    for flag, mistake in [
        ("--raster-crs", lambda: xsdm.open_predictors(bare).sdm.sample(points(10.1, 49.9))),
        ("--raster-crs", lambda: xsdm.open_predictors(small, crs=3035)),
        ("--like", lambda: xsdm.open_predictors([bare, small])),
        ("--categorical", lambda: xsdm.open_predictors(small, categorical="soil")),
    ]:
        with pytest.raises(ValueError, match="=") as caught:
            mistake()
        assert flag in command_line_text(caught.value)
        assert "=" not in command_line_text(caught.value)
    assert xsdm.open_predictors(small, like=bare, crs=4326)["small"].shape == (2, 3)


def test_the_gamba_grids_are_in_km(data):
    env = xsdm.open_predictors(data / "gamba")
    assert list(env) == ["soil_moisture", "sqrt_elevation", "sqrt_travel_time"]
    geod = pyproj.Geod(ellps="WGS84")
    from_utm = pyproj.Transformer.from_crs(32752, 4326, always_xy=True).transform
    west, south, east, north = np.multiply(env.rio.bounds(), 1000)
    corners = from_utm([west, east, east, west], [south, south, north, north])
    everywhere = env["soil_moisture"].fillna(0) >= 0
    area = geod.polygon_area_perimeter(*corners)[0] / 1e6
    assert everywhere.sdm.area() == pytest.approx(area, rel=1e-4)
    lon, lat = from_utm(*np.meshgrid(env["x"] * 1000, env["y"] * 1000))
    distances = geod.inv(lon, lat, lon * 0 + lon[24, 33], lat * 0 + lat[24, 33])[2]
    near = env.fillna(0).sdm.background_mask(points(lon[24, 33], lat[24, 33]), buffer_km=10)
    np.testing.assert_array_equal(near, distances <= 1e4)
