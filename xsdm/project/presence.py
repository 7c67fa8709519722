"""What each species adds to a map of richness."""

from collections.abc import Mapping
from dataclasses import replace

import xarray as xr

from xsdm.fitting.model import Model
from xsdm.project.scoring import AnyModel, Key, Prepared, family_for, prepare
from xsdm.scorers.compose import chain
from xsdm.scorers.curves import at_least


def prepare_presences(
    models: Mapping[Key, Model],
    env: xr.Dataset,
    *,
    binary: bool | None,
    clamp: bool,
    check_units: bool,
) -> list[Prepared]:
    """Models that give 1 and 0 at their own thresholds, or else their predictions."""
    if any(family_for(model).is_count for model in models.values()):
        raise ValueError(
            "Models of counts give abundance, which says nothing of how many species there are. "
            "Sum the maps of predict for total abundance, or fit presence and absence for richness."
        )
    if binary is None:
        binary = not all(map(_gives_probabilities, models.values()))
    species = []
    for model in models.values():
        prepared = prepare(model, env, clamp=clamp, check_units=check_units)
        if binary:
            prepared = replace(prepared, scorer=chain(prepared.scorer, at_least(model.threshold)))
        species.append(prepared)
    return species


def _gives_probabilities(model: AnyModel) -> bool:
    return isinstance(model, Model) and bool(model.provenance.get("probabilities"))
