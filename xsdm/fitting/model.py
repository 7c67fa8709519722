"""``Model``: a fitted species distribution model, with its scores and its history."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.messages import warn
from xsdm.common.nodata import NodataGuard
from xsdm.common.schema import Schema
from xsdm.common.seeds import RandomState, as_seed
from xsdm.fitting.model_archive import write_archive
from xsdm.fitting.model_file import Contents, pack
from xsdm.fitting.scores import METRIC_LABELS, Rule, Validation, check_rule, no_threshold
from xsdm.fitting.stored_refitter import StoredRefitter
from xsdm.fitting.units import TrainedLayer, trained_layers
from xsdm.grid.blockwise import score_columns
from xsdm.grid.grid import Grid
from xsdm.grid.points import Places
from xsdm.io.locations import PathLike, StorageOptions
from xsdm.models.placing import predict_placed
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import Spread, chain
from xsdm.scorers.place import Place
from xsdm.scorers.refits import with_refits
from xsdm.sites.area import StudyArea
from xsdm.sites.table import NONE, Sites

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from xsdm.fitting.ensemble import ModelLike
    from xsdm.fitting.refitter import Refitter
    from xsdm.io.zones import ZoneSource
    from xsdm.prepare.pca import PCA
    from xsdm.report.model_plots import ModelPlots

Later: TypeAlias = Callable[[Rule | None], Validation]
"""A validation that has been put off."""


@dataclass(eq=False, repr=False, kw_only=True)
class Model:
    """What ``fit`` returns.

    Attributes
    ----------
    name
        The algorithm.
    scorer
        The model itself, in the form that the kernels run.
    place
        For a spatial model, what adjusts the scorer's result by where a site lies.
    refits
        After ``bootstrap``, a scorer for each resample.
    refitter
        What ``bootstrap`` trains again.
    training
        The sites: their predictors (``training.table``), response (``training.y``), and all else
        (``training.details``).
    counts
        The sites used, and those left out by reason.
    left_out
        The reason for each record that was left out, by its position in the table. The rows of
        ``survey=`` count on, after the records and any background that was given. Not saved.
    notes
        What the fit adapted or doubted. Each was also a warning.
    study_area
        Where the background came from, and so what the scores speak of.
    threshold_rule
        How ``threshold`` is chosen; None for counts.
    provenance
        Settings, seed and library versions.
    tables
        Details by name, such as "members" of an ensemble and "tuning".
    grid
        The grid that it was fitted on, if any.
    estimators
        The fitted estimators, one per replicate or member. Not saved.
    pca
        The fitted PCA, if any. A saved model holds it within the scorer, and its loadings in
        ``tables``.
    env
        The Dataset it was fitted on, if any, for its plots and report. Not saved.
    """

    name: str
    scorer: Scorer
    training: Sites
    counts: dict[str, int]
    notes: list[str]
    study_area: StudyArea
    threshold_rule: Rule | None
    provenance: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    grid: Grid | None
    _validation: Validation | Later
    place: Place | None = None
    refits: tuple[Scorer, ...] = ()
    refitter: Refitter | StoredRefitter | None = None
    left_out: pd.Series = field(default_factory=pd.Series)
    estimators: list[BaseEstimator] = field(default_factory=list)
    pca: PCA | None = None
    env: xr.Dataset | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"env": None}

    @property
    def schema(self) -> Schema:
        """The predictors' names, and which of them are classes."""
        return self.training.schema

    @property
    def predictors(self) -> list[Hashable]:
        """The names that a table or Dataset must have."""
        return list(self.schema.names)

    @property
    def is_validated(self) -> bool:
        """False after ``cv=None``, until a score or the threshold is first needed."""
        return isinstance(self._validation, Validation)

    @property
    def has_threshold(self) -> bool:
        """Whether ``threshold`` is known without further fits. Counts have none."""
        if self.threshold_rule is None:
            return False
        return self.is_validated or not isinstance(self.threshold_rule, str)

    @property
    def validation(self) -> Validation:
        """All that cross-validation found."""
        rule = self.threshold_rule
        if not isinstance(self._validation, Validation):
            self._validation = self._validation(rule)
            self.notes += self._validation.notes
            for note in self._validation.notes:
                warn(note)
        if rule is None or self._validation.rule == rule:
            return self._validation
        if len(self._validation.held_out):
            self._validation = self._validation.cut_at(rule, self.training.weight)
        else:
            fitted = score_columns(self.scorer, list(self.training.complete.X.T), np.float32)
            self._validation = self._validation.cut_without_zeros(rule, fitted)
        return self._validation

    @property
    def threshold(self) -> float:
        """The suitability from which a cell is habitat. Scores, maps and the report all use it."""
        rule = self.threshold_rule
        if rule is None:
            raise no_threshold()
        return self.validation.threshold if isinstance(rule, str) else rule

    def with_threshold(self, rule: Rule) -> Model:
        """Cut the same model at another threshold, without fitting it again.

        Parameters
        ----------
        rule
            A rule of ``xsdm.evaluation.find_threshold``, such as "p10", which is applied to the
            out-of-fold predictions; or a number.

        Returns
        -------
        Model
            A copy whose threshold, scores, maps and report follow the rule.
        """
        if self.threshold_rule is None:
            raise no_threshold()
        return replace(self, threshold_rule=check_rule(rule), notes=list(self.notes))

    def bootstrap(
        self, n: int = 100, *, model: ModelLike | None = None, random_state: RandomState = None
    ) -> Model:
        """Fit the model again to resampled blocks of sites, for ``ds.sdm.interval``.

        Parameters
        ----------
        n
            The number of refits. Each costs as much as one fit without validation.
        model
            What ``fit`` was given; only for a loaded model whose file does not hold that.
        random_state
            Seeds the resamples; by default as the model was seeded.

        Returns
        -------
        Model
            A copy that predicts as before, and carries its ``refits``. They are saved with it.
        """
        from xsdm.fitting.refitter import Refitter

        seed = self.provenance["seed"] if random_state is None else as_seed(random_state)
        refitter = self.refitter or Refitter.unknown(
            self.training, self.name, self.provenance, self.tables
        )
        return replace(self, refits=refitter.refit(seed, n, model), notes=list(self.notes))

    @cached_property
    def potential(self) -> Model:
        """A spatial model's environmental part, with its own scores.

        It maps scenarios and other regions. For any other model, this is the model itself.
        """
        if self.place is None:
            return self
        validation = self.validation.without_place(self.training)
        return replace(self, place=None, _validation=validation, notes=list(self.notes))

    @property
    def fold_scores(self) -> pd.DataFrame:
        """The metrics of ``evaluate`` for each fold, at the threshold that a column states.

        ``tss_nested`` is the TSS at a threshold chosen without the fold, and so free of optimism.
        For counts they are the metrics of ``evaluate_counts``.
        """
        return self.validation.fold_scores

    @property
    def scores(self) -> pd.Series:
        """The means of ``fold_scores``."""
        folds = self.fold_scores
        means = folds.mean().rename(self.name)
        if "threshold" in folds and (folds["threshold"] == self.threshold).all():
            means["threshold"] = self.threshold  # Not a neighbour, by rounding.
        return means

    @property
    def held_out(self) -> pd.DataFrame:
        """Out-of-fold predictions: the training ``row``, ``fold``, ``predicted``, ``observed``."""
        return self.validation.held_out

    @cached_property
    def witnesses(self) -> Places | None:
        """The training sites' places. A loaded model knows only those of cells drawn at random."""
        if self.training.places is not None or self.grid is None:
            return self.training.places
        rows, columns = np.divmod(self.training.cell, self.grid.x.size)
        x = np.where(self.training.cell == NONE, np.nan, self.grid.x.centres(columns))
        return Places(x, self.grid.y.centres(rows), self.grid.crs)

    @cached_property
    def trained_layers(self) -> dict[Hashable, TrainedLayer]:
        """What prediction compares each numeric predictor with."""
        columns = zip(self.schema.names, self.training.X.T, strict=True)
        numeric = {name: column for name, column in columns if name not in self.schema.categorical}
        about = self.provenance
        return trained_layers(numeric, about.get("units", {}), about.get("varying", ()))

    @cached_property
    def nodata_guard(self) -> NodataGuard:
        """What refuses undeclared no-data codes, ahead of the scorer."""
        X = self.training.X
        bounds = np.array([np.nanmin(X, axis=0), np.nanmax(X, axis=0)])
        return NodataGuard(tuple(map(str, self.schema.names)), bounds)

    def predict(self, table: pd.DataFrame, *, check_units: bool = True) -> Array:
        """Predict for the rows of a table.

        Parameters
        ----------
        table
            A column for each predictor, matched by name; for a spatial model, coordinates too.
        check_units
            False accepts a column that seems to be in other units than in training.

        Returns
        -------
        ndarray
            Suitability from 0 to 1, or the count per unit of effort, as float32; NaN where a
            predictor is missing.
        """
        return self._score(table, check_units, spread=False)

    def uncertainty(self, table: pd.DataFrame, *, check_units: bool = True) -> Array:
        """Give the standard deviation of each row's suitability; see ``ds.sdm.uncertainty``.

        Parameters
        ----------
        table, check_units
            As for ``predict``.

        Returns
        -------
        ndarray
            float32; NaN where a predictor is missing.
        """
        return self._score(table, check_units, spread=True)

    def _score(self, table: pd.DataFrame, check_units: bool, *, spread: bool) -> Array:
        columns = self.schema.columns(table)
        scorer = with_refits(self.scorer, self.refits) if spread else self.scorer
        if self.place is None:
            scorer = chain(self.nodata_guard, Spread(scorer) if spread else scorer)
            scores = score_columns(scorer, columns, np.float32)
        else:
            scorer = chain(self.nodata_guard, scorer)
            scores = predict_placed(scorer, self.place, columns, Places.find(table), spread=spread)
        for name, column in zip(self.schema.names, columns, strict=True):
            if check_units and name in self.trained_layers:
                self.trained_layers[name].compare_range(column, is_whole=True)
        return scores

    def save(
        self, path: PathLike, *, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> None:
        """Write one file of arrays and JSON for ``xsdm.load``.

        It is as confidential as the records: with the rasters, it shows where they lie.

        Parameters
        ----------
        path
            A local path or a URL, by convention ending in ``.xsdm``.
        overwrite
            Replace an existing file.
        storage_options
            For fsspec, such as the keys of an S3 bucket.
        """
        arrays: dict[str, Array] = {}
        document = pack(self._contents(), arrays)
        write_archive(document, arrays, path, overwrite=overwrite, storage_options=storage_options)

    def _contents(self) -> Contents:
        validation = self.validation  # First, since it may add notes.
        return Contents(
            name=self.name,
            scorer=self.scorer,
            place=self.place,
            refits=self.refits,
            refitter=self.refitter,
            training=self.training,
            counts=self.counts,
            notes=self.notes,
            study_area=self.study_area,
            provenance=self.provenance,
            tables=self.tables,
            grid=self.grid,
            validation=validation,
        )

    @property
    def plot(self) -> ModelPlots:
        """Plots of this model, such as ``model.plot.response()``."""
        from xsdm.report.model_plots import ModelPlots

        return ModelPlots(self)

    def report(
        self,
        path: PathLike,
        *,
        env: xr.Dataset | None = None,
        future: xr.Dataset | None = None,
        dropped: pd.DataFrame | None = None,
        title: str | None = None,
        records: bool = True,
        zones: ZoneSource | None = None,
        by: Hashable | None = None,
        dispersal: str | float = "unlimited",
        borders: ZoneSource | None = None,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        """Write the scores, maps, curves, cautions and ODMAP methods as one self-contained page.

        Parameters
        ----------
        path
            A local path or a URL for the HTML file.
        env
            The Dataset to map; by default the one the model was fitted on, if any.
        future
            Scenarios, to map range change.
        dropped
            Records with a ``reason`` column, as ``clean`` gives them.
        title
            The heading; by default the species' name, if the records had one.
        records
            False leaves the sites, and the edge of the study area, off the maps: for a species
            whose locations are confidential. A spatial model is then reported as ``potential``.
        zones
            Reserves or other polygons, or their file, for the share of habitat that lies in them.
        by
            The column that names each zone, for a table with a row for each.
        dispersal
            For range change: "unlimited", "none", or the km that the species can move.
        borders
            Lines or polygons to draw on the maps, or their file.
        overwrite
            Replace an existing file.
        storage_options
            For fsspec, such as the keys of an S3 bucket.
        """
        from xsdm.report.page import write_report

        write_report(
            self,
            path,
            env=env,
            future=future,
            dropped=dropped,
            title=title,
            records=records,
            zones=zones,
            by=by,
            dispersal=dispersal,
            borders=borders,
            overwrite=overwrite,
            storage_options=storage_options,
        )

    def summary(self) -> dict[str, str]:
        """Describe the model, as its text and notebook displays do.

        Returns
        -------
        dict
            The text of each line, by its label.
        """
        lines = {
            "Predictors": ", ".join(map(str, self.predictors)),
            "Sites": ", ".join(f"{count:,} {what}" for what, count in self.counts.items() if count),
            "Study area": str(self.study_area),
            "Validation": "runs when a score or the threshold is first needed",
        }
        if self.place is not None:
            lines["Maps"] = "the occupied range; model.potential maps all suitable habitat"
        if self.is_validated:
            lines["Validation"] = self.validation.description
            for metric in self.training.family.metrics if len(self.fold_scores) else ():
                values = self.fold_scores[metric]
                error = f" ± {values.sem():.3f}" if values.count() > 1 else ""
                lines[METRIC_LABELS[metric]] = f"{values.mean():.3f}{error}"
        if self.is_validated and self.has_threshold:
            lines["Threshold"] = f"{self.threshold:.3f}, {self.validation.threshold_description}"
        return lines | {f"Note {k}": note for k, note in enumerate(self.notes, 1)}

    def __repr__(self) -> str:
        summary = self.summary()
        width = max(12, *map(len, summary))
        lines = (f"  {label:<{width}} {text}" for label, text in summary.items())
        return "\n".join([f"<xsdm.Model {self.name}>", *lines])

    def _repr_html_(self) -> str:
        left = ' style="text-align: left"'
        rows = "".join(
            f"<tr><th{left}>{key}</th><td{left}>{escape(text)}</td></tr>"
            for key, text in self.summary().items()
        )
        return f"<table><caption{left}>xsdm.Model {escape(self.name)}</caption>{rows}</table>"
