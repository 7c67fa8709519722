"""From the argument ``cv`` to the rows of each fold."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol, TypeAlias

import numpy as np
from sklearn.model_selection import PredefinedSplit, StratifiedKFold
from sklearn.utils.metadata_routing import get_routing_for_object

from xsdm.arrays import Array
from xsdm.common.messages import check_choice
from xsdm.common.seeds import derive
from xsdm.evaluation.folds import BufferedLeaveOneOut, SpatialBlocks, Split, Splitter, balance
from xsdm.evaluation.knndm import KNNDM
from xsdm.evaluation.time_folds import TimeSplitter
from xsdm.fitting.time_splits import time_splits
from xsdm.sites.pool import borrowed
from xsdm.sites.table import NONE, Sites

_FOLDS = 5


class Splits(Protocol):
    """A splitter, as scikit-learn has them."""

    def split(self, X: Array, y: Array, groups: Array | None = None) -> Iterable[Split]: ...


CV: TypeAlias = Literal["spatial"] | int | Splits


@dataclass(frozen=True)
class Folds:
    splits: list[Split]
    description: str
    notes: list[str] = field(default_factory=list)
    is_pooled: bool = False
    """Whether the folds are too small to score one by one."""


def make_folds(cv: CV, sites: Sites, seed: int) -> Folds:
    """Sites that are not scored, such as records beside a survey, never train their own fold."""
    seed = derive(seed, "folds")
    if sites.family.is_count:
        sites = sites.assign(response=_is_abundant(sites))
    if isinstance(cv, TimeSplitter):
        splits = time_splits(cv, sites)
        return Folds(splits, repr(cv), is_pooled=_is_lopsided(splits, sites))
    is_scored = sites.is_tested
    if is_scored.all():
        return _make_folds(cv, sites, seed)
    scored = np.flatnonzero(is_scored)
    folds = _make_folds(cv, sites[scored], seed)
    stand_in = _stand_ins(sites, is_scored, seed)
    splits = [
        (np.flatnonzero(np.isin(stand_in, scored[learn])), scored[test])
        for learn, test in folds.splits
    ]
    return Folds(splits, folds.description, folds.notes, folds.is_pooled)


def _is_abundant(sites: Sites) -> Array:
    """What folds of counts are balanced on: presence, or with few zeros the higher half."""
    if sites.y.mean() <= 0.5:
        return sites.y
    ranks = np.argsort(np.argsort(sites.response / sites.effort, kind="stable"))
    return np.asarray(ranks >= len(sites) // 2)


def _stand_ins(sites: Sites, is_scored: Array, seed: int) -> Array:
    """For each site, the scored one whose folds it shares: of its group, or else the nearest."""
    stand_in = borrowed(sites, np.arange(len(sites)), is_scored, seed)
    scored = np.flatnonzero(is_scored & (sites.group != NONE))
    groups, first = np.unique(sites.group[scored], return_index=True)
    has_fellow = ~is_scored & np.isin(sites.group, groups)
    stand_in[has_fellow] = scored[first][np.searchsorted(groups, sites.group[has_fellow])]
    return stand_in


def _make_folds(cv: CV, sites: Sites, seed: int) -> Folds:
    has_groups = bool((sites.group != NONE).any())
    if isinstance(cv, str):
        check_choice("cv", cv, ["spatial"])
        if has_groups:
            return _grouped_folds(_FOLDS, sites, seed)
        if (folds := _spatial_folds(sites, seed)) is not None:
            return folds
        folds = _random_folds(_FOLDS, sites, seed)
        note = (
            "The sites lack distinct coordinates, so the folds are random and the scores "
            "optimistic."
        )
        return Folds(folds.splits, folds.description, [note, *folds.notes])
    if isinstance(cv, int | np.integer):
        return (_grouped_folds if has_groups else _random_folds)(int(cv), sites, seed)
    if not hasattr(cv, "split"):
        raise TypeError(f"cv must be 'spatial', a number, a splitter or None, got {cv!r}.")
    splits = _split_by(cv, sites, has_groups, seed)
    is_lopsided = _is_lopsided(splits, sites)
    description = type(cv).__name__ if isinstance(cv, PredefinedSplit) else repr(cv)
    return Folds(splits, description, is_pooled=is_lopsided or isinstance(cv, BufferedLeaveOneOut))


def _is_lopsided(splits: list[Split], sites: Sites) -> bool:
    return any(sites.y[test].all() or not sites.y[test].any() for _, test in splits)


def _split_by(cv: Splits, sites: Sites, has_groups: bool, seed: int) -> list[Split]:
    if isinstance(cv, Splitter | PredefinedSplit) and has_groups:
        raise ValueError(
            f"{type(cv).__name__} would split the groups. Leave out groups=, or pass as cv a "
            "number of folds or a splitter such as GroupKFold."
        )
    if isinstance(cv, KNNDM) and cv.zeros is None:
        cv = replace(cv, zeros="absences" if sites.family.is_calibrated else "background")
    if isinstance(cv, Splitter):
        return list(cv.split(sites.X[:, sites.numeric], sites.y, sites.places))
    if isinstance(cv, PredefinedSplit):
        return _by_label(_predefined(cv.test_fold, sites, seed))
    if has_groups:
        return list(cv.split(sites.X, sites.y, sites.group))
    if get_routing_for_object(cv).consumes("split", ["groups"]):
        raise ValueError(f"{cv!r} needs groups. Name their column with groups=....")
    return list(cv.split(sites.X, sites.y))


def _predefined(labels: Array, sites: Sites, seed: int) -> Array:
    """Labels are by the rows as given, whichever of those were left out or reordered since."""
    if sites.family.is_calibrated and (sites.record >= sum(sites.given[:-1])).all():
        return _of_survey(labels, sites)
    is_known = (sites.record != NONE) & (sites.record < len(labels))
    if len(labels) not in (sites.given[0], sum(sites.given)):
        if len(labels) == len(sites):
            return labels
        raise ValueError(
            f"PredefinedSplit has {len(labels):,} labels. Give one for each of the "
            f"{sites.given[0]:,} records, and then for each row of any background or absences."
        )
    return borrowed(sites, labels[np.where(is_known, sites.record, 0)], is_known, seed)


def _of_survey(labels: Array, sites: Sites) -> Array:
    """For the sites of a survey that is the last table given."""
    size = sites.given[-1]
    if len(labels) != size:
        raise ValueError(
            f"PredefinedSplit has {len(labels):,} labels. Give one for each of the survey's "
            f"{size:,} rows."
        )
    return np.asarray(labels[sites.record - sum(sites.given[:-1])])


def _by_label(labels: Array) -> list[Split]:
    """A fold for each label but -1, whose sites always train."""
    return [
        (np.flatnonzero(labels != label), np.flatnonzero(labels == label))
        for label in np.unique(labels[labels != -1])
    ]


def _too_few(wanted: int, count: int, what: str = "sites") -> list[str]:
    if count < wanted:
        return [f"There are too few {what} for {wanted} folds, so there are {count}."]
    return []


def _random_folds(wanted: int, sites: Sites, seed: int) -> Folds:
    count = min(wanted, sites.rarer_count)
    if count < 2:
        raise ValueError("Cross-validation needs two folds, and two sites of each class.")
    splits = StratifiedKFold(count, shuffle=True, random_state=seed).split(sites.X, sites.y)
    return Folds(list(splits), f"{count} random folds", _too_few(wanted, count))


def _grouped_folds(wanted: int, sites: Sites, seed: int) -> Folds:
    count = min(wanted, len(np.unique(sites.group[sites.y])))
    if count < 2:
        raise ValueError("Cross-validation needs two folds, and presences in two groups.")
    splits = _by_label(balance(sites.group, sites.y, count, seed))
    return Folds(splits, f"{count} folds of whole groups", _too_few(wanted, count, "groups"))


def _spatial_folds(sites: Sites, seed: int) -> Folds | None:
    places = sites.places
    if places is None or not np.isfinite(places.x + places.y).all():
        return None
    spots = places.x + 1j * places.y
    most = min(_FOLDS, len(set(spots[sites.y])), len(set(spots[~sites.y])))
    for count in range(most, 1, -1):
        blocks = SpatialBlocks(n_splits=count, random_state=seed)
        labels, size = blocks.layout(sites.X[:, sites.numeric], sites.y, places)
        if all(len(set(labels[rows])) == count for rows in (sites.y, ~sites.y)):
            side = f"{float(f'{size:.3g}'):,g} {'km' if places.crs else 'map units'}"
            description = f"{count} spatial folds of blocks {side} wide"
            return Folds(_by_label(labels), description, _too_few(_FOLDS, count))
    return None
