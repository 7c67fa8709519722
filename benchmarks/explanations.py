"""Shapley values, applicability and intervals.

**Shapley values** are of 8 predictors against the same 32 reference sites, on one core. The error
is the mean distance from the enumeration of all subsets, which `shap.ExactExplainer` gives, at 32
cells. `shap` calls the same fitted model, through xsdm's own kernels. Its time is that of its
quickest way to an error no greater than xsdm's: the fewest permutations, or the enumeration.
xsdm's times are for a table of 4,096 scattered cells, and for a map.

**Applicability** has 2,000 training sites, 10 predictors and 5 folds, on one core. xsdm's time
includes the threshold; scikit-learn's is that of `NearestNeighbors` alone, with the quicker of its
searches. CAST 1.1.1 took 16 µs a cell for the independent normals, in a separate run.

**Coverage** is the share of cells whose true value lies within the 90% interval of 100 refits, for
a GLM of the right form, averaged over samples. "Area" is the share of samples whose interval holds
the true area. "Patchy" adds to the log odds a noise that is constant over squares of 5 × 5 cells,
and surveys 5 cells in each square that it visits; the truth is then the mean over that noise.
"""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit
from sklearn.neighbors import NearestNeighbors

import xsdm
from benchmarks.harness import agreement, cells, cores, installed, landscape, timed
from xsdm.common.parallel import thread_count
from xsdm.evaluation import applicability
from xsdm.explain.shapley_values import default_reference
from xsdm.scorers.tiles import score_rows

CHECKED = 32


def fitted(env, algorithm):
    records = xsdm.datasets.virtual_species(env).presences(200, random_state=0)
    return env.sdm.fit(records, algorithm, cv=None, random_state=0)


def seconds_of(action):
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def shap_at_equal_error(model, table, ours):
    """Our error, and shap's method, error and seconds a cell."""
    import shap

    def predict(X):
        return score_rows(model.scorer, X)[:, 0]

    X = table.to_numpy(float)
    masker = shap.maskers.Independent(default_reference(model))

    def explain(explainer, **options):
        explainer(X[:1], silent=True, **options)
        seconds, found = seconds_of(lambda: explainer(X, silent=True, **options))
        return seconds / len(X), found.values

    enumerating, exact = explain(shap.ExactExplainer(predict, masker))
    error = np.abs(ours - exact).mean()
    for count in 1, 2, 4, 8, 16, 32:
        explainer = shap.PermutationExplainer(predict, masker, seed=0)
        seconds, values = explain(explainer, max_evals=count * (2 * X.shape[1] + 1))
        if seconds > enumerating:
            break
        if (theirs := np.abs(values - exact).mean()) <= error:
            return error, f"{count} permutations", theirs, seconds
    return error, "enumeration", 0.0, enumerating


def shapley_rows(env, algorithms):
    table = cells(env).sample(4096, random_state=0)
    window = env.isel(y=slice(64), x=slice(128))
    for algorithm in algorithms:
        model = fitted(env, algorithm)
        with cores(1):
            for_table, values = timed(lambda: xsdm.explain.shapley(model, table))
            for_map, maps = timed(lambda: window.sdm.shapley(model))
            row = {"Model": algorithm, "Table, µs a cell": 1e6 * for_table / len(table)}
            row["Map, µs a cell"] = 1e6 * for_map / maps[0].size
            agreement(values.sum(axis=1), model.predict(table), 1e-6)
            if installed("shap"):
                ours = values.to_numpy()[:CHECKED, :-1]
                error, method, theirs, seconds = shap_at_equal_error(model, table[:CHECKED], ours)
                row |= {"Error": error, "shap by": method, "Its error": theirs}
                row["shap, µs a cell"] = 1e6 * seconds
                row["Times faster: table"] = seconds * len(table) / for_table
                row["Map"] = seconds * maps[0].size / for_map
        yield row


def map_rows(env):
    model = fitted(env, "ensemble")
    for name, draw in {
        "limiting_factor": env.sdm.limiting_factor,
        "shapley": env.sdm.shapley,
    }.items():
        seconds, _ = seconds_of(lambda: draw(model))
        yield {
            "Map": name,
            "Cells": env["rainfall"].size,
            "Threads": thread_count(),
            "Seconds": seconds,
        }


