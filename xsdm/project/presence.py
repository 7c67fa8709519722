"""What each species adds to a map of richness."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from xsdm.fitting.model import Model
from xsdm.grid.grid import Grid
from xsdm.grid.points import Places
from xsdm.project.scoring import AnyModel, Key, Prepared, family_for, prepare
from xsdm.scorers.compose import chain
from xsdm.scorers.curves import at_least

_NODES = 65


def prepare_presences(
    models: Mapping[Key, Model],
    env: xr.Dataset,
    *,
    binary: bool | None,
    everywhere: bool,
    clamp: bool,
    check_units: bool,
) -> list[Prepared]:
    """Models that give 1 and 0 at their own thresholds, or else their predictions."""
    if any(family_for(model).is_count for model in models.values()):
        raise ValueError(
            "Models of counts give abundance, which says nothing of how many species there are. "
            "Sum the maps of predict for total abundance, or fit presence and absence for richness."
        )
    if not everywhere and not can_place_study_areas(models, Grid.of(env)):
        raise ValueError(
            "A species counts only within its study area, but these layers are of another region "
            "than the fit's, or have no CRS. Pass everywhere=True to count it anywhere."
        )
    if binary is None:
        binary = not all(map(_gives_probabilities, models.values()))
    species = []
    for model in models.values():
        prepared = prepare(model, env, clamp=clamp, check_units=check_units)
        if binary:
            prepared = replace(prepared, scorer=chain(prepared.scorer, at_least(model.threshold)))
        species.append(replace(prepared, within=None if everywhere else model.study_area.buffer))
    return species


def can_place_study_areas(models: Mapping[Key, Model], grid: Grid) -> bool:
    """Whether this grid shows some of the ground on which the study areas were drawn."""
    fitted = {model.grid for model in models.values() if model.study_area.buffer is not None}
    return all(_meets(grid, own) or _meets(own, grid) for own in fitted if own is not None)


def _meets(grid: Grid, other: Grid) -> bool:
    """Whether any of a lattice of the grid's cells lies on the other."""
    if grid.crs is None or other.crs is None:
        return False
    x, y = (axis.centres(np.linspace(0, axis.size - 1, _NODES)) for axis in (grid.x, grid.y))
    nodes = Places(np.tile(x, _NODES), y.repeat(_NODES), grid.crs).to(other.crs)
    rows, _ = other.locate(nodes.x, nodes.y)
    return bool((rows >= 0).any())


def _gives_probabilities(model: AnyModel) -> bool:
    return isinstance(model, Model) and bool(model.provenance.get("probabilities"))
