"""``countries``: Natural Earth's borders."""

from typing import Literal

import geopandas as gpd

from xsdm.common.messages import check_choice
from xsdm.io.locations import PathLike
from xsdm.providers.credits import Credit
from xsdm.providers.service import Service

_URL = "https://naciscdn.org/naturalearth"
_CREDIT = Credit(
    "Natural Earth", "Made with Natural Earth, naturalearthdata.com.", "Public domain."
)
# The plain ISO columns lack some countries, such as France and Norway.
_COLUMNS = {"ADMIN": "name", "ISO_A2_EH": "iso2", "ISO_A3_EH": "iso3", "CONTINENT": "continent"}
_NO_CODE = "-99"


def countries(
    scale: Literal["10m", "50m", "110m"] = "50m",
    *,
    base_url: str | None = None,
    cache: PathLike | None = None,
) -> gpd.GeoDataFrame:
    """Fetch the world's countries from Natural Earth, as zones or as borders for maps.

    Borders are those of control on the ground, which some states dispute.

    Parameters
    ----------
    scale
        ``"10m"`` is 1:10 million, the most detailed.
    base_url
        The service's address. By default ``$XSDM_NATURAL_EARTH_URL``, or else the public one.
    cache
        The folder for downloads. By default ``$XSDM_CACHE``, or else the user's cache folder.

    Returns
    -------
    geopandas.GeoDataFrame
        Each country's ``name``, ``iso2``, ``iso3``, ``continent`` and polygons.
    """
    check_choice("scale", scale, ("10m", "50m", "110m"))
    with Service.at("Natural Earth", _URL, base_url, cache) as service:
        path = service.file(f"{scale}/cultural/ne_{scale}_admin_0_countries.zip")
    table = gpd.read_file(path).rename(columns=_COLUMNS)
    table = table.reindex(columns=[*_COLUMNS.values(), "geometry"])
    for code in "iso2", "iso3":
        table[code] = table[code].mask(table[code] == _NO_CODE)
    table.attrs |= _CREDIT.attrs
    return table
