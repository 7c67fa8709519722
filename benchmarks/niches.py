"""Niche overlap and niche shift.

Times are in milliseconds, warm, on one core, from memory.

The maps have 20% sea. Their cells are so small that all have one area, so that dismo's
`nicheOverlap`, which ignores area, must agree. It compares one pair at a time: for many species its
time is that of one pair, times the number of pairs.

ecospat runs `ecospat.grid.clim.dyn` for both ranges, the overlap, the dynamics and both tests, on
the same two axes and 2,000 sites of background in each region. Its densities lie slightly beside
the cells' centres, hence the tolerance.

The error rates are the share of virtual species with p ≤ 0.05 for D, from 39 repeats. The regions
are the western and eastern halves of a virtual landscape, which differ in climate. Each range has
100 records of a bell-shaped niche in temperature and rainfall. With "one niche" the equivalency
test should reject 5%; with "unrelated niches", whose second optimum is a random site of its
region, the similarity test should. The other two columns are their power.
"""

import numpy as np
import pandas as pd
import xarray as xr

import xsdm
from benchmarks.harness import agreement, cells, cores, landscape, timed
from xsdm.project.overlap import niche_overlap
from xsdm.studies.niche_shift import niche_shift

DISMO = """
if (requireNamespace("dismo", quietly = TRUE)) {
  suppressMessages(library(dismo))
  layers <- lapply(paths$path, function(path) readAll(raster(path)))
  both <- function(a, b) c(nicheOverlap(a, b, "D"), nicheOverlap(a, b, "I"))
  timed("dismo", both(layers[[1]], layers[[2]]))
}
"""
ECOSPAT = """
if (suppressMessages(requireNamespace("ecospat", quietly = TRUE))) {
  suppressMessages(library(ecospat))
  timed("ecospat", {
    z1 <- ecospat.grid.clim.dyn(rbind(west, east), west, native, R = 100)
    z2 <- ecospat.grid.clim.dyn(rbind(west, east), east, invaded, R = 100)
    dynamics <- ecospat.niche.dyn.index(z1, z2, intersection = 0)$dynamic.index.w
    if (setup$repeats) {
      ecospat.niche.equivalency.test(z1, z2, rep = setup$repeats)
      ecospat.niche.similarity.test(z1, z2, rep = setup$repeats, rand.type = 2)
    }
    c(unlist(ecospat.niche.overlap(z1, z2, cor = FALSE)), dynamics)
  })
}
"""
AXES = ["temperature", "rainfall"]
WIDTH = 0.6  # Of a niche, in standard deviations of the landscape.


def against(peers, seconds, values, tolerance, pairs=1):
    row = {"xsdm": 1e3 * seconds}
    for name, (theirs, expected) in peers.items():
        row |= {name: 1e3 * theirs * pairs, "Times faster": theirs * pairs / seconds}
        row["Results"] = agreement(values, expected, tolerance)
    return row


def overlap(settings, side, count):
    env = xsdm.datasets.virtual_landscape((side, side), bounds=(0, 0, 0.01, 0.01)).compute()
    niches = [{"temperature": (optimum, 3)} for optimum in np.linspace(6, 12, count)]
    truths = [xsdm.datasets.virtual_species(env, niche).suitability for niche in niches]
    maps = xr.concat(truths, "species")
    seconds, found = timed(lambda: niche_overlap(maps))
    paths = [str(settings.scratch / f"niche-{k}.tif") for k in range(2)]
    for path, truth in zip(paths, truths, strict=False):
        truth.rio.to_raster(path)
    peers = {} if settings.quick else settings.r(DISMO, paths=pd.DataFrame({"path": paths}))
    first = [found["D"][0, 1], found["I"][0, 1]]
    pairs = count * (count - 1) // 2
    return {"Cells": side * side, "Species": count} | against(peers, seconds, first, 1e-6, pairs)


def halves():
    """The standardised climate of every cell, in the west and in the east."""
    table = cells(landscape(200, 2)[AXES])
    table = (table - table.mean()) / table.std()
    is_west = np.arange(len(table)) % 200 < 100
    return table[is_west], table[~is_west]


def records(region, optimum, count, rng):
    weights = np.exp(-((region - optimum) ** 2).sum(axis=1) / (2 * WIDTH**2)).to_numpy(float)
    return region.iloc[rng.choice(len(region), count, p=weights / weights.sum())]


def shift(settings, count, repeats):
    rng = np.random.default_rng(0)
    west, east = (half.sample(2000, random_state=rng) for half in halves())
    native = records(west, 0.0, count, rng)
    invaded = records(east, 0.3, count, rng)
    options = {"corrected": False, "repeats": repeats, "random_state": 0}
    seconds, found = timed(lambda: niche_shift((west, east), native, invaded, **options))
    tables = {"west": west, "east": east, "native": native, "invaded": invaded}
    setup = pd.DataFrame({"repeats": [repeats]})
    peers = {} if settings.quick else settings.r(ECOSPAT, setup=setup, **tables)
    row = {"Records in each range": count, "Repeats": repeats}
    return row | against(peers, seconds, found.indices, 0.05)


def error_rates(species, corrected):
    rng = np.random.default_rng(1)
    west, east = halves()
    regions = west.sample(3000, random_state=rng), east.sample(3000, random_state=rng)
    anywhere = pd.concat([west, east]).to_numpy()
    rows = []
    for seed in range(species):
        optimum = rng.choice(anywhere)
        native = records(west, optimum, 100, rng)
        row = {}
        for case, second in ("one niche", optimum), ("unrelated niches", rng.choice(east)):
            invaded = records(east, second, 100, rng)
            options = {"corrected": corrected, "repeats": 39, "random_state": seed}
            p_values = niche_shift(regions, native, invaded, **options).p_values["D"]
            row |= {f"{test.capitalize()}, {case}": p <= 0.05 for test, p in p_values.items()}
        rows.append(row)
    return {"Corrected": str(corrected), "Species": species, **pd.DataFrame(rows).mean()}


def run(settings):
    with cores(1):
        sizes = settings.size(((300, 2), (2000, 2), (1000, 30)), ((64, 3),))
        yield "Overlap of maps", (overlap(settings, *size) for size in sizes)
        sizes = settings.size(((200, 0), (200, 19)), ((50, 9),))
        yield "Niche shift", (shift(settings, *size) for size in sizes)
        species = settings.size(200, 1)
        yield "The tests' error rates", (error_rates(species, each) for each in (True, False))
