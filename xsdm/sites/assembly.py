"""The one assembly of sites: from rasters or tables, for one species or many."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.messages import check_choice, warn
from xsdm.common.names import match_names
from xsdm.common.schema import Schema, as_names
from xsdm.common.seeds import derive
from xsdm.grid.lottery import Cells, Lottery, sample_and_draw
from xsdm.grid.points import Places, Points, as_table, locate, swap_hint
from xsdm.grid.sampling import values_at
from xsdm.grid.stack import Stack, categorical_names, is_true
from xsdm.prepare.background import sampling_effort, static_effort
from xsdm.prepare.dated_background import with_layer_of_same_steps
from xsdm.prepare.matching import stepped
from xsdm.scorers.tiles import is_valid
from xsdm.sites.area import (
    AS_GIVEN,
    WHOLE_GRID,
    StudyArea,
    area_around,
    area_of_mask,
    unless_spanning,
)
from xsdm.sites.background import BACKGROUND_SIZE, DRAWN, background_kind
from xsdm.sites.bias import bias_columns, bias_matrix, layer_names
from xsdm.sites.dated import Timeline
from xsdm.sites.given import Given, describe, role_columns
from xsdm.sites.options import SiteOptions, SpeciesOptions
from xsdm.sites.pool import NO_RESPONSE, Pool
from xsdm.sites.predictors import refuse_other_species, shared_columns
from xsdm.sites.response import Mark
from xsdm.sites.table import NONE, Sites, Source

_MASK = "the study area's mask"


@dataclass(frozen=True)
class Request:
    """All that an assembly is asked for."""

    records: Points
    options: SiteOptions
    many: SpeciesOptions | None
    """None for one species."""
    seed: int
    classes: tuple[Hashable, ...] = ()
    """Names or positions of predictors that the model itself declares categorical."""
    keeps_incomplete_rows: bool = False
    needs_background: bool = True
    needs_places: bool = False
    counts_records: bool = False
    """Whether the model learns from how many records a cell has, so that none are thinned."""

    @property
    def points(self) -> list[Points]:
        """The records, and then any background or absences, and any survey, that were given."""
        tables = self.records, self.options.zeros, self.options.survey
        return [points for points in tables if points is not None]


def assemble_tables(request: Request) -> Pool:
    """From tables that already hold the predictors."""
    options = request.options
    tables = [_as_frame(points) for points in request.points]
    roles = role_columns(options, request.many)
    declared = [*as_names(options.categorical), *request.classes]
    names = list(as_names(options.predictors))
    if options.predictors is None:
        names = shared_columns(tables, roles, declared)
        if options.is_wide:
            refuse_other_species(tables[-1], names, declared, is_count=options.is_count)
    if not names:
        raise ValueError("The tables share no predictor column. For rasters, use env.sdm.fit.")
    spelt = [match_names(names, table.columns, "a training table") for table in tables]
    values = [
        pd.DataFrame(table[own]).set_axis(names, axis=1)
        for table, own in zip(tables, spelt, strict=True)
    ]
    # A column that varies among the zeros too describes the place, and not the species.
    explained = [name for table in tables[1:] for name in table if _varies(table[name])]
    found = [places for table in tables if (places := Places.find(table)) is not None]
    places = reduce(Places.joined, found) if len(found) == len(tables) else None
    pool = _describe(request, places, [*spelt[0], *explained], has_grid=False)

    joined = pd.concat(values, ignore_index=True)
    schema = _schema(joined, declared)
    bias = bias_matrix(bias_columns(tables, options), options)
    pool = replace(pool, sites=_with_values(pool.sites, schema, joined, bias))
    pool = replace(pool, is_chosen=options.predictors is not None)
    pool = pool.leaving_out(_incomplete(pool.sites, request))
    if request.needs_places:
        if places is None:
            raise ValueError(
                "A spatial model learns from where the sites lie, so every table needs "
                "coordinates. Add lon/lat or x/y columns, or leave out spatial=True."
            )
        pool = pool.leaving_out({"without coordinates": ~np.isfinite(places.x + places.y)})
    if (mask := options.mask_layer) is not None:
        stack = Stack.of(mask)
        cells = np.concatenate([locate(stack.grid, table) for table in tables], axis=1)
        (inside,) = values_at(stack, *cells).values()
        pool = pool.leaving_out({"outside the mask": ~is_true(inside)})
    return replace(pool, areas=dict.fromkeys(pool.names, _stated_area(options, AS_GIVEN)))


def assemble_rasters(env: xr.Dataset, request: Request) -> Pool:
    """Sample the records and draw every species' background, in one pass over the rasters."""
    options = request.options
    stack = stepped(Stack.of(env, layer_names(env, options)), options.match)
    grid = stack.grid
    rows, columns = np.concatenate([locate(grid, points) for points in request.points], axis=1)
    places = reduce(Places.joined, [Places.of(points).on(grid) for points in request.points])
    pool = _describe(request, places, list(env.data_vars), has_grid=True)
    cells = np.where(rows < 0, NONE, rows * grid.x.size + columns)
    pool = replace(pool, sites=pool.sites.assign(cell=cells))
    pool = replace(pool, thin=options.thin and not request.counts_records)
    pool = pool.leaving_out({"off the grid or without coordinates": rows < 0})
    timeline = Timeline.of(
        stack, request.points, options.match, background=options.background, seed=request.seed
    )
    pool = timeline.applied_to(pool)
    if (rows[: len(request.records)] < 0).mean() > 0.5:
        hint = swap_hint(grid, Places.of(request.records))
        pool = replace(pool, notes=tuple(filter(None, [*pool.notes, hint])))

    unmasked = WHOLE_GRID if pool.kind in DRAWN else AS_GIVEN
    areas = dict.fromkeys(pool.names, _stated_area(options, unmasked))
    if pool.kind in DRAWN and options.mask is None:
        for name in pool.chosen:
            own = pool.usable_records(name)
            areas[name] = area_around(cast(Places, own.places), own.cell, grid)
    if stack.extra:
        values, areas, draws = _read_at_steps(
            stack, request, pool, timeline, areas, (rows, columns)
        )
    else:
        values, draws = _read(env, stack, request, pool.kind, areas, (rows, columns))
    if None in draws:
        areas = {name: unless_spanning(area, grid, draws[None]) for name, area in areas.items()}
    inside = values.pop(_MASK, None)

    tables = [pd.DataFrame(values), *(pd.DataFrame(cells.values) for cells in draws.values())]
    marked = [name for name in categorical_names(env) if name in stack.names]
    biases = [bias_matrix(table, options, marked) for table in tables]
    tables = [table.drop(columns=list(options.bias_names)) for table in tables]
    texts = pd.concat(tables, ignore_index=True) if _holds_text(tables[0]) else tables[0]
    schema = _schema(texts, [*marked, *as_names(options.categorical), *request.classes])
    sites = _with_values(pool.sites, schema, tables[0], biases[0])
    pool = replace(pool, sites=sites, areas=areas, grid=grid)
    pool = pool.leaving_out(_incomplete(pool.sites, request))
    if inside is not None:
        pool = pool.leaving_out({"outside the mask": ~is_true(inside)})
    drawn = {
        key: replace(_drawn_sites(pool.sites, cells, table, stack, timeline), bias=bias)
        for (key, cells), table, bias in zip(draws.items(), tables[1:], biases[1:], strict=True)
    }
    if None in drawn:  # Without steps, the species that span the grid share one draw.
        drawn = {name: drawn[name if area.buffer else None] for name, area in areas.items()}
    return replace(pool, drawn=drawn)


