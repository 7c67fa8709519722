"""From all the sites of a call to those of one species, counting every row that is left out."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from xsdm.arrays import Array
from xsdm.common.messages import CannotFitError
from xsdm.common.seeds import derive
from xsdm.grid.grid import Grid
from xsdm.scorers.tiles import is_valid
from xsdm.sites.area import WHOLE_GRID, StudyArea
from xsdm.sites.background import (
    BACKGROUND_SIZE,
    FEWEST_SITES,
    FEWEST_SPECIES,
    ORIGINS,
    count_species,
)
from xsdm.sites.predictors import check_values
from xsdm.sites.table import NONE, Sites, Source

_SHARED_CELL = "sharing a cell"


@dataclass(frozen=True)
class Assembled:
    """One species' sites, and the account of how they came to be."""

    sites: Sites
    area: StudyArea
    origin: str
    """Of the zeros, in words."""
    counts: dict[str, int]
    left_out: pd.Series
    """The reason, by the number of the record."""
    notes: list[str]


@dataclass(frozen=True)
class Pool:
    """All that the species of one call share. It travels to each worker once."""

    sites: Sites
    """Every row that was given, usable or not."""
    names: pd.Index
    """The species that ``sites.species`` numbers."""
    chosen: tuple[Hashable, ...]
    target_groups: Array
    kind: str
    """Of background, from ``background_kind``."""
    faults: Mapping[str, Array] = field(default_factory=dict)
    """The rows that each reason leaves out. None is under two."""
    areas: Mapping[Hashable, StudyArea] = field(default_factory=dict)
    drawn: Mapping[Hashable, Sites] = field(default_factory=dict)
    grid: Grid | None = None
    thin: bool = False
    is_chosen: bool = True
    """Whether the predictors are layers, or were named."""
    notes: tuple[str, ...] = ()

    @cached_property
    def _usable(self) -> Array:
        usable = np.ones(len(self.sites), bool)
        for is_faulty in self.faults.values():
            usable &= ~is_faulty
        return usable

    def leaving_out(self, faults: Mapping[str, Array]) -> "Pool":
        """With these reasons too. A row keeps the first that applies."""
        usable = self._usable
        found = dict(self.faults)
        for reason, is_faulty in faults.items():
            if is_faulty.any():
                found[reason] = is_faulty & usable
                usable = usable & ~is_faulty
        return replace(self, faults=found)

    def _rows_of(self, name: Hashable) -> Array:
        return np.asarray(self.sites.species == self.names.get_loc(name))

    def usable_records(self, name: Hashable) -> Sites:
        return self.sites[self._rows_of(name) & self._usable]

    def for_species(self, name: Hashable, seed: int) -> Assembled:
        """The presences, then the zeros, then any records of other groups."""
        own = self._rows_of(name)
        given = own | (self.sites.record >= self.sites.given[0])
        faults = {reason: is_faulty & given for reason, is_faulty in self.faults.items()}
        kept = given & self._usable
        if self.thin and not self.sites.family.is_calibrated:
            cells = np.where(kept & self.sites.y, self.sites.cell, NONE)
            faults[_SHARED_CELL] = pd.Index(cells).duplicated() & (cells != NONE)
            kept &= ~faults[_SHARED_CELL]
        rows = np.flatnonzero(kept)
        rows = rows[np.argsort(~self.sites.y[rows], kind="stable")]
        kind, area, added = self._background(name, own, seed)
        sites = Sites.joined([self.sites[rows], *added])

        scored = sites.scored
        counts = {"presences": int(scored.y.sum()), sites.family.zeros: int((~scored.y).sum())}
        lost, notes = self._account(faults)
        counts |= lost
        if counts["presences"] < 2 or (kind != "none" and scored.y.all()):
            hint = _MASK_HINT if "presences outside the mask" in counts else ""
            raise CannotFitError(
                f"A model needs two presences and some {sites.family.zeros}, but has {counts}."
                + hint
            )
        check_values(scored, is_chosen=self.is_chosen)
        left_out = pd.Series(
            {
                int(row): reason
                for reason, rows in faults.items()
                for row in np.flatnonzero(rows & own)
            },
            dtype=object,
            name="reason",
        )
        sites = _with_groups(sites, seed)
        return Assembled(sites, area, ORIGINS[kind], counts, left_out.sort_index(), notes)

    def _account(self, faults: Mapping[str, Array]) -> tuple[dict[str, int], list[str]]:
        counts = {}
        notes = list(self.notes)
        for reason, is_faulty in faults.items():
            ones = "rows" if reason == "without a response" else "presences"
            for role, is_role in (ones, self.sites.y), (self.sites.family.zeros, ~self.sites.y):
                lost = int((is_faulty & is_role).sum())
                if reason == _SHARED_CELL and role == ones:
                    counts[f"{role} {reason}"] = lost
                elif lost:
                    counts[f"{role} {reason}"] = lost
                    notes.append(f"Left out {lost:,} of the {role}: {reason}.")
        return counts, notes

    def _background(
        self, name: Hashable, own: Array, seed: int
    ) -> tuple[str, StudyArea, list[Sites]]:
        """Its kind, its area, and its sites unless they were given."""
        area = self.areas[name]
        if self.kind in ("random", "effort"):
            return self.kind, area, [self._drawn(name, own)]
        if not self.kind.startswith("target-group"):
            return self.kind, area, []
        in_group = np.isin(self.target_groups, self.target_groups[own])
        nearby = self._within(area)
        group = self._one_per_site(nearby & in_group, own, seed)
        if len(group) < FEWEST_SITES or count_species(self.sites[nearby & ~own]) < FEWEST_SPECIES:
            if self.kind != "target-group":
                return "random", area, [self._drawn(name, own)]
            if area.buffer is not None:
                area = WHOLE_GRID
                nearby = self._within(area)
                group = self._one_per_site(nearby & in_group, own, seed)
        if not len(group):
            raise CannotFitError(
                "No other species of its group has a record elsewhere, to serve as background."
            )
        others = self._one_per_site(nearby & ~in_group, in_group, seed)
        return "target-group", area, [group, others.assign(source=Source.OTHER_GROUP)]

    def _drawn(self, name: Hashable, own: Array) -> Sites:
        """With the weight of an average presence, so that the scale of weights changes nothing."""
        weights = self.sites.weight[own & self._usable]
        return self.drawn[name].assign(weight=weights.mean() if len(weights) else 1.0)

    def _within(self, area: StudyArea) -> Array:
        usable = self._usable & is_valid(self.sites.X).all(axis=1)
        if area.buffer is not None and self.grid is not None:
            rows, columns = np.divmod(self.sites.cell[usable], self.grid.x.size)
            usable[usable] = area.buffer.holds(self.grid, rows, columns)
        return usable

    @cached_property
    def _site_numbers(self) -> Array:
        """Without a grid, rows with equal predictors count as one site."""
        if self.grid is not None:
            return self.sites.cell
        hashes = pd.util.hash_pandas_object(pd.DataFrame(self.sites.X), index=False)
        return np.asarray(pd.factorize(hashes)[0])

    def _one_per_site(self, wanted: Array, taken: Array, seed: int) -> Sites:
        """As background, a ``wanted`` record for each site where no ``taken`` one lies."""
        site = self._site_numbers
        rows = np.flatnonzero(wanted & ~np.isin(site, site[taken & self._usable]))
        rows = np.random.default_rng(seed).permutation(rows)
        rows = rows[~pd.Index(site[rows]).duplicated()][:BACKGROUND_SIZE]
        return self.sites[np.sort(rows)].assign(response=0, source=Source.BACKGROUND)


_MASK_HINT = (
    " To draw background from one area for presences in another, pass "
    "background=env.sdm.sample_background(10_000, mask=...)."
)


def _with_groups(sites: Sites, seed: int) -> Sites:
    is_known = sites.group != NONE
    if is_known.all() or not is_known.any():
        return sites
    return sites.assign(group=borrowed(sites, sites.group, is_known, derive(seed, "groups")))


def borrowed(sites: Sites, labels: Array, is_known: Array, seed: int) -> Array:
    """Labels for all sites: one without takes the nearest's, or any if there are no places."""
    donors = np.flatnonzero(is_known)
    space = None if sites.places is None else sites.places.in_space()
    if space is not None and np.isfinite(space).all():
        chosen = KDTree(space[donors]).query(space[~is_known])[1]
    else:
        chosen = np.random.default_rng(seed).integers(len(donors), size=(~is_known).sum())
    labels = labels.copy()
    labels[~is_known] = labels[donors[chosen]]
    return labels
