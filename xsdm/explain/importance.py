"""How much each predictor matters."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_choice, check_positive
from xsdm.common.seeds import RandomState, as_seed
from xsdm.evaluation.metrics import auc, check_metric, evaluate, merit
from xsdm.explain.per_model import Models, table_per_model
from xsdm.fitting.model import Model
from xsdm.grid.blockwise import score_columns
from xsdm.scorers.base import Scorer
from xsdm.scorers.tiles import is_valid

_MOST_PER_CLASS = 3000
_VALUES_PER_CALL = 2**22  # Bounds the memory of the shuffles that are scored together.


def contributions(model: Models, *, dim: str | None = None) -> pd.Series:
    """Each predictor's share, in per cent, of the gain of a tree model's splits; largest first.

    Averaged over background replicates. Behind a PCA, the shares are those of its axes.

    Parameters
    ----------
    model
        A ``Model`` from ``fit``, or a mapping of them, such as that from ``fit_species``.
    dim
        For a mapping, the name of the result's leading level or dimension: by default ``species``
        after ``fit_species``, else ``model``.

    Returns
    -------
    pandas.Series
        By predictor.
    """
    return table_per_model(model, dim, lambda _, each: _contributions(each))


def _contributions(model: Model) -> pd.Series:
    if "contributions" not in model.tables:
        raise ValueError(
            f"Only 'brt', 'rf' and 'cta' have contributions, not {model.name!r}. Use "
            "permutation_importance."
        )
    return model.tables["contributions"]["contribution"].sort_values(ascending=False, kind="stable")


@described(contributions)
def permutation_importance(
    model: Models,
    table: pd.DataFrame | None = None,
    observed: ArrayLike | Mapping[Any, ArrayLike] | None = None,
    *,
    metric: str = "auc",
    repeats: int = 5,
    random_state: RandomState = 0,
    dim: str | None = None,
) -> pd.DataFrame:
    """How much a metric worsens when one predictor is shuffled; largest first.

    Correlated predictors share, and can hide, each other's importance.

    Parameters
    ----------
    table
        The predictors at the sites to judge on; by default the training sites, 3,000 of each class
        at most.
    observed
        1 or 0 for each row of ``table``. For a mapping of models, it may also be a mapping or a
        DataFrame that holds these under each model's key.
    metric
        Any metric of ``evaluate``.
    repeats
        Shuffles of each predictor.
    random_state
        Seeds the shuffles, and the sample of sites.

    Returns
    -------
    pandas.DataFrame
        A row per predictor: the mean ``importance``, its ``sd`` over repeats, and its ``percent``
        of the total.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50)).compute()
    >>> records = xsdm.datasets.virtual_species(env).presences(80, random_state=0)
    >>> model = env.sdm.fit(records, "glm", cv=None, random_state=0)
    >>> list(xsdm.explain.permutation_importance(model).columns)
    ['importance', 'sd', 'percent']
    """
    check_metric(metric)
    check_positive("repeats", repeats)
    if (table is None) != (observed is None):
        raise ValueError("Pass both table and observed, or neither.")
    seed = as_seed(random_state)

    def explain(key: Hashable, each: Model) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        if table is None:
            X, y = _training_sample(each, rng)
        elif isinstance(model, Mapping) and isinstance(observed, Mapping | pd.DataFrame):
            check_choice("key of observed", key, list(observed))
            X, y = _complete_sites(each, table, observed[key])
        else:
            X, y = _complete_sites(each, table, np.asarray(observed))
        return _summary(_losses(each.scorer, X, y, metric, repeats, rng), each)

    return table_per_model(model, dim, explain)


def _training_sample(model: Model, rng: np.random.Generator) -> tuple[Array, Array]:
    sites = model.training
    is_complete = is_valid(sites.X).all(axis=1)
    classes = [np.flatnonzero(is_complete & (sites.y == value)) for value in (0, 1)]
    rows = np.concatenate([rng.permutation(own)[:_MOST_PER_CLASS] for own in classes])
    return sites.X[rows], sites.y[rows]


def _complete_sites(model: Model, table: pd.DataFrame, observed: ArrayLike) -> tuple[Array, Array]:
    X = model.schema.matrix(table)
    y = np.asarray(observed)
    if y.shape != (len(X),):
        raise ValueError(
            f"observed needs one value for each of the {len(X):,} rows of table; got shape "
            f"{y.shape}."
        )
    is_complete = is_valid(X).all(axis=1)
    return X[is_complete], y[is_complete]


def _losses(
    scorer: Scorer, X: Array, y: Array, metric: str, repeats: int, rng: np.random.Generator
) -> Array:
    """The skill lost, with a row per predictor and a column per shuffle."""

    def skill(predicted: Array) -> float:
        if metric == "auc":
            return auc(y, predicted)
        return float(merit(metric, evaluate(y, predicted)[metric]))

    columns = X.T.copy()
    intact = score_columns(scorer, list(columns), np.float64)
    full_skill = skill(intact)
    per_call = max(_VALUES_PER_CALL // X.size, 1)
    losses = np.empty((len(columns), repeats))
    for position, column in enumerate(columns):
        for start in range(0, repeats, per_call):
            count = min(per_call, repeats - start)
            shuffles = np.array([rng.permutation(column) for _ in range(count)])
            scores = _rescored(scorer, columns, intact, position, shuffles)
            losses[position, start : start + count] = [full_skill - skill(own) for own in scores]
    return losses


def _rescored(
    scorer: Scorer, columns: Array, intact: Array, position: int, shuffles: Array
) -> Array:
    """A row of scores per shuffle of one column. A site that keeps its value keeps its score."""
    has_changed = shuffles != columns[position]
    inputs = columns.take(np.nonzero(has_changed)[1], axis=1)
    inputs[position] = shuffles[has_changed]
    scores = np.tile(intact, (len(shuffles), 1))
    scores[has_changed] = score_columns(scorer, list(inputs), np.float64)
    return scores


def _summary(losses: Array, model: Model) -> pd.DataFrame:
    mean = losses.mean(axis=1)
    positive = mean.clip(min=0)
    columns = {
        "importance": mean,
        "sd": losses.std(axis=1),
        "percent": 100 * positive / (positive.sum() or 1),
    }
    table = pd.DataFrame(columns, pd.Index(model.predictors, name="predictor"))
    return table.sort_values("importance", ascending=False, kind="stable")
