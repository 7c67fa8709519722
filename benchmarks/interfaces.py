"""Each call through each interface.

Times are in seconds on two cores, warm, with the processor time of all processes in brackets. The
small study has 100² cells and 100 sites; the large one 1,000² cells and 2,000 sites. Both have six
predictors, the default models, and 10 refits. Shapley values are of a corner of 160² cells at most;
limiting factors and intervals, of 500².

*Table* holds the same sites or cells as rows. *Memory* is a loaded Dataset. *Threads* and *Cluster*
read GeoTIFFs lazily, in the default chunks, which here makes one. The cluster is a `LocalCluster`
of two worker processes with a thread each. A summary of a map includes its prediction. The suite
stops if the interfaces' results differ.

`xsdm run` is timed within one process, and so without the [start-up](startup.md).
"""

import contextlib
import io
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import NamedTuple

import dask
import numpy as np

import xsdm
from benchmarks.harness import agreement, cores, number
from benchmarks.interfaces_inputs import SPECIES, Study
from xsdm import cli
from xsdm.evaluation import KNNDM

TOLERANCE = 1e-5
ON_LAYERS = "Memory", "Threads", "Cluster"


class Call(NamedTuple):
    """Each action gives numbers, which must be the same through every interface."""

    name: str
    on_layers: Callable | None
    on_table: Callable | None = None


def fits(study):
    names = list(study.memory.env)
    tables = study.tables

    def fit(name, sites, layers="env", many=False, **options):
        options |= {"model": study.algorithm, "random_state": 0}
        if sites == "records":
            options["background"] = "background"

        def held_out(fit, tables, **more):
            given = {key: tables[key] for key in ("survey", "background") if key in options}
            fitted = fit(tables[sites], **options | given, **more)
            models = fitted.values() if many else [fitted]
            return np.concatenate([model.held_out["predicted"] for model in models])

        def on_layers(own):
            sdm = getattr(own, layers).sdm
            points = {name: getattr(study, name) for name in ("records", "survey", "background")}
            return held_out(sdm.fit_species if many else sdm.fit, points, mask="all")

        on_table = partial(held_out, xsdm.fit_species if many else xsdm.fit, tables)
        return Call(name, on_layers, partial(on_table, predictors=names, categorical=["soil"]))

    yield fit("`fit`, a survey", "survey", response="ash")
    yield fit("`fit_species`, a community of 4", "survey", many=True, response=SPECIES)
    yield fit("`fit`, counts", "survey", response="birds", family="poisson", effort="hours")
    yield fit("`fit(survey=)`", "records", survey="survey", response="ash")
    yield fit("`fit(bias=)`", "records", "biased", bias=["travel"])
    yield fit("`fit(spatial=True)`", "records", spatial=True)
    yield fit("`fit(cv=KNNDM())`", "records", cv=KNNDM())
    yield Call(
        "`fit`, dated",
        lambda own: own.dated.sdm.fit(study.records, study.algorithm, random_state=0).scores["auc"],
    )
    yield Call(
        "`bootstrap`",
        lambda own: corner(own, 16).sdm.uncertainty(study.model.bootstrap(study.refits)),
    )


def preparations(study):
    records = study.records
    names = list(study.memory.env)
    yield Call("`sample`, dated", lambda own: own.dated.sdm.sample(records)["heat"])
    yield Call("`focal`, 25 km", lambda own: own.env.sdm.focal(names, radius_km=25).to_dataarray())
    yield Call(
        "`select_predictors(records=)`",
        lambda own: np.isin(names, own.env.sdm.select_predictors(records=records)),
        lambda: np.isin(
            names,
            xsdm.select_predictors(
                study.tables["background"][names], records=study.tables["records"]
            ),
        ),
    )
    halves = records[::2], records[1::2]
    yield Call(
        "`niche_shift`, 99 repeats",
        lambda own: xsdm.niche_shift(own.env, *halves, repeats=99, random_state=0).D,
    )


def maps(study):
    table = study.tables["cells"]
    survey = partial(study.fit, study.survey, cv=None)
    models = {
        "a survey": survey(response="ash"),
        "counts": survey(response="birds", family="poisson", effort="hours"),
        "`survey=`": study.fit(study.records, survey=study.survey, response="ash", cv=None),
        "`bias=`": study.fit(study.records, "biased", bias=["travel"], cv=None),
        "`spatial=True`": study.spatial,
    }
    for name, model in models.items():
        yield Call(
            f"`predict`, {name}",
            lambda own: own.env.sdm.predict(model),
            lambda: model.predict(table),
        )
    community = study.community
    yield Call(
        "`predict`, a community of 4",
        lambda own: own.env.sdm.predict(community),
        lambda: [each.predict(table) for each in community.values()],
    )
    yield Call("`weighted_richness`", lambda own: own.env.sdm.weighted_richness(community))


def corner(layers, side):
    return layers.env.isel(x=slice(-side, None), y=slice(side))


def explanations(study):
    model = study.model
    rows = corner(study.memory, 160).to_dataframe(["y", "x"]).reset_index(drop=True)
    yield Call(
        "`shapley`",
        lambda own: corner(own, 160).sdm.shapley(model),
        lambda: xsdm.explain.shapley(model, rows).T,
    )
    yield Call("`limiting_factor`", lambda own: corner(own, 500).sdm.limiting_factor(model))
    yield Call("`applicability`", lambda own: own.env.sdm.applicability(model).to_dataarray())
    refitted = study.refitted
    yield Call("`interval`", lambda own: corner(own, 500).sdm.interval(refitted).to_dataarray())
    yield Call("`area_interval`", lambda own: corner(own, 500).sdm.area_interval(refitted))


