"""The report's cautions."""

import numpy as np

from xsdm.fitting.model import Model
from xsdm.report.map_facts import MapFacts

_FEW_PRESENCES, _WEAK_AUC, _MOST_ORDINAL_CLASSES = 30, 0.7, 20


def cautions(model: Model) -> list[str]:
    """What a reader must know before acting on the map."""
    data = model.training
    scores = model.scores
    found = list(model.notes)
    if data.y.sum() < _FEW_PRESENCES:
        found.append(f"With only {data.y.sum()} presences, both the map and its scores are rough.")
    if scores.get("auc", 1) < _WEAK_AUC:
        found.append(
            f"The held-out AUC of {scores['auc']:.2f} is weak: the model transfers poorly "
            "to new places."
        )
    for name, column in zip(data.schema.names, data.complete.X.T, strict=True):
        values = np.unique(column)
        if (
            name not in data.schema.categorical
            and 2 < len(values) <= _MOST_ORDINAL_CLASSES < len(column) / 10
            and not (values % 1).any()
        ):
            found.append(
                f"Predictor {name!r} was treated as a number, but takes only {len(values)} whole "
                "values. If those are classes, mark it as categorical and fit again."
            )
    if not data.family.is_calibrated:
        found.append(
            "There are no true absences. Suitability ranks places; it is not the probability that "
            "the species is there, and it reflects where people looked as well as where the "
            "species lives."
        )
    return found


def map_cautions(facts: MapFacts, *, is_home: bool) -> list[str]:
    """What the maps add to those. ``is_home`` says that they are of the training layers."""
    found = []
    if not is_home:
        found.append(
            "These maps are of another place or time than the model was trained on. Its scores "
            "were measured there, and do not hold here."
        )
    novel = facts.whole.novel_percent
    if novel.max() >= 1:
        most = "Up to " if novel.ndim else ""
        found.append(
            f"{most}{float(novel.max()):.0f}% of the mapped area lies outside the conditions that "
            "the model was trained on."
        )
    if facts.study_area is not None:
        found.append(
            "The model was trained and scored within the study area. Beyond its edge the map "
            "shows where conditions are alike, not where the species lives."
        )
    if (change := facts.headline.change) is not None:
        if change["novel"].max() >= 1:
            found.append(
                f"In the scenarios, up to {change['novel'].max():.0f}% of the area has conditions "
                "that the model never saw. Range change there is a guess."
            )
        if (unknown := (change["unknown"] / change["current"]).max()) > 0:
            found.append(
                f"Scenarios have no data for up to {100 * unknown:.2g}% of today's habitat. It "
                "counts as neither lost nor kept."
            )
    return found
