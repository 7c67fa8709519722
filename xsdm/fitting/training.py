"""Fitting one recipe to one set of sites: weights, background replicates and the PCA in front."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor

from xsdm.arrays import Array
from xsdm.common.messages import check_choice
from xsdm.common.parallel import map_threads, one_blas_thread
from xsdm.common.schema import as_names
from xsdm.common.seeds import derive
from xsdm.models.base import Estimator
from xsdm.models.community import CommunityNetwork
from xsdm.models.encoding import with_numbered_classes
from xsdm.models.fitted import Fitted
from xsdm.models.foreign import Foreign
from xsdm.models.names import ALGORITHMS
from xsdm.prepare.pca import PCA
from xsdm.scorers.compose import Combine
from xsdm.scorers.tiles import score_rows
from xsdm.sites.family import Family
from xsdm.sites.table import NONE, Sites

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Options:
    """The arguments of ``fit`` that reach every estimator."""

    balance: bool = True
    subsample: bool = True
    pca: PCA | bool = False


class Recipe:
    """A way from sites to a fitted model. It sees only the rows it is given."""

    name: str
    keeps_incomplete_rows = False
    needs_background = True
    gives_probabilities = True
    categorical: tuple[Hashable, ...] = ()
    """The names or positions of predictors that its estimators declare to be classes."""

    def _check_family(self, family: Family) -> None:
        """Refuse a kind of response that it cannot learn from, before any work is done."""

    def _train(self, sites: Sites, options: Options, seed: int) -> Fitted:
        """The sites' classes are numbered, and the result takes them so."""
        raise NotImplementedError


def train(recipe: Recipe, sites: Sites, options: Options, seed: int) -> Fitted:
    """Train, behind a PCA if there is one. ``pca=True`` fits it to these rows alone."""
    recipe._check_family(sites.family)
    sites, behind_front = prepared(sites, options)
    return behind_front(recipe._train(sites, replace(options, pca=False), seed))


def prepared(sites: Sites, options: Options) -> tuple[Sites, Callable[[Fitted], Fitted]]:
    """The sites as recipes take them, and what makes a model of those one of the given sites."""
    if sites.coding is not None:  # An inner fold, already behind all that follows.
        return sites, lambda fitted: fitted
    pca = None
    rotation = None
    if options.pca is not False:
        numeric = sites.scored.table.drop(columns=list(sites.schema.categorical))
        pca = options.pca if isinstance(options.pca, PCA) else PCA().fit(numeric)
        rotation, schema = pca.lower(sites.schema)
        sites = sites.with_predictors(schema, score_rows(rotation, sites.X, len(schema.names)))
    sites = with_numbered_classes(sites)
    return sites, lambda fitted: replace(fitted.behind(rotation, sites.coding), pca=pca)


def map_fits(
    function: Callable[[Item], Result], items: Iterable[Item], label: str | None = None
) -> list[Result]:
    """Run fits side by side, each with a serial BLAS.

    The limit is set here because threadpoolctl lets only one thread change OpenBLAS's, and
    silently ignores the others.
    """
    with one_blas_thread:
        return map_threads(function, items, label)


def distinct_notes(parts: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(note for notes in parts for note in notes))


