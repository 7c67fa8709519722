"""``gbif``: a species' records from GBIF's search, or those of a download that was made there."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from typing import Any, Literal

import geopandas as gpd
import pandas as pd
import shapely

from xsdm.common.messages import check_choice, listing, refusal, warn
from xsdm.common.parallel import progress
from xsdm.common.schema import as_names
from xsdm.grid.crs import WGS84
from xsdm.grid.points import make_points
from xsdm.io.locations import PathLike
from xsdm.io.occurrences import read_occurrences
from xsdm.providers.credits import Credit
from xsdm.providers.gbif_names import CHECKLISTS, match_name
from xsdm.providers.regions import Region, ground
from xsdm.providers.service import Service, digest

_URL = "https://api.gbif.org"
_SEARCH = "v1/occurrence/search"
_SEARCH_LIMIT = 100_000
_PAGE_SIZES = 300, 293, 283, 277  # One for each pass, so that its pages part at other records.
_MOST_CORNERS = 60  # A polygon travels in the address, whose length is limited.
_DOWNLOAD_KEY = re.compile(r"\d{7}-\d{15}")
_UNFINISHED = ("PREPARING", "RUNNING", "SUSPENDED")
_NUMBERS = (
    *("decimalLongitude", "decimalLatitude", "coordinateUncertaintyInMeters"),
    *("distanceFromCentroidInMeters", "year", "month", "day"),
)
_TEXTS = (
    *("gbifID", "scientificName", "eventDate", "countryCode", "basisOfRecord", "occurrenceStatus"),
    *("establishmentMeans", "degreeOfEstablishment", "issue", "datasetKey", "license"),
    "rightsHolder",
)
_LICENCES = {"CC BY-NC": "by.nc", "CC BY": "by", "CC0": "zero|cc0"}

Json = dict[str, Any]


def gbif(
    name: str,
    *,
    country: str | Iterable[str] = (),
    years: tuple[int | None, int | None] | None = None,
    region: Region | None = None,
    kingdom: str | None = None,
    checklist: Literal["col", "backbone"] = "col",
    refresh: bool = False,
    base_url: str | None = None,
    cache: PathLike | None = None,
) -> gpd.GeoDataFrame:
    """Fetch all of a species' presences that have coordinates and no geospatial issue from GBIF.

    Pass them through ``env.sdm.clean``, which drops fossils, captives and country centroids.

    Parameters
    ----------
    name
        A scientific name. A synonym leads to the accepted species; a misspelling or a genus is
        refused. Or the key of a download made on gbif.org, such as ``"0012150-260108223611665"``,
        which has a DOI and may hold more than the 100,000 records that a search can give.
    country
        One or more two-letter ISO codes, such as ``"BR"``.
    years
        The first and the last year. Either may be None.
    region
        Polygons, a file of them, or ``(west, south, east, north)`` in degrees.
    kingdom
        Such as ``"Plantae"``, for a name that two kingdoms use.
    checklist
        The taxonomy: the Catalogue of Life, or GBIF's frozen backbone.
    refresh
        Search again, though the cache holds an answer.
    base_url
        The service's address. By default ``$XSDM_GBIF_URL``, or else the public one.
    cache
        The folder for downloads. By default ``$XSDM_CACHE``, or else the user's cache folder.

    Returns
    -------
    geopandas.GeoDataFrame
        A row per record, with its ``datasetKey`` and ``license``. The citation and the terms are
        in ``attrs``, from where they reach a model's report.
    """
    name = " ".join(name.split())
    check_choice("checklist", checklist, CHECKLISTS)
    area = None if region is None else ground(region)
    filters = _filters(as_names(country), years, area)
    with Service.at("GBIF", _URL, base_url, cache) as service:
        if _DOWNLOAD_KEY.fullmatch(name):
            if filters:
                raise ValueError("A download is read whole. Set its filters on gbif.org.")
            return _download(service, name)
        question = name, kingdom, CHECKLISTS[checklist], filters
        answer = _remembered(
            service, f"search-{digest(question)}", lambda: _search(service, *question), refresh
        )
    if answer["is_synonym"]:
        warn(
            f"GBIF takes {name!r} for a synonym of {answer['species']!r}, whose records these are."
        )
    records = _points(answer["rows"], answer["species"])
    if area is not None:
        shapely.prepare(area)
        is_outside = shapely.disjoint(area, records.geometry.array)
        records = records[~is_outside].reset_index(drop=True)
        if records.empty:
            raise _no_records(answer["species"], filters)
    citation = (
        f"GBIF.org ({answer['date']}) occurrence search for {answer['species']}: {len(records):,} "
        f"records of {records['datasetKey'].nunique():,} data sets. A search has no DOI: to "
        "publish, register those data sets with GBIF as a derived dataset, and cite its DOI."
    )
    records.attrs |= Credit("GBIF", citation, _terms(records["license"])).attrs
    return records


def _remembered(service: Service, name: str, ask: Callable[[], Json], refresh: bool) -> Json:
    path = service.cached(
        f"{name}.json", lambda draft: draft.write_text(json.dumps(ask())), refresh=refresh
    )
    return dict(json.loads(path.read_text()))


def _filters(
    countries: Iterable[object],
    years: tuple[int | None, int | None] | None,
    area: shapely.Geometry | None,
) -> Json:
    filters: Json = {}
    if codes := sorted({str(code).upper() for code in countries}):
        if wrong := [code for code in codes if not re.fullmatch("[A-Z]{2}", code)]:
            raise ValueError(f"A country is a two-letter code such as 'BR', not {listing(wrong)}.")
        filters["country"] = codes
    if years is not None and any(years):
        first, last = years
        if first and last and first > last:
            raise ValueError(f"The years must be the first and then the last, not {years}.")
        filters["year"] = f"{first or '*'},{last or '*'}"
    if area is not None:
        sent = area if shapely.count_coordinates(area) <= _MOST_CORNERS else area.envelope
        # To GBIF, a clockwise ring means the rest of the world.
        filters["geometry"] = shapely.orient_polygons(sent).wkt
    return filters


def _search(
    service: Service, name: str, kingdom: str | None, checklist: str, filters: Json
) -> Json:
    taxon = match_name(service, name, kingdom, checklist)
    query = filters | {
        "taxonKey": taxon.key,
        "checklistKey": checklist,
        "hasCoordinate": "true",
        "hasGeospatialIssue": "false",
        "occurrenceStatus": "PRESENT",
    }
    rows = _all_rows(service, query, taxon.name)
    if not rows:
        raise _no_records(taxon.name, filters)
    about = {"species": taxon.name, "is_synonym": taxon.is_synonym, "date": str(date.today())}
    return about | {"rows": rows}


def _all_rows(service: Service, query: Json, species: str) -> list[Json]:
    """As many distinct records as GBIF counts.

    If the order changes between pages, some records come twice and others not at all. Further
    passes collect those.
    """
    rows: dict[object, Json] = {}
    count = 0
    with progress("GBIF records", 0) as bar:
        for size in _PAGE_SIZES:
            for page, new_count in _pages(service, query, species, size):
                rows |= page
                has_withdrawn = new_count < count or len(rows) > new_count
                count = bar.total = new_count
                if has_withdrawn:  # Such a record, if held here, would stand in for a missing one.
                    rows.clear()
                    break
                bar.update(len(rows) - bar.n)
            if len(rows) == count:
                return list(rows.values())
    raise _unsettled(species, len(rows), count)


def _pages(
    service: Service, query: Json, species: str, size: int
) -> Iterator[tuple[dict[object, Json], int]]:
    """Each page's records by their keys, and how many GBIF then counts in all."""
    offset = 0
    while True:
        limit = min(size, _SEARCH_LIMIT - offset)
        page = service.json(_SEARCH, query | {"offset": offset, "limit": limit})
        if "results" not in page or "count" not in page:
            raise service.unexpected(_SEARCH)
        count = page["count"]
        if count > _SEARCH_LIMIT:
            raise _too_many(species, count)
        results = enumerate(page["results"], offset)
        yield {result.get("key", f"row {place}"): _row(result) for place, result in results}, count
        offset += len(page["results"])
        if offset >= count:
            return
        if not page["results"]:
            raise ConnectionError(
                f"GBIF stopped after {offset:,} of {count:,} records. Try again later."
            )


