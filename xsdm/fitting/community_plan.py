"""Fitting and validating the species of one survey together, so that they borrow strength."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from xsdm.arrays import Array
from xsdm.common.seeds import derive
from xsdm.fitting.community import train_community
from xsdm.fitting.model import Model
from xsdm.fitting.plan import Plan
from xsdm.fitting.scores import Rule, Validation
from xsdm.fitting.spatial import with_place
from xsdm.fitting.splits import CV, Folds, make_folds
from xsdm.fitting.training import Options, Recipe, map_fits, prepared
from xsdm.fitting.validation import HeldOut, score_folds
from xsdm.models.fitted import Fitted
from xsdm.sites.community import Community
from xsdm.sites.pool import Assembled
from xsdm.sites.table import NONE, Sites


def fit_together(plan: Plan, assembled: Mapping[Hashable, Assembled]) -> dict[Hashable, Model]:
    """A model for each chosen species among these."""
    species = [each.sites for each in assembled.values()]
    community = Community.of(plan.pool, species)
    columns = {name: k for k, name in enumerate(assembled) if name in plan.pool.chosen}
    shared = _SharedFits(
        community,
        {column: species[column] for column in columns.values()},
        plan.options,
        "spatial" if plan.cv is None else plan.cv,
        plan.seed,
        plan.is_spatial,
    )
    fitted = shared.train(np.arange(len(community.sites)), plan.seed)
    models = {}
    for name, column in columns.items():
        later = partial(shared.validate, column)
        validation = later if plan.cv is None else later(plan.threshold)
        member = replace(plan, recipe=InCommunity(community, column))
        models[name] = member.model_of(name, assembled[name], fitted[column], validation)
    return models


class InCommunity(Recipe):
    """One species of a community, for fits to other samples of its sites."""

    name = "community"

    def __init__(self, community: Community, column: int) -> None:
        self.community = community
        self.column = column

    def __repr__(self) -> str:
        return f"Community of {self.community.responses.shape[1]} species"

    def _train(self, sites: Sites, options: Options, seed: int) -> Fitted:
        responses = self.community.responses[self.community.site_of_record[sites.record]]
        return train_community(sites, responses, seed)[self.column]


@dataclass(frozen=True)
class _SharedFits:
    """All species have the same folds, so that none learns of a held-out site from another."""

    community: Community
    species: Mapping[int, Sites]
    """The own sites of those that get a model, by their column."""
    options: Options
    cv: CV
    seed: int
    is_spatial: bool

    def train(self, rows: Array, seed: int) -> dict[int, Fitted]:
        sites, behind = prepared(self.community.sites[rows], self.options)
        learned = train_community(sites, self.community.responses[rows], seed)
        fitted = {column: behind(learned[column]) for column in self.species}
        if not self.is_spatial:
            return fitted
        return {
            column: with_place(fitted[column], own[self._own_rows(own, rows)], seed)
            for column, own in self.species.items()
        }

    def _own_rows(self, own: Sites, rows: Array) -> Array:
        """Where these sites of the community are among a species' own."""
        position = np.full(len(self.community.sites), NONE)
        position[self.community.site_of_record[own.record]] = np.arange(len(own))
        return np.asarray(position[rows][position[rows] != NONE])

    @cached_property
    def _folds(self) -> Folds:
        return make_folds(self.cv, self.community.sites, self.seed)

    @cached_property
    def _held_out(self) -> list[dict[int, HeldOut]]:
        return map_fits(self._hold_out, range(len(self._folds.splits)), "cross-validate")

    def _hold_out(self, fold: int) -> dict[int, HeldOut]:
        learn, test = self._folds.splits[fold]
        fitted = self.train(learn, derive(self.seed, "fold", fold))
        return {
            column: HeldOut.of(fitted[column], own[self._own_rows(own, test)])
            for column, own in self.species.items()
        }

    def validate(self, column: int, rule: Rule | None) -> Validation:
        own = self.species[column]
        splits = [
            (self._own_rows(own, learn), self._own_rows(own, test))
            for learn, test in self._folds.splits
        ]
        results = [fold[column] for fold in self._held_out]
        return score_folds(own, replace(self._folds, splits=splits), results, rule)
