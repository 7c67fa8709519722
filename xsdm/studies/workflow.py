"""The whole job, from files to a folder of maps and a report. The command line calls this."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from xsdm.common.messages import check_choice, listing, warn
from xsdm.datasets import virtual_landscape, virtual_species
from xsdm.evaluation.boyce import correlation
from xsdm.fitting.fit import fit_rasters
from xsdm.fitting.model import Model
from xsdm.fitting.species import fit_species_rasters
from xsdm.grid.stack import categorical_names
from xsdm.io.lineage import Lineage
from xsdm.io.occurrences import read_occurrences
from xsdm.io.predictors import open_predictors
from xsdm.io.spreadsheet import write_csv
from xsdm.io.write import write
from xsdm.prepare.clean import binomials, clean
from xsdm.prepare.masks import background_mask
from xsdm.prepare.scenarios import stack_scenarios
from xsdm.prepare.thin import thin
from xsdm.project.area import binary
from xsdm.project.change import range_change
from xsdm.project.novelty import novelty
from xsdm.project.predict import predict
from xsdm.report.findings import cautions
from xsdm.report.maps import plot_map
from xsdm.studies.result_names import FUTURE_RESULTS, MODEL_RESULTS, species_folder
from xsdm.studies.results_folder import Results, results_folder

_BACKGROUNDS = ("random", "target-group", "effort")
_BIOCLIM = re.compile(r"bio_?\d+")


@dataclass(frozen=True)
class Job:
    """The options of ``xsdm run`` that act once the files are open."""

    out: Path
    model: str = "ensemble"
    background: str = "random"
    buffer_km: float | None = None
    thin_km: float | None = None
    pca: bool = False
    species_column: str | None = None
    species: Sequence[str] = field(default_factory=tuple)
    one_species: bool = False
    seed: int = 0
    overwrite: bool = False


def run_files(
    job: Job,
    predictors: Sequence[str],
    occurrences: str,
    futures: Mapping[str, str],
    raster_options: Mapping[str, Any],
    record_options: Mapping[str, Any],
    say: Callable[[str], None],
) -> None:
    with results_folder(job.out, overwrite=job.overwrite) as results:
        env = open_predictors(predictors, **raster_options)
        records = read_occurrences(occurrences, keep_absent=True, **record_options)
        scenarios = {
            name: _scenario(name, path, env, raster_options) for name, path in futures.items()
        }
        future = stack_scenarios(scenarios, static=env) if scenarios else None
        background = None if job.background in _BACKGROUNDS else job.background
        files = [occurrences, background, raster_options.get("like")]
        results.protect(Lineage.of(env, *scenarios.values(), files=files))
        run(job, env, records, future, results, say)
    say(f"Maps, scores, model and report are in {job.out}")


def _scenario(name: str, path: str, env: xr.Dataset, options: Mapping[str, Any]) -> xr.Dataset:
    """Open a scenario on today's grid. A misnamed layer must not pass for an unchanged one."""
    scenario = open_predictors(path, **{**options, "categorical": (), "like": env})
    if classes := [layer for layer in map(str, categorical_names(env)) if layer in scenario]:
        scenario = open_predictors(path, **{**options, "categorical": classes, "like": env})
    unchanged = [layer for layer in env.data_vars if layer not in scenario]
    climate = [layer for layer in unchanged if _BIOCLIM.fullmatch(str(layer))]
    unknown = [
        layer
        for layer in scenario.data_vars
        if layer not in env and not _BIOCLIM.fullmatch(str(layer))
    ]
    if climate or (unknown and unchanged) or len(unchanged) == len(env.data_vars):
        raise ValueError(
            f"Scenario {name!r} lacks {listing(climate or unchanged)}; it has "
            f"{listing(scenario.data_vars)}. Layers match by name."
        )
    if unchanged:
        warn(f"Scenario {name!r} has no {listing(unchanged)}, so those stay as they are today.")
    return scenario


