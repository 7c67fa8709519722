"""Linear maps, products and clamps: PCA, scaling, GLMs and the layers of a network."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.base import Scorer, check_rows, doubles
from xsdm.scorers.buffers import new_tile
from xsdm.scorers.jit import inline, kernel
from xsdm.scorers.lanes import CELLS, Lanes, load, maximum, minimum, multiply_add, splat, store


@kernel
def _affine(
    tile: Array, starts: Array, inputs: Array, weights: Array, offset: Array, out: Array
) -> None:
    width = tile.shape[1]
    for cell in range(0, width, CELLS):
        for row in range(len(offset)):
            total = splat(offset[row], CELLS)
            for k in range(starts[row], starts[row + 1]):
                total = multiply_add(load(tile, inputs[k] * width + cell, CELLS), weights[k], total)
            store(out, row * width + cell, total)


@dataclass(frozen=True, eq=False)
class Affine(Scorer):
    """``weights @ tile + offset``. Zero weights cost nothing."""

    weights: Array
    offset: Array

    @classmethod
    def scaling(cls, centre: Array, scale: Array) -> "Affine":
        return cls(np.diag(1 / scale), -centre / scale)

    @classmethod
    def row(cls, weights: Array, offset: float = 0.0) -> "Affine":
        return cls(doubles(weights).reshape(1, -1), np.array([offset], float))

    def then(self, after: "Affine") -> "Affine":
        return Affine(after.weights @ self.weights, after.weights @ self.offset + after.offset)

    @cached_property
    def _sparse(self) -> tuple[Array, ...]:
        rows, inputs = np.nonzero(self.weights)
        starts = np.searchsorted(rows, np.arange(len(self.offset) + 1))
        return starts, inputs.copy(), doubles(self.weights[rows, inputs]), doubles(self.offset)

    def __call__(self, tile: Array) -> Array:
        check_rows(tile, self.weights.shape[1])
        out = new_tile(len(self.offset), tile.shape[1])
        _affine(tile, *self._sparse, out)
        return out


@inline
def _clamp(values: Lanes, low: float, high: float) -> Lanes:
    return minimum(maximum(values, low), high)


@kernel
def _products(
    tile: Array, sources: Array, bounds: Array, pairs: Array, terms: Array, held: Array, out: Array
) -> None:
    width = tile.shape[1]
    for cell in range(0, width, CELLS):
        for k in range(len(sources)):
            values = load(tile, sources[k] * width + cell, CELLS)
            store(held, k * CELLS, _clamp(values, bounds[k, 0], bounds[k, 1]))
        total = splat(0.0, CELLS)
        for k in range(len(pairs)):
            product = load(held, pairs[k, 0], CELLS) * load(held, pairs[k, 1], CELLS)
            total = multiply_add(_clamp(product, terms[k, 1], terms[k, 2]), terms[k, 0], total)
        store(out, cell, total)


@dataclass(frozen=True, eq=False)
class Products(Scorer):
    """A weighted sum of products of pairs of inputs, each held within its bounds."""

    pairs: Array
    weights: Array
    low: Array
    high: Array

    @cached_property
    def _on_free_inputs(self) -> Scorer:
        sources, pairs = np.unique(self.pairs.ravel(), return_inverse=True)
        bounds = np.tile([-np.inf, np.inf], (len(sources), 1))
        return ClampedProducts(sources, bounds, replace(self, pairs=pairs))

    def __call__(self, tile: Array) -> Array:
        return self._on_free_inputs(tile)


@dataclass(frozen=True, eq=False)
class ClampedProducts(Scorer, storable=False):
    """``Products`` of factors, each of which is an input that is held within bounds of its own."""

    sources: Array
    bounds: Array
    products: Products

    @cached_property
    def _arguments(self) -> tuple[int, tuple[Array, ...]]:
        products = self.products
        sources = self.sources.astype(np.uint32).astype(np.intp)
        pairs = np.ascontiguousarray(products.pairs.reshape(len(products.weights), 2), np.intp)
        terms = doubles(np.column_stack([products.weights, products.low, products.high]))
        return int(sources.max()) + 1, (sources, doubles(self.bounds), pairs * CELLS, terms)

    def __call__(self, tile: Array) -> Array:
        needed, arguments = self._arguments
        check_rows(tile, needed)
        out = new_tile(1, tile.shape[1])
        _products(tile, *arguments, new_tile(len(self.sources), CELLS), out)
        return out


@kernel
def _clamp_rows(tile: Array, bounds: Array, out: Array) -> None:
    width = tile.shape[1]
    for row in range(len(tile)):
        for at in range(row * width, (row + 1) * width, CELLS):
            store(out, at, _clamp(load(tile, at, CELLS), bounds[row, 0], bounds[row, 1]))


@dataclass(frozen=True, eq=False)
class Clamp(Scorer):
    """Hold each input within its bounds."""

    low: Array
    high: Array

    @cached_property
    def _bounds(self) -> Array:
        return doubles(np.column_stack([self.low, self.high]))

    def __call__(self, tile: Array) -> Array:
        out = new_tile(*tile.shape)
        _clamp_rows(tile, self._bounds.reshape(len(tile), 2), out)
        return out
