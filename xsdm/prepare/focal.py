"""What surrounds each cell: means, and the shares of classes, within a radius."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import cast

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.labelled import Predictors
from xsdm.common.messages import check_positive, listing, warn
from xsdm.common.names import find_name, short_name
from xsdm.common.nodata import refuse_codes
from xsdm.common.parallel import compute, map_threads
from xsdm.common.schema import as_names, check_spellings, class_labels, is_text, text_codes
from xsdm.grid.blockwise import LayerAttrs, map_blocks, whole_blocks, wrap_all
from xsdm.grid.decoding import Decoder
from xsdm.grid.discs import WIDEST_KM, Discs
from xsdm.grid.geodesy import chord, size_range
from xsdm.grid.grid import Grid
from xsdm.grid.stack import Block, Stack, categorical_names
from xsdm.prepare.focal_kernel import disc_means
from xsdm.scorers.tiles import is_valid

_TILE_WIDTH = 1024
_TILE_CELLS = 2**19
_MOST_CLASSES = 256
_MOST_BYTES = 4e9
_HUGE = 1e8  # In a running sum, greater values would swallow the ordinary ones after them.


@described()
def focal(
    env: xr.Dataset, names: str | Iterable[str], *, radius_km: float | Iterable[float]
) -> Predictors:
    """The mean of layers within a radius of each cell; for classes, the share of each one.

    A cell counts if its centre lies within the radius, measured on the ground in any CRS, also
    across the antimeridian and the poles. It counts by its area. Missing cells are left out of
    the means, as is all beyond the grid, and they stay missing. Dimensions such as time are kept.

    Lazy if ``env`` is, and the same for any chunks. A categorical layer is read once to find its
    classes, unless its attribute ``flag_values`` lists them all.

    Parameters
    ----------
    names
        The layer, or layers. Those of text, or opened as ``categorical``, give shares.
    radius_km
        One radius or several, in km, up to 5,000.

    Returns
    -------
    xarray.Dataset
        A layer for each name and radius, such as ``rainfall_10km``, in the same units. For classes
        there is one each, from 0 to 1, such as ``cover_forest_10km``, or ``cover_3_10km`` if they
        have no labels. Add them to the predictors with ``env.assign(...)``.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))
    >>> list(env.sdm.focal("rainfall", radius_km=[100, 250]))
    ['rainfall_100km', 'rainfall_250km']
    >>> list(env.sdm.focal("soil", radius_km=100))[:2]
    ['soil_1_100km', 'soil_2_100km']
    """
    radii = _radii(radius_km)
    chosen = Stack.of(env, as_names(names))
    if not chosen.names:
        raise ValueError(f"names is empty. Choose from {listing(env.data_vars)}.")
    discs = [Discs.of(chosen.grid, radius) for radius in radii]
    _warn_if_within_a_cell(chosen.grid, min(radii))
    layers = [_Layer.of(env, name) for name in chosen.names]
    parts = [_surroundings(layer, each) for layer in layers for each in discs]
    _check_distinct(name for part in parts for name in part)
    result = parts[0]
    for part in parts[1:]:
        result = result.assign(part.data_vars)
    return cast(Predictors, result if chosen.is_lazy else result.compute(scheduler="threads"))


def _radii(radius_km: float | Iterable[float]) -> list[float]:
    is_several = np.iterable(radius_km) and not isinstance(radius_km, str)
    given = list(cast(Iterable[float], radius_km)) if is_several else [radius_km]
    if not given:
        raise ValueError("radius_km is empty. Give one radius or several, such as [5, 25].")
    radii = []
    for each in given:
        radius = np.asarray(each).tolist()
        if not isinstance(radius, Real) or isinstance(radius, bool):
            raise TypeError(f"radius_km must be a number or a list of numbers, got {each!r}.")
        check_positive("radius_km", float(radius))
        if float(radius) > WIDEST_KM:
            raise ValueError(
                f"radius_km={radius:g} is beyond the limit of {WIDEST_KM:,} km. "
                "If that is in metres, divide it by 1,000."
            )
        radii.append(float(radius))
    return list(dict.fromkeys(radii))


def _warn_if_within_a_cell(grid: Grid, radius_km: float) -> None:
    width, height = size_range(grid)[1]
    if radius_km < min(width, height):
        warn(
            f"radius_km={radius_km:g} does not reach from one cell to the next, where they measure "
            f"{width:.5g} by {height:.5g} km. The result there is the cell's own value."
        )


def _check_distinct(names: Iterable[Hashable]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Two results would be named {listing(repeated)}. Rename a layer.")


@dataclass(frozen=True)
class _Layer:
    """One layer as numbers, in a stack of its own."""

    stack: Stack
    classes: dict[float, str]
    """The label of each class; empty if the layer is a quantity."""

    @classmethod
    def of(cls, env: xr.Dataset, name: Hashable) -> _Layer:
        stack = Stack.of(env, [name])
        (variable,) = stack.variables
        if variable.dtype.kind in "OUST":
            labels = [label for label in _distinct(stack) if label]
            check_spellings(name, labels)
            (text,) = stack.lazy_arrays(stack.chunks)
            codes = text.map_blocks(partial(text_codes, labels=labels), meta=np.empty(0, "f4"))
            stack = replace(stack, variables=(xr.Variable(variable.dims, codes),))
            classes = {float(code): label for code, label in enumerate(labels)}
        elif variable.dtype.kind not in "biuf":
            raise TypeError(f"Layer {name!r} must hold numbers or classes, not {variable.dtype}.")
        elif find_name(name, env.data_vars) in categorical_names(env):
            classes = _numbered_classes(stack)
        else:
            return cls(stack, {})
        if not 0 < len(classes) <= _MOST_CLASSES:
            raise ValueError(
                f"Layer {name!r} has {len(classes):,} classes, and shares need from 1 to "
                f"{_MOST_CLASSES}. Merge classes, or remove attrs['categorical'] for its mean."
            )
        return cls(stack, classes)

    def outputs(self, radius_km: float) -> LayerAttrs:
        # A long name of WorldClim's would still stand for the layer itself, whatever its ending.
        name = short_name(str(self.stack.names[0]))
        radius = np.format_float_positional(radius_km, 6, fractional=False, trim="-")
        if not self.classes:
            attrs = self.stack.variables[0].attrs
            units = {"units": attrs["units"]} if "units" in attrs else {}
            return {f"{name}_{radius}km": {"long_name": f"{name} within {radius} km", **units}}
        words = [re.sub(r"[^\w.-]+", "_", label) for label in self.classes.values()]
        if len(set(words)) < len(words):
            words = [f"{word}_{code:.15g}" for word, code in zip(words, self.classes, strict=True)]
        return {
            f"{name}_{word}_{radius}km": {
                "long_name": f"share of {name} {label} within {radius} km",
                "units": "fraction",
            }
            for word, label in zip(words, self.classes.values(), strict=True)
        }


def _numbered_classes(stack: Stack) -> dict[float, str]:
    (variable,) = stack.variables
    if "flag_values" in variable.attrs:
        listed = np.ravel(variable.attrs["flag_values"]).astype(float)
        codes = _distinct_in(stack.decoders[0], listed)
    else:
        codes = _distinct(stack)
    labels = class_labels(variable.attrs)
    return {code: labels.get(code, f"{code:.15g}") for code in sorted(codes)}


def _distinct(stack: Stack) -> list:
    """The values that a layer holds, in order."""
    (array,) = stack.lazy_arrays(stack.chunks)
    find = dask.delayed(partial(_distinct_in, stack.decoders[0]))
    found = compute([find(chunk) for chunk in array.to_delayed().ravel()], "classes")
    return sorted(set().union(*found))


def _distinct_in(decode: Decoder, stored: Array) -> list:
    values = pd.unique(decode(stored).ravel())
    if is_text(values):
        return [str(text) for text in values[pd.notna(values)]]
    return values[is_valid(values)].tolist()


@dataclass(frozen=True)
class _Tiling:
    """Pieces that depend on the grid and the radius alone, so that not even rounding varies."""

    discs: Discs
    shape: tuple[int, int]
    reach: int
    """The rows that a disc spans to either side."""
    margin: int
    """The columns beside a tile; none if it takes whole rows, whose ends may meet."""

    @classmethod
    def of(cls, discs: Discs) -> _Tiling:
        grid = discs.grid
        reach, margin = discs.reach
        width = max(_TILE_WIDTH, 2 * margin)
        if grid.wraps:  # A last, narrow tile is merged with the one before it.
            ends_meet = width + 3 * margin >= grid.x.size or not discs.is_cylindrical
        else:
            ends_meet = grid.x.size + 2 * margin >= discs.turn
        if ends_meet or 2 * margin >= grid.x.size:
            width = grid.x.size
            margin = 0
        height = max(_TILE_CELLS // width, 2 * reach, 1)
        return cls(discs, (min(height, grid.y.size), min(width, grid.x.size)), reach, margin)

    @property
    def halo(self) -> tuple[int, int]:
        height, width = self.discs.grid.shape
        return self.reach * (self.shape[0] < height), self.margin * (self.shape[1] < width)

    def check_memory(self, outputs: int) -> None:
        rows = self.shape[0] + 2 * self.halo[0]
        columns = self.shape[1] + 2 * self.margin
        window = rows * columns * (16 if self.discs.is_cylindrical else 56)
        sums = min(2 * self.reach + 1, rows) * columns * 8 * (outputs + 1)
        needed = window + sums + math.prod(self.shape) * 4 * outputs
        if needed > _MOST_BYTES:
            raise ValueError(
                f"radius_km={self.discs.radius_km:g} spans {self.reach:,} rows of this grid, and "
                f"would take {needed / 1e9:,.0f} GB for each thread. Check that it is in km, or "
                "use coarser cells, as from xsdm.open_predictors(..., like=...)."
            )

    def cut(self, stack: Stack, outputs: int) -> Stack:
        (variable,) = stack.variables
        (array,) = stack.lazy_arrays(stack.chunks)
        steps = [1] * (array.ndim - 2)
        if steps:  # Small grids go several at a time.
            steps[-1] = max(_TILE_CELLS // (math.prod(self.shape) * outputs), 1)
        tiles = variable.copy(deep=False, data=array.rechunk((*steps, *self.shape)))
        return replace(stack, variables=(tiles,))


def _surroundings(layer: _Layer, discs: Discs) -> xr.Dataset:
    stack = layer.stack
    outputs = layer.outputs(discs.radius_km)
    tiling = _Tiling.of(discs)
    tiling.check_memory(len(outputs))
    job = partial(_focal, tiling, np.array(list(layer.classes), float), stack.names[0])
    dtype = np.float32 if layer.classes else np.promote_types(stack.variables[0].dtype, np.float32)
    if not stack.is_lazy and tiling.shape == stack.grid.shape:  # A graph would cost the most.
        whole = np.empty((len(outputs), *stack.extra.values(), *tiling.shape), dtype)
        steps = zip(whole_blocks(stack), np.ndindex(*stack.extra.values()), strict=True)
        map_threads(lambda step: job(step[0], whole[:, *step[1]]), steps)
        return wrap_all(stack, whole, outputs)
    tiles = tiling.cut(stack, len(outputs))
    means = map_blocks(tiles, job, "focal", outputs=len(outputs), dtype=dtype, halo=tiling.halo)
    if stack.is_lazy:
        means = cast(da.Array, means).rechunk((-1, *(stack.chunks[dim] for dim in stack.dims)))
    return wrap_all(stack, means, outputs)


def _focal(tiling: _Tiling, classes: Array, name: Hashable, block: Block, out: Array) -> None:
    discs = tiling.discs
    values, rows, columns = _window(tiling, block)
    present = values[is_valid(values)]
    if not len(present):
        out[:] = np.nan
        return
    _check_values(name, present, classes)
    ground = tuple(discs.ground(rows, columns))
    corner = block.rows.start - rows.start, tiling.margin

    def means(part: Array) -> Array:
        result = np.empty(out.shape, out.dtype)
        shape = chord(discs.radius_km), tiling.reach, discs.steady_columns
        disc_means(part, classes, ground, *shape, corner, result)
        return result

    if len(classes) or max(present.max(), -present.min()) < _HUGE:
        out[:] = means(values)
    else:
        with np.errstate(invalid="ignore"):
            is_huge = np.abs(values) >= _HUGE
            out[:] = means(values * is_huge) + means(
                np.where(is_huge & is_valid(values), 0, values)
            )


def _window(tiling: _Tiling, block: Block) -> tuple[Array, slice, range]:
    """The values in and around a tile, with their rows and columns. No row is beyond the grid."""
    above, beside = tiling.halo
    top = block.rows.start - above
    rows = slice(max(top, 0), min(block.rows.stop + above, block.grid.y.size))
    columns = range(block.columns.start - tiling.margin, block.columns.stop + tiling.margin)
    values = np.ascontiguousarray(block.layers[0][rows.start - top : rows.stop - top])
    lacking = tiling.margin - beside
    return np.pad(values, ((0, 0), (lacking, lacking)), constant_values=np.nan), rows, columns


def _check_values(name: Hashable, present: Array, classes: Array) -> None:
    if not len(classes):
        refuse_codes(name, present)  # Once averaged, they could not be recognised.
    elif len(unlisted := np.setdiff1d(pd.unique(present), classes)):
        raise ValueError(
            f"Layer {name!r} holds {listing(f'{code:.15g}' for code in unlisted)}, which its "
            "attribute flag_values does not list. Complete the attribute, or remove it."
        )