def applicability_rows(side):
    rng = np.random.default_rng(0)
    mapped = cells(landscape(side, 10))
    noise = pd.DataFrame(rng.normal(size=(len(mapped) + 2000, 10)))
    cases = {
        "independent normals": (noise[:2000], noise[2000:]),
        "a landscape": (mapped.sample(2000, random_state=0), mapped),
    }
    for name, (train, query) in cases.items():
        train, query = (table.astype(float) / train.std() for table in (train, query))
        some = query[:: len(query) // 20_000 + 1]
        folds = np.arange(len(train)) % 5
        with cores(1):
            ours, found = timed(lambda: applicability(train, query, folds=folds))
            searches = [
                NearestNeighbors(algorithm=each).fit(train) for each in ("brute", "kd_tree")
            ]
            runs = [seconds_of(lambda: own.kneighbors(some, 1)) for own in searches]
        theirs, (distances, _) = min(runs, key=lambda run: run[0])
        own = found["dissimilarity"][some.index] * found.attrs["mean_distance"]
        yield {
            "Cells": f"{len(query):,} of {name}",
            "xsdm, µs a cell": 1e6 * ours / len(query),
            "scikit-learn": 1e6 * theirs / len(some),
            "Times faster": theirs / len(some) * len(query) / ours,
            "Agreement": agreement(own, distances, 1e-6),
        }


def samples(env, design, seed):
    """The arguments of ``fit``, and the true map."""
    rng = np.random.default_rng(seed)
    bell = xsdm.datasets.virtual_species(env, {"temperature": (8, 3), "rainfall": (950, 300)})
    if design.endswith("records"):
        records = bell.presences(int(design.split()[0]), random_state=seed)
        background = env.sdm.sample_background(1000, random_state=seed)
        # With the background's weight equal to the records', the odds are the relative density.
        truth = bell.suitability / (bell.suitability + bell.suitability.mean())
        return {"presences": records, "background": background, "thin": False}, truth
    log_odds = np.log(bell.suitability) + 1.5
    if "patchy" not in design:
        species = replace(bell, suitability=expit(log_odds))
        survey = species.survey(300, random_state=seed)
        return {"presences": survey, "response": "observed"}, species.suitability
    squares = rng.integers(env.sizes["x"] // 5, size=(2, 60, 1))
    rows, columns = 5 * squares + rng.integers(5, size=(2, 60, 5))
    chance = expit(log_odds.values[rows, columns] + rng.normal(0, 1.5, (60, 1)))
    survey = pd.DataFrame({"lon": env.x.values[columns.ravel()], "lat": env.y.values[rows.ravel()]})
    survey["observed"] = rng.random(300) < chance.ravel()
    shifts, weights = np.polynomial.hermite_e.hermegauss(20)
    truth = (
        expit(log_odds + xr.DataArray(1.5 * shifts)).weighted(xr.DataArray(weights)).mean("dim_0")
    )
    return {"presences": survey, "response": "observed"}, truth


def coverage_rows(designs, seeds, refits):
    env = landscape(100, 2)
    for design in designs:
        found = []
        for seed in range(seeds):
            arguments, truth = samples(env, design, seed)
            algorithm = xsdm.models.GLM(terms="quadratic")
            model = env.sdm.fit(model=algorithm, cv=None, random_state=seed, **arguments)
            model = model.bootstrap(refits)
            ends = env.sdm.interval(model)
            km2 = env.sdm.area_interval(model, threshold=0.5).loc["area"]
            is_covered = (ends["lower"] <= truth) & (truth <= ends["upper"])
            true_km2 = truth.sdm.area(threshold=0.5)
            found.append((float(is_covered.mean()), km2["lower"] <= true_km2 <= km2["upper"]))
        of_cells, of_areas = 100 * np.array(found).T
        text = f"{of_cells.mean():.1f} ± {of_cells.std() / np.sqrt(seeds):.1f}"
        yield {"Sites": design, "Cells, %": text, "Area, %": of_areas.mean()}


def run(settings):
    env = landscape(settings.size(1000, 64), 8)
    algorithms = settings.size(["ensemble", "maxent", "glm", "brt", "rf"], ["glm"])
    yield "Shapley values", shapley_rows(env, algorithms)
    if not settings.quick:
        yield "Maps of the default ensemble", map_rows(env)
    yield "Applicability", applicability_rows(settings.size(700, 64))
    designs = ["30 records", "200 records", "300 surveyed", "300 surveyed, patchy"]
    seeds = settings.size(40, 1)
    rows = coverage_rows(settings.size(designs, designs[-1:]), seeds, settings.size(100, 3))
    yield f"Coverage, over {seeds} samples a row", rows
