"""The ``job`` suite's large files of text: a GBIF download and an ESRI ASCII grid."""

import csv
import subprocess
import sys

import numpy as np
import pandas as pd
import rasterio

import xsdm
from benchmarks.harness import agreement, timed

READ = """
import re, sys, time, pandas, xsdm
read = xsdm.read_occurrences
if sys.argv[2] == "pandas":
    read = lambda path: pandas.read_csv(path, sep="\\t", quoting=3)
start = time.perf_counter()
rows = len(read(sys.argv[1]))
peak = re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())
print(rows, time.perf_counter() - start, int(peak[1]) * 1024 / 1e9)
"""


def gbif_lines(block):
    """The header, and so many rows."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            f"text{k}": rng.choice(["Animalia", "Río de Oro", "", "CC_BY_4_0"], block)
            for k in range(38)
        }
    )
    table = table.assign(**{f"key{k}": rng.integers(9**k + 2, size=block) for k in range(8)})
    table = table.assign(gbifID=np.arange(block), locality=[f'"{k} km N' for k in range(block)])
    table = table.assign(
        decimalLatitude=rng.uniform(-60, 60, block).round(5),
        decimalLongitude=rng.uniform(-180, 180, block).round(5),
    )
    header, _, body = (
        table.to_csv(sep="\t", index=False, quoting=csv.QUOTE_NONE).encode().partition(b"\n")
    )
    return header + b"\n", body


def write_copies(path, header, body, copies):
    with path.open("wb") as file:
        file.writelines([header, *[body] * copies])


def read_in_a_process(path, reader):
    """The rows, the seconds, and the peak memory in GB."""
    printed = subprocess.check_output([sys.executable, "-c", READ, path, reader])
    return [float(number) for number in printed.split()]


def records(settings):
    block = settings.size(50_000, 100)
    header, body = gbif_lines(block)
    path = settings.scratch / "gbif.csv"
    if not settings.quick:  # Compiles the kernel.
        write_copies(path, header, body, 5)
        xsdm.read_occurrences(path)
    for copies in settings.size((1, 10, 100), (1,)):
        write_copies(path, header, body, copies)
        row = {"Rows": copies * block, "File, GB": path.stat().st_size / 1e9}
        for reader in "xsdm", "pandas":
            # The first read after writing also pays for flushing the file.
            rows, seconds, memory = min(read_in_a_process(path, reader) for _ in range(2))
            agreement(rows, copies * block, 0)
            row |= {f"{reader}, s": seconds, f"{reader}, peak GB": memory}
        yield row | {"Gain": row["pandas, s"] / row["xsdm, s"]}
    path.unlink()


def ascii_grids(settings):
    width = settings.size(8000, 80)
    band = np.random.default_rng(0).normal(15, 9, (50, width))
    body = pd.DataFrame(band).to_csv(sep=" ", header=False, index=False, float_format="%.3f")
    path = settings.scratch / "grid.asc"

    def with_gdal():
        with rasterio.open(path) as dataset:
            return dataset.read(1)

    for copies in settings.size((25, 100), (1,)):
        height = copies * len(band)
        header = f"ncols {width}\nnrows {height}\nxllcorner 0\nyllcorner 0\ncellsize 0.01\n"
        write_copies(path, header.encode(), body.encode(), copies)
        seconds, ours = timed(lambda: xsdm.open_predictors(path, crs=4326)["grid"].values)
        their_seconds, theirs = timed(with_gdal)
        row = {"Cells": ours.size, "xsdm, s": seconds, "GDAL, s": their_seconds}
        row["Gain"] = their_seconds / seconds
        yield row | {"Results": agreement(ours[::49], theirs[::49], 1e-6)}
    path.unlink()