def _row(result: Json) -> Json:
    """With the names and forms that GBIF's downloads have."""
    named = {"gbifID": result.get("key"), "issue": ";".join(result.get("issues") or ())} | result
    return {field: named[field] for field in (*_NUMBERS, *_TEXTS) if named.get(field) is not None}


def _points(rows: list[Json], species: str) -> gpd.GeoDataFrame:
    table = pd.DataFrame(rows, columns=[*_NUMBERS, *_TEXTS], dtype=object)
    table = table.astype(dict.fromkeys(_NUMBERS, float) | dict.fromkeys(_TEXTS, "string"))
    # One name for all, though some were recorded under a synonym or as a subspecies.
    table.insert(0, "species", species)
    x = table["decimalLongitude"].to_numpy()
    y = table["decimalLatitude"].to_numpy()
    return make_points(table, x, y, WGS84)


def _download(service: Service, key: str) -> gpd.GeoDataFrame:
    def describe() -> Json:
        about = service.json(f"v1/occurrence/download/{key}")
        status = about.get("status")
        if status != "SUCCEEDED":
            remedy = "Try again when it is ready." if status in _UNFINISHED else "Make another."
            raise ValueError(f"GBIF's download {key} has the status {status}. {remedy}")
        return about

    about = _remembered(service, key, describe, refresh=False)
    records = read_occurrences(service.file(f"v1/occurrence/download/request/{key}.zip"))
    link = f"https://doi.org/{about['doi']}" if about.get("doi") else key
    citation = f"GBIF.org ({about.get('created', 'undated')[:10]}) GBIF Occurrence Download {link}"
    licences = records.get("license", pd.Series(about.get("license"), records.index))
    records.attrs |= Credit("GBIF", citation, _terms(licences)).attrs
    return records


