"""``xsdm run`` and ``xsdm demo``: the whole job, from files to a folder of maps and a report."""

from argparse import Namespace
from collections.abc import Hashable
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.cli.outputs import save_model_results
from xsdm.cli.parser import given
from xsdm.cli.result_names import result_names, species_folders
from xsdm.cli.results_folder import Results, results_folder
from xsdm.cli.stages import stage
from xsdm.common.messages import check_choice
from xsdm.datasets import virtual_landscape, virtual_species
from xsdm.evaluation.boyce import correlation
from xsdm.fitting.fit import fit_rasters, fit_species_rasters
from xsdm.fitting.model import Model
from xsdm.grid.grid import Grid
from xsdm.grid.stack import Stack
from xsdm.io.lineage import Lineage
from xsdm.io.occurrences import read_occurrences
from xsdm.io.predictors import open_predictors
from xsdm.io.spreadsheet import write_csv
from xsdm.prepare.clean import clean
from xsdm.prepare.masks import background_mask
from xsdm.prepare.scenario_checks import check_something_changes
from xsdm.prepare.scenarios import stack_scenarios
from xsdm.prepare.thin import thin
from xsdm.report.findings import cautions
from xsdm.sites.background import KINDS

_REASONS = {
    "sharing a cell": "in the same cell as another record",
    "with missing predictors": "missing predictors",
}


def run_files(args: Namespace) -> None:
    if args.species and args.species_column is None:
        raise ValueError("--species needs --species-column.")
    with results_folder(args.out, overwrite=args.overwrite) as results:
        stage("Reading the records and the layers' headers")
        reading = given(args, "nodata", crs="raster_crs")
        env = open_predictors(args.predictors, **reading, **given(args, "categorical", "like"))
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
        files = [args.occurrences, args.like]
        if args.background is not None and args.background not in KINDS:
            files.append(args.background)
            args.background = _read_background(args)
        results.protect(Lineage.of(env, *scenarios.values(), files=files))
        _run(args, env, records, future, results)
    print(f"Maps, scores, model and report are in {args.out}")


def _read_background(args: Namespace) -> pd.DataFrame:
    """The flags of the records describe this file too, unless it is plainly laid out otherwise."""
    if not Path(args.background).suffix:
        check_choice("background", args.background, KINDS)
    attempts = [given(args, "crs", "x", "y"), given(args, "crs"), {}]
    errors = []
    for options in attempts:
        try:
            return read_occurrences(args.background, keep_absent=True, **options)
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _run(
    args: Namespace,
    env: xr.Dataset,
    records: pd.DataFrame,
    future: xr.Dataset | None,
    results: Results,
) -> None:
    by = getattr(args, "species_column", None)
    if by is not None:
        check_choice("column", by, records.columns)
        records[by] = records[by].astype("string")  # As the names after --species are.
    kept, dropped = _usable(args, env, records, by)
    species = None if by is None else args.species or sorted(kept[by].dropna().unique())
    results.reserve(result_names(species, has_future=future is not None))

    stage("Fitting and cross-validating")
    options = given(args, "model", "background", "response", "weights", "groups", "threshold")
    options |= given(args, "mask", "pca", random_state="seed")
    if buffer := given(args, "buffer_km"):
        options["mask"] = background_mask(env, kept, **buffer)
    models: dict[Hashable, Model]
    if by is None:
        model = fit_rasters(env, kept, **options, **given(args, "one_species"))
        models = {model.provenance.get("species", ""): model}
    else:
        batch = fit_species_rasters(env, kept, by=by, **options, **given(args, "species"))
        models = batch.models
        for name, failure in batch.failures.items():
            print(f"{name} has no model: {failure}")
        failures = pd.Series(batch.failures, name="failure", dtype=object).rename_axis("species")
        write_csv(batch.scores.join(failures, how="outer"), results.draft / "species.csv")

    reasons = pd.concat([model.left_out for model in models.values()])
    reasons = reasons.replace(_REASONS)
    left_out = kept.iloc[reasons.index].assign(reason=reasons.to_numpy())
    write_csv(pd.concat([dropped, left_out]).sort_index(), results.draft / "dropped.csv")
    print(f"Kept {len(kept) - len(left_out):,} of {len(records):,} records.")
    for (name, model), folder in zip(models.items(), species_folders(list(models)), strict=True):
        own = dropped if by is None else dropped[(dropped[by] == name).fillna(False)]
        out = results.draft if by is None else results.draft / folder
        save_model_results(model, env, future, out, title=str(name), dropped=own)
        extra = (f"  Caution      {text}" for text in cautions(model) if text not in model.notes)
        print("\n".join([str(name), repr(model), *extra]).strip())


def _usable(
    args: Namespace, env: xr.Dataset, records: pd.DataFrame, by: str | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The records to fit, and the others with their reasons."""
    judged_by = by or (None if given(args, "one_species") else "auto")
    looked_at = env
    if not given(args, "thin_km", "buffer_km"):
        # One layer shows the sea. The fit must read the others anyway, and counts what they lack.
        looked_at = env.assign(dict.fromkeys(Stack.of(env).names[1:], 0))
    kept, dropped = clean(looked_at, records, by=judged_by, **given(args, "response", "wild_only"))
    if kept.empty:
        raise ValueError(f"No record is usable: {dropped['reason'].value_counts().to_dict()}.")
    if not (distance := given(args, distance_km="thin_km")):
        return kept, dropped
    thinned = thin(env, kept, by=by, **distance)
    crowded = kept.drop(thinned.index).assign(
        reason=f"within {args.thin_km:g} km of another record"
    )
    return thinned, pd.concat([dropped, crowded])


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
