"""Speed of fitting.

xsdm is timed through `xsdm.fit` on tables, with its default settings, warm. The times of the first
table are for one core without cross-validation, with 10,000 background points and 7 predictors.
xsdm's costly learners fit several replicates drawn from that background and tune themselves; a
peer is given the same rows as xsdm's first replicate, and fits once. "Results" is the correlation
between the two sides' predictions.
"""

from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xsdm
from benchmarks.harness import agreement, cores, installed, landscape, sites, timed
from xsdm import explain, models

R_PEERS = """
suppressMessages(library(dismo)); set.seed(1); y <- d$y; X <- d[names(d) != "y"]; p <- which(y == 1)
w <- ifelse(y == 1, 1, sum(y) / sum(1 - y)); draw <- function(n) c(p, sample(which(y == 0), n))
timed("maxent maxnet", maxnet::maxnet(y, X), function(m) predict(m, X, type = "cloglog"))
timed("bioclim dismo", bioclim(X[p, ]), function(m) predict(m, X))
smooths <- reformulate(paste0("s(", names(X), ")"), "y")
timed("gam mgcv", suppressWarnings(mgcv::gam(smooths, binomial, d, w, method = "REML")), fitted)
few <- draw(length(p))
timed("bart dbarts", dbarts::bart(X[few, ], y[few], ntree = 100, keeptrees = TRUE, verbose = FALSE),
  function(m) colMeans(predict(m, X[1:2000, ])))
some <- draw(1000); ws <- ifelse(y[some] == 1, 1, length(p) / 1000)
timed("brt gbm.step", gbm.step(d[some, ], 1:7, 8, tree.complexity = 5, learning.rate = 0.025,
  n.trees = 15, bag.fraction = 0.5, site.weights = ws, silent = TRUE, plot.main = FALSE),
  function(m) predict(m, X, n.trees = m$gbm.call$best.trees, type = "response"))
"""


def python_peers(X, y):
    peers = {
        "glm scikit-learn": make_pipeline(
            StandardScaler(), LogisticRegression(class_weight="balanced")
        ),
        "rf scikit-learn": RandomForestClassifier(
            500, class_weight="balanced_subsample", max_samples=2 * y.sum()
        ),
    }
    if installed("elapid"):
        import elapid

        peers["maxent elapid"] = elapid.MaxentModel(n_cpus=1)
    return {
        name: (timed(lambda: peer.fit(X, y))[0], peer.predict_proba(X)[:, 1])
        for name, peer in peers.items()
    }


def algorithms(settings):
    env = landscape(settings.size(1024, 64), 7)
    tables = {
        count: sites(env, count, settings.size(10_000, 1100))
        for count in settings.size((20, 300, 20_000), (300,))
    }
    X, y = tables[300]
    peers = python_peers(X, y) | settings.r(R_PEERS, d=X.assign(y=y))
    for name in settings.size([*models.ALGORITHMS, "ensemble"], ["glm", "maxent"]):
        model = models.GLM(terms="linear") if name == "glm" else name  # As its peers are.
        found = {
            count: timed(
                lambda: xsdm.fit(X[y == 1], model, background=X[y == 0], cv=None, random_state=0)
            )
            for count, (X, y) in tables.items()
        }
        row = {"Algorithm": name} | {
            f"{count:,} presences, s": seconds for count, (seconds, _) in found.items()
        }
        seconds, model = found[300]
        own = {key.split()[1]: value for key, value in peers.items() if key.split()[0] == name}
        for peer, (their_seconds, theirs) in own.items():
            results = agreement(model.predict(X), theirs, correlation=0.75)
            yield row | {
                "Peer": peer,
                "Peer with 300, s": their_seconds,
                "Times faster": their_seconds / seconds,
                "Results": results,
            }
        yield from [] if own else [row]


def paper(settings):
    X, y = sites(landscape(settings.size(256, 64), 22), 73, 247)
    brt = models.BRT(
        learning_rate=0.001,
        tree_complexity=5,
        bag_fraction=0.5,
        max_trees=settings.size(10_000, 100),
    )
    seconds, model = timed(
        lambda: xsdm.fit(X[y == 1], brt, absences=X[y == 0], cv=None, random_state=0)
    )
    r = settings.r(
        """suppressMessages(library(dismo)); set.seed(1)
        m <- timed("fit", gbm.step(d, 1:22, 23, tree.complexity = 5, learning.rate = 0.001,
          bag.fraction = 0.5, silent = TRUE, plot.main = FALSE),
          function(m) c(max(m$trees.fitted), m$fitted))
        timed("explain", {
          gbm.interactions(m); lapply(1:22, function(k) plot(m, k, return.grid = TRUE))
        }, nothing)""",
        d=X.assign(y=y),
    )
    row = {
        "Job": f"Fit, {model.estimators[0].cv_curve_.index[-1]:,} trees tried",
        "xsdm, s": seconds,
    }
    if r:
        their_seconds, (tried, *fitted) = r["fit"]
        row |= {"dismo, s": their_seconds, "Times faster": their_seconds / seconds}
        row["Results"] = (
            f"{agreement(model.predict(X), fitted, correlation=0.95)}; dismo tried "
            f"{tried:,.0f} trees"
        )
    yield row
    seconds, _ = timed(lambda: (explain.response_curves(model), explain.interactions(model)))
    peer = {"dismo, s": r["explain"][0], "Times faster": r["explain"][0] / seconds} if r else {}
    yield {"Job": "22 response curves and 231 interactions", "xsdm, s": seconds} | peer


def validation(settings):
    env = landscape(settings.size(1024, 64), 7)
    records = xsdm.datasets.virtual_species(env).presences(300, random_state=0)
    for name in settings.size(["maxent", "rf", "brt", "ensemble"], ["maxent"]):
        times = [
            timed(lambda: env.sdm.fit(records, name, cv=cv, random_state=0))[0]
            for cv in (None, "spatial")
        ]
        yield {"Algorithm": name, "`cv=None`, s": times[0], "With 5 spatial folds, s": times[1]}


def run(settings):
    with cores(1):
        yield "Each algorithm", algorithms(settings)
    with cores(2):
        yield (
            "The fit of Cerasoli et al.: 320 rows, 22 predictors, rate 0.001, 10 folds, two cores",
            paper(settings),
        )
        yield "`ds.sdm.fit` on 1,048,576 cells with 300 presences, two cores", validation(settings)
