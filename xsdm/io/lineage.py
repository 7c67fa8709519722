"""What a lazy result reads, found by going through all that a worker would receive."""

import io
import os
import pickle
import types
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.storage import FsspecStore, LocalStore

from xsdm.io.locations import Location
from xsdm.io.raster_files import BandReader
from xsdm.scorers.base import Scorer

# Code from anywhere else may read inputs that cannot be seen from here.
_TRANSPARENT = frozenset(
    [
        "_functools",
        "_operator",
        "affine",
        "builtins",
        "cloudpickle",
        "collections",
        "copyreg",
        "dask",
        "datetime",
        "functools",
        "netCDF4",
        "numpy",
        "odc",
        "operator",
        "pandas",
        "pyproj",
        "rasterio",
        "rioxarray",
        "shapely",
        "toolz",
        "xarray",
        "xsdm",
    ]
)


def store_location(store: Any) -> Location | None:
    """Where a Zarr store keeps its files, if that is known."""
    if isinstance(store, LocalStore):
        return Location.of(store.root)
    if isinstance(store, FsspecStore):
        fs = getattr(store.fs, "sync_fs", store.fs)
        if getattr(fs, "asynchronous", False):
            fs = type(fs)(**{**fs.storage_options, "asynchronous": False})
        return Location(fs, fs._strip_protocol(store.path))
    return None


def store_identity(store: Any) -> str:
    location = store_location(store)
    return location.identity if location else str(store)


@dataclass
class Lineage:
    """The files behind a result."""

    inputs: dict[str, Location] = field(default_factory=dict)
    roots: set[str] = field(default_factory=set)
    """The identity of every file and whole store that is read."""
    is_complete: bool = True

    @classmethod
    def of(cls, dataset: xr.Dataset) -> "Lineage":
        lineage = cls()
        for variable in dataset.variables.values():
            if isinstance(source := variable.encoding.get("source"), str):
                lineage._add_path(source)
        try:
            bare = dataset.drop_encoding().drop_attrs()
            _Inspector(lineage).dump([bare.variables[name] for name in bare.data_vars])
        except (pickle.PicklingError, TypeError, AttributeError, NotImplementedError):
            lineage.is_complete = False
        return lineage

    def refuse_as_target(self, target: str) -> None:
        for root in self.roots:
            if f"{root}/".startswith(f"{target}/") or target.startswith(f"{root}/"):
                raise ValueError(
                    f"The result is computed from {root}, so it cannot be written to {target}. "
                    "Choose another target."
                )

    def signature(self) -> list[Any] | None:
        """Changes whenever an input does; None if that cannot be established."""
        if not self.is_complete:
            return None
        signatures = [location.signature() for _, location in sorted(self.inputs.items())]
        return signatures if all(signatures) else None

    def _add(self, location: Location) -> None:
        self.inputs[location.identity] = location
        self.roots.add(location.identity)

    def _add_path(self, text: str) -> None:
        if "://" in text and len(text) < 4096 and '"' not in text:
            self.is_complete = False
        elif text.endswith(".zarr") or (("." in text or os.sep in text) and os.path.isfile(text)):
            self._add(Location.of(text))

    def inspect(self, item: Any) -> bool:
        """Note what the item reads, and say whether its parts can be passed over."""
        if isinstance(item, str | os.PathLike):
            self._add_path(str(item))
        elif isinstance(item, BandReader):
            for file in item.files:
                self._add(file)
        elif isinstance(item, zarr.Array):
            self.roots.add(store_identity(item.store))
            if root := store_location(item.store):
                self._add(Location(root.fs, f"{root.path}/{item.path}".rstrip("/")))
            else:
                self.is_complete = False
        elif isinstance(item, np.memmap):
            self._add_path(str(item.filename))
        elif isinstance(item, type | types.FunctionType | types.BuiltinFunctionType):
            self.is_complete &= (item.__module__ or "builtins").split(".")[0] in _TRANSPARENT
        else:
            return isinstance(item, np.ndarray | Scorer)
        return True


class _Inspector(pickle.Pickler):
    def __init__(self, lineage: Lineage) -> None:
        super().__init__(io.BytesIO())
        self._lineage = lineage

    def persistent_id(self, item: Any) -> int | None:
        return 0 if self._lineage.inspect(item) else None
