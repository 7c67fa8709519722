"""The model file: a zip of one JSON document and NumPy arrays. Loading it runs no code."""

import io
import json
import zipfile
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.schema import Schema
from xsdm.fitting.scores import Validation
from xsdm.fitting.stored_refitter import StoredRefitter
from xsdm.grid.grid import Axis, Grid
from xsdm.grid.points import Places
from xsdm.io.locations import Location, PathLike, StorageOptions
from xsdm.io.staging import staged_file
from xsdm.scorers import affine, appended, compose, curves, forest, links, nearest, radial  # noqa: F401 - they register their kinds
from xsdm.scorers.base import Scorer, from_plain
from xsdm.scorers.place import Place
from xsdm.sites.area import StudyArea
from xsdm.sites.family import BINOMIAL, FAMILIES, PRESENCE_BACKGROUND
from xsdm.sites.table import NONE, Sites, Source

if TYPE_CHECKING:
    from xsdm.fitting.refitter import Refitter

FORMAT = "xsdm-model"
VERSION = 2
MAX_BYTES = 2 * 2**30
"""Once expanded. A forest of 500 trees grown on 10,000 rows each takes tens of MB."""
_DOCUMENT = "model.json"
# Not the time or the record's row, which could lead back to a confidential site.
_SITE_COLUMNS = ("response", "source", "weight", "effort", "species", "group", "replicate", "cell")


@dataclass(frozen=True)
class Contents:
    """What a model file holds. ``Model`` describes each."""

    name: str
    scorer: Scorer
    place: Place | None
    refits: tuple[Scorer, ...]
    refitter: "Refitter | StoredRefitter | None"
    training: Sites
    counts: dict[str, int]
    notes: list[str]
    study_area: StudyArea
    provenance: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    grid: Grid | None
    validation: Validation


def _kinds(plain: Any) -> set[str]:
    parts = plain.values() if isinstance(plain, dict) else plain if isinstance(plain, list) else ()
    own = {plain["kind"]} if isinstance(plain, dict) and "kind" in plain else set()
    return own.union(*map(_kinds, parts))


def _pack_table(table: pd.DataFrame, name: str, arrays: dict[str, Array]) -> dict[str, Any]:
    """Numbers go to arrays, since JSON has no NaN."""
    columns: list[Any] = []
    for position, (_, column) in enumerate(table.items()):
        if pd.api.types.is_numeric_dtype(column):
            arrays[f"{name}/{position}"] = column.to_numpy()
            columns.append(f"{name}/{position}")
        else:
            columns.append([str(value) for value in column])
    index = None if table.index.equals(pd.RangeIndex(len(table))) else table.index.tolist()
    return {
        "names": table.columns.tolist(),
        "columns": columns,
        "index": index,
        "index_name": table.index.name,
    }


def _unpack_table(plain: dict[str, Any], arrays: dict[str, Array]) -> pd.DataFrame:
    columns = [arrays[column] if isinstance(column, str) else column for column in plain["columns"]]
    table = pd.DataFrame(dict(zip(plain["names"], columns, strict=True)), plain["index"])
    return table.rename_axis(plain["index_name"])


def _pack(contents: Contents, arrays: dict[str, Array]) -> dict[str, Any]:
    sites = contents.training
    schema = sites.schema
    validation = contents.validation
    area = contents.study_area
    # Cells that were drawn at random say nothing of where the records lie.
    public = sites.assign(cell=np.where(sites.record == NONE, sites.cell, NONE))
    arrays["training/X"] = sites.X
    if contents.place is not None and sites.places is not None:
        # It gives them away in any case, and needs them to tell its own layers from a scenario.
        public = sites
        arrays["training/places"] = np.array([sites.places.x, sites.places.y])
    arrays |= {f"training/{name}": np.array(getattr(public, name)) for name in _SITE_COLUMNS}
    if area.centres is not None:
        arrays["study_area/centres"] = area.centres
    return {
        "format": FORMAT,
        "version": VERSION,
        "name": contents.name,
        "predictors": [
            {
                "name": name,
                "categorical": name in schema.categorical,
                "labels": schema.labels.get(name),
            }
            for name in schema.names
        ],
        "family": sites.family.name,
        "scorer": contents.scorer.to_plain(arrays),
        "place": contents.place and contents.place.to_plain(arrays),
        "refits": [refit.to_plain(arrays) for refit in contents.refits],
        "refitter": contents.refitter and contents.refitter.to_plain(arrays),
        "threshold": None if sites.family.is_count else validation.threshold,
        "threshold_rule": validation.rule,
        "validation": validation.description,
        "fold_scores": _pack_table(validation.fold_scores, "fold_scores", arrays),
        "held_out": _pack_table(validation.held_out, "held_out", arrays),
        "tables": {
            key: _pack_table(t, f"tables/{key}", arrays) for key, t in contents.tables.items()
        },
        "study_area": {"description": area.description, "radius_km": area.radius_km},
        "grid": contents.grid and asdict(contents.grid),
        "counts": contents.counts,
        "notes": contents.notes,
        "provenance": contents.provenance,
    }


