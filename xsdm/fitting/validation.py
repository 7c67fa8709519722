"""Cross-validation of a whole recipe: nothing that is fitted sees the fold it is scored on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.messages import CannotFitError
from xsdm.common.seeds import derive
from xsdm.fitting.scores import Rule, Validation
from xsdm.fitting.splits import CV, Folds, make_folds
from xsdm.fitting.training import Options, Recipe, map_fits, train
from xsdm.models.fitted import Fitted
from xsdm.sites.table import Sites

_CHANCE = 0.55


class HeldOut(NamedTuple):
    """What one fold's model says of the sites that it never saw."""

    predicted: Array
    learned: bool
    potential: Array | None = None
    """For a spatial model, the prediction before place is considered."""

    @classmethod
    def of(cls, fitted: Fitted, sites: Sites) -> "HeldOut":
        predicted = fitted.predict(sites.X, sites.places)
        if fitted.place is None:
            return cls(predicted, fitted.learned)
        return cls(predicted, fitted.learned, replace(fitted, place=None).predict(sites.X))


def hold_out(
    recipe: Recipe, sites: Sites, options: Options, folds: Folds, seed: int, fold: int
) -> HeldOut:
    learn, test = folds.splits[fold]
    try:
        fitted = train(recipe, sites[learn], options, derive(seed, "fold", fold))
    except CannotFitError:
        return HeldOut(np.full(len(test), _guess(sites[learn]), np.float32), learned=False)
    return HeldOut.of(fitted, sites[test])


def _guess(sites: Sites) -> float:
    """The prediction of a fold without a model."""
    return sites.mean_rate if sites.family.is_count else 0.5


def cross_validate(
    recipe: Recipe,
    sites: Sites,
    options: Options,
    folds: Folds,
    seed: int,
    rule: Rule | None = "max_tss",
) -> Validation:
    results = map_fits(
        lambda fold: hold_out(recipe, sites, options, folds, seed, fold),
        range(len(folds.splits)),
        "cross-validate",
    )
    return score_folds(sites, folds, results, rule)


def score_folds(
    sites: Sites, folds: Folds, results: list[HeldOut], rule: Rule | None
) -> Validation:
    validation = Validation(folds.description, _table(sites, folds, results), folds.is_pooled)
    validation = validation.scored(sites, rule)
    notes = list(folds.notes)
    if failed := sum(not result.learned for result in results):
        notes.append(f"{failed} of the {len(results)} folds learned nothing, and count as chance.")
    means = validation.fold_scores.mean()
    if sites.family.is_count and means["deviance_explained"] <= 0:
        notes.append("In cross-validation the model is no better than one rate everywhere.")
    if not sites.family.is_count and means["auc"] < _CHANCE:
        notes.append(
            f"With a cross-validated AUC of {means['auc']:.2f}, the model is no better than chance."
        )
    return replace(validation, notes=notes)


def _table(sites: Sites, folds: Folds, results: list[HeldOut]) -> pd.DataFrame:
    tests = [test for _, test in folds.splits]
    rows = np.concatenate(tests)
    columns = {
        "row": rows,
        "fold": np.repeat(np.arange(len(tests)), list(map(len, tests))),
        "predicted": np.concatenate([result.predicted for result in results]),
        "observed": sites.response[rows].astype(int),
    }
    if sites.family.is_count:
        columns["effort"] = sites.effort[rows]
    if any(result.potential is not None for result in results):
        columns["potential"] = np.concatenate(
            [each.predicted if each.potential is None else each.potential for each in results]
        )
    return pd.DataFrame(columns).dropna(ignore_index=True)


def validate_later(
    recipe: Recipe, sites: Sites, options: Options, seed: int, rule: Rule | None
) -> Validation:
    """What ``cv=None`` puts off until a score or the threshold is needed."""
    if not sites.has_contrast:
        note = "Without background there are no scores"
        if rule == "max_tss":
            note += "; the threshold keeps 90% of the training presences"
        return Validation("none", pd.DataFrame(), notes=[f"{note}."])
    return cross_validate(recipe, sites, options, make_folds("spatial", sites, seed), seed, rule)


def inner_validation(
    recipe: Recipe, sites: Sites, options: Options, cv: CV, seed: int
) -> Validation:
    """For choices made within a fit, on the training rows alone."""
    tested = sites[sites.is_tested]
    if (tested.y.sum() if sites.family.is_count else tested.rarer_count) < 2:
        raise CannotFitError("Tuning and weighting need two sites of each class.")
    inner = derive(seed, "inner")
    return cross_validate(recipe, sites, options, make_folds(cv, sites, inner), inner)
