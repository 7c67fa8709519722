"""``worldclim``: WorldClim 2.1 and its CMIP6 futures, whole or by tile."""

from __future__ import annotations

import math
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Literal, get_args

import dask.array as da
import numpy as np

from xsdm.common.labelled import Predictors
from xsdm.common.messages import check_choice
from xsdm.grid.grid import Grid
from xsdm.io.archives import open_zip
from xsdm.io.locations import PathLike
from xsdm.providers import climate
from xsdm.providers.climate import Band, Labels, Layers, Scenario
from xsdm.providers.credits import Credit
from xsdm.providers.regions import Box, Region
from xsdm.providers.service import Service
from xsdm.providers.variables import group_of, layer_names, members

Resolution = Literal["10m", "5m", "2.5m", "30s"]
RESOLUTIONS: tuple[Resolution, ...] = get_args(Resolution)
FUTURES = {
    "gcm": """
        ACCESS-CM2 ACCESS-ESM1-5 AWI-CM-1-1-MR BCC-CSM2-MR CanESM5 CanESM5-CanOE CMCC-ESM2
        CNRM-CM6-1 CNRM-CM6-1-HR CNRM-ESM2-1 EC-Earth3-Veg EC-Earth3-Veg-LR FIO-ESM-2-0 GFDL-ESM4
        GISS-E2-1-G GISS-E2-1-H HadGEM3-GC31-LL INM-CM4-8 INM-CM5-0 IPSL-CM6A-LR MIROC-ES2L MIROC6
        MPI-ESM1-2-HR MPI-ESM1-2-LR MRI-ESM2-0 UKESM1-0-LL
    """.split(),  # noqa: SIM905
    "ssp": ["ssp126", "ssp245", "ssp370", "ssp585"],
    "period": ["2021-2040", "2041-2060", "2061-2080", "2081-2100"],
}

_URL = "https://geodata.ucdavis.edu"
_PRESENT = "climate/worldclim/2_1"
_FUTURE_GROUPS = "bio", "tmin", "tmax", "prec"
_GROUPS = *_FUTURE_GROUPS, "tavg", "srad", "wind", "vapr", "elev"
_TILE_DEGREES = 30
_TILES_AROUND = 12
_CREDIT = Credit(
    "WorldClim 2.1",
    "Fick, S. E. and Hijmans, R. J. (2017). WorldClim 2: new 1-km spatial resolution climate "
    "surfaces for global land areas. International Journal of Climatology 37, 4302–4315. "
    "https://doi.org/10.1002/joc.5086",
    "For academic and other non-commercial use. Redistribution and commercial use need permission.",
)


def worldclim(
    resolution: Resolution = "10m",
    *,
    variables: str | Iterable[str] = "bio",
    region: Region | None = None,
    gcm: Labels = None,
    ssp: Labels = None,
    period: Labels = None,
    base_url: str | None = None,
    cache: PathLike | None = None,
) -> Predictors:
    """Fetch WorldClim 2.1 for 1970–2000, or its futures. It is for non-commercial use only.

    Parameters
    ----------
    resolution
        In minutes or seconds of arc: ``"10m"`` is about 18 km, and ``"30s"`` about 1 km.
    variables
        ``"bio"`` for ``bio1`` to ``bio19``; ``"tmin"``, ``"tmax"``, ``"tavg"``, ``"prec"``,
        ``"srad"``, ``"wind"`` or ``"vapr"`` for twelve months, as ``tmin_01`` …; ``"elev"``; or
        single layers. Futures have the first three and ``"prec"``.
    region
        ``(west, south, east, north)`` in degrees; polygons, for the box around them; or records,
        for a box with a wide margin. At ``"30s"``, only the tiles that it touches are fetched.
    gcm, ssp, period
        For futures, one or several each: climate models such as ``"MIROC6"``, pathways such as
        ``"ssp585"``, and periods such as ``"2061-2080"``.
    base_url
        The service's address. By default ``$XSDM_WORLDCLIM_URL``, or else the public one.
    cache
        The folder for downloads. By default ``$XSDM_CACHE``, or else the user's cache folder.

    Returns
    -------
    xarray.Dataset
        Lazy layers in °C and mm, read from the cache, with their citation and terms in ``attrs``.
        Futures have the dimensions ``gcm``, ``ssp`` and ``period``.
    """
    check_choice("resolution", resolution, RESOLUTIONS)
    axes = climate.scenario_axes(FUTURES, gcm, ssp, period)
    names = layer_names(variables, _FUTURE_GROUPS if axes else _GROUPS)
    box = None if region is None else Box.of(region)

    def fetch(scenario: Scenario | None) -> Layers:
        layers: Layers = {}
        for group in dict.fromkeys(map(group_of, names)):
            if resolution == "30s" and box is not None:
                layers |= _mosaic(service, group, scenario, box)
            else:
                layers |= climate.checked(_world(service, resolution, group, scenario))
        return {name: climate.cropped(layers[name], box) for name in names}

    with Service.at("WorldClim", _URL, base_url, cache) as service:
        return climate.as_predictors(fetch, axes, _CREDIT)


