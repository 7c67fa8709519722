"""Climate models, pathways and periods as dimensions of one Dataset."""

from __future__ import annotations

import re
import string
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TypeVar, cast

import dask.array as da
import xarray as xr
from dask.base import tokenize

from xsdm.common.docstrings import described
from xsdm.common.labelled import Predictors
from xsdm.common.messages import listing
from xsdm.common.names import find_name, match_names
from xsdm.common.schema import as_names, check_present
from xsdm.common.units import other_units, same_unit, units_conflict
from xsdm.grid.crs import CRSLike
from xsdm.grid.grid import Grid, Raster
from xsdm.grid.readers import StackedReader, lazy_array, reader_of
from xsdm.grid.stack import Stack
from xsdm.io.layers import Chunks
from xsdm.io.lineage import Lineage
from xsdm.io.locations import Location, PathLike, StorageOptions, without_secrets
from xsdm.io.predictors import open_predictors
from xsdm.prepare.scenario_checks import STATIC_MARK, UNCHECKED_MARK, check_names, check_values

Label = TypeVar("Label", bound=Hashable)
Layers = dict[Hashable, xr.Variable]
_CLASS_ATTRIBUTES = ("categorical", "flag_values", "flag_meanings")


def stack_scenarios(
    scenarios: Mapping[Label, xr.Dataset],
    *,
    dims: str | Sequence[str] = "scenario",
    static: xr.Dataset | None = None,
    unchanged: Iterable[str] = (),
    check_units: bool = True,
) -> Predictors:
    """Join Datasets on one grid along new dimensions, lazily.

    A few small windows are read at once, to refuse a scenario that is empty or in other units.

    Parameters
    ----------
    scenarios
        A Dataset for each label, or for each combination of labels:
        ``{("ssp245", "2050"): ..., ("ssp585", "2050"): ...}``.
    dims
        A name for each part of the keys.
    static
        The present, or just the layers that no scenario changes, such as soil. Those that the
        scenarios lack count as unchanged; they are not copied. The result takes its coordinates
        and its spelling of names.
    unchanged
        Layers of ``static`` that the scenarios lack on purpose. Needed where the gap looks like
        a mistake: a bioclimatic variable missing from a scenario's files, or any layer missing
        while the scenarios have one that the present has not.
    check_units
        False accepts layers that seem to be in other units than the present, or than a model's.

    Returns
    -------
    Dataset
        The scenarios' layers along ``dims``, and the static ones without.

    Examples
    --------
    >>> today = xsdm.datasets.virtual_landscape((40, 50))
    >>> warmer = {"mild": today[["temperature"]] + 2, "severe": today[["temperature"]] + 4}
    >>> future = xsdm.stack_scenarios(warmer, static=today)
    >>> future["temperature"].dims, future["soil"].dims
    (('scenario', 'y', 'x'), ('y', 'x'))
    """
    dim_names = as_names(dims)
    keyed = {_as_key(label): env for label, env in scenarios.items()}
    labels = _labels(list(keyed), dim_names)
    opened = {listing(key): open_predictors(keyed[key]) for key in product(*labels)}
    first = next(iter(opened.values()))
    base = first if static is None else open_predictors(static)
    grid = Grid.of(base)
    grid = replace(grid, crs=grid.crs or Grid.of(first).crs)
    reference = _aligned(base, grid, base, "The first scenario")
    parts = {label: _aligned(env, grid, base, f"Scenario {label}") for label, env in opened.items()}
    changed = list(dict.fromkeys(name for layers in parts.values() for name in layers))
    for label, layers in parts.items():
        check_present(changed, layers, f"scenario {label}")
    if static is not None:
        kept = match_names(as_names(unchanged), reference, "`static`")
        has_own_files = bool(Lineage.of(first).roots - Lineage.of(base).roots)
        check_names(changed, reference, kept, has_own_files=has_own_files)
    first_layers = next(iter(parts.values()))
    compared = {name: reference.get(name, first_layers[name]) for name in changed}
    if check_units:
        _check_stated_units(compared, parts)
    check_values(compared, parts, check_units=check_units)

    layers = {}
    for name in changed:
        layer = _stack_layer([each[name] for each in parts.values()], dim_names, labels, grid)
        today = compared[name].attrs
        layer.attrs |= {key: today[key] for key in _CLASS_ATTRIBUTES if key in today}
        layer.attrs.pop(STATIC_MARK, None)
        if not check_units:
            layer.attrs[UNCHECKED_MARK] = 1
        layers[name] = layer
    for name, layer in reference.items():
        if name not in layers:
            layers[name] = xr.Variable(layer.dims, layer.data, {**layer.attrs, STATIC_MARK: 1})
    own_axes = first.drop_dims(Grid.of(first).dims).coords
    new_axes = dict(zip(dim_names, labels, strict=True))
    coordinates = {**base.coords, **own_axes, **grid.coordinates(base), **new_axes}
    return cast(Predictors, xr.Dataset(layers, coordinates))


def _as_key(label: Hashable) -> tuple[Hashable, ...]:
    return label if isinstance(label, tuple) else (label,)


def _labels(keys: list[tuple[Hashable, ...]], dims: Sequence[str]) -> list[list[Hashable]]:
    """The labels along each dimension."""
    if not keys or any(len(key) != len(dims) for key in keys):
        raise ValueError(f"Each scenario needs a key with one label for each of {listing(dims)}.")
    labels = [list(dict.fromkeys(column)) for column in zip(*keys, strict=True)]
    if missing := [key for key in product(*labels) if key not in keys]:
        raise ValueError(
            f"Every combination of labels is needed, but {listing(missing)} is missing. For an "
            "uneven set, use one dimension with a label each."
        )
    return labels


