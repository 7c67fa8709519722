"""Which code in a dask graph is known to compute from its arguments alone, and what it holds."""

import gc
import re
import types

# Code from anywhere else may read anything, and may have been edited since the last attempt.
_SELF_CONTAINED = re.compile(
    r"(_?abc|_?functools|_?operator|_thread|builtins|collections|contextlib|datetime|enum|inspect|"
    r"itertools|threading|types|typing|weakref|"
    r"affine|(cy)?toolz|dask|lightgbm|numpy|odc\.geo|pandas|pyproj|rasterio\.(crs|enums|windows)|"
    r"rioxarray|scipy|shapely|sklearn|xarray|xsdm)(\.|$)"
)
# What those same packages offer for reading files, such as np.load and xr.open_dataset.
_READS = re.compile(r"open|load|read_|imread|from(file|regex)|genfromtxt|memmap|eval|exec")
# Their objects hold no inputs, and lead on to the state of the whole process.
_DEAD_ENDS = ("asyncio", "distributed", "logging", "numba", "pyproj", "threading")


def _module(item: object) -> str:
    if isinstance(item, types.FunctionType):
        # Not __module__, which a decorator copies from the function that it wraps.
        return str(item.__globals__.get("__name__"))
    if isinstance(item, type | types.BuiltinFunctionType):
        return item.__module__ or "builtins"
    if isinstance(item, types.ModuleType):
        return item.__name__
    return type(item).__module__


def is_self_contained(item: object) -> bool:
    """Whether this function, class or object does nothing but compute on its ``parts``."""
    if not _SELF_CONTAINED.match(_module(item)):
        return False
    is_function = isinstance(item, types.FunctionType | types.BuiltinFunctionType)
    return not (is_function and _READS.match(getattr(item, "__name__", "")))


def parts(item: object) -> list[object]:
    """The objects that this one holds. Unlike pickling, this cannot fail half-way."""
    if isinstance(item, type | types.ModuleType | types.FrameType):
        return []
    if _module(item).partition(".")[0] in _DEAD_ENDS:
        return []
    if isinstance(item, types.FunctionType):
        # A library's wrapper keeps the user's function in its closure.
        held = [item.__closure__, item.__defaults__, item.__kwdefaults__]
        return list(held) if is_self_contained(item) else []
    return gc.get_referents(item)
