"""Which kind of background a fit takes."""

import numpy as np

from xsdm.common.messages import check_choice, refusal
from xsdm.grid.points import Points
from xsdm.sites.table import Sites, Source

BACKGROUND_SIZE = 10_000
# docs/benchmarks/study_area.md has the measurements behind these.
FEWEST_SPECIES = 15
"""Besides the one modelled. Fewer cancel its habitat along with the bias of sampling."""
FEWEST_SITES = 100

KINDS = ("random", "target-group", "effort")
DRAWN = (*KINDS, "target-group if large")
"""The kinds that xsdm chooses itself, within a study area."""
ORIGINS = {
    "random": "random cells of the study area",
    "effort": "cells of the study area, drawn in proportion to sampling effort",
    "target-group": "records of the target group",
    "given": "points supplied by the analyst",
    "survey": "true absences",
    "none": "none",
}


def count_species(sites: Sites) -> int:
    return len(np.unique(sites.species[sites.species >= 0]))


def background_kind(
    asked: Points | str | None, sites: Sites, *, has_grid: bool, is_many: bool, is_needed: bool
) -> str:
    """One of ``ORIGINS``; or "target-group if large", which each species' study area settles."""
    if isinstance(asked, str):
        check_choice("background", asked, KINDS)
        if asked != "random" and not is_many:
            raise refusal(
                f"The background {asked!r} comes from the records of other species.",
                python="Use fit_species, or pass the points of target_group_background.",
                command_line="To use it, you need --species-column.",
            )
        if asked != "target-group" and not has_grid:
            raise ValueError(
                f"The background {asked!r} is drawn from rasters. Use env.sdm.fit, or pass a table."
            )
        return asked
    if (sites.source == Source.SURVEY).any():
        return "survey"
    if not sites.y.all():
        return "given"
    is_large = is_many and count_species(sites) > FEWEST_SPECIES
    if has_grid:
        return "target-group if large" if is_large else "random"
    if is_large:
        return "target-group"
    if not is_needed:
        return "none"
    if is_many:
        raise ValueError(
            f"{count_species(sites)} species are too few for a target group, which would cancel "
            "their habitat. Pass a table of random sites as background=, or insist with "
            "background='target-group'."
        )
    raise ValueError("Pass background= or absences=. Only the envelopes fit to presences alone.")