def _future_path(folder: str, resolution: str, group: str, scenario: Scenario) -> str:
    gcm, ssp, period = scenario
    variable = "bioc" if group == "bio" else group
    return f"cmip6/{folder}/{gcm}/{ssp}/wc2.1_{resolution}_{variable}_{gcm}_{ssp}_{period}"


def _world(
    service: Service, resolution: str, group: str, scenario: Scenario | None
) -> dict[str, Band]:
    if scenario is None:
        paths = _unpacked(service, resolution, group)
        return {name: climate.open_bands(path)[0] for name, path in paths.items()}
    try:
        path = service.file(f"{_future_path(resolution, resolution, group, scenario)}.tif")
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{error} Some models lack some pathways: try another.") from None
    return _named(climate.open_bands(path), group)


def _unpacked(service: Service, resolution: str, group: str) -> dict[str, Path]:
    stem = f"wc2.1_{resolution}_"
    files = {name: f"{stem}{name.replace('bio', 'bio_')}.tif" for name in members(group)}
    if not all((service.folder / file).exists() for file in files.values()):
        packed = service.file(f"{_PRESENT}/base/{stem}{group}.zip")
        try:
            with packed.open("rb") as stream, open_zip(stream) as archive:
                for file in files.values():
                    service.cached(file, partial(_extract, archive, file))
        except (zipfile.BadZipFile, zlib.error, KeyError) as error:
            packed.unlink()
            raise OSError(f"WorldClim's {packed.name} is damaged: {error}. Try again.") from None
        packed.unlink(missing_ok=True)
    return {name: service.folder / file for name, file in files.items()}


def _extract(archive: zipfile.ZipFile, member: str, target: Path) -> None:
    with archive.open(member) as source, target.open("wb") as file:
        shutil.copyfileobj(source, file)


def _named(bands: list[Band], group: str) -> dict[str, Band]:
    """By position, unless the bands state their numbers: tiles have come in alphabetical order."""
    names = members(group)
    if len(bands) != len(names):
        raise climate.rejected(bands, f"it has {len(bands)} bands, not {len(names)}")
    stated = [re.sub(r".*bio_(\d+)$", r"bio\1", band.description) for band in bands]
    return dict(zip(stated if set(stated) == set(names) else names, bands, strict=True))


def _tile_path(group: str, scenario: Scenario | None, number: int) -> str:
    if scenario is None:
        return f"{_PRESENT}/tiles/tile/tile_{number}_wc2.1_30s_{group}.tif"
    return f"{_future_path('tiles', '30s', group, scenario)}_tile-{number}.tif"


