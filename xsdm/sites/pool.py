"""From all the sites of a call to those of one species, counting every row that is left out."""

import math
import re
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
NO_RESPONSE = "without a response"


@dataclass(frozen=True)
class Assembled:
    """One species' sites, and the account of how they came to be."""

    sites: Sites
    area: StudyArea
    origin: str
    """Of the zeros, in words."""
    counts: dict[str, int]
    left_out: pd.Series
    """The reason, by ``Sites.record``."""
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
    survey_start: int
    responses: Array | None
    unreadable: Mapping[Hashable, str]
    """These three are as in ``Given``."""
    faults: Mapping[str, Array] = field(default_factory=dict)
    """The rows that each reason leaves out. None is under two."""
    areas: Mapping[Hashable, StudyArea] = field(default_factory=dict)
    drawn: Mapping[Hashable, Sites] = field(default_factory=dict)
    grid: Grid | None = None
    thin: bool = False
    is_chosen: bool = True
    """Whether the predictors are layers, or were named."""
    notes: tuple[str, ...] = ()
    about: Mapping[str, object] = field(default_factory=dict)
    """For each model's provenance."""

    @cached_property
    def usable(self) -> Array:
        usable = np.ones(len(self.sites), bool)
        for is_faulty in self.faults.values():
            usable &= ~is_faulty
        return usable

    def leaving_out(self, faults: Mapping[str, Array]) -> "Pool":
        """With these reasons too. A row keeps the first that applies."""
        usable = self.usable
        found = dict(self.faults)
        for reason, is_faulty in faults.items():
            if is_faulty.any():
                found[reason] = is_faulty & usable
                usable = usable & ~is_faulty
        return replace(self, faults=found)

    def _rows_of(self, name: Hashable) -> Array:
        return np.asarray(self.sites.species == self.names.get_loc(name))

    def usable_records(self, name: Hashable) -> Sites:
        """The species' rows of the first table."""
        return self.sites[self._rows_of(name) & self.usable & self._is_record]

    @cached_property
    def _is_record(self) -> Array:
        return np.asarray(self.sites.record < self.sites.given[0])

    def _as_seen_by(self, name: Hashable, responses: Array) -> "Pool":
        """With one column of a wide survey as the response of its rows, which come last."""
        code = self.names.get_loc(name)
        rows = slice(len(self.sites) - len(responses), None)
        response = self.sites.response.copy()
        response[rows] = responses[:, code]
        species = self.sites.species.copy()
        species[rows] = code
        is_empty = np.isnan(response)
        sites = self.sites.assign(response=np.where(is_empty, 1, response), species=species)
        return replace(self, sites=sites, responses=None).leaving_out({NO_RESPONSE: is_empty})

    def for_species(self, name: Hashable, seed: int, *, fewest: int = 2) -> Assembled:
        """The presences, then the zeros, then any records of other groups.

        A species with fewer than ``fewest`` presences is refused.
        """
        if name in self.unreadable:
            raise ValueError(self.unreadable[name])
        if self.responses is not None:
            return self._as_seen_by(name, self.responses).for_species(name, seed, fewest=fewest)
        own = self._rows_of(name)
        given = own | (~self._is_record & (self.sites.record < self.survey_start))
        faults = {reason: is_faulty & given for reason, is_faulty in self.faults.items()}
        kept = given & self.usable
        is_thinned = self.sites.source == Source.RECORD
        if self.thin and is_thinned.any():
            cells = np.where(kept & is_thinned, self._site_numbers, NONE)
            faults[_SHARED_CELL] = pd.Index(cells).duplicated() & (cells != NONE)
            kept &= ~faults[_SHARED_CELL]
        rows = np.flatnonzero(kept)
        rows = rows[np.argsort(~self.sites.y[rows], kind="stable")]
        kind, area, added = self._background(name, own & self._is_record, seed)
        sites = Sites.joined([self.sites[rows], *added])

        scored = sites.scored
        counts = {role: int(rows.sum()) for role, rows in self._roles(scored).items()}
        lost, notes = self._account(faults)
        counts |= lost
        _check_enough(counts, fewest, needs_zeros=kind != "none" and not sites.family.is_count)
        check_values(scored, is_chosen=self.is_chosen)
        sites = _with_groups(sites, seed)
        left_out = _reasons(faults, own)
        return Assembled(sites, area, ORIGINS[kind], counts, left_out, notes)

    def _roles(self, sites: Sites) -> dict[str, Array]:
        """The rows of each kind, by the words that count them."""
        if self.survey_start == len(self.sites):
            return {"presences": sites.y, sites.family.zeros: ~sites.y}
        is_survey = sites.source == Source.SURVEY
        return {
            "presences": ~is_survey & sites.y,
            "background": ~is_survey & ~sites.y,
            "survey presences": is_survey & sites.y,
            "survey absences": is_survey & ~sites.y,
        }

    def _account(self, faults: Mapping[str, Array]) -> tuple[dict[str, int], list[str]]:
        counts = {}
        notes = list(self.notes)
        for reason, is_faulty in faults.items():
            roles = {"rows": is_faulty} if reason == NO_RESPONSE else self._roles(self.sites)
            for role, is_role in roles.items():
                lost = int((is_faulty & is_role).sum())
                if reason == _SHARED_CELL and role == "presences":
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
        weights = self.sites.weight[own & self.usable]
        return self.drawn[name].assign(weight=weights.mean() if len(weights) else 1.0)

    def _within(self, area: StudyArea) -> Array:
        usable = self.usable & is_valid(self.sites.X).all(axis=1)
        usable[self.survey_start :] = False
        if area.buffer is not None and self.grid is not None:
            rows, columns = np.divmod(self.sites.cell[usable], self.grid.x.size)
            usable[usable] = area.buffer.holds(self.grid, rows, columns)
        return usable

    @cached_property
    def _site_numbers(self) -> Array:
        """A site is a cell at one step. Without a grid, rows with equal predictors are one."""
        if self.grid is not None:
            return self.sites.cell + np.maximum(self.sites.step, 0) * math.prod(self.grid.shape)
        hashes = pd.util.hash_pandas_object(pd.DataFrame(self.sites.X), index=False)
        return np.asarray(pd.factorize(hashes)[0])

    def _one_per_site(self, wanted: Array, taken: Array, seed: int) -> Sites:
        """As background, a ``wanted`` record for each site where no ``taken`` one lies."""
        site = self._site_numbers
        rows = np.flatnonzero(wanted & ~np.isin(site, site[taken & self.usable]))
        rows = np.random.default_rng(seed).permutation(rows)
        rows = rows[~pd.Index(site[rows]).duplicated()][:BACKGROUND_SIZE]
        return self.sites[np.sort(rows)].assign(response=0, source=Source.BACKGROUND)


