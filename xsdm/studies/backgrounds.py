"""The comparison of pseudo-absence schemes of Cerasoli et al. (2017)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.messages import check_choice
from xsdm.common.parallel import map_threads
from xsdm.common.schema import as_names
from xsdm.common.seeds import RandomState, as_seed, derive
from xsdm.evaluation.autocorrelation import record_autocorrelation
from xsdm.evaluation.comparison import compare_samples
from xsdm.evaluation.thresholds import Confusion, find_threshold, tss_curve
from xsdm.explain import contributions, interactions
from xsdm.fitting.fit import fit_rasters
from xsdm.fitting.model import Model
from xsdm.grid.geodesy import size_range
from xsdm.grid.grid import Grid
from xsdm.grid.points import as_points
from xsdm.models.brt import BRT
from xsdm.prepare.background import sample_background, target_group_background
from xsdm.prepare.clean import clean
from xsdm.project.area import area
from xsdm.project.predict import predict
from xsdm.sites.response import standard_marks
from xsdm.sites.table import NONE
from xsdm.studies.background_figures import BackgroundFigures
from xsdm.studies.layout import map_table

SCHEMES = ("UTGB", "WTGB", "RDM")
_KEY = ["species", "scheme"]
_TOP = 3


@dataclass(eq=False, repr=False)
class BackgroundStudy:
    """The result of ``compare_backgrounds``. Tables are computed when first read.

    Attributes
    ----------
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
    models: dict[tuple[Any, str], Model]
    backgrounds: dict[tuple[Any, str], pd.DataFrame]
    mask: xr.DataArray | None

    @property
    def species(self) -> list[Any]:
        return list(dict.fromkeys(name for name, _ in self.models))

    @property
    def tables(self) -> dict[int, pd.DataFrame]:
        """The paper's tables, by number."""
        parts = (
            self.counts,
            self.performance,
            self.thresholds,
            self.areas,
            self.contributions,
            self.interactions,
        )
        return dict(enumerate(parts, 1))

    @property
    def plot(self) -> BackgroundFigures:
        """The paper's figures."""
        return BackgroundFigures(self)

    def _each(self, make: Any) -> pd.DataFrame:
        parts = {key: make(model) for key, model in self.models.items()}
        return pd.concat(parts, names=_KEY)

    @cached_property
    def counts(self) -> pd.DataFrame:
        """Table 1: presences, and pseudo-absences in each fit."""
        rows: dict[Any, dict[str, int]] = {name: {} for name in self.species}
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
            return (
                pd.DataFrame([own.mean() for own in folds]) if folds[1:] else folds[0]
            ).rename_axis("sample")

        return self._each(of)

    @cached_property
    def performance(self) -> pd.DataFrame:
        """Table 2: means and standard errors. The paper's deviance is ``deviance_per_row``."""
        groups = self.samples.groupby(_KEY, sort=False)
        table = groups.mean().join(groups.sem().add_suffix("_se"))
        table["trees"] = [
            np.mean([e.n_trees_ for e in model.estimators]) for model in self.models.values()
        ]
        return table[[*(name + suffix for name in self.samples for suffix in ("", "_se")), "trees"]]

    def tests(self, metrics: Iterable[str] = ("auc", "deviance_explained")) -> pd.DataFrame:
        """``compare_samples`` between the schemes, for each species and metric."""
        found = {
            (name, metric): compare_samples({s: self.sample(name, s, metric) for s in SCHEMES})
            for name in self.species
            for metric in as_names(metrics)
        }
        return pd.concat(found, names=["species", "metric"]).droplevel(-1)

    def sample(self, species: Any, scheme: str, metric: str) -> Array:
        """One column of ``samples`` for one model."""
        check_choice("metric", metric, self.samples.columns)
        return np.asarray(self.samples.groupby(_KEY)[metric].get_group((species, scheme)))

    def autocorrelation(self, cell_km: float | None = None, **options: Any) -> pd.DataFrame:
        """Moran's I of each species' records, and of all, in squares of 1 km or a cell."""
        km = cell_km or max(1.0, float(size_range(Grid.of(self.env))[1].max()))
        sets = {name: self.records[self.records[self.by] == name] for name in self.species} | {
            "all": self.records
        }
        within = self.env if self.mask is None else self.mask
        rows = {
            name: record_autocorrelation(own, cell_km=km, within=within, **options)
            for name, own in sets.items()
        }
        return pd.DataFrame(rows).T.rename_axis("species")

    @staticmethod
    def _fitted(model: Model) -> list[tuple[Array, Array]]:
        """Each replicate's observations, and its predictions for them."""
        data = model.training
        replicates = (
            [data]
            if (data.replicate == NONE).all()
            else [data[data.y | (data.replicate == k)] for k in range(len(model.estimators))]
        )
        return [
            (own.y, e.predict_proba(own.table)[:, 1])
            for own, e in zip(replicates, model.estimators, strict=True)
        ]

    @cached_property
    def tss_curves(self) -> pd.DataFrame:
        """TSS on the training data by threshold, with a column per model."""
        curves = {
            key: np.mean([tss_curve(*fit) for fit in self._fitted(m)], axis=0)
            for key, m in self.models.items()
        }
        return pd.DataFrame(curves, tss_curve([0, 1], [0, 1]).index).rename_axis(columns=_KEY)

    @cached_property
    def thresholds(self) -> pd.DataFrame:
        """Table 3: both thresholds and their TSS, on the training data as in the paper."""

        def of(y: Array, p: Array) -> list[float]:
            cuts = find_threshold(y, p, "p10"), find_threshold(y, p, "max_tss_grid")
            return [value for cut in cuts for value in (cut, float(Confusion.at(y, p, cut).tss))]

        rows = [
            np.mean([of(*fit) for fit in self._fitted(m)], axis=0) for m in self.models.values()
        ]
        columns = ["p10_threshold", "p10_tss", "max_tss_threshold", "max_tss"]
        return pd.DataFrame(rows, pd.MultiIndex.from_tuples(self.models, names=_KEY), columns)

    @cached_property
    def maps(self) -> xr.DataArray:
        """Lazy suitability along ``species`` and ``scheme``, within the mask."""
        return self._masked(
            map_table(self.env, self.models, {"species": self.species, "scheme": SCHEMES})
        )

    def replicate_maps(self, species: Any) -> xr.DataArray:
        """The maps that RDM averages, along ``replicate``."""
        return self._masked(
            predict(
                self.env, dict(enumerate(self.models[species, "RDM"].estimators)), dim="replicate"
            )
        )

    def _masked(self, maps: xr.DataArray) -> xr.DataArray:
        return (
            maps
            if self.mask is None
            else maps.where(Grid.of(maps).align(self.mask, "mask").fillna(0) != 0)
        )

    @cached_property
    def areas(self) -> pd.DataFrame:
        """Table 4: hectares and per cent in five classes."""
        return area(self.maps)[["hectares", "percent"]]

    @cached_property
    def contributions(self) -> pd.DataFrame:
        """Table 5: the three predictors that contribute most."""
        return self._each(lambda model: contributions(model).head(_TOP).to_frame())

    @cached_property
    def interactions(self) -> pd.DataFrame:
        """Table 6: the interactions among those three."""
        return self._each(
            lambda model: interactions(model, contributions(model).index[:_TOP]).to_frame()
        )


