"""One model or a mapping of them: map each, and join the maps."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import xarray as xr

from xsdm.explain.per_model import Models, check_models, explain_each
from xsdm.fitting.model import Model
from xsdm.grid.stack import Stack
from xsdm.project.scoring import model_labels

Maps = TypeVar("Maps", xr.DataArray, xr.Dataset)


def maps_per_model(model: Models, dim: str | None, draw: Callable[[Model], Maps]) -> Maps:
    """The maps of one model; or those of several, along a leading dimension."""
    check_models(model, dim)
    if not isinstance(model, Mapping):
        return draw(model)
    parts = explain_each(model, lambda _, each: draw(each))
    labels = model_labels(model, dim, Stack.of(parts[0]))
    joined = xr.concat(
        parts, labels.dims[0], coords="minimal", compat="override", combine_attrs="drop_conflicts"
    )
    return joined.assign_coords({labels.dims[0]: labels})
