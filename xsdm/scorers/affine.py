"""Linear maps, products and clamps: PCA, scaling, GLMs and the layers of a network."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.base import Scorer, check_rows, doubles
from xsdm.scorers.jit import inline, kernel
from xsdm.scorers.lanes import CELLS, load, multiply_add, splat, store, where


@kernel
def _affine(tile: Array, starts: Array, inputs: Array, weights: Array, offset: Array) -> Array:
    width = tile.shape[1]
    out = np.empty((len(offset), width))
    for cell in range(0, width, CELLS):
        for row in range(len(offset)):
            total = splat(offset[row], CELLS)
            for k in range(starts[row], starts[row + 1]):
                total = multiply_add(load(tile, inputs[k] * width + cell, CELLS), weights[k], total)
            store(out, row * width + cell, total)
    return out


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
        return _affine(tile, *self._sparse)


@inline
def _clamp(values: Any, low: float, high: float) -> Any:
    values = where(values > low, values, low)
    return where(values < high, values, high)


@kernel
def _products(tile: Array, pairs: Array, terms: Array) -> Array:
    width = tile.shape[1]
    out = np.empty((1, width))
    for cell in range(0, width, CELLS):
        total = splat(0.0, CELLS)
        for k in range(len(pairs)):
            left = load(tile, pairs[k, 0] * width + cell, CELLS)
            right = load(tile, pairs[k, 1] * width + cell, CELLS)
            total = multiply_add(_clamp(left * right, terms[k, 1], terms[k, 2]), terms[k, 0], total)
        store(out, cell, total)
    return out


@dataclass(frozen=True, eq=False)
class Products(Scorer):
    """A weighted sum of products of pairs of inputs, each held within its bounds."""

    pairs: Array
    weights: Array
    low: Array
    high: Array

    @cached_property
    def _arrays(self) -> tuple[int, Array, Array]:
        pairs = self.pairs.astype(np.uint32).reshape(len(self.weights), 2)
        terms = doubles(np.column_stack([self.weights, self.low, self.high]))
        return int(pairs.max()) + 1, np.ascontiguousarray(pairs, np.intp), terms

    def __call__(self, tile: Array) -> Array:
        needed, pairs, terms = self._arrays
        check_rows(tile, needed)
        return _products(tile, pairs, terms)


@kernel
def _clamp_rows(tile: Array, bounds: Array) -> Array:
    out, width = np.empty_like(tile), tile.shape[1]
    for row in range(len(tile)):
        for at in range(row * width, (row + 1) * width, CELLS):
            store(out, at, _clamp(load(tile, at, CELLS), bounds[row, 0], bounds[row, 1]))
    return out


@dataclass(frozen=True, eq=False)
class Clamp(Scorer):
    """Hold each input within its bounds."""

    low: Array
    high: Array

    def __call__(self, tile: Array) -> Array:
        return _clamp_rows(
            tile, doubles(np.column_stack([self.low, self.high])).reshape(len(tile), 2)
        )
