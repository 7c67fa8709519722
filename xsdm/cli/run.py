"""``xsdm run`` and ``xsdm demo``: the whole job, from files to a folder of maps and a report."""

from argparse import Namespace
from collections.abc import Hashable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.cli.accounts import left_out
from xsdm.cli.countries import country_flags
from xsdm.cli.downloads import fetch_inputs
from xsdm.cli.inputs import Cleaned, cleaned, read_beside_records, response_columns
from xsdm.cli.map_options import map_options
from xsdm.cli.parser import given
from xsdm.cli.result_names import result_names
from xsdm.cli.results_folder import Results, results_folder
from xsdm.cli.saving import MaskOn, Saver
from xsdm.cli.stages import stage
from xsdm.common.messages import check_choice
from xsdm.datasets import virtual_landscape, virtual_species
from xsdm.evaluation.boyce import correlation
from xsdm.evaluation.knndm import KNNDM
from xsdm.evaluation.time_folds import SpaceTimeBlocks, TimeBlocks
from xsdm.fitting.fit import fit_rasters, fit_species_rasters
from xsdm.fitting.model import Model
from xsdm.fitting.species import SpeciesModels
from xsdm.fitting.splits import CV
from xsdm.grid.grid import Grid
from xsdm.grid.stack import Stack
from xsdm.io.lineage import Lineage
from xsdm.io.occurrences import read_occurrences
from xsdm.io.predictors import open_predictors
from xsdm.io.spreadsheet import write_csv
from xsdm.prepare.masks import background_mask
from xsdm.prepare.scenario_checks import check_something_changes
from xsdm.prepare.scenarios import stack_scenarios
from xsdm.sites.background import KINDS

_FOLDS: dict[str, CV] = {
    "blocks": "spatial",
    "knndm": KNNDM(),
    "time": TimeBlocks(),
    "forward": TimeBlocks(forward=True),
    "space-time": SpaceTimeBlocks(),
}


def run_files(args: Namespace) -> None:
    fetched = country_flags(args)
    with results_folder(args.out, overwrite=args.overwrite) as results:
        records = fetch_inputs(args, results)
        stage("Reading the records and the layers' headers")
        reading = given(args, "nodata", crs="raster_crs")
        env = open_predictors(args.predictors, **reading, **given(args, "categorical", "like"))
        if args.crs == "predictors":
            grid = Grid.of(env)
            grid.require_crs("--crs predictors")
            args.crs = grid.crs
        if records is None:
            locating = given(args, "crs", "x", "y", "layer")
            records = read_occurrences(args.occurrences, keep_absent=True, **locating)
        scenarios = {
            name: open_predictors(path, like=env, **reading) for name, path in args.future or ()
        }
        future = None
        if scenarios:
            Grid.of(env).require_crs("the areas of range change")
            future = stack_scenarios(
                scenarios, static=env, **given(args, "unchanged", "check_units")
            )
            check_something_changes(Stack.of(future, env.data_vars))  # Now, and not after the fit.
        overlays = given(args, "zones", "borders")
        files = [args.occurrences, args.like]
        files += [path for flag, path in overlays.items() if flag not in fetched]
        if args.background is not None and args.background not in KINDS:
            files.append(args.background)
            if not Path(args.background).suffix:
                check_choice("background", args.background, KINDS)
            args.background = read_beside_records(args.background, args)
        if args.survey is not None:
            files.append(args.survey)
            args.survey = read_beside_records(args.survey, args)
        if args.response:
            table = records if args.survey is None else args.survey
            args.response = response_columns(args.response, table.columns)
        if args.species and not _is_many(args):
            raise ValueError("--species needs --species-column.")
        args.match = args.match and dict(args.match)
        results.protect(Lineage.of(env, *scenarios.values(), files=files))
        _run(args, env, records, future, results)
    print(f"Maps, scores, model and report are in {args.out}")


def _is_wide(args: Namespace) -> bool:
    return isinstance(getattr(args, "response", None), list)


def _is_many(args: Namespace) -> bool:
    return _is_wide(args) or bool(given(args, "species_column"))


