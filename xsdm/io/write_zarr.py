"""Zarr writes that resume, and that never pass for finished before they are.

The root metadata goes last, so an interrupted store does not open. Each chunk leaves a receipt,
and a plan records what is being written. An overwrite first builds a whole copy in the work
folder. On a local disk the two then change places in one step. Elsewhere the old root is removed,
the arrays are swapped, and the new root is written.
"""

import json
import uuid
import warnings
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from dask.base import tokenize
from zarr.abc.store import Store
from zarr.storage import LocalStore, MemoryStore

from xsdm.arrays import Array
from xsdm.common.messages import listing
from xsdm.common.parallel import compute
from xsdm.grid.windows import chunk_windows
from xsdm.io.folder_exchange import replace_folder
from xsdm.io.lineage import Lineage, store_identity
from xsdm.io.output_names import check_zarr_names
from xsdm.io.staging import refuse_existing
from xsdm.io.zarr_keys import ROOT_KEYS, WORK_FOLDER, Keys, is_partial

# Readers of the old store pass over a group, but warn of a stray folder.
_EMPTY_GROUP = {
    ".zgroup": b'{"zarr_format": 2}',
    "zarr.json": b'{"zarr_format": 3, "node_type": "group"}',
}
# Objects marked as text. xarray takes blank, unmarked ones for numbers, and in Zarr 2 it cuts
# NumPy's StringDType to a fixed width.
_TEXT = np.dtype(object, metadata={"element_type": str})


def write_zarr(
    dataset: xr.Dataset, store: Store, lineage: Lineage, *, overwrite: bool, zarr_format: int
) -> None:
    check_zarr_names(dataset, store)
    target = Keys(store)
    work = target.below(WORK_FOLDER)
    staged = work.below("new")
    skeleton = _skeleton(dataset, zarr_format)
    inputs = lineage.signature()
    names = [getattr(variable.data, "name", None) for variable in dataset.variables.values()]
    fingerprint = tokenize(skeleton, names, uuid.uuid4().hex if inputs is None else inputs)

    earlier = json.loads(work.read("plan") or "null")
    if not target.is_openable and staged.is_openable:
        _swap_in(staged, target)  # The only whole copy: put it in place before anything else.
        if earlier["fingerprint"] == fingerprint:
            return
        earlier = None
    replacing = target.is_openable
    _check_target(target, replacing=replacing, overwrite=overwrite)
    destination = staged if replacing else target
    # An array's metadata goes before its chunks, so that a later clean-up knows them as ours.
    arrays = sorted(set(skeleton) - set(ROOT_KEYS), key=lambda key: not _is_array_metadata(key))
    plan = {"fingerprint": fingerprint, "replacing": replacing}
    # `rm -r store/*` takes the arrays, and leaves the hidden receipts.
    if earlier != plan or _absent(arrays, destination):
        _discard_unfinished(target, replacing=replacing)
        work.write({"plan": json.dumps(plan).encode(), **_EMPTY_GROUP})

    destination.write({key: skeleton[key] for key in arrays})
    if lost := _absent(arrays, destination):
        raise ValueError(
            f"{store_identity(store)} does not keep {listing(lost)} as spelt. Some disks ignore "
            "case: change the name with .rename()."
        )
    _write_chunks(dataset, destination, work.below(f"receipts/{fingerprint}"), zarr_format)
    destination.delete(filter(is_partial, destination.names()))
    destination.write({key: skeleton[key] for key in ROOT_KEYS if key in skeleton})
    if not replacing:
        work.clear()
    elif not _exchange(staged, target):
        _swap_in(staged, target)


def _absent(keys: list[str], destination: Keys) -> list[str]:
    """The variables that lack one of these keys."""
    return sorted({key.partition("/")[0] for key in set(keys) - set(destination.names())})


def _is_array_metadata(key: str) -> bool:
    return key.endswith(("/zarr.json", "/.zarray"))


def _check_target(target: Keys, *, replacing: bool, overwrite: bool) -> None:
    name = store_identity(target.store)
    if replacing and not overwrite:
        raise refuse_existing(name)
    if replacing and target.groups() - {WORK_FOLDER}:
        raise FileExistsError(f"{name} holds groups, so it is not one result. Choose another name.")
    keys = [] if replacing else target.names()
    if keys and not any(key.startswith(WORK_FOLDER) for key in keys):
        raise FileExistsError(
            f"{name} holds files that are not a Zarr store, such as {keys[0]!r}. They are never "
            "overwritten: choose another name."
        )


def _discard_unfinished(target: Keys, *, replacing: bool) -> None:
    work = target.below(WORK_FOLDER)
    # Receipts go first: none may outlive its chunk.
    work.below("receipts").clear()
    _remove_root(work.below("new"))
    work.below("new").clear()
    if not replacing:
        _remove_root(target)
        target.delete_arrays()


