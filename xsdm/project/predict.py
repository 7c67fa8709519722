"""Maps from models. Any number of them share one read of each chunk."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import xarray as xr

from xsdm.common.docstrings import described
from xsdm.common.labelled import Map
from xsdm.common.version import __version__
from xsdm.fitting.model import Model
from xsdm.project.presence import prepare_presences
from xsdm.project.scoring import (
    AnyModel,
    Key,
    Prepared,
    check_no_dim,
    family_for,
    map_attrs,
    model_labels,
    prepare,
    score_each,
    score_sum,
    stack_for,
)
from xsdm.scorers.compose import Spread, Stacked
from xsdm.scorers.refits import with_refits

_MODELS_PER_TASK = 16  # Bounds a task's output, however many models there are.


@described()
def predict(
    env: xr.Dataset,
    model: AnyModel | Mapping[Key, AnyModel],
    *,
    dim: str | None = None,
    clamp: bool = False,
    predictors: Sequence[str] | None = None,
    check_units: bool = True,
) -> Map:
    """Map how suitable each cell is for the species, from 0 to 1; or its expected count.

    The layers may be those that the model was fitted on, or those of another region or time:
    they match the model's predictors by name, and others are ignored. A model fitted with
    ``spatial=True`` maps only the layers of its fit: for others, pass ``model.potential``.

    Parameters
    ----------
    model
        A ``Model`` from ``fit`` or ``load``; a fitted classifier, regressor, Pipeline or LightGBM
        booster; or a mapping of these, such as the result of ``fit_species``, for a map of each.
    dim
        The dimension for a mapping: by default ``species`` after ``fit_species``, else ``model``.
    predictors
        For an estimator fitted without column names: its inputs, in order.

    Returns
    -------
    DataArray
        ``suitability`` as float32, on the layers' grid and with any other dimensions that they
        have, such as scenarios; for counts and regressors, ``abundance`` per unit of effort. A
        cell is NaN where any predictor is missing. If the layers are lazy, so is the map: nothing
        is read until it is plotted, written or computed.

    See Also
    --------
    uncertainty : How far the members of an ensemble disagree.
    novelty : Where the model extrapolates.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))[["temperature", "rainfall"]]
    >>> records = env.sdm.sample_background(40, mask=env["temperature"] > 12, random_state=0)
    >>> model = env.sdm.fit(records, "glm", cv=None, random_state=0)
    >>> suitability = env.sdm.predict(model)
    >>> suitability.dims
    ('y', 'x')

    The same country, two degrees warmer:

    >>> warmer = env.assign(temperature=env["temperature"] + 2)
    >>> bool(warmer.sdm.predict(model).mean() > suitability.mean())
    True
    """
    ready = partial(prepare, env=env, clamp=clamp, check_units=check_units, predictors=predictors)
    return _map(env, model, ready, _output_of(model), dim)


def _output_of(model: AnyModel | Mapping[Key, AnyModel]) -> str:
    models = model.values() if isinstance(model, Mapping) else [model]
    outputs = {family_for(each).output for each in models}
    if len(outputs) > 1:
        raise ValueError(
            "Some of these models give suitability and some abundance, which one map cannot hold. "
            "Predict each kind apart."
        )
    return next(iter(outputs), "suitability")


@described(predict)
def uncertainty(
    env: xr.Dataset,
    model: Model | Mapping[Key, Model],
    *,
    dim: str | None = None,
    clamp: bool = False,
    check_units: bool = True,
) -> Map:
    """Map the standard deviation of suitability, or of abundance.

    For a model from ``model.bootstrap(n)`` it is that of the refits. Without those, for an
    ensemble it is the members' disagreement; for BART and the Gaussian process, the posterior's;
    for background replicates, theirs, plus any posterior's. A spatial model's term for place
    rescales it, and adds none of its own.

    Parameters
    ----------
    model
        A ``Model`` with refits or of one of those kinds, or a mapping of them.

    Returns
    -------
    DataArray
        ``uncertainty``, laid out as the map of ``predict``; lazy if the layers are.
    """

    def ready(each: AnyModel) -> Prepared:
        if isinstance(each, Model):
            each = replace(each, scorer=with_refits(each.scorer, each.refits))
        prepared = prepare(each, env, clamp=clamp, check_units=check_units)
        return replace(prepared, scorer=Spread(prepared.scorer))

    _output_of(model)
    return _map(env, model, ready, "uncertainty", dim)


@described()
def richness(
    env: xr.Dataset,
    models: Mapping[Key, Model],
    *,
    binary: bool | None = None,
    everywhere: bool = False,
    clamp: bool = False,
    check_units: bool = True,
) -> Map:
    """Map the number of species, without ever holding their maps.

    Parameters
    ----------
    models
        A model for each species, as from ``fit_species``.
    binary
        True counts the species at or above their own thresholds. False sums their predictions.
        The default is to count, unless all the models give probabilities for a survey's
        ``response``: their sum is the expected richness, which thresholds would inflate.
    everywhere
        By default a species counts only within the study area that ``fit`` drew around its
        records, in scenarios too, since similar conditions far away seldom hold it. True counts it
        wherever it is suited, and is needed for another region. Models that were fitted to the
        whole grid, a ``mask`` or sites that you gave count everywhere in any case.

    Returns
    -------
    DataArray
        ``richness`` as float32, NaN where any model lacks a predictor; lazy if the layers are.
    """
    species = prepare_presences(
        models, env, binary=binary, everywhere=everywhere, clamp=clamp, check_units=check_units
    )
    stack = stack_for(env, species)
    data = score_sum(stack, species, "richness")
    return cast(Map, stack.wrap(data, "richness", units="species", xsdm_version=__version__))


def _map(
    env: xr.Dataset,
    model: AnyModel | Mapping[Key, AnyModel],
    ready: Callable[[AnyModel], Prepared],
    name: str,
    dim: str | None,
) -> Map:
    if isinstance(model, Mapping):
        return _maps(env, model, ready, name, dim)
    prepared = ready(model)
    stack = stack_for(env, [prepared])
    check_no_dim(dim)
    data = score_sum(stack, [prepared], name)
    return cast(Map, stack.wrap(data, name, **map_attrs(stack, prepared.scorer, model)))


def _maps(
    env: xr.Dataset,
    models: Mapping[Key, AnyModel],
    ready: Callable[[AnyModel], Prepared],
    name: str,
    dim: str | None,
) -> Map:
    prepared = [ready(model) for model in models.values()]
    stack = stack_for(env, prepared)
    labels = model_labels(models, dim, stack)
    size = _MODELS_PER_TASK if stack.is_lazy else len(prepared)
    batches = [prepared[start : start + size] for start in range(0, len(prepared), size)]
    parts = [score_each(stack, batch, name) for batch in batches]
    data = parts[0] if len(parts) == 1 else np.concatenate(parts)
    attrs = map_attrs(stack, Stacked(tuple(each.scorer for each in prepared)))
    maps = stack.wrap(data, name, *labels.dims, **attrs)
    return cast(Map, maps.assign_coords({labels.dims[0]: labels}))