def _aligned(env: xr.Dataset, grid: Grid, base: xr.Dataset, what: str) -> Layers:
    """The layers on the grid, with y and x last, under the names that ``base`` gives them."""
    layers = {}
    for name, layer in env.data_vars.items():
        spelling = find_name(name, base.data_vars) or name
        if spelling != name and (spelling in env or spelling in layers):
            raise ValueError(f"{what} has {spelling!r} twice, once as {name!r}. Keep only one.")
        layers[spelling] = grid.align(layer, what).transpose(..., *grid.dims)
    return layers


def _check_stated_units(reference: Layers, scenarios: Mapping[str, Layers]) -> None:
    for name, layer in reference.items():
        today = layer.attrs.get("units")
        stated = [layers[name].attrs.get("units") for layers in scenarios.values()]
        first = next(filter(None, stated), None)
        for label, unit in zip(scenarios, stated, strict=True):
            if units_conflict(name, today, unit) or not same_unit(name, first, unit):
                other = first if same_unit(name, today, unit) else today or first
                raise other_units(
                    f"Layer {name!r} comes in different units: {unit!r} in scenario {label}, and "
                    f"{other!r} elsewhere."
                )


def _stack_layer(
    parts: list[xr.Variable], dims: Sequence[str], labels: list[list[Hashable]], grid: Grid
) -> xr.Variable:
    chunks = Stack(xr.Dataset(), grid, (None,), (parts[0],)).chunks
    arrays = [part.transpose(*chunks).chunk(chunks).data for part in parts]
    stacked = _stacked(arrays, tuple(map(len, labels)))
    return xr.Variable((*dims, *chunks), stacked, dict(parts[0].attrs))


def _stacked(arrays: list[da.Array], leading: tuple[int, ...]) -> da.Array:
    readers = tuple(filter(None, map(reader_of, arrays)))
    if len(readers) < len(arrays):
        return da.stack(arrays).reshape(*leading, *arrays[0].shape)
    name = f"scenarios-{tokenize([array.name for array in arrays], leading)}"
    chunks = (*[1] * len(leading), *arrays[0].chunks)
    return lazy_array(StackedReader(readers, leading), chunks, name)


@described(stack_scenarios, open_predictors)
def open_scenarios(
    pattern: str,
    *,
    static: xr.Dataset | None = None,
    unchanged: Iterable[str] = (),
    check_units: bool = True,
    categorical: Iterable[str] = (),
    crs: CRSLike | None = None,
    chunks: Chunks = "auto",
    like: Raster | PathLike | None = None,
    nodata: float | Mapping[str, float] | None = None,
    storage_options: StorageOptions = None,
) -> Predictors:
    """Open files whose paths name their scenario, with a dimension for each ``{field}``.

    Parameters
    ----------
    pattern
        For example ``"future/wc2.1_10m_bioc_{gcm}_{pathway}_{period}.tif"`` or
        ``"future/{pathway}/*.tif"``.

    Returns
    -------
    Dataset
        The scenarios' layers along the fields, and the static ones without.

    Examples
    --------
    >>> today = xsdm.datasets.virtual_landscape((40, 50))
    >>> xsdm.write(today["temperature"] + 2, "future/ssp245/temperature.tif")
    >>> xsdm.write(today["temperature"] + 4, "future/ssp585/temperature.tif")
    >>> future = xsdm.open_scenarios("future/{pathway}/*.tif", static=today[["soil"]])
    >>> future["pathway"].values.tolist()
    ['ssp245', 'ssp585']
    """
    dims, keys = _find_scenarios(pattern, storage_options)
    open_files = partial(
        open_predictors,
        categorical=as_names(categorical),
        crs=crs,
        chunks=chunks,
        like=like,
        nodata=nodata,
        storage_options=storage_options,
    )
    scenarios = {}
    for key in keys:
        labels = dict(zip(dims, key, strict=True))
        scenarios[key] = open_files(pattern.format_map(labels))
    return stack_scenarios(
        scenarios, dims=dims, static=static, unchanged=unchanged, check_units=check_units
    )


def _find_scenarios(
    pattern: str, storage_options: StorageOptions
) -> tuple[list[str], list[tuple[str, ...]]]:
    """The pattern's fields, and each combination of their values for which there is a file."""
    location = Location.of(pattern, storage_options)
    parts = [(text, name) for text, name, *_ in string.Formatter().parse(location.path)]
    fields = [name for _, name in parts if name]
    dims = list(dict.fromkeys(fields))
    if not dims:
        raise ValueError(
            f"The pattern {without_secrets(pattern)!r} has no {{field}} to tell scenarios apart."
        )
    expression = "".join(
        re.escape(text).replace(r"\*", "[^/]*") + ("([^/]+)" if name else "")
        for text, name in parts
    )
    wildcards = re.sub(r"\*+", "*", location.path.format_map(dict.fromkeys(dims, "*")))
    keys = set()
    for path in location.fs.glob(wildcards):
        if match := re.fullmatch(expression, path):
            found = dict(zip(fields, match.groups(), strict=True))
            keys.add(tuple(found[dim] for dim in dims))
    if not keys:
        raise FileNotFoundError(f"No file matches {without_secrets(pattern)!r}.")
    return dims, sorted(keys)
