"""Where a model extrapolates."""

from typing import Any

import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.messages import check_choice
from xsdm.fitting.model import Model
from xsdm.grid.blockwise import score_stack, wrap_all
from xsdm.grid.stack import Stack
from xsdm.prepare.scenario_checks import check_something_changes
from xsdm.scorers.affine import Affine
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import Stacked, chain
from xsdm.scorers.curves import Curve, Curves
from xsdm.scorers.links import Link
from xsdm.scorers.nearest import Nearest
from xsdm.scorers.tiles import score_rows
from xsdm.sites.table import Sites

UNSEEN_CLASS = -100.0


def novelty(env: xr.Dataset, model: Model, *, reference: str = "training") -> xr.Dataset:
    """How unlike the training sites each cell is; lazy if ``env`` is.

    Parameters
    ----------
    reference
        "training" compares with presences and background together; "presences" with those alone.

    Returns
    -------
    Dataset
        ``mess``: the similarity of Elith et al. (2010), negative where a predictor lies outside
        its training range, and -100 or less on an unseen class. ``limiting``: the position in
        ``model.predictors`` of the predictor that sets it. ``distance``: to the nearest training
        site, over the numeric predictors, in standard deviations.
    """
    check_choice("reference", reference, ("training", "presences"))
    if not isinstance(model, Model):
        raise TypeError("Novelty needs the training data, which only a Model from fit or load has.")
    data = model.training.complete
    data = data[data.y] if reference == "presences" else data
    stack = Stack.of(env, model.predictors)
    check_something_changes(stack)
    layers: dict[Any, dict[str, Any]] = {
        "mess": {"long_name": "Environmental similarity (MESS)"},
        "limiting": {
            "categorical": 1,
            "flag_values": list(range(len(stack.names))),
            "flag_meanings": " ".join(str(name).replace(" ", "_") for name in stack.names),
        },
        "distance": {
            "long_name": "Distance to the nearest analogue",
            "units": "standard deviations",
        },
    }
    scorer = chain(model.nodata_guard, Stacked((mess_scorer(data), _distance_scorer(data))))
    return wrap_all(stack, score_stack(stack, model.schema, scorer, "novelty", len(layers)), layers)


def mess_scorer(data: Sites) -> Scorer:
    columns = enumerate(zip(data.X.T, data.schema.is_categorical, strict=True))
    curves = [
        Curve.at_points(k, np.unique(x), 100.0, UNSEEN_CLASS) if is_class else _similarity(k, x)
        for k, (x, is_class) in columns
    ]
    return Curves.of(curves, "argmin")


def _similarity(column: int, x: Array) -> Curve:
    values, counts = np.unique(x, return_counts=True)
    share, slope = np.cumsum(counts)[:-1] / len(x), 100 / (np.ptp(values) or 1)
    inside = np.column_stack([200 * np.minimum(share, 1 - share), np.zeros(len(share))])
    pieces = np.vstack([[0, slope], inside, [0, -slope]])
    return Curve(column, np.nextafter(values, -np.inf), np.r_[values[0], values], pieces)


def _distance_scorer(data: Sites) -> Scorer:
    spread = data.X.std(axis=0)
    varied = ~data.schema.is_categorical & (np.ptp(data.X, axis=0) > 0)
    if not varied.any():
        return Affine.row(np.zeros(1))
    scaling = np.eye(len(spread))[varied] / spread[varied, None]
    # Turned to its principal axes, the cloud of sites fits the search tree's boxes far better.
    axes = np.linalg.eigh(np.atleast_2d(np.cov(scaling @ data.X.T)))[1]
    front = Affine(axes.T @ scaling, np.zeros(len(axes)))
    return chain(front, Nearest(score_rows(front, data.X, len(axes)), squared=True), Link("sqrt"))