def _as_frame(points: Points) -> pd.DataFrame:
    if not isinstance(points, pd.DataFrame):
        raise TypeError(f"Expected a DataFrame of predictor values, not {type(points).__name__}.")
    return points


def _varies(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and column.min() != column.max()


def _holds_text(table: pd.DataFrame) -> bool:
    return not all(map(pd.api.types.is_numeric_dtype, table.dtypes))


def _stated_area(options: SiteOptions, otherwise: StudyArea) -> StudyArea:
    return otherwise if options.mask_layer is None else area_of_mask(options.mask_layer)


def _schema(values: pd.DataFrame, classes: Sequence[Hashable]) -> Schema:
    named = Schema(tuple(values.columns)).with_categorical(classes).categorical
    return Schema.of(values, named)


def _with_values(sites: Sites, schema: Schema, values: pd.DataFrame, bias: Array) -> Sites:
    X = schema.matrix(values)
    X[~is_valid(X)] = np.nan
    return replace(sites.with_predictors(schema, X), bias=bias)


def _incomplete(sites: Sites, request: Request) -> dict[str, Array]:
    missing = np.isnan(sites.X)
    is_lost = missing.all(axis=1) if request.keeps_incomplete_rows else missing.any(axis=1)
    lacks_bias = np.isnan(sites.bias).any(axis=1)
    if request.options.survey is not None:  # Bias is in the records, and not in the survey.
        lacks_bias &= sites.source != Source.SURVEY
    return {"with missing predictors": np.asarray(is_lost | lacks_bias)}


def _describe(
    request: Request, places: Places | None, predictors: Sequence[Hashable], *, has_grid: bool
) -> Pool:
    """All that is known before any predictor is read."""
    options = request.options
    many = request.many
    tables = [as_table(points) for points in request.points]
    given = describe(tables, options, many, places, predictors)
    sites = given.sites
    target_groups = np.full(len(sites), NONE)
    target_groups[: len(tables[0])] = 0
    chosen = list(given.names)
    if many is not None:
        if many.species is not None:
            chosen = list(as_names(many.species))
        for name in chosen:
            check_choice("species", name, given.names)
        _warn_of_nameless(given, many)
        if many.group is not None:
            check_choice("column", many.group, tables[0].columns)
            target_groups[: len(tables[0])] = pd.factorize(tables[0][many.group])[0]
    kind = background_kind(
        options.background,
        sites[: given.survey_start],
        has_grid=has_grid,
        is_many=many is not None,
        is_needed=request.needs_background or options.survey is not None,
    )
    pool = Pool(
        sites,
        given.names,
        tuple(chosen),
        target_groups,
        kind,
        given.survey_start,
        given.responses,
        given.unreadable,
    )
    return pool.leaving_out(
        {
            "marked absent": given.marks == Mark.MARKED_ABSENT,
            NO_RESPONSE: given.marks == Mark.EMPTY,
            "with a weight of 0": sites.weight == 0,
        }
    )


def _warn_of_nameless(given: Given, many: SpeciesOptions) -> None:
    if many.by is None:
        return
    is_nameless = given.sites.species == NONE
    if nameless := int(is_nameless[: given.sites.given[0]].sum()):
        is_survey = given.sites.source[0] == Source.SURVEY
        fate = "they are left out" if is_survey else "they can serve only as background"
        warn(f"{nameless:,} records name no species in {many.by!r}; {fate}.")
    if given.responses is None and (nameless := int(is_nameless[given.survey_start :].sum())):
        warn(f"{nameless:,} rows of the survey name no species in {many.by!r}; they are left out.")


def _read(
    env: xr.Dataset,
    stack: Stack,
    request: Request,
    kind: str,
    areas: dict[Hashable, StudyArea],
    cells: tuple[Array, Array],
) -> tuple[dict[Hashable, Array], dict[Hashable, Cells]]:
    """The layers at the cells; and a draw for each derived area, and under None for the whole."""
    layers = stack
    if (mask := request.options.mask_layer) is not None:
        layers = layers.with_layer(_MASK, mask)
    if kind not in DRAWN:
        return values_at(layers, *cells), {}
    is_biased = request.many is not None and kind == "effort"
    if request.many is not None and is_biased:
        effort = sampling_effort(env, request.records, bandwidth_km=request.many.bandwidth_km)
        layers = layers.with_layer("the sampling effort", effort)
    regions = {None: None} | {name: area.buffer for name, area in areas.items() if area.buffer}
    seed = derive(request.seed, "pool")
    tickets = tuple((seed, region) for region in regions.values())
    lottery = Lottery(BACKGROUND_SIZE, tickets, has_mask=mask is not None, has_bias=is_biased)
    values, draws = sample_and_draw(layers, *cells, lottery)
    values.pop("the sampling effort", None)
    return values, dict(zip(regions, draws, strict=True))


def _read_at_steps(
    stack: Stack,
    request: Request,
    pool: Pool,
    timeline: Timeline,
    areas: dict[Hashable, StudyArea],
    cells: tuple[Array, Array],
) -> tuple[dict[Hashable, Array], dict[Hashable, StudyArea], dict[Hashable, Cells]]:
    """As ``_read``, but in two passes: each species' draw follows the records that are usable."""
    layers = stack
    if (mask := request.options.mask_layer) is not None:
        layers = with_layer_of_same_steps(layers, _MASK, mask)
    values = values_at(layers, *cells, pool.sites.step)
    timeline.refuse_sparse_layers(values)
    if pool.kind not in DRAWN:
        return values, areas, {}
    is_biased = request.many is not None and pool.kind == "effort"
    if request.many is not None and is_biased:
        effort = static_effort(stack, request.records, request.many.bandwidth_km)
        layers = layers.with_layer("the sampling effort", effort)
    seed = derive(request.seed, "pool")
    areas, draws = timeline.draw(
        pool, layers, areas, values, seed, has_mask=mask is not None, has_bias=is_biased
    )
    return values, areas, draws


def _drawn_sites(
    like: Sites, cells: Cells, values: pd.DataFrame, stack: Stack, timeline: Timeline
) -> Sites:
    grid = stack.grid
    places = Places(grid.x.centres(cells.columns), grid.y.centres(cells.rows), grid.crs)
    return Sites.of(
        like.schema,
        like.schema.matrix(values),
        places=places,
        source=Source.BACKGROUND,
        cell=cells.rows * grid.x.size + cells.columns,
    ).assign(**timeline.columns(cells.step))
