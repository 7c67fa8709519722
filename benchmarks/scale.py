"""Continental scale.

The model is a PCA and a BRT of 2,000 six-leaf trees on 20 predictors with 20% sea. Stores are on
the local disk, in chunks of 1,024². Each run has a fresh `LocalCluster` of single-threaded worker
processes, warmed on a few chunks; memory is the highest resident size that any worker reached.
"Reading alone" takes the mean of every layer on the same cluster.
"""

import re
import time
from pathlib import Path

import dask
import dask.array as da
import geopandas as gpd
import numpy as np
import xarray as xr
import zarr
from distributed import Client

import xsdm
from benchmarks.harness import agreement, cores, installed, landscape, sites, timed


def peak_gigabytes():
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def once(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def zarr_to_zarr(settings, model):
    for shape, teams in settings.size(
        {(3072, 3328): (2,), (10_240, 9984): (1, 2)}, {(64, 64): (1,)}
    ).items():
        source, target = settings.scratch / f"{shape[0]}.zarr", settings.scratch / "out.zarr"
        xsdm.write(xsdm.datasets.virtual_landscape(shape, extra=15)[model.predictors], source)
        for workers in teams:
            with Client(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
            ) as client:
                env = xsdm.open_predictors(source)
                xsdm.write(
                    env.isel(y=slice(2048), x=slice(-2304, None)).sdm.predict(model),
                    settings.scratch / "warm.zarr",
                    overwrite=True,
                )
                target = settings.scratch / f"{shape[0]}-{workers}.zarr"
                seconds = once(lambda: xsdm.write(env.sdm.predict(model), target))
                memory = max(client.run(peak_gigabytes).values())
                reading = once(env.mean(skipna=False).compute)
            corner = {"y": slice(-300, None), "x": slice(-300, None)}
            agreement(
                xr.open_zarr(target)["suitability"][corner],
                env[corner].compute().sdm.predict(model),
                0,
            )
            row = {
                "Cells": shape[0] * shape[1],
                "Workers": workers,
                "Seconds": seconds,
                "ns a cell": 1e9 * seconds / np.prod(shape),
            }
            yield row | {"Peak GB a worker": memory, "Reading alone, s": reading}


def geotiffs(settings, env):
    paths = [str(settings.scratch / f"{name}.tif") for name in env]
    for path, layer in zip(paths, env.values(), strict=True):
        layer.rio.to_raster(path, tiled=True, compress="deflate")
    X, y = sites(env, 300, 1000)
    brt, out = (
        xsdm.models.BRT(n_trees=settings.size(2000, 10), learning_rate=0.005).fit(X, y),
        settings.scratch / "ours.tif",
    )
    seconds, _ = timed(
        lambda: xsdm.write(xsdm.open_predictors(paths).sdm.predict(brt), out, overwrite=True)
    )
    mapping = {
        "Job": "GeoTIFFs to GeoTIFF, ns a cell",
        "xsdm": 1e9 * seconds / env["rainfall"].size,
    }
    rng = np.random.default_rng(0)
    points = gpd.GeoSeries.from_xy(
        rng.uniform(10, 20, 100_000), rng.uniform(42, 50, 100_000), crs=4326
    )
    seconds, sampled = timed(lambda: xsdm.open_predictors(paths).sdm.sample(points))
    sampling = {
        "Job": "Sampling 100,000 points, ns a point and layer",
        "xsdm": 1e9 * seconds / 100_000 / len(env),
    }
    if installed("elapid"):
        import elapid

        strips = [path.replace(".tif", "-strip.tif") for path in paths]
        for path, layer in zip(strips, env.values(), strict=True):
            layer[:64].rio.to_raster(path, tiled=True, compress="deflate")
        theirs = settings.scratch / "theirs.tif"
        seconds, _ = timed(
            lambda: elapid.apply_model_to_rasters(brt.booster_, strips, theirs, quiet=True)
        )
        maps = (xsdm.open_predictors(path).to_dataarray().values for path in (out, theirs))
        mapping |= {
            "elapid": 1e9 * seconds / env["rainfall"][:64].size,
            "Results": agreement(*maps, 1e-5),
        }
        seconds, annotated = timed(
            lambda: elapid.annotate(points[:2000], paths, labels=list(env), quiet=True)
        )
        sampling |= {
            "elapid": 1e9 * seconds / 2000 / len(env),
            "Results": agreement(sampled[list(env)], annotated[list(env)], 0),
        }
    for row in mapping, sampling:
        yield row | {"Times faster": row.get("elapid", np.nan) / row["xsdm"]}


def graphs(settings, model):
    shape, store = settings.size((21_600, 43_200), (2160, 4320)), settings.scratch / "globe.zarr"
    step = 180 / shape[0]
    coords = {
        "scenario": range(12),
        "lat": 90 - step * (np.arange(shape[0]) + 0.5),
        "lon": step * (np.arange(shape[1]) + 0.5) - 180,
    }
    blank = da.empty((12, *shape), dtype="f4", chunks=(1, 1024, 1024))
    xr.Dataset(dict.fromkeys(model.predictors, (list(coords), blank)), coords).to_zarr(
        store, compute=False
    )
    whole = xsdm.open_predictors(store)
    single = settings.scratch / "one.zarr"
    xr.Dataset(
        dict.fromkeys(model.predictors, (["lat", "lon"], blank[0])),
        {k: coords[k] for k in ("lat", "lon")},
    ).to_zarr(single, compute=False)
    stacked = xsdm.stack_scenarios(
        {
            k: xsdm.open_predictors(zarr.storage.LocalStore(single, read_only=True))
            for k in range(12)
        }
    )
    for name, env in {
        "One Zarr store with a scenario dimension": whole,
        "`stack_scenarios` of 12 stores": stacked,
    }.items():
        building, lazy = timed(lambda: env.sdm.predict(model))
        optimising, (optimised,) = timed(lambda: dask.optimize(lazy.data))
        yield {
            "Input": name,
            "Chunks": lazy.data.npartitions,
            "Tasks": len(optimised.dask),
            "Build, s": building,
            "`dask.optimize`, s": optimising,
        }


def run(settings):
    env = landscape(settings.size(1024, 64), 20)
    records = xsdm.datasets.virtual_species(env).presences(300, random_state=0)
    brt = xsdm.models.BRT(n_trees=settings.size(2000, 10), learning_rate=0.005)
    model = env.sdm.fit(records, brt, subsample=False, pca=True, cv=None, random_state=0)
    yield "The graph for a global 30-arc-second grid × 12 scenarios", graphs(settings, model)
    with cores(1):
        yield (
            "20 tiled, compressed GeoTIFFs of 1,024², without the PCA, on one core",
            geotiffs(settings, env),
        )
    yield "Zarr to Zarr", zarr_to_zarr(settings, model)
