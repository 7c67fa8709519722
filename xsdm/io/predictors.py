"""``open_predictors``: from files to one lazy Dataset on one grid."""

from __future__ import annotations

import math
import os
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeAlias, cast

import xarray as xr

from xsdm.common.labelled import Predictors
from xsdm.common.messages import listing, refusal, with_context
from xsdm.common.names import find_name, match_names
from xsdm.common.schema import as_names
from xsdm.grid.crs import CRSLike, crs_text, in_axis_units
from xsdm.grid.decoding import NETCDF_SUFFIXES
from xsdm.grid.grid import Grid, Raster
from xsdm.grid.stack import categorical_names
from xsdm.io.dated_files import dated_layers, has_fields, wildcards
from xsdm.io.labelled import dataset_layers, labelled_layers
from xsdm.io.layers import Chunks, Layer, natural_order
from xsdm.io.locations import Location, PathLike, StorageOptions
from xsdm.io.raster_files import gdal_layers
from xsdm.io.regrid import regrid
from xsdm.io.series import join_in_time, on_shared_steps


class ZarrStore(Protocol):
    """Any of ``zarr.storage``. Naming zarr's own class would import zarr for every GeoTIFF."""

    @property
    def supports_listing(self) -> bool: ...


Source: TypeAlias = PathLike | Raster | ZarrStore | Iterable["Source"] | dict[str, "Source"]

_FILES = (".tif", ".tiff", ".asc", ".grd", ".img", ".bil", ".vrt", *NETCDF_SUFFIXES)
_SIDECARS = (
    ".gri",
    ".prj",
    ".xml",
    ".hdr",
    ".tfw",
    ".ovr",
    ".aux",
    ".csv",
    ".md",
    ".dbf",
    ".cpg",
    ".msk",
    ".stx",
    ".clr",
    ".qml",
    ".wld",
    ".blw",
    ".rrd",
    ".json",
)
# WorldClim's tiles and countries, and CHELSA 1.2's futures, may stand beside a namesake.
_MAY_KEEP_LONG_NAME = re.compile(r"^(?!wc2|chelsa)|_mon_", re.IGNORECASE)


def open_predictors(
    source: Source,
    *,
    categorical: Iterable[str] = (),
    crs: CRSLike | None = None,
    chunks: Chunks = "auto",
    like: Raster | PathLike | None = None,
    nodata: float | Mapping[str, float] | None = None,
    storage_options: StorageOptions = None,
) -> Predictors:
    """Open environmental layers, such as climate and soil, as one Dataset of predictors.

    Reads GeoTIFF, NetCDF, Zarr, ESRI ASCII, R's ``.grd`` and other formats that GDAL knows, from a
    disk, the web or S3. Cells are read only when they are needed, so the layers may be larger
    than memory. They must share one grid, unless ``like`` gives one to resample them to.

    The result's ``.sdm`` has the next steps: ``.sdm.clean``, ``.sdm.fit`` and ``.sdm.predict``.

    Parameters
    ----------
    source
        Where the layers are: a file, a folder, a pattern such as ``"climate/*.tif"``, a URL, a Zarr
        store, a Dataset or a named DataArray; or a list of these. Each layer is named after its
        file, band or variable, and WorldClim's and CHELSA's long names become ``bio1``, ``bio2``,
        …. To choose the names, give ``{"rain": "a.tif", "soil": "b.tif"}``.

        A field in a pattern, as in ``"sst/{time}.tif"``, becomes a dimension; and NetCDF files of
        different times are joined. Yearly or monthly layers follow the axis of the finest.
    categorical
        The names of layers whose numbers stand for classes, such as land cover. Those that their
        files declare so need not be named. They get ``attrs["categorical"] = 1``.
    crs
        The coordinate reference system of layers that state none, such as ``"EPSG:4326"`` for
        longitude and latitude. It does not reproject: ``like`` does.
    chunks
        The size of the pieces that are read at a time: cells along each side, or ``{"y": ..., "x":
        ...}``. The default, about a million cells, seldom needs changing.
    like
        A raster, or its path, to whose grid every layer is resampled: numbers by averaging or
        bilinearly, classes by mode or nearest neighbour.
    nodata
        A value such as -9999 that means "missing" although the files do not say so; or one for each
        layer, as in ``{"soil": 0}``.
    storage_options
        For fsspec, such as ``{"key": ..., "secret": ..., "endpoint_url": ...}`` for S3.

    Returns
    -------
    xarray.Dataset
        A variable for each layer, in its real units, and NaN where it is missing. A layer with a
        single time step or depth has no dimension for it.

    Examples
    --------
    Make a folder with two GeoTIFFs, and open it:

    >>> landscape = xsdm.datasets.virtual_landscape((40, 50))
    >>> xsdm.write(landscape["rainfall"], "layers/rainfall.tif")
    >>> xsdm.write(landscape["soil"], "layers/soil.tif")
    >>> env = xsdm.open_predictors("layers", categorical=["soil"])
    >>> list(env)
    ['rainfall', 'soil']

    Name a layer yourself, and resample it to a coarser grid:

    >>> coarse = xsdm.datasets.virtual_landscape((20, 25))
    >>> xsdm.open_predictors({"rain": "layers/rainfall.tif"}, like=coarse)["rain"].shape
    (20, 25)
    """
    found = _by_name(_find(source, chunks, storage_options))
    if isinstance(nodata, Mapping):
        codes = dict(zip(match_names(nodata, found, "the files"), nodata.values(), strict=True))
        layers = {name: layer.build(codes.get(name)) for name, layer in found.items()}
    else:
        layers = {name: layer.build(nodata) for name, layer in found.items()}
    classes = _categorical_names(categorical, found)
    if isinstance(like, xr.Dataset):  # A scenario's soil is classes if today's is.
        classes += [name for name in layers if name in categorical_names(like)]
    for name in classes:
        layers[name] = layers[name].assign_attrs(categorical=1)
    if crs is not None:
        layers = _with_crs(layers, crs)
    if like is None:
        return _combine(layers, next(iter(layers.values())))
    if not isinstance(like, xr.Dataset | xr.DataArray):
        like = _find(like, chunks, storage_options)[0].build(None)
        like = like if crs is None else _stating(like, crs)
    return _combine({name: regrid(layer, like, name) for name, layer in layers.items()}, like)


