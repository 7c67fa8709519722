"""Maps on inputs of other shapes.

A BRT of 2,000 six-leaf trees on 22 float32 predictors and 1,048,576 cells, with one thing changed
in each row. Both sides have one core. LightGBM gets a ready table of valid cells, and its time is
scaled to the share of cells that are valid; xsdm's time includes any reading.
"""

import numpy as np

import xsdm
from benchmarks.harness import agreement, cells, cores, landscape, sites, timed
from benchmarks.maps import white_noise


def variants(settings):
    side = settings.size(1024, 64)
    env = landscape(side, 22)
    yield "As described", env, {}
    yield "Rough rasters", white_noise(env), {}
    yield "70% sea", landscape(side, 22, sea=0.7), {}
    yield (
        "70% missing, at random",
        env.where(white_noise(env)["rainfall"] > env["rainfall"].quantile(0.7).item()),
        {},
    )
    yield (
        "int16",
        env.map(lambda layer: (layer * (1 if layer.max() > 99 else 100)).astype("i2")).assign(
            temperature=env["temperature"].round().astype("i2")
        ),
        {},
    )
    yield "float64", env.astype("f8"), {}
    yield "3 predictors", landscape(side, 3), {}
    yield "60 predictors", landscape(side, 60), {}
    yield "Stumps", env, {"tree_complexity": 1}
    yield "63-leaf trees", env, {"tree_complexity": 62, "min_leaf": 3}
    yield (
        "A categorical predictor",
        env.assign(climate1=(env["temperature"] * 2).round()),
        {"categorical": ["climate1"]},
    )
    yield "dask chunks of 256²", env.chunk(256), {}
    for layout, options in {"striped": {}, "tiled": {"tiled": True}}.items():
        (folder := settings.scratch / layout).mkdir()
        for name, layer in env.items():
            layer.rio.to_raster(folder / f"{name}.tif", compress="deflate", **options)
        yield f"From {layout}, compressed GeoTIFFs", xsdm.open_predictors(folder), {}


def rows(settings):
    for name, env, options in variants(settings):
        X, y = sites(env, 300, 700)
        brt = xsdm.models.BRT(
            n_trees=settings.size(2000, 10), learning_rate=0.005, random_state=0, **options
        ).fit(X, y)
        seconds, ours = timed(lambda: env.sdm.predict(brt).values.ravel())
        table = cells(env)[np.arange(ours.size) // 1024 % 128 == 0].dropna()
        for column in options.get("categorical", []):  # The booster sees codes.
            table = table[table[column].isin(X[column])]
            table[column] = np.searchsorted(np.unique(X[column]), table[column])
        peer, theirs = timed(lambda: brt.booster_.predict(table.to_numpy(), num_threads=1))
        ours_ns, their_ns = (
            1e9 * seconds / ours.size,
            1e9 * peer / len(table) * np.isfinite(ours).mean(),
        )
        row = {"Input": name, "xsdm, ns a cell": ours_ns, "LightGBM, ns a cell": their_ns}
        yield row | {
            "Times faster": their_ns / ours_ns,
            "Results": agreement(ours[table.index], theirs, 1e-5),
        }


def run(settings):
    with cores(1):
        yield "One core", rows(settings)
