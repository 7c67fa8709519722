"""``Model``: a fitted species distribution model, with its scores and its history."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from xsdm.common.messages import warn
from xsdm.common.nodata import NodataGuard
from xsdm.common.schema import Schema
from xsdm.fitting.data import TrainingData
from xsdm.fitting.units import TrainedLayer, trained_layers
from xsdm.grid.blockwise import score_columns
from xsdm.io.locations import PathLike, StorageOptions
from xsdm.scorers.base import Array, Scorer
from xsdm.scorers.compose import Spread, chain

if TYPE_CHECKING:
    from xsdm.report.model_plots import ModelPlots

HEADLINE_SCORES = ("auc", "tss", "cbi", "sensitivity", "specificity")


@dataclass(frozen=True)
class Validation:
    """What cross-validation found."""

    description: str
    threshold: float
    fold_scores: pd.DataFrame
    held_out: pd.DataFrame
    notes: list[str]


@dataclass(eq=False, repr=False)
class Model:
    """What ``fit`` returns.

    Attributes
    ----------
    name
        The algorithm.
    counts
        The sites used, and those left out by reason.
    notes
        What the fit adapted or doubted. Each was also a warning.
    provenance
        Settings, seed and library versions.
    training
        The sites' predictors (``training.table``) and response (``training.y``).
    estimators
        The fitted estimators, one per replicate or member. Not saved.
    pca
        The fitted PCA, if any. A saved model holds it within the scorer, and its loadings in
        ``tables``.
    env
        The Dataset it was fitted on, if any, for its plots and report. Not saved.
    tables
        Details by name, such as "members" of an ensemble and "tuning".
    """

    name: str
    scorer: Scorer
    training: TrainingData
    counts: dict[str, int]
    notes: list[str]
    provenance: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    _validation: Validation | Callable[[], Validation]
    estimators: list[Any] = field(default_factory=list)
    pca: Any = None
    env: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"env": None}

    @property
    def schema(self) -> Schema:
        return self.training.schema

    @property
    def predictors(self) -> list[Any]:
        """The names that a table or Dataset must have."""
        return list(self.schema.names)

    @property
    def is_validated(self) -> bool:
        """False after ``cv=None``, until a score or the threshold is first needed."""
        return isinstance(self._validation, Validation)

    @property
    def validation(self) -> Validation:
        if not isinstance(self._validation, Validation):
            self._validation = self._validation()
            self.notes += self._validation.notes
            for note in self._validation.notes:
                warn(note)
        return self._validation

    @property
    def threshold(self) -> float:
        """The suitability that maximises TSS on the out-of-fold predictions."""
        return self.validation.threshold

    @property
    def fold_scores(self) -> pd.DataFrame:
        """The metrics of ``evaluate`` for each fold, cut at the threshold of the other folds."""
        return self.validation.fold_scores

    @property
    def scores(self) -> pd.Series:
        """The means of ``fold_scores``."""
        return self.fold_scores.mean().rename(self.name)

    @property
    def held_out(self) -> pd.DataFrame:
        """Out-of-fold predictions: the training ``row``, ``fold``, ``predicted``, ``observed``."""
        return self.validation.held_out

    @cached_property
    def trained_layers(self) -> dict[Hashable, TrainedLayer]:
        """What prediction compares each numeric predictor with."""
        columns = zip(self.schema.names, self.training.X.T, strict=True)
        numeric = {name: column for name, column in columns if name not in self.schema.categorical}
        return trained_layers(numeric, self.provenance.get("units", {}))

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
            A column for each predictor, matched by name.
        check_units
            False accepts a column that seems to be in other units than in training.

        Returns
        -------
        ndarray
            Suitability from 0 to 1, as float32; NaN where a predictor is missing.
        """
        return self._score(self.scorer, table, check_units)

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
        return self._score(Spread(self.scorer), table, check_units)

    def _score(self, scorer: Scorer, table: pd.DataFrame, check_units: bool) -> Array:
        columns = self.schema.columns(table)
        scores = score_columns(chain(self.nodata_guard, scorer), columns, np.float32)
        for name, column in zip(self.schema.names, columns, strict=True):
            if check_units and name in self.trained_layers:
                self.trained_layers[name].compare_range(column, is_whole=True)
        return scores

    def save(
        self, path: PathLike, *, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> None:
        """Write one file of arrays and JSON for ``xsdm.load``. It holds no site's coordinates."""
        from xsdm.fitting.model_file import save

        save(self, path, overwrite=overwrite, storage_options=storage_options)

    @property
    def plot(self) -> "ModelPlots":
        """Plots of this model, such as ``model.plot.response()``."""
        from xsdm.report.model_plots import ModelPlots

        return ModelPlots(self)

    def report(self, path: PathLike, **options: Any) -> None:
        """Write a self-contained HTML report; see ``xsdm.report.page.write_report``."""
        from xsdm.report.page import write_report

        write_report(self, path, **options)

    def summary(self) -> dict[str, str]:
        """The lines of the text and notebook displays."""
        lines = {
            "Predictors": ", ".join(map(str, self.predictors)),
            "Sites": ", ".join(f"{count:,} {what}" for what, count in self.counts.items() if count),
        }
        if not self.is_validated:
            lines["Validation"] = "runs when a score or the threshold is first needed"
        else:
            lines["Validation"] = self.validation.description
            for metric in HEADLINE_SCORES if len(self.fold_scores) else ():
                values, label = (
                    self.fold_scores[metric],
                    metric.capitalize() if metric[3:] else metric.upper(),
                )
                lines[label] = f"{values.mean():.3f}" + (
                    f" ± {values.sem():.3f}" if values.count() > 1 else ""
                )
            lines["Threshold"] = f"{self.threshold:.3f}"
        return lines | {f"Note {k}": note for k, note in enumerate(self.notes, 1)}

    def __repr__(self) -> str:
        lines = (f"  {label:<12} {text}" for label, text in self.summary().items())
        return "\n".join([f"<xsdm.Model {self.name}>", *lines])

    def _repr_html_(self) -> str:
        from html import escape

        left = ' style="text-align: left"'
        rows = (
            f"<tr><th{left}>{key}</th><td{left}>{escape(text)}</td></tr>"
            for key, text in self.summary().items()
        )
        return (
            f"<table><caption{left}>xsdm.Model {escape(self.name)}</caption>{''.join(rows)}</table>"
        )


@dataclass(eq=False, repr=False)
class SpeciesModels(Mapping[Any, Model]):
    """What ``fit_species`` returns: a mapping from each species to its ``Model``.

    Attributes
    ----------
    failures
        For each species without a model, the reason.
    """

    models: dict[Any, Model]
    failures: dict[Any, str]

    def __getitem__(self, species: Any) -> Model:
        if species in self.failures:
            raise KeyError(f"{species!r} has no model. {self.failures[species]}")
        return self.models[species]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.models)

    def __len__(self) -> int:
        return len(self.models)

    @property
    def scores(self) -> pd.DataFrame:
        """A row per species."""
        return pd.DataFrame({name: model.scores for name, model in self.items()}).T.rename_axis(
            "species"
        )

    def __repr__(self) -> str:
        failed = "".join(f"\n  {name}: {reason}" for name, reason in self.failures.items())
        return f"<xsdm.SpeciesModels: {len(self)} fitted, {len(self.failures)} failed>{failed}"
