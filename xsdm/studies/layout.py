"""The maps of a two-way table of models, as one lazy array."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import product
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from xsdm.fitting.model import Model
from xsdm.project.predict import predict


def map_table(
    env: xr.Dataset, models: Mapping[Any, Model], axes: Mapping[str, Sequence[Hashable]]
) -> xr.DataArray:
    """A pair without a model gives a map of NaN."""
    is_lazy = any(variable.chunks for variable in env.variables.values())
    maps = predict(env if is_lazy else env.chunk(1024), dict(enumerate(models.values())), dim="fit")
    planes = dict(zip(models, maps.data, strict=True))
    blank = da.full_like(maps.data[0], np.nan)
    data = da.stack([planes.get(key, blank) for key in product(*axes.values())])
    data = data.reshape(*map(len, axes.values()), *maps.shape[1:])
    dims = (*axes, *maps.dims[1:])
    table = xr.DataArray(data, maps.drop_vars("fit").coords, dims, maps.name, maps.attrs)
    return table.assign_coords({dim: list(labels) for dim, labels in axes.items()})