def _remove_root(keys: Keys) -> None:
    for key in reversed(ROOT_KEYS):
        if keys.read(key) is not None:
            keys.delete([key])


def _exchange(staged: Keys, target: Keys) -> bool:
    """Put the staged store in place in one step, if the disk allows it."""
    if not isinstance(target.store, LocalStore):
        return False
    root = target.store.root.resolve()
    old = set(target.own_names())
    kept = set(target.names()) - old
    emptied = _folders(old) - _folders(kept)
    return replace_folder(root, root / staged.prefix, old | emptied)


def _folders(keys: set[str]) -> set[str]:
    return {str(folder) for key in keys for folder in PurePosixPath(key).parents}


def _swap_in(staged: Keys, target: Keys) -> None:
    """Copy, never move: the staged store stays whole until the target is."""
    keys = staged.names()
    _remove_root(target)
    target.delete_arrays()
    staged.copy_to(target, filter(_is_array_metadata, keys))
    staged.copy_to(target, (k for k in keys if k not in ROOT_KEYS and not _is_array_metadata(k)))
    for key in ROOT_KEYS:
        if key in keys:
            staged.copy_to(target, [key])
    _discard_unfinished(target, replacing=True)
    target.below(WORK_FOLDER).clear()


def _skeleton(dataset: xr.Dataset, zarr_format: int) -> dict[str, bytes]:
    """Everything but the lazy chunks, as xarray would write it."""
    blank = dataset.copy()
    encoding = {}
    for name, variable in dataset.variables.items():
        if variable.chunks is not None:
            dtype = _TEXT if variable.dtype == object else variable.dtype
            blank[name] = variable.copy(data=da.empty(variable.shape, dtype=dtype, chunks=-1))
            sizes = [lengths[0] for lengths in variable.chunks]
            encoding[name] = {"chunks": (*[1] * (variable.ndim - 2), *sizes[-2:])}
    keys = Keys(MemoryStore())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        blank.to_zarr(
            keys.store, zarr_format=zarr_format, consolidated=True, compute=False, encoding=encoding
        )
    return {key: keys.read(key) or b"" for key in sorted(keys.names())}


@dataclass(frozen=True)
class _Sink:
    arrays: tuple[zarr.Array, ...]
    receipts: Keys


def _receipt(starts: Sequence[int]) -> str:
    return ".".join(map(str, starts))


def _as_text(chunk: Array, name: str) -> Array:
    """Zarr's text has no NaN. Empty text stands for it, here and wherever xsdm reads text."""
    text = np.where(pd.isna(chunk), "", chunk)
    if pd.api.types.infer_dtype(text.ravel()) != "string":
        raise ValueError(
            f"Layer {name!r} holds Python objects that are not text. Convert it with "
            ".astype(float) or .astype(str)."
        )
    return text


def _store_chunk(sink: _Sink, window: Sequence[slice], *chunks: Array) -> None:
    for array, chunk in zip(sink.arrays, chunks, strict=True):
        array[tuple(window)] = _as_text(chunk, array.basename) if chunk.dtype == object else chunk
    sink.receipts.write({_receipt([part.start for part in window]): b"1"})


def _store_tasks(sink: _Sink, sources: list[da.Array]) -> Array:
    """A ``Delayed`` for each chunk, which stores it for all the sources."""
    index = tuple(range(sources[0].ndim))
    arguments = [dask.delayed(sink, traverse=False), None]
    for source in chunk_windows(sources[0].chunks), *sources:
        arguments += [source, index]
    stored = da.blockwise(
        _store_chunk,
        index,
        *arguments,
        name=f"write-{uuid.uuid4().hex}",
        align_arrays=False,
        meta=np.empty((0,) * len(index), object),
    )
    return stored.to_delayed()


def _write_chunks(dataset: xr.Dataset, destination: Keys, receipts: Keys, zarr_format: int) -> None:
    # Variables of one shape share a task, so that what they have in common is computed once.
    groups: dict[tuple[Hashable, ...], list[Hashable]] = defaultdict(list)
    for name, variable in dataset.variables.items():
        if variable.chunks is not None:
            groups[variable.dims].append(name)
    done = set(receipts.names())
    pending = {}
    for number, names in enumerate(groups.values()):
        arrays = tuple(destination.open_array(str(name), zarr_format) for name in names)
        sources = [dataset.variables[name].data for name in names]
        tasks = _store_tasks(_Sink(arrays, receipts.below(str(number))), sources)
        edges = [np.cumsum((0, *lengths)) for lengths in sources[0].chunks]
        for at in np.ndindex(tasks.shape):
            starts = [along[k] for along, k in zip(edges, at, strict=True)]
            key = f"{number}/{_receipt(starts)}"
            if key not in done:
                pending[key] = tasks[at]
    compute(list(pending.values()), "write")
    if set(pending) - set(receipts.names()):
        raise OSError(
            "The workers wrote their chunks where this process cannot see them. Write to storage "
            "that all of them share, such as S3."
        )
