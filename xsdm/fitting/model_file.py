"""The model file: a zip of one JSON document and NumPy arrays. Loading it runs no code."""

import io
import json
import zipfile
from typing import Any

import numpy as np
import pandas as pd

from xsdm.common.schema import Schema
from xsdm.fitting.data import TrainingData
from xsdm.fitting.model import Model, Validation
from xsdm.io.locations import Location, PathLike, StorageOptions
from xsdm.io.staging import staged_file
from xsdm.scorers import affine, compose, curves, forest, links, nearest, radial  # noqa: F401 - they register their kinds
from xsdm.scorers.base import Array, Scorer, from_plain

FORMAT, VERSION = "xsdm-model", 1
MAX_BYTES = 2 * 2**30
"""Once expanded. A forest of 500 trees grown on 10,000 rows each takes tens of MB."""
_DOCUMENT = "model.json"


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


def save(model: Model, path: PathLike, *, overwrite: bool, storage_options: StorageOptions) -> None:
    data = model.training
    arrays = {"training/X": data.X, "training/y": data.y}
    scorer = model.scorer.to_plain(arrays)
    if not _kinds(scorer) <= set(Scorer.kinds):
        raise ValueError(
            f"This {model.name} model predicts through its own code, which a model file never "
            "holds. Fit one of xsdm's algorithms, LightGBM or a scikit-learn forest; or pickle "
            "the model, accepting that it may not load in other versions."
        )
    with staged_file(Location.of(path, storage_options), overwrite=overwrite) as staged:
        validation = model.validation
        document = {
            "format": FORMAT,
            "version": VERSION,
            "name": model.name,
            "predictors": [
                {
                    "name": name,
                    "categorical": name in data.schema.categorical,
                    "labels": data.schema.labels.get(name),
                }
                for name in data.schema.names
            ],
            "has_absences": data.has_absences,
            "scorer": scorer,
            "threshold": validation.threshold,
            "validation": validation.description,
            "fold_scores": _pack_table(validation.fold_scores, "fold_scores", arrays),
            "held_out": _pack_table(validation.held_out, "held_out", arrays),
            "tables": {
                key: _pack_table(t, f"tables/{key}", arrays) for key, t in model.tables.items()
            },
            "counts": model.counts,
            "notes": model.notes,
            "provenance": model.provenance,
        }
        if sum(array.nbytes for array in arrays.values()) > MAX_BYTES:
            raise ValueError(
                f"The model is larger than the limit of {MAX_BYTES >> 30} GiB for a model file."
            )
        with zipfile.ZipFile(staged, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr(_DOCUMENT, json.dumps(document, indent=1, allow_nan=False))
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)


class _RefusedError(ValueError):
    """A sound file that this version will not read."""


def load(path: PathLike, *, storage_options: StorageOptions = None) -> Model:
    """Read a model written by ``Model.save``. It predicts, explains and gives novelty as before."""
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


def _read(archive: zipfile.ZipFile) -> Model:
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
    predictors = document["predictors"]
    schema = Schema(
        tuple(p["name"] for p in predictors),
        tuple(p["name"] for p in predictors if p["categorical"]),
        {p["name"]: p["labels"] for p in predictors if p["labels"] is not None},
    )
    folds, held_out = (_unpack_table(document[key], arrays) for key in ("fold_scores", "held_out"))
    return Model(
        document["name"],
        from_plain(document["scorer"], arrays),
        TrainingData(schema, arrays["training/X"], arrays["training/y"], document["has_absences"]),
        document["counts"],
        document["notes"],
        document["provenance"],
        {key: _unpack_table(table, arrays) for key, table in document["tables"].items()},
        Validation(document["validation"], document["threshold"], folds, held_out, []),
    )
