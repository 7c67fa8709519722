"""How much each predictor matters."""

from typing import Any

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.messages import check_positive
from xsdm.common.seeds import RandomState, as_seed
from xsdm.evaluation.metrics import auc, check_metric, evaluate, merit
from xsdm.explain.checks import check_model
from xsdm.fitting.model import Model
from xsdm.grid.blockwise import score_columns
from xsdm.scorers.tiles import is_valid

_MOST_PER_CLASS = 3000


def contributions(model: Model) -> pd.Series:
    """Each predictor's share, in per cent, of the gain of a tree model's splits; largest first.

    Averaged over background replicates. Behind a PCA, the shares are those of its axes.

    Parameters
    ----------
    model
        From ``fit``.

    Returns
    -------
    pandas.Series
        By predictor.
    """
    check_model(model)
    if "contributions" not in model.tables:
        raise ValueError(
            f"Only 'brt', 'rf' and 'cta' have contributions, not {model.name!r}. Use "
            "permutation_importance."
        )
    return model.tables["contributions"]["contribution"].sort_values(ascending=False, kind="stable")


def permutation_importance(
    model: Model,
    table: pd.DataFrame | None = None,
    observed: Any = None,
    *,
    metric: str = "auc",
    repeats: int = 5,
    random_state: RandomState = 0,
) -> pd.DataFrame:
    """How much a metric worsens when one predictor is shuffled; largest first.

    The columns are the mean ``importance``, its ``sd`` over repeats, and its ``percent`` of the
    total. Correlated predictors share, and can hide, each other's importance.

    Parameters
    ----------
    model
        From ``fit``.
    table, observed
        Sites to judge on; by default the training sites, 3,000 of each class at most.
    metric
        Any metric of ``evaluate``.
    repeats
        Shuffles of each predictor.
    random_state
        Seeds the shuffles, and the sample of sites.

    Returns
    -------
    pandas.DataFrame
        A row per predictor.
    """
    check_model(model)
    check_metric(metric)
    check_positive("repeats", repeats)
    if (table is None) != (observed is None):
        raise ValueError("Pass both table and observed, or neither.")
    rng = np.random.default_rng(as_seed(random_state))
    X, y = (
        (model.training.X, model.training.y)
        if table is None
        else (model.schema.matrix(table), np.asarray(observed))
    )
    rows = np.flatnonzero(is_valid(X).all(axis=1))
    if table is None:
        rows = np.concatenate(
            [rng.permutation(rows[y[rows] == k])[:_MOST_PER_CLASS] for k in (0, 1)]
        )
    columns, y = list(X[rows].T.copy()), y[rows]

    def skill(inputs: list[Array]) -> float:
        predicted = score_columns(model.scorer, inputs, np.float64)
        return (
            auc(y, predicted) if metric == "auc" else merit(metric, evaluate(y, predicted)[metric])
        )

    losses = skill(columns) - np.array(
        [
            [
                skill([*columns[:k], rng.permutation(column), *columns[k + 1 :]])
                for _ in range(repeats)
            ]
            for k, column in enumerate(columns)
        ]
    )
    mean, positive = losses.mean(axis=1), losses.mean(axis=1).clip(min=0)
    found = {
        "importance": mean,
        "sd": losses.std(axis=1),
        "percent": 100 * positive / (positive.sum() or 1),
    }
    result = pd.DataFrame(found, pd.Index(model.predictors, name="predictor"))
    return result.sort_values("importance", ascending=False, kind="stable")