def _find(source: Source, chunks: Chunks, options: StorageOptions) -> list[Layer]:
    if isinstance(source, xr.DataArray):
        source = source.to_dataset(name=source.name or "layer")
    if isinstance(source, xr.Dataset):
        layers = dataset_layers(source)
    elif isinstance(source, dict):
        layers = [_named(name, _find(each, chunks, options)) for name, each in source.items()]
    elif isinstance(source, str | os.PathLike):
        layers = _layers_at(Location.of(source, options), chunks)
    elif isinstance(source, Iterable) and not isinstance(source, Mapping):
        layers = [layer for each in source for layer in _find(each, chunks, options)]
    else:
        layers = labelled_layers(source, chunks)  # type: ignore[arg-type]
    if not layers:
        raise ValueError("The source holds no raster layer.")
    return join_in_time(layers)


def _named(name: str, layers: list[Layer]) -> Layer:
    if len(layers) != 1:
        raise ValueError(f"The source named {name!r} holds {len(layers)} layers, not one.")
    return replace(layers[0], name=name, long_name=name)


def _layers_at(location: Location, chunks: Chunks) -> list[Layer]:
    read = partial(_file_layers, chunks=chunks)
    if has_fields(location):
        return dated_layers(location, _expand(wildcards(location)), read)
    return [layer for each in _expand(location) for layer in read(each)]


def _file_layers(location: Location, chunks: Chunks) -> list[Layer]:
    if location.suffix in (*NETCDF_SUFFIXES, ".zarr") or _is_zarr(location):
        return _labelled_layers_at(location, chunks)
    return gdal_layers(location, chunks)


def _labelled_layers_at(location: Location, chunks: Chunks) -> list[Layer]:
    try:
        return labelled_layers(location, chunks)
    except ValueError as error:
        if str(location) in str(error):
            raise
        raise with_context(f"Cannot read {location}.", error) from error


def _is_zarr(location: Location) -> bool:
    fs = location.fs
    if location.suffix in _FILES or (location.is_web and _is_file(location)):
        return False
    return any(fs.exists(f"{location.path}/{name}") for name in ("zarr.json", ".zgroup"))


def _is_file(location: Location) -> bool:
    """Unlike fsspec's ``isfile``, this does not take a refusal or a lost connection for a no."""
    try:
        return location.fs.info(location.path)["type"] != "directory"
    except (FileNotFoundError, NotADirectoryError):
        return False
    except PermissionError:
        # A bucket's policy may allow what is in a folder, but not the folder's own name.
        if location.is_web or not location.fs.isdir(location.path):
            raise
        return False


