"""Cross-validation of a whole recipe: nothing that is fitted sees the fold it is scored on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from xsdm.common.messages import check_choice
from xsdm.common.parallel import map_threads
from xsdm.common.seeds import derive
from xsdm.evaluation.folds import BufferedLeaveOneOut, SpatialBlocks, Split, Splitter
from xsdm.evaluation.metrics import evaluate
from xsdm.evaluation.thresholds import find_threshold
from xsdm.fitting.data import TrainingData
from xsdm.fitting.model import Validation
from xsdm.fitting.training import Options, Recipe, train
from xsdm.models.base import CannotFitError
from xsdm.scorers.base import Array

_FOLDS = 5
_CHANCE = 0.55


@dataclass(frozen=True)
class Folds:
    splits: list[Split]
    description: str
    notes: list[str]
    pooled: bool = False


def make_folds(cv: Any, data: TrainingData, seed: int) -> Folds:
    """``cv`` is "spatial", a number of random folds, or a splitter."""
    seed, notes = derive(seed, "folds"), []
    if isinstance(cv, str):
        check_choice("cv", cv, ["spatial"])
        if (folds := _spatial_folds(data, seed)) is not None:
            return folds
        cv = _FOLDS
        notes.append(
            "The sites lack distinct coordinates, so the folds are random and the "
            "scores optimistic."
        )
    if isinstance(cv, int | np.integer):
        count = int(min(cv, data.y.sum(), (~data.y).sum()))
        if count < 2:
            raise ValueError("Cross-validation needs two folds, and two sites of each class.")
        if count < cv:
            notes.append(f"There are too few sites for {cv} folds, so there are {count}.")
        splits = StratifiedKFold(count, shuffle=True, random_state=seed).split(data.X, data.y)
        return Folds(list(splits), f"{count} random folds", notes)
    if not hasattr(cv, "split"):
        raise TypeError(f"cv must be 'spatial', a number, a splitter or None, got {cv!r}.")
    own = isinstance(cv, Splitter)
    splits = list(
        cv.split(_numeric(data), data.y, data.places) if own else cv.split(data.X, data.y)
    )
    lopsided = any(np.ptp(data.y[test].astype(int)) == 0 for _, test in splits)
    return Folds(splits, repr(cv), notes, pooled=lopsided or isinstance(cv, BufferedLeaveOneOut))


def _numeric(data: TrainingData) -> Array:
    return data.X[:, ~data.schema.is_categorical]


def _spatial_folds(data: TrainingData, seed: int) -> Folds | None:
    if data.places is None or not np.isfinite(data.places.x + data.places.y).all():
        return None
    spots = data.places.x + 1j * data.places.y
    most = min(_FOLDS, len(set(spots[data.y])), len(set(spots[~data.y])))
    for count in range(most, 1, -1):
        labels, size = SpatialBlocks(n_splits=count, random_state=seed).layout(
            _numeric(data), data.y, data.places
        )
        if all(len(set(labels[rows])) == count for rows in (data.y, ~data.y)):
            splits = [
                (np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in range(count)
            ]
            side = f"{float(f'{size:.3g}'):,g} {'km' if data.places.crs else 'map units'}"
            notes = [f"There are too few sites for {_FOLDS} folds, so there are {count}."]
            return Folds(
                splits, f"{count} spatial folds of blocks {side} wide", notes * (count < _FOLDS)
            )
    return None


def cross_validate(
    recipe: Recipe, data: TrainingData, options: Options, folds: Folds, seed: int
) -> Validation:
    def hold_out(fold: int) -> tuple[Array, bool]:
        learn, test = folds.splits[fold]
        try:
            trained = train(recipe, data[learn], options, derive(seed, "fold", fold))
        except CannotFitError:
            return np.full(len(test), 0.5, np.float32), False
        return trained.predict(data.X[test]), trained.learned

    results = map_threads(hold_out, range(len(folds.splits)), "cross-validate")
    held_out = pd.DataFrame(
        {
            "row": np.concatenate([test for _, test in folds.splits]),
            "fold": np.repeat(np.arange(len(results)), [len(test) for _, test in folds.splits]),
            "predicted": np.concatenate([predicted for predicted, _ in results]),
        }
    ).dropna()
    held_out["observed"] = data.y[held_out["row"]].astype(int)
    scores = _fold_scores(held_out, folds.pooled)
    notes = list(folds.notes)
    if failed := sum(not learned for _, learned in results):
        notes.append(f"{failed} of the {len(results)} folds learned nothing, and count as chance.")
    if scores["auc"].mean() < _CHANCE:
        notes.append(
            f"With a cross-validated AUC of {scores['auc'].mean():.2f}, the model is no better "
            "than chance."
        )
    return Validation(
        folds.description, _threshold(held_out), scores, held_out.reset_index(drop=True), notes
    )


def _threshold(rows: pd.DataFrame) -> float:
    return find_threshold(rows["observed"], rows["predicted"])


def _fold_scores(held_out: pd.DataFrame, pooled: bool) -> pd.DataFrame:
    """Each fold is cut at the threshold that the other folds give."""
    folds = [rows for _, rows in held_out.groupby("fold")]
    if pooled or any(rows["observed"].nunique() < 2 for rows in folds):
        folds = [held_out]
    scores = [
        evaluate(
            rows["observed"],
            rows["predicted"],
            threshold=_threshold(held_out.drop(rows.index) if folds[1:] else rows),
        )
        for rows in folds
    ]
    return pd.DataFrame(scores).rename_axis("fold")


def validate_later(recipe: Recipe, data: TrainingData, options: Options, seed: int) -> Validation:
    """What ``cv=None`` puts off until a score or the threshold is needed."""
    if data.y.all():
        fitted = train(recipe, data, options, seed).predict(data.X)
        note = (
            "Without background there are no scores; the threshold keeps 90% of the "
            "training presences."
        )
        threshold = float(np.float32(np.quantile(fitted, 0.1)))
        return Validation("none", threshold, pd.DataFrame(), pd.DataFrame(), [note])
    return cross_validate(recipe, data, options, make_folds("spatial", data, seed), seed)


def inner_validation(
    recipe: Recipe, data: TrainingData, options: Options, cv: Any, seed: int
) -> Validation:
    """For choices made within a fit, on the training rows alone."""
    if min(data.y.sum(), (~data.y).sum()) < 2:
        raise CannotFitError("Tuning and weighting need two sites of each class.")
    inner = derive(seed, "inner")
    return cross_validate(
        recipe, data, replace(options, pca=False), make_folds(cv, data, inner), inner
    )
