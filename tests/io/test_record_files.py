"""Files as R, GIS programs and the providers write them."""

import csv
import io
import json
import zipfile

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import assert_close, coordinates, raster
from hypothesis import given, settings
from hypothesis import strategies as st

import xsdm
from xsdm.common.messages import command_line_text
from xsdm.io import cell_values, text_blocks

XY = [[10.2, 46.2], [10.3, 46.3]]


@pytest.mark.parametrize(
    "text",
    [
        '"lon"\t"lat"\t"note"\n"2"\t10.2\t46.2\t\n"3"\t10.3\t46.3\t\n',
        '"lon" "lat"\n"2" 10.2 46.2\n"2.1" 10.3 46.3\n',
        '"lat";"lon"\n"site a";46,2;10,2\n"site b";46,3;10,3\n',
        '"bio1","lon","lat","note"\n"7",1.5,10.2,46.2,\n"4",2.5,10.3,46.3,\n',
        "lon\tlat\n1\t10.2\t46.2\n2\t10.3\t46.3\n",
        "lon lat\n5 10.2 46.2\n5.1 10.3 46.3\n",
        "lon,lat,note\n8,10.2,46.2,\n3,10.3,46.3,\n",
        "species\tlon\tlat\tnote\nA1\tBufo\t10.2\t46.2\t\nA2\tBufo\t10.3\t46.3\t\n",
        # No row names: these rows end in a separator.
        "id,lon,lat\n1,10.2,46.2,\n2,10.3,46.3,\n",
        "id,lon,lat,height\n1,10.2,46.2,3.5,\n2,10.3,46.3,4.5,\n",
        '"count","lon","lat","note"\n"1",10.2,46.2,"a",\n"2",10.3,46.3,"b",\n',
        "lon,lat,height\n10.2,46.2,3.5,\n10.3,46.3,4.5,\n",
    ],
)
def test_rows_with_a_field_more_than_the_header(read, text):
    assert_close(coordinates(read(text)), XY)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rain,lon,lat,height\n1,10.2,46.2,3.5,\n2,10.3,46.3,4.5,\n", "row names or.*separator"),
        ("id,x,y,note\n1,7,500000,4980000,\n2,8,500100,4980100,\n", "row names or.*separator"),
        ("north_lat,south_lat,west_lon,east_lon\n4,3,1,2\n", "no pair"),
        ("lon,lat\n10,5,46\n11,5,47\n", "Row 2 has more fields"),
        ("lon\tlat\n10.2\t46.2\t300\n10.3\t46.3\t310\n", "Row 2 has more fields"),
        ("Lat (S),lon\n10,1\n-11,2\n", "both positive and negative"),
        ("Latitud,Longitud (O)\n10,1\n", "west in some languages"),
        ("lat_deg,lat_min,lon_deg,lon_min\n10,30,20,30\n", "no pair"),
        ("Lat (deg),Lat (min),Lon (deg),Lon (min)\n10,30,20,30\n", "no pair"),
    ],
)
def test_what_could_be_read_in_two_ways_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("x", "y", "given", "expected"),
    [
        ("Longitude (W)", "Latitude (S)", (65.5, 10.5), (-65.5, -10.5)),
        ("Longitude (W)", "Latitude (S)", (-65.5, -10.5), (-65.5, -10.5)),
        ("Long [°W]", "Lat [°N]", (65.5, 10.5), (-65.5, 10.5)),
        ("lon_E", "lat_S", (65.5, 10.5), (65.5, -10.5)),
        ("LongW", "LatS", (65.5, 10.5), (-65.5, -10.5)),
        ("West longitude", "latitude (degrees_south)", (200.5, 10.5), (159.5, -10.5)),
        ("Longitude..W.", "Latitude..S.", (65.5, 10.5), (-65.5, -10.5)),
        ("Longitude (E/W)", "Latitude (S is negative)", (65.5, 10.5), (65.5, 10.5)),
        ("x_wgs84", "y_wgs84", (65.5, -10.5), (65.5, -10.5)),
        ("LON_WGS_84", "LatWGS84", (65.5, -10.5), (65.5, -10.5)),
    ],
)
def test_headings_in_files_and_in_plain_tables(read, x, y, given, expected):
    table = pd.DataFrame([given], columns=[x, y])
    records = read(table.to_csv(index=False))
    world = raster({"a": np.ones((18, 36))}, west=-180, north=90, step=10)
    for each in table, records, pd.DataFrame(records.drop(columns="geometry")):
        assert_close(coordinates(world.sdm.thin(each)), [expected])


def test_plain_names_win_over_qualified_ones(read):
    assert_close(coordinates(read("dLon,dLat,x,y\n0.1,0.1,10.2,46.2\n")), XY[:1])