def _terms(licences: pd.Series) -> str:
    counts: dict[str, int] = {}
    for licence, count in licences.value_counts(dropna=False).items():
        known = (name for name, mark in _LICENCES.items() if re.search(mark, str(licence).lower()))
        name = next(known, "no stated licence")
        counts[name] = counts.get(name, 0) + count
    listed = ", ".join(f"{count:,} under {name}" for name, count in counts.items())
    limit = " CC BY-NC allows only non-commercial use." if "CC BY-NC" in counts else ""
    return f"Each record has its publisher's licence: {listed}.{limit}"


def _no_records(species: str, filters: Json) -> ValueError:
    remedy = " Widen the countries, years or region." if filters else ""
    return ValueError(f"GBIF has no presence of {species!r} with usable coordinates.{remedy}")


def _unsettled(species: str, found: int, count: int) -> Exception:
    return refusal(
        f"GBIF counts {count:,} records of {species!r}, but its pages kept changing or repeating: "
        f"{len(_PAGE_SIZES)} passes through them gave {found:,}. Try again later, or make a "
        "download on gbif.org.",
        python="Pass its key to gbif().",
        command_line="Give its key after --gbif.",
        kind=ConnectionError,
    )


def _too_many(species: str, count: int) -> Exception:
    return refusal(
        f"GBIF has {count:,} records of {species!r}, and a search gives at most {_SEARCH_LIMIT:,}. "
        "Make a download on gbif.org, which also has a DOI to cite.",
        python="Pass its key to gbif(), or its file to read_occurrences(). Or narrow the search "
        "with country=, years= or region=.",
        command_line="Give its key after --gbif, or its file after --occurrences. Or narrow the "
        "search with --country, --years or --region.",
    )
