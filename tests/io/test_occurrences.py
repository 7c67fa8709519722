import gzip
import io
import zipfile

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import assert_close, coordinates, points

import xsdm
from xsdm.io import archives

XY = [[-65.4, -10.5], [-64.125, 3.75], [17.08, -22.56]]
PLACES = ["Río Madera", "São João", "Windhoek"]
CLEAN = pd.DataFrame(
    {
        "place": PLACES,
        "country": ["BO", "BR", "NA"],
        "lon": np.array(XY)[:, 0],
        "lat": np.array(XY)[:, 1],
        "height": [1.5, np.nan, 3],
    }
)
CSV = CLEAN.to_csv(index=False)


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def assert_as_clean(records):
    assert records.crs.equals("EPSG:4326", ignore_axis_order=True)
    assert_close(coordinates(records), XY)
    assert (records["place"].tolist(), records["country"].tolist()) == (PLACES, ["BO", "BR", "NA"])
    assert_close(records["height"], CLEAN["height"])


SAVED_AS = {
    "clean": CSV,
    **{f"separator {s!r}": CLEAN.to_csv(index=False, sep=s) for s in ";\t| "},
    "decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    **{encoding: CSV.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")},
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "title rows": 'Longitude, latitude of "sloths,,,\nsep=,\n\n' + CSV,
    "blank rows": CSV.replace("\n", "\n,,,,\n\n"),
    "padded": CSV.replace(",", " , "),
    "trailing separators": CSV.replace("\n", ",,\n"),
    "repeated header": CSV + CSV.splitlines()[0],
    "upper case": CSV.replace("lon,lat", "LONGITUDE,Latitude (°N)"),
    "darwin core": CSV.replace("lon,lat", "decimalLongitude,decimalLatitude"),
    "x and y": CSV.replace("lon,lat", "X,Y"),
    "all quoted tabs": CLEAN.to_csv(index=False, sep="\t", quoting=1),
    "r row names": CLEAN.set_axis(["1", "2", "3"]).to_csv(
        sep=" ", quoting=2, index_label=False, na_rep="NA"
    ),
    "minus sign": CLEAN.to_csv(index=False, sep="\t").replace("-", "−"),
    "no-break spaces": CSV.replace(" ", "\xa0"),
    "a row of means": CSV + "Mean,,-37.5,-9.8,2.25\n",
    "dms": CLEAN.assign(
        lon=["65°24'W", "W 64 07 30", "17d4m48s E"], lat=["10°30′00″S", "3° 45,0' n", "-22:33:36"]
    ).to_csv(index=False),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_text_as_people_save_it(read, form):
    assert_as_clean(read(SAVED_AS[form]))


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "shp", "parquet", "xlsx", "shp.zip"])
def test_other_formats(tmp_path, suffix):
    path, frame = (
        tmp_path / f"records.{suffix}",
        points(*np.transpose(XY), **CLEAN.drop(columns=["lon", "lat"])),
    )
    if suffix == "xlsx":
        with pd.ExcelWriter(path) as book:
            pd.DataFrame({"About": ["Sloths"]}).to_excel(book, sheet_name="Notes")
            CLEAN.to_excel(book, sheet_name="Records", startrow=2, startcol=1, index=False)
    else:
        (frame.to_parquet if suffix == "parquet" else frame.to_file)(path)
    assert_as_clean(xsdm.read_occurrences(path))


GBIF = "gbifID\tlocality\tdecimalLatitude\tdecimalLongitude\toccurrenceStatus\n" + "".join(
    f'{k}\t{chr(34) if k % 50 == 7 else ""}near the 5" pipe\t{k / 10}\t-{k / 10}\t'
    f"{'ABSENT' if k == 3 else 'PRESENT'}\n"
    for k in range(300)
)
META = """<archive xmlns="http://rs.tdwg.org/dwc/text/">
<core fieldsTerminatedBy="\\t" ignoreHeaderLines="{}"
rowType="http://rs.tdwg.org/dwc/terms/Occurrence">
<files><location>occ.txt</location></files><id index="0"/>
<field index="1" term="dwc/locality"/><field index="2" term="dwc/decimalLatitude"/>
<field index="3" term="dwc/decimalLongitude"/><field index="4" term="dwc/occurrenceStatus"/>
</core></archive>"""


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("0001.csv", GBIF),
        ("0001.csv.gz", gzip.compress(GBIF.encode(), mtime=0)),
        (
            "simple.zip",
            zipped({"0001.csv": GBIF, "readme.txt": "Hello", "__MACOSX/._0001.csv": ""}),
        ),
        ("dwca.zip", zipped({"meta.xml": META.format(1), "occ.txt": GBIF, "verbatim.txt": CSV})),
        ("headless.zip", zipped({"meta.xml": META.format(0), "occ.txt": GBIF.partition("\n")[2]})),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_gbif_downloads_lose_no_row_and_gain_no_absence(read, name, content):
    with pytest.warns(xsdm.SDMWarning, match="1 records .* marked absent"):
        records = read(content, name)
    assert_close(records.geometry.y, np.delete(np.arange(300), 3) / 10)
    assert len(read(content, name, keep_absent=True)) == 300


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("presence", "1 0 1"),
        ("Presence", "1,0 0,0 1,0"),
        ("PA", "P A P"),
        ("individualCount", "2 0 NA"),
        ("status", "rare Absent common"),
        ("detected", "TRUE FALSE TRUE"),
    ],
)
def test_absences_by_any_usual_mark(read, column, values):
    assert (
        read(CLEAN.assign(**{column: values.split()}).to_csv(index=False))["place"].tolist()
        == PLACES[::2]
    )


