"""Climate models, pathways and periods as dimensions of one Dataset."""

import re
import string
from collections.abc import Hashable, Mapping, Sequence
from itertools import product
from typing import Any

import dask.array as da
import xarray as xr
from dask.base import tokenize

from xsdm.common.messages import listing
from xsdm.common.schema import as_names, check_present
from xsdm.grid.readers import StackedReader, lazy_array, reader_of
from xsdm.grid.stack import Stack
from xsdm.io.locations import Location
from xsdm.io.predictors import open_predictors


def stack_scenarios(
    scenarios: Mapping[Any, xr.Dataset],
    *,
    dims: str | Sequence[str] = "scenario",
    static: xr.Dataset | None = None,
) -> xr.Dataset:
    """Join Datasets on one grid along new dimensions, lazily.

    Parameters
    ----------
    scenarios
        A Dataset for each label, or for each combination of labels:
        ``{("ssp245", "2050"): ..., ("ssp585", "2050"): ...}``.
    dims
        A name for each part of the keys.
    static
        Layers that no scenario changes, such as soil. They are not copied; prediction broadcasts
        them. Every layer of ``static`` that the scenarios lack counts as unchanged.
    """
    names = as_names(dims)
    keyed = {key if isinstance(key, tuple) else (key,): env for key, env in scenarios.items()}
    if not keyed or any(len(key) != len(names) for key in keyed):
        raise ValueError(f"Each scenario needs a key with one label for each of {listing(names)}.")
    labels = [list(dict.fromkeys(column)) for column in zip(*keyed, strict=True)]
    if missing := [key for key in product(*labels) if key not in keyed]:
        raise ValueError(
            f"Every combination of labels is needed, but {listing(missing)} is missing. For an "
            "uneven set, use one dimension with a label each."
        )
    opened = {key: open_predictors(keyed[key]) for key in product(*labels)}
    varying = list(dict.fromkeys(name for env in opened.values() for name in env.data_vars))
    first = Stack.of(next(iter(opened.values())))
    layers: dict[Hashable, Any] = {}
    for key, env in opened.items():
        check_present(varying, env.data_vars, f"scenario {listing(key)}")
    for name in varying:
        parts = [first.grid.align(env[name], f"Scenario {listing(k)}") for k, env in opened.items()]
        if len({part.attrs.get("units") for part in parts} - {None}) > 1:
            raise ValueError(f"The scenarios give {name!r} in different units.")
        chunks = {dim: first.chunks[dim] for dim in parts[0].dims}
        arrays = [part.transpose(*chunks).chunk(chunks).data for part in parts]
        layers[name] = (*names, *chunks), _stacked(arrays, tuple(map(len, labels))), parts[0].attrs
    if static is not None:
        for name, layer in open_predictors(static).data_vars.items():
            if name not in layers:
                layers[name] = first.grid.align(layer, f"Static layer {name!r}")
    return xr.Dataset(layers, {**first.source.coords, **dict(zip(names, labels, strict=True))})


def _stacked(arrays: list[Any], leading: tuple[int, ...]) -> Any:
    readers = tuple(map(reader_of, arrays))
    if not all(readers):
        return da.stack(arrays).reshape(*leading, *arrays[0].shape)
    name = f"scenarios-{tokenize([array.name for array in arrays], leading)}"
    return lazy_array(
        StackedReader(readers, leading), (*[1] * len(leading), *arrays[0].chunks), name
    )


def open_scenarios(pattern: str, *, static: xr.Dataset | None = None, **options: Any) -> xr.Dataset:
    """Open files whose paths name their scenario, with a dimension for each ``{field}``.

    For example ``"future/wc2.1_10m_bioc_{gcm}_{pathway}_{period}.tif"`` or
    ``"future/{pathway}/*.tif"``. Other options go to ``open_predictors``.
    """
    location = Location.of(pattern, options.get("storage_options"))
    parts = [(text, name) for text, name, *_ in string.Formatter().parse(location.path)]
    dims = list(dict.fromkeys(name for _, name in parts if name))
    if not dims:
        raise ValueError(f"The pattern {pattern!r} has no {{field}} to tell the scenarios apart.")
    expression = "".join(
        re.escape(text).replace(r"\*", "[^/]*") + ("([^/]+)" if name else "")
        for text, name in parts
    )
    fields, keys = [name for _, name in parts if name], set()
    for path in location.fs.glob(
        re.sub(r"\*+", "*", location.path.format_map(dict.fromkeys(dims, "*")))
    ):
        if match := re.fullmatch(expression, path):
            found = dict(zip(fields, match.groups(), strict=True))
            keys.add(tuple(found[dim] for dim in dims))
    if not keys:
        raise FileNotFoundError(f"No file matches {pattern!r}.")
    scenarios = {
        key: open_predictors(pattern.format_map(dict(zip(dims, key, strict=True))), **options)
        for key in sorted(keys)
    }
    return stack_scenarios(scenarios, dims=dims, static=static)
