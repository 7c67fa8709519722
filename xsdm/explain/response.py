"""How suitability changes with one predictor, or with two."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.messages import check_choice, check_positive
from xsdm.common.schema import as_names
from xsdm.explain.checks import check_model
from xsdm.fitting.model import Model
from xsdm.grid.blockwise import score_columns
from xsdm.scorers.base import Scorer
from xsdm.scorers.link_scale import LOGIT_SLOPE, link_scale

_AVERAGED_SITES = 320


def _steps(model: Model, name: Any, points: int) -> Array:
    check_choice("predictor", name, model.predictors)
    column = model.training.X[:, model.predictors.index(name)]
    known = column[~np.isnan(column)]
    return np.unique(
        known if name in model.schema.categorical else np.linspace(known.min(), known.max(), points)
    )


def _sites(model: Model, method: str) -> Array:
    """The rows whose other predictors are held as they are."""
    check_choice("method", method, ("average", "mean"))
    X = model.training.complete.X
    if method == "average":
        return X[np.sort(np.random.default_rng(0).permutation(len(X))[:_AVERAGED_SITES])]
    typical = np.nanmean(model.training.X, axis=0)
    for column in np.flatnonzero(model.schema.is_categorical):
        typical[column] = pd.Series(model.training.X[:, column]).mode()[0]
    return typical[None]


def _varied(model: Model, sites: Array, names: Sequence[Any], steps: Sequence[Array]) -> Array:
    """A row per predictor: the sites again, for each combination of the steps."""
    grids = np.meshgrid(*steps, indexing="ij")
    columns = np.tile(sites.T, grids[0].size)
    for name, grid in zip(names, grids, strict=True):
        columns[model.predictors.index(name)] = grid.repeat(len(sites))
    return columns


def partial_dependence(
    model: Model, predictors: Any, *, points: int = 50, method: str = "average"
) -> xr.DataArray:
    """Suitability over the training range of one predictor, or of two, or over their classes.

    Parameters
    ----------
    model
        From ``fit``.
    predictors
        One name, or two.
    points
        Steps along a numeric predictor.
    method
        "average" takes the mean prediction over the training sites (a fixed 320 of them at most).
        "mean" holds the other predictors at their mean or commonest class, as dismo does.

    Returns
    -------
    xarray.DataArray
        With a dimension for each predictor.
    """
    check_model(model)
    names = as_names(predictors)
    check_positive("points", points)
    if len(names) not in (1, 2) or len(set(names)) < len(names):
        raise ValueError(f"Name one predictor, or two different ones; got {predictors!r}.")
    steps, sites = [_steps(model, name, points) for name in names], _sites(model, method)
    scores = score_columns(model.scorer, list(_varied(model, sites, names, steps)), np.float64)
    coords = [
        (name, model.schema.decode(name, values)) for name, values in zip(names, steps, strict=True)
    ]
    return xr.DataArray(
        scores.reshape(*map(len, steps), -1).mean(axis=-1), coords, name="suitability"
    )


def response_curves(
    model: Model, predictors: Iterable[Any] | None = None, **options: Any
) -> dict[Any, xr.DataArray]:
    """``partial_dependence`` for each predictor.

    Parameters
    ----------
    model
        From ``fit``.
    predictors
        By default all.
    **options
        For ``partial_dependence``.

    Returns
    -------
    dict
        A curve by predictor.
    """
    check_model(model)
    return {
        name: partial_dependence(model, [name], **options)
        for name in as_names(predictors) or model.predictors
    }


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


def interactions(model: Model, predictors: Iterable[Any] | None = None) -> pd.Series:
    """The size of each pairwise interaction on the link scale, as dismo defines it.

    Each pair varies over a 20 × 20 grid, with the others at their mean or commonest class. An
    additive model has none. Replicates and ensemble members are averaged on their own link scales.
    A model without a link, such as a forest, counts as four times its suitability, which is the
    logit's slope at one half.

    Parameters
    ----------
    model
        From ``fit``.
    predictors
        Those to pair; by default all.

    Returns
    -------
    pandas.Series
        By pair of predictors, largest first.
    """
    check_model(model)
    steps = {name: _steps(model, name, 20) for name in as_names(predictors) or model.predictors}
    site = _sites(model, "mean")
    pairs = list(combinations(steps, 2))

    def surfaces(scorer: Scorer) -> Iterator[Array]:
        for first, second in pairs:
            columns = _varied(model, site, (first, second), (steps[first], steps[second]))
            yield score_columns(scorer, list(columns), np.float64).reshape(len(steps[first]), -1)

    links = list(surfaces(link_scale(model.scorer)))
    if not all(np.isfinite(link).all() for link in links):
        # Someone's classifier that can be certain has no logit.
        links = [LOGIT_SLOPE * suitability for suitability in surfaces(model.scorer)]
    index = pd.MultiIndex.from_tuples(pairs, names=["first", "second"])
    sizes = pd.Series([interaction_size(link) for link in links], index, float, "interaction")
    return sizes.sort_values(ascending=False, kind="stable")
