"""``chelsa``: CHELSA 2.1 and its CMIP6 futures, with WorldClim's names and units."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import dask.array as da
import geopandas as gpd
import numpy as np
import shapely
import xarray as xr
from affine import Affine
from rasterio.features import geometry_mask
from shapely.affinity import translate

from xsdm.arrays import Array
from xsdm.common.labelled import Predictors
from xsdm.grid.crs import WGS84
from xsdm.grid.grid import Grid
from xsdm.io.locations import PathLike
from xsdm.providers import climate
from xsdm.providers.climate import Band, Labels, Layers, Scenario
from xsdm.providers.credits import Credit
from xsdm.providers.natural_earth import countries
from xsdm.providers.regions import Box, Region
from xsdm.providers.service import Service
from xsdm.providers.variables import TEMPERATURE, group_of, layer_names, quantity
from xsdm.providers.windows import fetch_window

FUTURES = {
    "gcm": ["GFDL-ESM4", "IPSL-CM6A-LR", "MPI-ESM1-2-HR", "MRI-ESM2-0", "UKESM1-0-LL"],
    "ssp": ["ssp126", "ssp370", "ssp585"],
    "period": ["2011-2040", "2041-2070", "2071-2100"],
}

_URL = "https://os.unil.cloud.switch.ch/chelsa02/chelsa/global"
_MONTHLY = {"tmin": "tasmin", "tmax": "tasmax", "tavg": "tas", "prec": "pr"}
_ZERO_CELSIUS = 273.15
_CREDIT = Credit(
    "CHELSA 2.1",
    "Karger, D. N. et al. (2017). Climatologies at high resolution for the earth's land surface "
    "areas. Scientific Data 4, 170122. https://doi.org/10.1038/sdata.2017.122. Data: "
    "https://doi.org/10.16904/envidat.228",
    "CC0. CHELSA asks that both the paper and the data set be cited.",
)


def chelsa(
    *,
    variables: str | Iterable[str] = "bio",
    region: Region | None = None,
    gcm: Labels = None,
    ssp: Labels = None,
    period: Labels = None,
    land: bool | gpd.GeoDataFrame = True,
    base_url: str | None = None,
    cache: PathLike | None = None,
) -> Predictors:
    """Fetch CHELSA 2.1 for 1981–2010, or its futures, in cells of about 1 km.

    Parameters
    ----------
    variables
        ``"bio"`` for ``bio1`` to ``bio19``; for the present also ``"tmin"``, ``"tmax"``,
        ``"tavg"`` or ``"prec"`` for twelve months, as ``tmin_01`` …; or single layers.
    region
        ``(west, south, east, north)`` in degrees; polygons, for the box around them; or records,
        for a box with a wide margin. Only that window is fetched. A whole layer is some 150 MB.
    gcm, ssp, period
        For futures, one or several each: climate models such as ``"MRI-ESM2-0"``, pathways such
        as ``"ssp585"``, and periods such as ``"2071-2100"``.
    land
        Leave out the sea, where a model would otherwise draw background and map habitat. True
        fetches the coasts with ``countries("10m")``; or give polygons. False keeps every cell.
    base_url
        The service's address. By default ``$XSDM_CHELSA_URL``, or else the public one.
    cache
        The folder for downloads. By default ``$XSDM_CACHE``, or else the user's cache folder.

    Returns
    -------
    xarray.Dataset
        Lazy layers with the names and units that ``worldclim`` gives, and their citation and
        terms in ``attrs``. Futures have the dimensions ``gcm``, ``ssp`` and ``period``.
    """
    axes = climate.scenario_axes(FUTURES, gcm, ssp, period)
    names = layer_names(variables, ["bio"] if axes else ["bio", *_MONTHLY])
    box = None if region is None else Box.of(region)
    coasts = countries("10m", cache=cache) if land is True else land

    def fetch(scenario: Scenario | None) -> Layers:
        layers = climate.checked({name: _band(service, name, scenario, box) for name in names})
        if coasts is False:
            return layers
        is_land = _land(coasts, layers[names[0]])
        return {name: layer.where(is_land) for name, layer in layers.items()}

    with Service.at("CHELSA", _URL, base_url, cache) as service:
        return climate.as_predictors(fetch, axes, _CREDIT)


def _path(name: str, scenario: Scenario | None) -> str:
    group = group_of(name)
    number = int(name.removeprefix(group).strip("_"))
    if group != "bio":
        own = _MONTHLY[group]
        return f"climatologies/{own}/1981-2010/CHELSA_{own}_{number:02}_1981-2010_V.2.1.tif"
    own = f"bio{number:02}"
    if scenario is None:
        return f"bioclim/{own}/1981-2010/CHELSA_{own}_1981-2010_V.2.1.tif"
    gcm, ssp, period = scenario
    return f"bioclim/{own}/{period}/{gcm}/{ssp}/CHELSA_{gcm.lower()}_{ssp}_{own}_{period}_V.2.1.tif"


def _band(service: Service, name: str, scenario: Scenario | None, box: Box | None) -> Band:
    band = climate.open_bands(fetch_window(service, _path(name, scenario), box))[0]
    return _in_shared_units(name, band)


def _in_shared_units(name: str, band: Band) -> Band:
    """A file's tags give its scale and offset, but not what they lead to."""
    values = band.sample[np.isfinite(band.sample)]
    if quantity(name).units == "mm" and band.nodata == 0:  # A month without rain is not missing.
        return _converted(band, np.nan_to_num)
    if name == "bio3" and values.size and values.max() <= 1.1:  # A ratio, not a percentage.
        return _converted(band, lambda ratio: ratio * 100)
    if quantity(name) == TEMPERATURE and values.size and 170 < np.median(values) < 350:
        return _converted(band, lambda kelvin: kelvin - _ZERO_CELSIUS)
    return band


def _converted(band: Band, convert: Callable[[Any], Any]) -> Band:
    layer = band.layer.copy(data=convert(band.layer.data))
    return band._replace(layer=layer, sample=convert(band.sample))


def _land(coasts: gpd.GeoDataFrame, layer: xr.DataArray) -> da.Array:
    """Lazily, the cells that touch a polygon."""
    grid = Grid.of(layer)
    world = np.asarray(coasts.to_crs(WGS84).geometry.explode().array)
    west, south, east, north = shapely.bounds(world).T
    near = (north >= grid.y.low) & (south <= grid.y.low + grid.y.span)
    polygons = [
        translate(polygon, turn)
        for turn in (-360, 0, 360)
        for polygon in world[
            near & (east + turn >= grid.x.low) & (west + turn <= grid.x.low + grid.x.span)
        ]
    ]
    burn = partial(_touched, np.array(polygons, object), Affine.from_gdal(*grid.geotransform))
    return da.map_blocks(burn, chunks=layer.data.chunks, meta=np.empty((0, 0), bool))


def _touched(polygons: Array, transform: Affine, block_info: dict[None, Any]) -> Array:
    (top, bottom), (left, right) = block_info[None]["array-location"]
    shape = bottom - top, right - left
    west, north = transform * (left - 1, top - 1)
    east, south = transform * (right + 1, bottom + 1)
    parts = shapely.clip_by_rect(polygons, west, south, east, north)
    parts = parts[~shapely.is_empty(parts)]
    if not len(parts):
        return np.zeros(shape, bool)
    own = transform * Affine.translation(left, top)
    return np.asarray(geometry_mask(parts, shape, own, all_touched=True, invert=True))
