"""The options of fitting that decide which sites there are."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence, Sized
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.common.messages import check_choice, listing, refusal
from xsdm.common.schema import as_names
from xsdm.grid.points import Points
from xsdm.prepare.matching import Match, check_match

_SEVERAL = list | tuple | pd.Index | np.ndarray


@dataclass(frozen=True, kw_only=True)
class SiteOptions:
    """
    Parameters
    ----------
    response
        The column that says which rows are presences; its zeros are surveyed absences. False says
        that every row is a presence. By default rows with a standard mark of absence are left out,
        and any other column that could be a response is refused. With ``survey`` it is the
        survey's column. For many species it may be a list, of a column for each.
    family
        "poisson" says that the response is a count. The model then gives the count to expect per
        unit of effort, and has no threshold. By default it is presence, and "binomial" insists
        that the zeros are surveyed absences.
    effort
        For counts, or for a ``survey``: the column of the time or area searched at each site.
    survey
        Sites that were searched, besides the records. One model learns from both, and gives the
        probability of presence at a survey site. Its scores come from held-out survey sites.
    bias
        Numeric layers or columns that explain where the records were made, such as the distance
        to a road. The model learns with them, and then holds them constant: maps do not need them.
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
    match
        For each extra dimension of the layers, the column that picks its step, as in
        ``{"time": "eventDate", "depth": "depth_m"}``. The usual columns of dates are found unasked.
        Background is then drawn from the records' steps, in proportion to the records. In a table
        that holds the predictors, these columns are not taken for predictors.
    thin
        Keep one presence per cell and step. A table has no cells, and keeps all.
    """

    response: Hashable | Sequence[Hashable] | Literal[False] | None = None
    family: Literal["binomial", "poisson"] | None = None
    effort: Hashable | None = None
    survey: Points | None = None
    bias: Iterable[Hashable] = ()
    background: Points | str | None = None
    absences: Points | None = None
    mask: xr.DataArray | Literal["all"] | None = None
    weights: Hashable | None = None
    groups: Hashable | None = None
    predictors: Iterable[Hashable] | None = None
    categorical: Iterable[Hashable] = ()
    match: Match = None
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
        for option in "response", "weights", "groups", "effort":
            value = getattr(self, option)
            is_list = option == "response" and self.is_wide
            if value is True or not (is_list or isinstance(value, Hashable)):
                raise TypeError(f"{option} must name a column, but is {type(value).__name__}.")
        check_match(self.match)
        self._check_survey()

    def _check_survey(self) -> None:
        if self.family is not None:
            check_choice("family", self.family, ("binomial", "poisson"))
        columns = self.response_columns
        if self.is_wide and (not columns or len(set(columns)) < len(columns)):
            raise ValueError(f"response must list each column once, got [{listing(columns)}].")
        if (self.is_count or self.survey is not None) and not self.has_response:
            raise refusal(
                "Counts, and a survey, need the name of the column that says what was found.",
                python="Pass it as response=.",
                command_line="Give it with --response.",
            )
        if self.survey is not None and (self.is_count or self.absences is not None):
            raise refusal(
                "A survey that joins records must be of presence and absence, in one table.",
                python="Leave out absences= and family=, and turn counts into `count > 0`.",
                command_line="Leave out --family.",
            )
        has_zeros = self.background is not None or self.absences is not None
        if (self.is_count or self.is_wide) and self.survey is None and has_zeros:
            raise refusal(
                "The response supplies the zeros, and more were given.",
                python="Leave out background= and absences=.",
                command_line="Leave out --background.",
            )
        if self.effort is not None and not self.is_count and self.survey is None:
            raise refusal(
                "Effort belongs to counts, or to a survey that joins records.",
                python="For counts pass family='poisson'. For presence, make it a predictor.",
                command_line="For counts, add --family poisson.",
            )
        if both := [name for name in self.bias_names if name in as_names(self.predictors)]:
            raise ValueError(f"{listing(both)} cannot be both a predictor and a layer of bias.")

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

    @property
    def is_wide(self) -> bool:
        """Whether the response is a column for each species."""
        return isinstance(self.response, _SEVERAL)

    @property
    def is_count(self) -> bool:
        return self.family == "poisson"

    @property
    def response_columns(self) -> tuple[Hashable, ...]:
        if isinstance(self.response, _SEVERAL):
            return tuple(pd.Index(self.response, tupleize_cols=False))
        return (self.response,) if self.has_response else ()

    @property
    def bias_names(self) -> tuple[Hashable, ...]:
        return as_names(self.bias)


@dataclass(frozen=True, kw_only=True)
class SpeciesOptions:
    """
    Parameters
    ----------
    by
        The column that names the species. A survey with a column for each needs none.
    group
        A column within whose values target groups are formed, such as birds and plants. The
        default ensemble's forest also uses the other groups' sites, as a sample of the region.
    species
        Fit only these; the others still serve as background, or lend strength.
    bandwidth_km
        The smoothing of ``background="effort"``.
    """

    by: Hashable | None = None
    group: Hashable | None = None
    species: Iterable[Hashable] | None = None
    bandwidth_km: float = 25
