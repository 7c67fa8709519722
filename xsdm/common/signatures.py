"""Public calls whose many shared parameters are declared, and described, in one place."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints

import xarray as xr

from xsdm.common.docstrings import described

Parameters = ParamSpec("Parameters")
Arguments = TypeVar("Arguments")
Result = TypeVar("Result")


def takes(
    arguments: Callable[Parameters, Arguments],
) -> Callable[[Callable[[Arguments], Result]], Callable[Parameters, Result]]:
    """Give a function of one dataclass the parameters of that dataclass, for editors and help."""
    return lambda function: _spread(function, arguments, leading=0)


def takes_after_dataset(
    arguments: Callable[Parameters, Arguments],
) -> Callable[
    [Callable[[xr.Dataset, Arguments], Result]],
    Callable[Concatenate[xr.Dataset, Parameters], Result],
]:
    """As ``takes``, for a function whose first parameter is the Dataset."""
    return lambda function: _spread(function, arguments, leading=1)


def _spread(function: Callable[..., Result], kind: Any, *, leading: int) -> Callable[..., Result]:
    own = inspect.signature(function)
    first = list(own.parameters.values())[:leading]
    fields = inspect.signature(kind).parameters
    # A dataclass lists the fields of its bases first, and the call's own matter most.
    names = [name for base in _bases(kind) for name in inspect.get_annotations(base)]
    ordered = sorted((fields[name] for name in names), key=lambda parameter: parameter.kind)
    signature = own.replace(parameters=[*first, *ordered])

    @wraps(function)
    def call(*positional: object, **named: object) -> Result:
        try:
            given = signature.bind(*positional, **named).arguments
        except TypeError as error:
            raise TypeError(f"{call.__name__.removesuffix('_rasters')}() {error}") from None
        return function(*[given.pop(parameter.name) for parameter in first], kind(**given))

    del call.__wrapped__
    vars(call)["__signature__"] = signature
    call.__annotations__ = get_type_hints(kind) | get_type_hints(function)
    del call.__annotations__[list(own.parameters)[leading]]
    return described(*_bases(kind))(call)


def _bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if dataclasses.is_dataclass(base)]
