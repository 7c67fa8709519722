"""Names that a format would lose or change, refused before anything is computed."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable

import xarray as xr
from zarr.abc.store import Store
from zarr.storage import FsspecStore

from xsdm.common.messages import listing

_MAX_BYTES = 255  # Of a file's name, and of a name in NetCDF.
_WILDCARDS = "*?["
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_ZARR_RESERVED = re.compile(r"\.*|zarr\.json|\.z(array|attrs|group|metadata)|\.xsdm-unfinished")
_NETCDF_NAME = re.compile(r"[A-Za-z0-9_\x80-\U0010ffff][^/]*(?<! )")


def check_zarr_names(dataset: xr.Dataset, store: Store) -> None:
    """Each variable becomes a folder."""
    forbidden = "/\\"
    if isinstance(store, FsspecStore):
        # fsspec expands wildcards when Zarr deletes a key, and so would delete the wrong ones.
        forbidden += _WILDCARDS
        if set(store.path) & set(_WILDCARDS):
            raise ValueError(
                f"The name of the remote store {store.path!r} holds one of {' '.join(_WILDCARDS)}, "
                "which would be taken for a wildcard. Choose another name."
            )

    def fits(name: str) -> bool:
        return not _ZARR_RESERVED.fullmatch(name) and not set(name) & set(forbidden)

    rule = f"hold none of {' '.join(forbidden)}, and not be one of Zarr's own, such as 'zarr.json'"
    _check(dataset.variables, fits, "This Zarr store", rule)


def check_netcdf_names(dataset: xr.Dataset) -> None:
    def fits(name: str) -> bool:
        # The library would silently respell a letter whose accent is a character of its own.
        return bool(_NETCDF_NAME.fullmatch(name)) and unicodedata.is_normalized("NFC", name)

    rule = (
        "start with a letter, a digit or '_', hold no '/', not end in a space, and have composed "
        "accents (Unicode's NFC)"
    )
    _check([*dataset.variables, *dataset.dims], fits, "NetCDF", rule)


def check_band_name(name: str) -> None:
    """GDAL keeps it in XML, which drops control characters and leading spaces."""
    if re.search(r"^\s|[\x00-\x08\x0b\x0c\x0e-\x1f]", name):
        raise ValueError(
            f"A GeoTIFF cannot hold the band name {name!r}, which starts with a space or holds a "
            "control character. Rename the variable, or its labels."
        )


def _check(names: Iterable[Hashable], fits: Callable[[str], bool], where: str, rule: str) -> None:
    unfit = [name for name in dict.fromkeys(names) if not (_is_plain(name) and fits(str(name)))]
    if unfit:
        raise ValueError(
            f"{where} cannot hold the name {listing(unfit)}. A name must be printable text of at "
            f"most {_MAX_BYTES} bytes, {rule}. Change it with .rename(), or keep such names as "
            "labels along a dimension, with .to_dataarray('species')."
        )


def _is_plain(name: Hashable) -> bool:
    return isinstance(name, str) and len(name.encode()) <= _MAX_BYTES and not _CONTROL.search(name)
