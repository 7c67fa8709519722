"""The arguments of the four ``fit`` calls. Each is declared and described once."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from xsdm.common.messages import check_choice
from xsdm.common.seeds import RandomState
from xsdm.fitting.ensemble import ModelLike
from xsdm.fitting.scores import Rule, check_rule
from xsdm.fitting.splits import CV
from xsdm.grid.points import Points
from xsdm.prepare.pca import PCA
from xsdm.sites.options import SiteOptions, SpeciesOptions


@dataclass(frozen=True, kw_only=True)
class LearningOptions:
    """
    Parameters
    ----------
    balance
        "auto" gives the background the same total weight as the presences. False does not.
    subsample
        Let costly algorithms average fits to several draws from a large background.
    pca
        True, or a fitted ``PCA``, to learn from principal components. True fits them to the layers
        within ``mask``; or for a table to the training rows, and again within each fold.
    spatial
        Also learn from where the sites lie: the map is then of the occupied range, and not of all
        potential habitat. Tables need coordinates. Scenarios and other regions need
        ``model.potential``.
    cv
        "spatial", a number of random folds, any splitter, or None to put validation off until a
        score or the threshold is needed. Spatial folds of a table need its coordinates.
    threshold
        Where suitability becomes habitat: a rule of ``xsdm.evaluation.find_threshold``, applied to
        the out-of-fold predictions; or a number.
    """

    balance: bool | Literal["auto"] = "auto"
    subsample: bool = True
    pca: bool | PCA = False
    spatial: bool = False
    cv: CV | None = "spatial"
    threshold: Rule = "max_tss"
    random_state: RandomState = None

    def check(self) -> None:
        check_choice("value of balance", self.balance, ("auto", True, False))
        check_choice("value of spatial", self.spatial, (True, False))
        check_rule(self.threshold)
        if not isinstance(self.pca, bool | PCA):
            raise TypeError(
                f"pca must be True, False or the result of ds.sdm.pca(), got {self.pca!r}."
            )


@dataclass(frozen=True)
class OneSpecies(SiteOptions, LearningOptions):
    """
    Parameters
    ----------
    presences
        Where the species was seen; with ``response``, every site that was searched. For rasters,
        a GeoDataFrame in any CRS or a table with lon/lat or x/y columns.
    model
        A name such as "maxent" or "brt", any scikit-learn classifier (for counts, a regressor), a
        list of those, an ``Ensemble`` or a ``Tuned`` model.
    one_species
        True says that all the names in the records' species column are of one species. Otherwise
        several species are refused.
    """

    presences: Points
    model: ModelLike = "ensemble"
    one_species: bool = field(default=False, kw_only=True)

    def check(self) -> None:
        super().check()
        if self.is_wide:
            raise TypeError("response lists several columns. Model each with fit_species.")


@dataclass(frozen=True)
class ManySpecies(SpeciesOptions, SiteOptions, LearningOptions):
    """
    Parameters
    ----------
    records
        A row for each record of any species; with ``response``, for each site and species, or for
        each site if that is a list. For rasters, a GeoDataFrame in any CRS or a table with lon/lat
        or x/y columns.
    model
        A name such as "maxent" or "brt", any scikit-learn classifier, a list of those, an
        ``Ensemble`` or a ``Tuned`` model. By default the species of a survey of presence are fitted
        together, and borrow strength from each other.
    """

    records: Points
    model: ModelLike = "ensemble"

    def check(self) -> None:
        super().check()
        has_columns = self.is_wide and self.survey is None
        if self.by is None and not has_columns:
            raise TypeError(
                "Pass the column that names the species as by=; or for a survey with a column per "
                "species, a list of those as response=."
            )
        if self.by is not None and has_columns:
            raise TypeError("With a column per species in response=, leave out by=.")
