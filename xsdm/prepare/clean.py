"""Dropping unusable records, each with its reason."""

from __future__ import annotations

import re
from collections.abc import Hashable
from functools import partial
from typing import Literal

import geopandas as gpd
import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_choice, check_positive, listing
from xsdm.grid.blockwise import reduce_blocks
from xsdm.grid.crs import parse_crs
from xsdm.grid.geodesy import chord, outline, positions
from xsdm.grid.grid import Grid
from xsdm.grid.points import Places, Points, as_points, locate, move_to_cells
from xsdm.grid.sampling import values_at
from xsdm.grid.stack import Block, Stack, categorical_names
from xsdm.io.columns import DATES, OBSCURED, OTHER_TIMES, UNCERTAINTY_M, columns_named
from xsdm.io.dates import day_codes, year_span
from xsdm.io.status import YES, marked_absent, not_wild, says
from xsdm.io.taxa import species_names
from xsdm.prepare.matching import Match, match_option, match_steps, stepped

_OBSCURED_M = 22_000
"""iNaturalist moves an obscured record to anywhere in its cell of 0.2°."""
_CENTROID_M = 2000
"""Gazetteers differ by about so much on where a country's centre is."""
_GEOSPATIAL_ISSUE = re.compile(
    r"\b(?:ZERO_COORDINATE|COORDINATE_INVALID|COORDINATE_OUT_OF_RANGE|COUNTRY_COORDINATE_MISMATCH"
    r"|PRESUMED_SWAPPED_COORDINATE|PRESUMED_NEGATED_L(?:AT|ONG)ITUDE)\b"
)
"""Those behind GBIF's ``hasGeospatialIssue``. Its other issues, such as rounding, are harmless."""


@described(match_option)
def clean(
    env: xr.Dataset,
    points: Points,
    *,
    match: Match = None,
    max_uncertainty_m: float | None = None,
    years: tuple[int | None, int | None] | None = None,
    snap_km: float | None = None,
    outliers: float | None = None,
    by: str | None = "auto",
    response: Hashable | Literal[False] | None = None,
    wild_only: bool = True,
    gbif_flags: bool = True,
    date_column: str | None = None,
    uncertainty_column: str | None = None,
) -> tuple[gpd.GeoDataFrame, gpd.GeoDataFrame]:
    """Split records into ``(kept, dropped)``; ``dropped`` has a ``reason`` column.

    Always dropped: records marked absent; missing, impossible and 0/0 coordinates; records off
    the grid or on missing cells; and duplicates, which share species, coordinates and date. Where
    the layers vary in time or depth, so are records that match no step, and duplicates are those
    that share species, cell and step.

    Parameters
    ----------
    env
        The predictors.
    points
        The records: a GeoDataFrame, or a table with coordinate columns.
    max_uncertainty_m
        Also drop records whose stated coordinate uncertainty is larger.
    years
        Also drop records from before the first or after the last year, or of unknown year. A
        range of dates must lie wholly within them.
    snap_km
        Move records that miss the valid cells to the nearest one within this distance, and say
        so in a column ``snapped``.
    outliers
        Also drop records that lie this many interquartile ranges (3 is usual) beyond the
        quartiles of any numeric predictor.
    by
        The species column: duplicates and outliers are judged within its values. By default
        the species named in a column such as ``species``; None treats all the records as one
        species.
    response
        As for ``fit``. The column of a survey keeps its absences and its repeated visits; False
        keeps rows that are marked absent.
    wild_only
        Drop records marked as fossils, living collections, captive or cultivated.
    gbif_flags
        Drop records to which GBIF's own columns give a geospatial issue, or a place within 2 km
        of a country's centroid, where records of unknown place are often put.
    date_column
        The column of dates or years, if its name is not one that the usual providers give it.
    uncertainty_column
        The same for the coordinate uncertainty, in metres.

    Returns
    -------
    kept, dropped : geopandas.GeoDataFrame
        Every record is in one of them, with its index.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))
    >>> import pandas as pd
    >>> records = pd.DataFrame({"lon": [17.1, 17.1, 0.0, 60.0], "lat": [45.1, 45.1, 0.0, 45.1]})
    >>> kept, dropped = env.sdm.clean(records)
    >>> list(dropped["reason"])
    ['duplicate', 'zero coordinates', 'off the grid']
    """
    check_positive("snap_km", snap_km)
    check_positive("outliers", outliers)
    stack = stepped(Stack.of(env), match)
    records = as_points(points, stack.grid.crs).copy()
    places = Places.of(records)
    if by == "auto":
        species, _ = pd.factorize(species_names(records))
    else:
        species = group_codes(records, by)
    dates = _chosen(records, date_column, DATES)
    uncertainties = _chosen(records, uncertainty_column, UNCERTAINTY_M)
    reasons = _Reasons(len(records))

    # Values sampled from a predictor say nothing of the record, whatever its name.
    notes = records.drop(columns=list(env.data_vars), errors="ignore")
    if response is None:
        reasons.drop(marked_absent(notes), "marked absent")
    _drop_implausible(reasons, notes, places, wild_only=wild_only, gbif_flags=gbif_flags)
    if max_uncertainty_m is not None:
        metres = _uncertainty_m(notes, uncertainties)
        reasons.drop(metres > max_uncertainty_m, "coordinate uncertainty")
    if years is not None:
        _drop_other_years(reasons, dates, *years)

    rows, columns = locate(stack.grid, places)
    matched = match_steps(stack, records, match)
    for reason, is_faulty in matched.faults.items():
        reasons.drop(is_faulty, reason)
    step = matched.step
    values = pd.DataFrame(values_at(stack, rows, columns, step))
    if snap_km is not None:
        stray = np.flatnonzero(reasons.kept & values.isna().any(axis=1).to_numpy())
        strays = places.on(stack.grid)[stray]
        near, near_rows, near_columns = _nearest_valid(stack, strays, step[stray], snap_km)
        snapped = stray[near]
        rows[snapped] = near_rows
        columns[snapped] = near_columns
        records["snapped"] = np.isin(np.arange(len(records)), snapped)
        records = move_to_cells(records, stack.grid, rows, columns, snapped)
        values = pd.DataFrame(values_at(stack, rows, columns, step))
    reasons.drop(rows < 0, "off the grid")
    reasons.drop(values.isna().any(axis=1).to_numpy(), "missing predictors")

    visit = [rows, columns, step]
    if not stack.extra:
        days = [day_codes(column) for column in dates + columns_named(notes, OTHER_TIMES)]
        visit = [places.x, places.y, *days]
    if response is None or response is False:
        reasons.drop(repeats([*visit, species, reasons.kept]), "duplicate")
    if outliers is not None:
        numeric = values.drop(columns=categorical_names(env))[reasons.kept]
        for name, is_outlier in _outliers(numeric, species[reasons.kept], outliers).items():
            reasons.drop(is_outlier.index[is_outlier], f"environmental outlier in {name}")
    dropped = records[~reasons.kept].assign(reason=reasons.text[~reasons.kept])
    return records[reasons.kept], dropped


