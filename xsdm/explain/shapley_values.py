"""Why a prediction is what it is: each predictor's share of its distance from a baseline."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import warn
from xsdm.common.parallel import map_threads
from xsdm.common.seeds import derive
from xsdm.explain.importance import contributions
from xsdm.explain.per_model import Models, environmental, table_per_model
from xsdm.fitting.model import Model
from xsdm.scorers.shapley import PAIRS, Shapley
from xsdm.scorers.tiles import is_valid, score_rows
from xsdm.sites.table import Source

BASELINE = "baseline"
_POOL = 1000
_PROBES = 16  # Of each class.
_ROWS_PER_TASK = 2048


@described(contributions)
def shapley(
    model: Models,
    table: pd.DataFrame,
    *,
    reference: pd.DataFrame | None = None,
    check_units: bool = True,
    dim: str | None = None,
) -> pd.DataFrame:
    """How much each predictor raises or lowers the prediction at each site (Shapley values).

    They are on the scale of the prediction, and in terms of the original predictors even behind a
    PCA. They explain the model and not the species: of two correlated predictors, the one that the
    model uses gets the credit. Of a spatial model, they explain ``model.potential``.

    Parameters
    ----------
    table
        The sites to explain, with a column for each predictor.
    reference
        A table of the sites to compare with. By default 32 that represent the background, or a
        survey's sites. Beyond 32, the time grows with their number.

    Returns
    -------
    pandas.DataFrame
        With the index of ``table``: a column per predictor, and ``baseline``, the mean prediction
        at the reference sites. Each row sums to the prediction, or is NaN where that is.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))[["temperature", "rainfall"]].compute()
    >>> records = xsdm.datasets.virtual_species(env).presences(80, random_state=0)
    >>> model = env.sdm.fit(records, "glm", cv=None, random_state=0)
    >>> sites = env.sdm.sample(records)
    >>> values = xsdm.explain.shapley(model, sites)
    >>> list(values)
    ['temperature', 'rainfall', 'baseline']
    >>> bool(abs(values.sum(axis=1) - model.predict(sites)).max() < 1e-6)
    True
    """

    def explain(_: Hashable, each: Model) -> pd.DataFrame:
        each = environmental(each, "Shapley values")
        names = output_names(each)
        each.predict(table, check_units=check_units)  # For its refusals.
        scorer = shapley_scorer(each, reference, check_units=check_units)
        X = each.schema.matrix(table)
        parts = np.array_split(X, len(X) // _ROWS_PER_TASK + 1)
        values = map_threads(lambda part: score_rows(scorer, part, len(names)), parts)
        return pd.DataFrame(np.concatenate(values), table.index, names)

    return table_per_model(model, dim, explain)


def output_names(model: Model) -> list[Hashable]:
    if BASELINE in model.predictors:
        raise ValueError(
            f"A predictor is named {BASELINE!r}, as is the last of the Shapley values. Rename it, "
            "and fit again."
        )
    return [*model.predictors, BASELINE]


def shapley_scorer(model: Model, reference: pd.DataFrame | None, *, check_units: bool) -> Shapley:
    sites = model.training.complete
    probes = [own[:: len(own) // _PROBES + 1] for own in (sites.X[sites.y], sites.X[~sites.y])]
    if reference is None:
        references = default_reference(model)
    else:
        references = _given_reference(model, reference, check_units=check_units)
    return Shapley.against(model.scorer, references, np.concatenate(probes))


def _given_reference(model: Model, reference: pd.DataFrame, *, check_units: bool) -> Array:
    model.predict(reference, check_units=check_units)  # For its refusals.
    X = model.schema.matrix(reference)
    is_complete = np.asarray(is_valid(X).all(axis=1))
    if not is_complete.any():
        raise ValueError("No row of reference has all the predictors. Pass some that do.")
    if not is_complete.all():
        warn(f"Left out {(~is_complete).sum():,} rows of reference, which lack a predictor.")
    return X[is_complete]


def default_reference(model: Model) -> Array:
    """A few sites that stand for the background, or for all sites if there is none."""
    sites = model.training.complete
    is_background = sites.source == Source.BACKGROUND
    pool = sites.X[is_background] if is_background.any() else sites.X
    rng = np.random.default_rng(derive(model.provenance["seed"], "reference"))
    pool = pool[rng.permutation(len(pool))[:_POOL]]
    if len(pool) <= PAIRS:
        return pool
    ranks = rankdata(pool, axis=0) / len(pool)
    scores = score_rows(model.scorer, pool)
    # The score counts as much as all the predictors, so that the baseline is right too.
    scores *= pool.shape[1] / (np.ptp(scores) or 1)
    features = np.hstack([ranks, scores])
    return pool[_representative(cdist(features, features, "cityblock"), PAIRS)]


def _representative(distances: Array, count: int) -> Array:
    """Rows that are near to all others and far from each other: they lower the energy distance."""
    to_all = distances.mean(axis=1)
    chosen = np.arange(count)
    to_chosen = distances[chosen].sum(axis=0)
    for turn in np.tile(np.arange(count), 4):
        to_chosen -= distances[chosen[turn]]
        chosen[turn] = np.argmin(to_all - to_chosen / count)
        to_chosen += distances[chosen[turn]]
    return chosen
