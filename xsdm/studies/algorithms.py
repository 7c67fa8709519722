"""The comparison of algorithms and sources of records of Konowalik and Nosol (2021)."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Literal, TypeAlias, cast

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.common.docstrings import described
from xsdm.common.labelled import Map
from xsdm.common.messages import SDMWarning, check_choice, warn
from xsdm.common.parallel import compute
from xsdm.common.schema import as_names
from xsdm.common.seeds import RandomState, as_seed, derive
from xsdm.evaluation.clustering import MapClusters, cluster_maps
from xsdm.evaluation.ground_truth import ground_truth_score
from xsdm.evaluation.metrics import evaluate
from xsdm.evaluation.ranking import MetricTracking, select_models, track_metrics
from xsdm.fitting.arguments import OneSpecies
from xsdm.fitting.batch import announce_batch, attempt
from xsdm.fitting.ensemble import ModelLike, as_recipe
from xsdm.fitting.model import Model
from xsdm.fitting.plan import Plan
from xsdm.fitting.training import map_fits
from xsdm.grid.grid import Grid
from xsdm.grid.points import Points, find_column, locate
from xsdm.grid.sampling import values_at
from xsdm.grid.stack import Stack
from xsdm.models.glm import GLM
from xsdm.models.names import ALGORITHMS
from xsdm.prepare.background import sample_background
from xsdm.prepare.pca import PCA
from xsdm.prepare.pca import pca as components
from xsdm.prepare.sources import describe_sources
from xsdm.sites.background import BACKGROUND_SIZE
from xsdm.studies.algorithm_figures import AlgorithmFigures
from xsdm.studies.layout import map_table

Ratings: TypeAlias = Mapping[tuple[str, str], Mapping[str, float]]
"""By source and model, a rating for each region."""

_KEY = ["source", "model"]
_OBSERVED_COLUMNS = "observed", "presence", "present", "pa", "occ"
_NOT_METRICS = ["ground_truth", "threshold", "tp", "fp", "fn", "tn"]


@dataclass(eq=False, repr=False)
class ModelStudy:
    """The result of ``compare_models``.

    Attributes
    ----------
    env, records
        The predictors, and the presences by source.
    models, failures
        By ``(source, model)``: the fitted ``Model``, or why there is none.
    maps
        Lazy suitability along ``source`` and ``model``; NaN where a fit failed.
    survey
        The predictors at the usable survey sites, with ``observed`` and ``region``.
    ratings
        Your regional ratings, by ``(source, model)``.
    """

    env: xr.Dataset
    records: Mapping[str, Points]
    models: dict[tuple[str, str], Model]
    failures: dict[tuple[str, str], str]
    maps: Map
    survey: pd.DataFrame
    ratings: Ratings

    @property
    def plot(self) -> AlgorithmFigures:
        """The paper's figures."""
        return AlgorithmFigures(self)

    @cached_property
    def sources(self) -> pd.DataFrame:
        """Table 1: each source's points before and after thinning, and its convex hull."""
        return describe_sources(self.env, self.records)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Every metric on the survey, and the ``ground_truth`` score; a row per model fitted.

        As in the paper, each threshold maximises TSS on the survey itself.
        """
        dims = Grid.of(self.maps).dims
        lowest = self.maps.fillna(np.inf).min(dims)
        highest = self.maps.fillna(-np.inf).max(dims)
        lowest, highest = compute([lowest, highest], "map ranges")
        observed = self.survey["observed"]
        rows = {}
        for key, model in self.models.items():
            predicted = model.predict(self.survey)
            at = dict(zip(_KEY, key, strict=True))
            truth = ground_truth_score(
                observed,
                predicted,
                regions=self.survey["region"],
                map_range=(float(lowest.sel(at)), float(highest.sel(at))),
                ratings=self.ratings.get(key),
            )
            rows[key] = {"ground_truth": truth, **evaluate(observed, predicted)}
        return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(rows, names=_KEY))

    def rated(self, ratings: Ratings) -> ModelStudy:
        """This study with your regional ratings, made after seeing the maps.

        Parameters
        ----------
        ratings
            By ``(source, model)``, the ``ratings`` of ``ground_truth_score``.

        Returns
        -------
        ModelStudy
            A copy, whose ground-truth scores include them.
        """
        for key in ratings:
            check_choice("(source, model)", key, self.models)
        return replace(self, ratings=ratings)

    @described(select_models)
    def ranking(self, metrics: Sequence[str] = ("auc", "mae")) -> pd.DataFrame:
        """``select_models`` on the scores.

        Returns
        -------
        pandas.DataFrame
            A row per source and model, best first.
        """
        return select_models(self.scores, metrics)

    @described(track_metrics)
    def track_metrics(self, *, max_correlation: float = 0.8, max_vif: float = 5) -> MetricTracking:
        """Table 2: which metrics predict the ground-truth score.

        Returns
        -------
        MetricTracking
            As from ``xsdm.evaluation.track_metrics``.
        """
        metrics = self.scores.drop(columns=_NOT_METRICS)
        truth = self.scores["ground_truth"]
        return track_metrics(metrics, truth, max_correlation=max_correlation, max_vif=max_vif)

    @cached_property
    def clusters(self) -> MapClusters:
        """``cluster_maps`` of the models that were fitted."""
        fitted = [
            self.maps.sel(source=source, model=model, drop=True) for source, model in self.models
        ]
        labels = pd.Index([f"{source}, {model}" for source, model in self.models], name="fit")
        return cluster_maps(xr.concat(fitted, labels))


def _survey(
    stack: Stack, truth: pd.DataFrame, observed: str | None, regions: str | None
) -> pd.DataFrame:
    observed = observed or find_column(truth.columns, *_OBSERVED_COLUMNS)
    if observed is None:
        raise ValueError("Name the survey's column of 0 and 1 with observed=....")
    for column in filter(None, (observed, regions)):
        check_choice("column", column, truth.columns)
    table = pd.DataFrame(values_at(stack, *locate(stack.grid, truth)))
    table["observed"] = truth[observed].to_numpy()
    table["region"] = truth[regions].to_numpy() if regions else 0
    usable = table.dropna(subset=[*stack.names, "observed"])
    if len(usable) < len(table):
        warn(
            f"Left out {len(table) - len(usable):,} survey sites without predictors or an "
            "observation."
        )
    # Refuse a bad survey before the fits, not after.
    evaluate(usable["observed"], np.zeros(len(usable)))
    return usable


def _as_in_the_paper(model: ModelLike) -> ModelLike:
    return GLM(terms="linear") if isinstance(model, str) and model == "glm" else model


@described()
def compare_models(
    env: xr.Dataset,
    sources: Mapping[str, Points],
    *,
    truth: pd.DataFrame,
    models: Iterable[str] | Mapping[str, ModelLike] = tuple(ALGORITHMS),
    masks: Mapping[str, xr.DataArray] | xr.DataArray | None = None,
    observed: str | None = None,
    regions: str | None = None,
    ratings: Ratings | None = None,
    pca: bool | PCA = True,
    response: Literal[False] | None = None,
    random_state: RandomState = None,
) -> ModelStudy:
    """Fit every model to every source of records, and judge them all on an independent survey.

    A fit that fails is recorded in ``failures``, and the rest finish.

    Parameters
    ----------
    sources
        Presences, by name.
    truth, observed, regions
        The survey's points, its column of 0 and 1, and optionally its column of regions.
    models
        Names, or a mapping from labels to anything that ``fit`` takes. By default all 13.
        "glm" has linear terms only, as in the paper.
    masks
        Where to draw background: one mask, or one for each source that needs it.
    ratings
        Your regional ratings by ``(source, model)``; see ``ground_truth_score``.
    pca
        True fits a PCA to the whole grid. For another area, pass ``env.sdm.pca(mask=...)``.
    response
        False says that every row of the sources is a presence, whatever their other columns.

    Returns
    -------
    ModelStudy
        The models and maps, with the paper's tables, and its figures under ``plot``.
    """
    stack = Stack.of(env).flat("Fitting")
    seed = as_seed(random_state)
    named = models if isinstance(models, Mapping) else {name: name for name in as_names(models)}
    recipes = {label: as_recipe(_as_in_the_paper(model)) for label, model in named.items()}
    areas = masks if isinstance(masks, Mapping) else dict.fromkeys(sources, masks)
    for name in areas:
        check_choice("source", name, sources)
    survey = _survey(stack, truth, observed, regions)
    axes = components(env) if pca is True else pca
    # One assembly serves all the models, so it keeps to what each of them needs.
    members = list(recipes.values())

    def gather(name: str) -> Plan:
        # As in the paper, a mask bounds the background, and leaves the presences alone.
        background = sample_background(
            env, BACKGROUND_SIZE, mask=areas.get(name), random_state=derive(seed, name)
        )
        call = OneSpecies(
            sources[name],
            members,
            background=background,
            response=response,
            one_species=True,
            pca=axes,
            cv=None,
        )
        return Plan.of(call, env)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*took each once", SDMWarning)
        plans = {name: attempt(gather, name) for name in sources}

    def fit(key: tuple[str, str]) -> Model | str:
        source, label = key
        plan = plans[source]
        if isinstance(plan, str):
            return plan
        about = plan.about | {"background": "random cells of the source's mask"}
        own = replace(plan, recipe=recipes[label], seed=derive(seed, *key), about=about)
        return attempt(own.fit, "")

    keys = list(product(sources, recipes))
    outcomes = dict(zip(keys, map_fits(fit, keys, "fit"), strict=True))
    fitted = {key: model for key, model in outcomes.items() if isinstance(model, Model)}
    failures = {key: reason for key, reason in outcomes.items() if isinstance(reason, str)}
    announce_batch(fitted, failures)
    maps = map_table(env, fitted, {"source": list(sources), "model": list(recipes)})
    study = ModelStudy(env, sources, fitted, failures, cast(Map, maps), survey, ratings={})
    return study.rated(ratings or {})