class _Reasons:
    """The first reason for which each record was dropped."""

    def __init__(self, size: int) -> None:
        self.kept = np.ones(size, bool)
        self.text = np.full(size, "", object)

    def drop(self, which: Array | pd.Index, reason: str) -> None:
        fresh = np.arange(len(self.kept))[which]
        fresh = fresh[self.kept[fresh]]
        self.kept[fresh] = False
        self.text[fresh] = reason


def group_codes(records: pd.DataFrame, by: Hashable | None) -> Array:
    if by is None:
        return np.zeros(len(records), np.intp)
    check_choice("column", by, records.columns)
    return np.asarray(pd.factorize(records[by])[0])


def repeats(keys: list[Array]) -> Array:
    """The rows that equal an earlier one in every key."""
    return pd.DataFrame(dict(enumerate(keys))).duplicated().to_numpy()


def _chosen(records: pd.DataFrame, name: str | None, usual: tuple[str, ...]) -> list[pd.Series]:
    if name is None:
        return columns_named(records, usual)
    check_choice("column", name, records.columns)
    return [records[name]]


def plausible(
    records: gpd.GeoDataFrame, *, wild_only: bool = True, gbif_flags: bool = True
) -> gpd.GeoDataFrame:
    """The records whose places ``clean`` would trust, before there are layers to judge them by."""
    reasons = _Reasons(len(records))
    _drop_implausible(
        reasons, records, Places.of(records), wild_only=wild_only, gbif_flags=gbif_flags
    )
    return records[reasons.kept]


def _drop_implausible(
    reasons: _Reasons, notes: pd.DataFrame, places: Places, *, wild_only: bool, gbif_flags: bool
) -> None:
    if wild_only:
        for reason, is_marked in not_wild(notes).items():
            reasons.drop(is_marked, reason)
    _drop_bad_coordinates(reasons, places)
    if gbif_flags:
        _drop_flagged_by_gbif(reasons, notes)


