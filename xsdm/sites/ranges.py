"""The records of two ranges and the conditions of their regions, ready to be compared."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, cast

import pandas as pd
import xarray as xr

from xsdm.common.messages import CannotFitError, listing, warn, with_context
from xsdm.common.schema import as_names
from xsdm.grid.grid import Grid
from xsdm.grid.points import Places, Points, as_table
from xsdm.grid.stack import categorical_names, spatial_names
from xsdm.sites.area import area_around
from xsdm.sites.assembly import Request, assemble_rasters, assemble_tables
from xsdm.sites.options import SiteOptions
from xsdm.sites.pool import Pool
from xsdm.sites.response import Mark, declared_marks

Region: TypeAlias = xr.Dataset | pd.DataFrame
Mask: TypeAlias = xr.DataArray | Literal["all"] | None

FEWEST_RECORDS = 5
_SEED = 0  # The same background each time, so that only the tests depend on the user's seed.


@dataclass(frozen=True)
class RangeSites:
    """A column per numeric predictor, and the account of the rows."""

    records: pd.DataFrame
    background: pd.DataFrame
    area: str
    counts: dict[str, int]


def range_sites(name: str, region: Region, records: Points, options: SiteOptions) -> RangeSites:
    """Assembled as for ``fit``, but always against the region, and never against absences."""
    if not isinstance(region, xr.Dataset | pd.DataFrame):
        raise TypeError(
            "The predictors come first: a Dataset, a table of background, or a pair of those. "
            f"Got {type(region).__name__}."
        )
    try:
        return _assemble(name, region, records, options)
    except CannotFitError as error:
        raise with_context(f"The {name} range has too few usable sites.", error) from error


def _assemble(name: str, region: Region, records: Points, options: SiteOptions) -> RangeSites:
    counts = {}
    if options.has_response:
        table = as_table(records)
        is_present = declared_marks(table, options.response) == Mark.PRESENT
        counts["rows that are no presences"] = int((~is_present).sum())
        records = table[is_present].drop(columns=options.response)
        options = replace(options, response=False)
    named = as_names(options.predictors)
    if isinstance(region, xr.Dataset):
        options = replace(options, predictors=named or _numeric_layers(region))
        pool = _on_layers(region, records, options)
    else:
        pool = assemble_tables(Request(records, replace(options, background=region), None, _SEED))
    found = pool.for_species(pool.chosen[0], _SEED)
    sites = found.sites
    if classes := [each for each in sites.schema.categorical if each in named]:
        raise ValueError(f"A niche's axes are numeric, but {listing(classes)} holds classes.")
    if min(sites.y.sum(), (~sites.y).sum()) < FEWEST_RECORDS:
        raise CannotFitError(
            f"A niche needs {FEWEST_RECORDS} presences and as much background, but has "
            f"{found.counts}."
        )
    for note in found.notes:
        warn(f"In the {name} range: {note}")
    values = pd.DataFrame(sites.X, columns=list(sites.schema.names))
    values = values.drop(columns=list(sites.schema.categorical))
    area = str(found.area) if isinstance(region, xr.Dataset) else "the table given"
    return RangeSites(values[sites.y], values[~sites.y], area, found.counts | counts)


def _on_layers(env: xr.Dataset, records: Points, options: SiteOptions) -> Pool:
    """Without a mask, always within a buffer: the whole grid would hold the other range too."""
    pool = assemble_rasters(env, Request(records, options, None, _SEED))
    (name,) = pool.chosen
    own = pool.usable_records(name)
    if options.mask is not None or pool.areas[name].buffer or not len(own):
        return pool
    grid = Grid.of(env)
    grid.require_crs("regions around the records, unless mask= gives them")
    area = area_around(cast(Places, own.places), own.cell, grid)
    buffered = replace(options, mask=area.on(env))
    pool = assemble_rasters(env, Request(records, buffered, None, _SEED))
    return replace(pool, areas={name: area})


def _numeric_layers(env: xr.Dataset) -> Sequence[Hashable]:
    classes = categorical_names(env)
    return [name for name in spatial_names(env, Grid.of(env)) if name not in classes]
