"""Accuracy on the NCEAS benchmark.

Models learn from the presence-only records of Elith et al. (2020), with the predictors of Valavi
et al. (2022), and are scored on the independent surveys. A region's figure is the mean over its
species, and "Mean" is over the regions. A species without a model scores 0.5. Every fit has
`cv=None` and default settings.

**The default ensemble was chosen on these same three regions**, so its lead here is likely to be
larger than elsewhere. For comparison, Valavi et al. (2022) report mean AUCs for these regions of
0.736 for Java Maxent and 0.739 for their best ensemble, with 50,000 background points.
"""

import contextlib
import json
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import dask
import numpy as np
import pandas as pd

import xsdm
from xsdm.evaluation import auc


def fit_region(records, background, about, model, names):
    options = {
        "predictors": about["predictors"],
        "categorical": about["categorical"],
        "cv": None,
        "random_state": 0,
    }
    if background is None:
        return xsdm.fit_species(records, model, by="spid", group="group", species=names, **options)
    fitted = {}
    for name in names:
        own = records[records["spid"] == name]
        with contextlib.suppress(xsdm.CannotFitError):
            fitted[name] = xsdm.fit(own, model, background=background, **options)
    return fitted


def score_region(folder, about, model, target_group, most):
    """The mean AUC and correlation, and how many species have no model."""
    records = pd.read_csv(folder / "train_po.csv.gz")
    background = None if target_group else pd.read_csv(folder / "train_bg.csv.gz")
    names = records["spid"].unique()[:most]
    with dask.config.set(num_workers=1):
        fitted = fit_region(records, background, about, model, names)
    groups = records.groupby("spid")["group"].first()[names]
    scores = []
    for group, members in groups.groupby(groups):
        env = pd.read_csv(folder / about["groups"][group]["test_env"])
        seen = pd.read_csv(folder / about["groups"][group]["test_pa"])
        for name in members.index:
            if name not in fitted:
                scores.append((0.5, 0))
                continue
            predicted = pd.Series(fitted[name].predict(env))
            scores.append((auc(seen[name], predicted), np.nan_to_num(predicted.corr(seen[name]))))
    return *np.mean(scores, axis=0), len(names) - len(fitted)


def score(root, most, job):
    warnings.simplefilter("ignore")
    model, target_group = job
    regions = json.loads((root / "regions.json").read_text())
    found = {
        region: score_region(root / region, about, model, target_group, most)
        for region, about in regions.items()
    }
    areas, correlations, failures = zip(*found.values(), strict=True)
    row = {"Model": model, "Mean AUC": f"{np.mean(areas):.4f}"}
    row |= {"Correlation": np.mean(correlations), "Failed": sum(failures)}
    return row | {region: f"{own[0]:.3f}, {own[1]:.2f}" for region, own in found.items()}


def run(settings):
    root = settings.nceas or settings.data / "nceas"
    names = settings.size(["ensemble", *xsdm.models.ALGORITHMS], ["maxent"])
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        job = partial(score, root, settings.size(None, 1))
        random, group = (pool.map(job, [(name, kind) for name in names]) for kind in (False, True))
        yield "`xsdm.fit` with random background (by region: AUC, correlation)", random
        yield "`xsdm.fit_species` with target-group background", group
