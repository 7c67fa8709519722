"""Rows on which a lowered model would most readily differ from its estimator."""

import numpy as np

from xsdm.arrays import Array
from xsdm.models.lowering.opaque import Inputs
from xsdm.scorers.affine import Affine
from xsdm.scorers.forest import Forest

_ROWS = 1024


def probe_tile(score: Forest | Affine, inputs: Inputs, size: int) -> Array:
    """A row for each of the ``size`` inputs, in values that their layers could hold."""
    rng = np.random.default_rng(0)
    dtypes = inputs.dtypes or ("float64",) * size
    if isinstance(score, Affine):
        tile = _across_the_slope(score, rng)
    else:
        pools = (_around_splits(score, k, dtype) for k, dtype in enumerate(dtypes))
        tile = np.array([rng.choice(pool, _ROWS) for pool in pools], float)
    for k, dtype in enumerate(dtypes):
        if k in inputs.labels:
            tile[k] = rng.integers(-1, len(inputs.labels[k]), _ROWS)
        elif k in inputs.categories:
            classes = np.array(inputs.categories[k], float)
            tile[k] = rng.choice(np.append(classes, classes.max() + 1), _ROWS)
        elif np.dtype(dtype).kind == "f":
            tile[k] = tile[k].astype(dtype)
        else:
            # Whole numbers on either side of a threshold.
            whole = np.floor(tile[k]) + rng.integers(2, size=_ROWS)
            tile[k] = whole.clip(-1e9, 1e9).astype(dtype)
    return tile


def _across_the_slope(score: Affine, rng: np.random.Generator) -> Array:
    """Points where the score is near zero: elsewhere the link would flatten any error."""
    weights = score.weights[0]
    used = max(int(np.count_nonzero(weights)), 1)
    shares = rng.normal(-score.offset[0] / used, 2 / np.sqrt(used), (len(weights), _ROWS))
    return shares / np.where(weights == 0, 1, weights)[:, None]


def _around_splits(forest: Forest, column: int, dtype: str) -> Array:
    """Each threshold with its two neighbours in this precision, and the classes of any sets."""
    own = (forest.left >= 0) & (forest.input == column)
    if forest.category_set is not None and (forest.category_set[own] >= 0).any():
        is_used = np.isin(forest.set_members[:, 0], forest.category_set[own])
        members = np.unique(forest.set_members[is_used, 1])
        return np.concatenate([members, members + 1, [-1, 0]])
    # A split that only sets missing values apart has an infinite threshold.
    cuts = np.append(forest.value[own], 0.0).clip(-1e30, 1e30)
    cuts = np.unique(cuts.astype(np.promote_types(dtype, np.float32)))
    nearby = [np.nextafter(cuts, -np.inf), cuts, np.nextafter(cuts, np.inf)]
    return np.concatenate([*nearby, [cuts[0] - 1, cuts[-1] + 1]])
