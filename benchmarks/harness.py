"""Timing, inputs, peers in other processes, and the pages."""

import datetime
import importlib.util
import os
import platform
import shutil
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import dask
import numpy as np
import pandas as pd
from llvmlite import binding
from threadpoolctl import threadpool_limits

import xsdm


@dataclass(frozen=True)
class Settings:
    scratch: Path
    data: Path
    nceas: Path | None
    rscript: str
    lleaves: str | None
    quick: bool
    baseline: Path | None = None

    def size(self, full, quick):
        return quick if self.quick else full

    def r(self, code, **tables):
        """Run R, which sees the tables by name and calls ``timed(name, expression)``.

        Returns ``{name: (seconds, values)}``; nothing if R is not installed.
        """
        if not shutil.which(self.rscript):
            return {}
        folder = self.scratch / "r"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name, table in tables.items():
            table.to_csv(folder / f"{name}.csv", index=False, float_format="%.17g")
            code = f'{name} <- read.csv("{name}.csv")\n{code}'
        script = Path(__file__).with_name("timed.R").read_text() + code
        (folder / "peer.R").write_text(script)
        proj = Path(shutil.which(self.rscript)).parents[1] / "share" / "proj"
        environment = (
            os.environ
            | {"OPENBLAS_NUM_THREADS": "1"}
            | ({"PROJ_DATA": str(proj)} if proj.is_dir() else {})
        )
        done = subprocess.run(
            [self.rscript, "peer.R"], cwd=folder, env=environment, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(done.stderr)
        results = {path.stem: np.fromfile(path) for path in folder.glob("*.timed")}
        return {name: (values[0], values[1:]) for name, values in results.items()}


def installed(module):
    return importlib.util.find_spec(module) is not None


@contextmanager
def cores(count):
    """Bind this process, and the peers that it starts, to so many cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(before)[:count])
    try:
        with dask.config.set(num_workers=count), threadpool_limits(count):
            yield
    finally:
        os.sched_setaffinity(0, before)


def timed(action, budget=0.4):
    """The best time and the result. Quick calls run at least twice, so that they are warm."""
    times = []
    while (len(times) < 2 and sum(times) < 4) or (sum(times) < budget and len(times) < 9):
        start = time.perf_counter()
        result = action()
        times.append(time.perf_counter() - start)
    return min(times), result


def agreement(ours, theirs, tolerance=None, correlation=None):
    """Raise unless two results agree: within a tolerance if they should be equal."""
    ours, theirs = np.ravel(ours)[: np.size(theirs)].astype(float), np.ravel(theirs).astype(float)
    if tolerance is not None:
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        return f"within {tolerance:g}"
    found = pd.Series(ours).corr(pd.Series(theirs))
    if not found >= correlation:
        raise AssertionError(f"The results correlate at only {found:.3f}.")
    return f"r = {found:.3f}"


def landscape(side, predictors, **options):
    """Numeric layers only, in memory."""
    env = xsdm.datasets.virtual_landscape(
        (side, side), extra=max(predictors - 5, 0), **{"sea": 0, **options}
    )
    return (
        env[[name for name in ("temperature", "rainfall", *env) if name != "soil"]]
        .pipe(lambda d: d[list(d)[:predictors]])
        .compute()
    )


def spaced(values, count=None):
    """So many cells of a layer, in whole rows that are spread evenly over it."""
    return values[:: max(values.size // (count or values.size), 1)].ravel()[:count]


def cells(env, count=None):
    return pd.DataFrame({name: spaced(layer.values, count) for name, layer in env.items()})


def sites(env, presences, background, seed=0):
    """A table of the predictors, and 1 for the presences of a virtual species."""
    found = xsdm.datasets.virtual_species(env).presences(presences, random_state=seed)
    pool = env.sdm.sample_background(background, random_state=seed)
    table = pd.concat(
        [env.sdm.sample(each)[list(env)] for each in (found, pool)], ignore_index=True
    )
    return table, (np.arange(len(table)) < len(found)).astype(int)


def number(value):
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{float(f'{value:.3g}'):,.10g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def write_page(path, method, tables):
    """``tables`` yields pairs of a heading and rows."""
    title, _, text = method.strip().partition("\n")
    lines = [f"# {title.rstrip('.')}", text, ""]
    for heading, rows in tables:
        table = []
        for row in rows:
            table.append({key: number(value) for key, value in row.items()})
            print(" | ".join(table[-1].values()), flush=True)
        frame = pd.DataFrame(table).fillna("")
        body = [frame.columns, ["---"] * frame.shape[1], *frame.to_numpy()]
        lines += [f"## {heading}", "", *("| " + " | ".join(row) + " |" for row in body), ""]
    machine = (
        f"{os.cpu_count()} cores ({binding.get_host_cpu_name()}), Python "
        f"{platform.python_version()}"
    )
    lines += [
        f"Written by `python -m benchmarks {path.stem}` on {datetime.date.today()}: {machine}.",
        "",
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines))
