"""The bootstrap over spatial blocks: the same recipe, trained again on resampled sites."""

from collections.abc import Callable
from functools import partial

import dask
import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.messages import CannotFitError, warn
from xsdm.common.parallel import can_use_cluster, compute, one_blas_thread, serial
from xsdm.common.seeds import derive
from xsdm.evaluation.folds import squares_of
from xsdm.fitting.training import Options, Recipe, map_fits, train
from xsdm.scorers.base import Scorer
from xsdm.sites.table import NONE, Sites

# Larger blocks hold more of the autocorrelation, but too few give intervals that are too narrow.
_BLOCKS = 40
_BLOCKS_PER_SITE = 0.7  # Of a few sites, close pairs may still share a block.
_SHRINKING = 0.85
_MOST_SHRINKINGS = 80
_ATTEMPTS = 20


def spatial_blocks(sites: Sites) -> Array | None:
    """A number for each site's square, or else its group. None if neither is known.

    The squares are the largest that spread the rarer class over enough of them. Their numbers
    follow the order of the rows, and so say nothing of where they lie.
    """
    places = sites.places
    if places is None or not np.isfinite(places.x + places.y).all():
        return sites.group if (sites.group != NONE).all() else None
    plane = _groups_together(places.in_plane(), sites)
    counted = sites.y if sites.y.all() or sites.y.mean() <= 0.5 else ~sites.y
    _, spots = np.unique(plane[counted], axis=0, return_inverse=True)
    wanted = min(_BLOCKS, _BLOCKS_PER_SITE * _effective_count(spots.ravel()))
    size = np.ptp(plane, axis=0).max() or 1.0
    for _ in range(_MOST_SHRINKINGS):
        east, north = squares_of(plane, size)
        squares = east << 32 | north
        if _effective_count(squares[counted]) >= wanted:
            break
        size *= _SHRINKING
    return np.asarray(pd.factorize(squares)[0])


def _groups_together(plane: Array, sites: Sites) -> Array:
    """The sites of a group all move to its centre. Drawn cells only borrow a group."""
    is_grouped = (sites.group != NONE) & (sites.record != NONE)
    centres = pd.DataFrame(plane[is_grouped]).groupby(sites.group[is_grouped]).transform("mean")
    moved = plane.copy()
    moved[is_grouped] = centres.to_numpy()
    return moved


def _effective_count(labels: Array) -> float:
    """How many equal blocks these are worth (Kish 1965)."""
    sizes = np.unique(labels, return_counts=True)[1]
    return float(sizes.sum() ** 2 / (sizes**2).sum())


def resampled(sites: Sites, blocks: Array, seed: int) -> Sites:
    """Blocks drawn with replacement. Background is drawn with the records that lie in it.

    A block that is drawn twice weighs double: copies would leak between an algorithm's own folds.
    """
    names, block = np.unique(blocks, return_inverse=True)
    drawn = np.random.default_rng(seed).integers(len(names), size=len(names))
    times = np.bincount(drawn, minlength=len(names))[block]
    return sites.assign(weight=sites.weight * times)[times > 0]


def refit(
    recipe: Recipe, sites: Sites, options: Options, seed: int, n: int, blocks: Array | None = None
) -> tuple[Scorer, ...]:
    """``n`` models, of which the first few do not depend on ``n``.

    ``blocks`` labels the sites, if their coordinates are no longer known.
    """
    if not isinstance(n, int | np.integer) or n < 2:
        raise ValueError(f"n must be a whole number of refits, at least 2; got {n!r}.")
    labels = spatial_blocks(sites) if blocks is None else blocks
    if labels is None:
        warn(
            "The sites' coordinates are not known, so they are resampled one by one. If "
            "neighbours are alike, the intervals will be too narrow."
        )
        labels = np.arange(len(sites))
    elif sites.places is None and (sites.group == NONE).all():
        sites = sites.assign(group=labels)  # So that inner folds stay spatial.

    one = partial(_refit_one, recipe, sites, options, labels, seed)
    if not can_use_cluster():
        return tuple(map_fits(one, range(n), "bootstrap"))
    shared = dask.delayed(one, traverse=False)  # So that the sites travel to each worker once.
    tasks = [dask.delayed(_refit_on_worker)(shared, number) for number in range(n)]
    return tuple(compute(tasks, "bootstrap"))


def _refit_on_worker(one: Callable[[int], Scorer], number: int) -> Scorer:
    with serial(), one_blas_thread:
        return one(number)


def _refit_one(
    recipe: Recipe, sites: Sites, options: Options, blocks: Array, seed: int, number: int
) -> Scorer:
    for attempt in range(_ATTEMPTS):
        own_seed = derive(seed, "bootstrap", number, attempt)
        sample = resampled(sites, blocks, own_seed)
        if _has_enough(sample.scored, sites.scored):
            try:
                # One that learned nothing stays: that too is an outcome of such data.
                return train(recipe, sample, options, own_seed).scorer
            except CannotFitError:
                continue
    raise CannotFitError(
        f"The {recipe.name} model could not be fitted to any of {_ATTEMPTS} resamples of the "
        "sites. There are too few of them for a bootstrap."
    )


def _has_enough(sample: Sites, whole: Sites) -> bool:
    return bool(sample.y.sum() >= 2 and (whole.y.all() or not sample.y.all()))
