"""Time xsdm beside its peers, check that their results agree, and write the pages for the docs."""

import argparse
import importlib
import os
import sys
import tempfile
import warnings
from pathlib import Path

from benchmarks.harness import Settings, write_page

SUITES = (
    "job",
    "maps",
    "shapes",
    "fits",
    "rasters",
    "tables",
    "scale",
    "startup",
    "accuracy",
    "study_area",
    "surveys",
    "folds",
    "counts",
    "dated",
    "focal",
    "explanations",
    "zonal",
    "niches",
    "interfaces",
)
ON_PUBLIC_DATA = "accuracy", "surveys"
ROOT = Path(__file__).parents[1]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", default=SUITES, help=f"any of {', '.join(SUITES)}")
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("XSDM_DATA", ROOT.parent / "shared" / "data")
    )
    parser.add_argument("--nceas", type=Path, help="another folder in the layout of DATA/nceas")
    parser.add_argument("--out", type=Path, default=ROOT / "docs" / "benchmarks")
    parser.add_argument(
        "--rscript", default="Rscript", help="with dismo, gbm, maxnet, dbarts, terra and biomod2"
    )
    parser.add_argument("--baseline", type=Path, help="a checkout of xsdm 0.1.0, for the job suite")
    parser.add_argument("--lleaves", help="a Python that has lleaves")
    parser.add_argument(
        "--quick", action="store_true", help="tiny inputs, to check that the suites run"
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    has_data = args.data.is_dir() or args.nceas is not None
    may_skip = args.quick and not has_data and os.environ.get("CI") != "true"  # As the tests do.
    for name in args.suites:
        if may_skip and name in ON_PUBLIC_DATA:
            print(f"Skipped {name}: no public data sets in {args.data}", file=sys.stderr)
            continue
        suite = importlib.import_module(f"benchmarks.{name}")
        with tempfile.TemporaryDirectory() as scratch:
            settings = Settings(
                Path(scratch),
                args.data,
                args.nceas,
                args.rscript,
                args.lleaves,
                args.quick,
                args.baseline,
            )
            write_page(args.out / f"{name}.md", suite.__doc__, suite.run(settings))


if __name__ == "__main__":
    main()
