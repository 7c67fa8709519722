"""Dropping unusable records, each with its reason."""

from functools import partial
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from xsdm.common.messages import check_choice, check_positive, listing
from xsdm.grid.blockwise import reduce_blocks
from xsdm.grid.geodesy import chord, outline, positions
from xsdm.grid.grid import Grid, parse_crs
from xsdm.grid.points import Places, as_points, find_column, locate, move_to_cells
from xsdm.grid.sampling import values_at
from xsdm.grid.stack import Block, Stack, categorical_names
from xsdm.io.status import marked_absent
from xsdm.io.taxa import species_names
from xsdm.scorers.base import Array

binomials = species_names
_UNCERTAINTY = ("coordinateuncertaintyinmeters", "coorduncertaintym", "uncertaintym", "uncertainty")
_DATES = ("year", "eventdate", "date", "earliestdatecollected")


def clean(
    env: xr.Dataset,
    points: Any,
    *,
    max_uncertainty_m: float | None = None,
    years: tuple[int | None, int | None] | None = None,
    snap_km: float | None = None,
    outliers: float | None = None,
    by: str | None = "auto",
) -> tuple[gpd.GeoDataFrame, gpd.GeoDataFrame]:
    """Split records into ``(kept, dropped)``; ``dropped`` has a ``reason`` column.

    Always dropped: records marked absent; missing, impossible and 0/0 coordinates; records off
    the grid or on missing cells; and exact duplicates.

    Parameters
    ----------
    max_uncertainty_m
        Also drop records whose stated coordinate uncertainty is larger.
    years
        Also drop records from before the first or after the last year, or of unknown year.
    snap_km
        Move records that miss the valid cells to the nearest one within this distance, and say
        so in a column ``snapped``.
    outliers
        Also drop records that lie this many interquartile ranges (3 is usual) beyond the
        quartiles of any numeric predictor.
    by
        The species column: duplicates and outliers are judged within its values. By default
        the first two words of a column named like ``species``; None treats all the
        records as one species.
    """
    for name, value in {"snap_km": snap_km, "outliers": outliers}.items():
        check_positive(name, value)
    stack = Stack.of(env)
    records = as_points(points, stack.grid.crs).copy()
    species = pd.factorize(species_names(records))[0] if by == "auto" else group_codes(records, by)
    places, reasons = Places.of(records), _Reasons(len(records))
    reasons.drop(marked_absent(records), "marked absent")
    reasons.drop(~np.isfinite(places.x + places.y), "missing coordinates")
    if places.crs and parse_crs(places.crs).is_geographic:
        impossible = (np.abs(places.y) > 90) | (places.x < -180) | (places.x > 360)
        reasons.drop(impossible, "impossible coordinates")
    reasons.drop((places.x == 0) & (places.y == 0), "zero coordinates")
    if max_uncertainty_m is not None:
        stated = _column(records, _UNCERTAINTY, "max_uncertainty_m")
        metres = pd.to_numeric(stated, errors="coerce").astype(float)
        if len(unread := stated[metres.isna() & stated.notna() & (stated != "NA")]):
            raise ValueError(f"Column {stated.name!r} must hold metres, not {listing(unread, 3)}.")
        reasons.drop(metres.to_numpy() > max_uncertainty_m, "coordinate uncertainty")
    if years is not None:
        dates = _column(records, _DATES, "years").astype("string")
        year = dates.str.extract(r"(?<!\d)([12]\d{3})", expand=False).astype(float).to_numpy()
        reasons.drop(np.isnan(year), "unknown year")
        reasons.drop((year < (years[0] or 0)) | (year > (years[1] or np.inf)), "outside the years")

    rows, columns = locate(stack.grid, places)
    values = pd.DataFrame(values_at(stack, rows, columns))
    if snap_km is not None:
        stray = np.flatnonzero(reasons.kept & values.isna().any(axis=1).to_numpy())
        near, *cells = _nearest_valid(stack, places.on(stack.grid)[stray], snap_km)
        rows[stray[near]], columns[stray[near]] = cells
        records["snapped"] = np.isin(np.arange(len(records)), stray[near])
        records = move_to_cells(records, stack.grid, rows, columns, records["snapped"].to_numpy())
        values = pd.DataFrame(values_at(stack, rows, columns))
    reasons.drop(rows < 0, "off the grid")
    reasons.drop(values.isna().any(axis=1).to_numpy(), "missing predictors")
    keys = pd.DataFrame({"x": places.x, "y": places.y, "species": species, "kept": reasons.kept})
    reasons.drop(keys.duplicated().to_numpy(), "duplicate")
    if outliers is not None:
        numeric = values.drop(columns=categorical_names(env))[reasons.kept]
        for name, is_outlier in _outliers(numeric, species[reasons.kept], outliers).items():
            reasons.drop(is_outlier.index[is_outlier], f"environmental outlier in {name}")
    return records[reasons.kept], records[~reasons.kept].assign(reason=reasons.text[~reasons.kept])


class _Reasons:
    """The first reason for which each record was dropped."""

    def __init__(self, size: int) -> None:
        self.kept, self.text = np.ones(size, bool), np.full(size, "", object)

    def drop(self, which: Any, reason: str) -> None:
        fresh = np.arange(len(self.kept))[which]
        fresh = fresh[self.kept[fresh]]
        self.kept[fresh], self.text[fresh] = False, reason


def group_codes(records: pd.DataFrame, by: Any) -> Array:
    if by is None:
        return np.zeros(len(records), np.intp)
    check_choice("column", by, records.columns)
    return np.asarray(pd.factorize(records[by])[0])


def _column(records: pd.DataFrame, names: tuple[str, ...], option: str) -> pd.Series:
    found = find_column(records.columns, *names)
    if found is None:
        raise ValueError(f"{option} needs a column named like {listing(names)}.")
    return records[found]


def _outliers(values: pd.DataFrame, species: Array, reach: float) -> pd.DataFrame:
    low, high = (values.groupby(species).transform("quantile", q) for q in (0.25, 0.75))
    spread = (high - low).where(high > low)
    return (values < low - reach * spread) | (values > high + reach * spread)


def _nearest_valid(stack: Stack, places: Places, limit_km: float) -> tuple[Array, Array, Array]:
    """Which points have a valid cell in reach, and those cells."""
    stack.grid.require_crs("snap_km")
    job = partial(_nearest_in_block, stack.grid, np.nan_to_num(places.in_space()), chord(limit_km))
    distance, rows, columns = reduce_blocks(stack.flat("Snapping"), job, _closest, "snap")
    near = np.isfinite(distance)
    return near, rows[near].astype(np.intp), columns[near].astype(np.intp)


def _nearest_in_block(grid: Grid, space: Array, reach: float, block: Block) -> Array:
    rows, columns = outline(block.valid())
    rows, columns = rows + block.rows.start, columns + block.columns.start
    tree = KDTree(positions(grid, rows, columns))
    distance, index = tree.query(space, distance_upper_bound=reach)
    return np.array([distance, np.append(rows, -1)[index], np.append(columns, -1)[index]])


def _closest(parts: list[Array]) -> Array:
    found = np.array(parts)
    # Ties go to the same cell, whatever the chunks.
    best = np.lexsort((found[:, 2], found[:, 1], found[:, 0]), axis=0)[0]
    return found[best, :, np.arange(found.shape[2])].T
