"""One study of each size, as tables, as layers in memory and as files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import xarray as xr

import xsdm
from benchmarks.harness import cells

SPECIES = ["ash", "elm", "oak", "yew"]
MONTHS = 6


class Layers(NamedTuple):
    env: xr.Dataset
    biased: xr.Dataset
    """With a layer of sampling effort, ``travel``."""
    dated: xr.Dataset
    future: xr.Dataset

    def compute(self):
        return Layers(*(each.compute() for each in self))


@dataclass
class Study:
    folder: Path
    side: int
    count: int
    """Of the records, and of the survey's sites."""
    algorithm: str
    refits: int

    def __post_init__(self):
        env = xsdm.datasets.virtual_landscape((self.side, self.side)).compute()
        for name, layer in env.items():
            xsdm.write(layer, self.folder / "now" / f"{name}.tif")
        xsdm.write(xsdm.datasets.virtual_effort(env).rename("travel"), self.folder / "travel.tif")
        for month in range(1, MONTHS + 1):
            heat = (env["temperature"] + month).rename("heat")
            xsdm.write(heat, self.folder / "heat" / f"2020-{month:02}.tif")

    @cached_property
    def paths(self):
        now = str(self.folder / "now" / "*.tif")
        return {
            "env": [now],
            "biased": [now, str(self.folder / "travel.tif")],
            "dated": [now, str(self.folder / "heat" / "{time}.tif")],
        }

    @cached_property
    def lazy(self):
        opened = {name: xsdm.open_predictors(own) for name, own in self.paths.items()}
        env = opened["env"]
        climates = {f"+{k}": env[["temperature"]] + k for k in (1, 2)}
        return Layers(**opened, future=xsdm.stack_scenarios(climates, static=env))

    @cached_property
    def memory(self):
        return self.lazy.compute()

    @cached_property
    def records(self):
        species = xsdm.datasets.virtual_species(self.memory.env)
        records = species.presences(self.count, random_state=0)
        days = np.arange(self.count) % (28 * MONTHS)
        return records.assign(eventDate=pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"))

    @cached_property
    def survey(self):
        """With a column for each species, and counts of birds."""
        env = self.memory.env
        sites = env.sdm.sample_background(self.count, random_state=1)[["geometry"]]
        temperature = env.sdm.sample(sites)["temperature"]
        rng = np.random.default_rng(0)
        for k, name in enumerate(SPECIES):
            chance = np.exp(-(((temperature - 6 - k) / 2.5) ** 2))
            sites[name] = rng.binomial(1, chance)
        sites["hours"] = rng.uniform(0.5, 3, len(sites))
        return sites.assign(birds=rng.poisson(5 * chance * sites["hours"]))

    @cached_property
    def background(self):
        return self.memory.env.sdm.sample_background(
            min(10_000, self.side**2 // 2), random_state=0
        )[["geometry"]]

    @cached_property
    def tables(self):
        """The sites with their predictors, and every cell of the grid."""
        sites = {"records": self.records, "survey": self.survey, "background": self.background}
        tables = {name: self.memory.biased.sdm.sample(own) for name, own in sites.items()}
        env = self.memory.env
        x, y = np.meshgrid(env["x"], env["y"])
        return tables | {"cells": cells(env).assign(lon=x.ravel(), lat=y.ravel())}

    @cached_property
    def reserves(self):
        centres = self.background.geometry[:200].to_crs(3035)
        return gpd.GeoDataFrame({"name": range(len(centres))}, geometry=centres.buffer(15_000))

    def fit(self, sites, layers="env", **options):
        env = getattr(self.memory, layers)
        return env.sdm.fit(sites, self.algorithm, random_state=0, **options)

    @cached_property
    def spatial(self):
        return self.fit(self.records, spatial=True)

    @cached_property
    def model(self):
        return self.spatial.potential

    @cached_property
    def refitted(self):
        return self.model.bootstrap(self.refits)

    @cached_property
    def community(self):
        return self.memory.env.sdm.fit_species(
            self.survey, self.algorithm, response=SPECIES, random_state=0
        )

    def files(self):
        """Writes the sites and the reserves, and gives their paths."""
        paths = {"reserves": self.folder / "reserves.gpkg"}
        self.reserves.to_file(paths["reserves"])
        long = self.survey.melt("geometry", SPECIES, "species", "seen")
        tables = {"records": self.records, "survey": self.survey, "long": long}
        for name, sites in tables.items():
            paths[name] = self.folder / f"{name}.csv"
            points = gpd.GeoSeries(sites["geometry"])
            table = sites.assign(lon=points.x, lat=points.y)
            table.drop(columns="geometry").to_csv(paths[name], index=False)
        return paths
