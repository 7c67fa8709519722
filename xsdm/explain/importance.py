"""How much each predictor matters."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_choice, check_positive
from xsdm.common.seeds import RandomState, as_seed
from xsdm.evaluation.counts import evaluate_counts
from xsdm.evaluation.metrics import auc, check_metric, evaluate, merit
from xsdm.explain.per_model import Models, table_per_model
from xsdm.fitting.model import Model
from xsdm.grid.blockwise import score_columns
from xsdm.scorers.base import Scorer
from xsdm.scorers.tiles import is_valid

_MOST_PER_CLASS = 3000
_VALUES_PER_CALL = 2**22  # Bounds the memory of the shuffles that are scored together.

PerSite: TypeAlias = ArrayLike | Mapping[Any, ArrayLike]
"""A value for each row of a table; or such values under the key of each model."""


class _Judged(NamedTuple):
    """The sites that a model is judged on. Only counts have an effort and weights."""

    X: Array
    observed: Array
    effort: Array | None = None
    weights: Array | None = None

    def skill(self, metric: str, predicted: Array) -> float:
        if self.effort is not None:
            scores = evaluate_counts(
                self.observed, predicted, effort=self.effort, sample_weight=self.weights
            )
            return float(merit(metric, scores[metric]))
        if metric == "auc":
            return auc(self.observed, predicted)
        return float(merit(metric, evaluate(self.observed, predicted)[metric]))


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
    observed: PerSite | None = None,
    *,
    effort: ArrayLike | None = None,
    metric: str | None = None,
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
        at most, or 6,000 with counts.
    observed
        1 or 0, or the count, for each row of ``table``. For a mapping of models, it may also be a
        mapping or a DataFrame that holds these under each model's key.
    effort
        For counts: that of each row of ``table``. Needed if the model was fitted with an effort.
    metric
        Any metric of ``evaluate``, by default "auc"; for counts any of ``evaluate_counts``, by
        default "deviance_explained".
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
    check_positive("repeats", repeats)
    if (table is None) != (observed is None):
        raise ValueError("Pass both table and observed, or neither.")
    if table is None and effort is not None:
        raise ValueError("effort belongs to the rows of table. Pass both, or leave it out.")
    seed = as_seed(random_state)

    def explain(key: Hashable, each: Model) -> pd.DataFrame:
        family = each.training.family
        chosen = metric or family.metrics[0]
        check_metric(chosen, for_counts=family.is_count)
        rng = np.random.default_rng(seed)
        if table is None:
            sites = _training_sample(each, rng)
        elif isinstance(model, Mapping) and isinstance(observed, Mapping | pd.DataFrame):
            check_choice("key of observed", key, list(observed))
            sites = _complete_sites(each, table, observed[key], effort)
        else:
            sites = _complete_sites(each, table, np.asarray(observed), effort)
        return _summary(_losses(each.scorer, sites, chosen, repeats, rng), each)

    return table_per_model(model, dim, explain)


def _training_sample(model: Model, rng: np.random.Generator) -> _Judged:
    sites = model.training
    is_complete = is_valid(sites.X).all(axis=1)
    if sites.family.is_count:  # A sample by class would no longer have the model's level.
        own = sites[rng.permutation(np.flatnonzero(is_complete))[: 2 * _MOST_PER_CLASS]]
        return _Judged(own.X, own.response, own.effort, own.weight)
    classes = [np.flatnonzero(is_complete & (sites.y == value)) for value in (0, 1)]
    rows = np.concatenate([rng.permutation(own)[:_MOST_PER_CLASS] for own in classes])
    return _Judged(sites.X[rows], sites.y[rows])


def _complete_sites(
    model: Model, table: pd.DataFrame, observed: ArrayLike, effort: ArrayLike | None
) -> _Judged:
    X = model.schema.matrix(table)
    is_complete = is_valid(X).all(axis=1)

    def complete(name: str, given: ArrayLike) -> Array:
        values = np.asarray(given)
        if values.shape != (len(X),):
            raise ValueError(
                f"{name} needs one value for each of the {len(X):,} rows of table; got shape "
                f"{values.shape}."
            )
        return values[is_complete]

    sites = _Judged(X[is_complete], complete("observed", observed))
    if not model.training.family.is_count:
        if effort is not None:
            raise ValueError("Only a model of counts takes an effort. Leave it out.")
        return sites
    if effort is None and (model.training.effort != 1).any():
        raise ValueError("The model predicts per unit of effort. Pass each row's as effort=.")
    return sites._replace(effort=complete("effort", np.ones(len(X)) if effort is None else effort))


def _losses(
    scorer: Scorer, sites: _Judged, metric: str, repeats: int, rng: np.random.Generator
) -> Array:
    """The skill lost, with a row per predictor and a column per shuffle."""
    skill = partial(sites.skill, metric)
    columns = sites.X.T.copy()
    intact = score_columns(scorer, list(columns), np.float64)
    full_skill = skill(intact)
    per_call = max(_VALUES_PER_CALL // columns.size, 1)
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
