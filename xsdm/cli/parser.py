"""The commands and their flags. A flag that is left out stays None, for the library to decide."""

import argparse
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from xsdm.common.version import __version__

_EXAMPLE = """examples:
  xsdm run --predictors 'climate/*.tif' --categorical biome --occurrences sloths.csv --out sloths
  xsdm run --gbif 'Bradypus variegatus' --climate worldclim:10m \\
      --future MIROC6:ssp585:2061-2080 --out sloths
"""


def given(args: Namespace, *same: str, **renamed: str) -> dict[str, Any]:
    """The flags that were given, as a library call's keywords; ``keyword="flag"`` renames."""
    flags = dict(zip(same, same, strict=True)) | renamed
    values = {keyword: getattr(args, flag, None) for keyword, flag in flags.items()}
    return {keyword: value for keyword, value in values.items() if value is not None}


def _scenario(text: str) -> tuple[str, str]:
    """A name and its files. One that is to be fetched has none."""
    name, _, path = text.partition("=")
    if not (name and path) and not (name == text and text.count(":") == 2):
        raise argparse.ArgumentTypeError(
            f"expected NAME=GLOB, as in ssp585='future/*.tif', or GCM:SSP:PERIOD, got {text!r}"
        )
    return name, path


def _match(text: str) -> tuple[str, str]:
    dimension, _, column = text.partition("=")
    if not (dimension and column):
        raise argparse.ArgumentTypeError(f"expected DIM=COLUMN, as in depth=z, got {text!r}")
    return dimension, column