class Algorithm(Recipe):
    """One estimator, fitted to each replicate of the background and averaged.

    With ``uses_other_groups``, the records of other target groups join the background.
    """

    def __init__(self, model: str | BaseEstimator, *, uses_other_groups: bool = False) -> None:
        if isinstance(model, str):
            check_choice("model", model, [*ALGORITHMS, "ensemble"])
            model = ALGORITHMS[model]()
        is_instance = not isinstance(model, type) and hasattr(model, "__sklearn_tags__")
        if not (is_instance and (is_classifier(model) or is_regressor(model))):
            raise TypeError(
                "model must be a name or an instance of a classifier, or for counts of a "
                f"regressor, got {model!r}."
            )
        names = {kind: name for name, kind in ALGORITHMS.items()} | {CommunityNetwork: "community"}
        self.name = names.get(type(model), type(model).__name__)
        self.estimator = model if isinstance(model, Estimator) else Foreign(estimator=model)
        self.uses_other_groups = uses_other_groups
        self.keeps_incomplete_rows = self.estimator.keeps_incomplete_rows
        self.needs_background = self.estimator.needs_background
        self.gives_probabilities = self.estimator.gives_probabilities
        self.categorical = as_names(self.estimator.categorical)

    def __repr__(self) -> str:
        return " ".join(repr(getattr(self.estimator, "estimator", self.estimator)).split())

    def _check_family(self, family: Family) -> None:
        self.estimator._check_family(family)

    def _train(self, sites: Sites, options: Options, seed: int) -> Fitted:
        sites = sites if self.uses_other_groups else sites.scored
        sites = sites if self.keeps_incomplete_rows else sites.complete
        is_survey = sites.family.is_calibrated
        balance = options.balance and not is_survey
        is_replicated = self.needs_background and bool((sites.replicate != NONE).any())
        if is_replicated:
            numbers = np.unique(sites.replicate[~sites.y])
            samples = [np.flatnonzero(sites.y | (sites.replicate == each)) for each in numbers]
        else:
            samples = self._draws(sites, options.subsample and not is_survey, seed)
        settings = {} if balance else self.estimator._for_unbalanced()
        own_seed = self.estimator.random_state
        base_seed = own_seed if isinstance(own_seed, int) else seed

        def fit(number: int) -> Estimator:
            sample = sites[samples[number]]
            # Unbalanced, a draw from the background weighs as much as the whole of it.
            whole = sample if is_replicated else sites
            zeros_weight = whole.weight[whole.y if balance else ~whole.y].sum()
            random_state = derive(base_seed, "estimator", number)
            estimator = clone(self.estimator).set_params(**settings, random_state=random_state)
            return estimator._fit_sites(_reweighted(sample, zeros_weight))

        estimators = []
        if not is_replicated:  # Draws from one pool are alike, so the first tunes for all.
            estimators.append(fit(0))
            settings |= estimators[0]._tuned_settings()
        estimators += map_fits(fit, range(len(estimators), len(samples)))
        fitted = _average(estimators)
        if is_survey and not self.gives_probabilities:
            note = f"The {self.name} model ranks sites, but its scores are not probabilities."
            return replace(fitted, notes=[*fitted.notes, note])
        return fitted

    def _draws(self, sites: Sites, subsample: bool, seed: int) -> list[Array]:
        """The rows of each fit: all, or the presences and a draw from a large background."""
        presences = np.flatnonzero(sites.y)
        pool = np.flatnonzero(~sites.y)
        draws = self.estimator.subsampling
        if draws is None or not subsample:
            return [np.arange(len(sites))]
        size = max(draws.at_least, len(presences))
        if len(pool) <= size:
            return [np.arange(len(sites))]
        rng = np.random.default_rng(derive(seed, "draws"))
        return [
            np.r_[presences, rng.choice(pool, size, replace=False)] for _ in range(draws.replicates)
        ]


def _reweighted(sites: Sites, zeros_weight: float) -> Sites:
    """With that much weight on the zeros, and then in units of the average presence."""
    if sites.family.is_count:
        return sites.with_unit_weights()
    if not sites.y.any() or sites.y.all():
        return sites
    ratio = zeros_weight / sites.weight[~sites.y].sum()
    weights = sites.weight * np.where(sites.y, 1.0, ratio)
    return sites.assign(weight=weights / weights[sites.y].mean())


def _average(estimators: list[Estimator]) -> Fitted:
    parts = [estimator.fitted_ for estimator in estimators]
    fitted = parts[0]
    if len(parts) > 1:
        equal = np.ones(len(parts))
        fitted = Fitted(
            Combine(tuple(part.scorer for part in parts), equal),
            Combine(tuple(part.link_scorer for part in parts), equal),
        )
    tables = {}
    if hasattr(estimators[0], "contributions_"):
        shares = pd.concat([each.contributions_ for each in estimators], axis=1).mean(axis=1)
        tables["contributions"] = shares.rename_axis("predictor").to_frame("contribution")
    return replace(
        fitted,
        learned=any(estimator.learned_ for estimator in estimators),
        estimators=[getattr(estimator, "estimator_", estimator) for estimator in estimators],
        notes=distinct_notes(estimator.notes_ for estimator in estimators),
        tables=tables,
    )
