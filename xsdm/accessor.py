"""``.sdm`` on Datasets and DataArrays. Each method is a plain function, imported on first use."""

from importlib import import_module
from types import MethodType
from typing import Any

import xarray as xr


class _Forward:
    """Binds a function to the accessor's raster, keeping its signature and docstring."""

    def __init__(self, module: str, function: str | None = None) -> None:
        self._module, self._function = module, function

    def __set_name__(self, owner: type, name: str) -> None:
        self._function = self._function or name

    def __get__(self, accessor: Any, owner: type | None = None) -> Any:
        function = getattr(import_module(f"xsdm.{self._module}"), str(self._function))
        return function if accessor is None else MethodType(function, accessor._raster)


class _Accessor:
    def __init__(self, raster: xr.Dataset | xr.DataArray) -> None:
        self._raster = raster  # Nothing else: xarray caches accessors while the data changes.

    sample = _Forward("grid.sampling")


@xr.register_dataset_accessor("sdm")
class DatasetAccessor(_Accessor):
    """Modelling with a Dataset of predictors."""

    clean = _Forward("prepare.clean")
    thin = _Forward("prepare.thin")
    background_mask = _Forward("prepare.masks")
    sample_background = _Forward("prepare.background")
    target_group_background = _Forward("prepare.background")
    sampling_effort = _Forward("prepare.background")
    range_points = _Forward("prepare.sources")
    atlas_points = _Forward("prepare.sources")
    describe_sources = _Forward("prepare.sources")
    select_predictors = _Forward("prepare.selection")
    pca = _Forward("prepare.pca")
    transform = _Forward("prepare.pca")
    terrain = _Forward("prepare.terrain")
    bioclim = _Forward("prepare.bioclim")
    fit = _Forward("fitting.fit", "fit_rasters")
    fit_species = _Forward("fitting.fit", "fit_species_rasters")
    predict = _Forward("project.predict")
    uncertainty = _Forward("project.predict")
    richness = _Forward("project.predict")
    novelty = _Forward("project.novelty")


@xr.register_dataarray_accessor("sdm")
class DataArrayAccessor(_Accessor):
    """Summaries of a map."""

    area = _Forward("project.area")
    binary = _Forward("project.area")
    variance_shares = _Forward("project.change")
    plot = _Forward("report.maps", "plot_map")
