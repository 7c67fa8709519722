"""A ``Refitter`` as its file holds it, so that loading a model needs no fitting library."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from xsdm.arrays import Array
from xsdm.scorers.base import Plain, Scorer
from xsdm.sites.table import Sites

if TYPE_CHECKING:
    from xsdm.fitting.ensemble import ModelLike


@dataclass(frozen=True, eq=False)
class StoredRefitter:
    plain: dict[str, Plain]
    arrays: Mapping[str, Array]
    training: Sites

    def refit(self, seed: int, n: int, model: ModelLike | None = None) -> tuple[Scorer, ...]:
        from xsdm.fitting.refitter import Refitter

        return Refitter.from_plain(self.plain, self.arrays, self.training).refit(seed, n, model)

    def to_plain(self, arrays: dict[str, Array]) -> dict[str, Plain]:
        arrays.update(self.arrays)
        return self.plain
