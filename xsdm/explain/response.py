"""How suitability changes with one predictor, or with two."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_choice, check_positive
from xsdm.common.schema import as_names
from xsdm.explain.bands import band, check_refits
from xsdm.explain.importance import contributions
from xsdm.explain.per_model import (
    Models,
    check_models,
    dimension,
    explain_each,
    labels,
    table_per_model,
)
from xsdm.fitting.model import Model
from xsdm.grid.blockwise import score_columns
from xsdm.scorers.base import Scorer
from xsdm.scorers.link_scale import LOGIT_SLOPE, link_scale

_AVERAGED_SITES = 320
_INTERACTION_STEPS = 20


def _steps(model: Model, name: Hashable, points: int) -> Array:
    check_choice("predictor", name, model.predictors)
    column = model.training.X[:, model.predictors.index(name)]
    known = column[~np.isnan(column)]
    if name in model.schema.categorical:
        return np.unique(known)
    return np.unique(np.linspace(known.min(), known.max(), points))


def _sites(model: Model, method: str) -> Array:
    """The rows whose other predictors are held as they are."""
    check_choice("method", method, ("average", "mean"))
    X = model.training.X
    if method == "average":
        complete = model.training.complete.X
        chosen = np.random.default_rng(0).permutation(len(complete))[:_AVERAGED_SITES]
        return complete[np.sort(chosen)]
    typical = np.nanmean(X, axis=0)
    for column in np.flatnonzero(model.schema.is_categorical):
        typical[column] = pd.Series(X[:, column]).mode()[0]
    return typical[None]


def _varied(model: Model, sites: Array, steps: Mapping[Hashable, Array]) -> Array:
    """A row per predictor: the sites again, for each combination of the steps."""
    grids = np.meshgrid(*steps.values(), indexing="ij")
    columns = np.tile(sites.T, grids[0].size)
    for name, grid in zip(steps, grids, strict=True):
        columns[model.predictors.index(name)] = grid.repeat(len(sites))
    return columns


@described(contributions)
def partial_dependence(
    model: Models,
    predictors: str | Iterable[Hashable],
    *,
    points: int = 50,
    method: str = "average",
    level: float | None = None,
    dim: str | None = None,
) -> xr.DataArray:
    """Suitability over the training range of one predictor, or of two, or over their classes.

    For counts it is abundance. Of a spatial model, it is that of ``model.potential``.

    Parameters
    ----------
    predictors
        One name, or two.
    points
        Steps along a numeric predictor.
    method
        "average" takes the mean prediction over the training sites (a fixed 320 of them at most).
        "mean" holds the other predictors at their mean or commonest class, as dismo does.
    level
        For a model from ``model.bootstrap(n)``: the level of a band, such as 0.9. Its ends are the
        coordinates ``lower`` and ``upper``.

    Returns
    -------
    xarray.DataArray
        With a dimension for each predictor. In a mapping, each model keeps its own training range:
        a numeric predictor such as ``bio1`` is then a coordinate along the models and
        ``bio1_step``, to draw with ``.plot.line(x="bio1", hue="species")``. A class that a model
        never saw is NaN.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50)).compute()
    >>> records = xsdm.datasets.virtual_species(env).presences(80, random_state=0)
    >>> model = env.sdm.fit(records, "glm", cv=None, random_state=0)
    >>> dict(xsdm.explain.partial_dependence(model, "temperature").sizes)
    {'temperature': 50}
    >>> xsdm.explain.partial_dependence({"glm": model}, "temperature").dims
    ('model', 'temperature_step')
    """
    check_models(model, dim)
    check_positive("points", points)
    names = as_names(predictors)
    if len(names) not in (1, 2) or len(set(names)) < len(names):
        raise ValueError(f"Name one predictor, or two different ones; got {predictors!r}.")
    if isinstance(model, Model):
        return _dependence(model, names, points, method, level)
    surfaces = explain_each(model, lambda _, each: _dependence(each, names, points, method, level))
    return _joined(surfaces, model, dimension(model, dim))


def _dependence(
    model: Model, names: Iterable[Hashable], points: int, method: str, level: float | None
) -> xr.DataArray:
    steps = {name: _steps(model, name, points) for name in names}
    columns = list(_varied(model, _sites(model, method), steps))
    coords = [(name, model.schema.decode(name, values)) for name, values in steps.items()]
    family = model.training.family

    def surface(scorer: Scorer) -> xr.DataArray:
        scores = score_columns(scorer, columns, np.float64)
        means = scores.reshape(*map(len, steps.values()), -1).mean(axis=-1)
        return xr.DataArray(means, coords, name=family.output)

    if level is None:
        return surface(model.scorer)
    check_refits(model, level)
    surfaces = xr.concat([surface(each) for each in (model.scorer, *model.refits)], "refit")
    ends = band(surfaces, level, family.bounds)
    return ends["estimate"].assign_coords(lower=ends["lower"], upper=ends["upper"])


def _joined(surfaces: list[xr.DataArray], models: Mapping[Any, Model], dim: str) -> xr.DataArray:
    """Classes line up by name, and the values of a numeric predictor by their step."""
    names = surfaces[0].dims
    if dim in names:
        raise ValueError(f"A predictor is already named {dim!r}. Pass another name as dim=.")
    numeric = [
        name
        for name in names
        if any(name not in model.schema.categorical for model in models.values())
    ]

    def by_step(surface: xr.DataArray) -> xr.DataArray:
        for name in numeric:
            step = f"{name}_step"
            surface = surface.assign_coords({step: (name, np.arange(surface.sizes[name]))})
            surface = surface.swap_dims({name: step})
        return surface

    joined = xr.concat([by_step(each) for each in surfaces], dim, coords="all", join="outer")
    return joined.assign_coords({dim: labels(models).to_numpy()})


@described(partial_dependence)
def response_curves(
    model: Models,
    predictors: Iterable[Hashable] | None = None,
    *,
    points: int = 50,
    method: str = "average",
    level: float | None = None,
    dim: str | None = None,
) -> dict[Hashable, xr.DataArray]:
    """``partial_dependence`` for each predictor.

    Parameters
    ----------
    predictors
        By default all; in a mapping, each for the models that use it.

    Returns
    -------
    dict
        A curve by predictor; for a mapping, the curves of its models in one array.
    """
    check_models(model, dim)
    names = as_names(predictors)
    users: dict[Hashable, Models]
    if isinstance(model, Model):
        users = dict.fromkeys(names or model.predictors, model)
    else:
        dim = dimension(model, dim)
        users = dict.fromkeys(names, model) if names else dict(_by_predictor(model))
    return {
        name: partial_dependence(own, [name], points=points, method=method, level=level, dim=dim)
        for name, own in users.items()
    }


def _by_predictor(models: Mapping[Any, Model]) -> dict[Hashable, dict[Hashable, Model]]:
    users: dict[Hashable, dict[Hashable, Model]] = {}
    for key, model in models.items():
        for name in model.predictors:
            users.setdefault(name, {})[key] = model
    return users


def interaction_size(link: Array) -> float:
    """1,000 times the mean square of what row and column effects leave of a table.

    Parameters
    ----------
    link
        Scores on the link scale, over a grid of two predictors.

    Returns
    -------
    float
        Zero if the two effects add.
    """
    residual = link - link.mean(axis=0) - link.mean(axis=1, keepdims=True) + link.mean()
    return float(1000 * np.mean(residual**2))


@described(contributions)
def interactions(
    model: Models, predictors: Iterable[Hashable] | None = None, *, dim: str | None = None
) -> pd.Series:
    """The size of each pairwise interaction on the link scale, as dismo defines it.

    Each pair varies over a 20 × 20 grid, with the others at their mean or commonest class. An
    additive model has none. Replicates and ensemble members are averaged on their own link scales.
    A model without a link, such as a forest, counts as four times its suitability, which is the
    logit's slope at one half.

    Parameters
    ----------
    predictors
        Those to pair; by default all.

    Returns
    -------
    pandas.Series
        By pair of predictors, largest first.
    """
    names = as_names(predictors)
    return table_per_model(model, dim, lambda _, each: _interactions(each, names))


def _interactions(model: Model, names: tuple[Hashable, ...]) -> pd.Series:
    steps = {name: _steps(model, name, _INTERACTION_STEPS) for name in names or model.predictors}
    site = _sites(model, "mean")
    pairs = list(combinations(steps, 2))

    def surface(scorer: Scorer, first: Hashable, second: Hashable) -> Array:
        columns = _varied(model, site, {first: steps[first], second: steps[second]})
        return score_columns(scorer, list(columns), np.float64).reshape(len(steps[first]), -1)

    on_link_scale = link_scale(model.scorer)
    links = [surface(on_link_scale, *pair) for pair in pairs]
    if not all(np.isfinite(link).all() for link in links):
        # Someone's classifier that can be certain has no logit.
        links = [LOGIT_SLOPE * surface(model.scorer, *pair) for pair in pairs]
    index = pd.MultiIndex.from_tuples(pairs, names=["first", "second"])
    sizes = pd.Series([interaction_size(link) for link in links], index, float, "interaction")
    return sizes.sort_values(ascending=False, kind="stable")
