"""The command line. It parses arguments and forwards them."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import fields
from pathlib import Path
from typing import Any

from xsdm.common.messages import SDMWarning, command_line_text, require
from xsdm.common.version import __version__

_EXAMPLE = """example:
  xsdm run --predictors 'climate/*.tif' --categorical biome --occurrences sloths.csv --out sloths
"""


def _scenario(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    if not (name and path):
        raise argparse.ArgumentTypeError(
            f"expected NAME=GLOB, as in ssp585='future/*.tif', got {text!r}"
        )
    return name, path


def _add_rasters(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("predictors")
    add = group.add_argument
    add(
        "--predictors",
        nargs="+",
        required=True,
        metavar="GLOB",
        help="raster files, a folder, or a Zarr store",
    )
    add("--like", metavar="FILE", help="resample all layers to this raster's grid")
    add("--raster-crs", metavar="CRS", help="the CRS of layers that state none")
    add(
        "--nodata",
        type=float,
        metavar="VALUE",
        help="a value that means missing, if the files do not say",
    )
    return group


def _add_run(commands: Any) -> Any:
    run = commands.add_parser(
        "run",
        help="from your rasters and records to maps and a report",
        description=(
            "Clean and thin the records, fit and cross-validate a model, map it, and "
            "write a report."
        ),
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = _add_rasters(run).add_argument
    add(
        "--categorical",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="layers that hold classes",
    )
    add(
        "--future",
        nargs="+",
        action="extend",
        type=_scenario,
        default=[],
        metavar="NAME=GLOB",
        help="scenarios to project to; layers they lack stay as today",
    )
    add = run.add_argument_group("records").add_argument
    add(
        "--occurrences",
        required=True,
        metavar="FILE",
        help="CSV, Excel, GBIF download, GeoPackage, ...",
    )
    add("--crs", help="the CRS of the records, if they are not in degrees")
    add(
        "--x", metavar="COLUMN", help="the column of longitudes or eastings, if its name is unusual"
    )
    add("--y", metavar="COLUMN", help="the same for latitudes or northings")
    add("--layer", help="the sheet or layer, if the file has several")
    add("--species-column", metavar="COLUMN", help="model each species named in this column")
    add(
        "--species",
        nargs="+",
        default=[],
        metavar="NAME",
        help="model only these; the rest can be background",
    )
    add("--one-species", action="store_true", help="treat all the names in the file as one species")
    add(
        "--thin-km",
        type=float,
        metavar="KM",
        help="least distance between records (default: one per cell)",
    )
    add = run.add_argument_group("model").add_argument
    add(
        "--model",
        "--algorithm",
        default="ensemble",
        metavar="NAME",
        help="ensemble (default), maxent, brt, rf, gam, glm, ...",
    )
    add(
        "--background",
        default="random",
        metavar="KIND",
        help="random (default), target-group, effort, or a file of points",
    )
    add(
        "--buffer-km",
        type=float,
        metavar="KM",
        help="draw random background only this near to the records",
    )
    add("--pca", action="store_true", help="learn from principal components")
    add("--seed", type=int, default=0, help="for all that is random (default: 0)")
    run.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the folder for the results"
    )
    return run


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="xsdm", description="Species distribution modelling.")
    parser.add_argument("--version", action="version", version=f"xsdm {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="model a virtual species, offline")
    demo.add_argument(
        "--out", type=Path, default=Path("xsdm-demo"), metavar="DIR", help="(default: xsdm-demo)"
    )
    run = _add_run(commands)
    predict = commands.add_parser("predict", help="map a saved model on other rasters")
    predict.add_argument("model", metavar="MODEL", help="a model.xsdm file")
    _add_rasters(predict)
    predict.add_argument(
        "--out", required=True, metavar="FILE", help="a path or URL ending in .tif, .zarr or .nc"
    )
    predict.add_argument(
        "--clamp", action="store_true", help="hold predictors within their training range"
    )
    for command in demo, run, predict:
        command.add_argument("--overwrite", action="store_true", help="replace earlier results")
        command.add_argument(
            "--scheduler",
            default="threads",
            help="threads (default), synchronous, distributed, or a dask scheduler's address",
        )
    return parser


def _scheduler(name: str) -> AbstractContextManager[Any]:
    if name in ("threads", "synchronous"):
        import dask

        return dask.config.set(scheduler=name)
    if name == "distributed":
        return require("distributed", "distributed").Client(dashboard_address="127.0.0.1:0")
    if ":" not in name:
        raise ValueError(
            f"--scheduler must be threads, synchronous, distributed or an address, not {name!r}."
        )
    return require("distributed", "distributed").Client(name)


def _dispatch(args: argparse.Namespace) -> None:
    given = vars(args)
    rasters: dict[str, Any] = {
        "crs": given.get("raster_crs"),
        "like": given.get("like"),
        "nodata": given.get("nodata"),
    }
    if args.command == "predict":
        from xsdm.project.files import predict_files

        flags = {"clamp": args.clamp, "overwrite": args.overwrite}
        predict_files(args.model, args.predictors, args.out, **flags, **rasters)
        print(f"Wrote {args.out}")
        return
    from xsdm.studies import workflow

    job = workflow.Job(**{f.name: given[f.name] for f in fields(workflow.Job) if f.name in given})
    if args.command == "demo":
        workflow.demo(job, print)
        return
    records = {key: given[key] for key in ("crs", "x", "y", "layer")}
    rasters["categorical"] = args.categorical
    workflow.run_files(
        job, args.predictors, args.occurrences, dict(args.future), rasters, records, print
    )


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings(), _scheduler(args.scheduler):
            warnings.simplefilter("default", SDMWarning)
            warnings.showwarning = lambda message, *where, **more: print(
                f"Note: {message}", file=sys.stderr
            )
            _dispatch(args)
    except (ValueError, OSError, ImportError) as error:
        print(f"xsdm: error: {command_line_text(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
