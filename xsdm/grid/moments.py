"""Means and covariances of many layers, streamed in one numerically stable pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from xsdm.arrays import Array
from xsdm.common.parallel import one_blas_thread
from xsdm.scorers.tiles import iterate_tiles


@dataclass(frozen=True)
class Moments:
    """Over the cells where no layer is missing."""

    count: int
    mean: Array
    products: Array
    """Sums of products of deviations from the mean."""

    @classmethod
    def of(cls, layers: Sequence[Array]) -> "Moments":
        moments = cls(0, np.zeros(len(layers)), np.zeros((len(layers), len(layers))))
        with one_blas_thread:
            for tile, cells in iterate_tiles(layers):
                # Starting from a real cell leaves a constant layer's variance exactly zero.
                deviations = tile[:, : len(cells)] - tile[:, :1]
                shift = deviations.mean(axis=1)
                products = deviations @ deviations.T - len(cells) * np.outer(shift, shift)
                moments += cls(len(cells), tile[:, 0] + shift, products)
        return moments

    @staticmethod
    def merge(parts: Sequence["Moments"]) -> "Moments":
        return reduce(Moments.__add__, parts)

    def __add__(self, other: "Moments") -> "Moments":
        """Chan, Golub and LeVeque's pairwise update."""
        if not (self.count and other.count):
            return self if self.count else other
        count = self.count + other.count
        gap = other.mean - self.mean
        between = np.outer(gap, gap) * (self.count * other.count / count)
        mean = self.mean + gap * (other.count / count)
        return Moments(count, mean, self.products + other.products + between)

    @property
    def deviation(self) -> Array:
        return np.sqrt(np.maximum(np.diag(self.products), 0) / max(self.count - 1, 1))

    @property
    def correlation(self) -> Array:
        """Zero for a constant layer, even with itself."""
        size = np.sqrt(np.maximum(np.diag(self.products), 0))
        size = np.where(size > 0, size, np.inf)
        return self.products / np.outer(size, size)
