"""Zonal statistics.

Reserves are ragged polygons of 40 corners, whose sizes vary as real ones do, from less than a cell
to a hundred thousand cells; together they are a third as large as the map. The map is float32, in
longitude and latitude. Every side has one core, and finds each reserve's mean with partial cells.
xsdm's times include checking the polygons, weighting by true area, and the area above a threshold.
terra runs `extract(exact = TRUE)` on a small map with as many cells a reserve, and is compared by
the cell. exactextract is called on each scenario as a NumPy array, which it reads faster than a
DataArray. Memory is the most that NumPy and Python held at once while a Zarr store was read.
"""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
import xarray as xr

import xsdm
from benchmarks.dated import peak_megabytes
from benchmarks.harness import agreement, cores, installed, timed

STEP = 0.002  # Degrees.
CELLS_A_RESERVE = 10_000
CORNERS = 40


def suitability(side, phase=0):
    centres = (np.arange(side) + 0.5) * STEP
    waves = np.sin(40 * centres + phase).astype("f4")
    values = 0.5 + 0.5 * waves[:, None] * waves
    coords = {"y": 50 - centres, "x": 10 + centres}
    return xr.DataArray(values, coords, ("y", "x"), "suitability").rio.write_crs(4326)


def reserves(side):
    count = max(side**2 // CELLS_A_RESERVE, 2)
    random = np.random.default_rng(0)
    centres = [10, 50] + random.random((count, 1, 2)) * side * STEP * [1, -1]
    radii = STEP * random.lognormal(np.log(13), 1, (count, 1)).clip(max=180)
    radii = radii * random.uniform(0.7, 1.3, (count, CORNERS))
    angles = np.linspace(0, 2 * np.pi, CORNERS, endpoint=False)
    corners = centres + radii[..., None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return gpd.GeoDataFrame({"id": range(count)}, geometry=shapely.polygons(corners), crs=4326)


def means(layer, zones):
    return layer.sdm.zonal(zones, by="id", threshold=0.5)["mean"].values


def terra_ns(settings):
    """A cell's time, and how the results agree; None without R."""
    side = settings.size(500, 60)
    layer = suitability(side)
    zones = reserves(side)
    west, south, east, north = layer.rio.bounds()
    results = settings.r(
        f"""
        library(terra)
        map <- rast(nrows = {side}, ncols = {side}, vals = cells$value, crs = "EPSG:4326",
                    xmin = {west}, xmax = {east}, ymin = {south}, ymax = {north})
        zones <- vect(shapes$wkt, crs = "EPSG:4326")
        timed("terra", extract(map, zones, fun = mean, exact = TRUE, na.rm = TRUE)[, 2])
        """,
        cells=pd.DataFrame({"value": layer.values.ravel()}),
        shapes=pd.DataFrame({"wkt": zones.geometry.to_wkt()}),
    )
    if not results:
        return None
    seconds, theirs = results["terra"]
    return 1e9 * seconds / layer.size, agreement(means(layer, zones), theirs, 1e-3)


def from_disk(settings):
    terra = terra_ns(settings)
    for side in settings.size((3000, 10_000), (200,)):
        store = settings.scratch / f"{side}.zarr"
        xsdm.write(suitability(side).chunk(1024), store)
        layer = xsdm.open_predictors(store)["suitability"]
        zones = reserves(side)
        seconds, _ = timed(lambda: means(layer, zones))
        ours = 1e9 * seconds / layer.size
        row = {"Cells": layer.size, "Reserves": len(zones), "Seconds": seconds, "ns a cell": ours}
        row["Peak MB"] = peak_megabytes(lambda: means(layer, zones))
        if terra:
            theirs, results = terra
            row |= {"terra, ns a cell": theirs, "Times faster": theirs / ours, "Results": results}
        yield row


def scenarios(settings):
    side = settings.size(3000, 200)
    maps = xr.concat([suitability(side, phase) for phase in range(12)], "scenario")
    zones = reserves(side)
    peer = None
    if installed("exactextract"):
        from exactextract import exact_extract
        from exactextract.raster import NumPyRasterSource

        bounds = maps.rio.bounds()
        wkt = zones.crs.to_wkt()
        sources = [NumPyRasterSource(each, *bounds, srs_wkt=wkt) for each in maps.values]
        peer, tables = timed(
            lambda: [exact_extract(each, zones, "mean", output="pandas") for each in sources]
        )
    chunked = maps.chunk(scenario=1, y=1024, x=1024)
    for name, layer in {"In memory": maps, "In dask chunks of 1,024²": chunked}.items():
        seconds, ours = timed(lambda: means(layer, zones))
        row = {"Maps": name, "Cells a map": side**2, "Reserves": len(zones), "xsdm, s": seconds}
        if peer:
            row |= {"exactextract in memory, s": peer, "Times faster": peer / seconds}
            row["Results"] = agreement(ours, pd.concat(tables, axis=1), 1e-3)
        yield row


def run(settings):
    with cores(1):
        yield "One map, read from Zarr", from_disk(settings)
        yield "Twelve scenarios", scenarios(settings)
