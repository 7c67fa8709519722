"""Range change between two maps, and what drives the spread among scenarios."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from xsdm.arrays import Array
from xsdm.common.messages import check_choice, check_positive, listing
from xsdm.common.schema import as_names
from xsdm.grid.blockwise import map_blocks
from xsdm.grid.geodesy import chord, outline, positions, size_range
from xsdm.grid.stack import Block, Stack
from xsdm.project.area import binary, class_areas

CHANGE_CLASSES = ("unsuitable", "loss", "stable", "gain", "unknown")
CHANGE_EDGES = range(len(CHANGE_CLASSES) + 1)
_UNKNOWN = CHANGE_CLASSES.index("unknown")


@dataclass(frozen=True)
class RangeChange:
    """The result of ``range_change``.

    Attributes
    ----------
    map
        0 unsuitable or out of reach, 1 loss, 2 stable, 3 gain, and 4 unknown: today's habitat
        where the future has no value. Lazy if the inputs are.
    """

    map: xr.DataArray

    @cached_property
    def areas(self) -> pd.DataFrame:
        """A row per scenario: km² of each kind of change, and ``change_percent``.

        ``current`` is the whole present range: ``loss``, ``stable`` and ``unknown``. ``future`` is
        ``stable`` and ``gain``. The percentage is gain less loss, over ``current``; it is NaN if
        that is empty.
        """
        return change_table(class_areas(self.map, CHANGE_EDGES))


def change_table(sums: xr.DataArray) -> pd.DataFrame:
    """The table of ``RangeChange.areas``, from the ``class_areas`` of its map."""
    _, loss, stable, gain, unknown, mapped = sums
    _refuse_empty(mapped <= unknown * (1 + 1e-12))
    current = loss + stable + unknown
    table = xr.Dataset(
        {
            "loss": loss,
            "stable": stable,
            "gain": gain,
            "current": current,
            "future": stable + gain,
            "change_percent": 100 * (gain - loss) / current.where(current > 0),
            "unknown": unknown,
        }
    )
    return pd.DataFrame((table if table.dims else table.expand_dims("scenario")).to_dataframe())


def _refuse_empty(is_empty: xr.DataArray) -> None:
    """``is_empty`` has the scenarios' dimensions."""
    if not is_empty.any():
        return
    which = "The future"
    if is_empty.ndim:
        flags = is_empty.to_series()
        which = f"Scenario {listing(flags.index[flags])}"
    raise ValueError(
        f"{which} is empty: it has no value at any cell of the current map. Check that its layers "
        "hold data, and cover the same area."
    )


def range_change(
    current: xr.DataArray,
    future: xr.DataArray,
    *,
    threshold: Any,
    dispersal: str | float = "unlimited",
) -> RangeChange:
    """Compare two maps of suitability on one grid. ``future`` may have scenario dimensions.

    Parameters
    ----------
    threshold
        As for ``binary``; usually ``model.threshold``.
    dispersal
        "unlimited"; "none", which allows no gain; or the km from the current range within which
        new habitat can be reached.
    """
    for dim in set(current.indexes) & set(future.indexes) - set(Stack.of(future).grid.dims):
        current = current.sel({dim: future[dim]})
    stack = Stack.of(binary(future, threshold)).with_layer(
        "The current map", binary(current, threshold)
    )
    halo, reach = (0, 0), np.inf if dispersal == "unlimited" else 0.0
    if isinstance(dispersal, str):
        check_choice("dispersal", dispersal, ("unlimited", "none"))
    else:
        check_positive("dispersal", dispersal)
        stack.grid.require_crs("dispersal in km")
        width, height = np.ceil(1.05 * dispersal / np.maximum(size_range(stack.grid)[0], 1e-9)) + 1
        rows, columns = stack.grid.shape
        halo = (
            int(min(height, rows)),
            int(min(width, -(-columns // 2) if stack.grid.wraps else columns)),
        )
        reach = chord(dispersal)
    codes = map_blocks(stack, partial(_classify, reach, halo), "range-change", halo=halo)
    flags = {
        "flag_values": list(range(len(CHANGE_CLASSES))),
        "flag_meanings": " ".join(CHANGE_CLASSES),
    }
    result = stack.wrap(codes, "range_change", categorical=1, **flags)
    result = result.assign_coords({d: current[d] for d in stack.extra if d in current.indexes})
    if not stack.is_lazy:
        _refuse_empty(~(result < _UNKNOWN).any(stack.grid.dims))
    return RangeChange(result)


def _classify(reach: float, halo: tuple[int, int], block: Block, out: Array) -> None:
    inner = tuple(
        slice(depth, depth + size) for depth, size in zip(halo, out.shape[1:], strict=True)
    )
    future, current = (layer[inner] for layer in block.layers)
    is_new = (future == 1) & (current == 0)
    if reach == 0:
        is_new[:] = False
    elif reach < np.inf and is_new.any():
        rows, columns = outline(block.layers[1] == 1)
        top, left = block.rows.start, block.columns.start
        sources = KDTree(positions(block.grid, rows + top - halo[0], columns + left - halo[1]))
        rows, columns = np.nonzero(is_new)
        cells = positions(block.grid, rows + top, columns + left)
        is_new[rows, columns] = np.isfinite(sources.query(cells, distance_upper_bound=reach)[0])
    out[0] = current * (1 + future)
    out[0][is_new] = CHANGE_CLASSES.index("gain")
    out[0][(current == 1) & np.isnan(future)] = _UNKNOWN


def variance_shares(maps: xr.DataArray, dims: Iterable[Hashable] | None = None) -> xr.Dataset:
    """For each cell, the share of the variance among maps that each dimension explains.

    The Dataset has a layer per dimension (its main effect), ``interaction`` for the rest, and the
    total ``variance``. The shares are 0 where all the maps agree. Lazy if the maps are.
    """
    stack = Stack.of(maps)
    names = as_names(dims) or tuple(stack.extra)
    if not names:
        raise ValueError("The map has no dimension besides x and y to compare along.")
    for name in names:
        check_choice("dimension", name, stack.extra)
    # Deviations from one of the maps are exactly zero where all agree.
    values = maps.drop_attrs(deep=False) - maps.isel(dict.fromkeys(names, 0), drop=True).drop_attrs(
        deep=False
    )
    variance = values.var(names, skipna=False)
    divisor = variance.where(variance != 0, np.inf)
    effects = {
        name: values.mean([other for other in names if other != name], skipna=False).var(
            [name], skipna=False
        )
        for name in names
    }
    effects["interaction"] = (variance - sum(effects.values())).clip(min=0)
    shares = xr.Dataset({name: effect / divisor for name, effect in effects.items()})
    return shares.assign(variance=variance).assign_coords(stack.grid.coordinates(maps))
