"""From users' tables and rasters to ``TrainingData``, counting every row that is left out."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.common.messages import listing
from xsdm.common.nodata import refuse_codes
from xsdm.common.schema import Schema, as_names, check_present
from xsdm.common.seeds import derive
from xsdm.fitting.data import TrainingData
from xsdm.grid.lottery import draw_cells
from xsdm.grid.points import Places, coordinate_columns, locate, swap_hint
from xsdm.grid.sampling import values_at
from xsdm.grid.stack import Stack
from xsdm.io.status import marked_absent
from xsdm.models.base import CannotFitError
from xsdm.scorers.base import Array
from xsdm.scorers.tiles import is_valid

POOL_SIZE = 10_000


@dataclass(frozen=True)
class Sites:
    """One role's rows: presences, background or absences."""

    table: pd.DataFrame
    """The predictors alone."""
    places: Places | None
    absent: Array
    replicate: Array | None = None
    cells: Array | None = None
    """On a grid: each row's cell, negative off the grid."""
    species: Array | None = None

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: Any) -> "Sites":
        others = {k: v[rows] for k, v in vars(self).items() if k != "table" and v is not None}
        return replace(self, table=self.table.iloc[rows], **others)

    @classmethod
    def of(
        cls, given: Any, table: pd.DataFrame, places: Places | None, cells: Array | None = None
    ) -> "Sites":
        has_replicates = "replicate" in getattr(given, "columns", ())
        replicate = (
            pd.factorize(given["replicate"], use_na_sentinel=False)[0] if has_replicates else None
        )
        notes = (
            given.drop(columns=table.columns, errors="ignore")
            if isinstance(given, pd.DataFrame)
            else given
        )
        return cls(table, places, marked_absent(notes), replicate, cells)


def table_sites(
    tables: Sequence[Any], predictors: Iterable[Any] | None, ignore: Iterable[Any] = ()
) -> list[Sites]:
    """By default the predictors are the columns that all the tables have, but for coordinates."""
    for table in tables:
        if not isinstance(table, pd.DataFrame):
            raise TypeError(
                f"Expected a DataFrame of predictor values, not {type(table).__name__}."
            )
    if predictors is None:
        first = tables[0]
        skipped = {*ignore, "replicate", getattr(first, "active_geometry_name", None)}
        skipped |= set((coordinate_columns(first.columns) or ())[:2])
        predictors = [c for c in first.columns if c not in skipped and all(c in t for t in tables)]
    names = list(as_names(predictors))
    if not names:
        raise ValueError("The tables share no predictor column. For rasters, use env.sdm.fit.")
    for table in tables:
        check_present(names, table.columns, "a training table")
    return [Sites.of(table, pd.DataFrame(table[names]), Places.find(table)) for table in tables]


def raster_sites(stack: Stack, sets: Sequence[Any]) -> list[Sites]:
    """Sample several sets of points in one pass over the rasters."""
    located = [locate(stack.grid, points) for points in sets]
    rows, columns = np.concatenate(located, axis=1)
    table, ends = pd.DataFrame(values_at(stack, rows, columns)), np.cumsum([len(p) for p in sets])
    cells = rows * stack.grid.x.size + columns
    parts = [slice(end - len(points), end) for end, points in zip(ends, sets, strict=True)]
    return [
        Sites.of(points, table.iloc[part], Places.of(points).on(stack.grid), cells[part])
        for points, part in zip(sets, parts, strict=True)
    ]


def random_sites(
    stack: Stack, seed: int, mask: xr.DataArray | None, bias: xr.DataArray | None = None
) -> Sites:
    ((rows, columns, values),) = draw_cells(
        stack, POOL_SIZE, [derive(seed, "pool")], mask=mask, bias=bias
    )
    places = Places(stack.grid.x.centres(columns), stack.grid.y.centres(rows), stack.grid.crs)
    return Sites(pd.DataFrame(values), places, np.zeros(len(rows), bool))


def swap_notes(stack: Stack, points: Any) -> list[str]:
    is_stray = locate(stack.grid, points)[0] < 0
    return list(filter(None, [is_stray.mean() > 0.5 and swap_hint(stack.grid, Places.of(points))]))


@dataclass
class Assembled:
    data: TrainingData
    counts: dict[str, int]
    notes: list[str] = field(default_factory=list)


def assemble(
    presences: Sites,
    zeros: Sites | None,
    categorical: Iterable[Hashable],
    *,
    has_absences: bool = False,
    thin: bool = True,
    keep_incomplete: bool = False,
) -> Assembled:
    zeros = presences[:0] if zeros is None else zeros
    table = pd.concat([presences.table, zeros.table], ignore_index=True)
    schema = Schema.of(table, categorical)
    X, y = schema.matrix(table), np.arange(len(table)) < len(presences)
    X[~is_valid(X)] = np.nan
    places = None
    if presences.places is not None and zeros.places is not None:
        places = Places.joined(presences.places, zeros.places)

    def joined(first: Any, second: Any, fill: Any) -> Array:
        pairs = (first, presences), (second, zeros)
        return np.concatenate([np.full(len(s), fill) if v is None else v for v, s in pairs])

    cells, known = joined(presences.cells, zeros.cells, 0), ~np.isnan(X)
    faults = {
        "marked absent": joined(presences.absent, None, False),
        "off the grid or without coordinates": cells < 0,
        "with missing predictors": ~(known.any(axis=1) if keep_incomplete else known.all(axis=1)),
    }
    kept, counts, notes = np.ones(len(y), bool), {}, []
    roles = {"presences": y, "absences" if has_absences else "background": ~y}
    for reason, is_faulty in faults.items():
        for role, is_role in roles.items():
            if lost := int((kept & is_faulty & is_role).sum()):
                counts[f"{role} {reason}"] = lost
                notes.append(f"Left out {lost:,} of the {role}: {reason}.")
        kept &= ~is_faulty
    if thin and presences.cells is not None:
        repeated = pd.Series(np.where(kept & y, cells, -1)).duplicated().to_numpy() & kept & y
        counts["presences sharing a cell"] = int(repeated.sum())
        kept &= ~repeated
    counts = {role: int((kept & is_role).sum()) for role, is_role in roles.items()} | counts
    if counts["presences"] < 2 or (len(zeros) and not (kept & ~y).any()):
        raise CannotFitError(f"A model needs two presences and some background, but has {counts}.")
    is_replicated = (
        zeros.replicate is not None and not has_absences and len(set(zeros.replicate)) > 1
    )
    replicate = joined(None, zeros.replicate, -1) if is_replicated else None
    others = None if zeros.species is None else joined(None, zeros.species, -1)
    data = TrainingData(schema, X, y, has_absences, replicate, places, others)[kept]
    _check_values(data)
    return Assembled(data, counts, notes)


def _check_values(data: TrainingData) -> None:
    for name, column in zip(data.schema.names, data.X.T, strict=True):
        known = ~np.isnan(column)
        if not known.any():
            raise ValueError(f"Predictor {name!r} has no value at any site. Leave it out.")
        refuse_codes(name, column[known])
        ones, zeros = (np.unique(column[known & rows]) for rows in (data.y, ~data.y))
        if (
            len(zeros) == 1
            and len(ones) == 1
            and ones != zeros
            and len(data) > 20
            and len(data.schema.names) > 1
        ):
            raise ValueError(
                f"Column {listing([name])} is the response itself: it has one value at presences "
                "and another elsewhere. Name the real predictors with predictors=[...]."
            )
