"""Speed of each algorithm's map.

xsdm is timed through `ds.sdm.predict` on an in-memory Dataset of 1,048,576 land cells, warm, on
one core. Each peer runs on the same core, on as many of those cells as it can do in about a
second. Peers get a ready table, so their times leave out the stacking and masking that xsdm's
include; the rows marked "from the Dataset" put that in. Where both sides hold the same model the
results must be equal; where each fitted its own, they must correlate.
"""

import subprocess

import lightgbm
import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial import cKDTree
from sklearn.ensemble import RandomForestClassifier
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler

from benchmarks.harness import agreement, cells, cores, installed, landscape, sites, spaced, timed
from xsdm import models

LLEAVES = """
import lleaves, numpy as np, time
model, X = lleaves.Model("model.txt"), np.load("cells.npy")
model.compile()
model.predict(X[:99], n_jobs=1)
start = time.perf_counter()
values = model.predict(X, n_jobs=1)
np.r_[time.perf_counter() - start, values].tofile("lleaves.timed")
"""


def compare(job, env, model, peers):
    """``peers`` maps a name to its seconds and values, and how they must agree with ours."""
    seconds, ours = timed(lambda: env.sdm.predict(model).values)
    ours_ns = 1e9 * seconds / ours.size
    for peer, ((their_seconds, theirs), check) in peers.items():
        their_ns = 1e9 * their_seconds / len(theirs)
        row = {"Job": job, "xsdm, ns a cell": ours_ns, "Peer": peer, "Peer, ns a cell": their_ns}
        yield row | {
            "Times faster": their_ns / ours_ns,
            "Results": agreement(spaced(ours, len(theirs)), theirs, **check),
        }


def same(tolerance=1e-5):
    return {"tolerance": tolerance}


def alike(correlation=0.85):
    return {"correlation": correlation}


def proba(estimator, table):
    return timed(lambda: estimator.predict_proba(table)[:, 1])


def from_dataset(estimator, env):
    """The least that a user of scikit-learn must do for a map."""

    def predict():
        X = np.stack([layer.values.ravel() for layer in env.values()]).T
        valid, out = np.isfinite(X).all(axis=1), np.full(len(X), np.nan, np.float32)
        out[valid] = estimator.predict_proba(X[valid])[:, 1]
        return out

    return timed(predict)


def white_noise(env):
    rng = np.random.default_rng(0)
    return env.map(
        lambda layer: layer.copy(data=rng.permuted(layer.values.ravel()).reshape(layer.shape))
    )


def boosted(settings):
    smooth = landscape(settings.size(1024, 64), 22)
    for kind, env in {"smooth landscape": smooth, "white noise": white_noise(smooth)}.items():
        X, y = sites(env, 300, 1000)
        brt = models.BRT(n_trees=settings.size(2000, 20), learning_rate=0.005, random_state=0).fit(
            X, y
        )
        table = cells(env, 16_384).to_numpy()
        peers = {"LightGBM": (timed(lambda: brt.booster_.predict(table, num_threads=1)), same())}
        if settings.lleaves:
            brt.booster_.save_model(settings.scratch / "model.txt")
            np.save(
                settings.scratch / "cells.npy", np.ascontiguousarray(cells(env, 131_072), float)
            )
            subprocess.run([settings.lleaves, "-c", LLEAVES], cwd=settings.scratch, check=True)
            found = np.fromfile(settings.scratch / "lleaves.timed")
            peers["lleaves"] = (found[0], found[1:]), same()
        yield from compare(f"BRT, 2,000 six-leaf trees, 22 predictors, {kind}", env, brt, peers)
    own = lightgbm.LGBMClassifier(
        n_estimators=brt.n_trees_, num_leaves=6, learning_rate=0.005, n_jobs=1, verbose=-1
    )
    peers = {"LightGBM": (proba(own.fit(X, y), cells(env, 16_384)), same())}
    yield from compare(
        "The same, a user's own `LGBMClassifier`, translation included", env, own, peers
    )


def envelopes(settings, env, X, y):
    presences, table = X[y == 1], cells(env, 131_072)
    r = settings.r(
        """suppressMessages(library(dismo))
        m <- bioclim(presences); timed("bioclim", predict(m, cells))
        m <- domain(presences); timed("domain", predict(m, few))
        m <- mahal(presences)
        timed("mahal", predict(m, few), function(v) pchisq(1 - v, 7, lower.tail = FALSE))""",
        presences=presences,
        few=cells(env, 8192),
        cells=table,
    )
    whiten = np.linalg.cholesky(np.linalg.inv(presences.cov()))
    tree, white = cKDTree(presences @ whiten), table.to_numpy() @ whiten
    seconds, (distance, _) = timed(lambda: tree.query(white))
    nearest = {"SciPy `cKDTree`": ((seconds, stats.chi2.sf(distance**2, 7)), same())}
    for job, model, key, peers in [
        ("Bioclim", models.Bioclim(), "bioclim", {}),
        ("Domain, dismo's variant", models.Domain(variant="dismo"), "domain", {}),
        ("Mahalanobis, nearest", models.Mahalanobis(variant="nearest"), "mahal", nearest),
    ]:
        peers |= {"dismo": (r[key], same())} if r else {}
        yield from compare(f"{job}, 300 presences", env, model.fit(presences), peers)


