"""``TrainingData``: the sites that a model learns from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from xsdm.common.schema import Schema
from xsdm.scorers.base import Array
from xsdm.scorers.tiles import is_valid

if TYPE_CHECKING:
    from xsdm.grid.points import Places


@dataclass(frozen=True)
class TrainingData:
    """Presences, then background or absences."""

    schema: Schema
    X: Array
    y: Array
    has_absences: bool = False
    """Whether the zeros are true absences, not background."""
    replicate: Array | None = None
    """The background replicate of each row, if there are several; -1 for presences."""
    places: "Places | None" = None
    """Never saved: the sites of a rare species may be confidential."""
    others: Array | None = None
    """For background that is other species' records: each row's species, -1 for presences."""
    outside: Array | None = None
    """The predictors where species of other groups were recorded. They are never scored."""

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Any) -> "TrainingData":
        per_row = {
            name: getattr(self, name) for name in ("X", "y", "replicate", "places", "others")
        }
        return replace(self, **{name: v[rows] for name, v in per_row.items() if v is not None})

    def mapped(self, schema: Schema, transform: Callable[[Array], Array]) -> "TrainingData":
        """The same sites, with other predictors made from these."""
        outside = None if self.outside is None else transform(self.outside)
        return replace(self, schema=schema, X=transform(self.X), outside=outside)

    @property
    def table(self) -> pd.DataFrame:
        """The predictors, as they were given."""
        return self.schema.table(self.X)

    @property
    def complete(self) -> "TrainingData":
        """The rows that a model can predict."""
        return self[is_valid(self.X).all(axis=1)]

    @property
    def ranges(self) -> tuple[Array, Array]:
        """The lowest and highest value of each predictor; unbounded for categories."""
        low, high, classes = (
            np.nanmin(self.X, axis=0),
            np.nanmax(self.X, axis=0),
            self.schema.is_categorical,
        )
        return np.where(classes, -np.inf, low), np.where(classes, np.inf, high)
