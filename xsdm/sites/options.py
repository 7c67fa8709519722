"""The options of fitting that decide which sites there are."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sized
from dataclasses import dataclass
from typing import Literal

import xarray as xr

from xsdm.grid.points import Points


@dataclass(frozen=True, kw_only=True)
class SiteOptions:
    """
    Parameters
    ----------
    response
        The column that says which rows are presences; its zeros are surveyed absences. False says
        that every row is a presence. By default rows with a standard mark of absence are left out,
        and any other column that could be a response is refused.
    background
        What to contrast the presences with. "random": 10,000 cells of the study area. Or points,
        or for a table rows of predictors; several values in their column ``replicate`` give one
        fit each, averaged. For many species also "target-group": the sites where other species,
        but not this one, were recorded; and "effort": cells in proportion to the density of all
        records. By default a target group if it is large enough, and otherwise "random".
    absences
        True absences, in place of background. A survey is never thinned or balanced, so that
        predictions are probabilities.
    mask
        The study area, as a boolean layer: sites outside it are left out. By default it is a
        buffer that follows the spread of the records, or the whole grid if they span it. "all" is
        the whole grid.
    weights
        The column of each site's weight. Background without that column has equal weights.
    groups
        The column whose values stay together in a fold, or go to a splitter as ``groups``. A
        background site without one takes that of the nearest site.
    predictors
        The layers or columns to use. By default all the layers; or the columns that the tables
        share, other than the coordinates.
    categorical
        Numeric predictors that hold classes. Text, and layers opened as categorical, need no
        mention.
    thin
        Keep one presence per cell. A table has no cells, and keeps all.
    """

    response: Hashable | Literal[False] | None = None
    background: Points | str | None = None
    absences: Points | None = None
    mask: xr.DataArray | Literal["all"] | None = None
    weights: Hashable | None = None
    groups: Hashable | None = None
    predictors: Iterable[Hashable] | None = None
    categorical: Iterable[Hashable] = ()
    thin: bool = True

    def __post_init__(self) -> None:
        if self.background is not None and self.absences is not None:
            raise ValueError("Pass background or absences, not both.")
        if self.zeros is not None and not isinstance(self.zeros, Sized):
            raise TypeError(
                f"background and absences are sites, not {self.zeros!r}. For a number of random "
                "cells, pass background=env.sdm.sample_background(n)."
            )
        if self.zeros is not None and not len(self.zeros):
            raise ValueError("The background or absences are empty.")
        is_all = isinstance(self.mask, str) and self.mask == "all"
        if not (is_all or self.mask is None or isinstance(self.mask, xr.DataArray)):
            raise TypeError(
                "mask must be 'all', or a DataArray on the predictors' grid as from "
                f"background_mask; got {type(self.mask).__name__}."
            )
        for option in "response", "weights", "groups":
            value = getattr(self, option)
            if value is True or not isinstance(value, Hashable):
                raise TypeError(f"{option} must name a column, but is {type(value).__name__}.")

    @property
    def zeros(self) -> Points | None:
        """The background or absences, if they were given as sites."""
        if isinstance(self.background, str) or self.background is None:
            return self.absences
        return self.background

    @property
    def mask_layer(self) -> xr.DataArray | None:
        return self.mask if isinstance(self.mask, xr.DataArray) else None

    @property
    def has_response(self) -> bool:
        return self.response is not None and self.response is not False


@dataclass(frozen=True, kw_only=True)
class SpeciesOptions:
    """
    Parameters
    ----------
    by
        The column that names the species.
    group
        A column within whose values target groups are formed, such as birds and plants. The
        default ensemble's forest also uses the other groups' sites, as a sample of the region.
    species
        Fit only these; the others still serve as background.
    bandwidth_km
        The smoothing of ``background="effort"``.
    """

    by: Hashable
    group: Hashable | None = None
    species: Iterable[Hashable] | None = None
    bandwidth_km: float = 25