def test_a_cells_own_hemisphere_wins_over_the_heading(read):
    records = read("lon,Lat (S)\n1,10°30'\n1,2 N\n1,3°S\n1,4d30m0s\n")
    assert records.geometry.y.tolist() == [-10.5, 2, -3, -4.5]


def archive(files, fields, attributes='ignoreHeaderLines="1"', row_type="Occurrence", folder=""):
    locations = "".join(f"<location>{name}</location>" for name in files)
    meta = (
        f'<archive xmlns="http://rs.tdwg.org/dwc/text/"><core {attributes} '
        f'rowType="http://rs.tdwg.org/dwc/terms/{row_type}"><files>{locations}</files>'
        f"{fields}</core></archive>"
    )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as packed:
        packed.writestr(folder + "meta.xml", meta)
        for name, content in files.items():
            if content is not None:
                packed.writestr(folder + name.removeprefix("./"), content)
    return buffer.getvalue()


def field(term, index=None, default=None):
    stated = {"index": index, "default": default}
    attributes = " ".join(f'{key}="{value}"' for key, value in stated.items() if value is not None)
    return f'<field term="http://rs.tdwg.org/dwc/terms/{term}" {attributes}/>'


FIELDS = field("locality", 0) + field("decimalLongitude", 1) + field("decimalLatitude", 2)
ROWS = "Ötz,10.2,46.2\nb,10.3,46.3\n"
TABLE = "where,B,A\n" + ROWS
ARCHIVES = {
    "own headings": archive({"a.txt": TABLE}, FIELDS),
    "misleading headings": archive(
        {"a.txt": "a,decimalLatitude,decimalLongitude\n" + ROWS}, FIELDS
    ),
    "two files": archive({"a.txt": "h,h,h\nÖtz,10.2,46.2", "b.txt": "h,h,h\nb,10.3,46.3"}, FIELDS),
    "dot": archive({"./a.txt": TABLE}, FIELDS),
    "folders": archive({"data/a.txt": TABLE}, FIELDS, folder="download/"),
    "simple": archive({"a.txt": TABLE}, FIELDS, row_type="SimpleDarwinRecord"),
    "unmapped": archive({"a.txt": ROWS.replace("\n", ",x,y\n")}, FIELDS, ""),
    "preamble": archive({"a.txt": 'lon,"lat\n\n' + TABLE}, FIELDS, 'ignoreHeaderLines="3"'),
    "id": archive({"a.txt": TABLE}, '<id index="0"/>' + field("locationID", 0) + FIELDS),
    "encoding": archive({"a.txt": ROWS.encode("mac-roman")}, FIELDS, 'encoding="macintosh"'),
    "utf-16": archive({"a.txt": ROWS.encode("utf-16-be")}, FIELDS, 'encoding="UTF-16BE"'),
    "no quotes": archive({"a.txt": ROWS.replace("b", '"b')}, FIELDS, 'fieldsEnclosedBy=""'),
    "other quotes": archive(
        {"a.txt": "'Ötz'$10.2$46.2\r\n'b$\nc'$10.3$46.3\r\n"},
        FIELDS,
        'fieldsEnclosedBy="\'" fieldsTerminatedBy="$" linesTerminatedBy="\\r\\n"',
    ),
}


@pytest.mark.parametrize("form", ARCHIVES)
def test_archives_are_read_as_their_meta_xml_says(read, form):
    records = read(ARCHIVES[form], "a.zip")
    assert_close(coordinates(records), XY)
    assert records["locality"][0] == "Ötz"


