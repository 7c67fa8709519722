"""Predictors read once into a temporary folder, for work that needs many passes over them."""

import shutil
from collections.abc import Collection, Hashable
from pathlib import Path

import xarray as xr

from xsdm.common.messages import warn
from xsdm.io.scratch import spill

_SHARE_OF_DISK = 0.5  # Of what is free. The results need room too.


def local_copies(
    env: xr.Dataset, future: xr.Dataset | None, names: Collection[Hashable], folder: Path
) -> tuple[xr.Dataset, xr.Dataset | None]:
    """Both, with these layers served from the folder; or as they are, if it lacks the room.

    A layer that the scenarios share with the present is copied once.
    """
    sources = {
        layer.data.name: layer
        for layers in ([env] if future is None else [env, future])
        for layer in _lazy_layers(layers, names).values()
    }
    needed = sum(layer.nbytes for layer in sources.values())
    if needed > _SHARE_OF_DISK * shutil.disk_usage(folder).free:
        warn(
            f"The disk of {folder} has too little room for a copy of the layers "
            f"({needed / 1e9:.2g} GB), so they are read again for each species, which is slower."
        )
        return env, future
    copies = _copied(sources, folder)

    def served(layers: xr.Dataset) -> xr.Dataset:
        own = _lazy_layers(layers, names).items()
        return layers.assign(
            {name: each.copy(data=copies[each.data.name].data) for name, each in own}
        )

    return served(env), None if future is None else served(future)


def _lazy_layers(layers: xr.Dataset, names: Collection[Hashable]) -> dict[Hashable, xr.Variable]:
    variables = {name: layers.variables[name] for name in layers.data_vars if name in names}
    return {name: each for name, each in variables.items() if each.chunks and each.dtype != object}


def _copied(sources: dict[str, xr.Variable], folder: Path) -> dict[Hashable, xr.DataArray]:
    """Layers of one shape go together, since they may be bands of one file."""
    groups: dict[object, dict[str, xr.Variable]] = {}
    for key, layer in sources.items():
        groups.setdefault((layer.dims, layer.chunks, layer.dtype), {})[key] = layer
    copies: dict[Hashable, xr.DataArray] = {}
    for number, group in enumerate(groups.values()):
        copies.update(spill(xr.Dataset(group), folder / f"layers-{number}").data_vars)
    return copies
