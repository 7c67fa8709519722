"""``Validation``: held-out predictions, and the one threshold at which they are scored."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.messages import refusal
from xsdm.evaluation.counts import evaluate_counts
from xsdm.evaluation.metrics import evaluate
from xsdm.evaluation.thresholds import Confusion, check_threshold, find_threshold, paired
from xsdm.sites.table import Sites

Rule: TypeAlias = str | float
"""A rule of ``find_threshold``, or the threshold itself."""

_FROM_PRESENCES = ("p10", "min_presence", "no_omission", "sensitivity")
METRIC_LABELS = {
    "auc": "AUC",
    "tss": "TSS",
    "cbi": "CBI",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "deviance_explained": "Deviance explained",
    "spearman": "Rank correlation",
    "mae": "Mean absolute error",
}
_FEWEST_OCCUPIED = 10
"""In a fold of counts. With fewer, its scores would be mostly chance."""


def no_threshold() -> Exception:
    return refusal(
        "A model of counts has no threshold.",
        python="Compare its map with the abundance that matters to you, or fit `count > 0`.",
        command_line="Leave out --threshold.",
    )


def check_rule(rule: Rule) -> Rule:
    if not isinstance(rule, str):
        return check_threshold(rule)
    find_threshold([0, 1], [0.25, 0.75], rule)
    return rule


@dataclass(frozen=True)
class Validation:
    """What cross-validation found.

    Attributes
    ----------
    description
        Of the folds.
    held_out
        The out-of-fold predictions; empty for a model without zeros.
    is_pooled
        Whether the folds are scored as one, being too small alone.
    rule, threshold, fold_scores
        How the threshold was chosen, its value, and each fold's metrics there.
    notes
        What the validation adapted or doubted.
    """

    description: str
    held_out: pd.DataFrame
    is_pooled: bool = False
    rule: Rule | None = None
    threshold: float = np.nan
    fold_scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    notes: list[str] = field(default_factory=list)

    @property
    def threshold_description(self) -> str:
        """How the threshold was chosen, and whether the scores were cut at it."""
        if self.rule is None:
            return "none"
        if not isinstance(self.rule, str):
            return "as given"
        if not len(self.held_out):
            rule = "p10" if self.rule == "max_tss" else self.rule
            return f"by the rule {rule} on the training presences"
        text = f"by the rule {self.rule} on the held-out predictions"
        if "potential" in self.held_out:
            text += " without place"
        if (self.fold_scores["threshold"] != self.threshold).any():  # As format 1 stored them.
            text += "; each fold's scores are cut at the threshold of the other folds"
        return text

    def scored(self, sites: Sites, rule: Rule | None) -> "Validation":
        """With the scores of these training sites' family."""
        if sites.family.is_count or rule is None:
            return self._scored_as_counts(sites)
        return self.cut_at(rule, sites.weight)

    def _scored_as_counts(self, sites: Sites) -> "Validation":
        weights = sites.weight
        folds = [rows for _, rows in self.held_out.groupby("fold")]
        if self.is_pooled or any((rows["observed"] > 0).sum() < _FEWEST_OCCUPIED for rows in folds):
            folds = [self.held_out]
        rate = sites.mean_rate
        scores = []
        for rows in folds:
            score = partial(
                evaluate_counts,
                rows["observed"],
                effort=rows["effort"],
                sample_weight=weights[rows["row"]],
            )
            found = score(rows["predicted"])
            # A fold's own rate would already know what the model is asked to predict of it.
            null = score(np.full(len(rows), rate))["deviance"]
            found["deviance_explained"] = 1 - found["deviance"] / null if null else np.nan
            scores.append(found)
        return replace(self, fold_scores=pd.DataFrame(scores).rename_axis("fold"))

    def without_place(self, sites: Sites) -> "Validation":
        """That of a spatial model's environmental part."""
        held_out = self.held_out
        if "potential" not in held_out:
            return self
        held_out = held_out.assign(predicted=held_out["potential"]).drop(columns="potential")
        return replace(self, held_out=held_out).scored(sites, self.rule)

    def cut_at(self, rule: Rule, weights: Array) -> "Validation":
        """With another threshold. ``weights`` are those of the training sites."""
        threshold = _threshold(self.held_out, rule)
        folds = [rows for _, rows in self.held_out.groupby("fold")]
        if self.is_pooled or any(rows["observed"].nunique() < 2 for rows in folds):
            folds = [self.held_out]
        scores = []
        for rows in folds:
            own = weights[rows["row"]] / weights.mean()
            found = evaluate(
                rows["observed"], rows["predicted"], threshold=threshold, sample_weight=own
            )
            found["tss_nested"] = _nested_tss(self.held_out, rows, rule)
            scores.append(found)
        table = pd.DataFrame(scores).rename_axis("fold")
        return replace(self, rule=rule, threshold=threshold, fold_scores=table)

    def cut_without_zeros(self, rule: Rule, fitted: Array) -> "Validation":
        """With a threshold from the training presences' own scores."""
        if not isinstance(rule, str):
            return replace(self, rule=rule, threshold=rule)
        if rule not in (*_FROM_PRESENCES, "max_tss"):
            raise ValueError(f"The threshold {rule!r} needs background or absences. Choose 'p10'.")
        # These rules ignore the zeros, but a list of observations must have one.
        observed = np.append(np.ones(len(fitted)), 0)
        usable = "p10" if rule == "max_tss" else rule
        threshold = find_threshold(observed, np.append(fitted, 0), usable)
        return replace(self, rule=rule, threshold=float(np.float32(threshold)))


def _threshold(rows: pd.DataFrame, rule: Rule) -> float:
    """In the precision of maps, so that scores and maps are cut alike."""
    if not isinstance(rule, str):
        return rule
    # A held-out block is much farther from the records than the map's occupied cells are, so place
    # lowers all its scores. Cut by those, the occupied range would exceed the potential one.
    predicted = rows["potential" if "potential" in rows else "predicted"]
    return float(np.float32(find_threshold(rows["observed"], predicted, rule)))


def _nested_tss(held_out: pd.DataFrame, fold: pd.DataFrame, rule: Rule) -> float:
    """The TSS at a threshold that never saw this fold."""
    others = held_out.drop(fold.index)
    if others["observed"].nunique() < 2:
        return np.nan
    observed, predicted = paired(fold["observed"], fold["predicted"])
    return float(Confusion.at(observed, predicted, _threshold(others, rule)).tss)
