"""GBIF's records, and what any service may do to a request."""

import json

import geopandas as gpd
import pandas as pd
import pytest
import shapely
from loopback import occurrences, zipped

import xsdm
from xsdm.common.messages import command_line_text
from xsdm.providers import gbif

pytestmark = pytest.mark.usefixtures("services")

NAME = "Bradypus variegatus"
KEY = "0012150-260108223611665"


def cached(tmp_path):
    return [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_all_pages_arrive_with_their_credits_and_then_come_from_the_cache(services):
    services.page_size = 170  # Lower than asked for, in silence.
    records = gbif(NAME)
    assert list(records["gbifID"]) == [each["gbifID"] for each in services.records]
    assert list(records.geometry.x) == [each["decimalLongitude"] for each in services.records]
    assert set(records["species"]) == {NAME}
    assert "700 records of 3 data sets" in records.attrs["xsdm_citation"]
    assert "234 under CC BY-NC, 233 under CC BY, 233 under CC0" in records.attrs["xsdm_terms"]
    assert len({query["checklistKey"][0] for _, query in services.asked}) == 1
    services.stop()
    pd.testing.assert_frame_equal(gbif(NAME), records)
    with pytest.raises(ConnectionError, match="no answer.*XSDM_GBIF_URL"):
        gbif(NAME, refresh=True)
    assert len(gbif(NAME)) == 700


def test_refresh_searches_again(services):
    gbif(NAME)
    services.records = occurrences(5)
    assert len(gbif(NAME, refresh=True)) == 5


def test_a_synonym_is_followed():
    with pytest.warns(xsdm.SDMWarning, match="synonym of 'Bradypus variegatus'"):
        assert len(gbif("Bradypus griseus")) == 700


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Sloth", "no single species named 'Sloth'"),
        ("Bradypus", "only to the genus"),
        ("Bradypus novus", "only to the genus.*Did you mean 'Bradypus variegatus Schinz"),
        ("Bradypus variegatos", "spelled.*Did you mean 'Bradypus variegatus"),
    ],
)
def test_other_matches_are_refused_before_any_search(services, name, message):
    with pytest.raises(ValueError, match=message):
        gbif(name)
    assert len(services.asked) == 1


def test_filters_are_sent_as_gbif_wants_them(services):
    clockwise = shapely.box(-75, -5, -70, 5, ccw=False)
    gbif(NAME, country=["br", "CO"], years=(1990, None), region=clockwise)
    query = services.asked[-1][1]
    assert query["country"] == ["BR", "CO"]
    assert query["year"] == ["1990,*"]
    sent = shapely.from_wkt(query["geometry"][0])
    assert sent.equals(clockwise)
    assert sent.exterior.is_ccw
    with pytest.raises(ValueError, match="two-letter"):
        gbif(NAME, country="Brazil")


def test_a_detailed_polygon_is_sent_as_its_box_and_applied_here(services):
    disc = shapely.Point(-74, 1).buffer(4, quad_segs=200)
    records = gbif(NAME, region=gpd.GeoSeries([disc], crs=4326).to_crs(3857))
    assert len(services.asked[-1][1]["geometry"][0]) < 300
    table = pd.DataFrame(services.records)
    squared = (table["decimalLongitude"] + 74) ** 2 + (table["decimalLatitude"] - 1) ** 2
    assert list(records["gbifID"]) == list(table["gbifID"][squared < 16])


def test_too_many_are_refused_at_the_first_page(services):
    services.count = 100_001
    with pytest.raises(ValueError, match="100,001 records.*key to gbif") as caught:
        gbif(NAME)
    assert "key after --gbif" in command_line_text(caught.value)
    assert len(services.asked) == 2


def test_records_never_fall_short_in_silence(services, tmp_path):
    services.count = 900
    with pytest.raises(ConnectionError, match="stopped after 700 of 900"):
        gbif(NAME)
    assert not cached(tmp_path)
    services.count = None
    services.records[300] = services.records[299]
    with pytest.raises(ConnectionError, match="counts 700.*4 passes through them gave 699"):
        gbif(NAME)
    assert not cached(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        lambda records: records[::-1],
        lambda records: [*occurrences(705)[700:], *records],
        lambda records: records[5:],
        lambda records: records[:200],
        lambda records: [*occurrences(705)[700:], *records[9:]],
        lambda records: [*occurrences(705)[700:703], *records[2:], *occurrences(705)[703:]],
    ],
    ids=["reordered", "added", "withdrawn", "most withdrawn", "both, fewer", "both, more"],
)
def test_records_that_change_between_pages_all_arrive(services, change):
    services.changes = [list, change]
    found = sorted(gbif(NAME)["gbifID"])
    assert found == sorted(each["gbifID"] for each in services.records)


