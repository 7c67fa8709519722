"""Whether a classic NetCDF file is whole. The library reads zeros beyond the end of one."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import numpy as np

from xsdm.io.gdal_file import unreadable

if TYPE_CHECKING:
    import netCDF4

# By format: the bytes of a count, and of an offset.
_WIDTHS = {b"CDF\x01": (4, 4), b"CDF\x02": (4, 8), b"CDF\x05": (8, 8)}
_TAG = 4


def check_length(path: str) -> None:
    """Refuses a file that is shorter than its header and values together."""
    import netCDF4

    with open(path, "rb") as file:
        widths = _WIDTHS.get(file.read(_TAG))
    if widths is None:  # HDF5 checks its own length.
        return
    with netCDF4.Dataset(path) as dataset:
        needed = _header_bytes(dataset, *widths) + _value_bytes(dataset)
    size = os.path.getsize(path)
    if size < needed:
        raise unreadable(path, f"it has {size:,} bytes, and its header calls for {needed:,}")


def _padded(length: int) -> int:
    return length + -length % 4


def _header_bytes(dataset: netCDF4.Dataset, count: int, offset: int) -> int:
    def name(text: str) -> int:
        return count + _padded(len(text))

    def attributes(owner: netCDF4.Dataset | netCDF4.Variable) -> int:
        total = _TAG + count
        for key in owner.ncattrs():
            value = owner.getncattr(key)
            length = len(value) if isinstance(value, str) else np.asarray(value).nbytes
            total += name(key) + _TAG + count + _padded(length)
        return total

    total = _TAG + count  # The format, and the number of records.
    total += _TAG + count + sum(name(dim) + count for dim in dataset.dimensions)
    total += attributes(dataset)
    total += _TAG + count
    for key, variable in dataset.variables.items():
        total += name(key) + count * (1 + variable.ndim) + attributes(variable)
        total += _TAG + count + offset  # Its type, size and start.
    return total


def _value_bytes(dataset: netCDF4.Dataset) -> int:
    fixed = []
    records = []
    record_count = 0
    for variable in dataset.variables.values():
        dims = variable.get_dims()
        if dims and dims[0].isunlimited():
            record_count = len(dims[0])
            records.append(variable.dtype.itemsize * int(np.prod(variable.shape[1:])))
        else:
            fixed.append(variable.dtype.itemsize * int(variable.size))
    # The records of a lone variable are not padded.
    record = records[0] if len(records) == 1 else sum(map(_padded, records))
    return sum(map(_padded, fixed)) + record * record_count