def compare_backgrounds(
    env: xr.Dataset,
    records: Any,
    *,
    by: str,
    species: Iterable[Any] | None = None,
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
    by, species
        The column that names the species, and those to model; by default all.
    model
        By default the paper's: a rate of 0.001, 5 splits, and a bag fraction of 0.5 or 0.75.
    per
        "record" counts every record, as the paper does. "cell" counts each cell once, and leaves
        the species' own cells out of its target group.
    mask
        The study area, which bounds the random points, the maps and their areas.
    response
        False says that every row is a presence, whatever the other columns.
    """
    check_choice("value of per", per, ("record", "cell"))
    model = BRT(learning_rate=0.001, bag_fraction=(0.5, 0.75)) if model is None else model
    if not isinstance(model, BRT) or model.n_trees is not None or replicates < 2:
        raise ValueError(
            "The study needs a BRT that chooses its own n_trees, and at least 2 replicates."
        )
    seed, records = (
        as_seed(random_state),
        as_points(records, Grid.of(env).crs).reset_index(drop=True),
    )
    if response is None:
        standard_marks(records, [by, "snapped", *env.data_vars])
    dropped = clean(env, records, by=by, response=response)[1].query("reason != 'duplicate'")
    records = records.drop(dropped.index)
    backgrounds, presences = dict[tuple[Any, str], Any](), {}
    for name in as_names(species) or records[by].dropna().unique():
        check_choice("species", name, records[by].unique())
        own, others = records[records[by] == name], records[records[by] != name]
        presences[name] = own if per == "record" else target_group_background(env, own)
        group = target_group_background(
            env, others, exclude=own if per == "cell" else None, per=per
        )
        options: dict[str, Any] = {
            "mask": mask,
            "exclude": own,
            "replicates": replicates,
            "random_state": derive(seed, name),
        }
        random = sample_background(env, len(presences[name]), **options)
        group = group.drop(columns="replicate", errors="ignore")
        backgrounds |= {(name, "UTGB"): group, (name, "WTGB"): group, (name, "RDM"): random}

    def fit(key: tuple[Any, str]) -> Model:
        options: dict[str, Any] = {
            "subsample": False,
            "thin": False,
            "response": False,
            "one_species": True,
            "cv": None,
            "random_state": derive(seed, key[0]),
        }
        return fit_rasters(
            env,
            presences[key[0]],
            model,
            background=backgrounds[key],
            balance=key[1] == "WTGB",
            **options,
        )

    models = dict(zip(backgrounds, map_threads(fit, backgrounds, "fit"), strict=True))
    return BackgroundStudy(env, records, dropped, by, models, backgrounds, mask)
