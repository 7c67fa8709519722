"""The flags that shape a run's maps and tables, read and checked before the fit."""

from argparse import Namespace
from collections.abc import Hashable
from typing import TypedDict

from xsdm.cli.parser import given
from xsdm.common.messages import check_choice, check_positive, listing
from xsdm.grid.grid import Grid
from xsdm.io.zones import Zones, name_columns, read_zones
from xsdm.report.borders import Borders


class MapOptions(TypedDict):
    """Keywords of ``save_model_results``, and of ``Choices.of``."""

    zones: Zones | None
    by: Hashable | None
    dispersal: str | float
    borders: Borders | None
    records: bool


def map_options(args: Namespace, grid: Grid) -> MapOptions:
    flags = given(args, "zones", "zones_by", "borders", "records")
    borders = None
    if "borders" in flags:
        grid.require_crs("--borders")
        borders = Borders.read(flags["borders"])
    return MapOptions(
        zones=_zones(flags.get("zones"), flags.get("zones_by"), grid),
        by=flags.get("zones_by"),
        dispersal=_dispersal(args),
        borders=borders,
        records=flags.get("records", True),
    )


def _zones(path: str | None, by: str | None, grid: Grid) -> Zones | None:
    if path is None:
        if by is not None:
            raise ValueError("--zones-by needs --zones.")
        return None
    grid.require_crs("--zones")
    if by is None:
        columns = name_columns(path)
        found = f"the columns {listing(columns, len(columns))}" if columns else "none: add one"
        raise ValueError(
            f"--zones needs --zones-by, the column that names each zone. {path} has {found}."
        )
    return read_zones(path, by)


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
