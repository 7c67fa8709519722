"""Ensembles of any members, lowered to one scorer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from xsdm.common.messages import check_choice
from xsdm.common.parallel import map_threads
from xsdm.common.seeds import derive
from xsdm.fitting.data import TrainingData
from xsdm.fitting.default import default_members
from xsdm.fitting.training import Algorithm, Options, Recipe, Trained, distinct_notes
from xsdm.fitting.validation import inner_validation
from xsdm.models.base import CannotFitError
from xsdm.scorers.base import Array, Scorer
from xsdm.scorers.compose import Combine, chain
from xsdm.scorers.curves import Curve, Curves, at_least
from xsdm.scorers.tiles import score_rows

_REFERENCE_SITES = 2000
_LEVELS = np.r_[np.linspace(0, 0.9, 19), 0.93, 0.96, 0.98, 0.99]


def as_recipe(model: Any) -> Recipe:
    """A name, a classifier, a list of those, or a recipe already."""
    if isinstance(model, Recipe):
        return model
    if isinstance(model, list | tuple):
        return Ensemble(model)
    return Ensemble() if isinstance(model, str) and model == "ensemble" else Algorithm(model)


class Ensemble(Recipe):
    """Several models as one. Pass it to ``fit`` as ``model``.

    Members first go on one scale: each score becomes the members' median score at the same
    quantile of the background. The ensemble then has its own threshold and scores, and
    ``ds.sdm.uncertainty`` maps how far the members disagree.

    Parameters
    ----------
    members
        Names, classifiers or ``Tuned`` models. By default, those that suit the data, with
        fixed weights.
    method
        "mean"; "median"; "weighted", by each member's cross-validated AUC above 0.5; or "vote",
        the share of members at or above their own thresholds.
    cv
        The inner folds for weights and votes, as for ``fit``.
    """

    name = "ensemble"

    def __init__(
        self, members: Sequence[Any] | None = None, *, method: str = "mean", cv: Any = "spatial"
    ) -> None:
        check_choice("method", method, ("mean", "median", "weighted", "vote"))
        if members is not None and (isinstance(members, str) or not len(members)):
            raise ValueError(f"members must be a list of models, got {members!r}.")
        self.members = None if members is None else [as_recipe(member) for member in members]
        self.method, self.cv = method, cv

    def __repr__(self) -> str:
        return f"Ensemble({self.members or ''}{', ' * bool(self.members)}method={self.method!r})"

    def train(self, data: TrainingData, options: Options, seed: int) -> Trained:
        weights = dict.fromkeys(self.members, 1.0) if self.members else default_members(data)
        members = list(weights)

        def train_member(number: int) -> Trained | None:
            try:
                trained = members[number].train(data, options, derive(seed, "member", number))
            except CannotFitError:
                return None
            return trained if trained.learned else None

        results = list(zip(members, map_threads(train_member, range(len(members))), strict=True))
        kept = {member: trained for member, trained in results if trained is not None}
        if not kept:
            raise CannotFitError("No member of the ensemble learned anything from these data.")
        table = pd.DataFrame(
            {"settings": map(repr, kept), "weight": [weights[m] for m in kept]},
            [member.name for member in kept],
        )
        if self.method in ("weighted", "vote"):
            checks = [inner_validation(member, data, options, self.cv, seed) for member in kept]
            table["auc"] = [check.fold_scores["auc"].mean() for check in checks]
            table["threshold"] = [check.threshold for check in checks]
        if self.method == "weighted" and (table["auc"] > 0.5).any():
            table["weight"] = (table["auc"] - 0.5).clip(lower=0)
        table["weight"] /= table["weight"].sum()
        scorers = [trained.scorer for trained in kept.values()]
        scales = (
            map(at_least, table["threshold"])
            if self.method == "vote"
            else _common_scale(scorers, data)
        )
        scaled = tuple(chain(scorer, scale) for scorer, scale in zip(scorers, scales, strict=True))
        idle = [
            f"The ensemble left out {m.name!r}, which learned nothing."
            for m, t in results
            if t is None
        ]
        return Trained(
            Combine(scaled, table["weight"].to_numpy(), median=self.method == "median"),
            learned=True,
            estimators=[estimator for trained in kept.values() for estimator in trained.estimators],
            notes=distinct_notes([*(trained.notes for trained in kept.values()), idle]),
            tables={"members": table.rename_axis("member")},
        )


def _common_scale(scorers: list[Scorer], data: TrainingData) -> list[Scorer]:
    """Quantile normalisation: monotone, and near the identity if the members already agree."""
    data = data.complete
    zeros = data.X[~data.y]
    reference = zeros[:: max(len(zeros) // _REFERENCE_SITES, 1)]
    presences = data.X[data.y][:: max(int(data.y.sum()) // _REFERENCE_SITES, 1)]
    knots = []
    for scorer in scorers:
        scores = score_rows(scorer, reference)[:, 0]
        top = max(scores.max(), score_rows(scorer, presences).max())
        knots.append(np.r_[np.quantile(scores, _LEVELS), top])
    return [_through(own, np.median(knots, axis=0)) for own in knots]


def _through(own: Array, common: Array) -> Scorer:
    ends = [end for end in (0.0, 1.0) if end not in own]
    return Curves.of([Curve.through_ties(0, np.r_[own, ends], np.r_[common, ends])], "sum")
