"""``Fitted``: what an estimator, or a whole recipe, has learned."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from xsdm.arrays import Array
from xsdm.grid.points import Places
from xsdm.models.placing import positions_of
from xsdm.prepare.pca import PCA
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import chain
from xsdm.scorers.links import Link
from xsdm.scorers.place import Place, Placed
from xsdm.scorers.tiles import score_rows


@dataclass(frozen=True)
class Fitted:
    """A model as scorers of the predictors, with what its fit found."""

    scorer: Scorer
    """On the scale of the response."""
    link_scorer: Scorer
    """Before the link; the same as ``scorer`` for a model that has no such scale."""
    link: Scorer | None = None
    """From ``link_scorer`` to ``scorer``, unless that takes more than a function of one number."""
    learned: bool = True
    estimators: list[BaseEstimator] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    pca: PCA | None = None
    place: Place | None = None
    """Of a spatial model: from the score of ``scorer`` and a position to the prediction."""

    @classmethod
    def linked(cls, link: str | Scorer, *steps: Scorer | None) -> "Fitted":
        """The steps give the link scale; ``link`` is a scorer, or the name of a ``Link``."""
        link = Link(link) if isinstance(link, str) else link
        return cls(chain(*steps, link), chain(*steps), link)

    def behind(self, *front: Scorer | None) -> "Fitted":
        """The same model, of the inputs of these steps."""
        return replace(
            self, scorer=chain(*front, self.scorer), link_scorer=chain(*front, self.link_scorer)
        )

    def predict(self, X: Array, places: Places | None = None) -> Array:
        """Rounded as maps are, so that a threshold cuts both alike."""
        scorer = self.scorer
        if self.place is not None:
            scorer = Placed(scorer, self.place)
            X = np.hstack([X, positions_of(self.place, places)])
        return score_rows(scorer, X)[:, 0].astype(np.float32)
