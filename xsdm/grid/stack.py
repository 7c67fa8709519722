"""``Stack``: chosen layers of a raster in one axis order and one chunking, ready for blocks."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import dask.array as da
import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.messages import listing, refusal
from xsdm.common.names import match_names
from xsdm.common.schema import Schema, is_text, text_codes
from xsdm.grid.decoding import Decoder
from xsdm.grid.grid import Grid, Raster
from xsdm.scorers.tiles import is_valid


@dataclass(frozen=True)
class Block:
    """One window of a stack, at one position along any extra dimensions."""

    grid: Grid
    rows: slice
    columns: slice
    stored: Sequence[Array]
    decoders: Sequence[Decoder]

    @cached_property
    def layers(self) -> list[Array]:
        return [decode(values) for decode, values in zip(self.decoders, self.stored, strict=True)]

    @cached_property
    def complete(self) -> Array:
        """``valid`` for all the layers, to be shared and not changed."""
        return self.valid()

    def valid(self, which: slice = slice(None)) -> Array:
        """Where none of the layers is missing."""
        valid = np.ones(self.stored[0].shape, bool)
        for layer in self.layers[which]:
            valid &= is_valid(text_codes(layer) if is_text(layer) else layer)
        return valid

    def pick(self, rows: Array, columns: Array) -> list[Array]:
        """Each layer's values at cells, numbered within the block."""
        pairs = zip(self.decoders, self.stored, strict=True)
        picked = [decode(values[rows, columns]) for decode, values in pairs]
        return [p if is_text(p) else np.where(is_valid(p), p, np.nan) for p in picked]

    def encoded(self, schema: Schema) -> list[Array]:
        return [schema.encode(*pair) for pair in zip(schema.names, self.layers, strict=True)]


def is_true(layer: Array) -> Array:
    """Read a layer as a mask: missing cells are false."""
    return (layer != 0) & is_valid(layer)


def spatial_names(dataset: xr.Dataset, grid: Grid) -> list[Hashable]:
    variables = dataset.variables
    return [name for name in dataset.data_vars if set(grid.dims) <= set(variables[name].dims)]


def layer_names(dataset: xr.Dataset, grid: Grid) -> list[Hashable]:
    """What can be asked for by name: the layers, and values that hold for the whole grid."""
    spatial = set(grid.dims)
    dims = {name: spatial & set(dataset.variables[name].dims) for name in dataset.data_vars}
    return [name for name, own in dims.items() if own in (spatial, set())]


def _constant_layer(value: xr.Variable, grid: Grid, like: xr.Variable) -> xr.Variable:
    shape = (*value.shape, *grid.shape)
    cells: Array | da.Array = np.broadcast_to(value.values[..., None, None], shape)
    if like.chunks is not None:
        chunks = (*[1] * value.ndim, *(like.chunksizes[dim] for dim in grid.dims))
        single = da.from_array(value.values[..., None, None], chunks=1)
        cells = da.broadcast_to(single, shape, chunks)
    return xr.Variable((*value.dims, *grid.dims), cells, value.attrs)


def categorical_names(dataset: xr.Dataset) -> list[Hashable]:
    return [
        name
        for name in spatial_names(dataset, Grid.of(dataset))
        if dataset.variables[name].attrs.get("categorical") in (1, "1")
        or dataset.variables[name].dtype.kind in "OUST"
    ]


