"""The default job, from files to report.

`xsdm run` is timed as a whole process on two cores, with its kernels already compiled: 19 tiled,
compressed GeoTIFFs of the virtual landscape, 300 records, the default ensemble with five folds, and
every map and the report. Each scenario replaces all 19 layers. A processor that has AVX-512 is also
timed with AVX2 alone, which is what most laptops have. BLAS has one thread, which favours 0.1.0.

biomod2 does the same job on a million cells with its own defaults: a forest, maxnet and gbm against
10,000 pseudo-absences, each fitted to five folds and once to all sites, and one map of the mean of
those last three. xsdm's ensemble has four members, and is itself scored in each fold. biomod2 uses
one core, so that table compares processor time. Start-up is the loading of the language, the
libraries and xsdm's kernels; without it, xsdm's time is that of a second job in the same process.

The steps are timed in memory, on a window of 1,024² cells of the same landscape. Rough ones have
noise of half a standard deviation added to every cell. Richness is of a quarter of that window.

The GBIF file has 50 columns and is read in a process of its own, so that its peak memory shows;
pandas is given the right options, and makes no points. The ASCII grid is opened and read whole.

`python -m benchmarks.job TABLE...` rewrites single tables, and `--help` lists them. If 0.1.0 or R
is not given, their times are kept from this page, and the row says so.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np

import xsdm
from benchmarks import job_files
from benchmarks.harness import Settings, agreement, timed, write_page
from benchmarks.rerun import merged_tables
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
# CV.do.full.models would fit the full models twice.
folds <- bm_CrossValidation(data, strategy = "kfold", k = 5, nb.rep = 1, do.full.models = TRUE)
fitted <- BIOMOD_Modeling(
  data, modeling.id = "job", models = c("RF", "MAXNET", "GBM"), CV.strategy = "user.defined",
  CV.user.table = folds[, colnames(folds) != "_allData_allRun"], CV.do.full.models = FALSE,
  metric.eval = "TSS", var.import = 0, seed.val = 1)
full <- grep("_PA1_allRun_", get_built_models(fitted), value = TRUE)
stopifnot(length(full) == 3, length(get_built_models(fitted)) == 18)
ensemble <- BIOMOD_EnsembleModeling(
  fitted, models.chosen = full, em.by = "PA+run", em.algo = "EMmean", metric.eval = "TSS",
  metric.select = "TSS", metric.select.thresh = 0, metric.select.dataset = "calibration")
members <- BIOMOD_Projection(
  fitted, proj.name = "now", new.env = layers, models.chosen = full, build.clamping.mask = FALSE)
map <- BIOMOD_EnsembleForecasting(ensemble, bm.proj = members)
used <- c(sum(proc.time()[1:2]), sum(start[1:2]))
writeBin(c(used, values(get_predictions(map))[, 1]), "biomod2.timed")
"""
SAME_JOB = """
import sys, time, xsdm
folder = sys.argv[1]
for _ in range(2):
    env = xsdm.open_predictors(f"{folder}/now")
    model = env.sdm.fit(xsdm.read_occurrences(f"{folder}/records.csv"), random_state=0)
    xsdm.write(env.sdm.predict(model), f"{folder}/out/suitability.tif", overwrite=True)
    print(time.process_time())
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
    (folder / "out").mkdir()
    if not settings.quick:
        run_job(ROOT, VECTORS[0], folder)  # Compiles the kernels.
        _, with_report = run_job(ROOT, VECTORS[0], folder)
    first, both = map(float, python(ROOT, VECTORS[0], "-c", SAME_JOB, folder)[0].split())
    jobs = {"Fit, folds and map": first, "The same, without start-up": both - first}
    if not settings.quick:
        jobs["`xsdm run`, which adds novelty, areas and a report"] = with_report
    rows = [{"Job": job, "Cells": f"{side:,}²", "xsdm, s": own} for job, own in jobs.items()]
    code = BIOMOD2.replace("FOLDER", str(folder)).replace("ABSENCES", settings.size("10000", "500"))
    for whole, values in settings.r(code).values():
        maps = agreement(mapped(folder), values[1:], correlation=0.8)
        for row, seconds in zip(rows, [whole, whole - values[0], whole], strict=False):
            row |= {"biomod2, s": seconds, "Gain": seconds / row["xsdm, s"], "Maps": maps}
    yield from rows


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
    if not folder.exists():
        write_inputs(folder, settings.size(4096, 128), 0)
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


TABLES = {
    "run": ("`xsdm run`", whole_runs),
    "biomod2": ("Beside biomod2, in processor time", against_biomod2),
    "steps": ("The steps", steps),
    "cluster": ("One map from the files, on threads and on a default `LocalCluster`", on_a_cluster),
    "records": ("`read_occurrences` on a GBIF download", job_files.records),
    "ascii": ("An ESRI ASCII grid", job_files.ascii_grids),
}


def run(settings):
    for heading, rows in TABLES.values():
        yield heading, rows(settings)


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.job", description="Time some tables again, and keep the others."
    )
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "benchmarks" / "job.md")
    parser.add_argument("--baseline", type=Path, help="a checkout of xsdm 0.1.0")
    parser.add_argument("--rscript", default="", help="with biomod2 and terra")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to check that it runs")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        settings = Settings(
            Path(scratch), ROOT, None, args.rscript, None, args.quick, args.baseline
        )
        fresh = {heading: rows(settings) for heading, rows in map(TABLES.get, args.tables)}
        headings = [heading for heading, _ in TABLES.values()]
        write_page(args.page, __doc__, merged_tables(args.page, headings, fresh))


if __name__ == "__main__":
    main()
