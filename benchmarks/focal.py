"""Means within a radius.

Times are in milliseconds, warm, on two cores, for one layer with 20% sea. "Memory" starts from a
loaded Dataset and "Threads" from a tiled GeoTIFF. terra's `focal` (with `fun="mean"`) and SciPy
start from memory, and "Times faster" compares them with Memory. SciPy's time is the better of
`fftconvolve` and `oaconvolve` on two workers, applied to the values and to the valid cells.

Both peers take one window of cells for the whole grid. That is a true circle on the UTM grid,
where the results must be equal. The lon/lat grid spans 40° to 60° north, where it is not, so
only the times compare.
"""

import numpy as np
import pandas as pd
from scipy import fft, signal

import xsdm
from benchmarks.harness import agreement, cores, timed
from xsdm.prepare.focal import focal

TERRA = """
suppressMessages(library(terra)); terraOptions(progress = 0)
r <- rast(paths$path); set.values(r); w <- unname(as.matrix(window)); w[w == 0] <- NA
timed("terra", focal(r, w, "mean", na.rm = TRUE, na.policy = "omit"), values)
"""
# A little over a whole number of cells, so that no centre lies on the rim.
RIM = 0.01
UTM_CELL_KM = 0.03 / 0.9996


def layer(grid, side):
    """The layer, and the height of its cells in km."""
    if grid == "UTM":
        place = {"bounds": (5e5 - 15 * side, 5e6, 5e5 + 15 * side, 5e6 + 30 * side), "crs": 32633}
        cell_km = UTM_CELL_KM
    else:
        place = {"bounds": (0, 40, 30, 60)}
        cell_km = 20 * 111.2 / side
    return xsdm.datasets.virtual_landscape((side, side), **place)[["rainfall"]].compute(), cell_km


def disc(cells):
    steps = np.arange(-cells, cells + 1)
    return (np.hypot(steps[:, None], steps) <= cells + RIM).astype(float)


def by_scipy(convolve, values, window):
    valid = np.isfinite(values)
    with fft.set_workers(2):
        sums = convolve(np.where(valid, values, 0).astype(float), window, "same")
        counts = convolve(valid.astype(float), window, "same")
    return sums / np.where(valid, counts, np.nan)


def compare(settings, grid, side, cells, with_terra):
    env, cell_km = layer(grid, side)
    path = settings.scratch / f"{side}" / "rainfall.tif"
    path.parent.mkdir(exist_ok=True)
    env["rainfall"].rio.to_raster(path, tiled=True)
    lazy = xsdm.open_predictors(path)
    radius_km = (cells + RIM) * cell_km
    ours, result = timed(lambda: focal(env, "rainfall", radius_km=radius_km))
    threads, _ = timed(lambda: focal(lazy, "rainfall", radius_km=radius_km).compute())
    window = disc(cells)
    tries = [
        timed(lambda: by_scipy(convolve, env["rainfall"].values, window))
        for convolve in (signal.fftconvolve, signal.oaconvolve)
    ]
    peers = {"SciPy": min(tries, key=lambda found: found[0])}
    if with_terra:
        tables = {"paths": pd.DataFrame({"path": [str(path)]}), "window": pd.DataFrame(window)}
        peers |= settings.r(TERRA, **tables)
    row = {"Grid": grid, "Cells": side * side, "Radius, cells": cells}
    row |= {"Memory": 1e3 * ours, "Threads": 1e3 * threads}
    for name, (seconds, theirs) in peers.items():
        row |= {name: 1e3 * seconds, f"Times faster than {name}": seconds / ours}
        if grid == "UTM":
            row["Results"] = agreement(result.to_dataarray(), theirs, 1e-5)
    return row


def run(settings):
    sides = settings.size((200, 1024, 3240), (64,))
    middle = settings.size(1024, 64)
    with cores(2):
        by_size = (
            compare(settings, grid, side, 20, with_terra=side <= middle and not settings.quick)
            for grid in ("UTM", "lon/lat")
            for side in sides
        )
        yield "By the grid's size", by_size
        radii = settings.size((5, 10, 20, 40, 80, 160), (5,))
        yield "By the radius", (compare(settings, "UTM", middle, each, False) for each in radii)
