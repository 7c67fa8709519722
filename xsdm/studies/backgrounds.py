"""The comparison of pseudo-absence schemes of Cerasoli et al. (2017)."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias, cast

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.labelled import Map
from xsdm.common.messages import check_choice
from xsdm.common.schema import as_names
from xsdm.common.seeds import RandomState, as_seed, derive
from xsdm.evaluation.autocorrelation import record_autocorrelation
from xsdm.evaluation.comparison import compare_samples
from xsdm.evaluation.thresholds import Confusion, find_threshold, tss_curve
from xsdm.explain import contributions, interactions
from xsdm.fitting.fit import fit_rasters
from xsdm.fitting.model import Model
from xsdm.fitting.training import map_fits
from xsdm.grid.geodesy import size_range
from xsdm.grid.grid import Grid
from xsdm.grid.points import Points, as_points
from xsdm.models.brt import BRT
from xsdm.prepare.background import sample_background, target_group_background
from xsdm.prepare.clean import clean
from xsdm.project.area import area
from xsdm.project.predict import predict
from xsdm.sites.response import standard_marks
from xsdm.sites.table import NONE
from xsdm.studies.background_figures import LEADING, BackgroundFigures
from xsdm.studies.layout import map_table

Key: TypeAlias = tuple[Hashable, str]
"""A species and a scheme."""

SCHEMES = ("UTGB", "WTGB", "RDM")
_KEY = ["species", "scheme"]


@dataclass(eq=False, repr=False)
class BackgroundStudy:
    """The result of ``compare_backgrounds``. Tables are computed when first read.

    Attributes
    ----------
    env, by, mask
        As given.
    models, backgrounds
        By ``(species, scheme)``. For RDM, the points have a ``replicate`` column, and the model's
        ``estimators`` are the replicates.
    records, dropped
        The records used, and those that could not be, with the reason.
    """

    env: xr.Dataset
    records: pd.DataFrame
    dropped: pd.DataFrame
    by: str
    models: dict[Key, Model]
    backgrounds: dict[Key, pd.DataFrame]
    mask: xr.DataArray | None

    @property
    def species(self) -> list[Hashable]:
        return list(dict.fromkeys(name for name, _ in self.models))

    @property
    def tables(self) -> dict[int, pd.DataFrame]:
        """The paper's tables, by number."""
        return {
            1: self.counts,
            2: self.performance,
            3: self.thresholds,
            4: self.areas,
            5: self.contributions,
            6: self.interactions,
        }

    @property
    def plot(self) -> BackgroundFigures:
        """The paper's figures."""
        return BackgroundFigures(self)

    def _each(self, make: Callable[[Model], pd.DataFrame]) -> pd.DataFrame:
        parts = {key: make(model) for key, model in self.models.items()}
        return pd.concat(parts, names=_KEY)

    @cached_property
    def counts(self) -> pd.DataFrame:
        """Table 1: presences, and pseudo-absences in each fit."""
        rows: dict[Hashable, dict[str, int]] = {name: {} for name in self.species}
        for (name, scheme), model in self.models.items():
            rows[name] |= {
                "presences": model.counts["presences"],
                scheme: model.counts["background"] // len(model.estimators),
            }
        return pd.DataFrame(rows).T.rename_axis("species")

    @cached_property
    def samples(self) -> pd.DataFrame:
        """What the paper compares: each fold of UTGB and WTGB, and each RDM replicate's mean."""

        def of(model: Model) -> pd.DataFrame:
            folds = [estimator.cv_folds_ for estimator in model.estimators]
            table = pd.DataFrame([own.mean() for own in folds]) if len(folds) > 1 else folds[0]
            return table.rename_axis("sample")

        return self._each(of)

    @cached_property
    def performance(self) -> pd.DataFrame:
        """Table 2: means and standard errors. The paper's deviance is ``deviance_per_row``."""
        groups = self.samples.groupby(_KEY, sort=False)
        table = groups.mean().join(groups.sem().add_suffix("_se"))
        table["trees"] = [
            np.mean([e.n_trees_ for e in model.estimators]) for model in self.models.values()
        ]
        columns = [name + suffix for name in self.samples for suffix in ("", "_se")]
        return table[[*columns, "trees"]]

    def tests(self, metrics: Iterable[str] = ("auc", "deviance_explained")) -> pd.DataFrame:
        """``compare_samples`` between the schemes, for each species and metric.

        Parameters
        ----------
        metrics
            Columns of ``samples``.

        Returns
        -------
        pandas.DataFrame
            By species and metric, a row for each pair of schemes.
        """
        found = {
            (name, metric): compare_samples({s: self.sample(name, s, metric) for s in SCHEMES})
            for name in self.species
            for metric in as_names(metrics)
        }
        return pd.concat(found, names=["species", "metric"]).droplevel(-1)

    def sample(self, species: Hashable, scheme: str, metric: str) -> Array:
        """One column of ``samples`` for one model.

        Parameters
        ----------
        species
            One of those modelled.
        scheme
            "UTGB", "WTGB" or "RDM".
        metric
            The column.

        Returns
        -------
        numpy.ndarray
            A value for each fold, or for RDM each replicate.
        """
        check_choice("metric", metric, self.samples.columns)
        return np.asarray(self.samples.groupby(_KEY)[metric].get_group((species, scheme)))

    @described(record_autocorrelation)
    def autocorrelation(
        self,
        cell_km: float | None = None,
        *,
        neighbours: str = "queen",
        style: str = "W",
        assumption: str = "randomisation",
    ) -> pd.DataFrame:
        """Moran's I of each species' records, and of all.

        Parameters
        ----------
        cell_km
            The side of the squares in which records are counted; by default that of a cell, and at
            least 1 km.

        Returns
        -------
        pandas.DataFrame
            A row of ``morans_i`` per species, and one named "all".
        """
        km = cell_km or max(1.0, float(size_range(Grid.of(self.env))[1].max()))
        sets = {name: self.records[self.records[self.by] == name] for name in self.species}
        sets["all"] = self.records
        rows = {
            name: record_autocorrelation(
                own,
                cell_km=km,
                within=self.env if self.mask is None else self.mask,
                neighbours=neighbours,
                style=style,
                assumption=assumption,
            )
            for name, own in sets.items()
        }
        return pd.DataFrame(rows).T.rename_axis("species")

    @cached_property
    def tss_curves(self) -> pd.DataFrame:
        """TSS on the training data by threshold, with a column per model."""
        curves = {
            key: np.mean([tss_curve(*fit) for fit in _fitted(model)], axis=0)
            for key, model in self.models.items()
        }
        return pd.DataFrame(curves, tss_curve([0, 1], [0, 1]).index).rename_axis(columns=_KEY)

    @cached_property
    def thresholds(self) -> pd.DataFrame:
        """Table 3: both thresholds and their TSS, on the training data as in the paper."""

        rows = [
            np.mean([_thresholds(*fit) for fit in _fitted(model)], axis=0)
            for model in self.models.values()
        ]
        columns = ["p10_threshold", "p10_tss", "max_tss_threshold", "max_tss"]
        return pd.DataFrame(rows, pd.MultiIndex.from_tuples(self.models, names=_KEY), columns)

    @cached_property
    def maps(self) -> Map:
        """Lazy suitability along ``species`` and ``scheme``, within the mask."""
        maps = map_table(self.env, self.models, {"species": self.species, "scheme": SCHEMES})
        return self._masked(maps)

    def replicate_maps(self, species: Hashable) -> Map:
        """The maps that RDM averages.

        Parameters
        ----------
        species
            One of those modelled.

        Returns
        -------
        xarray.DataArray
            Suitability along ``replicate``, within the mask.
        """
        replicates = dict(enumerate(self.models[species, "RDM"].estimators))
        return self._masked(predict(self.env, replicates, dim="replicate"))

    def _masked(self, maps: xr.DataArray) -> Map:
        if self.mask is not None:
            inside = Grid.of(maps).align(self.mask, "mask").fillna(0) != 0
            maps = maps.where(inside)
        return cast(Map, maps)

    @cached_property
    def areas(self) -> pd.DataFrame:
        """Table 4: hectares and per cent in five classes."""
        return pd.DataFrame(area(self.maps))[["hectares", "percent"]]

    @cached_property
    def contributions(self) -> pd.DataFrame:
        """Table 5: the three predictors that contribute most."""
        return self._each(lambda model: contributions(model).head(LEADING).to_frame())

    @cached_property
    def interactions(self) -> pd.DataFrame:
        """Table 6: the interactions among those three."""
        return self._each(
            lambda model: interactions(model, contributions(model).index[:LEADING]).to_frame()
        )


