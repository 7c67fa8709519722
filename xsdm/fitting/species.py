"""Models of many species: one pass over the rasters, and fits side by side."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr

from xsdm.common.messages import check_choice, warn
from xsdm.common.parallel import active_client, compute, map_threads, serial
from xsdm.common.schema import as_names
from xsdm.common.seeds import RandomState, as_seed, derive
from xsdm.fitting.assemble import (
    POOL_SIZE,
    Sites,
    assemble,
    random_sites,
    raster_sites,
    table_sites,
)
from xsdm.fitting.batch import announce_batch, attempt
from xsdm.fitting.ensemble import as_recipe
from xsdm.fitting.fit import area_pca, describe_rasters, fit_assembled, make_options
from xsdm.fitting.model import Model, SpeciesModels
from xsdm.fitting.training import Options, Recipe
from xsdm.grid.stack import Stack, categorical_names
from xsdm.models.base import CannotFitError
from xsdm.prepare.background import sampling_effort
from xsdm.prepare.pca import PCA
from xsdm.scorers.base import Array
from xsdm.scorers.tiles import is_valid


@dataclass(frozen=True)
class _Batch:
    """All that the fits share. It travels to each worker once."""

    records: Sites
    groups: Any
    background: Sites | None
    categorical: tuple[Hashable, ...]
    recipe: Recipe
    options: Options
    cv: Any
    seed: int
    source: dict[str, Any]

    @cached_property
    def _site_numbers(self) -> Array:
        """Negative for a record that cannot serve as background."""
        records = self.records
        numbers = records.cells
        if numbers is None:
            numbers = pd.factorize(pd.util.hash_pandas_object(records.table, index=False))[0]
        return np.where(~records.absent & records.table.notna().all(axis=1), numbers, -1)

    def sites(self, wanted: Array, taken: Array, seed: int) -> Sites:
        """One of the ``wanted`` records for each site where none of the ``taken`` ones lies."""
        site = self._site_numbers
        rows = np.flatnonzero(wanted & (site >= 0) & ~np.isin(site, site[taken]))
        rows = np.random.default_rng(seed).permutation(rows)
        rows = rows[~pd.Series(site[rows]).duplicated().to_numpy()][:POOL_SIZE]
        return replace(self.records[np.sort(rows)], replicate=None)


def _fit_one(batch: _Batch, code: int, name: Hashable) -> Model:
    own, seed = (
        np.equal(np.asarray(batch.records.species), code),
        derive(batch.seed, "species", name),
    )
    in_group = np.isin(batch.groups, batch.groups[own])
    zeros = batch.sites(in_group, own, seed) if batch.background is None else batch.background
    if not len(zeros):
        raise CannotFitError(
            "No other species of its group has a record elsewhere, to serve as background."
        )
    keep = batch.recipe.keeps_incomplete_rows
    assembled = assemble(batch.records[own], zeros, batch.categorical, keep_incomplete=keep)
    if batch.background is None and not in_group.all():
        outside = assembled.data.schema.matrix(batch.sites(~in_group, in_group, seed).table)
        assembled.data = replace(assembled.data, outside=outside[is_valid(outside).all(axis=1)])
    source = batch.source | {"species": str(name)}
    return fit_assembled(batch.recipe, assembled, batch.options, batch.cv, seed, source)


def _fit_on_worker(batch: _Batch, code: int, name: Hashable) -> Model | str:
    with serial():
        return attempt(_fit_one, batch, code, name)


def _fit_all(
    batch: _Batch, records: pd.DataFrame, by: str, wanted: Iterable[Any] | None
) -> SpeciesModels:
    codes, names = pd.factorize(records[by], sort=True)
    if nameless := int((codes < 0).sum()):
        warn(f"{nameless:,} records name no species in {by!r}; they can serve only as background.")
    chosen = list(names if wanted is None else as_names(wanted))
    for name in chosen:
        check_choice("species", name, names)
    batch = replace(batch, records=replace(batch.records, species=codes))
    jobs = [(names.get_loc(name), name) for name in chosen]
    if active_client() is None:
        results = map_threads(lambda job: attempt(_fit_one, batch, *job), jobs, "fit species")
    else:
        shared = dask.delayed(batch, traverse=False)
        results = compute(
            [dask.delayed(_fit_on_worker)(shared, *job) for job in jobs], "fit species"
        )
    outcomes = dict(zip(chosen, results, strict=True))
    models = SpeciesModels(
        {name: model for name, model in outcomes.items() if isinstance(model, Model)},
        {name: reason for name, reason in outcomes.items() if isinstance(reason, str)},
    )
    announce_batch(models, models.failures)
    return models


def _groups(records: pd.DataFrame, by: str, group: str | None) -> Any:
    for column in filter(None, (by, group)):
        check_choice("column", column, records.columns)
    return np.zeros(len(records), int) if group is None else pd.factorize(records[group])[0]


def fit_species(
    records: pd.DataFrame,
    model: Any = "ensemble",
    *,
    by: str,
    background: Any = "target-group",
    group: str | None = None,
    species: Iterable[Any] | None = None,
    predictors: Iterable[str] | None = None,
    categorical: Iterable[str] = (),
    balance: bool | str = "auto",
    subsample: bool = True,
    pca: bool | PCA = False,
    cv: Any = "spatial",
    random_state: RandomState = None,
) -> SpeciesModels:
    """As ``ds.sdm.fit_species``, from a table that already holds the predictors' values.

    ``background`` is "target-group" or a table. Sites with equal predictors count as one site.
    """
    groups, given = _groups(records, by, group), [] if isinstance(background, str) else [background]
    if not given:
        check_choice("background for a table", background, ["target-group"])
    sites = table_sites([records, *given], predictors, ignore=(by, group))
    source = {
        "background": "points supplied by the analyst" if given else "records of the target group"
    }
    settings = as_recipe(model), make_options(balance, subsample, pca), cv, as_seed(random_state)
    batch = _Batch(
        sites[0], groups, sites[1] if given else None, as_names(categorical), *settings, source
    )
    return _fit_all(batch, records, by, species)


def fit_species_rasters(
    env: xr.Dataset,
    records: pd.DataFrame,
    model: Any = "ensemble",
    *,
    by: str,
    background: Any = "target-group",
    group: str | None = None,
    species: Iterable[Any] | None = None,
    mask: xr.DataArray | None = None,
    bandwidth_km: float = 25,
    predictors: Iterable[str] | None = None,
    balance: bool | str = "auto",
    subsample: bool = True,
    pca: bool | PCA = False,
    cv: Any = "spatial",
    random_state: RandomState = None,
) -> SpeciesModels:
    """Fit a model to each species, over all cores or on the active dask client.

    A species that cannot be fitted is named in ``.failures``, and the rest finish. Other options
    are those of ``ds.sdm.fit``.

    Parameters
    ----------
    by
        The column that names the species.
    background
        "target-group": the cells where other species, but not this one, were recorded. "effort":
        random cells in proportion to the density of all records, smoothed over ``bandwidth_km``.
        "random". Or points. ``mask`` bounds the two random kinds.
    group
        A column within whose values target groups are formed, such as birds and plants. The
        default ensemble's forest also uses the other groups' sites, as a sample of the region.
    species
        Fit only these; the others still serve as background.
    """
    groups, seed = _groups(records, by, group), as_seed(random_state)
    recipe, stack = as_recipe(model), Stack.of(env, as_names(predictors) or None).flat("Fitting")
    kind = background if isinstance(background, str) else "supplied"
    check_choice("background", kind, _ORIGINS)
    sites = raster_sites(stack, [records, background] if kind == "supplied" else [records])
    if kind in ("random", "effort"):
        bias = (
            sampling_effort(env, records, bandwidth_km=bandwidth_km) if kind == "effort" else None
        )
        sites.append(random_sites(stack, seed, mask, bias))
    classes = tuple(name for name in categorical_names(env) if name in stack.names)
    options = make_options(balance, subsample, area_pca(env, stack, pca, mask))
    source = describe_rasters(stack) | {"background": _ORIGINS[kind]}
    batch = _Batch(
        sites[0],
        groups,
        sites[1] if sites[1:] else None,
        classes,
        recipe,
        options,
        cv,
        seed,
        source,
    )
    models = _fit_all(batch, records, by, species)
    for fitted in models.values():
        fitted.env = env
    return models


_ORIGINS = {
    "target-group": "records of the target group",
    "effort": "cells drawn in proportion to sampling effort",
    "random": "random cells",
    "supplied": "points supplied by the analyst",
}
