"""The predictor that holds a site back most (Elith et al. 2010)."""

from dataclasses import dataclass

import numpy as np

from xsdm.arrays import Array
from xsdm.fitting.model import Model
from xsdm.scorers.base import Scorer
from xsdm.scorers.shapley import Mixes
from xsdm.scorers.tiles import score_rows


@dataclass(frozen=True, eq=False)
class Limiting(Scorer, storable=False):
    """The position of the limiting predictor; the number of predictors if there is none."""

    mixes: Mixes
    """The cell; it with each predictor typical; and the typical site with each of the cell's."""
    typical_score: float

    @classmethod
    def of(cls, model: Model) -> "Limiting":
        typical = typical_presence(model)
        single = np.eye(len(typical), dtype=bool)
        is_own = np.vstack([single.any(axis=0), ~single, single])
        score = float(score_rows(model.scorer, typical[None])[0, 0])
        return cls(Mixes.of(model.scorer, is_own, typical), score)

    def __call__(self, tile: Array) -> Array:
        scores = self.mixes(tile)
        moved, alone = np.split(scores[1:], 2)
        # Where two predictors each rule a cell out, as in an envelope, no single move helps.
        is_stuck = (scores[0] < self.typical_score) & (alone.min(axis=0) < self.typical_score)
        worst = np.where(is_stuck, alone.argmin(axis=0), len(moved))
        can_gain = moved.max(axis=0) > scores[0]
        return np.where(can_gain, moved.argmax(axis=0), worst)[None].astype(float)


def typical_presence(model: Model) -> Array:
    """The mean of each predictor over the presences, or its commonest class.

    Counts weigh each site by its abundance.
    """
    sites = model.training.complete
    presences = sites[sites.y]
    weights = presences.weight * presences.response
    if sites.family.is_count:
        weights = weights / presences.effort
    typical = np.average(presences.X, axis=0, weights=weights)
    for column in sites.categories:
        classes, codes = np.unique(presences.X[:, column], return_inverse=True)
        typical[column] = classes[np.bincount(codes, weights).argmax()]
    return np.asarray(typical)
