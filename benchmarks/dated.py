"""Dated layers.

Sampling reads 100,000 dated records from a local Zarr store of 3,650 days of 120 × 240 cells
(420 MB as float32). The records lie in the western half of the grid, from March to October. The
peer is xarray's vectorised `sel(method="nearest")` on `open_zarr`, with the store's chunks; the
values must be equal. The cluster has two single-threaded worker processes. Memory is the peak that
`tracemalloc` sees on one thread.

The virtual species keeps to 16 ± 2 °C, in a sea whose temperature swings by 12 °C over the year.
It has 400 records from 24 months, more of them late. Each model is the default ensemble, and each
month's map is correlated with that month's true suitability.
"""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from distributed import Client

import xsdm
from benchmarks.harness import agreement, cores, timed

SHAPE = 120, 240


class CountingStore(zarr.storage.WrapperStore):
    chunks_read = []  # noqa: RUF012 - Copies of the store must share it.

    async def get(self, key, *arguments, **options):
        if key.startswith("sst/c/"):
            self.chunks_read.append(key)
        return await super().get(key, *arguments, **options)


def axes(times, shape):
    return {
        "time": times,
        "lat": 39.75 - 0.5 * np.arange(shape[0]),
        "lon": 0.25 + 0.5 * np.arange(shape[1]),
    }


def write_cube(path, days, chunks):
    coords = axes(pd.date_range("2010-01-01", periods=days), SHAPE)
    noise = da.random.default_rng(0).random((days, *SHAPE), np.float32, chunks=(120, -1, -1))
    cube = xr.Dataset({"sst": (list(coords), (30 * noise).round(1))}, coords)
    cube.to_zarr(path, encoding={"sst": {"chunks": chunks}}, consolidated=False)


def dated_records(cube, count):
    """And the position of each along every axis."""
    rng = np.random.default_rng(0)
    season = np.flatnonzero(cube["time"].dt.month.isin(range(3, 11)))
    rows = rng.integers(SHAPE[0], size=count)
    columns = rng.integers(SHAPE[1] // 2, size=count)
    positions = {"time": rng.choice(season, count), "lat": rows, "lon": columns}
    table = pd.DataFrame({dim: cube[dim].values[own] for dim, own in positions.items()})
    return table, np.array(list(positions.values()))


def with_sel(cube, table):
    points = {dim: xr.DataArray(table[dim].to_numpy(), dims="record") for dim in table}
    return cube["sst"].sel(points, method="nearest").values


def peak_megabytes(action):
    tracemalloc.start()
    with dask.config.set(scheduler="synchronous"):
        action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def speeds(stores, count, where):
    for chunks, path in stores.items():
        cube = xr.open_zarr(path, consolidated=False)
        table, _ = dated_records(cube, count)
        with_sel(cube, table[:100])  # So that no worker is timed while it imports.
        cube.sdm.sample(table[:100])
        theirs, expected = timed(lambda: with_sel(cube, table))
        for opener, env in ("open_predictors", xsdm.open_predictors(path)), ("open_zarr", cube):
            ours, found = timed(lambda: env.sdm.sample(table))
            agreement(found["sst"], expected, 0)
            row = {"On": where, "Chunks": " × ".join(map(str, chunks)), "Opened by": f"`{opener}`"}
            yield row | {"xsdm, s": ours, "`sel`, s": theirs, "Times faster": theirs / ours}


def on_threads_and_cluster(settings, stores, count):
    with cores(2):
        yield from speeds(stores, count, "2 threads")
        if settings.quick:
            return
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with Client(n_workers=2, threads_per_worker=1, **local):
            # The layout with fewer chunks only: on the other, the peer takes minutes.
            yield from speeds(dict([*stores.items()][-1:]), count, "cluster")


def reads(stores, count):
    for chunks, path in stores:
        store = CountingStore(zarr.storage.LocalStore(path, read_only=True))
        env = xsdm.open_predictors(store)
        table, positions = dated_records(env, count)
        CountingStore.chunks_read.clear()
        peak = peak_megabytes(lambda: env.sdm.sample(table))
        holding = np.unique(positions // np.array(chunks)[:, None], axis=1).shape[1]
        if len(CountingStore.chunks_read) != holding:
            raise AssertionError("Chunks without records were read, or some were read twice.")
        yield {
            "Days": env.sizes["time"],
            "Chunks": " × ".join(map(str, chunks)),
            "In the store": zarr.open_array(path / "sst").nchunks,
            "With records": holding,
            "Read": len(CountingStore.chunks_read),
            "Peak MB": peak,
        }


def moving_band(settings):
    coords = axes(pd.date_range("2019-01-01", periods=24, freq="MS"), (80, 60))
    sea = xr.Dataset(coords=coords)
    season = 6 * np.sin(2 * np.pi * sea["time"].dt.month / 12)
    sea["sst"] = season + 28 - 0.6 * sea["lat"] + np.sin(sea["lon"] / 4)
    truth = np.exp(-(((sea["sst"] - 16) / 2) ** 2) / 2)
    rng = np.random.default_rng(0)
    sea["noise"] = ("lat", "lon"), rng.normal(size=truth.shape[1:])
    chance = (truth.values * np.arange(1, 25)[:, None, None]).ravel()
    drawn = np.unravel_index(rng.choice(chance.size, 400, p=chance / chance.sum()), truth.shape)
    seen = pd.DataFrame({dim: sea[dim].values[own] for dim, own in zip(coords, drawn, strict=True)})
    mean_climate = sea.mean("time")
    algorithm = settings.size("ensemble", "glm")
    dated = sea.sdm.fit(seen, algorithm, cv=None, random_state=0)
    static = mean_climate.sdm.fit(seen, algorithm, cv=None, random_state=0)
    for name, maps in {
        "Dated": sea.sdm.predict(dated),
        "Mean climate": mean_climate.sdm.predict(static),
        "Mean climate, projected to each month": sea.sdm.predict(static, check_units=False),
    }.items():
        found = xr.corr(maps, truth, ("lat", "lon"))
        yield {"Model": name, "Worst month, r": float(found.min()), "Mean r": float(found.mean())}


def run(settings):
    days = settings.size(3650, 120)
    count = settings.size(100_000, 1000)
    stores = {}
    for chunks in settings.size([(1, *SHAPE), (10, 60, 60)], [(10, 60, 60)]):
        stores[chunks] = settings.scratch / f"{chunks[0]}.zarr"
        write_cube(stores[chunks], days, chunks)
    short = settings.scratch / "short.zarr"
    write_cube(short, settings.size(365, 90), (10, 60, 60))
    yield "Sampling", on_threads_and_cluster(settings, stores, count)
    yield "Chunks read, and memory", reads([*stores.items(), ((10, 60, 60), short)], count)
    yield "A species that follows a moving band of temperature", moving_band(settings)
