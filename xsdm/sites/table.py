"""``Sites``: the one table that holds every site, from reading to validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xsdm.arrays import Array
from xsdm.common.schema import Schema
from xsdm.grid.points import Places
from xsdm.grid.steps import Steps
from xsdm.scorers.base import Scorer
from xsdm.scorers.tiles import is_valid
from xsdm.sites.family import PRESENCE_BACKGROUND, Family

NONE = -1
"""In a column of numbers that stand for something: the site has none."""


class Source(IntEnum):
    """Where a site comes from."""

    RECORD = 0
    BACKGROUND = 1
    SURVEY = 2
    OTHER_GROUP = 3
    """A record of another target group. Some learners use these; none is ever scored."""


# Each column, with the value that a site has unless it is given one.
_COLUMNS: dict[str, np.generic] = {
    "response": np.float64(0),
    "source": np.int8(Source.RECORD),
    "record": np.int64(NONE),
    "weight": np.float64(1),
    "effort": np.float64(1),
    "time": np.datetime64("NaT", "D"),
    "step": np.int64(NONE),
    "when": np.float64(np.nan),
    "cell": np.int64(NONE),
    "species": np.int64(NONE),
    "group": np.int64(NONE),
    "replicate": np.int64(NONE),
}
_BY_ROW = ("X", "bias", *_COLUMNS)


@dataclass(frozen=True, eq=False)
class Sites:
    """A row per site. Slicing it slices every column, so a fold cannot leak through one.

    Attributes
    ----------
    schema, X
        The predictors, and their values as a float64 matrix.
    response
        1 at presences, and 0 at background and absences; or the number counted.
    bias
        A matrix of the layers that explain where people looked. It has no column without ``bias=``.
    source
        A ``Source``.
    record
        The row that the site came from, counting through the records and then the background or
        absences, and the survey, that were given. It is -1 for a drawn cell.
    weight, effort, time
        How much the site counts, how hard it was searched, and its date if that is known.
    step, axes
        For layers that vary in time or depth: its step, numbered through those axes; else -1.
    when
        What folds of time go by: the middle of its step, or else its date, in years.
    cell, species, group, replicate
        Numbers for its grid cell, its species, its group for a splitter and its replicate of the
        background; -1 for none.
    places
        The coordinates, if all the tables had some.
    family
        What the response means.
    given
        How many rows each of the user's tables had.
    levels, classes, coding
        Once classes are numbered 0, 1, …: their count in each predictor, 0 for a numeric one; the
        values that the numbers stand for; and the scorer that numbers them.
    """

    schema: Schema
    X: Array
    bias: Array
    response: Array
    source: Array
    record: Array
    weight: Array
    effort: Array
    time: Array
    step: Array
    when: Array
    cell: Array
    species: Array
    group: Array
    replicate: Array
    levels: Array
    places: Places | None = None
    family: Family = PRESENCE_BACKGROUND
    given: tuple[int, ...] = ()
    classes: Mapping[int, Array] = field(default_factory=dict)
    coding: Scorer | None = None
    axes: tuple[Steps, ...] = ()

    @classmethod
    def of(
        cls,
        schema: Schema,
        X: Array,
        *,
        places: Places | None = None,
        family: Family = PRESENCE_BACKGROUND,
        given: tuple[int, ...] = (),
        bias: Array | None = None,
        **columns: ArrayLike,
    ) -> "Sites":
        """A table with these columns. One value serves all rows, and the rest have defaults."""
        filled: dict[str, Any] = {
            name: np.broadcast_to(np.asarray(value, _COLUMNS[name].dtype), len(X))
            for name, value in (_COLUMNS | columns).items()
        }
        levels = np.zeros(X.shape[1], np.intp)
        filled["bias"] = np.empty((len(X), 0)) if bias is None else bias
        return cls(schema, X, levels=levels, places=places, family=family, given=given, **filled)

    @classmethod
    def joined(cls, parts: Sequence["Sites"]) -> "Sites":
        """The rows of tables that have one schema."""
        known = [part.places for part in parts if part.places is not None]
        places = reduce(Places.joined, known) if len(known) == len(parts) else None
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in _BY_ROW
        }
        return replace(parts[0], places=places, **columns)

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, rows: Array | slice) -> "Sites":
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)  # Once, and not again for each column.
        columns: dict[str, Any] = {name: getattr(self, name)[rows] for name in _BY_ROW}
        places = None if self.places is None else self.places[rows]
        return replace(self, places=places, **columns)

    def assign(self, **columns: ArrayLike) -> "Sites":
        """The same sites with other values in these columns."""
        filled: dict[str, Any] = {
            name: np.broadcast_to(np.asarray(value, _COLUMNS[name].dtype), len(self))
            for name, value in columns.items()
        }
        return replace(self, **filled)

    def with_predictors(self, schema: Schema, X: Array) -> "Sites":
        """The same sites with other predictors, whose classes are not yet numbered."""
        levels = np.zeros(X.shape[1], np.intp)
        return replace(self, schema=schema, X=X, levels=levels, classes={}, coding=None)

    def with_unit_weights(self) -> "Sites":
        """The same sites, with weights whose mean is 1."""
        return replace(self, weight=self.weight / self.weight.mean())

    def _where(self, wanted: Array) -> "Sites":
        return self if wanted.all() else self[wanted]

    @cached_property
    def y(self) -> Array:
        """True at the presences."""
        return self.response > 0

    @property
    def scored(self) -> "Sites":
        """All but the records of other groups."""
        return self._where(self.source != Source.OTHER_GROUP)

    @property
    def is_tested(self) -> Array:
        """The rows that a fold may score: those of a survey, if there is one."""
        is_survey = self.source == Source.SURVEY
        return np.asarray(is_survey if is_survey.any() else self.source != Source.OTHER_GROUP)

    @property
    def is_integrated(self) -> bool:
        """Whether it holds both records and a survey."""
        return bool((self.source == Source.SURVEY).any() and (self.source == Source.RECORD).any())

    @property
    def has_target_group(self) -> bool:
        """Whether the zeros are records of other species."""
        species = self.species[~self.y]
        return bool(((species != NONE) & (species != self.species[self.y][:1])).any())

    @property
    def has_contrast(self) -> bool:
        """False for presences alone, which nothing can score."""
        return self.family.is_count or not self.y.all()

    @property
    def complete(self) -> "Sites":
        """The rows that a model can predict."""
        return self._where(np.asarray(is_valid(self.X).all(axis=1)))

    @property
    def table(self) -> pd.DataFrame:
        """The predictors, as they were given."""
        return self.schema.table(self.X)

    @property
    def details(self) -> pd.DataFrame:
        """Everything but the predictors, with a row for each of ``table``'s."""
        details = pd.DataFrame({name: getattr(self, name) for name in _COLUMNS})
        details["source"] = np.array([source.name.lower() for source in Source])[self.source]
        if self.places is not None:
            details = details.assign(x=self.places.x, y=self.places.y)
        return details

    @property
    def ranges(self) -> tuple[Array, Array]:
        """The lowest and highest value of each predictor; unbounded for categories."""
        is_class = self.schema.is_categorical
        low = np.where(is_class, -np.inf, np.nanmin(self.X, axis=0))
        high = np.where(is_class, np.inf, np.nanmax(self.X, axis=0))
        return low, high

    @property
    def numeric(self) -> list[int]:
        """The positions of the predictors that are not classes."""
        return np.flatnonzero(~self.schema.is_categorical).tolist()

    @property
    def categories(self) -> list[int]:
        """The positions of the predictors that are classes."""
        return np.flatnonzero(self.schema.is_categorical).tolist()

    @property
    def prevalence(self) -> float:
        """The presences' share of the weight."""
        return float(np.average(self.y, weights=self.weight))

    @property
    def mean_rate(self) -> float:
        """The count per unit of effort over all the sites."""
        return float((self.weight @ self.response) / (self.weight @ self.effort))

    @property
    def rarer_count(self) -> int:
        """The number of presences or of zeros, whichever is less."""
        return int(min(self.y.sum(), (~self.y).sum()))
