"""The maps of a two-way table of models, as one lazy array."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from xsdm.fitting.model import Model
from xsdm.project.predict import predict


def map_table(
    env: xr.Dataset, models: Mapping[tuple[Any, Any], Model], axes: Mapping[str, Sequence[Any]]
) -> xr.DataArray:
    """A pair without a model gives a map of NaN."""
    lazy = env if any(variable.chunks for variable in env.variables.values()) else env.chunk(1024)
    maps = predict(lazy, dict(enumerate(models.values())), dim="fit")
    planes, blank = dict(zip(models, maps.data, strict=True)), da.full_like(maps.data[0], np.nan)
    data = da.stack([planes.get(key, blank) for key in product(*axes.values())])
    data = data.reshape(*map(len, axes.values()), *maps.shape[1:])
    coords: dict[Any, Any] = {
        **maps.drop_vars("fit").coords,
        **{dim: list(labels) for dim, labels in axes.items()},
    }
    return xr.DataArray(data, coords, (*axes, *maps.dims[1:]), maps.name, maps.attrs)
