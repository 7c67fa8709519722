"""One model's score as a further input to another."""

from dataclasses import dataclass

from xsdm.arrays import Array
from xsdm.scorers.base import Scorer
from xsdm.scorers.buffers import new_tile


@dataclass(frozen=True, eq=False)
class Appended(Scorer):
    """The inputs as they are, and below them the outputs of a scorer."""

    scorer: Scorer

    def __call__(self, tile: Array) -> Array:
        scores = self.scorer(tile)
        out = new_tile(len(tile) + len(scores), tile.shape[1])
        out[: len(tile)] = tile
        out[len(tile) :] = scores
        return out
