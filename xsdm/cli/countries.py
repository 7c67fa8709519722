"""``--zones countries`` and ``--borders countries``: those of Natural Earth that lie on the map."""

import warnings
from argparse import Namespace
from pathlib import Path

import geopandas as gpd
import xarray as xr

from xsdm import providers
from xsdm.cli.parser import given
from xsdm.cli.stages import stage
from xsdm.common.messages import SDMWarning
from xsdm.grid.stack import Stack
from xsdm.io.zones import read_zones
from xsdm.project.zonal import zone_sums

_WORD = "countries"


def country_flags(args: Namespace) -> list[str]:
    """The flags that ask for them."""
    flags = [flag for flag, value in given(args, "zones", "borders").items() if value == _WORD]
    if flags and Path(_WORD).exists():
        raise ValueError(
            f"--{flags[0]} {_WORD} could mean Natural Earth's, or {Path(_WORD).resolve()}. For "
            f"your own, write ./{_WORD}; for Natural Earth's, rename it or work in another folder."
        )
    return flags


def mapped_countries(env: xr.Dataset) -> gpd.GeoDataFrame:
    """Those in which the first layer has a value."""
    stage("Fetching the countries from Natural Earth")
    world = providers.countries("10m")  # Coarser coasts would cut off habitat.
    first = env[Stack.of(env).names[0]]
    # Notes on the shapes that are kept come when those are read.
    with warnings.catch_warnings(action="ignore", category=SDMWarning):
        areas = zone_sums(Stack.of(first), read_zones(world, None), [])[0]
    is_mapped = (areas > 0).values.reshape(len(world), -1).any(axis=1)
    if not is_mapped.any():
        raise ValueError(
            f"No country lies where {first.name!r} has values. Check the layers' CRS, or give a "
            f"file in place of {_WORD!r}."
        )
    return world[is_mapped]
