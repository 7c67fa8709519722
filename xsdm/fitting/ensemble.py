"""Ensembles of any members, lowered to one scorer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from xsdm.arrays import Array
from xsdm.common.messages import CannotFitError, check_choice
from xsdm.common.seeds import derive
from xsdm.fitting.default import default_members
from xsdm.fitting.default_counts import count_members
from xsdm.fitting.splits import CV
from xsdm.fitting.training import Algorithm, Options, Recipe, distinct_notes, map_fits
from xsdm.fitting.tuning import inner_score
from xsdm.fitting.validation import inner_validation
from xsdm.models.fitted import Fitted
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import Combine, chain
from xsdm.scorers.curves import Curve, Curves, at_least
from xsdm.scorers.tiles import score_rows
from xsdm.sites.family import Family
from xsdm.sites.table import Sites

Member: TypeAlias = str | BaseEstimator | Recipe
ModelLike: TypeAlias = Member | Sequence[Member]
"""What ``fit`` takes as its model."""

_REFERENCE_SITES = 2000
_LEVELS = np.r_[np.linspace(0, 0.9, 19), 0.93, 0.96, 0.98, 0.99]


def as_recipe(model: ModelLike) -> Recipe:
    """A name, a classifier, a list of those, or a recipe already."""
    if isinstance(model, Recipe):
        return model
    if isinstance(model, list | tuple):
        return Ensemble(model)
    return Ensemble() if isinstance(model, str) and model == "ensemble" else Algorithm(model)


class Ensemble(Recipe):
    """Several models as one. Pass it to ``fit`` as ``model``.

    Members first go on one scale: each score becomes the members' median score at the same
    quantile of the background; a survey's probabilities or abundances stay as they are. The
    ensemble then has its own scores, and ``ds.sdm.uncertainty`` maps how far the members disagree.

    Parameters
    ----------
    members
        Names, classifiers (regressors for counts) or ``Tuned`` models. By default, those that suit
        the data, with fixed weights.
    method
        "mean"; "median"; "weighted", by each member's cross-validated AUC above 0.5; or "vote",
        the share of members at or above their own thresholds. For counts, weights go by the
        deviance explained, and there is no vote.
    cv
        The inner folds for weights and votes, as for ``fit``.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))
    >>> records = xsdm.datasets.virtual_species(env).presences(80, random_state=0)
    >>> model = env.sdm.fit(records, xsdm.Ensemble(["glm", "maxent"]), random_state=0)
    >>> model.tables["members"]["weight"].to_dict()
    {'glm': 0.5, 'maxent': 0.5}
    """

    name = "ensemble"

    def __init__(
        self,
        members: Sequence[Member] | None = None,
        *,
        method: Literal["mean", "median", "weighted", "vote"] = "mean",
        cv: CV = "spatial",
    ) -> None:
        check_choice("method", method, ("mean", "median", "weighted", "vote"))
        if members is not None and (isinstance(members, str) or not len(members)):
            raise ValueError(f"members must be a list of models, got {members!r}.")
        self.members = None if members is None else [as_recipe(member) for member in members]
        self.method = method
        self.cv = cv
        if self.members:
            has_inner_folds = method in ("weighted", "vote")
            self.needs_background = has_inner_folds or any(m.needs_background for m in self.members)
            self.keeps_incomplete_rows = any(m.keeps_incomplete_rows for m in self.members)
            self.gives_probabilities = all(m.gives_probabilities for m in self.members)
            self.categorical = tuple(name for m in self.members for name in m.categorical)

    def __repr__(self) -> str:
        members = f"{self.members}, " if self.members else ""
        return f"Ensemble({members}method={self.method!r})"

    def _check_family(self, family: Family) -> None:
        if family.is_count and self.method == "vote":
            raise ValueError(
                "Counts have no threshold to vote by. Choose the method 'mean', 'median' or "
                "'weighted'."
            )
        for member in self.members or ():
            member._check_family(family)

    def _members_for(self, sites: Sites) -> dict[Recipe, float]:
        if self.members:
            return dict.fromkeys(self.members, 1.0)
        return count_members() if sites.family.is_count else default_members(sites)

    def _train(self, sites: Sites, options: Options, seed: int) -> Fitted:
        weights = self._members_for(sites)
        members = list(weights)

        def train_member(number: int) -> Fitted | None:
            try:
                fitted = members[number]._train(sites, options, derive(seed, "member", number))
            except CannotFitError:
                return None
            return fitted if fitted.learned else None

        results = dict(zip(members, map_fits(train_member, range(len(members))), strict=True))
        kept = {member: fitted for member, fitted in results.items() if fitted is not None}
        if not kept:
            raise CannotFitError("No member of the ensemble learned anything from these data.")
        table = self._weigh({member: weights[member] for member in kept}, sites, options, seed)
        scorers = [fitted.scorer for fitted in kept.values()]
        scales: list[Scorer | None] = [None] * len(scorers)
        if self.method == "vote":
            scales = [at_least(threshold) for threshold in table["threshold"]]
        elif not (sites.family.is_calibrated and self.gives_probabilities):
            scales = [*_common_scale(scorers, sites)]
        scaled = tuple(chain(scorer, scale) for scorer, scale in zip(scorers, scales, strict=True))
        combined = Combine(scaled, table["weight"].to_numpy(), median=self.method == "median")
        idle = [
            f"The ensemble left out {member.name!r}, which learned nothing."
            for member in members
            if member not in kept
        ]
        return Fitted(
            combined,
            combined,
            estimators=[estimator for fitted in kept.values() for estimator in fitted.estimators],
            notes=distinct_notes([*(fitted.notes for fitted in kept.values()), idle]),
            tables={"members": table},
        )

    def _weigh(
        self, weights: dict[Recipe, float], sites: Sites, options: Options, seed: int
    ) -> pd.DataFrame:
        """A row per member, with its share of the weight and what inner folds found."""
        names = pd.Index([member.name for member in weights], name="member")
        table = pd.DataFrame({"settings": map(repr, weights), "weight": weights.values()}, names)
        skill = np.zeros(len(table))
        if self.method == "weighted" and sites.family.is_count:
            metric = "deviance_explained"
            table[metric] = [
                inner_score(member, metric, sites, options, self.cv, seed) for member in weights
            ]
            skill = table[metric].to_numpy()
        elif self.method in ("weighted", "vote"):
            checks = [inner_validation(member, sites, options, self.cv, seed) for member in weights]
            table["auc"] = [check.fold_scores["auc"].mean() for check in checks]
            table["threshold"] = [check.threshold for check in checks]
            skill = table["auc"].to_numpy() - 0.5
        if self.method == "weighted" and (skill > 0).any():
            table["weight"] = skill.clip(min=0)
        table["weight"] /= table["weight"].sum()
        return table


def _common_scale(scorers: list[Scorer], sites: Sites) -> list[Scorer]:
    """Quantile normalisation: monotone, and near the identity if the members already agree."""
    sites = sites.scored.complete
    presences = _evenly(sites.X[sites.y])
    reference = presences if sites.y.all() else _evenly(sites.X[~sites.y])
    both = np.asfortranarray(np.concatenate([reference, presences]))
    knots = []
    for scorer in scorers:
        scores = score_rows(scorer, both)[:, 0]
        knots.append(np.append(np.quantile(scores[: len(reference)], _LEVELS), scores.max()))
    return [_through(own, np.median(knots, axis=0)) for own in knots]


def _evenly(X: Array) -> Array:
    return X[:: max(len(X) // _REFERENCE_SITES, 1)]


def _through(own: Array, common: Array) -> Scorer:
    ends = [end for end in (0.0, 1.0) if end not in own]
    return Curves.of([Curve.through_ties(0, np.r_[own, ends], np.r_[common, ends])], "sum")
