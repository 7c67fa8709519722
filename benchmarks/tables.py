"""Speed of the calls on tables and models.

Times are in seconds, warm, on two cores.
"""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn import inspection, metrics

import xsdm
from benchmarks.harness import agreement, cells, cores, landscape, timed
from xsdm import explain
from xsdm.evaluation import SpatialBlocks


def sklearn_metrics(y, p):
    scores = (
        metrics.roc_auc_score,
        metrics.average_precision_score,
        metrics.log_loss,
        metrics.brier_score_loss,
    )
    return [score(y, p) for score in scores] + [metrics.confusion_matrix(y, p > 0.5)]


def compare(call, rows, ours, peer=None, theirs=None, tolerance=None):
    seconds, result = timed(ours)
    row = {"Call": call, "Rows": rows, "xsdm": seconds}
    if peer:
        their_seconds, expected = timed(theirs)
        row |= {"Peer": peer, "Peer's time": their_seconds, "Times faster": their_seconds / seconds}
        row["Results"] = agreement(result, expected, tolerance)
    return row


def calls(settings):
    env, rng = landscape(settings.size(1024, 64), 7), np.random.default_rng(0)
    records = xsdm.datasets.virtual_species(env).presences(300, random_state=0)
    model = env.sdm.fit(records, xsdm.models.BRT(n_trees=500), subsample=False, random_state=0)
    booster, data = model.estimators[0].booster_, model.training
    for n in settings.size((1000, 100_000, 1_000_000), (1000,)):
        xy, table = (
            pd.DataFrame({"lon": rng.uniform(10, 20, n), "lat": rng.uniform(42, 50, n)}),
            cells(env, n),
        )
        points, p = env.sdm.sample(xy), rng.random(n)
        y = rng.random(n) < p
        yield compare(
            "`Model.predict`, 500 trees",
            n,
            lambda: model.predict(table),
            "LightGBM",
            lambda: booster.predict(table.to_numpy(), num_threads=2),
            1e-5,
        )
        yield compare(
            "`evaluate`, 39 metrics",
            n,
            lambda: xsdm.evaluate(y, p)["auc"],
            "scikit-learn, 5 metrics",
            lambda: sklearn_metrics(y, p)[0],
            1e-9,
        )
        yield compare("`clean`", n, lambda: env.sdm.clean(points))
        yield compare("`thin` to 1 km", n, lambda: env.sdm.thin(points, distance_km=1))
        yield compare("`SpatialBlocks`", n, lambda: SpatialBlocks().labels(table, y, points))

    peer = LGBMClassifier(
        n_estimators=500, num_leaves=6, learning_rate=0.025, class_weight="balanced", verbose=-1
    ).fit(data.table, data.y)
    ours = lambda: explain.permutation_importance(model, data.table, data.y)["importance"][
        model.predictors
    ]
    theirs = lambda: (
        inspection.permutation_importance(
            peer, data.table, data.y, scoring="roc_auc"
        ).importances_mean
    )
    yield compare(
        "`permutation_importance`", len(data), ours, "scikit-learn with LightGBM", theirs, 0.1
    )
    yield compare("`response_curves`", len(data), lambda: explain.response_curves(model))
    yield compare(
        "`Model.save`", len(data), lambda: model.save(settings.scratch / "m.xsdm", overwrite=True)
    )
    yield compare("`load`", len(data), lambda: xsdm.load(settings.scratch / "m.xsdm"))
    yield compare(
        "`Model.report`, with maps of a million cells",
        len(data),
        lambda: model.report(settings.scratch / "r.html", overwrite=True),
    )


def run(settings):
    with cores(2):
        yield "Calls", calls(settings)
