"""From where a species could be to where it is: a prediction, shifted by the site's position."""

from dataclasses import dataclass

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.base import Scorer, check_rows
from xsdm.scorers.buffers import new_tile
from xsdm.scorers.jit import kernel
from xsdm.scorers.lanes import CELLS, load, store
from xsdm.scorers.links import exp

AXES = 3
"""A position is in Earth-centred km; without a CRS, it is x, y and 0."""

_NEARLY_ONE = 1 - 1e-6  # The odds of a score of 1 would be beyond any shift.
_SMALLEST_STEP = 1e-9


@kernel
def _shift_odds(scores: Array, shifts: Array, out: Array) -> None:
    for i in range(0, out.size, CELLS):
        score = load(scores, i, CELLS) * _NEARLY_ONE
        shifted = score * exp(load(shifts, i, CELLS))
        store(out, i, shifted / (1.0 - score + shifted))


@kernel
def _shift_rate(scores: Array, shifts: Array, out: Array) -> None:
    for i in range(0, out.size, CELLS):
        store(out, i, load(scores, i, CELLS) * exp(load(shifts, i, CELLS)))


@dataclass(frozen=True, eq=False)
class Place(Scorer):
    """The final prediction, from the environmental one and the position in the rows below it."""

    shift: Scorer
    """From the position to what it adds to the log odds, or to the log of a count."""
    is_count: bool
    crs: str | None
    """That of the training sites, and so of any coordinates that come without one."""
    centre: Array
    reach: float
    """No training site is farther than this from ``centre``."""

    def __call__(self, tile: Array) -> Array:
        check_rows(tile, 1 + AXES)
        return self.shifted(tile[:1], self.shift(tile[1:]))

    def shifted(self, scores: Array, shifts: Array) -> Array:
        out = new_tile(1, scores.shape[1])
        (_shift_rate if self.is_count else _shift_odds)(scores, shifts, out)
        return out


@dataclass(frozen=True, eq=False)
class Placed(Scorer, storable=False):
    """A whole spatial model, whose inputs are the predictors and then the position."""

    scorer: Scorer
    place: Place

    def __call__(self, tile: Array) -> Array:
        return self.place.shifted(self.scorer(tile[:-AXES]), self.place.shift(tile[-AXES:]))

    @property
    def has_spread(self) -> bool:
        return self.scorer.has_spread

    def spread(self, tile: Array) -> Array:
        return self.with_spread(tile)[1]

    def with_spread(self, tile: Array) -> tuple[Array, Array]:
        """The environmental spread, stretched as the shift stretches the scores within it."""
        scores, spread = self.scorer.with_spread(tile[:-AXES])
        shifts = self.place.shift(tile[-AXES:])
        low = np.maximum(scores - spread, 0)
        high = np.minimum(scores + spread, np.inf if self.place.is_count else 1)
        width = self.place.shifted(high, shifts) - self.place.shifted(low, shifts)
        stretch = width / np.maximum(high - low, _SMALLEST_STEP)
        return self.place.shifted(scores, shifts), spread * stretch