def test_a_count_that_keeps_falling_is_refused(services, tmp_path):
    services.changes = [lambda records: records[1:]] * 20
    with pytest.raises(ConnectionError, match="kept changing"):
        gbif(NAME)
    assert not cached(tmp_path)


def test_an_empty_result_is_refused_and_not_kept(services, tmp_path):
    services.records = []
    with pytest.raises(ValueError, match="no presence of.*Widen"):
        gbif(NAME, country="DE")
    assert not cached(tmp_path)


def test_any_field_may_be_missing(services):
    services.records = [{}, {}, {"decimalLongitude": 3, "decimalLatitude": 4}, {"key": 2**40}]
    records = gbif(NAME)
    assert list(records.geometry.isna()) == [True, True, False, True]
    assert records["gbifID"][3] == str(2**40)
    assert "4 under no stated licence" in records.attrs["xsdm_terms"]


def test_retry_after_is_honoured(services, waits):
    services.faults = [None, None, 429]
    assert len(gbif(NAME)) == 700
    assert waits == [31]


@pytest.mark.parametrize("fault", [500, 503, "hang up", "cut"])
def test_passing_faults_are_retried(services, fault):
    services.faults = [fault, None, None, fault, fault]
    assert len(gbif(NAME)) == 700


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (429, "HTTP 429"),
        (502, "HTTP 502"),
        ("hang up", "no answer"),
        ("cut", "broke off"),
        ("page", "web page came instead"),
        (400, "refused the request: Invalid range"),
    ],
)
def test_lasting_faults_are_named_and_leave_nothing(services, tmp_path, fault, message):
    services.faults = [None, None, *[fault] * 30]
    with pytest.raises((ConnectionError, ValueError), match=message):
        gbif(NAME)
    assert not cached(tmp_path)


def test_a_download_is_read_by_its_key_and_cited_by_its_doi(services):
    table = "gbifID\tspecies\tdecimalLatitude\tdecimalLongitude\tlicense\n"
    table += f"1\t{NAME}\t4.5\t-70.5\tCC_BY_NC_4_0\n2\t{NAME}\t3.5\t-71.5\tCC0_1_0\n"
    address = f"/gbif/v1/occurrence/download/{KEY}"
    services.files[address] = b'{"status": "RUNNING"}'
    with pytest.raises(ValueError, match="RUNNING. Try again"):
        gbif(KEY)
    about = {"status": "SUCCEEDED", "doi": "10.15468/dl.made-up", "created": "2026-01-09T10:00"}
    services.files[address] = json.dumps(about).encode()
    services.files[f"/gbif/v1/occurrence/download/request/{KEY}.zip"] = zipped({"a.csv": table})
    gbif(KEY)
    services.stop()
    records = gbif(KEY)
    assert list(records.geometry.y) == [4.5, 3.5]
    assert records.attrs["xsdm_citation"].endswith("https://doi.org/10.15468/dl.made-up")
    assert "1 under CC BY-NC, 1 under CC0" in records.attrs["xsdm_terms"]


def test_clean_reads_the_flags_of_gbif(env):
    records = env.sdm.sample_background(6, random_state=0)[["geometry"]].assign(
        issue=["COORDINATE_ROUNDED;COUNTRY_COORDINATE_MISMATCH", "COUNTRY_MISMATCH", *[None] * 4],
        hasGeospatialIssues=["false", "false", "true", None, None, None],
        distanceFromCentroidInMeters=[None, None, None, 0, 1999, 4000],
    )
    kept, dropped = env.sdm.clean(records)
    assert list(kept.index) == [1, 5]
    assert list(dropped["reason"]) == ["geospatial issue"] * 2 + ["country centroid"] * 2
    assert len(env.sdm.clean(records, gbif_flags=False)[0]) == 6