@pytest.mark.parametrize("target", ["a.zip", "unpacked", "unpacked/meta.xml", "unpacked/a.txt"])
def test_defaults_fill_gaps_and_make_columns(tmp_path, target):
    fields = FIELDS + field("occurrenceStatus", 3, "absent") + field("year", default=2001)
    rows = "a,b,c,d,own\na,10.2,46.2,present,007\nb,1,2,,008\nc,10.3,46.3,present,009\n"
    (tmp_path / "a.zip").write_bytes(archive({"a.txt": rows}, fields))
    with zipfile.ZipFile(tmp_path / "a.zip") as packed:
        packed.extractall(tmp_path / "unpacked")
    records = xsdm.read_occurrences(tmp_path / target)
    assert_close(coordinates(records), XY)
    assert records["year"].tolist() == [2001, 2001]
    assert records["own"].tolist() == ["007", "009"]
    assert records.attrs["marked_absent"] == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (archive({"a.txt": TABLE, "b.txt": None}, FIELDS), "'b.txt', which is not there"),
        (archive({"../a.txt": None}, FIELDS), "outside the archive"),
        (archive({"a.txt": TABLE}, FIELDS, row_type="Event"), "not occurrences"),
        (archive({"a.txt": ROWS}, FIELDS, 'fieldsTerminatedBy=";"'), "3 columns, but there are 1"),
        (archive({"a.txt": ROWS}, FIELDS, 'linesTerminatedBy="|"'), "ordinary line ends"),
        (archive({"a.txt": ROWS.encode("cp1252")}, FIELDS, 'encoding="UTF-8"'), "not utf-8"),
        (archive({"a.txt": TABLE + "c,1,2,3\n"}, FIELDS), "In a.txt: Row 4 has more fields"),
        (archive({"a.txt": TABLE}, "<field"), "meta.xml is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_archives_that_contradict_themselves(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content, "a.zip")


def test_no_feature_disappears(read, tmp_path):
    point = {"type": "Point", "coordinates": XY[0]}
    features = [{"type": kind, "geometry": point} for kind in ("Feature", "Featur", "Feature")]
    with pytest.raises(ValueError, match="Only 2 of its 3 features.*feature '2'"):
        read(json.dumps({"type": "FeatureCollection", "features": features}), "a.geojson")
    shapes = [shapely.MultiPoint(XY), shapely.MultiPoint(), None]
    gpd.GeoSeries(shapes, crs=4326).to_file(tmp_path / "a.gpkg")
    records = xsdm.read_occurrences(tmp_path / "a.gpkg")
    assert records.geometry.isna().tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("text", "options", "python", "flag"),
    [
        ("x,y\n500000,4982950\n", {}, "crs=", "--crs EPSG"),
        ("lon,lat\n15,45\n", {"crs": 32633}, "crs=", "--crs"),
        ("lon,lat\n45,120\n", {}, "x=", "--x and --y"),
        ("a,b\n1,2\n", {}, "x=", "--x and --y"),
    ],
)
def test_remedies_in_the_words_of_each_interface(read, text, options, python, flag):
    with pytest.raises(ValueError, match=python) as caught:
        read(text, **options)
    message = command_line_text(caught.value)
    assert message.startswith("Cannot read records.csv.")
    assert flag in message
    assert python not in message


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 1000)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_the_last_row_has_a_say_in_each_columns_type(read, encoding):
    rows = [f"1.5,2.5,{k},7,{k},8,a,TRUE\n" for k in range(3000)]
    header = "lon,lat,voucher,box,long_id,count,place,flag\n"
    last = "1.5,2.5,007,08,12345678901234567,NA,Río,false\n"
    records = read("".join([header, *rows, header, last]).encode(encoding))
    ends = records.iloc[[0, -1], 2:].to_dict("list")
    assert len(records) == 3001
    assert ends["voucher"] == ["0", "007"]
    assert ends["box"] == ["7", "08"]
    assert ends["long_id"] == ["0", "12345678901234567"]
    assert_close(ends["count"], [8, np.nan])
    assert ends["place"] == ["a", "Río"]
    assert ends["flag"] == [True, False]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("last", "message"),
    [
        (b"a,1,2,3\n", "Row 2002 has more"),
        (b'"a,1,2\n' + b"b,1,2\n" * 900, "Row 2002 opens a quote"),
        (b"a,1,x\n", "Row 2002, column 'lat'"),
        ("é,1,2\n".encode("cp1252"), "one encoding"),
    ],
    ids=range(4),
)
def test_faults_far_into_a_file(read, last, message):
    with pytest.raises(ValueError, match=message):
        read(b"note,lon,lat\n" + '"ü\nb",1.5,2.5\n'.encode() * 2000 + last)


def test_repeated_text_is_categorical_only_in_huge_tables(read, monkeypatch):
    text = "lon,lat,species,count\n" + "1.5,2.5,Bufo bufo,1\n1.5,2.5,,2\n" * 50
    plain = read(text)
    monkeypatch.setattr(cell_values, "CATEGORIES_BEYOND_ROWS", 99)
    compact = read(text)
    assert plain["species"].dtype != "category"
    assert compact["species"].dtype == "category"
    assert compact["species"].dropna().to_dict() == plain["species"].dropna().to_dict()
    assert compact["count"].dtype == np.int64


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    notes=st.lists(st.text('aé ,;\t"\n', max_size=6), min_size=1, max_size=20),
    separator=st.sampled_from(",;\t"),
    block_bytes=st.integers(1, 40).map(lambda half: 2 * half),
)
def test_any_text_that_the_csv_module_writes(tmp_path_factory, notes, separator, block_bytes):
    notes = [f"<{note}>" for note in notes]
    path = tmp_path_factory.getbasetemp() / "notes.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = [[note, k + 0.5, 1.5] for k, note in enumerate(notes)]
        csv.writer(file, delimiter=separator).writerows([["note", "lon", "lat"], *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_blocks, "BLOCK_BYTES", block_bytes)
        records = xsdm.read_occurrences(path)
    assert records["note"].tolist() == notes
    assert_close(records.geometry.x, np.arange(len(notes)) + 0.5)
