"""The default job, from files to report.

`xsdm run` is timed as a whole process on two cores, with its kernels already compiled: 19 tiled,
compressed GeoTIFFs of the virtual landscape, 300 records, the default ensemble with five folds, and
every map and the report. Each scenario replaces all 19 layers. A processor that has AVX-512 is also
timed with AVX2 alone, which is what most laptops have. BLAS has one thread, which favours 0.1.0.

biomod2 does the same job on a million cells with its own defaults: a forest, maxnet and gbm against
10,000 pseudo-absences, five folds, the mean of the three full models, and one map. It uses one
core, so that table compares processor time. xsdm also writes novelty and a report there.

The steps are timed in memory, on a window of 1,024² cells of the same landscape. Rough ones have
noise of half a standard deviation added to every cell. Richness is of a quarter of that window.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np

import xsdm
from benchmarks.harness import agreement, timed
from xsdm.scorers.lanes import REGISTER_BYTES

ROOT = Path(__file__).parents[1]
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
VECTORS = {64: ["AVX-512", "AVX2"], 32: ["AVX2"]}.get(REGISTER_BYTES, ["128 bits"])
BIOMOD2 = """
suppressMessages({library(biomod2); library(terra)})
start <- proc.time()
layers <- rast(list.files("FOLDER/now", full.names = TRUE))
records <- read.csv("FOLDER/records.csv")
data <- BIOMOD_FormatingData(
  resp.name = "species", resp.var = rep(1, nrow(records)), resp.xy = records, expl.var = layers,
  PA.nb.rep = 1, PA.nb.absences = ABSENCES, PA.strategy = "random", seed.val = 1)
fitted <- BIOMOD_Modeling(
  data, modeling.id = "job", models = c("RF", "MAXNET", "GBM"), CV.strategy = "kfold", CV.k = 5,
  CV.nb.rep = 1, CV.do.full.models = TRUE, metric.eval = "TSS", var.import = 0, seed.val = 1)
full <- grep("_PA1_allRun_", get_built_models(fitted), value = TRUE)
stopifnot(length(full) == 3)
ensemble <- BIOMOD_EnsembleModeling(
  fitted, models.chosen = full, em.by = "PA+run", em.algo = "EMmean", metric.eval = "TSS",
  metric.select = "TSS", metric.select.thresh = 0, metric.select.dataset = "calibration")
members <- BIOMOD_Projection(
  fitted, proj.name = "now", new.env = layers, models.chosen = full, build.clamping.mask = FALSE)
