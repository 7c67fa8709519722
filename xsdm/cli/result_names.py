"""The names of a run's results, and the files that each result consists of."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from zarr.storage import LocalStore

from xsdm.io.staging import sidecars
from xsdm.io.zarr_keys import Keys

MODEL_RESULTS = (
    "model.xsdm",
    "scores.csv",
    "suitability.zarr",
    "suitability.tif",
    "presence.tif",
    "novelty.tif",
    "suitability.png",
    "report.html",
)
FUTURE_RESULTS = ("future.tif", "future_novelty.tif", "range_change.tif", "range_change.csv")
JOINT_RESULTS = (
    "species.csv",
    "models.xsdm",
    "richness.tif",
    "weighted_richness.tif",
    "report.html",
)
_FOR_COUNTS = {
    **{f"suitability.{suffix}": f"abundance.{suffix}" for suffix in ("zarr", "tif", "png")},
    "range_change.tif": "abundance_change.tif",
    "presence.tif": None,
    "interval.csv": None,
    "agreement.tif": None,
    "richness.tif": "abundance.tif",
    "weighted_richness.tif": None,
}


def species_folder(name: object) -> str:
    return re.sub(r"\W+", "_", str(name)).strip("_")[:60] or "species"


def species_folders(names: Sequence[object]) -> list[str]:
    """Safe on every file system, and distinct even where it ignores case."""
    plain = [species_folder(name) for name in names]
    lower = [name.lower() for name in plain]
    return [
        name if lower.count(name.lower()) == 1 else f"{name}-{number}"
        for number, name in enumerate(plain, 1)
    ]


def result_names(
    species: Sequence[object] | None,
    *,
    scenarios: int,
    is_count: bool = False,
    has_steps: bool = False,
    has_intervals: bool = False,
    has_zones: bool = False,
) -> list[str]:
    """What a run will write if every fit succeeds; of one species if none are named."""
    each = [*MODEL_RESULTS, *FUTURE_RESULTS] if scenarios else list(MODEL_RESULTS)
    joint = list(JOINT_RESULTS)
    if scenarios > 1:
        each.append("agreement.tif")
    if has_zones:
        each += ["zones.csv", "protected.csv"]
        joint.append("zones.csv")
    if has_steps:
        each.append("series.csv")
    if has_intervals:
        each += ["interval.tif", "interval.csv"]
    if is_count:
        each = _for_counts(each)
        joint = _for_counts(joint)
    if species is None:
        return ["dropped.csv", *each]
    within = [f"{folder}/{name}" for folder in species_folders(species) for name in each]
    return ["dropped.csv", *joint, *within]


def _for_counts(names: list[str]) -> list[str]:
    return [own for name in names if (own := _FOR_COUNTS.get(name, name))]


def contents(result: Path) -> list[Path]:
    """The file itself, or a store's files without any that the user keeps among them."""
    if result.suffix == ".zarr" and result.is_dir():
        keys = Keys(LocalStore(result, read_only=True)).own_names()
        return [result / key for key in sorted(keys)]
    return [result] if result.is_file() else []


def contents_and_sidecars(result: Path) -> list[Path]:
    beside = filter(os.path.isfile, sidecars(str(result)))
    return [*contents(result), *map(Path, beside)]
