"""Accuracy on the NCEAS benchmark.

Models learn from the presence-only records of Elith et al. (2020), with the predictors of Valavi
et al. (2022), and are scored on the independent surveys. A region's figure is the mean over its
species, and "Mean" is over the regions. A species without a model scores 0.5. Every fit has
`cv=None` and default settings.

**The default ensemble was chosen on these same three regions**, so its lead here is likely to be
larger than elsewhere. For comparison, Valavi et al. (2022) report mean AUCs for these regions of
0.736 for Java Maxent and 0.739 for their best ensemble, with 50,000 background points.
**Published figures use no coordinates**, so the rows with `spatial=True` do not compare with them.

With `survey=`, each species' records and random background are joined by 200 random sites of its
survey, or half where there are under 400, and the other sites are scored. A species is left out if
those sites hold fewer than two presences or two absences. "Survey alone" is the default for one
species' survey. Only the models that see the survey give probabilities, as the log loss shows.

**The settings for `spatial=True` and `survey=` were also chosen on these three regions.** For the
first, those are how fast the odds fall with the distance to a record, and the size of the target
group's surface. With random background, choosing that rate on two regions and scoring the third
cut the mean gain in AUC from 0.009 to 0.007, and in AWT every rate tried lost accuracy. For the
second, they are the priors of the Gaussian process, and the kind and share of the forest. They were
chosen on other draws of survey sites than the one below. The same check of the last twelve
candidates cost under 0.001; another draw moves the mean by about 0.002.
"""

import contextlib
import json
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context

import dask
import geopandas as gpd
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

import xsdm
from xsdm.evaluation import auc

SURVEY_SITES = 200
SCORES = ["auc", "correlation", "log loss", "failed"]


@dataclass(frozen=True)
class Region:
    records: pd.DataFrame
    background: pd.DataFrame
    surveys: dict
    """For each group of species: the sites' predictors, and a column per species."""
    options: dict

    @classmethod
    def read(cls, folder, about):
        def located(name):
            table = pd.read_csv(folder / name)
            points = gpd.points_from_xy(table["x"], table["y"])
            return gpd.GeoDataFrame(table, geometry=points, crs=about["crs"])

        surveys = {
            group: (located(files["test_env"]), pd.read_csv(folder / files["test_pa"]))
            for group, files in about["groups"].items()
        }
        options = {key: about[key] for key in ("predictors", "categorical")}
        options |= {"cv": None, "random_state": 0}
        return cls(located("train_po.csv.gz"), located("train_bg.csv.gz"), surveys, options)

    def records_of(self, name):
        return self.records[self.records["spid"] == name]

    def survey_of(self, name):
        sites, seen = self.surveys[self.records_of(name)["group"].iloc[0]]
        return sites.assign(seen=seen[name])

    def fit(self, name, model, **options):
        own = self.records_of(name)
        return xsdm.fit(own, model, background=self.background, **self.options, **options)


def from_records(region, names, model, *, target_group=False, spatial=False):
    """For each species: what was seen at the test sites, and what was predicted or None."""
    fitted = {}
    if target_group:
        options = {"by": "spid", "group": "group", "species": names, "spatial": spatial}
        fitted = xsdm.fit_species(region.records, model, **options, **region.options)
    for name in () if target_group else names:
        with contextlib.suppress(xsdm.CannotFitError):
            fitted[name] = region.fit(name, model, spatial=spatial)
    for name in names:
        test = region.survey_of(name)
        yield test["seen"], fitted[name].predict(test) if name in fitted else None


def with_survey(region, names, model, *, records=True, survey=True, spatial=False):
    """As ``from_records``, but some of the test sites are learned from, and not scored."""
    for number, name in enumerate(names):
        sites = region.survey_of(name).sample(frac=1, random_state=number)
        size = min(SURVEY_SITES, len(sites) // 2)
        learn, test = sites[:size], sites[size:]
        if learn["seen"].value_counts().reindex([0, 1], fill_value=0).min() < 2:
            continue
        predicted = None
        with contextlib.suppress(xsdm.CannotFitError):
            if records:
                options = {"survey": learn, "response": "seen"} if survey else {}
                fitted = region.fit(name, model, spatial=spatial, **options)
            else:
                fitted = xsdm.fit(learn, model, response="seen", **region.options)
            predicted = fitted.predict(test)
        yield test["seen"], predicted


def species_scores(seen, predicted):
    if predicted is None:
        return {"auc": 0.5, "correlation": 0, "failed": 1}
    return {
        "auc": auc(seen, predicted),
        "correlation": np.nan_to_num(seen.corr(pd.Series(predicted, seen.index))),
        "log loss": log_loss(seen, predicted.astype(float)),
        "failed": 0,
    }


def score(root, most, job):
    warnings.simplefilter("ignore")
    label, predictions = job
    scores = {}
    for name, about in json.loads((root / "regions.json").read_text()).items():
        region = Region.read(root / name, about)
        with dask.config.set(num_workers=1):
            pairs = predictions(region, region.records["spid"].unique()[:most])
            scores[name] = pd.DataFrame([species_scores(*pair) for pair in pairs], columns=SCORES)
    means = pd.DataFrame({name: own.mean() for name, own in scores.items()})
    overall = means.mean(axis=1)
    row = {"Model": label, "Mean AUC": f"{overall['auc']:.4f}"}
    row["Correlation"] = overall["correlation"]
    if predictions.func is with_survey:
        row |= {"Log loss": overall["log loss"], "Species": sum(map(len, scores.values()))}
    row["Failed"] = int(sum(own["failed"].sum() for own in scores.values()))
    return row | {
        name: f"{own['auc']:.3f}, {own['correlation']:.2f}" for name, own in means.items()
    }


def tables(models, default):
    """By its heading, each table's rows: a label, and what gives the predictions."""
    group = partial(from_records, target_group=True)
    both = partial(with_survey, model=default)
    return {
        "`xsdm.fit` with random background (by region: AUC, correlation)": {
            model: partial(from_records, model=model) for model in models
        },
        "`xsdm.fit_species` with target-group background": {
            model: partial(group, model=model) for model in models
        },
        "The default ensemble with `spatial=True`": {
            "random background": partial(from_records, model=default, spatial=True),
            "target-group background": partial(group, model=default, spatial=True),
        },
        "Records with `survey=`": {
            "records alone": partial(both, survey=False),
            "survey alone": partial(both, records=False),
            "both": both,
            "both, glm": partial(both, model="glm"),
            "both, `spatial=True`": partial(both, spatial=True),
        },
    }


def run(settings):
    root = settings.nceas or settings.data / "nceas"
    models = settings.size(["ensemble", *xsdm.models.ALGORITHMS], ["maxent"])
    job = partial(score, root, settings.size(None, 1))
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        started = {
            heading: pool.map(job, rows.items())
            for heading, rows in tables(models, default=models[0]).items()
        }
        yield from started.items()
