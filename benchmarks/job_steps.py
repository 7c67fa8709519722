"""The default model's steps, timed with whichever xsdm is on the path. Prints JSON.

It uses only what 0.1.0 has too, since ``job`` runs it on both.
"""

import json
import sys
import time
import warnings

import numpy as np

import xsdm


def best(action, repeats=2):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = action()
        times.append(time.perf_counter() - start)
        if times[-1] > 5:
            break
    return min(times), result


def landscape(side, predictors, roughness):
    """With the smoothness from cell to cell of the whole job's grid, unless noise is added."""
    whole = xsdm.datasets.virtual_landscape((4 * side, 4 * side), extra=max(predictors - 5, 0))
    names = ["temperature", "rainfall", *(n for n in whole if n not in ("temperature", "rainfall"))]
    whole = whole[[name for name in names if name != "soil"][:predictors]]
    sample = whole.isel(x=slice(None, None, 8), y=slice(None, None, 8)).compute()
    window = whole.isel(x=slice(2 * side, 3 * side), y=slice(side, 2 * side)).compute()
    rng = np.random.default_rng(0)
    for name in whole if roughness else ():
        for layers in sample, window:
            noise = rng.standard_normal(layers[name].shape, np.float32)
            layers[name].values += roughness * float(sample[name].std()) * noise
    return sample, window


def main(side, predictors, roughness, species):
    warnings.simplefilter("ignore")
    sample, window = landscape(side, predictors, roughness)
    records = xsdm.datasets.virtual_species(sample).presences(300, random_state=0)
    # The same background for both versions, whatever their default study area.
    everywhere = sample.sdm.background_mask()
    corner = window.isel(x=slice(64), y=slice(64))
    warm = sample.sdm.fit(records[:40], mask=everywhere, cv=2, random_state=0)
    corner.sdm.predict(warm), corner.sdm.uncertainty(warm), corner.sdm.richness({"a": warm})
    found = {}
    found["fit"], model = best(lambda: sample.sdm.fit(records, mask=everywhere, random_state=0))
    found["map"], _ = best(lambda: window.sdm.predict(model))
    found["uncertainty"], _ = best(lambda: window.sdm.uncertainty(model))
    if species:
        community, _ = xsdm.datasets.virtual_community(sample, species, 100)
        options = {"background": "random", "mask": everywhere, "cv": 2, "random_state": 0}
        models = sample.sdm.fit_species(community, by="species", **options)
        part = window.isel(y=slice(side // 4))
        found["richness"], _ = best(lambda: part.sdm.richness(models))
    print(json.dumps(found))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
