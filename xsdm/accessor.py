"""``.sdm`` on Datasets and DataArrays. Each method is a plain function, imported on first use."""

import inspect
from collections.abc import Callable
from functools import cached_property, wraps
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import xarray as xr

from xsdm import _calls

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class _Forward(Generic[Parameters, Result]):
    """A function whose first argument is the raster, as a method with its signature and help."""

    def __init__(self, find: Callable[[], Callable[Concatenate[Any, Parameters], Result]]) -> None:
        self._find = find

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner = owner
        self._name = name

    def __get__(self, accessor: "_Accessor | None", owner: type) -> Callable[Parameters, Result]:
        return self._method if accessor is None else MethodType(self._method, accessor)

    @cached_property
    def _method(self) -> Callable[..., Result]:
        from xsdm.common.docstrings import join, split

        function: Callable[..., Result] = self._find()
        signature = inspect.signature(function)
        raster, *rest = signature.parameters.values()

        @wraps(function, assigned=())
        def method(accessor: _Accessor, /, *positional: object, **named: object) -> Result:
            return function(accessor._raster, *positional, **named)

        before, entries, after = split(function.__doc__)
        entries.pop(raster.name, None)
        method.__doc__ = join(before, entries, after)
        method.__name__ = self._name
        method.__qualname__ = f"{self._owner.__name__}.{self._name}"
        method.__annotations__ = {
            k: v for k, v in function.__annotations__.items() if k != raster.name
        }
        own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        vars(method)["__signature__"] = signature.replace(parameters=[own, *rest])
        return method


class _Accessor:
    def __init__(self, raster: xr.Dataset | xr.DataArray) -> None:
        self._raster = raster  # Nothing else: xarray caches accessors while the data changes.

    sample = _Forward(lambda: _calls.sample)


@xr.register_dataset_accessor("sdm")
class DatasetAccessor(_Accessor):
    """Modelling with a Dataset of predictors."""

    clean = _Forward(lambda: _calls.clean)
    thin = _Forward(lambda: _calls.thin)
    background_mask = _Forward(lambda: _calls.background_mask)
    sample_background = _Forward(lambda: _calls.sample_background)
    target_group_background = _Forward(lambda: _calls.target_group_background)
    sampling_effort = _Forward(lambda: _calls.sampling_effort)
    range_points = _Forward(lambda: _calls.range_points)
    atlas_points = _Forward(lambda: _calls.atlas_points)
    describe_sources = _Forward(lambda: _calls.describe_sources)
    select_predictors = _Forward(lambda: _calls.select_predictors)
    pca = _Forward(lambda: _calls.pca)
    transform = _Forward(lambda: _calls.transform)
    terrain = _Forward(lambda: _calls.terrain)
    focal = _Forward(lambda: _calls.focal)
    bioclim = _Forward(lambda: _calls.bioclim)
    fit = _Forward(lambda: _calls.fit_rasters)
    fit_species = _Forward(lambda: _calls.fit_species_rasters)
    predict = _Forward(lambda: _calls.predict)
    uncertainty = _Forward(lambda: _calls.uncertainty)
    richness = _Forward(lambda: _calls.richness)
    weighted_richness = _Forward(lambda: _calls.weighted_richness)
    niche_shift = _Forward(lambda: _calls.niche_shift)
    novelty = _Forward(lambda: _calls.novelty)
    applicability = _Forward(lambda: _calls.applicability)
    shapley = _Forward(lambda: _calls.shapley)
    limiting_factor = _Forward(lambda: _calls.limiting_factor)
    interval = _Forward(lambda: _calls.interval)
    area_interval = _Forward(lambda: _calls.area_interval)


@xr.register_dataarray_accessor("sdm")
class DataArrayAccessor(_Accessor):
    """Summaries of a map."""

    area = _Forward(lambda: _calls.area)
    binary = _Forward(lambda: _calls.binary)
    centre = _Forward(lambda: _calls.centre)
    zonal = _Forward(lambda: _calls.zonal)
    protected = _Forward(lambda: _calls.protected)
    niche_overlap = _Forward(lambda: _calls.niche_overlap)
    variance_shares = _Forward(lambda: _calls.variance_shares)
    plot = _Forward(lambda: _calls.plot_map)
