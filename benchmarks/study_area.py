"""The study area, and when a target group helps.

Virtual species respond with a bell to one temperature and one rainfall, and live only within a
region. The Americas are the Bradypus layers, interpolated to 0.1°. The true habitat is cut at the
10th percentile of the records' true suitability, and compared within the region with the default
ensemble's at its own threshold. Each cell gives the mean Jaccard overlap, and the median ratio of
mapped to true area. The rule was chosen on other species than these, from buffers of 0.5 to 2.5
times the records' spread.

Richness is of communities of twelve such species on the Americas, with patches of 300 to 1,500 km
and 100 records each. The truth counts a species in its true habitat within its region.

For target groups, the figure is the rank correlation of the default ensemble's map with the truth,
over four species on each of several virtual landscapes, with 60 records a species.
"""

import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context

import dask
import numpy as np
import pandas as pd
import xarray as xr

import xsdm

# The landscape, the radius of a patch in km (0 for everywhere), patches, and records.
SPECIES = [
    ("Americas", 120, 1, 40),
    ("Americas", 450, 1, 15),
    ("Americas", 450, 1, 100),
    ("Americas", 450, 1, 1000),
    ("Americas", 300, 3, 100),
    ("Americas", 1500, 1, 100),
    ("Americas", 2500, 1, 100),
    ("Americas", 0, 1, 100),
    ("virtual", 80, 1, 60),
    ("virtual", 60, 3, 100),
    ("virtual", 0, 1, 200),
]
GRADIENTS = {
    "Americas": (["bio1", "bio5", "bio6"], ["bio12", "bio16", "bio17"]),
    "virtual": (["temperature", "winter_cold"], ["rainfall", "summer_rain"]),
}
FIRST_SEED = 1000


@cache
def landscape(name, data):
    if name == "virtual":
        return xsdm.datasets.virtual_landscape().compute()
    coarse = xsdm.open_predictors(data / "bradypus" / "bio*.grd")
    coords = {"y": 39.95 - np.arange(960) / 10, "x": -124.95 + np.arange(930) / 10}
    like = xr.DataArray(np.zeros((960, 930)), coords).rio.write_crs(4326)
    return xsdm.open_predictors(coarse, like=like).compute()


def regional_species(env, gradients, radius, patches, count, seed):
    """The records, the region, and the true habitat."""
    rng = np.random.default_rng(seed)
    centres = env.sdm.sample_background(patches, random_state=seed)
    region = first_patch = env.sdm.background_mask()
    if radius:
        region = env.sdm.background_mask(centres, buffer_km=radius)
        first_patch = env.sdm.background_mask(centres[:1], buffer_km=radius)
    home = env.sdm.sample(env.sdm.sample_background(1, mask=first_patch, random_state=seed + 1))
    niche = {
        name: (float(home[name].iloc[0]), 0.6 * float(env[name].where(region).std()))
        for name in map(str, map(rng.choice, gradients))
    }
    species = xsdm.datasets.virtual_species(env, niche)
    records = species.presences(count, bias=region.astype(float), random_state=seed)
    cut = species.suitability.sdm.sample(records)["suitability"].quantile(0.1)
    return records, region, species.suitability >= cut


def quietly():
    warnings.simplefilter("ignore")
    dask.config.set(num_workers=1, scheduler="synchronous")


def compare_areas(data, seeds, case):
    name, radius, patches, count = case
    env = landscape(name, data)
    found = []
    for seed in range(FIRST_SEED, FIRST_SEED + 2 * seeds, 2):
        records, region, truth = regional_species(env, GRADIENTS[name], *case[1:], seed)
        cells = pd.DataFrame({layer: env[layer].values[region.values] for layer in env})
        true = truth.values[region.values]
        masks = {
            "Default": None,
            "300 km by hand": env.sdm.background_mask(records, buffer_km=300),
            "Whole grid": "all",
        }
        for label, mask in masks.items():
            model = env.sdm.fit(records, mask=mask, random_state=seed)
            habitat = model.predict(cells, check_units=False) >= model.threshold
            overlap = (habitat & true).sum() / (habitat | true).sum()
            found.append((label, overlap, habitat.sum() / true.sum()))
    groups = pd.DataFrame(found, columns=["mask", "overlap", "area"]).groupby("mask", sort=False)
    extent = f"{patches} × {radius:,} km" if radius else "everywhere"
    cells = {
        label: f"{own['overlap'].mean():.3f}, {own['area'].median():.2f}×" for label, own in groups
    }
    return {"Landscape": name, "Patches × radius": extent, "Records": count} | cells


def compare_richness(data, name, size, community):
    env = landscape(name, data)
    models = {}
    truth = 0
    for number in range(size):
        seed = 2 * (FIRST_SEED + size * community + number)
        extent = [(450, 1), (1500, 1), (300, 3)][number % 3]
        records, region, suited = regional_species(env, GRADIENTS[name], *extent, 100, seed)
        models[number] = env.sdm.fit(records, random_state=seed)
        truth += (suited & region).to_series()
    row = {"Community": community + 1}
    for label, everywhere in {"Default": False, "`everywhere=True`": True}.items():
        found = env.sdm.richness(models, everywhere=everywhere).to_series()
        row[label] = f"{found.corr(truth):.2f}, {found.sum() / truth.sum():.2f}×"
    return row


def compare_backgrounds(seeds, size):
    found = {}
    for seed in range(seeds):
        env = xsdm.datasets.virtual_landscape((120, 150), random_state=seed).compute()
        efforts = {"Biased": xsdm.datasets.virtual_effort(env, random_state=seed), "Even": None}
        for sampling, bias in efforts.items():
            records, truth = xsdm.datasets.virtual_community(
                env, size, 60, bias=bias, random_state=seed
            )
            chosen = list(truth)[:4]
            options = {"by": "species", "species": chosen, "cv": None, "random_state": seed}
            for kind in "target-group", "random":
                maps = env.sdm.predict(env.sdm.fit_species(records, background=kind, **options))
                for name in chosen:
                    true = truth[name].suitability.to_series()
                    score = maps.sel(species=name).to_series().corr(true, "spearman")
                    found.setdefault(f"{sampling}: {kind}", []).append(score)
    return {"Species": size} | {label: f"{np.mean(own):.3f}" for label, own in found.items()}


def run(settings):
    seeds = settings.size(12, 1)
    with ProcessPoolExecutor(2, get_context("spawn"), initializer=quietly) as pool:
        cases = settings.size(SPECIES, SPECIES[-3:-2])
        areas = pool.map(partial(compare_areas, settings.data, seeds), cases)
        yield f"Overlap and area, over {seeds} species a row", areas
        community = settings.size(("Americas", 12), ("virtual", 1))  # A quick run needs no data.
        richness = partial(compare_richness, settings.data, *community)
        communities = pool.map(richness, range(settings.size(4, 1)))
        yield "Richness: correlation with the truth, and ratio to it", communities
        seeds = settings.size(6, 1)
        sizes = settings.size([5, 10, 15, 20, 30, 40], [4])
        groups = pool.map(partial(compare_backgrounds, seeds), sizes)
        yield f"Target group against random background, on {seeds} landscapes", groups