def test_swd_identifiers_and_missing_coordinates(read):
    records = read("species,dd long,dd lat,bio1,voucher\na,1.5,2.5,-9999,007\na,,2,20,010\n")
    assert_close(records["bio1"], [np.nan, 20])
    assert records["voucher"].tolist() == ["007", "010"]
    assert records.geometry.isna().tolist() == [False, True]


def test_thousands_separators_only_where_they_are_certain(read):
    records = read("lon;lat;rain;depth\n1,5;2,5;1.200,5;1 250\n1,5;2,5;1.700;35\n")
    assert records["rain"].tolist() == [1200.5, 1700]
    assert records["depth"].tolist() == ["1 250", "35"]


def test_projected_coordinates_with_their_crs(read):
    records = read("lon,lat,Easting,Northing\n15,45,500000,4982950.4\n", crs=32633)
    assert_close(coordinates(records.to_crs(4326)), [[15, 45]], 1e-7)
    assert_close(coordinates(read("a;b\n1,5;2\n", x="A", y="b")), [[1.5, 2]])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("x,y\n500000,4982950\n", {}, "not degrees.*crs="),
        ("lon,lat\n15,45\n", {"crs": 32633}, "hold degrees"),
        ("lon,lat\n45,120\n", {}, "swapped"),
        ("lon,lat\n10 N,20 E\n", {}, "Row 2.*swapped"),
        ("lon,lat\n1,2\n\n3,abc\n", {}, "Row 4, column 'lat': 'abc'"),
        ("lon,lat\n1,2\n-65,4,-10,3\n", {}, "Row 3 has more fields"),
        ("lon,lat\n-65,4,-10\n", {}, "Row 2 has more fields"),
        ('n,lon,lat\n"a,1.5,2.5\nb,1.5,2.5\nc",1.5,2.5\n', {}, "Row 2 opens a quote"),
        ('n,lon,lat\na,1,2\n"b,1,2\n', {}, "Row 3 opens a quote"),
        ("x;y\n500,000;4,982,950\n", {"crs": 32633}, "decimals or thousands"),
        ("lon,lat,lat\n1,2,3\n", {}, "two columns named 'lat'"),
        ("a,b\n1,2\n", {"x": "a", "y": "A"}, "cannot hold both"),
        ("a,b\n1,2\n", {}, "no pair of coordinate columns.*x="),
        ("", {}, "no pair of coordinate columns"),
    ],
)
def test_ambiguous_files_get_a_message(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


def test_several_layers_or_polygons_are_refused(tmp_path):
    for layer in "old", "new":
        points(1, 2).to_file(tmp_path / "two.gpkg", layer=layer)
    gpd.GeoSeries([shapely.box(0, 0, 1, 1)], crs=4326).to_file(tmp_path / "range.gpkg")
    with pytest.raises(ValueError, match="'old', 'new'.*layer="):
        xsdm.read_occurrences(tmp_path / "two.gpkg")
    assert len(xsdm.read_occurrences(tmp_path / "two.gpkg", layer="new")) == 1
    with pytest.raises(ValueError, match="range_points"):
        xsdm.read_occurrences(tmp_path / "range.gpkg")


def test_archives_past_the_limit_are_refused(read, monkeypatch):
    blank = b"\n" * (101 * 2**20)
    for name, content in ("a.zip", zipped({"a.csv": blank})), ("a.csv.gz", gzip.compress(blank)):
        with pytest.raises(ValueError, match="expands past the limit"):
            read(content, name)
    monkeypatch.setattr(archives, "MAX_EXPANDED_BYTES", 10)
    with pytest.raises(ValueError, match="expands past the limit"):
        read(zipped({"a.csv": CSV}), "b.zip")
    with pytest.raises(ValueError, match=r"Cannot read c\.zip"):
        read(zipped({"a.csv": CSV})[:60], "c.zip")


def test_acaule(data):
    records = xsdm.read_occurrences(data / "bradypus" / "acaule.csv")
    expected = pd.read_csv(data / "bradypus" / "acaule.csv", encoding="latin1")
    assert_close(coordinates(records), expected[["lon", "lat"]])
    assert (
        records["locality"].str.contains("[áéíóñ]").sum()
        == expected["locality"].str.contains("[áéíóñ]").sum()
        > 0
    )
