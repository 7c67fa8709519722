"""Cross-validation of a whole recipe: nothing that is fitted sees the fold it is scored on."""

from dataclasses import replace

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.messages import CannotFitError
from xsdm.common.seeds import derive
from xsdm.fitting.scores import Rule, Validation
from xsdm.fitting.splits import CV, Folds, make_folds
from xsdm.fitting.training import Options, Recipe, map_fits, train
from xsdm.sites.table import Sites

_CHANCE = 0.55
HeldOut = tuple[Array, bool]
"""A fold's predictions, and whether its model learned anything."""


def hold_out(
    recipe: Recipe, sites: Sites, options: Options, folds: Folds, seed: int, fold: int
) -> HeldOut:
    learn, test = folds.splits[fold]
    try:
        fitted = train(recipe, sites[learn], options, derive(seed, "fold", fold))
    except CannotFitError:
        return np.full(len(test), 0.5, np.float32), False
    return fitted.predict(sites.X[test]), fitted.learned


def cross_validate(
    recipe: Recipe, sites: Sites, options: Options, folds: Folds, seed: int, rule: Rule = "max_tss"
) -> Validation:
    results = map_fits(
        lambda fold: hold_out(recipe, sites, options, folds, seed, fold),
        range(len(folds.splits)),
        "cross-validate",
    )
    return score_folds(sites, folds, results, rule)


def score_folds(sites: Sites, folds: Folds, results: list[HeldOut], rule: Rule) -> Validation:
    tests = [test for _, test in folds.splits]
    held_out = pd.DataFrame(
        {
            "row": np.concatenate(tests),
            "fold": np.repeat(np.arange(len(tests)), list(map(len, tests))),
            "predicted": np.concatenate([predicted for predicted, _ in results]),
        }
    ).dropna(ignore_index=True)
    held_out["observed"] = sites.y[held_out["row"]].astype(int)
    validation = Validation(folds.description, held_out, folds.is_pooled).cut_at(rule, sites.weight)
    notes = list(folds.notes)
    if failed := sum(not learned for _, learned in results):
        notes.append(f"{failed} of the {len(results)} folds learned nothing, and count as chance.")
    auc = validation.fold_scores["auc"].mean()
    if auc < _CHANCE:
        notes.append(
            f"With a cross-validated AUC of {auc:.2f}, the model is no better than chance."
        )
    return replace(validation, notes=notes)


def validate_later(
    recipe: Recipe, sites: Sites, options: Options, seed: int, rule: Rule
) -> Validation:
    """What ``cv=None`` puts off until a score or the threshold is needed."""
    if sites.y.all():
        note = "Without background there are no scores"
        if rule == "max_tss":
            note += "; the threshold keeps 90% of the training presences"
        return Validation("none", pd.DataFrame(), notes=[f"{note}."])
    return cross_validate(recipe, sites, options, make_folds("spatial", sites, seed), seed, rule)


def inner_validation(
    recipe: Recipe, sites: Sites, options: Options, cv: CV, seed: int
) -> Validation:
    """For choices made within a fit, on the training rows alone."""
    if sites.scored.rarer_count < 2:
        raise CannotFitError("Tuning and weighting need two sites of each class.")
    inner = derive(seed, "inner")
    return cross_validate(recipe, sites, options, make_folds(cv, sites, inner), inner)
