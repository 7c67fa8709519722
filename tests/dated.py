"""Layers that vary in time, whose every value tells where and when it lies."""

import numpy as np
import pandas as pd
import xarray as xr


def cube(shape=(4, 5), name="sst", **axes):
    """Each value is 1,000 times its step, plus the number of its cell. Cells are 1° wide."""
    sizes = [len(labels) for labels in axes.values()]
    steps = 1000 * np.arange(np.prod(sizes)).reshape(*sizes, 1, 1)
    values = (steps + np.arange(np.prod(shape)).reshape(shape)).astype(np.float32)
    coords = {**axes, "y": 39.5 - np.arange(shape[0]), "x": 10.5 + np.arange(shape[1])}
    return xr.Dataset({name: ((*axes, "y", "x"), values)}, coords).rio.write_crs(4326)


def records(row=0, column=0, **columns):
    """By default in the first cell."""
    table = pd.DataFrame(columns)
    return table.assign(lon=10.5 + np.asarray(column), lat=39.5 - np.asarray(row))


def steps_met(env, match=None, name="sst", **columns):
    """The step that each record is given; -1 for none."""
    values = env.sdm.sample(records(**columns), match=match)[name]
    return (values / 1000).fillna(-1).astype(int).tolist()