def _refits(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a number of refits, got {text!r}")
    return int(text)


def _word_or_number(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


_MANY: dict[str, Any] = {"nargs": "+", "action": "extend"}
_OFF: dict[str, Any] = {"action": "store_const", "const": False}
_ON: dict[str, Any] = {"action": "store_const", "const": True}


def _add_rasters(parser: ArgumentParser, *, for_fitting: bool) -> None:
    add = parser.add_argument_group("predictors").add_argument
    add(
        "--predictors",
        nargs="+",
        required=not for_fitting,
        metavar="GLOB",
        help="raster files, a folder, a Zarr store, or dated files such as 'sst/{time}.tif'",
    )
    add("--like", metavar="FILE", help="resample all layers to this raster's grid")
    add("--raster-crs", metavar="CRS", help="the CRS of layers that state none")
    add("--nodata", type=float, metavar="VALUE", help="a value that means missing, if undeclared")
    add(
        "--no-unit-check",
        dest="check_units",
        **_OFF,
        help="accept layers that seem to be in other units",
    )
    if for_fitting:
        add(
            "--climate",
            metavar="SOURCE",
            help="fetch bio1 to bio19: worldclim:10m, :5m, :2.5m or :30s, or chelsa",
        )
        add(
            "--region",
            nargs=4,
            type=float,
            metavar=("W", "S", "E", "N"),
            help="what to fetch, in degrees (default: climate for a box around the records)",
        )
        add("--categorical", **_MANY, metavar="NAME", help="layers that hold classes")
        add(
            "--future",
            **_MANY,
            type=_scenario,
            metavar="NAME=GLOB",
            help="scenarios to project to; layers they lack stay as today. With --climate, also "
            "GCM:SSP:PERIOD, such as MIROC6:ssp585:2061-2080",
        )
        add("--unchanged", **_MANY, metavar="NAME", help="layers that scenarios lack on purpose")


def _add_records(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("records")
    add = group.add_argument
    either = group.add_mutually_exclusive_group(required=True).add_argument
    either("--occurrences", metavar="FILE", help="CSV, Excel, GBIF download, ...")
    either("--gbif", metavar="NAME", help="fetch this species' records, or a download by its key")
    add("--country", **_MANY, metavar="CODE", help="with --gbif, only from these, such as BR")
    add("--years", nargs=2, type=int, metavar=("FIRST", "LAST"), help="with --gbif, only of these")
    add("--refresh", **_ON, help="search GBIF again, though the cache holds an answer")
    add("--crs", help="that of the records, if not in degrees; 'predictors' for the layers' own")
    add("--x", metavar="COLUMN", help="the longitudes or eastings, if their name is unusual")
    add("--y", metavar="COLUMN", help="the same for latitudes or northings")
    add("--layer", help="the sheet or layer, if the file has several")
    either = group.add_mutually_exclusive_group().add_argument
    either(
        "--response",
        nargs="+",
        metavar="COLUMN",
        help="a survey's 1 for presence and 0 for absence, or its count; for a column per species, "
        "several names, a range FIRST:LAST or a pattern such as 'sp_*'",
    )
    either("--no-response", dest="response", **_OFF, help="every row is a presence")
    add("--family", metavar="NAME", help="poisson, if the response is a count")
    add("--effort", metavar="COLUMN", help="the time or area searched at each site")
    add("--survey", metavar="FILE", help="searched sites, with --response, to join the records")
    add(
        "--match",
        **_MANY,
        type=_match,
        metavar="DIM=COLUMN",
        help="the column that picks each record's time or depth (default: its usual dates)",
    )
    add("--weights", metavar="COLUMN", help="each record's weight")
    add("--groups", metavar="COLUMN", help="keep its values together in the folds")
    add("--species-column", metavar="COLUMN", help="model each species named in this column")
    add("--species", nargs="+", metavar="NAME", help="model only these; the rest can be background")
    add("--one-species", **_ON, help="treat all the names in the file as one species")
    add("--keep-non-wild", dest="wild_only", **_OFF, help="keep fossil and captive records")
    add(
        "--keep-gbif-flagged",
        dest="gbif_flags",
        **_OFF,
        help="keep records that GBIF marks as country centroids or with geospatial issues",
    )
    add(
        "--thin-km",
        type=float,
        metavar="KM",
        help="least distance between records (default: one presence per cell)",
    )


def _add_model(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    add = group.add_argument
    add("--model", "--algorithm", metavar="NAME", help="ensemble (default), maxent, brt, rf, ...")
    add(
        "--background",
        metavar="KIND",
        help="random, target-group, effort, or a file of points (default: a target group if it "
        "is large, else random)",
    )
    either = group.add_mutually_exclusive_group().add_argument
    either(
        "--buffer-km",
        type=float,
        metavar="KM",
        help="the study area's reach from the records (default: by their spread)",
    )
    either(
        "--whole-grid",
        dest="mask",
        action="store_const",
        const="all",
        help="take the whole grid as the study area",
    )
    add("--bias", **_MANY, metavar="NAME", help="layers that explain where people looked")
    either = group.add_mutually_exclusive_group().add_argument
    either("--spatial", **_ON, help="map the occupied range, and not all suitable habitat")
    either(
        "--intervals",
        nargs="?",
        const=True,
        type=_refits,
        metavar="N",
        help="bootstrap the maps and areas, with N refits (default: 100)",
    )
    add(
        "--folds",
        choices=("blocks", "knndm", "time", "forward", "space-time"),
        help="of the cross-validation (default: blocks)",
    )
    add(
        "--threshold",
        type=_word_or_number,
        metavar="RULE",
        help="max_tss (default), p10, ..., or a number",
    )
    add("--pca", **_ON, help="learn from principal components")
    add("--seed", type=int, help="for all that is random (default: 0)")


def _add_results(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("results").add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="the results' folder")
    add(
        "--zones",
        metavar="FILE",
        help="polygons, such as reserves, to measure habitat in; or 'countries', to fetch them",
    )
    add(
        "--zones-by", metavar="COLUMN", help="the column that names each zone (for countries: name)"
    )
    add(
        "--dispersal",
        type=_word_or_number,
        metavar="KM",
        help="how far the species can move: unlimited (default), none, or a distance",
    )
    add("--borders", metavar="FILE", help="lines or polygons to draw on the maps; or 'countries'")
    add("--hide-records", dest="records", **_OFF, help="keep the sites off maps and tables")


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="xsdm", description="Species distribution modelling.")
    parser.add_argument("--version", action="version", version=f"xsdm {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    demo = commands.add_parser("demo", help="model a virtual species, offline")
    demo.add_argument(
        "--out", type=Path, default=Path("xsdm-demo"), metavar="DIR", help="(default: xsdm-demo)"
    )

    run = commands.add_parser(
        "run",
        help="from your rasters and records to maps and a report",
        description="Clean the records, fit and validate a model, map it, and write a report.",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    _add_rasters(run, for_fitting=True)
    _add_records(run)
    _add_model(run)
    _add_results(run)

    predict = commands.add_parser("predict", help="map a saved model on other rasters")
    add = predict.add_argument
    add("model", metavar="MODEL", help="a model.xsdm file")
    _add_rasters(predict, for_fitting=False)
    add("--out", required=True, metavar="FILE", help="a path or URL ending in .tif, .zarr or .nc")
    add("--clamp", **_ON, help="hold predictors within their training range")

    for command in demo, run:
        command.set_defaults(seed=0)  # The same command gives the same results.
    for command in demo, run, predict:
        add = command.add_argument
        add("--overwrite", action="store_true", help="replace earlier results")
        add(
            "--scheduler",
            default="threads",
            help="threads (default), synchronous, distributed, or a dask scheduler's address",
        )
    return parser
