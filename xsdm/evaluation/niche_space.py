"""Niches as densities on a grid of two environmental axes, after Broennimann et al. (2012)."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.jit import kernel

SIDE = 100
CENTRES = (np.arange(SIDE) + 0.5) / SIDE
"""Of the cells along each axis, which runs from 0 to 1."""
_REACH = 4  # In bandwidths.
_NARROWEST = 0.5 / SIDE  # A narrower kernel could fall between the cells' centres.


@kernel
def _add_kernels(points: Array, centres: Array, bandwidth: float, surface: Array) -> None:
    reach = _REACH * bandwidth
    falloff = -0.5 / bandwidth**2
    weights = np.empty(len(centres))
    for k in range(len(points)):
        u, v = points[k, 0], points[k, 1]
        low = np.searchsorted(centres, v - reach)
        near = centres[low : np.searchsorted(centres, v + reach)]
        for j in range(len(near)):
            weights[j] = math.exp(falloff * (near[j] - v) ** 2)
        for i in range(np.searchsorted(centres, u - reach), np.searchsorted(centres, u + reach)):
            weight = math.exp(falloff * (centres[i] - u) ** 2)
            row = surface[i, low:]
            for j in range(len(near)):
                row[j] += weight * weights[j]


def cells_of(points: Array) -> tuple[Array, Array]:
    first, second = np.minimum((points * SIDE).astype(np.intp), SIDE - 1).T
    return first, second


def density(points: Array, trim: float) -> Array:
    """A Gaussian kernel density; 0 where it is below that at the sparsest ``trim`` of points."""
    spread = math.sqrt((points[:, 0].var(ddof=1) + points[:, 1].var(ddof=1)) / 2)
    bandwidth = max(spread * len(points) ** (-1 / 6), _NARROWEST)
    surface = np.zeros((SIDE, SIDE))
    _add_kernels(np.ascontiguousarray(points), CENTRES, bandwidth, surface)
    at_points = surface[cells_of(points)]
    surface *= surface >= (np.quantile(at_points, trim) if trim else at_points.min())
    return surface


@dataclass(frozen=True, eq=False)
class Range:
    """A species' records and the background of their region, as rows of two axes from 0 to 1."""

    records: Array
    background: Array
    trim: float

    @cached_property
    def available(self) -> Array:
        return density(self.background, self.trim)

    @cached_property
    def occupied(self) -> Array:
        return self.niche(self.records, corrected=False)

    @cached_property
    def _is_available(self) -> Array:
        return np.asarray(self.available > 0, float)

    @cached_property
    def _rarity(self) -> Array:
        return np.asarray(self._is_available / np.where(self.available > 0, self.available, 1))

    def niche(self, records: Array, *, corrected: bool) -> Array:
        """The density of any records in this region; if corrected, over that of the background."""
        surface = density(records, self.trim)
        surface *= self._rarity if corrected else self._is_available
        return surface

    def common(self, marginal: float) -> Array:
        """Where the background is, without the sparsest share of its cells."""
        offered = self.available[self.available > 0]
        return np.asarray(self.available > (np.quantile(offered, marginal) if marginal else 0))


def overlap(first: Array, second: Array) -> tuple[float, float]:
    """D and I of two surfaces. An empty one overlaps nothing."""
    if not (first.any() and second.any()):
        return 0.0, 0.0
    p = first / first.sum()
    q = second / second.sum()
    return min(float(np.minimum(p, q).sum()), 1.0), min(float(np.sqrt(p * q).sum()), 1.0)


def dynamics(native: Range, invaded: Range, shared: Array) -> dict[str, float]:
    """Within the ``shared`` conditions, after Petitpierre et al. (2012); and what lies beyond."""
    before = native.occupied[shared]
    after = invaded.occupied[shared]
    expansion = _share(after, before == 0)
    return {
        "expansion": expansion,
        "stability": 1 - expansion,
        "unfilling": _share(before, after == 0),
        "novel": _share(invaded.occupied, ~shared),
    }


def _share(surface: Array, where: Array) -> float:
    return float(surface[where].sum() / surface.sum()) if surface.any() else math.nan