def _fitted(model: Model) -> list[tuple[Array, Array]]:
    """Each replicate's observations, and its predictions for them."""
    sites = model.training
    if (sites.replicate == NONE).all():
        replicates = [sites]
    else:
        replicates = [sites[sites.y | (sites.replicate == k)] for k in range(len(model.estimators))]
    return [
        (own.y, estimator.predict_proba(own.table)[:, 1])
        for own, estimator in zip(replicates, model.estimators, strict=True)
    ]


def _thresholds(y: Array, p: Array) -> list[float]:
    """Each of the paper's two thresholds, followed by its TSS."""
    row = []
    for rule in "p10", "max_tss_grid":
        cut = find_threshold(y, p, rule)
        row += [cut, float(Confusion.at(y, p, cut).tss)]
    return row


@described()
def compare_backgrounds(
    env: xr.Dataset,
    records: Points,
    *,
    by: str,
    species: Iterable[Hashable] | None = None,
    model: BRT | None = None,
    per: str = "record",
    replicates: int = 4,
    mask: xr.DataArray | None = None,
    response: Literal[False] | None = None,
    random_state: RandomState = None,
) -> BackgroundStudy:
    """Fit boosted trees to each species under three schemes of pseudo-absences.

    UTGB uses the other species' records as they are. WTGB weights them to sum to the presences.
    RDM draws as many random cells as there are presences, never a presence's, and averages over
    ``replicates``.

    Parameters
    ----------
    records
        Of all the species: a GeoDataFrame, or a table with coordinate columns.
    by, species
        The column that names the species, and those to model; by default all.
    model
        By default the paper's: a rate of 0.001, 5 splits, and a bag fraction of 0.5 or 0.75.
    per
        "record" counts every record, as the paper does. "cell" counts each cell once, and leaves
        the species' own cells out of its target group.
    replicates
        How many sets of random cells RDM draws.
    mask
        The study area, which bounds the random points, the maps and their areas.
    response
        False says that every row is a presence, whatever the other columns.

    Returns
    -------
    BackgroundStudy
        The models and maps, with the paper's ``tables``, and its figures under ``plot``.
    """
    check_choice("value of per", per, ("record", "cell"))
    model = BRT(learning_rate=0.001, bag_fraction=(0.5, 0.75)) if model is None else model
    if not isinstance(model, BRT) or model.n_trees is not None or replicates < 2:
        raise ValueError(
            "The study needs a BRT that chooses its own n_trees, and at least 2 replicates."
        )
    seed = as_seed(random_state)
    records = as_points(records, Grid.of(env).crs).reset_index(drop=True)
    if response is None:
        standard_marks(records, [by, "snapped", *env.data_vars])
    _, dropped = clean(env, records, by=by, response=response)
    dropped = dropped[dropped["reason"] != "duplicate"]
    records = records.drop(dropped.index)
    backgrounds: dict[Key, pd.DataFrame] = {}
    presences = {}
    for name in as_names(species) or records[by].dropna().unique():
        check_choice("species", name, records[by].unique())
        own = records[records[by] == name]
        others = records[records[by] != name]
        presences[name] = own if per == "record" else target_group_background(env, own)
        excluded = own if per == "cell" else None
        group = target_group_background(env, others, exclude=excluded, per=per)
        group = group.drop(columns="replicate", errors="ignore")
        random = sample_background(
            env,
            len(presences[name]),
            mask=mask,
            exclude=own,
            replicates=replicates,
            random_state=derive(seed, name),
        )
        backgrounds |= {(name, "UTGB"): group, (name, "WTGB"): group, (name, "RDM"): random}

    def fit(key: Key) -> Model:
        name, scheme = key
        return fit_rasters(
            env,
            presences[name],
            model,
            background=backgrounds[key],
            balance=scheme == "WTGB",
            subsample=False,
            thin=False,
            response=False,
            one_species=True,
            cv=None,
            random_state=derive(seed, name),
        )

    models = dict(zip(backgrounds, map_fits(fit, backgrounds, "fit"), strict=True))
    return BackgroundStudy(env, records, dropped, by, models, backgrounds, mask)