map <- BIOMOD_EnsembleForecasting(ensemble, bm.proj = members)
used <- proc.time() - start
writeBin(c(sum(used[1:2]), values(get_predictions(map))[, 1]), "biomod2.timed")
"""


def write_inputs(folder, side, scenarios):
    env = xsdm.datasets.virtual_landscape((side, side), extra=14).drop_vars("soil").compute()
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512}
    packing = {"compress": "deflate", "predictor": 3, "zlevel": 1}
    for number in range(scenarios + 1):
        own = folder / (f"future{number}" if number else "now")
        own.mkdir(parents=True)
        for name, layer in env.items():
            path = own / f"{name}.tif"
            if number and name not in ("temperature", "winter_cold", "rainfall"):
                path.hardlink_to(folder / "now" / path.name)
                continue
            changed = layer * (1 - 0.03 * number) if name == "rainfall" else layer + number
            changed.rio.write_nodata(np.nan).rio.to_raster(path, **layout, **packing)
    records = xsdm.datasets.virtual_species(env).presences(300, random_state=0)
    table = records.get_coordinates().set_axis(["lon", "lat"], axis=1)
    table.to_csv(folder / "records.csv", index=False)


def python(source, vectors, *arguments):
    """Run the xsdm in a folder. Returns what it printed, its time, and its processor time."""
    environment = os.environ | {"PYTHONPATH": str(source), "OPENBLAS_NUM_THREADS": "1"}
    if vectors != VECTORS[0]:
        environment |= AVX2
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=source,
        env=environment,
        capture_output=True,
        text=True,
    )
    seconds = time.perf_counter() - start
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        raise RuntimeError(done.stderr)
    processor = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return done.stdout, seconds, processor


def run_job(source, vectors, folder, scenarios=0):
    shutil.rmtree(folder / "out", ignore_errors=True)
    futures = [f"s{number}={folder}/future{number}" for number in range(1, scenarios + 1)]
    arguments = ["--predictors", folder / "now", "--occurrences", folder / "records.csv"]
    arguments += ["--out", folder / "out", *(["--future", *futures] if futures else [])]
    return python(source, vectors, "-m", "xsdm", "run", *arguments)[1:]


def mapped(folder):
    (layer,) = xsdm.open_predictors(folder / "out" / "suitability.tif").values()
    return layer.values


def versions(settings):
    return {"0.1.0": settings.baseline, "now": ROOT} if settings.baseline else {"now": ROOT}


def whole_runs(settings):
    small = settings.scratch / "small"
    write_inputs(small, 128, 1)
    side = settings.size(4096, 128)
    folder = settings.scratch / "large"
    write_inputs(folder, side, 4)
    cases = [(vectors, scenarios) for vectors in VECTORS for scenarios in (0, 4)]
    for vectors, scenarios in settings.size(cases, cases[1:2]):
        row = {"Cells": f"{side:,}²", "Scenarios": scenarios, "Kernels": vectors}
        maps = []
        for name, source in versions(settings).items():
            if not settings.quick:
                run_job(source, vectors, small, min(scenarios, 1))  # Compiles the kernels.
            row[f"{name}, s"], _ = run_job(source, vectors, folder, scenarios)
            maps.append(mapped(folder))
        if settings.baseline:
            row["Gain"] = row["0.1.0, s"] / row["now, s"]
            row["Maps"] = agreement(*maps, correlation=0.99)
        yield row


def against_biomod2(settings):
    folder = settings.scratch / "million"
    side = settings.size(1024, 64)
    write_inputs(folder, side, 0)
    _, processor = run_job(ROOT, VECTORS[0], folder)
    row = {"Cells": f"{side:,}²", "xsdm, s": processor}
    code = BIOMOD2.replace("FOLDER", str(folder)).replace("ABSENCES", settings.size("10000", "500"))
    for seconds, values in settings.r(code).values():
        row |= {"biomod2, s": seconds, "Gain": seconds / processor}
        row["Maps"] = agreement(mapped(folder), values, correlation=0.8)
    yield row


def steps(settings):
    # Kernels, predictors, roughness, and species for richness.
    shapes = [(19, 0, 100), (19, 0.5, 0), (3, 0, 0), (60, 0, 0)]
    for vectors, case in product(VECTORS, settings.size(shapes, [(3, 0.5, 2)])):
        predictors, roughness, species = case
        arguments = (
            Path(__file__).with_name("job_steps.py"),
            json.dumps([settings.size(1024, 64), *case]),
        )
        found = {
            name: json.loads(python(source, vectors, *arguments)[0])
            for name, source in versions(settings).items()
        }
        for step, seconds in found["now"].items():
            row = {"Step": f"richness of {species}" if step == "richness" else step}
            row |= {"Predictors": predictors, "Landscape": "rough" if roughness else "smooth"}
            row |= {"Kernels": vectors, "now, s": seconds}
            if settings.baseline:
                row |= {"0.1.0, s": found["0.1.0"][step], "Gain": found["0.1.0"][step] / seconds}
            yield row


def on_a_cluster(settings):
    from distributed import Client, LocalCluster

    folder = settings.scratch / "large"
    env = xsdm.open_predictors(folder / "now")
    records = xsdm.read_occurrences(folder / "records.csv")
    models = {
        name: env.sdm.fit(records, name, cv=None, random_state=0) for name in ("ensemble", "maxent")
    }

    def seconds():
        return {
            name: timed(lambda: float(env.sdm.predict(model).sum()))[0]
            for name, model in models.items()
        }

    threads = seconds()
    with (
        LocalCluster(host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster),
    ):
        for model in models.values():  # The workers import xsdm, and load the kernels.
            env.isel(y=slice(64)).sdm.predict(model).compute()
        workers = seconds()
    for name in models:
        row = {"Model": name, "Threads, s": threads[name], "LocalCluster, s": workers[name]}
        yield row | {"Ratio": workers[name] / threads[name]}


def run(settings):
    yield "`xsdm run`", whole_runs(settings)
    yield "Beside biomod2, in processor time", against_biomod2(settings)
    yield "The steps", steps(settings)
    yield (
        "One map from the files, on threads and on a default `LocalCluster`",
        on_a_cluster(settings),
    )