def _drop_bad_coordinates(reasons: _Reasons, places: Places) -> None:
    reasons.drop(~np.isfinite(places.x + places.y), "missing coordinates")
    if places.crs and parse_crs(places.crs).is_geographic:
        impossible = (np.abs(places.y) > 90) | (places.x < -180) | (places.x > 360)
        reasons.drop(impossible, "impossible coordinates")
    reasons.drop((places.x == 0) & (places.y == 0), "zero coordinates")


def _drop_flagged_by_gbif(reasons: _Reasons, records: pd.DataFrame) -> None:
    is_flagged = says(records, ("hasgeospatialissue", "hasgeospatialissues"), YES)
    for column in columns_named(records, ("issue", "issues")):
        position, distinct = pd.factorize(column.astype(str))
        matches = [bool(_GEOSPATIAL_ISSUE.search(issues)) for issues in distinct]
        is_flagged |= np.array([*matches, False])[position]
    reasons.drop(is_flagged, "geospatial issue")
    for column in columns_named(records, ("distancefromcentroidinmeters",)):
        metres = pd.to_numeric(column, errors="coerce").astype(float).to_numpy()
        reasons.drop(metres < _CENTROID_M, "country centroid")


def _uncertainty_m(records: pd.DataFrame, stated: list[pd.Series]) -> Array:
    """The largest that each record states: iNaturalist has the observer's and the public one."""
    if not stated:
        raise ValueError(
            "max_uncertainty_m needs a column named like 'coordinateUncertaintyInMeters' or "
            "'positional_accuracy'. Name another with uncertainty_column=...."
        )
    largest = np.where(says(records, OBSCURED, YES), _OBSCURED_M, np.nan)
    for column in stated:
        if re.search(r"[(\[]\s*(?:km|kilom|mi|ft|feet|deg|°)", str(column.name), re.IGNORECASE):
            raise ValueError(f"Column {column.name!r} must hold metres. Convert and rename it.")
        metres = pd.to_numeric(column, errors="coerce").astype(float)
        unread = column[metres.isna() & column.notna() & ~column.isin(["NA", ""])]
        if len(unread):
            raise ValueError(f"Column {column.name!r} must hold metres, not {listing(unread, 3)}.")
        largest = np.fmax(largest, metres.to_numpy())
    return largest


def _drop_other_years(
    reasons: _Reasons, dates: list[pd.Series], earliest: int | None, latest: int | None
) -> None:
    if not dates:
        raise ValueError(
            "years needs a column named like 'year', 'eventDate', 'date' or 'observed_on'. Name "
            "another with date_column=...."
        )
    first, last = year_span(dates)
    reasons.drop(np.isnan(first), "unknown year")
    if earliest is not None:
        reasons.drop(first < earliest, "outside the years")
    if latest is not None:
        reasons.drop(last > latest, "outside the years")


def _outliers(values: pd.DataFrame, species: Array, reach: float) -> pd.DataFrame:
    low = values.groupby(species).transform("quantile", 0.25)
    high = values.groupby(species).transform("quantile", 0.75)
    spread = (high - low).where(high > low)
    return (values < low - reach * spread) | (values > high + reach * spread)


def _nearest_valid(
    stack: Stack, places: Places, step: Array, limit_km: float
) -> tuple[Array, Array, Array]:
    """Which points have a cell in reach that is valid at their step, and those cells."""
    stack.grid.require_crs("snap_km")
    space = np.nan_to_num(places.in_space())
    found = np.empty((3, len(places)))
    for own in np.unique(step):
        job = partial(_nearest_in_block, stack.grid, space[step == own], chord(limit_km))
        found[:, step == own] = reduce_blocks(stack.at_step(own), job, _closest, "snap")
    distance, rows, columns = found
    near = np.isfinite(distance)
    return near, rows[near].astype(np.intp), columns[near].astype(np.intp)


def _nearest_in_block(grid: Grid, space: Array, reach: float, block: Block) -> Array:
    rows, columns = outline(block.valid())
    rows = rows + block.rows.start
    columns = columns + block.columns.start
    tree = KDTree(positions(grid, rows, columns))
    distance, index = tree.query(space, distance_upper_bound=reach)
    return np.array([distance, np.append(rows, -1)[index], np.append(columns, -1)[index]])


def _closest(parts: list[Array]) -> Array:
    found = np.array(parts)
    # Ties go to the same cell, whatever the chunks.
    best = np.lexsort((found[:, 2], found[:, 1], found[:, 0]), axis=0)[0]
    return found[best, :, np.arange(found.shape[2])].T
