"""The model file: what its document and arrays say of a model, or of many."""

import hashlib
from collections.abc import Hashable, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.schema import Schema
from xsdm.fitting.model_archive import Document
from xsdm.fitting.scores import Validation
from xsdm.fitting.stored_refitter import StoredRefitter
from xsdm.grid.grid import Axis, Grid
from xsdm.grid.points import Places
from xsdm.scorers import affine, appended, compose, curves, forest, links, nearest, radial  # noqa: F401 - they register their kinds
from xsdm.scorers.base import Scorer, from_plain
from xsdm.scorers.place import Place
from xsdm.sites.area import StudyArea
from xsdm.sites.family import BINOMIAL, FAMILIES, PRESENCE_BACKGROUND
from xsdm.sites.table import NONE, Sites, Source

if TYPE_CHECKING:
    from xsdm.fitting.refitter import Refitter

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


def pack(contents: Contents, arrays: dict[str, Array]) -> Document:
    """The document of one model; its arrays move into ``arrays``."""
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
    document = {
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
    if not _kinds([document["scorer"], document["refits"]]) <= set(Scorer.kinds):
        raise ValueError(
            f"This {contents.name} model predicts through its own code, which a model file never "
            "holds. Fit one of xsdm's algorithms, LightGBM or a scikit-learn forest; or pickle "
            "the model, accepting that it may not load in other versions."
        )
    return document


def pack_species(
    species: Mapping[Hashable, Contents], failures: Mapping[Hashable, str], arrays: dict[str, Array]
) -> Document:
    """Many models. An array that several have, as those of a community do, is stored once."""
    entries = []
    for name, contents in species.items():
        own: dict[str, Array] = {}
        document = pack(contents, own)
        members = {key: _member_name(array) for key, array in own.items()}
        arrays |= {members[key]: array for key, array in own.items()}
        entries.append({"name": _plain_name(name), "model": document, "arrays": members})
    failed = [[_plain_name(name), reason] for name, reason in failures.items()]
    return {"species": entries, "failures": failed}


def _member_name(array: Array) -> str:
    hashed = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return f"shared/{hashed.hexdigest()[:32]}"


def _plain_name(name: Hashable) -> str | float:
    plain = name.item() if isinstance(name, np.generic) else name
    if not isinstance(plain, str | int | float):
        raise TypeError(f"To be saved, a species' name must be text or a number, not {name!r}.")
    return plain


def unpack_species(
    document: Document, arrays: Mapping[str, Array]
) -> tuple[dict[Hashable, Contents], dict[Hashable, str]]:
    """The inverse of ``pack_species``."""
    species = {}
    for entry in document["species"]:
        own = {key: arrays[member] for key, member in entry["arrays"].items()}
        species[entry["name"]] = unpack({"version": document["version"], **entry["model"]}, own)
    return species, dict(document["failures"])


def _upgrade_from_1(document: Document, arrays: dict[str, Array]) -> None:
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


def unpack(document: Document, arrays: dict[str, Array]) -> Contents:
    """The inverse of ``pack``, for a document of any version."""
    if document["version"] == 1:
        _upgrade_from_1(document, arrays)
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
