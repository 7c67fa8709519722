"""Virtual species: a known suitability, and records drawn from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import cast

import geopandas as gpd
import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.labelled import Map
from xsdm.common.seeds import RandomState, as_seed, derive
from xsdm.datasets.landscape import noise
from xsdm.grid.blockwise import map_blocks
from xsdm.grid.lottery import draw_cells
from xsdm.grid.points import cell_points
from xsdm.grid.stack import Block, Stack

_NICHE = {"temperature": (6.5, 1.8), "rainfall": (1050.0, 220.0)}


@dataclass(frozen=True)
class VirtualSpecies:
    """A species whose true suitability is known, as ``virtual_species`` makes it.

    Attributes
    ----------
    name
        What its records have in their ``species`` column.
    suitability
        The true map, from 0 to 1.
    """

    name: str
    suitability: Map

    @described()
    def presences(
        self, n: int, *, bias: xr.DataArray | None = None, random_state: RandomState = None
    ) -> gpd.GeoDataFrame:
        """Draw records from distinct cells, in proportion to their suitability and area.

        Parameters
        ----------
        n
            The number of records.
        bias
            Relative sampling effort, which multiplies the chance of each cell.

        Returns
        -------
        geopandas.GeoDataFrame
            The cells' centres, with a column ``species``.
        """
        stack = Stack.of(self.suitability)
        weight = self.suitability
        if bias is not None:
            weight = weight * stack.grid.align(bias, "bias")
        (cells,) = draw_cells(stack, n, [as_seed(random_state)], bias=weight)
        return cell_points(stack.grid, cells.rows, cells.columns, species=self.name)

    @described()
    def survey(self, n: int, *, random_state: RandomState = None) -> gpd.GeoDataFrame:
        """Visit random cells, and find the species with a chance equal to the suitability.

        Parameters
        ----------
        n
            The number of cells.

        Returns
        -------
        geopandas.GeoDataFrame
            The cells' centres, with a column ``observed`` of 0 and 1.
        """
        stack = Stack.of(self.suitability)
        seed = as_seed(random_state)
        (cells,) = draw_cells(stack, n, [derive(seed, "survey")])
        (chance,) = cells.values.values()
        observed = np.random.default_rng(seed).random(len(chance)) < chance
        return cell_points(stack.grid, cells.rows, cells.columns, observed=observed.astype(int))


@described()
def virtual_species(
    env: xr.Dataset,
    niche: Mapping[str, tuple[float, float]] | None = None,
    *,
    name: str = "Virtualis exempli",
) -> VirtualSpecies:
    """A species with a bell-shaped response to each predictor in ``niche``.

    Parameters
    ----------
    niche
        ``{predictor: (optimum, standard deviation)}``. The default is a species of the cool, wet
        hills of ``virtual_landscape``.
    name
        What its records have in their ``species`` column.

    Returns
    -------
    VirtualSpecies
        Its true ``suitability``, from which ``presences`` and ``survey`` draw.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))
    >>> species = xsdm.datasets.virtual_species(env, {"temperature": (10, 2)})
    >>> len(species.presences(30, random_state=0))
    30
    """
    niche = niche or _NICHE
    stack = Stack.of(env, niche)
    truth = map_blocks(stack, partial(_bell, list(niche.values())), "virtual-species")
    return VirtualSpecies(name, cast(Map, stack.wrap(truth, "suitability")))


def _bell(niche: list[tuple[float, float]], block: Block, out: Array) -> None:
    pairs = zip(block.layers, niche, strict=True)
    out[0] = np.exp(-0.5 * sum(((layer - best) / width) ** 2 for layer, (best, width) in pairs))


@described()
def virtual_effort(env: xr.Dataset, *, random_state: RandomState = 0) -> Map:
    """Sampling effort on a ``virtual_landscape``: high in the lowlands and in a few districts.

    Returns
    -------
    xarray.DataArray
        Relative ``effort``, for ``presences(bias=...)``.
    """
    stack = Stack.of(env, ["elevation"])
    effort = map_blocks(stack, partial(_effort, derive(as_seed(random_state), "effort")), "effort")
    return cast(Map, stack.wrap(effort, "effort"))


def _effort(seed: int, block: Block, out: Array) -> None:
    out[0] = np.exp(2 * noise(block, seed) - block.layers[0] / 400)


@described(VirtualSpecies.presences)
def virtual_community(
    env: xr.Dataset,
    n_species: int = 8,
    n_records: int = 60,
    *,
    bias: xr.DataArray | None = None,
    random_state: RandomState = 0,
) -> tuple[gpd.GeoDataFrame, dict[str, VirtualSpecies]]:
    """Species of a ``virtual_landscape`` with unlike niches, all sampled with one ``bias``.

    Parameters
    ----------
    n_species
        The number of species.
    n_records
        The number of records of each.

    Returns
    -------
    records, species
        All the records, with a column ``species``; and each ``VirtualSpecies`` by its name.
    """
    seed = as_seed(random_state)
    stack = Stack.of(env, _NICHE)
    (homes,) = draw_cells(stack, n_species, [derive(seed, "niches")])
    community: dict[str, VirtualSpecies] = {}
    for k in range(n_species):
        niche = {name: (float(homes.values[name][k]), _NICHE[name][1]) for name in _NICHE}
        community[f"species {k + 1}"] = virtual_species(env, niche, name=f"species {k + 1}")
    records = [
        species.presences(n_records, bias=bias, random_state=derive(seed, name))
        for name, species in community.items()
    ]
    return pd.concat(records, ignore_index=True), community
