"""Accuracy on the NCEAS benchmark.

Models learn from the presence-only records of Elith et al. (2020), with the predictors of Valavi
et al. (2022), and are scored on the independent surveys. A region's figure is the mean over its
species, and "Mean" is over the regions. A species without a model scores 0.5. Every fit has
`cv=None`, default settings and one core; "Seconds" is the time to fit one species.

**The default ensemble was chosen on these same three regions**, so its lead here is likely to be
larger than elsewhere. For comparison, Valavi et al. (2022) report mean AUCs for these regions of
0.736 for Java Maxent and 0.739 for their best ensemble, with 50,000 background points.
"""

import contextlib
import json
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import dask
import numpy as np
import pandas as pd

import xsdm
from xsdm.evaluation import auc


def fit_region(folder, about, model, target_group, most):
    records, background = (pd.read_csv(folder / f"train_{part}.csv.gz") for part in ("po", "bg"))
    options = {
        "predictors": about["predictors"],
        "categorical": about["categorical"],
        "cv": None,
        "random_state": 0,
    }
    names, start = records["spid"].unique()[:most], time.process_time()
    if target_group:
        fitted = xsdm.fit_species(
            records, model, by="spid", group="group", species=names, **options
        )
    else:
        fitted = {}
        for name in names:
            with contextlib.suppress(xsdm.CannotFitError):
                fitted[name] = xsdm.fit(
                    records[records["spid"] == name], model, background=background, **options
                )
    return (
        fitted,
        records.groupby("spid")["group"].first()[names],
        (time.process_time() - start) / len(names),
    )


def score(root, most, job):
    warnings.simplefilter("ignore")
    (model, target_group), row, failed = job, {}, 0
    for region, about in json.loads((root / "regions.json").read_text()).items():
        with dask.config.set(num_workers=1):
            fitted, groups, seconds = fit_region(root / region, about, model, target_group, most)
        scores = []
        for group, members in groups.groupby(groups):
            env, seen = (
                pd.read_csv(root / region / about["groups"][group][key])
                for key in ("test_env", "test_pa")
            )
            for name in members.index:
                predicted = pd.Series(fitted[name].predict(env)) if name in fitted else None
                scores.append(
                    (0.5, 0)
                    if predicted is None
                    else (auc(seen[name], predicted), np.nan_to_num(predicted.corr(seen[name])))
                )
        row[region], failed = (
            (*np.mean(scores, axis=0), seconds),
            failed + len(groups) - len(fitted),
        )
    table = pd.DataFrame(row, ["AUC", "Correlation", "Seconds"]).T
    by_region = {
        region: "{:.3f}, {:.2f}, {:.2f} s".format(*values) for region, values in table.iterrows()
    }
    means = {
        "Mean AUC": f"{table['AUC'].mean():.4f}",
        "Correlation": table["Correlation"].mean(),
        "Seconds": table["Seconds"].mean(),
    }
    return {"Model": model} | means | {"Failed": failed} | by_region


def run(settings):
    root = settings.nceas or settings.data / "nceas"
    names = settings.size(["ensemble", *xsdm.models.ALGORITHMS], ["maxent"])
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        job = partial(score, root, settings.size(None, 1))
        random, group = (pool.map(job, [(name, kind) for name in names]) for kind in (False, True))
        yield "`xsdm.fit` with random background (by region: AUC, correlation, time)", random
        yield "`xsdm.fit_species` with target-group background", group
