"""The ``Scorer`` contract, and its form as plain data."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from xsdm.arrays import Array

Plain: TypeAlias = Any
"""What JSON holds, or the field of a scorer that it describes."""


@dataclass(frozen=True, eq=False)
class Scorer:
    """A function of a tile, held as arrays, numbers, text and other scorers.

    A tile is a C-contiguous float64 array with a row per input and a column per cell. It holds
    no missing value, its width is a multiple of ``lanes.CELLS``, and scorers never change it.
    A scorer returns a tile, so that scorers chain. No cell's result depends on another cell.
    """

    kinds: ClassVar[dict[str, type["Scorer"]]] = {}

    def __init_subclass__(cls, *, storable: bool = True) -> None:
        if storable:
            Scorer.kinds[cls.__name__] = cls

    def __call__(self, tile: Array) -> Array:
        raise NotImplementedError

    @property
    def has_spread(self) -> bool:
        return type(self).spread is not Scorer.spread

    def spread(self, tile: Array) -> Array:
        """The standard deviation of the result; zero unless ``has_spread``."""
        return np.zeros((1, tile.shape[1]))

    def with_spread(self, tile: Array) -> tuple[Array, Array]:
        """The result and its standard deviation, which may share their work."""
        return self(tile), self.spread(tile)

    @property
    def gains_from_neighbours(self) -> bool:
        """Whether it skips work when the cells that it takes together are alike."""
        parts: list[object] = []
        for each in fields(self):
            value = getattr(self, each.name)
            parts += value if isinstance(value, tuple) else [value]
        return any(isinstance(part, Scorer) and part.gains_from_neighbours for part in parts)

    def to_plain(self, arrays: dict[str, Array]) -> dict[str, Plain]:
        """Describe this scorer as JSON, moving its arrays into ``arrays``."""
        described = {f.name: _to_plain(getattr(self, f.name), arrays) for f in fields(self)}
        return {"kind": type(self).__name__, **described}

    @cached_property
    def digest(self) -> str:
        """A hash of everything that decides the result."""
        arrays: dict[str, Array] = {}
        hashed = hashlib.sha256(json.dumps(self.to_plain(arrays)).encode())
        for array in arrays.values():
            hashed.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
        return hashed.hexdigest()

    def __getstate__(self) -> dict[str, object]:
        """Only the fields: tables derived for this processor would be wrong on another."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __dask_tokenize__(self) -> str:
        return self.digest


def _to_plain(value: object, arrays: dict[str, Array]) -> Plain:
    if isinstance(value, Scorer):
        return value.to_plain(arrays)
    if isinstance(value, tuple):
        return [_to_plain(item, arrays) for item in value]
    if isinstance(value, np.ndarray):
        name = f"scorer/{len(arrays)}"
        arrays[name] = value
        return {"array": name}
    return value.item() if isinstance(value, np.generic) else value


def from_plain(value: Plain, arrays: Mapping[str, Array]) -> Plain:
    """The inverse of ``Scorer.to_plain``."""
    if isinstance(value, list):
        return tuple(from_plain(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    parts = {name: from_plain(part, arrays) for name, part in value.items() if name != "kind"}
    return Scorer.kinds[value["kind"]](**parts)


def doubles(values: ArrayLike) -> Array:
    """The one layout that kernels are compiled for."""
    return np.require(values, np.float64, ["C", "W"])


def check_rows(tile: Array, needed: int) -> None:
    """Kernels do not check bounds, so their callers do."""
    if len(tile) < needed:
        raise ValueError(f"The scorer reads {needed} inputs but received {len(tile)}.")
