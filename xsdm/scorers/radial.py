"""Sums of Gaussian bumps: support vector machines and Gaussian processes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.affine import Affine
from xsdm.scorers.base import Scorer, check_rows, doubles
from xsdm.scorers.jit import kernel
from xsdm.scorers.lanes import CELLS, load, multiply_add, splat, store
from xsdm.scorers.links import Link, exp


@kernel
def _bumps(
    tile: Array, doubled: Array, norms: Array, weights: Array, offset: float, keep: bool
) -> Array:
    """The weighted sum in row 0 and, if ``keep``, each bump in the rows below."""
    width = tile.shape[1]
    out = np.empty((1 + len(weights) if keep else 1, width))
    for cell in range(0, width, CELLS):
        norm = splat(0.0, CELLS)
        for d in range(doubled.shape[1]):
            x = load(tile, d * width + cell, CELLS)
            norm = multiply_add(x, x, norm)
        total = splat(offset, CELLS)
        for k in range(len(weights)):
            power = -norms[k] - norm
            for d in range(doubled.shape[1]):
                power = multiply_add(load(tile, d * width + cell, CELLS), doubled[k, d], power)
            bump = exp(power)
            total = multiply_add(bump, weights[k], total)
            if keep:
                store(out, (k + 1) * width + cell, bump)
        store(out, cell, total)
    return out


@dataclass(frozen=True, eq=False)
class KernelSum(Scorer):
    """``offset + Σ weight · exp(-|x - centre|²)``, on inputs that are already scaled."""

    centres: Array
    weights: Array
    offset: float

    @cached_property
    def _arguments(self) -> tuple[Array, Array, Array, float]:
        weights = doubles(self.weights).reshape(len(self.centres))
        return doubles(2 * self.centres), (self.centres**2).sum(axis=1), weights, float(self.offset)

    def evaluate(self, tile: Array, *, keep_bumps: bool) -> Array:
        check_rows(tile, self.centres.shape[1])
        return _bumps(tile, *self._arguments, keep_bumps)

    def __call__(self, tile: Array) -> Array:
        return self.evaluate(tile, keep_bumps=False)


@dataclass(frozen=True, eq=False)
class GaussianPosterior(Scorer):
    """A probit Gaussian process, whose latent variance is ``1 - |whitening(bumps)|²``."""

    mode: KernelSum
    whitening: Affine

    def __call__(self, tile: Array) -> Array:
        return Link("probit")(self.mode(tile))

    def spread(self, tile: Array) -> Array:
        nodes, weights = np.polynomial.hermite_e.hermegauss(16)
        weights = weights[:, None] / weights.sum()
        spreads = []
        for start in range(0, tile.shape[1], 3 * CELLS):
            rows = self.mode.evaluate(tile[:, start : start + 3 * CELLS].copy(), keep_bumps=True)
            variance = np.maximum(1 - (self.whitening(rows[1:]) ** 2).sum(axis=0), 0)
            chances = Link("probit")(rows[0] + nodes[:, None] * np.sqrt(variance))
            mean = (weights * chances).sum(axis=0)
            spreads.append(np.sqrt((weights * (chances - mean) ** 2).sum(axis=0)))
        return np.concatenate(spreads)[None]
