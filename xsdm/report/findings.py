"""The report's cautions."""

import numpy as np

from xsdm.fitting.model import Model
from xsdm.report.confidence import Applicability
from xsdm.report.labels import effort_unit, has_place_set_aside
from xsdm.report.map_facts import MapFacts

_FEW_PRESENCES = 30
_WEAK_AUC = 0.7
_WEAK_RANK_CORRELATION = 0.3
_MOST_ORDINAL_CLASSES = 20
_NOTABLE_PERCENT = 5


def cautions(model: Model) -> list[str]:
    """What a reader must know before acting on the map."""
    return [*model.notes, *_weaknesses(model), *_numbered_classes(model), *_meaning(model)]


def _weaknesses(model: Model) -> list[str]:
    data = model.training
    scores = model.scores
    found = []
    presences = (data.y & data.is_tested).sum()
    if presences < _FEW_PRESENCES and data.is_integrated:
        found.append(
            f"With only {presences} presences in the survey, the map's level and its scores are "
            "rough."
        )
    elif presences < _FEW_PRESENCES:
        what = "occupied sites" if data.family.is_count else "presences"
        found.append(f"With only {presences} {what}, both the map and its scores are rough.")
    if scores.get("auc", 1) < _WEAK_AUC:
        found.append(
            f"The held-out AUC of {scores['auc']:.2f} is weak: the model transfers poorly "
            "to new places."
        )
    if scores.get("spearman", 1) < _WEAK_RANK_CORRELATION:
        found.append(
            f"The held-out rank correlation of {scores['spearman']:.2f} is weak: the model says "
            "little of where the species is more abundant."
        )
    return found


def _numbered_classes(model: Model) -> list[str]:
    data = model.training
    found = []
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
    return found


def _meaning(model: Model) -> list[str]:
    """What the map is of, and what it is not."""
    found = [_meaning_of_values(model)]
    if model.place is not None:
        found.append(
            "This model also learned from where the sites lie. Its map is the occupied range: "
            "suitable habitat far from where the species was found scores low."
        )
    elif has_place_set_aside(model):
        found.append(
            "The model's term for place is set aside here. The map is of all potential habitat, "
            "occupied or not, and the scores and any threshold are those of that part of the model."
        )
    return found


def _meaning_of_values(model: Model) -> str:
    family = model.training.family
    if family.is_count:
        return (
            f"The map is of the count to expect per {effort_unit(model)}. Individuals that the "
            "survey would miss are not in it, so it is an index and not the population's size."
        )
    if family.is_calibrated:
        return (
            "An absence means that the survey did not find the species. Where it is hard to "
            "detect, the map understates how often it is there."
        )
    ranks = (
        "There are no true absences. Suitability ranks places; it is not the probability that the "
        "species is there"
    )
    if bias := model.provenance.get("bias"):
        return (
            f"{ranks}. Where people looked is corrected for only as far as it follows "
            f"{' and '.join(bias)}."
        )
    return f"{ranks}, and it reflects where people looked as well as where the species lives."


def map_cautions(facts: MapFacts, applicability: Applicability | None) -> list[str]:
    """What the maps add to those."""
    found = []
    if not facts.atlas.is_home:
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
            "The model was trained and scored within the study area. Beyond that, its map "
            "shows where conditions are alike, not where the species lives."
        )
    if applicability is not None and applicability.outside_percent >= _NOTABLE_PERCENT:
        most = "Up to" if novel.ndim else "About"
        found.append(
            f"{most} {applicability.outside_percent:.0f}% of the {facts.where} is too unlike the "
            "training sites for the scores to apply. It is hatched."
        )
    return found + _change_cautions(facts)


def _change_cautions(facts: MapFacts) -> list[str]:
    change = facts.headline.change
    if change is None:
        return []
    is_count = facts.atlas.model.training.family.is_count
    found = []
    if change["novel"].max() >= 1:
        found.append(
            f"In the scenarios, up to {change['novel'].max():.0f}% of the area has conditions "
            f"that the model never saw. {'The' if is_count else 'Range'} change there is a guess."
        )
    if (unknown := (change["unknown"] / change["current"]).max()) > 0:
        found.append(
            f"Scenarios have no data for up to {100 * unknown:.2g}% of today's "
            f"{'total' if is_count else 'habitat'}. It counts as neither lost nor kept."
        )
    return found
