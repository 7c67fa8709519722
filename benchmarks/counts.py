"""Models of counts.

A virtual species has a known abundance with a mean of 2, which depends on three of seven layers and
on an interaction between two of them. It is counted at 1,000 random sites. Effort rises with
temperature, as abundance does, and varies by chance as well. The noise is Poisson; negative
binomial with a size of 0.7; or zero-inflated, with half the sites empty whatever their habitat.

"Level" is the predicted total over the true one: on the whole map, and on the third of it where
effort is lowest and highest. 1 is unbiased. "Explained" is the share of the true map's Poisson
deviance that the prediction removes. Each figure is the mean of 10 landscapes and surveys. The
forest smooths towards the mean, and so overrates the poor habitat where effort is low here.

The default ensemble is a GAM with weight 2, a BRT of two splits a tree, and a forest. Those
members, their weights and the algorithms' settings for counts were chosen on 36 other virtual
surveys of 100 to 1,500 sites, and on 24 species of vegan's `mite` and `BCI` data. The GAM was the
best member on the virtual surveys, and the forest on the real ones, which have 50 to 70 sites.

Times are for one core, warm, without cross-validation: fits to 5,000 sites with negative-binomial
noise, and maps of 262,144 cells. The peers are given the leaf size or the number of trees that xsdm
chose; "Refit" is xsdm's time when it is given them too. "Results" compares the two sides' maps.
"""

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from scipy.special import expit
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xsdm
from benchmarks.harness import agreement, cells, cores, landscape, timed
from xsdm.evaluation.counts import evaluate_counts

CLUMPS = {
    "Poisson": lambda rng, size: 1,
    "Negative binomial": lambda rng, size: rng.gamma(0.7, 1 / 0.7, size),
    "Zero-inflated": lambda rng, size: 2 * rng.integers(2, size=size),
}
MODELS = "glm", "gam", "brt", "rf", "ensemble"
TUNED = {"brt": "n_trees", "rf": "min_leaf"}
MGCV = """
suppressMessages(library(mgcv))
terms <- c(paste0("s(", names(map), ", bs = 'cr')"), "offset(log(hours))")
smooths <- reformulate(terms, "count")
m <- timed("fit", bam(smooths, nb(), d, discrete = TRUE, select = TRUE), nothing)
map$hours <- 1
timed("map", predict(m, map, type = "response"), as.numeric)
"""


def virtual_counts(table, noise, size, seed):
    """The true abundance and the usual effort in every cell, and a survey of some of them."""
    rng = np.random.default_rng(seed)
    warmth, rain, third = ((table - table.mean()) / table.std()).to_numpy(float).T[:3]
    truth = np.exp(-((warmth - 0.7) ** 2) / 3) * (0.1 + expit(2 * rain + warmth * rain / 2))
    truth *= np.exp(0.3 * third)
    truth *= 2 / truth.mean()
    usual_effort = np.exp(0.7 * warmth)
    rows = rng.choice(len(table), size, replace=False)
    hours = usual_effort[rows] * rng.lognormal(0, 0.5, size)
    count = rng.poisson(truth[rows] * hours * CLUMPS[noise](rng, size))
    return truth, usual_effort, table.iloc[rows].assign(hours=hours, count=count)


def fitted(survey, model, effort="hours"):
    survey = survey if effort else survey.drop(columns="hours")
    return xsdm.fit(
        survey, model, response="count", family="poisson", effort=effort, cv=None, random_state=0
    )


def recovered(predicted, truth, usual_effort):
    low, high = np.quantile(usual_effort, [1 / 3, 2 / 3])
    parts = {
        "Level": slice(None),
        "Level, low effort": usual_effort < low,
        "Level, high effort": usual_effort > high,
    }
    levels = {name: predicted[part].sum() / truth[part].sum() for name, part in parts.items()}
    return levels | {"Explained": evaluate_counts(truth, predicted)["deviance_explained"]}


def recovery(settings):
    seeds = range(100, 100 + settings.size(10, 1))
    tables = {seed: cells(landscape(64, 7, random_state=seed)) for seed in seeds}
    runs = {name: (name, "hours") for name in settings.size(MODELS, ["gam"])}
    runs["gam, not told the effort"] = "gam", None
    for noise in CLUMPS:
        for label, (model, effort) in runs.items():
            rows = []
            for seed, table in tables.items():
                truth, usual_effort, survey = virtual_counts(table, noise, 1000, seed)
                predicted = fitted(survey, model, effort).predict(table)
                rows.append(recovered(predicted, truth, usual_effort))
            yield {"Noise": noise, "Model": label, **pd.DataFrame(rows).mean()}


def python_peer(name, chosen):
    """Its name, the regressor, and the keyword that takes its weights."""
    if name == "glm":
        glm = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-8)
        steps = make_pipeline(StandardScaler(), glm)
        return "scikit-learn", steps, "poissonregressor__sample_weight"
    if name == "rf":
        forest = RandomForestRegressor(500, min_samples_leaf=chosen.min_leaf_, max_features="sqrt")
        return "scikit-learn", forest, "sample_weight"
    settings = {"num_leaves": 6, "learning_rate": 0.025, "n_jobs": 1, "verbose": -1}
    boosted = LGBMRegressor(objective="poisson", n_estimators=chosen.n_trees_, **settings)
    return "LightGBM", boosted, "sample_weight"


def peer_run(settings, name, model, survey, table):
    """The peer's name, its seconds to fit and to map, and its map; None without one."""
    if name == "gam":
        r = settings.r(MGCV, d=survey, map=table)
        return ("mgcv's bam", r["fit"][0], *r["map"]) if r else None
    if name == "ensemble":
        return None
    label, peer, keyword = python_peer(name, model.estimators[0])
    X = survey[list(table)].astype(float)
    rates = survey["count"] / survey["hours"]
    seconds, _ = timed(lambda: peer.fit(X, rates, **{keyword: survey["hours"]}))
    return label, seconds, *timed(lambda: peer.predict(table))


def speed(settings):
    env = landscape(settings.size(512, 64), 7)
    table = cells(env)
    *_, survey = virtual_counts(table, "Negative binomial", settings.size(5000, 300), 0)
    for name in settings.size(MODELS, ["glm", "brt"]):
        algorithm = xsdm.models.GLM(terms="linear") if name == "glm" else name  # As its peer is.
        fit_seconds, model = timed(lambda: fitted(survey, algorithm))
        map_seconds, ours = timed(lambda: env.sdm.predict(model).values)
        row = {"Model": name, "Fit, s": fit_seconds, "Refit, s": np.nan, "Map, s": map_seconds}
        if name in TUNED:
            chosen = {TUNED[name]: getattr(model.estimators[0], f"{TUNED[name]}_")}
            again = xsdm.models.ALGORITHMS[name](**chosen)
            row["Refit, s"] = timed(lambda: fitted(survey, again))[0]
        if found := peer_run(settings, name, model, survey, table):
            peer, their_fit, their_map, theirs = found
            wanted = {"tolerance": 1e-4} if name == "glm" else {"correlation": 0.8}
            row |= {"Peer": peer, "Its fit, s": their_fit, "Its map, s": their_map}
            row["Results"] = agreement(ours, theirs, **wanted)
        yield row


def run(settings):
    with cores(1):
        yield "Recovery of a known abundance under uneven effort", recovery(settings)
        yield "Speed", speed(settings)
