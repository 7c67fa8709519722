"""What keeps a scenario from passing for something that it is not."""

import math
from collections.abc import Collection, Hashable, Mapping

import dask
import numpy as np
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.messages import listing, refusal, warn
from xsdm.common.names import is_bioclim
from xsdm.common.parallel import active_client
from xsdm.common.units import FEWEST_CELLS, other_units, paired_mismatch
from xsdm.grid.readers import Key, reader_of
from xsdm.grid.stack import Stack
from xsdm.scorers.tiles import is_valid

STATIC_MARK = "xsdm_static"
"""An attribute of the layers that scenarios take from the present."""
UNCHECKED_MARK = "xsdm_units_unchecked"
"""An attribute of the layers whose units the user has vouched for."""

_WINDOW_SIDE = 128
_WINDOWS_PER_AXIS = 5
_WINDOWS_COMPARED = 4

Window = tuple[slice, slice]


def check_names(
    changed: Collection[Hashable],
    present: Collection[Hashable],
    unchanged: Collection[Hashable],
    *,
    has_own_files: bool,
) -> None:
    """Refuse where today's layer might stand in for one that is misnamed or was forgotten."""
    lacking = [name for name in present if name not in changed and name not in unchanged]
    strangers = [name for name in changed if name not in present and not is_bioclim(name)]
    # Without a layer in common, `static` need not be the present. Prediction then decides.
    is_the_present = any(name in present for name in changed)
    suspects = lacking if strangers and is_the_present else []
    climate = [name for name in lacking if is_bioclim(name)]
    if climate and (has_own_files or strangers):
        suspects = climate
    if suspects:
        raise refusal(
            f"The scenario lacks {listing(suspects)}; it has {listing(changed)}. Layers match by "
            "name, and today's would stand in.",
            python="Add or rename layers, or name those that stay as today in unchanged=[...].",
            command_line="Add or rename files, or name the layers that stay as today with "
            "--unchanged.",
        )
    if lacking and is_the_present and (has_own_files or climate):
        warn(f"The scenarios have no {listing(lacking)}, so those stay as they are today.")


def check_something_changes(stack: Stack) -> None:
    """Refuse to apply a model to scenarios that supply none of its predictors."""
    if not stack.extra and all(STATIC_MARK in layer.attrs for layer in stack.variables):
        source = stack.source.data_vars
        supplied = [name for name, layer in source.items() if STATIC_MARK not in layer.attrs]
        if supplied:
            raise ValueError(
                f"The scenario lacks {listing(stack.names)}; it has {listing(supplied)}. So it "
                "changes no predictor, and would give today's map. Layers match by name: rename "
                "them."
            )


def _read(layer: xr.Variable, windows: list[Window]) -> list[Array]:
    """Windows of the first plane. A file gives just those cells, not their whole chunks."""
    first_plane = (0,) * (layer.ndim - 2)
    keys: list[Key] = [(*first_plane, *window) for window in windows]
    source = reader_of(layer.data) or layer.data
    scheduler = active_client() or "synchronous"
    parts = dask.compute(*(source[key] for key in keys), scheduler=scheduler)
    return [np.asarray(part).ravel() for part in parts]


def _spans(size: int) -> list[slice]:
    count = min(math.ceil(size / _WINDOW_SIDE), _WINDOWS_PER_AXIS)
    starts = np.arange(count) * size // count
    ends = np.minimum(starts + _WINDOW_SIDE, np.append(starts[1:], size))
    return [slice(int(start), int(end)) for start, end in zip(starts, ends, strict=True)]


def _windows_with_data(layer: xr.Variable) -> list[Window]:
    """A few windows that hold values, from all over the grid."""
    height, width = layer.shape[-2:]
    windows = [(rows, columns) for rows in _spans(height) for columns in _spans(width)]
    found: list[Window] = []
    # A stride that shares no factor with the count visits far-apart windows first.
    for number in sorted(range(len(windows)), key=lambda k: (7 * k + 16) % 25):
        (values,) = _read(layer, [windows[number]])
        if is_valid(values).sum() >= FEWEST_CELLS:
            found.append(windows[number])
        if len(found) == _WINDOWS_COMPARED:
            break
    return found


def check_values(
    reference: Mapping[Hashable, xr.Variable],
    scenarios: Mapping[str, Mapping[Hashable, xr.Variable]],
    *,
    check_units: bool,
) -> None:
    """Compare each scenario with the reference at the same cells: is it empty, or in other units?

    All the layers lie on one grid, with y and x last.
    """
    numeric = [name for name, layer in reference.items() if layer.dtype.kind in "iuf"]
    windows = _windows_with_data(reference[numeric[0]]) if numeric else []
    if not windows:
        return
    for name in numeric:
        before = np.concatenate(_read(reference[name], windows))
        is_class = reference[name].attrs.get("categorical")
        for label, layers in scenarios.items():
            after = np.concatenate(_read(layers[name], windows))
            if not is_valid(after).any() and not layers[name].notnull().any():
                raise ValueError(
                    f"Layer {name!r} of scenario {label} has no value on this grid. Get the file "
                    "again, and check its extent, CRS and no-data value."
                )
            if check_units and not is_class and (how := paired_mismatch(before, after)):
                raise other_units(
                    f"Layer {name!r} of scenario {label} is in other units: compared with the "
                    f"present's or the first scenario's at the same cells, its values {how}."
                )
