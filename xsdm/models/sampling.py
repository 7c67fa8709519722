"""Parts of the training sites, as the algorithms take them."""

import numpy as np
from sklearn.model_selection import PredefinedSplit, StratifiedKFold

from xsdm.arrays import Array
from xsdm.sites.table import Sites


def tuning_folds(sites: Sites, wanted: int, seed: int) -> list[tuple[Array, Array]]:
    """Stratified folds; fewer if a class is small, and none if it has one row."""
    if sites.family.is_count:
        return _dealt_by_rate(sites, min(wanted, int(sites.y.sum())), seed)
    count = min(wanted, sites.rarer_count)
    if count < 2:
        return []
    return list(StratifiedKFold(count, shuffle=True, random_state=seed).split(sites.y, sites.y))


def _dealt_by_rate(sites: Sites, count: int, seed: int) -> list[tuple[Array, Array]]:
    """Each fold has its share of the zeros, and of the highest counts."""
    if count < 2:
        return []
    shuffled = np.random.default_rng(seed).permutation(len(sites))
    rates = (sites.response / sites.effort)[shuffled]
    labels = np.empty(len(sites), np.intp)
    labels[shuffled[np.argsort(rates, kind="stable")]] = np.arange(len(sites)) % count
    return list(PredefinedSplit(labels).split())


def at_most(sites: Sites, limit: int, rng: np.random.Generator) -> Sites:
    """A sample that favours the rarer class, weighted to keep the prevalence."""
    share = max(limit // 2, limit - sites.rarer_count)
    kept = []
    weights = []
    for rows in np.flatnonzero(sites.y), np.flatnonzero(~sites.y):
        part = rng.permutation(rows)[:share]
        kept.append(part)
        weights.append(sites.weight[part] * sites.weight[rows].sum() / sites.weight[part].sum())
    weight = np.concatenate(weights)
    return sites[np.concatenate(kept)].assign(weight=weight / weight.mean() * sites.weight.mean())


def resampled(sites: Sites, seed: int) -> Array:
    """Rows in proportion to their weights, none twice: copies would fake certainty."""
    size = sites.weight.sum() / sites.weight.max()
    rng = np.random.default_rng(seed)
    chosen = []
    for members, share in (sites.y, sites.prevalence), (~sites.y, 1 - sites.prevalence):
        order = rng.permutation(np.flatnonzero(members))
        ladder = np.cumsum(sites.weight[order])
        count = max(round(size * share), 1)
        chosen.append(order[ladder.searchsorted((np.arange(count) + 0.5) / count * ladder[-1])])
    return np.concatenate(chosen)
