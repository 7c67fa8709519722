"""Which files in a folder an earlier run wrote. Everything else there is the user's.

A run lists its results, with their hashes, in a manifest. Version 0.1.0 left none, so its results
are recognised by what they hold, and by the company that they keep.
"""

import hashlib
import json
import re
import warnings
from pathlib import Path, PurePosixPath

import rasterio

from xsdm.cli.result_names import contents, species_folder
from xsdm.fitting.load import load
from xsdm.fitting.model import Model
from xsdm.io.zarr_keys import WORK_FOLDER

MANIFEST = ".xsdm-results.json"
_HEAD_BYTES = 2**16
_BYTE_ORDER_MARK = "\ufeff"


def results_in(draft: Path) -> list[str]:
    """All the files and stores in a folder that holds nothing but results."""
    names = []
    for path in sorted(draft.iterdir()):
        if path.is_dir() and path.suffix != ".zarr":
            names += [f"{path.name}/{name}" for name in results_in(path)]
        else:
            names.append(path.name)
    return names


def write_manifest(draft: Path) -> None:
    hashes = {name: _hash(draft / name) for name in results_in(draft)}
    (draft / MANIFEST).write_text(json.dumps({"results": hashes}, indent=1), encoding="utf-8")


def earlier_results(folder: Path) -> list[str]:
    """Their paths within the folder. One that has been changed since belongs to the user."""
    try:
        hashes = dict(json.loads((folder / MANIFEST).read_bytes())["results"])
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return [name for name in _recognised(folder) if _lies_within(folder, name)]
    within = (name for name in hashes if _lies_within(folder, name))
    return [name for name in within if _hash(folder / name) == hashes[name]]


def _lies_within(folder: Path, name: str) -> bool:
    """Not by way of a link or of '..', which a run never writes."""
    path = folder.resolve() / name
    return not PurePosixPath(name).is_absolute() and path.resolve() == path


def _hash(result: Path) -> str:
    total = hashlib.sha256()
    for path in contents(result):
        total.update(path.relative_to(result).as_posix().encode())
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def _recognised(folder: Path) -> list[str]:
    names = _recognised_for_one_model(folder)
    if _has_header(folder / "species.csv", r"species,(.*,)?failure"):
        names.append("species.csv")
        for inner in filter(_is_species_folder, sorted(folder.iterdir())):
            names += [f"{inner.name}/{name}" for name in _recognised_for_one_model(inner)]
    if names and _has_header(folder / "dropped.csv", r"(.*,)?reason(,.*)?"):
        names.append("dropped.csv")
    return names


def _is_species_folder(folder: Path) -> bool:
    """Not a copy that the user made of one, nor a run of its own, which has a dropped.csv."""
    if (folder / "dropped.csv").exists():
        return False
    species = _species_of(folder / "model.xsdm")
    return bool(species) and re.sub(r"-\d+$", "", folder.name) == species_folder(species)


def _recognised_for_one_model(folder: Path) -> list[str]:
    # Only a run writes this table. A model or a map without it was saved from Python.
    if not _has_header(folder / "scores.csv", r"metric,mean(,fold \d+)*"):
        return []
    found = {
        "scores.csv": True,
        "model.xsdm": _species_of(folder / "model.xsdm") is not None,
        "suitability.zarr": _is_map_store(folder / "suitability.zarr"),
        "suitability.tif": _is_map(folder / "suitability.tif", "suitability"),
        "presence.tif": _is_map(folder / "presence.tif", "presence"),
        "novelty.tif": _is_map(folder / "novelty.tif", "mess"),
        "suitability.png": "Software\0Matplotlib" in _head(folder / "suitability.png"),
        "report.html": ": suitable habitat</title>" in _head(folder / "report.html"),
    }
    if _has_header(folder / "range_change.csv", r"scenario,loss,stable,gain,.*"):
        found |= {
            "range_change.csv": True,
            "future.tif": _is_map(folder / "future.tif", "suitability scenario=.*"),
            "future_novelty.tif": _is_map(folder / "future_novelty.tif", "mess scenario=.*"),
            "range_change.tif": _is_map(folder / "range_change.tif", "range_change scenario=.*"),
        }
    return [name for name, is_result in found.items() if is_result]


def _head(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES).decode(errors="replace")


def _has_header(path: Path, pattern: str) -> bool:
    return re.match(f"{_BYTE_ORDER_MARK}{pattern}\r\n", _head(path)) is not None


def _species_of(path: Path) -> str | None:
    """Empty if the model names none, and None if this is no model."""
    try:
        model = load(path)
    except (OSError, ValueError):
        return None
    return str(model.provenance.get("species", "")) if isinstance(model, Model) else None


def _is_map(path: Path, first_band: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"), rasterio.open(path) as file:
            is_named = re.fullmatch(first_band, file.descriptions[0] or "") is not None
            return is_named and "xsdm_version" in file.tags()
    except OSError:
        return False


def _is_map_store(path: Path) -> bool:
    is_unfinished = (path / WORK_FOLDER / "plan").exists()
    return is_unfinished or "xsdm_model_sha256" in _head(path / "suitability" / "zarr.json")