_MASK_HINT = (
    " To draw background from one area for presences in another, pass "
    "background=env.sdm.sample_background(10_000, mask=...)."
)


def _check_enough(counts: dict[str, int], fewest: int, *, needs_zeros: bool) -> None:
    zeros = list(counts)[1]
    if counts["presences"] < fewest or (needs_zeros and not counts[zeros]):
        hint = _MASK_HINT if "presences outside the mask" in counts else ""
        if zeros == "absences" and counts[zeros] and not counts["presences"]:
            hint = " The species was not seen at any usable site."
        wanted = "a presence" if fewest == 1 else "two presences"
        wanted += f" and some {zeros}" if needs_zeros else ""
        raise CannotFitError(f"A model needs {wanted}, but has {_in_words(counts)}.{hint}")
    if min(counts.get("survey presences", 2), counts.get("survey absences", 2)) < 2:
        raise CannotFitError(
            "To correct and score a model, the survey needs two presences and two absences, but "
            f"there are {_in_words(counts)}. Fit the records alone."
        )


def _in_words(counts: Mapping[str, int]) -> str:
    """As "1 presence and 20 absences". Of what was left out, only what there is."""
    parts = []
    for what, count in counts.items():
        if count or not what.endswith(_SHARED_CELL):
            noun = what.replace("background", "background sites")
            if count == 1:
                noun = re.sub(r"(presence|absence|site|row)s\b", r"\1", noun, count=1)
            parts.append(f"{count:,} {noun}")
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _reasons(faults: Mapping[str, Array], rows: Array) -> pd.Series:
    """Of those of these rows that are left out, by their numbers."""
    reasons = np.full(len(rows), None)
    for reason, is_faulty in faults.items():
        reasons[is_faulty & rows] = reason
    left_out = np.flatnonzero(reasons)
    return pd.Series(reasons[left_out], left_out, dtype=object, name="reason")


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
