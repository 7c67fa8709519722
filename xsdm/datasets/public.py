"""Public example data, downloaded on first use."""

from __future__ import annotations

from importlib.resources import files

import geopandas as gpd

from xsdm.common.labelled import Predictors
from xsdm.io.locations import PathLike
from xsdm.io.occurrences import read_occurrences
from xsdm.io.predictors import open_predictors

_DISMO = (
    "https://raw.githubusercontent.com/rspatial/dismo/"
    "30385aeeca307f676f8bf6ff36001a0529fd583b/inst/ex/"
)


def bradypus(
    *, cache: PathLike | None = None, base_url: str = _DISMO
) -> tuple[Predictors, gpd.GeoDataFrame]:
    """Nine predictors for the Americas, and 116 records of the brown-throated sloth.

    The files come from the R package dismo (GPL 3 or later; Hijmans, Phillips, Leathwick and
    Elith) and are verified by checksum. The records are those of Phillips, Anderson and Schapire
    (2006), the climate is WorldClim's (Hijmans et al. 2005) and the biomes are WWF's (Olson et
    al. 2001). Their providers have terms of their own.

    Parameters
    ----------
    cache
        The folder for the files. By default, the user's cache folder.
    base_url
        A mirror that holds the same files.

    Returns
    -------
    env, records
        The predictors, of which ``biome`` is categorical, and the records as points.
    """
    import pooch  # Late, since the virtual data need no HTTP client.

    store = pooch.create(cache or pooch.os_cache("xsdm") / "bradypus", base_url)
    with files(__package__).joinpath("bradypus.sha256").open() as checksums:
        store.load_registry(checksums)
    paths = {name: store.fetch(name) for name in store.registry}
    layers = [path for name, path in paths.items() if name.endswith(".grd")]
    return open_predictors(layers, categorical=["biome"]), read_occurrences(paths["bradypus.csv"])
