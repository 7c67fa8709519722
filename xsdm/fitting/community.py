"""The default model of a community. ``docs/benchmarks/surveys.md`` gives the evidence for it."""

import numpy as np
import pandas as pd
from sklearn.utils.extmath import randomized_svd

from xsdm.arrays import Array
from xsdm.common.parallel import one_blas_thread
from xsdm.common.seeds import derive
from xsdm.models.bayesian_regression import fit_regressions
from xsdm.models.extra_trees import grow_forests
from xsdm.models.fitted import Fitted
from xsdm.models.smooth_terms import MainEffects, tamed
from xsdm.models.solvers.hierarchical import Survey, fit_hierarchy
from xsdm.scorers.compose import Combine
from xsdm.sites.table import Sites

_TREES = 64
_SHRINKAGE = 2.0
_AXES = 12
_SPECIES_PER_AXIS = 4
_OWN_EVIDENCE = 200.0
"""With this many presences, a species' records count as much as what its companions suggest."""
_MEMBERS = {
    "BayesianRegression": "With a prior that is learned from all the species",
    "ExtraTrees": f"{_TREES} trees, whose splits all the species share",
}


def train_community(sites: Sites, responses: Array, seed: int) -> list[Fitted]:
    """A model for each column of ``responses``: 1 or 0 at each site, or NaN if not searched."""
    survey = Survey.of(responses, sites.weight)
    with one_blas_thread:
        regressions = fit_regressions(sites, survey, derive(seed, "regressions"))
        filled = _filled(sites, responses, regressions)
        axes = _composition(filled, derive(seed, "composition"))
        chances = np.where(np.isnan(responses), filled, _smoothed(sites, survey, axes))
        front, forests = grow_forests(sites, axes, chances, _TREES, _SHRINKAGE, seed)
    members = pd.DataFrame(
        {"settings": _MEMBERS.values(), "weight": 0.5}, pd.Index(list(_MEMBERS), name="member")
    )
    return [
        _blend([regression, Fitted.linked("clip", front, forest)], members)
        for regression, forest in zip(regressions, forests, strict=True)
    ]


def _filled(sites: Sites, responses: Array, regressions: list[Fitted]) -> Array:
    """Where a species was not searched for, its regression's prediction stands in."""
    filled = np.array(responses, float)
    for column, regression in zip(filled.T, regressions, strict=True):
        if (unknown := np.isnan(column)).any():
            column[unknown] = regression.predict(sites.X[unknown])
    return filled


def _composition(filled: Array, seed: int) -> Array:
    """The sites' scores on the main axes of the species' composition."""
    scaled = (filled - filled.mean(axis=0)) / (filled.var(axis=0) + 0.01) ** 0.25
    scores, sizes, _ = randomized_svd(scaled, min(_AXES, *scaled.shape), random_state=seed)
    return np.asarray(scores * sizes)


def _smoothed(sites: Sites, survey: Survey, axes: Array) -> Array:
    """The records, moved towards what each site's other species suggest.

    A rare species is missing from most sites that suit it, and its companions tell which those are.
    """
    axes = axes[:, : len(survey.seen) // _SPECIES_PER_AXIS]
    if not axes.any():
        return survey.seen.T
    terms = MainEffects.of(tamed(sites)[0]).terms.with_group(axes.T / axes[:, 0].std(), 1.0)
    suggested = terms.chances(fit_hierarchy(terms, survey, rounds=2)).T
    share = _OWN_EVIDENCE / (_OWN_EVIDENCE + np.minimum(survey.presences, survey.absences))
    return np.asarray(share * suggested + (1 - share) * survey.seen.T)


def _blend(parts: list[Fitted], members: pd.DataFrame) -> Fitted:
    mean = Combine(tuple(part.scorer for part in parts), np.full(len(parts), 1 / len(parts)))
    return Fitted(mean, mean, tables={"members": members.copy()})
