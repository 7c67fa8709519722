"""Where a model's cross-validated scores apply."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np
import xarray as xr

from xsdm.common.docstrings import described
from xsdm.common.labelled import Predictors
from xsdm.evaluation.dissimilarity import Dissimilarity, Weights
from xsdm.explain.importance import permutation_importance
from xsdm.explain.per_model import Models
from xsdm.fitting.model import Model
from xsdm.grid.blockwise import LayerAttrs, wrap_all
from xsdm.project.per_model import maps_per_model
from xsdm.project.predict import predict
from xsdm.project.scoring import prepare, score_each, stack_for
from xsdm.scorers.tiles import is_valid


@described(predict)
def applicability(
    env: xr.Dataset,
    model: Models,
    *,
    weights: Weights | None = None,
    dim: str | None = None,
    check_units: bool = True,
) -> Predictors:
    """Map where the model's cross-validated scores apply (Meyer and Pebesma 2021).

    A cell is applicable if it is no more unlike the training sites, background included, than the
    model's folds were unlike each other. See ``xsdm.evaluation.applicability``.

    Parameters
    ----------
    model
        A ``Model`` from ``fit`` or ``load``, or a mapping of them.
    weights
        Of each predictor, by name. By default the model's ``permutation_importance``.

    Returns
    -------
    Dataset
        ``dissimilarity``, with its ``threshold`` as an attribute; and ``applicable``, 1 or 0. Lazy
        if the layers are.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))[["temperature", "rainfall"]]
    >>> records = xsdm.datasets.virtual_species(env).presences(80, random_state=0)
    >>> model = env.sdm.fit(records, "glm", random_state=0)
    >>> warmer = env.assign(temperature=env["temperature"] + 4)
    >>> bool(warmer.sdm.applicability(model)["applicable"].mean() < 1)
    True
    """

    def draw(each: Model) -> xr.Dataset:
        prepared = prepare(each, env, check_units=check_units, placed=False)
        stack = stack_for(env, [prepared])
        scorer = applicability_scorer(each, weights)
        attrs = applicability_attrs(scorer)
        ready = replace(prepared, scorer=scorer, outputs=len(attrs))
        return wrap_all(stack, score_each(stack, [ready], "applicability"), attrs)

    return cast(Predictors, maps_per_model(model, dim, draw))


def applicability_scorer(model: Model, weights: Weights | None = None) -> Dissimilarity:
    """Its outputs are the layers that ``applicability_attrs`` describes."""
    sites = model.training
    held_out = model.held_out
    folds = np.arange(len(sites))
    if len(held_out):
        folds[:] = -1
        folds[held_out["row"]] = held_out["fold"]
    is_complete = np.asarray(is_valid(sites.X).all(axis=1))
    weights = _importances(model) if weights is None else weights
    return Dissimilarity.of(model.schema, sites.X[is_complete], weights, folds[is_complete])


def _importances(model: Model) -> Weights | None:
    """None, for equal weights, if the model cannot say."""
    if not model.training.has_contrast:
        return None
    importance = permutation_importance(model)["importance"]
    return importance if (importance > 0).any() else None


def applicability_attrs(scorer: Dissimilarity) -> LayerAttrs:
    return {
        "dissimilarity": {"long_name": "Dissimilarity index", "threshold": scorer.threshold},
        "applicable": {
            "long_name": "Area of applicability",
            "categorical": 1,
            "flag_values": [0, 1],
            "flag_meanings": "outside inside",
        },
    }
