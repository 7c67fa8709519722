"""Richness in which a species counts for more, the smaller its range."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import cast

import dask.array as da
import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.labelled import Map
from xsdm.common.messages import listing, warn
from xsdm.common.parallel import compute
from xsdm.common.version import __version__
from xsdm.fitting.model import Model
from xsdm.grid.blockwise import Planes, map_blocks
from xsdm.grid.geodesy import cell_areas
from xsdm.grid.stack import Block, Stack
from xsdm.project.predict import richness
from xsdm.project.presence import prepare_presences
from xsdm.project.scoring import Key, score_each, stack_for

_MODELS_PER_TASK = 8


@described(richness)
def weighted_richness(
    env: xr.Dataset,
    models: Mapping[Key, Model],
    *,
    binary: bool | None = None,
    everywhere: bool = False,
    clamp: bool = False,
    check_units: bool = True,
) -> Map:
    """Map weighted endemism: the share of each species' range that a cell holds, summed.

    A range is the species' area on this grid, in that scenario. So one that the grid's edge cuts
    off seems rarer than it is. A species without a range adds nothing, and a warning names it.
    The call streams the layers once to measure the ranges. No species' map is ever held whole.

    Returns
    -------
    DataArray
        ``weighted_richness`` as float32, whose cells sum to the number of species with a range.
        It is NaN where any model lacks a predictor, and lazy if the layers are.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((60, 80))
    >>> records, _ = xsdm.datasets.virtual_community(env, 3)
    >>> models = env.sdm.fit_species(records, "glm", by="species", random_state=0)
    >>> round(float(env.sdm.weighted_richness(models).sum()), 3)
    3.0
    """
    species = prepare_presences(
        models, env, binary=binary, everywhere=everywhere, clamp=clamp, check_units=check_units
    )
    stack = stack_for(env, species)
    stack.grid.require_crs("the areas of ranges")
    chunked = _chunked(stack)
    starts = range(0, len(species), _MODELS_PER_TASK)
    batches = [species[start : start + _MODELS_PER_TASK] for start in starts]
    maps = da.concatenate([score_each(chunked, batch, "presence") for batch in batches])

    sums = _over_cells(stack, maps, summary=True).sum(axis=(-2, -1), keepdims=True)
    # Now, since in one graph with the map dask would hold every chunk until the ranges are known.
    (km2,) = compute([sums], "ranges")
    per_km2 = (maps * _inverses(list(models), km2)).sum(axis=0, keepdims=True)
    data = _over_cells(stack, per_km2, summary=False)[0]
    if not stack.is_lazy:
        (data,) = compute([data], "weighted richness")
    attrs = {"units": "species", "xsdm_version": __version__}
    return cast(Map, stack.wrap(data, "weighted_richness", **attrs))


def _chunked(stack: Stack) -> Stack:
    arrays = stack.lazy_arrays(stack.chunks)
    pairs = zip(stack.variables, arrays, strict=True)
    variables = [xr.Variable(each.dims, array, each.attrs, each.encoding) for each, array in pairs]
    return replace(stack, variables=tuple(variables))


def _over_cells(stack: Stack, maps: da.Array, *, summary: bool) -> Planes:
    """Maps along a leading axis, times the cells' areas; with ``summary``, each block's sum."""
    layers = Stack.of(stack.wrap(maps, None, "_map"))
    job = _sum_area if summary else _times_area
    return map_blocks(layers, job, "range", dtype=float if summary else np.float32, summary=summary)


def _times_area(block: Block, out: Array) -> None:
    out[0] = block.layers[0] * cell_areas(block.grid, block.rows, block.columns)


def _sum_area(block: Block, out: Array) -> None:
    out[0] = np.nansum(block.layers[0] * cell_areas(block.grid, block.rows, block.columns))


def _inverses(names: Sequence[Hashable], km2: Array) -> Array:
    has_range = km2 > 0
    empty = [name for name, own in zip(names, has_range, strict=True) if not own.all()]
    if empty:
        when = " in at least one scenario" if km2[0].size > 1 else ""
        warn(f"No range on this grid{when}, and so no weight there: {listing(empty)}.")
    return np.divide(1, km2, out=np.zeros(km2.shape, np.float32), where=has_range)
