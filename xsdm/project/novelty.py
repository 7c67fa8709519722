"""Where a model extrapolates."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias, cast, get_args

import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.labelled import Predictors
from xsdm.common.messages import check_choice
from xsdm.common.parallel import one_blas_thread
from xsdm.fitting.model import Model
from xsdm.grid.blockwise import LayerAttrs, wrap_all
from xsdm.project.predict import predict
from xsdm.project.scoring import Key, check_no_dim, model_labels, prepare, score_each, stack_for
from xsdm.scorers.affine import Affine
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import Stacked, chain
from xsdm.scorers.curves import Curve, Curves
from xsdm.scorers.links import Link
from xsdm.scorers.nearest import Nearest
from xsdm.scorers.tiles import score_rows
from xsdm.sites.table import Sites

Reference: TypeAlias = Literal["training", "presences"]

UNSEEN_CLASS = -100.0


@described(predict)
def novelty(
    env: xr.Dataset,
    model: Model | Mapping[Key, Model],
    *,
    reference: Reference = "training",
    dim: str | None = None,
) -> Predictors:
    """Map how unlike the training sites each cell is, and so where the model extrapolates.

    Parameters
    ----------
    model
        A ``Model`` from ``fit`` or ``load``, or a mapping of them.
    reference
        "training" compares with presences and background together; "presences" with those alone.

    Returns
    -------
    Dataset
        Lazy if the layers are. ``mess``: the similarity of Elith et al. (2010), negative where a
        predictor lies outside its training range, and -100 or less on an unseen class.
        ``limiting``: the position in ``model.predictors`` of the predictor that sets it; for a
        mapping, among all its models' predictors, which the attribute ``flag_meanings`` lists.
        ``distance``: to the nearest training site, over the numeric predictors, in standard
        deviations.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))[["temperature", "rainfall"]]
    >>> records = env.sdm.sample_background(40, mask=env["temperature"] > 12, random_state=0)
    >>> model = env.sdm.fit(records, "glm", cv=None, random_state=0)
    >>> warmer = env.assign(temperature=env["temperature"] + 2)
    >>> is_novel = warmer.sdm.novelty(model)["mess"] < 0
    >>> bool(is_novel.any())
    True
    """
    check_choice("reference", reference, get_args(Reference))
    models = list(model.values()) if isinstance(model, Mapping) else [model]
    scorers = [novelty_scorer(each, reference) for each in models]
    names = list(dict.fromkeys(name for each in models for name in each.predictors))
    attrs = novelty_attrs(names)
    prepared = [
        replace(
            prepare(each, env, check_units=False, placed=False),
            scorer=chain(scorer, _renumbering(each.predictors, names)),
            outputs=len(attrs),
        )
        for each, scorer in zip(models, scorers, strict=True)
    ]
    stack = stack_for(env, prepared)
    parts = [wrap_all(stack, score_each(stack, [each], "novelty"), attrs) for each in prepared]
    if not isinstance(model, Mapping):
        check_no_dim(dim)
        return cast(Predictors, parts[0])
    labels = model_labels(model, dim, stack)
    joined = xr.concat(parts, labels.dims[0], data_vars="all", coords="minimal", compat="override")
    return cast(Predictors, joined.assign_coords({labels.dims[0]: labels}))


def novelty_scorer(
    model: Model, reference: Reference = "training", *, distance: bool = True
) -> Scorer:
    """Its outputs are the layers that ``novelty_attrs`` describes."""
    if not isinstance(model, Model):
        raise TypeError("Novelty needs the training data, which only a Model from fit or load has.")
    sites = model.training.complete
    if reference == "presences":
        sites = sites[sites.y]
    if not distance:
        return _mess_scorer(sites)
    return Stacked((_mess_scorer(sites), _distance_scorer(sites)))


def novelty_attrs(predictors: Sequence[Hashable], *, distance: bool = True) -> LayerAttrs:
    attrs: LayerAttrs = {
        "mess": {"long_name": "Environmental similarity (MESS)"},
        "limiting": {
            "categorical": 1,
            "flag_values": list(range(len(predictors))),
            "flag_meanings": " ".join(str(name).replace(" ", "_") for name in predictors),
        },
    }
    if distance:
        attrs["distance"] = {
            "long_name": "Distance to the nearest analogue",
            "units": "standard deviations",
        }
    return attrs


def _renumbering(own: Sequence[Hashable], everyones: Sequence[Hashable]) -> Scorer:
    """Turns ``limiting`` from a position among a model's own predictors to one among all."""
    positions = np.array([everyones.index(name) for name in own])
    return Curves.of([Curve.steps(1, np.arange(len(own) - 1) + 0.5, positions)], "replace")


def _mess_scorer(sites: Sites) -> Scorer:
    curves = []
    for column, is_class in enumerate(sites.schema.is_categorical):
        values = sites.X[:, column]
        if is_class:
            curves.append(Curve.at_points(column, np.unique(values), 100.0, UNSEEN_CLASS))
        else:
            curves.append(_similarity(column, values))
    return Curves.of(curves, "argmin")


def _similarity(column: int, x: Array) -> Curve:
    values, counts = np.unique(x, return_counts=True)
    share = np.cumsum(counts)[:-1] / len(x)
    slope = 100 / (np.ptp(values) or 1)
    inside = np.column_stack([200 * np.minimum(share, 1 - share), np.zeros(len(share))])
    pieces = np.vstack([[0, slope], inside, [0, -slope]])
    return Curve(column, np.nextafter(values, -np.inf), np.r_[values[0], values], pieces)


def _distance_scorer(sites: Sites) -> Scorer:
    spread = sites.X.std(axis=0)
    varied = ~sites.schema.is_categorical & (np.ptp(sites.X, axis=0) > 0)
    if not varied.any():
        return Affine.row(np.zeros(1))
    scaling = np.eye(len(spread))[varied] / spread[varied, None]
    # Turned to its principal axes, the cloud of sites fits the search tree's boxes far better.
    with one_blas_thread:
        axes = np.linalg.eigh(np.atleast_2d(np.cov(scaling @ sites.X.T)))[1]
    front = Affine(axes.T @ scaling, np.zeros(len(axes)))
    return chain(front, Nearest(score_rows(front, sites.X, len(axes)), squared=True), Link("sqrt"))
