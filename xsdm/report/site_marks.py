"""A model's own sites, as marks for its maps."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from xsdm.arrays import Array
from xsdm.fitting.model import Model
from xsdm.grid.grid import Grid, Raster
from xsdm.grid.steps import Steps, decoded_axis, step_text
from xsdm.report.marks import BESIDE_SURVEY, FOUND, NOT_FOUND, Marks
from xsdm.sites.table import Sites, Source


def site_marks(model: Model, layers: Raster) -> list[Marks]:
    """Presences first. Background is never marked."""
    sites = model.training
    places = sites.places
    if places is None or (places.crs is not None and Grid.of(layers).crs is None):
        return []
    steps = site_steps(model, layers)

    def marks(label: str, rows: Array, style: Mapping[str, Any], sizes: Array | float) -> Marks:
        own = {dim: positions[rows] for dim, positions in steps.items()}
        return Marks(label, places[rows], own, style, sizes)

    if not sites.family.is_calibrated:
        return [marks("records", sites.y, FOUND, 1)]
    seen = sites.is_tested & sites.y
    missed = sites.is_tested & ~sites.y
    if sites.family.is_count:
        kinds = [marks("counted, larger for more", seen, FOUND, _by_rate(sites[seen]))]
        kinds.append(marks("none counted", missed, NOT_FOUND, 0.6))
    elif sites.is_integrated:
        kinds = [marks("survey: present", seen, FOUND, 1.3)]
        kinds.append(marks("survey: absent", missed, NOT_FOUND, 0.9))
        kinds.append(marks("records", sites.source == Source.RECORD, BESIDE_SURVEY, 0.9))
    else:
        kinds = [marks("present", seen, FOUND, 1), marks("absent", missed, NOT_FOUND, 0.6)]
    return [kind for kind in kinds if len(kind.places)]


def _by_rate(sites: Sites) -> Array:
    rates = sites.response / sites.effort
    return 0.5 + 3.5 * np.minimum(rates / np.quantile(rates, 0.98), 1)


def site_steps(model: Model, layers: Raster) -> dict[Hashable, Array]:
    """Each site's position along the dimensions that were matched; -1 if these layers lack it."""
    sites = model.training
    if not sites.axes:
        return {}
    positions = np.unravel_index(sites.step, [len(axis) for axis in sites.axes])
    return {
        axis.dim: _positions_among(layers, axis)[own]
        for axis, own in zip(sites.axes, positions, strict=True)
        if axis.dim in layers.coords and layers[axis.dim].ndim <= 1
    }


def _positions_among(layers: Raster, axis: Steps) -> Array:
    """As text, since dates of different calendars cannot be compared."""
    labels = np.atleast_1d(decoded_axis(layers[axis.dim].variable).values)
    positions = {step_text(label): position for position, label in enumerate(labels)}
    return np.array([positions.get(step_text(label), -1) for label in axis.labels])