def summaries(study):
    model = study.model
    reserves = study.reserves
    cut = {"threshold": model.threshold}

    def mapped(own):
        return own.env.sdm.predict(model)

    def change(own):
        return xsdm.range_change(mapped(own), own.future.sdm.predict(model), **cut)

    def saved():
        study.community.save(study.folder / "models.xsdm", overwrite=True)
        return xsdm.load(study.folder / "models.xsdm").thresholds

    def report(own):
        study.community.report(study.folder / "species.html", env=own.env, overwrite=True)
        return (study.folder / "species.html").read_text().count("<td")

    yield Call(
        "`zonal`", lambda own: mapped(own).sdm.zonal(reserves, by="name", **cut).to_dataarray()
    )
    yield Call("`protected`", lambda own: mapped(own).sdm.protected(reserves, **cut).to_dataarray())
    yield Call("`centre`", lambda own: mapped(own).sdm.centre(**cut).to_dataarray())
    yield Call("`RangeChange.zonal`", lambda own: change(own).zonal(reserves, by="name"))
    yield Call("`RangeChange.agreement`", lambda own: change(own).agreement().to_dataarray())
    yield Call(
        "`niche_overlap` of 4",
        lambda own: xsdm.niche_overlap(own.env.sdm.predict(study.community))["D"],
    )
    yield Call("`SpeciesModels.save` and `load`", None, saved)
    yield Call("`SpeciesModels.report`", report)


def measured(action, client=None, runs=1):
    """The text of the last run's times, and its result."""

    def processor():
        workers = client.run(time.process_time).values() if client else ()
        return time.process_time() + sum(workers)

    for _ in range(runs):
        used = processor()
        start = time.perf_counter()
        result = np.asarray(action(), float)
        seconds = time.perf_counter() - start
        used = processor() - used
    return f"{number(round(seconds, 3))} ({number(round(used, 3))})", result


def compared(call, study, interfaces, client, runs):
    times = dict.fromkeys(["Table", *ON_LAYERS], "")
    results = []
    if call.on_table:
        times["Table"], result = measured(call.on_table, runs=runs)
        results.append(result)
    if call.on_layers:
        for name in interfaces:
            action = partial(call.on_layers, study.memory if name == "Memory" else study.lazy)
            workers = client if name == "Cluster" else None
            with dask.config.set(scheduler=workers):
                times[name], result = measured(action, workers, runs)
            results.append(result)
    for result in results[1:]:
        agreement(result, results[0], TOLERANCE)
    return times


def calls(studies, settings):
    from distributed import Client, LocalCluster

    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = {"n_workers": 2, "threads_per_worker": 1, "processes": not settings.quick}
    in_turn = cycle(ON_LAYERS)  # A quick run takes one for each call.
    with (
        LocalCluster(**loopback, **workers) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        for group in fits, preparations, maps, explanations, summaries:
            for sizes in zip(*map(group, studies.values()), strict=True):
                for (size, study), call in zip(studies.items(), sizes, strict=True):
                    # The small study goes first, and its first run loads the code for both.
                    runs = 2 if size == "small" else 1
                    interfaces = settings.size(ON_LAYERS, [next(in_turn)])
                    times = compared(call, study, interfaces, client, runs)
                    yield {"Call": call.name, "Size": size} | times


def commands(study):
    """The arguments of `xsdm run`, by what they add."""
    files = study.files()

    def given(sites, *flags, layers="env"):
        return ["--predictors", *study.paths[layers], "--occurrences", files[sites], *flags]

    counts = "--response", "birds", "--family", "poisson", "--effort", "hours"
    return {
        "Nothing": given("records"),
        "`--zones`": given("records", "--zones", files["reserves"], "--zones-by", "name"),
        "`--intervals`": given("records", "--intervals", study.refits),
        "`--spatial`": given("records", "--spatial"),
        "`--folds knndm`": given("records", "--folds", "knndm"),
        "`--family poisson`": given("survey", *counts),
        "`--species-column`, 4 species": given(
            "long", "--species-column", "species", "--response", "seen"
        ),
        "Dated predictors, 6 months": given("records", layers="dated"),
    }


def run_command(study, arguments):
    arguments = ["run", *arguments, "--model", study.algorithm]
    arguments += ["--out", study.folder / "out", "--overwrite"]
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        status = cli.main(list(map(str, arguments)))
    if status:
        raise RuntimeError(printed.getvalue())
    return status


def command_line(studies, settings):
    arguments = {size: commands(study) for size, study in studies.items()}
    first = next(iter(studies))
    names = list(arguments[first])
    if not settings.quick:
        run_command(studies[first], arguments[first]["Nothing"])  # Loads the code.
    for name in settings.size(names, names[1:2]):
        row = {"Added": name}
        for size, study in studies.items():
            row[size.capitalize()], _ = measured(partial(run_command, study, arguments[size][name]))
        yield row


def run(settings):
    sizes = settings.size({"small": (100, 100), "large": (1000, 2000)}, {"tiny": (30, 60)})
    models = settings.size(("ensemble", 10), ("glm", 2))
    studies = {name: Study(settings.scratch / name, *own, *models) for name, own in sizes.items()}
    with cores(2):
        yield "Calls", calls(studies, settings)
        yield "`xsdm run`", command_line(studies, settings)
