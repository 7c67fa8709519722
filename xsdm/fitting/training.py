"""Fitting one recipe to one set of sites: weights, background replicates and the PCA in front."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from xsdm.common.messages import check_choice
from xsdm.common.parallel import map_threads
from xsdm.common.seeds import derive
from xsdm.fitting.data import TrainingData
from xsdm.models.base import Estimator
from xsdm.models.foreign import Foreign
from xsdm.models.names import ALGORITHMS
from xsdm.models.rows import replacing
from xsdm.prepare.pca import PCA
from xsdm.scorers.base import Array, Scorer
from xsdm.scorers.compose import Combine, chain
from xsdm.scorers.curves import Curve
from xsdm.scorers.tiles import score_rows


@dataclass(frozen=True)
class Options:
    """The arguments of ``fit`` that reach every estimator."""

    balance: bool = True
    subsample: bool = True
    pca: PCA | bool = False


@dataclass(frozen=True)
class Trained:
    scorer: Scorer
    learned: bool
    estimators: list[Any]
    notes: list[str]
    contributions: pd.Series | None = None
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    pca: PCA | None = None

    def predict(self, X: Array) -> Array:
        """Rounded as maps are, so that a threshold cuts both alike."""
        return score_rows(self.scorer, X)[:, 0].astype(np.float32)


class Recipe:
    """A way from training data to a scorer. It sees only the rows it is given."""

    name: str
    keeps_incomplete_rows = False
    needs_background = True

    def train(self, data: TrainingData, options: Options, seed: int) -> Trained:
        raise NotImplementedError


def train(recipe: Recipe, data: TrainingData, options: Options, seed: int) -> Trained:
    """Train, behind a PCA if there is one. ``pca=True`` fits it to these rows alone."""
    pca, front, seen = None, None, data
    if options.pca is not False:
        numeric = data.table.drop(columns=list(data.schema.categorical))
        pca = options.pca if isinstance(options.pca, PCA) else PCA().fit(numeric)
        front, schema = pca.lower(data.schema)
        seen = data.mapped(schema, partial(score_rows, front, outputs=len(schema.names)))
    trained = recipe.train(seen, replace(options, pca=False), seed)
    return replace(
        trained, scorer=chain(_unseen_as_commonest(data), front, trained.scorer), pca=pca
    )


def _unseen_as_commonest(data: TrainingData) -> Scorer | None:
    """Decided once, since replicates and members each see a sample of the rows."""
    curves = []
    for column in np.flatnonzero(data.schema.is_categorical & ~data.y.all()).tolist():
        counts = pd.Series(data.X[:, column]).value_counts().sort_index()
        classes = counts.index.to_numpy()
        curves.append(Curve.at_points(column, classes, classes, counts.idxmax()))
    return replacing(curves)


def distinct_notes(parts: Sequence[Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(note for notes in parts for note in notes))


class Algorithm(Recipe):
    """One estimator, fitted to each replicate of the background and averaged."""

    def __init__(self, model: Any) -> None:
        if isinstance(model, str):
            check_choice("model", model, [*ALGORITHMS, "ensemble"])
            model = ALGORITHMS[model]()
        if (
            isinstance(model, type)
            or not hasattr(model, "__sklearn_tags__")
            or not is_classifier(model)
        ):
            raise TypeError(f"model must be a name or an instance of a classifier, got {model!r}.")
        names = {kind: name for name, kind in ALGORITHMS.items()}
        self.name = names.get(type(model), type(model).__name__)
        self.estimator = model if isinstance(model, Estimator) else Foreign(estimator=model)
        self.keeps_incomplete_rows = self.estimator.keeps_incomplete_rows
        self.needs_background = self.estimator.needs_background

    def __repr__(self) -> str:
        return " ".join(repr(getattr(self.estimator, "estimator", self.estimator)).split())

    def train(self, data: TrainingData, options: Options, seed: int) -> Trained:
        data = data if self.keeps_incomplete_rows else data.complete
        balance = options.balance and not data.has_absences
        samples = self._samples(data, balance and options.subsample, seed)
        own_seed = self.estimator.random_state
        settings = self.estimator.for_absences() if not balance else {}
        # The estimator's own list of categories joins that of the data.
        schema = data.schema.with_categorical(self.estimator.categorical)

        def fit(number: int) -> Estimator:
            y = data.y[samples[number]]
            weights = np.where(y, 1.0, y.sum() / max((~y).sum(), 1) if balance else 1.0)
            random_state = derive(
                own_seed if isinstance(own_seed, int) else seed, "estimator", number
            )
            estimator = clone(self.estimator).set_params(**settings, random_state=random_state)
            return estimator.learn(schema, data.X[samples[number]], y, weights)

        fitted = []
        if data.replicate is None:  # Draws from one pool are alike, so the first tunes for all.
            fitted.append(fit(0))
            settings |= fitted[0].tuned_settings()
        fitted += map_threads(fit, range(len(fitted), len(samples)))
        scorers = tuple(estimator.scorer_ for estimator in fitted)
        shares = [
            estimator.contributions_ for estimator in fitted if hasattr(estimator, "contributions_")
        ]
        return Trained(
            scorers[0] if len(scorers) == 1 else Combine(scorers, np.ones(len(scorers))),
            learned=any(estimator.learned_ for estimator in fitted),
            estimators=[getattr(estimator, "estimator_", estimator) for estimator in fitted],
            notes=distinct_notes([estimator.notes_ for estimator in fitted]),
            contributions=sum(shares[1:], shares[0]) / len(shares) if shares else None,
        )

    def _samples(self, data: TrainingData, subsample: bool, seed: int) -> list[Array]:
        presences, pool = np.flatnonzero(data.y), np.flatnonzero(~data.y)
        if data.replicate is not None and self.needs_background:
            replicates = np.unique(data.replicate[pool])
            return [np.flatnonzero(data.y | (data.replicate == each)) for each in replicates]
        draws = self.estimator.draws
        if (
            draws is None
            or not subsample
            or len(pool) <= (size := max(draws.at_least, len(presences)))
        ):
            return [np.arange(len(data))]
        rng = np.random.default_rng(derive(seed, "draws"))
        return [
            np.r_[presences, rng.choice(pool, size, replace=False)] for _ in range(draws.replicates)
        ]