@dataclass(frozen=True)
class Stack:
    """Each variable has its extra dimensions, if any, and then y and x."""

    source: Raster
    grid: Grid
    names: tuple[Hashable, ...]
    variables: tuple[xr.Variable, ...]

    @classmethod
    def of(cls, raster: Raster, names: Iterable[Hashable] | None = None) -> "Stack":
        grid = Grid.of(raster)
        if isinstance(raster, xr.DataArray):
            return cls(raster, grid, (), ()).with_variable(raster.name, raster.variable)
        available = spatial_names(raster, grid)
        if not available:
            raise ValueError(f"The Dataset has no variable on {listing(grid.dims)}.")
        chosen = available if names is None else list(dict.fromkeys(names))
        spellings = match_names(chosen, layer_names(raster, grid), "the Dataset")
        stack = cls(raster, grid, (), ())
        for name, spelling in zip(chosen, spellings, strict=True):
            variable = raster.variables[spelling]
            if spelling not in available:
                variable = _constant_layer(variable, grid, raster.variables[available[0]])
            stack = stack.with_variable(name, variable)
        return stack

    def with_variable(self, name: Hashable, variable: xr.Variable) -> "Stack":
        if variable.sizes.get("band") == 1:  # As rioxarray opens every file.
            variable = variable.isel(band=0)
        own = [dim for dim in variable.dims if dim not in self.grid.dims]
        shared = [dim for dim in self.extra if dim in own]
        new = [dim for dim in own if dim not in shared]
        order = [*shared, *new, *self.grid.dims]
        if list(variable.dims) != order:
            variable = variable.transpose(*order)
        return replace(self, names=(*self.names, name), variables=(*self.variables, variable))

    def with_layer(self, what: str, layer: xr.DataArray) -> "Stack":
        """Add a layer from elsewhere, such as a mask, after checking its grid."""
        variable = self.grid.align(layer, what)
        for dim, size in self.extra.items():
            ours = self.source.indexes.get(dim)
            theirs = layer.indexes.get(dim)
            are_others = ours is not None and theirs is not None and not ours.equals(theirs)
            if are_others or layer.sizes.get(dim, size) != size:
                raise ValueError(
                    f"{what} has other steps along {dim!r} than the predictors. Give it the same, "
                    "or none."
                )
        return self.with_variable(what, variable)

    def flat(self, purpose: str) -> "Stack":
        """This stack without extra dimensions, which must have one position each."""
        if long := [dim for dim, size in self.extra.items() if size > 1]:
            raise refusal(
                f"{purpose} needs one value per cell, but the layers vary along {listing(long)}.",
                python=f"Choose one, as in .isel({long[0]}=0).",
                command_line=f"Give --predictors a file that holds one {long[0]}.",
            )
        return self.at_step(0)

    def positions(self, step: int) -> dict[Hashable, int]:
        """Of a step, which is numbered through all the extra dimensions, the last fastest."""
        sizes = self.extra
        return dict(zip(sizes, map(int, np.unravel_index(step, [*sizes.values()])), strict=True))

    def at_step(self, step: int) -> "Stack":
        return self.at(self.positions(step))

    def at(self, positions: Mapping[Hashable, int]) -> "Stack":
        """Without these dimensions."""
        variables = [
            each.isel(positions, missing_dims="ignore") if positions.keys() & each.dims else each
            for each in self.variables
        ]
        return replace(self, variables=tuple(variables))

    @property
    def extra(self) -> dict[Hashable, int]:
        return {dim: v.sizes[dim] for v in self.variables for dim in v.dims[:-2]}

    @property
    def dims(self) -> tuple[Hashable, ...]:
        return (*self.extra, *self.grid.dims)

    @property
    def is_lazy(self) -> bool:
        return any(variable.chunks is not None for variable in self.variables)

    @property
    def decoders(self) -> tuple[Decoder, ...]:
        return tuple(Decoder.of_variable(variable) for variable in self.variables)

    @property
    def chunks(self) -> dict[Hashable, tuple[int, ...]]:
        """Those of the first chunked layer; dask would cut every layer at every boundary."""
        chunks: dict[Hashable, tuple[int, ...]] = {}
        for variable in reversed(self.variables):
            chunks.update(zip(variable.dims, variable.chunks or (), strict=False))
        sizes = {**self.extra, **dict(zip(self.grid.dims, self.grid.shape, strict=True))}
        for dim, size in sizes.items():
            default = 1024 if dim in self.grid.dims else 1
            whole = chunks.get(dim) or da.core.normalize_chunks(default, (size,))[0]
            chunks[dim] = tuple(length for length in whole if length)
        return chunks

    def lazy_arrays(self, chunks: Mapping[Hashable, tuple[int, ...]]) -> list[da.Array]:
        arrays = []
        for variable in self.variables:
            own = tuple(chunks[dim] for dim in variable.dims)
            if variable.chunks is None:
                # Hashing the values gives a lasting name, which only a lazy result needs.
                name = None if self.is_lazy else False
                arrays.append(da.from_array(variable.values, own, name=name))
            elif variable.chunks == own:
                arrays.append(variable.data)
            else:
                arrays.append(variable.data.rechunk(own))
        return arrays

    def wrap(
        self, data: Array | da.Array, name: Hashable, *leading: Hashable, **attrs: object
    ) -> xr.DataArray:
        """A result on this grid. It inherits no attribute or encoding, which could corrupt it."""
        kept = {
            key: xr.Variable(coordinate.dims, coordinate.values, coordinate.attrs)
            for key, coordinate in self.source.coords.variables.items()
            if set(coordinate.dims) <= set(self.extra)
            and key not in ("band", *leading)
            and "crs_wkt" not in coordinate.attrs
        }
        return xr.DataArray(
            data,
            {**kept, **self.grid.coordinates(self.source)},
            (*leading, *self.dims),
            name,
            {**attrs, "grid_mapping": "spatial_ref"},
        )
