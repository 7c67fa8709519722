"""Inputs and independent answers that several test modules use."""

import json
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import dask
import geopandas as gpd
import numpy as np
import pandas as pd
import xarray as xr

from xsdm import models

REFERENCE = Path(__file__).parent / "reference"
PREDICTORS = ["x1", "x2", "x3", "cat"]

QUICK = {
    "rf": {"n_trees": 30},
    "brt": {"n_trees": 60, "learning_rate": 0.1},
    "bart": {"n_trees": 20, "n_draws": 20, "burn_in": 30},
    "ann": {"size": 4, "decay": 0.05},
}


def quick(name, **settings):
    """An algorithm with settings that keep the tests short."""
    return models.ALGORITHMS[name](**QUICK.get(name, {}) | settings)


def reference(name):
    path = REFERENCE / name
    if path.suffix == ".json":
        return json.loads(path.read_text())
    return pd.read_csv(path)


def assert_close(actual, expected, tolerance=1e-9):
    np.testing.assert_allclose(
        np.asarray(actual, float), np.asarray(expected, float), tolerance, tolerance
    )


def raster(layers, *, west=10.0, north=50.0, step=0.1, crs="EPSG:4326"):
    """A Dataset built with rioxarray alone."""
    height, width = np.shape(next(iter(layers.values())))
    coords = {
        "y": north - step * (np.arange(height) + 0.5),
        "x": west + step * (np.arange(width) + 0.5),
    }
    dataset = xr.Dataset({name: (("y", "x"), np.asarray(v)) for name, v in layers.items()}, coords)
    return dataset.rio.write_crs(crs) if crs else dataset


def points(x, y, crs="EPSG:4326", **columns):
    return gpd.GeoDataFrame(
        columns or None, geometry=gpd.points_from_xy(np.ravel(x), np.ravel(y)), crs=crs
    )


def cell_table(dataset):
    """A row per cell, in the order of ``.values.ravel()``."""
    return pd.DataFrame({name: layer.values.ravel() for name, layer in dataset.data_vars.items()})


def as_raster(table, **options):
    """Two identical rows of cells that hold a table's values."""
    return raster(
        {name: [column.to_numpy()] * 2 for name, column in table.items()}, step=0.001, **options
    )


def coordinates(frame):
    return np.column_stack([frame.geometry.x, frame.geometry.y])


@contextmanager
def nothing_computed():
    def refuse(*args, **kwargs):
        raise AssertionError("Something was computed.")

    with dask.config.set(scheduler=refuse):
        yield


def peak_bytes(action):
    tracemalloc.start()
    try:
        with dask.config.set(scheduler="synchronous"):
            action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