def maxent(settings, env):
    (X, y), table, peers = sites(env, 300, settings.size(10_000, 500)), cells(env, 65_536), {}
    code = 'm <- maxnet::maxnet(y$y, X); timed("map", predict(m, cells, type = "cloglog"))'
    if r := settings.r(code, X=X, y=pd.DataFrame({"y": y}), cells=table):
        peers["maxnet"] = r["map"], alike(0.99)
    if installed("elapid"):
        import elapid

        fitted = elapid.MaxentModel(n_cpus=1).fit(X, y)
        peers["elapid"] = timed(lambda: fitted.predict(table)), alike()
    yield from compare("Maxent", env, models.Maxent().fit(X, y), peers)


def forests(settings, env):
    for kind, layers in {"white noise": white_noise(env), "smooth landscape": env}.items():
        X, y = sites(layers, 400, 650)
        forest = RandomForestClassifier(settings.size(500, 5), random_state=0).fit(X, y)
        leaves = np.mean([tree.get_n_leaves() for tree in forest])
        peers = {"scikit-learn": (proba(forest, cells(layers, 65_536)), same())}
        job = f"A user's random forest, 500 trees of {leaves:.0f} leaves, {kind}"
        yield from compare(job, layers, forest, peers)
    cta, table = models.CTA(random_state=0).fit(X, y), cells(env).to_numpy()
    yield from compare(
        "CTA", env, cta, {"scikit-learn": (timed(lambda: cta.tree_.predict(table)), same())}
    )
    X, y = sites(env, 300, 300)
    bart = models.BART(n_draws=settings.size(1000, 10), random_state=0).fit(X, y)
    r = settings.r(
        """m <- dbarts::bart(X, y$y, ntree = 100, ndpost = 1000, keeptrees = TRUE, verbose = FALSE)
        timed("map", colMeans(predict(m, cells)))""",
        X=X,
        y=pd.DataFrame({"y": y}),
        cells=cells(env, 4096),
    )
    yield from compare(
        "BART, 100 trees × 1,000 draws", env, bart, {"dbarts": (r["map"], alike())} if r else {}
    )


def smooth_models(env, X, y):
    table, few = cells(env).to_numpy(), cells(env, 32_768).to_numpy()
    svm = models.SVM(random_state=0).fit(X, y)
    standard = (few - X.mean().to_numpy()) / X.std(ddof=0).to_numpy()
    peers = {"scikit-learn": (timed(lambda: svm.svc_.decision_function(standard)), alike(0.9))}
    yield from compare(f"SVM, {len(svm.svc_.support_)} support vectors", env, svm, peers)
    network = MLPClassifier([8], activation="logistic", solver="lbfgs", alpha=0.2, random_state=0)
    for job, ours, steps, rows in [
        (
            "Gaussian process, 600 sites",
            models.GaussianProcess(lengthscales=4),
            [GaussianProcessClassifier(RBF(2), optimizer=None)],
            few,
        ),
        ("GAM", models.GAM(), [SplineTransformer(10), LogisticRegression()], few),
        ("ANN, 8 hidden units", models.ANN(size=8, decay=0.1, random_state=0), [network], table),
        ("GLM", models.GLM(terms="linear"), [LogisticRegression()], table),
    ]:
        theirs = make_pipeline(StandardScaler(), *steps).fit(X.to_numpy(), y)
        peers = {"scikit-learn": (proba(theirs, rows), alike(0.8))}
        if rows is table:
            peers["scikit-learn, from the Dataset"] = from_dataset(theirs, env), alike(0.8)
        yield from compare(job, env, ours.fit(X, y), peers)


def run(settings):
    with cores(1):
        yield "Boosted trees", boosted(settings)
        env = landscape(settings.size(1024, 64), 7)
        X, y = sites(env, 300, 300)
        parts = (
            envelopes(settings, env, X, y),
            maxent(settings, env),
            forests(settings, env),
            smooth_models(env, X, y),
        )
        yield "The others, with 7 predictors", (row for part in parts for row in part)