def run(
    job: Job,
    env: xr.Dataset,
    records: pd.DataFrame,
    future: xr.Dataset | None,
    results: Results,
    say: Callable[[str], None],
) -> dict[Any, Model]:
    by = job.species_column
    if by is None and (job.species or job.background in _BACKGROUNDS[1:]):
        raise ValueError(
            "--species and a background from other species' records need --species-column."
        )
    title = _single_name(records, job.one_species) if by is None else ""
    kept, dropped = clean(env, records, by=by)
    if kept.empty:
        raise ValueError(f"No record is usable: {dropped['reason'].value_counts().to_dict()}.")
    thinned = thin(env, kept, distance_km=job.thin_km, by=by)
    reason = (
        f"within {job.thin_km:g} km of another record"
        if job.thin_km
        else "in the same cell as another record"
    )
    dropped = pd.concat([dropped, kept.drop(thinned.index).assign(reason=reason)]).sort_index()
    results.reserve(_result_names(job, thinned, has_future=future is not None))
    say(f"Kept {len(thinned):,} of {len(records):,} records.")

    mask = None if job.buffer_km is None else background_mask(env, thinned, buffer_km=job.buffer_km)
    background: Any = job.background
    if background not in _BACKGROUNDS:
        if not Path(background).suffix:
            check_choice("background", background, _BACKGROUNDS)
        background = read_occurrences(background, keep_absent=True)
    options: dict[str, Any] = {"mask": mask, "pca": job.pca, "random_state": job.seed}
    if by is None:
        points = None if isinstance(background, str) else background
        models = {title: fit_rasters(env, thinned, job.model, background=points, **options)}
    else:
        thinned[by], dropped[by] = thinned[by].astype("string"), dropped[by].astype("string")
        batch = fit_species_rasters(
            env,
            thinned,
            job.model,
            by=by,
            background=background,
            species=job.species or None,
            **options,
        )
        models = dict(batch)
        for name, failure in batch.failures.items():
            say(f"{name} has no model: {failure}")
        failures = pd.Series(batch.failures, name="failure", dtype=object).rename_axis("species")
        write_csv(batch.scores.join(failures, how="outer"), results.draft / "species.csv")
    write_csv(dropped, results.draft / "dropped.csv")
    for (name, model), folder in zip(models.items(), _folders(list(models)), strict=True):
        own = dropped if by is None else dropped[(dropped[by] == name).fillna(False)]
        out = results.draft if by is None else results.draft / folder
        _save(model, str(name), future, own, out)
        extra = (f"  Caution      {text}" for text in cautions(model) if text not in model.notes)
        say("\n".join([str(name), repr(model), *extra]).strip())
    return models


def _single_name(records: pd.DataFrame, merge: bool) -> str:
    names = binomials(records)
    found = list(names.value_counts().index)
    if len(found) > 1 and not merge:
        raise ValueError(
            f"Column {names.name!r} names {len(found)} species: {listing(found, 5)}. Add "
            f"--species-column {names.name} to model each, or --one-species if they are "
            "names of one."
        )
    return found[0] if found else ""


def _folders(names: list[Any]) -> list[str]:
    """Safe on every file system, and distinct even where it ignores case."""
    plain = [species_folder(name) for name in names]
    lower = [name.lower() for name in plain]
    return [
        name if lower.count(name.lower()) == 1 else f"{name}-{k + 1}"
        for k, name in enumerate(plain)
    ]


def _result_names(job: Job, records: pd.DataFrame, *, has_future: bool) -> list[str]:
    """What the run will write if every fit succeeds."""
    each = [*MODEL_RESULTS, *FUTURE_RESULTS] if has_future else list(MODEL_RESULTS)
    if job.species_column is None:
        return ["dropped.csv", *each]
    species = list(job.species) or sorted(set(map(str, records[job.species_column].dropna())))
    within = [f"{folder}/{name}" for folder in _folders(species) for name in each]
    return ["dropped.csv", "species.csv", *within]


def _save(
    model: Model, title: str, future: xr.Dataset | None, dropped: pd.DataFrame, out: Path
) -> None:
    model.save(out / "model.xsdm")
    folds = model.fold_scores.rename(lambda fold: f"fold {fold + 1}").T
    write_csv(
        folds.assign(mean=model.scores)[["mean", *folds]].rename_axis("metric"),
        out / "scores.csv",
    )
    write(predict(model.env, model), out / "suitability.zarr")
    suitability = open_predictors(out / "suitability.zarr")["suitability"]
    rasters: dict[str, Any] = {
        "suitability": suitability,
        "presence": binary(suitability, model.threshold),
        "novelty": novelty(model.env, model),
    }
    if future is not None:
        projected = predict(future, model)
        change = range_change(suitability, projected, threshold=model.threshold)
        rasters |= {
            "future": projected,
            "future_novelty": novelty(future, model),
            "range_change": change.map,
        }
        write_csv(change.areas, out / "range_change.csv")
    for name, raster in rasters.items():
        write(raster, out / f"{name}.tif")
    figure, data = Figure(layout="constrained"), model.training
    plot_map(suitability, data.places[data.y] if data.places else None, figure=figure, title=title)
    figure.savefig(out / "suitability.png", dpi=120, bbox_inches="tight")
    model.report(out / "report.html", future=future, dropped=dropped, title=title)


def demo(job: Job, say: Callable[[str], None]) -> None:
    with results_folder(job.out, overwrite=job.overwrite) as results:
        env = virtual_landscape().compute()
        species = virtual_species(env)
        presences = species.presences(200, random_state=job.seed)
        (model,) = run(job, env, presences, None, results, say).values()
    say(f"Maps, scores, model and report are in {job.out}")
    mapped, true = predict(env, model).values, species.suitability.values
    land = np.isfinite(true)
    say(
        "The species is virtual, so the truth is known: the map correlates with it at r = "
        f"{correlation(mapped[land], true[land]):.2f}."
    )
