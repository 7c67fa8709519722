"""Which folds estimate a map's accuracy.

Each virtual species responds to temperature, rainfall and one further layer that the model is not
given. Its 150 records, or 400 survey sites, lie anywhere ("even"), where effort is high ("biased"),
or within 35 km of 10 centres ("clustered"). The true AUC is that of the map over every cell of the
landscape, each weighed by its true suitability. The tables give the mean error of the
cross-validated AUC, and after it the root mean square error. Folds are scored one by one and
averaged, as `model.scores` does; "pooled" scores all held-out predictions together. "True TSS" is
that of the map at the threshold which the folds chose: random, blocks, kNNDM.

Blocks are the default, since their error is the smallest on average and at worst. Random folds do
best on even records and on surveys, but flatter clustered records by 0.2 or more. No kind of folds
sees a bias of sampling that is shared by all of them.

The last table times kNNDM on 40 clumps, with 1,000 points for the domain.
"""

import time
import tracemalloc

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import xsdm
from xsdm.evaluation.knndm import KNNDM

GIVEN = ["temperature", "rainfall", "elevation", "summer_rain", "climate2"]
HIDDEN = "climate1"
DESIGNS = "even", "biased", "clustered"
MODELS = {"forest": xsdm.models.RandomForest(n_trees=50), "GLM": "glm"}


def scene(seed, design):
    """The layers, the species, and the effort of sampling."""
    env = xsdm.datasets.virtual_landscape((80, 100), extra=2, random_state=seed).compute()
    home = env.sdm.sample(env.sdm.sample_background(1, random_state=seed)).iloc[0]
    widths = {"temperature": 0.7, "rainfall": 0.9, HIDDEN: 1.2}
    niche = {name: (home[name], share * float(env[name].std())) for name, share in widths.items()}
    species = xsdm.datasets.virtual_species(env, niche)
    effort = None
    if design == "biased":
        effort = xsdm.datasets.virtual_effort(env, random_state=seed)
    elif design == "clustered":
        centres = env.sdm.sample_background(10, random_state=seed + 1)
        effort = env.sdm.background_mask(centres, buffer_km=35).astype(float)
    return env[GIVEN], species, effort


def observations(env, species, effort, is_survey, seed):
    """The arguments of ``fit``."""
    if not is_survey:
        records = species.presences(150, bias=effort, random_state=seed)
        background = env.sdm.sample_background(1500, random_state=seed)
        return {"presences": records, "background": background, "thin": False}
    sites = env.sdm.sample_background(400, bias=effort, random_state=seed)
    chance = species.suitability.sdm.sample(sites)["suitability"]
    seen = np.random.default_rng(seed).random(len(sites)) < chance
    return {"presences": sites.assign(seen=seen), "response": "seen"}


def errors(seed, design, is_survey, algorithm):
    """For each kind of folds: the errors of the mean and the pooled AUC, and the true TSS."""
    env, species, effort = scene(seed, design)
    arguments = observations(env, species, effort, is_survey, seed)
    if is_survey and arguments["presences"]["seen"].sum() < 20:
        return
    truth = species.suitability.values.ravel()
    is_land = np.isfinite(truth)
    ones = truth[is_land]
    zeros = 1 - ones if is_survey else np.ones(len(ones))
    knndm = KNNDM(domain=env, zeros="absences" if is_survey else "background")
    for name, cv in {"Random": 5, "Blocks": "spatial", "kNNDM": knndm}.items():
        model = env.sdm.fit(model=algorithm, cv=cv, random_state=seed, **arguments)
        mapped = env.sdm.predict(model).values.ravel()[is_land]
        classes = np.repeat([1, 0], len(mapped))
        true = roc_auc_score(classes, np.tile(mapped, 2), sample_weight=np.r_[ones, zeros])
        is_habitat = mapped >= model.threshold
        yield {
            "folds": name,
            "mean": model.scores["auc"] - true,
            "pooled": roc_auc_score(model.held_out["observed"], model.held_out["predicted"]) - true,
            "tss": np.average(is_habitat, weights=ones) - np.average(is_habitat, weights=zeros),
        }


def compare(seeds, is_survey):
    def summary(values):
        return f"{values.mean():+.3f}, {np.sqrt((values**2).mean()):.3f}"

    for design in DESIGNS:
        for label, algorithm in MODELS.items():
            found = [row for k in range(seeds) for row in errors(k, design, is_survey, algorithm)]
            by_folds = pd.DataFrame(found).groupby("folds", sort=False)
            yield {
                "Sites": design,
                "Model": label,
                **{name: summary(own["mean"]) for name, own in by_folds},
                **{f"{name}, pooled": summary(own["pooled"]) for name, own in by_folds},
                "True TSS": " / ".join(f"{tss:.3f}" for tss in by_folds["tss"].mean()),
            }


def speed(counts):
    rng = np.random.default_rng(0)
    centres = rng.uniform(0, 1000, (40, 2))
    splitter = KNNDM(domain=rng.uniform(0, 1000, (1000, 2)))
    for count in counts:
        sites = centres[rng.integers(40, size=count)] + rng.normal(0, 8, (count, 2))
        tracemalloc.start()
        splitter.labels(None, None, sites)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        start = time.process_time()
        splitter.labels(None, None, sites)
        yield {"Sites": count, "Seconds": time.process_time() - start, "Peak MB": peak / 1e6}


def run(settings):
    seeds = settings.size(20, 1)
    yield f"Records against background, {seeds} species a row", compare(seeds, is_survey=False)
    if not settings.quick:
        yield f"Surveys, up to {seeds} species a row", compare(seeds, is_survey=True)
    yield "The time for kNNDM", speed(settings.size([1000, 4000, 100_000], [200]))