def _tile(
    service: Service, group: str, scenario: Scenario | None, number: int, wanted: Box
) -> dict[str, Band] | None:
    """None if it is absent or empty, as may be so for the open sea, and ``wanted`` is all sea."""
    path = _tile_path(group, scenario, number)
    file = service.folder / Path(path).name
    today = service.folder / Path(_tile_path(group, None, number)).name
    gap = file.with_suffix(".missing")  # So that a rerun works offline.
    if gap.exists() and not _has_land(service, wanted, today):
        return None
    with suppress(FileNotFoundError):
        bands = _named(climate.open_bands(service.file(path)), group)
        if not all(band.is_empty for band in bands.values()):
            gap.unlink(missing_ok=True)
            return bands
        file.unlink()
    try:
        has_land = _has_land(service, wanted, today)
    except OSError as error:
        context = f"WorldClim has no values in {file.name}, which may be sea, but that is unproven."
        raise type(error)(f"{context} {error}") from None
    if has_land:
        raise ValueError(
            f"WorldClim has no values in {file.name}, though that tile holds land within the "
            "region. Try again later, or choose another resolution, scenario or region."
        )
    gap.touch()
    return None


def _has_land(service: Service, box: Box, today: Path) -> bool:
    """By the present's tile if that is in the cache, and else by the coarsest elevation."""
    if today.exists():
        layer = climate.open_bands(today)[0].layer
    else:
        layer = climate.checked(_world(service, "10m", "elev", None))["elev"]
    return bool(climate.cropped(layer, box).notnull().any())


def _mosaic(service: Service, group: str, scenario: Scenario | None, box: Box) -> Layers:
    rows = _tile_range(90 - box.north, 90 - box.south)
    columns = _tile_range(box.west + 180, box.east + 180)
    tiles: dict[tuple[int, int], Layers] = {}
    for row, column in product(rows, columns):
        number = _TILES_AROUND * row + column % _TILES_AROUND + 1
        if bands := _tile(service, group, scenario, number, _part_in_tile(box, row, column)):
            _check_place(bands, row, column)
            tiles[row, column] = climate.checked(bands)
    if not tiles:
        raise ValueError(f"WorldClim has no land in the region {tuple(box)}.")
    first = next(iter(tiles.values()))
    grid = _spanning(Grid.of(next(iter(first.values()))), rows, columns)
    layers = {}
    for name, example in first.items():
        sea = da.full_like(example.data, np.nan)
        planes = {place: tile[name].data for place, tile in tiles.items()}
        blocks = [[planes.get((row, column), sea) for column in columns] for row in rows]
        layers[name] = climate.on_grid(da.block(blocks), grid)
    return layers


def _part_in_tile(box: Box, row: int, column: int) -> Box:
    west = _TILE_DEGREES * column - 180
    north = 90 - _TILE_DEGREES * row
    east = west + _TILE_DEGREES
    south = north - _TILE_DEGREES
    return Box.of(
        (max(box.west, west), max(box.south, south), min(box.east, east), min(box.north, north))
    )


def _tile_range(start: float, end: float) -> range:
    return range(math.floor(start / _TILE_DEGREES), math.ceil(end / _TILE_DEGREES))


def _spanning(tile: Grid, rows: range, columns: range) -> Grid:
    """The grid of these tiles together."""
    x = _TILE_DEGREES * columns.start - 180 + tile.x.step / 2
    y = 90 - _TILE_DEGREES * rows.start + tile.y.step / 2
    return replace(
        tile,
        x=replace(tile.x, first=x, size=tile.x.size * len(columns)),
        y=replace(tile.y, first=y, size=tile.y.size * len(rows)),
    )


def _check_place(bands: dict[str, Band], row: int, column: int) -> None:
    grid = Grid.of(next(iter(bands.values())).layer)
    west = _TILE_DEGREES * (column % _TILES_AROUND) - 180
    south = 90 - _TILE_DEGREES * (row + 1)
    found = grid.x.low, grid.y.low, grid.x.span, grid.y.span
    if not np.allclose(found, (west, south, _TILE_DEGREES, _TILE_DEGREES), atol=grid.x.step / 10):
        raise climate.rejected(bands.values(), f"it does not fill its place ({grid})")
