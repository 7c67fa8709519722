"""``clean`` on the columns of each provider."""

import numpy as np
import pandas as pd
import pytest
from helpers import raster

ENV = raster({"a": np.ones((10, 10))})


def reasons(columns, *, one_site=False, **options):
    """Each record's reason, or "" if it was kept."""
    table = pd.DataFrame(columns)
    table["lon"] = 10.55 if one_site else 10.05 + np.arange(len(table)) / 100
    table["lat"] = 49.55
    _, dropped = ENV.sdm.clean(table, **options)
    return dropped["reason"].reindex(table.index, fill_value="").tolist()


@pytest.mark.parametrize(
    ("column", "values", "reason"),
    [
        ("basisOfRecord", ["PRESERVED_SPECIMEN", "FOSSIL_SPECIMEN"], "fossil"),
        ("dwc:basisOfRecord", [None, "LivingSpecimen"], "living collection"),
        ("establishmentMeans", ["introduced", "MANAGED"], "captive or cultivated"),
        ("degreeOfEstablishment", ["invasive", "cultivated"], "captive or cultivated"),
        ("captive_cultivated", [False, True], "captive or cultivated"),
        ("captive", ["wild", "captive"], "captive or cultivated"),
    ],
)
def test_records_that_are_not_wild(column, values, reason):
    assert reasons({column: values}) == ["", reason]
    assert reasons({column: values}, wild_only=False) == ["", ""]


DATES = {
    "": [
        *("2001-11-01/2002-02-01", "2007-11-13/15", "2005-06-01T1230+1000", "31/12/2010"),
        *("2005-06-01 12:30:00 +1100", "20050601", "12062005", "1 June 2005", "2005.1234"),
    ],
    "outside the years": ["1999-12-31", "1998/2003", "2009-01-01/2012-01-01", "2011"],
    "unknown year": [None, "06/01/05", "spring"],
}


@pytest.mark.parametrize("column", ["eventDate", "OBSERVATION DATE", "observed_on", "date_year"])
def test_dates_and_ranges_of_dates(column):
    dates = [date for group in DATES.values() for date in group]
    expected = [reason for reason, group in DATES.items() for _ in group]
    assert reasons({column: dates}, years=(2000, 2010)) == expected


def test_the_date_stands_in_where_gbif_gives_no_year():
    table = {"year": [np.nan, 2005, 2009], "eventDate": ["2001/2002", None, "2009/2015"]}
    assert reasons(table, years=(2000, 2010)) == ["", "", "outside the years"]


def test_any_column_can_be_named():
    table = {"seen": pd.to_datetime(["2005-01-01", "1980-01-01", "2005-01-01"]), "gps": [5, 5, 900]}
    with pytest.raises(ValueError, match="date_column="):
        reasons(table, years=(2000, None))
    with pytest.raises(ValueError, match="uncertainty_column="):
        reasons(table, max_uncertainty_m=100)
    with pytest.raises(ValueError, match="Did you mean 'seen'"):
        reasons(table, date_column="Seen")
    assert reasons(
        table,
        years=(2000, None),
        date_column="seen",
        max_uncertainty_m=99,
        uncertainty_column="gps",
    ) == ["", "outside the years", "coordinate uncertainty"]


@pytest.mark.parametrize(
    "table",
    [
        {"positional_accuracy": [8, 8], "public_positional_accuracy": [np.nan, 28_000]},
        {"positional_accuracy": [8, 8], "coordinates_obscured": [False, True]},
    ],
)
def test_obscured_records_are_as_uncertain_as_their_public_place(table):
    assert reasons(table, max_uncertainty_m=1000) == ["", "coordinate uncertainty"]


def test_uncertainty_in_another_unit_is_refused():
    with pytest.raises(ValueError, match="must hold metres"):
        reasons({"Uncertainty (km)": [5]}, max_uncertainty_m=1000)


@pytest.mark.parametrize(
    "table",
    [
        {"year": [2001, 2002, 2003, 2001]},
        {"year": [2001] * 4, "month": [1, 2, np.nan, 1]},
        {"eventDate": ["2001-05-01", "2001-05-02", None, "2001-05-01T08:30:00Z"]},
        {"time_bp": [-14000, -13000, -12000, -14000]},
    ],
    ids=str,
)
def test_a_site_on_another_day_is_no_duplicate(table):
    assert reasons(table, one_site=True) == ["", "", "", "duplicate"]