def write_contents(
    contents: Contents, path: PathLike, *, overwrite: bool, storage_options: StorageOptions
) -> None:
    arrays: dict[str, Array] = {}
    document = _pack(contents, arrays)
    if not _kinds([document["scorer"], document["refits"]]) <= set(Scorer.kinds):
        raise ValueError(
            f"This {contents.name} model predicts through its own code, which a model file never "
            "holds. Fit one of xsdm's algorithms, LightGBM or a scikit-learn forest; or pickle "
            "the model, accepting that it may not load in other versions."
        )
    if sum(array.nbytes for array in arrays.values()) > MAX_BYTES:
        raise ValueError(
            f"The model is larger than the limit of {MAX_BYTES >> 30} GiB for a model file."
        )
    with (
        staged_file(Location.of(path, storage_options), overwrite=overwrite) as staged,
        zipfile.ZipFile(staged, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr(_DOCUMENT, json.dumps(document, indent=1, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


class _RefusedError(ValueError):
    """A sound file that this version will not read."""


def read_contents(path: PathLike, storage_options: StorageOptions) -> Contents:
    location = Location.of(path, storage_options).existing()
    with location.fs.open(location.path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive)
        except _RefusedError as error:
            raise ValueError(f"Cannot load {location}: {error}") from None
        except (ConnectionError, TimeoutError):
            raise
        except Exception as error:
            # One changed bit can pass for a password, another compression or a place outside the
            # file, and each of those raises an error of its own kind.
            raise ValueError(
                f"{location} is not an xsdm model file, or is truncated or damaged"
                f"{_detail(error)}. Copy or save it again."
            ) from error


def _detail(error: Exception) -> str:
    """Only what is about the contents: zipfile's talk of passwords and versions would mislead."""
    return f" ({error})" if isinstance(error, zipfile.BadZipFile | ValueError) else ""


def _read(archive: zipfile.ZipFile) -> Contents:
    if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise ValueError(f"it expands past the limit of {MAX_BYTES >> 30} GiB")
    document = json.loads(archive.read(_DOCUMENT))
    if document["format"] != FORMAT:
        raise ValueError("another format")
    if document["version"] > VERSION:
        raise _RefusedError(
            f"it has format version {document['version']}, newer than the {VERSION} that this xsdm "
            "reads. Upgrade xsdm."
        )
    arrays = {}
    for name in filter(lambda name: name.endswith(".npy"), archive.namelist()):
        # Read to the end, since only there does zipfile compare the checksum.
        member = io.BytesIO(archive.read(name))
        arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
    if document["version"] == 1:
        _upgrade_from_1(document, arrays)
    return _unpack(document, arrays)


def _upgrade_from_1(document: dict[str, Any], arrays: dict[str, Array]) -> None:
    is_present = arrays["training/y"]
    source = np.where(is_present, Source.RECORD, Source.BACKGROUND)
    is_survey = document["has_absences"]
    arrays["training/response"] = is_present
    arrays["training/source"] = np.full(len(source), Source.SURVEY) if is_survey else source
    document["family"] = (BINOMIAL if is_survey else PRESENCE_BACKGROUND).name
    document["threshold_rule"] = "max_tss"
    document["grid"] = None
    origin = document["provenance"].get("background", "")
    areas = {
        "random cells of the whole grid": "the whole grid",
        "random cells of the study area's mask": "the mask given",
    }
    document["study_area"] = {"description": areas.get(origin, "not recorded"), "radius_km": None}


def _unpack(document: dict[str, Any], arrays: dict[str, Array]) -> Contents:
    predictors = document["predictors"]
    schema = Schema(
        tuple(p["name"] for p in predictors),
        tuple(p["name"] for p in predictors if p["categorical"]),
        {p["name"]: p["labels"] for p in predictors if p["labels"] is not None},
    )
    stored = [name for name in _SITE_COLUMNS if f"training/{name}" in arrays]
    columns: dict[str, Any] = {name: arrays[f"training/{name}"] for name in stored}
    fold_scores = _unpack_table(document["fold_scores"], arrays)
    grid = document["grid"]
    refitter = document.get("refitter")
    refitting = {name: array for name, array in arrays.items() if name.startswith("refitter/")}
    family = FAMILIES[document["family"]]
    if "training/places" in arrays:
        x, y = arrays["training/places"]
        columns["places"] = Places(x, y, document["place"]["crs"])
    training = Sites.of(schema, arrays["training/X"], family=family, **columns)
    return Contents(
        name=document["name"],
        scorer=from_plain(document["scorer"], arrays),
        place=from_plain(document.get("place"), arrays),
        refits=from_plain(document.get("refits", []), arrays),
        refitter=refitter and StoredRefitter(refitter, refitting, training),
        training=training,
        counts=document["counts"],
        notes=document["notes"],
        study_area=StudyArea(**document["study_area"], centres=arrays.get("study_area/centres")),
        provenance=document["provenance"],
        tables={key: _unpack_table(table, arrays) for key, table in document["tables"].items()},
        grid=grid and Grid(Axis(**grid["x"]), Axis(**grid["y"]), grid["crs"]),
        validation=Validation(
            document["validation"],
            _unpack_table(document["held_out"], arrays),
            is_pooled=len(fold_scores) == 1,
            rule=document["threshold_rule"],
            threshold=np.nan if document["threshold"] is None else document["threshold"],
            fold_scores=fold_scores,
        ),
    )
