"""``Community``: the sites of a survey of many species, each once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.sites.pool import Pool
from xsdm.sites.table import NONE, Sites


@dataclass(frozen=True)
class Community:
    sites: Sites
    responses: Array
    """A row per site and a column per species; NaN where it was not searched for."""
    site_of_record: Array
    """For each row that was given, its place in ``sites``; -1 if no species uses it."""

    @classmethod
    def of(cls, pool: Pool, species: Sequence[Sites]) -> "Community":
        """From each species' own sites."""
        visits = _visits(pool)
        is_used = np.zeros(len(visits), bool)
        for own in species:
            is_used[own.record] = True
        used = np.flatnonzero(is_used)
        _, first, position = np.unique(visits[used], return_index=True, return_inverse=True)
        site_of_record = np.full(len(visits), NONE)
        site_of_record[used] = position
        responses = np.full((len(first), len(species)), np.nan)
        for column, own in enumerate(species):
            responses[site_of_record[own.record], column] = own.response
        # Folds are balanced on presences, and here every site matters alike.
        alternate = np.arange(len(first)) % 2
        sites = pool.sites[used[first]].assign(response=alternate, species=NONE)
        return cls(sites, responses, site_of_record)


def _visits(pool: Pool) -> Array:
    """A number for each row, shared by the rows of different species from one visit to a site."""
    sites = pool.sites
    if pool.responses is not None:
        return sites.record
    columns = [*sites.X.T, sites.time, sites.step, sites.weight, sites.group]
    if sites.places is not None:
        columns += [sites.places.x, sites.places.y]
    place = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns))), index=False)
    repeat = place.groupby([place, sites.species]).cumcount()
    return np.asarray(place.groupby([place, repeat], sort=False).ngroup())