def _run(
    args: Namespace,
    env: xr.Dataset,
    records: pd.DataFrame,
    future: xr.Dataset | None,
    results: Results,
) -> None:
    options = map_options(args, env)
    by = getattr(args, "species_column", None)
    survey = getattr(args, "survey", None)
    if by is not None:
        check_choice("column", by, records.columns)
        for table in records, survey:
            if table is not None and by in table:
                table[by] = table[by].astype("string")  # As the names after --species are.
    records_used = cleaned(args, env, records, is_survey=False)
    survey_used = None if survey is None else cleaned(args, env, survey, is_survey=True)
    kept, dropped = records_used
    species = None
    if _is_many(args):
        species = args.species or (args.response if by is None else sorted(set(kept[by].dropna())))
    results.reserve(_result_names(args, env, species))

    stage("Fitting and cross-validating")
    models = _fit(args, env, kept, survey_used)
    _account(args, records_used, survey_used, models, results, has_places=options["records"])
    saver = Saver(env, future, options, getattr(args, "intervals", None))
    if isinstance(models, SpeciesModels):
        own = {name: _rows_of(name, dropped, by) for name in models}
        saver.save_many(models, own, results.draft, _mask_on(args, kept))
    else:
        ((name, model),) = models.items()
        saver.save_one(name, model, dropped, results.draft)
    if not options["records"]:
        files = "model.xsdm is" if species is None else "models.xsdm and each model.xsdm are"
        print(f"{files} as confidential as the records. Share only the other results.")


def _rows_of(name: Hashable, table: pd.DataFrame, by: str | None) -> pd.DataFrame:
    return table if by is None else table[(table[by] == name).fillna(False)]


def _result_names(args: Namespace, env: xr.Dataset, species: list[Hashable] | None) -> list[str]:
    names = result_names(
        species,
        scenarios=len(dict(getattr(args, "future", None) or ())),
        is_count=getattr(args, "family", None) == "poisson",
        has_steps=bool(Stack.of(env).extra),
        has_intervals=bool(given(args, "intervals")),
        has_zones=bool(given(args, "zones")),
    )
    if given(args, "survey"):
        names.append("dropped_survey.csv")
    return names


def _mask_on(args: Namespace, kept: pd.DataFrame) -> MaskOn | None:
    buffer = given(args, "buffer_km")
    return partial(background_mask, points=kept, **buffer) if buffer else None


def _fit(
    args: Namespace, env: xr.Dataset, kept: pd.DataFrame, survey: Cleaned | None
) -> Mapping[Hashable, Model]:
    options = given(args, "model", "background", "response", "weights", "groups", "threshold")
    options |= given(args, "family", "effort", "bias", "spatial", "match")
    options |= given(args, "mask", "pca", random_state="seed")
    if survey is not None:
        options["survey"] = survey.kept
    if mask_on := _mask_on(args, kept):
        options["mask"] = mask_on(env)
    if folds := getattr(args, "folds", None):
        options["cv"] = _FOLDS[folds]
    if not _is_many(args):
        model = fit_rasters(env, kept, **options, **given(args, "one_species"))
        return {model.provenance.get("species", ""): model}
    batch = fit_species_rasters(env, kept, **options, **given(args, "species", by="species_column"))
    for name, failure in batch.failures.items():
        print(f"{name} has no model: {failure}")
    return batch


def _account(
    args: Namespace,
    records: Cleaned,
    survey: Cleaned | None,
    models: Mapping[Hashable, Model],
    results: Results,
    *,
    has_places: bool,
) -> None:
    files = [("dropped.csv", "records", records, 0)]
    if survey is not None:
        first = sum(next(iter(models.values())).training.given[:-1])
        files.append(("dropped_survey.csv", "rows of the survey", survey, first))
    for name, what, table, first in files:
        is_wide = _is_wide(args) and table is files[-1][2]
        lost = left_out(table, models, first=first, is_wide=is_wide)
        if not has_places:  # Any column may tell: a locality, a grid reference, a record's ID.
            lost = pd.DataFrame({"row": lost.index + 1, "reason": lost["reason"].to_numpy()})
        write_csv(lost, results.draft / name)
        total = len(table.kept) + len(table.dropped)
        print(f"Kept {total - len(lost):,} of {total:,} {what}.")


def demo(args: Namespace) -> None:
    with results_folder(args.out, overwrite=args.overwrite) as results:
        env = virtual_landscape().compute()
        species = virtual_species(env)
        presences = species.presences(200, random_state=args.seed)
        _run(args, env, presences, None, results)
    print(f"Maps, scores, model and report are in {args.out}")
    mapped = open_predictors(args.out / "suitability.zarr")["suitability"].values
    true = species.suitability.values
    land = np.isfinite(true)
    print(
        "The species is virtual, so the truth is known: the map correlates with it at r = "
        f"{correlation(mapped[land], true[land]):.2f}."
    )
