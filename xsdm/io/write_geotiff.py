"""Cloud-optimised GeoTIFFs, written a few chunks at a time."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import rasterio
import rasterio.shutil
import xarray as xr
from affine import Affine
from rasterio.io import DatasetWriter
from rasterio.windows import Window

from xsdm.common.parallel import active_client, progress, thread_count
from xsdm.grid.grid import Grid
from xsdm.grid.stack import Decoder, Stack
from xsdm.io.geotiff_checks import Piece, check_tiles, check_values, checksum
from xsdm.io.output_names import check_band_name
from xsdm.io.staging import IncompleteWriteError

_CACHE_BYTES = 128 * 2**20  # GDAL would otherwise take a twentieth of the machine's memory.
_NOT_TAGS = ("grid_mapping", "_FillValue", "scale_factor", "add_offset")


def write_geotiff(dataset: xr.Dataset, path: Path) -> None:
    """A band for each variable and each position along the extra dimensions."""
    grid = Grid.of(dataset)
    backwards = [axis.dim for axis, wanted in ((grid.x, 1), (grid.y, -1)) if axis.step * wanted < 0]
    stack = Stack.of(dataset.isel(dict.fromkeys(backwards, slice(None, None, -1))))
    bands = _bands(stack)
    floats = bands.dtype.kind == "f"
    has_classes = any(variable.attrs.get("categorical") for variable in stack.variables)
    is_smooth = floats and not has_classes
    # The libtiff in some of rasterio's wheels has no predictor for 64-bit integers.
    gains_from_predictor = not has_classes and (floats or bands.dtype.itemsize < 8)
    profile = {
        "width": grid.x.size,
        "height": grid.y.size,
        "count": int(np.prod(bands.shape[:-2])),
        "dtype": bands.dtype,
        "nodata": np.nan if floats else None,
        "crs": grid.crs,
        "transform": Affine.from_gdal(*stack.grid.geotransform),
    }
    draft = path.with_name(f"draft-{path.name}")
    layout = {"tiled": True, "interleave": "band", "bigtiff": "if_safer"}
    with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, COG_TMP_COMPRESSION="NONE"):
        with _writing():
            file = rasterio.open(draft, "w", driver="GTiff", **profile, **layout)
        with file:
            _describe(file, stack)
            pieces = _stream(bands, file)
        with _writing():
            check_values(draft, pieces)
            rasterio.shutil.copy(
                draft,
                path,
                driver="COG",
                compress="deflate",
                level=1,
                predictor="yes" if gains_from_predictor else "no",
                bigtiff="if_safer",
                num_threads=thread_count(),
                overview_resampling="average" if is_smooth else "nearest",
            )
            check_tiles(path)


@contextmanager
def _writing() -> Iterator[None]:
    """Around calls that touch only our own files, so that no input is blamed on the disk."""
    try:
        yield
    except Exception as error:  # rasterio has no public class for all of GDAL's errors.
        reason = error.__cause__ or error  # rasterio's own text only points to GDAL's.
        raise IncompleteWriteError(f"GDAL left it incomplete ({reason})") from error


def _bands(stack: Stack) -> da.Array:
    """Extra dimensions, then variables, then y and x."""
    chunks = stack.chunks
    full = {dim: sum(chunks[dim]) for dim in stack.dims}
    layers = []
    for array, variable, decoder in zip(
        stack.lazy_arrays(chunks), stack.variables, stack.decoders, strict=True
    ):
        if array.dtype.kind not in "biuf":
            raise ValueError("A GeoTIFF holds only numbers. Write text layers to Zarr.")
        if decoder != Decoder():
            array = array.map_blocks(decoder, dtype=np.promote_types(array.dtype, np.float32))
        layers.append(xr.Variable(variable.dims, array).set_dims(full).data)
    bands = da.stack(layers, axis=-3).rechunk({-3: -1})
    return bands.astype(np.uint8) if bands.dtype == bool else bands


def _describe(file: DatasetWriter, stack: Stack) -> None:
    def labels(dim: Hashable) -> list[str]:
        return [f"{dim}={label}" for label in stack.source[dim].values]

    file.update_tags(**_tags(stack.source.attrs))
    layers = list(zip(stack.names, stack.variables, strict=True))
    positions = product(*map(labels, stack.extra))
    for band, (where, (name, variable)) in enumerate(product(positions, layers), 1):
        description = " ".join([str(name), *where])
        check_band_name(description)
        file.set_band_description(band, description)
        file.update_tags(band, **_tags(variable.attrs))


def _tags(attrs: Mapping[Hashable, object]) -> dict[str, str]:
    tags = {str(key): str(value) for key, value in attrs.items() if key not in _NOT_TAGS}
    # rasterio would take these two for its own arguments. GDAL's keys ignore case.
    return {key.upper() if key in ("bidx", "ns") else key: text for key, text in tags.items()}


def _stream(bands: da.Array, file: DatasetWriter) -> list[Piece]:
    numbers = np.arange(1, file.count + 1).reshape(bands.shape[:-2])
    blocks = list(
        zip(bands.to_delayed().ravel(), da.core.slices_from_chunks(bands.chunks), strict=True)
    )
    client = active_client()
    at_once = 4 * (max(sum(client.nthreads().values()), 1) if client else thread_count())
    pieces = []
    with progress("write", len(blocks)) as bar:
        for start in range(0, len(blocks), at_once):
            tasks, windows = zip(*blocks[start : start + at_once], strict=True)
            for values, (*leading, rows, columns) in zip(
                dask.compute(*tasks), windows, strict=True
            ):
                indexes = numbers[tuple(leading)].ravel().tolist()
                window = Window.from_slices(rows, columns)
                planes = np.ascontiguousarray(values, bands.dtype).reshape(-1, *values.shape[-2:])
                with _writing():
                    file.write(planes, indexes, window=window)
                pieces.append(Piece(indexes, window, checksum(planes)))
                bar.update()
    return pieces
