"""Datasets and DataArrays whose ``.sdm`` an editor can complete and check.

xarray adds accessors while running, so to a type checker they do not exist. When run, these names
are xarray's own classes.
"""

from typing import TYPE_CHECKING

import xarray as xr

if TYPE_CHECKING:
    from xsdm.accessor import DataArrayAccessor, DatasetAccessor

    class Predictors(xr.Dataset):
        @property
        def sdm(self) -> DatasetAccessor: ...

    class Map(xr.DataArray):
        @property
        def sdm(self) -> DataArrayAccessor: ...

else:
    Predictors = xr.Dataset
    Map = xr.DataArray
