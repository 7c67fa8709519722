"""What the columns of a record say: its species, and whether it was there."""

import numpy as np
import pandas as pd
import pytest

from xsdm.io.columns import is_provider_field
from xsdm.io.status import marked_absent
from xsdm.io.taxa import species_names

SPELLINGS = {
    "Bufo bufo": [
        *("bufo_bufo", "BUFO BUFO", "Bufo Bufo", "Bufo.bufo", " Bufo\xa0bufo (Linnaeus, 1758)"),
        *("Bufo bufo bufo", "Bufo bufo subsp. gredosicola Müller & Hellmich", "Bufo bufo(L.)"),
    ],
    "Acartia clausi": ["Acartia (Acartiura) clausi Giesbrecht, 1889"],
    "Acartia longiremis": ["Acartia (Acartiura) longiremis"],
    "Quercus × rosacea": ["Quercus ×rosacea Bechst.", "Quercus x rosacea", "Quercus rosacea"],
    "Quercus × turneri": ["Quercus X turneri"],
    "Quercus robur": ["Quercus robur L."],
    "Quercus robur × petraea": [
        "Quercus robur L. × Q. petraea (Matt.) Liebl.",
        "Quercus robur x Quercus petraea",
    ],
    "Cuprocyparis leylandii": ["× Cuprocyparis leylandii", "x Cuprocyparis leylandii"],
    "Bufo cf. bufo": ["Bufo cf bufo"],
    "Bufo cf. spinosus": ["Bufo cf. spinosus Daudin"],
    "Carex sp.": ["Carex spp.", "Carex sp"],
    "Carex sp. 1": ["Carex_sp_1"],
    "Carex sp. 2": ["Carex sp 2"],
    "Isoëtes lacustris": ["Isoëtes lacustris", "Isoe\u0308tes lacustris"],
    "Carex": ["Carex L."],
    "Great spotted cuckoo": ["Great Spotted Cuckoo"],
    "Great spotted woodpecker": ["Great Spotted Woodpecker"],
    "Virtual species 2": ["virtual_species_2"],
}


def test_spellings_of_a_species_agree_and_species_differ():
    given = [spelling for spellings in SPELLINGS.values() for spelling in spellings]
    expected = [name for name, spellings in SPELLINGS.items() for _ in spellings]
    assert species_names(pd.DataFrame({"species": given})).tolist() == expected


@pytest.mark.parametrize("column", ["species_name", "SCIENTIFIC NAME", "Taxon", "sp", "spid"])
def test_the_usual_species_columns(column):
    names = species_names(pd.DataFrame({column: ["Bufo bufo", None, "Rana arvalis"]}, [5, 5, 2]))
    assert names.name == column
    assert names.dropna().to_dict() == {5: "Bufo bufo", 2: "Rana arvalis"}


def test_names_spread_over_several_columns():
    split = pd.DataFrame({"genus": ["Picea", "Abies"], "species": ["alba", "alba"]}, [0, 0])
    assert species_names(split).tolist() == ["Picea alba", "Abies alba"]
    gbif = pd.DataFrame(
        {"species": ["Bufo bufo", None], "scientificName": ["Rana bufo L.", "Rana Linnaeus, 1758"]},
        [0, 0],
    )
    assert species_names(gbif).tolist() == ["Bufo bufo", "Rana"]


@pytest.mark.parametrize("table", [{"lon": [1, 2]}, {"sp": [0, 1]}, {"species": [np.nan, "NA"]}])
def test_tables_that_name_no_species(table):
    assert species_names(pd.DataFrame(table)).isna().tolist() == [True, True]


def test_providers_flags_are_known_and_responses_are_not():
    flags = ["hasCoordinate", "captive_cultivated", "ALL SPECIES REPORTED", "APPROVED", "marine"]
    assert all(map(is_provider_field, [*flags, "coordinates_obscured", "dwc:individualCount"]))
    assert not any(map(is_provider_field, ["pr_ab", "pb", "sp", "Response", "class", "species", 0]))


@pytest.mark.parametrize(
    "table",
    [
        {"species_observed": [True, False, True]},
        {"OBSERVATION COUNT": ["X", "0", "12"]},
        {"absence": ["false", "TRUE", None]},
        {"absence": [0.0, 1.0, np.nan]},
        {"presence": ["1.00", "0.00", "N/A"]},
        {"occurrenceStatus": ["present", "http://rs.gbif.org/occurrence_status/absent", None]},
        {"presence": [1, 0, 1], "count": [0, 0, 3]},
    ],
    ids=str,
)
def test_each_providers_mark_of_absence(table):
    assert marked_absent(pd.DataFrame(table)).tolist() == [False, True, False]


def test_a_measurement_that_shares_a_name_marks_nothing():
    assert not marked_absent(pd.DataFrame({"pa": range(9)})).any()
    assert marked_absent(pd.DataFrame({"presence": range(9)})).sum() == 1
