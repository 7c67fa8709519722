"""The flags that shape a run's maps and tables, read and checked before the fit."""

from argparse import Namespace
from collections.abc import Hashable
from typing import TypedDict

import xarray as xr

from xsdm.cli.countries import country_flags, mapped_countries
from xsdm.cli.parser import given
from xsdm.common.messages import check_choice, check_positive, listing
from xsdm.grid.grid import Grid
from xsdm.io.zones import Zones, ZoneSource, name_columns, read_zones
from xsdm.report.borders import Borders


class MapOptions(TypedDict):
    """Keywords of ``save_model_results``, and of ``Choices.of``."""

    zones: Zones | None
    by: Hashable | None
    dispersal: str | float
    borders: Borders | None
    records: bool


def map_options(args: Namespace, env: xr.Dataset) -> MapOptions:
    flags = given(args, "zones", "zones_by", "borders", "records")
    for flag in given(args, "zones", "borders"):
        Grid.of(env).require_crs(f"--{flag}")
    if fetched := country_flags(args):
        flags |= dict.fromkeys(fetched, mapped_countries(env))
    if "zones" in fetched:
        flags.setdefault("zones_by", "name")
    borders = Borders.read(flags["borders"]) if "borders" in flags else None
    return MapOptions(
        zones=_zones(flags.get("zones"), flags.get("zones_by")),
        by=flags.get("zones_by"),
        dispersal=_dispersal(args),
        borders=borders,
        records=flags.get("records", True),
    )


def _zones(source: ZoneSource | None, by: str | None) -> Zones | None:
    if source is None:
        if by is not None:
            raise ValueError("--zones-by needs --zones.")
        return None
    if by is None:
        columns = name_columns(source)
        found = f"the columns {listing(columns, len(columns))}" if columns else "none: add one"
        raise ValueError(
            f"--zones needs --zones-by, the column that names each zone. {source} has {found}."
        )
    return read_zones(source, by)


def _dispersal(args: Namespace) -> str | float:
    dispersal: str | float | None = getattr(args, "dispersal", None)
    if dispersal is None:
        return "unlimited"
    if isinstance(dispersal, str):
        check_choice("dispersal", dispersal, ("unlimited", "none"))
    else:
        check_positive("--dispersal", dispersal)
    if not args.future:
        raise ValueError("--dispersal limits a change of range, and so needs --future.")
    if args.family == "poisson" and dispersal != "unlimited":
        raise ValueError("A model of counts has no range to disperse from. Leave out --dispersal.")
    return dispersal