def _expand(location: Location) -> list[Location]:
    fs = location.fs
    is_pattern = "*" in location.path
    if location.is_web and location.suffix in (*_FILES, ".zarr") and not is_pattern:
        return [location]  # Opening it will show whether it is there.
    if not is_pattern and (_is_file(location) or _is_zarr(location)):
        return [location]
    in_folder = not is_pattern and fs.isdir(location.path)
    if in_folder and location.suffix == ".zarr":
        raise ValueError(f"{location} is not a finished Zarr store. Run its write again.")
    paths = fs.ls(location.path, False) if in_folder else fs.glob(location.path)
    listed = [Location(fs, path) for path in paths]
    visible = [each for each in listed if not str(each.name).startswith(".")]
    if in_folder:
        files = [each for each in visible if each.suffix in (*_FILES, ".zarr")]
    else:
        files = [each for each in visible if each.suffix not in ("", *_SIDECARS)]
    if not files:
        raise FileNotFoundError(f"No raster file matches {str(location)!r}.")
    return sorted(files, key=lambda each: natural_order(each.path))


def _by_name(layers: list[Layer]) -> dict[str, Layer]:
    uses = Counter(layer.name for layer in layers)
    names = [
        layer.long_name
        if uses[layer.name] > 1 and _MAY_KEEP_LONG_NAME.search(layer.long_name)
        else layer.name
        for layer in layers
    ]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise refusal(
            f"More than one layer is named {listing(repeated)}.",
            python=(
                "Narrow the pattern, or name the layers yourself: "
                "open_predictors({'name': path, ...})."
            ),
            command_line="Narrow the pattern, or rename the files.",
        )
    return dict(zip(names, layers, strict=True))


def _categorical_names(categorical: Iterable[str], layers: Mapping[str, Layer]) -> list[str]:
    names = as_names(categorical)
    if missing := [name for name in names if find_name(name, layers) is None]:
        raise refusal(
            f"Missing predictor {listing(missing)} in the files, which have {listing(layers)}.",
            python="Name one of those in categorical=.",
            command_line="Name one of those after --categorical.",
        )
    return [str(find_name(name, layers)) for name in names]


def _stating(layer: xr.DataArray, crs: CRSLike) -> xr.DataArray:
    """With this CRS, unless it has one."""
    grid = Grid.of(layer)
    if grid.crs:
        return layer
    own = in_axis_units(crs_text(crs), layer[grid.x.dim].variable, layer[grid.y.dim].variable)
    return layer.assign_coords(replace(grid, crs=own).coordinates(layer))


def _with_crs(layers: dict[str, xr.DataArray], crs: CRSLike) -> dict[str, xr.DataArray]:
    grids = [Grid.of(layer) for layer in layers.values()]
    if not any(grid.matches(replace(grid, crs=crs_text(crs))) for grid in grids):
        raise refusal(
            f"The layers state a CRS of their own ({grids[0]}), which is not {crs!r}.",
            python="Leave out crs=, or reproject with like=.",
            command_line="Leave out --raster-crs, or reproject with --like.",
        )
    return {name: _stating(layer, crs) for name, layer in layers.items()}


def _combine(layers: dict[str, xr.DataArray], reference: Raster) -> Predictors:
    """Copy one set of coordinates to all: xarray would join those that differ by rounding."""
    grid = Grid.of(reference)
    crs = grid.crs or next(filter(None, (Grid.of(layer).crs for layer in layers.values())), None)
    grid = replace(grid, crs=crs)
    variables = {name: grid.align(layer, f"Layer {name!r}") for name, layer in layers.items()}
    chunks = _shared_chunks(variables.values(), grid)
    for name, variable in variables.items():
        if variable.chunks and any(variable.chunksizes[dim] != own for dim, own in chunks.items()):
            variable = variable.chunk(chunks)
        variable.attrs = {**variable.attrs, "grid_mapping": "spatial_ref"}
        variables[name] = variable
    coordinates = on_shared_steps(layers, variables, grid) | grid.coordinates(reference)
    return cast(Predictors, xr.Dataset(variables, coordinates))


def _shared_chunks(variables: Iterable[xr.Variable], grid: Grid) -> dict[Hashable, tuple[int, ...]]:
    """Along y and x: those of the first layer whose chunks hold the most steps."""

    def steps_a_chunk(variable: xr.Variable) -> int:
        sizes = variable.chunksizes
        return math.prod(max(own) for dim, own in sizes.items() if dim not in grid.dims)

    lazy = [variable for variable in variables if variable.chunks is not None]
    leader = max(lazy, key=steps_a_chunk, default=None)
    return {} if leader is None else {dim: leader.chunksizes[dim] for dim in grid.dims}
