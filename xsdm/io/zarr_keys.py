"""A Zarr store as plain keys and bytes, whether local, on S3 or an object."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, cast

import zarr
from zarr.abc.buffer import Buffer
from zarr.abc.store import Store
from zarr.buffer import default_buffer_prototype
from zarr.core.sync import sync  # Not public, but a store's sessions live on this event loop.
from zarr.storage import LocalStore

WORK_FOLDER = ".xsdm-unfinished"
_OPENING_KEYS = (".zgroup", "zarr.json")  # What makes a store open, in version 2 and in 3.
ROOT_KEYS = (".zattrs", ".zmetadata", *_OPENING_KEYS)
"""In the order of writing."""
_METADATA = ("zarr.json", ".zarray", ".zattrs")
_CHUNK = re.compile(r"(c|\d+)([./]\d+)*")
_PARTIAL = re.compile(r".*\.[0-9a-f]{32}\.partial")
_AT_ONCE = 16


def is_partial(key: str) -> bool:
    """Whether a local store was writing this when it was killed."""
    return _PARTIAL.fullmatch(key) is not None


def _is_chunk(key: str) -> bool:
    return _CHUNK.fullmatch(key) is not None or is_partial(key)


@dataclass(frozen=True)
class Keys:
    """The keys of a store that start with ``prefix``, which is empty or ends in a slash."""

    store: Store
    prefix: str = ""

    def below(self, folder: str) -> "Keys":
        return Keys(self.store, f"{self.prefix}{folder}/")

    def names(self) -> list[str]:
        async def collect() -> list[str]:
            return [key async for key in self.store.list_prefix(self.prefix)]

        names = [key[len(self.prefix) :] for key in sync(collect()) if key.startswith(self.prefix)]
        # S3's console marks a folder with an empty object whose name ends in a slash.
        return [name for name in names if name and not name.endswith("/")]

    async def _get(self, key: str) -> Buffer | None:
        return await self.store.get(self.prefix + key, default_buffer_prototype())

    def read(self, key: str) -> bytes | None:
        found = sync(self._get(key))
        return None if found is None else found.to_bytes()

    def write(self, contents: Mapping[str, bytes]) -> None:
        """One after the other, in the order given."""
        for key, data in contents.items():
            buffer = default_buffer_prototype().buffer.from_bytes(data)
            sync(self.store.set(self.prefix + key, buffer))

    def open_array(self, name: str, zarr_format: int) -> zarr.Array:
        """An existing array, for writing."""
        version = cast(Literal[2, 3], zarr_format)
        return zarr.open_array(self.store, path=self.prefix + name, mode="r+", zarr_format=version)

    def _each(self, action: Callable[[str], Awaitable[None]], keys: Iterable[str]) -> None:
        async def run(batch: list[str]) -> None:
            # Let the whole batch end before raising, so that nothing writes behind our back.
            for outcome in await asyncio.gather(*map(action, batch), return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome

        listed = list(keys)
        for start in range(0, len(listed), _AT_ONCE):
            sync(run(listed[start : start + _AT_ONCE]))

    def copy_to(self, target: "Keys", keys: Iterable[str]) -> None:
        async def copy(key: str) -> None:
            contents = await self._get(key)
            if contents is None:
                raise FileNotFoundError(f"{self.prefix}{key} vanished from {self.store}.")
            await target.store.set(target.prefix + key, contents)

        self._each(copy, keys)

    def delete(self, keys: Iterable[str]) -> None:
        self._each(lambda key: self.store.delete(self.prefix + key), keys)

    def clear(self) -> None:
        self.delete(self.names())
        if isinstance(self.store, LocalStore):  # Only a local store is left with empty folders.
            sync(self.store.delete_dir(self.prefix.rstrip("/")))

    @property
    def is_openable(self) -> bool:
        return any(self.read(key) is not None for key in _OPENING_KEYS)

    def _nodes(self) -> dict[str, bool]:
        """The children that Zarr would see, and whether each is an array."""
        found = {}
        for key in self.names():
            name, _, rest = key.partition("/")
            if rest == "zarr.json":
                found[name] = json.loads(self.read(f"{name}/{rest}") or "")["node_type"] == "array"
            elif rest in (".zarray", ".zgroup"):
                found[name] = rest == ".zarray"
        return found

    def arrays(self) -> list[str]:
        return [name for name, is_array in self._nodes().items() if is_array]

    def groups(self) -> set[str]:
        return {name for name, is_array in self._nodes().items() if not is_array}

    def own_names(self) -> list[str]:
        """The keys that Zarr or xsdm wrote, without the files that a user keeps among them."""
        arrays = set(self.arrays())

        def is_own(key: str) -> bool:
            folder, _, rest = key.partition("/")
            if folder in arrays:
                return rest in _METADATA or _is_chunk(rest)
            return folder == WORK_FOLDER or key in ROOT_KEYS or is_partial(key)

        return list(filter(is_own, self.names()))

    def delete_arrays(self) -> None:
        """Only chunks and metadata; the latter last, so that a second try finds what is left."""
        for name in self.arrays():
            array = self.below(name)
            keys = array.names()
            array.delete(filter(_is_chunk, keys))
            for key in reversed(_METADATA):
                if key in keys:
                    array.delete([key])
            if not array.names():
                array.clear()
