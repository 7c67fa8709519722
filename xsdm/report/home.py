"""Whether some layers are those that a model was trained on, and so which model maps them."""

import math

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.fitting.model import Model
from xsdm.grid.sampling import values_at
from xsdm.grid.stack import Stack
from xsdm.report.site_marks import site_steps

# A few sites, so that few chunks are read.
_SITES_COMPARED = 20
_SITES_THROUGH_STEPS = 3


def mapped_model(model: Model, *, is_home: bool, records: bool) -> Model:
    """A term for place holds only at home, and would give the records' places away."""
    return model if is_home and records else model.potential


def is_home(model: Model, env: xr.Dataset) -> bool:
    """Whether these are the layers that the model was trained on, as far as can be told."""
    stack = Stack.of(env, model.predictors)
    if env is model.env:
        return True
    matched = model.provenance.get("steps", {})
    if any(size > 1 and str(dim) not in matched for dim, size in stack.extra.items()):
        return False
    if model.provenance.get("grid", str(stack.grid)) != str(stack.grid):
        return False
    if model.witnesses is None or (model.witnesses.crs is None) != (stack.grid.crs is None):
        return "grid" in model.provenance
    places = model.witnesses.to(stack.grid.crs)
    rows, columns = stack.grid.locate(places.x, places.y)
    known = np.isfinite(places.x)
    if (rows[known] < 0).any():
        return False
    for positions in site_steps(model, env).values():
        known &= positions >= 0
    sites = np.flatnonzero(known)[: _SITES_THROUGH_STEPS if matched else _SITES_COMPARED]
    if not len(sites):
        return not model.training.axes
    return _holds(model, stack, rows[sites], columns[sites], model.training.X[sites])


def _holds(model: Model, stack: Stack, rows: Array, columns: Array, X: Array) -> bool:
    """Whether each cell has its row of values at some step: a model's file does not say which."""
    count = math.prod(stack.extra.values())
    steps = np.tile(np.arange(count), len(X))
    values = values_at(stack, rows.repeat(count), columns.repeat(count), steps)
    found = model.schema.matrix(pd.DataFrame(values)).reshape(len(X), count, -1)
    is_same = np.isclose(found, X[:, None], rtol=1e-4, equal_nan=True)
    return bool(np.any(is_same.all(axis=2), axis=1).all())
