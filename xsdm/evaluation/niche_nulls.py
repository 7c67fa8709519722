"""What two niches' overlap would be by chance: the tests of equivalency and of similarity."""

import numpy as np
from scipy.spatial import KDTree

from xsdm.arrays import Array
from xsdm.common.parallel import map_threads
from xsdm.common.seeds import derive
from xsdm.evaluation.niche_space import SIDE, Range, cells_of, overlap

_TIE = 1e-12
_FEWEST_DUE = 10
_LEAST_RATIO = 0.25  # Beyond it, neighbours from across the edge of a region mislead.


def equivalency_null(
    native: Range, invaded: Range, repeats: int, seed: int, *, corrected: bool
) -> Array:
    """D and I, a row per repeat, if the ranges had one niche and the records were dealt anew.

    With one niche, a record is still likelier to come from the region that has more of its
    conditions. A plain shuffle ignores that, and takes a difference of regions for one of niches.
    """
    pooled = np.concatenate([native.records, invaded.records])
    count = len(native.records)
    log_odds = _log_odds(pooled, native.background, invaded.background)
    # A record whose conditions only one region really offers says nothing of the other's niche.
    own_range = np.where(np.arange(len(pooled)) < count, np.inf, -np.inf)
    log_odds = np.where(np.isnan(log_odds), own_range, log_odds)
    order = np.lexsort([log_odds, *pooled.T])  # So that the order of the rows does not matter.
    pooled = pooled[order]
    log_odds = log_odds[order]

    def deal(repeat: int) -> tuple[float, float]:
        # Pareto sampling: a fixed number of records, each with about its own odds.
        noise = np.random.default_rng([seed, repeat]).logistic(size=len(pooled))
        dealt = np.argpartition(noise - log_odds, count)
        first = native.niche(pooled[dealt[:count]], corrected=corrected)
        second = invaded.niche(pooled[dealt[count:]], corrected=corrected)
        return overlap(first, second)

    return np.array(map_threads(deal, range(repeats), "equivalency"))


def _log_odds(points: Array, first: Array, second: Array) -> Array:
    """That conditions like each point's are of the first background, up to a constant.

    They are NaN where too few of the nearest sites are of one background to tell.
    """
    if np.array_equal(first, second):
        return np.zeros(len(points))
    both = np.concatenate([first, second])
    # So that the smaller background has its due among the neighbours, however large the other.
    fewest = min(len(first), len(second))
    due = max(np.sqrt(fewest) / 2, _FEWEST_DUE)
    neighbours = min(round(due * len(both) / fewest), len(both))
    _, nearest = KDTree(both).query(points, neighbours)
    from_first = (nearest < len(first)).sum(axis=1)
    shares = np.array([from_first / len(first), (neighbours - from_first) / len(second)])
    shares[:, shares.min(axis=0) < _LEAST_RATIO * shares.max(axis=0)] = np.nan
    return np.asarray(np.log(shares[0] / shares[1]))


def similarity_null(
    native: Range, invaded: Range, repeats: int, seed: int, *, corrected: bool
) -> Array:
    """D and I, a row per repeat, with the invaded niche moved to a random site of its region.

    What moves is the species' preference, which the conditions at the new place then limit.
    """
    fixed = native.niche(native.records, corrected=corrected)
    preference = invaded.niche(invaded.records, corrected=True)
    limit = invaded.available > 0 if corrected else invaded.available
    centre = np.rint((np.indices(preference.shape) * preference).sum((1, 2)) / preference.sum())
    padded = np.pad(preference, SIDE)
    sites = np.column_stack(cells_of(invaded.background))
    sites = sites[np.lexsort(sites.T)]
    targets = np.random.default_rng(derive(seed, "similarity")).choice(sites, repeats)
    corners = SIDE + centre.astype(int) - targets
    return np.array(
        [overlap(fixed, padded[i : i + SIDE, j : j + SIDE] * limit) for i, j in corners]
    )


def share_at_least(null: Array, observed: Array) -> Array:
    """A p-value for each column. The observation counts as one of the repeats."""
    return np.asarray((1 + (null >= observed - _TIE).sum(axis=0)) / (1 + len(null)))
