"""Start-up, and the command line.

Each row is the best of several new processes, in seconds. "Cold" runs have an empty kernel cache,
so they include compiling. The first prediction is timed within its process, from after
`import xsdm`: it loads a BRT's model file and maps Bradypus-sized layers.
"""

import os
import subprocess
import sys
import time

import xsdm

FIRST_PREDICTION = """
import time, xsdm
start = time.perf_counter()
xsdm.open_predictors("layers").sdm.predict(xsdm.load("model.xsdm")).compute()
print(time.perf_counter() - start)
"""


def process(settings, *arguments, repeats=5, cold=False):
    best = float("inf")
    for _ in range(settings.size(repeats, 1)):
        cache = (
            {"NUMBA_CACHE_DIR": str(settings.scratch / str(time.time_ns()))}
            if cold and not settings.quick
            else {}
        )
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=settings.scratch,
            env=os.environ | cache,
            capture_output=True,
            check=True,
        )
        best = min(
            best,
            float(done.stdout) if FIRST_PREDICTION in arguments else time.perf_counter() - start,
        )
    return best


def rows(settings):
    env = xsdm.datasets.virtual_landscape((192, 186)).compute()
    for name, layer in env.items():
        xsdm.write(layer, settings.scratch / "layers" / f"{name}.tif")
    records = xsdm.datasets.virtual_species(env).presences(100, random_state=0)
    env.sdm.fit(records, "brt", cv=2, random_state=0).save(settings.scratch / "model.xsdm")
    jobs = {
        "`import xarray, rioxarray`": ["-c", "import xarray, rioxarray"],
        "`import xsdm`": ["-c", "import xsdm"],
        "`xsdm --help`": ["-m", "xsdm", "--help"],
        "First prediction": ["-c", FIRST_PREDICTION],
        "`xsdm predict`": [
            "-m",
            "xsdm",
            "predict",
            "model.xsdm",
            "--predictors",
            "layers",
            "--out",
            "p.tif",
            "--overwrite",
        ],
    }
    for job, arguments in jobs.items():
        yield {"Job": job, "Warm": process(settings, *arguments)}
    runs = {} if settings.quick else {"`xsdm demo`": ["demo"]}
    if (folder := settings.data / "bradypus").is_dir() and not settings.quick:
        common = [
            "run",
            "--predictors",
            folder,
            "--categorical",
            "biome",
            "--out",
            "out",
            "--occurrences",
        ]
        runs |= {
            f"`xsdm run` on {name}": [*common, folder / name]
            for name in ("bradypus.csv", "acaule.csv")
        }
    for job, arguments in runs.items():
        times = [
            process(settings, "-m", "xsdm", *arguments, "--overwrite", repeats=1, cold=cold)
            for cold in (False, True)
        ]
        yield {"Job": job, "Warm": times[0], "Cold": times[1]}


def run(settings):
    yield "Two cores", rows(settings)
