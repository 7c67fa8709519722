"""Lazy layers from a GeoTIFF, an ASCII grid, a ``.grd`` or whatever else GDAL reads."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from rasterio.enums import Interleaving, MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from xsdm.arrays import Array
from xsdm.common.names import short_name
from xsdm.grid.crs import crs_text
from xsdm.grid.decoding import Decoder
from xsdm.grid.grid import Axis, Grid
from xsdm.grid.readers import Key, lazy_array
from xsdm.io import classes
from xsdm.io.ascii_grid import AsciiGrid
from xsdm.io.band_names import band_names
from xsdm.io.gdal_file import GdalFile, OpenRaster, refusing_lost_tags, vrt_sources
from xsdm.io.gdal_mount import Neighbourhood
from xsdm.io.grd_header import GrdHeader
from xsdm.io.layers import Chunks, Layer, decode, plane_chunks
from xsdm.io.locations import Location

_ASCII_DRIVERS = ("AAIGrid", "GRASSASCIIGrid")
_LARGEST = 9.9e36  # A file converted from NetCDF may keep its default fill, undeclared.
_VERSION_KEYS = ("size", "mtime", "ino", "ETag", "etag", "LastModified", "created")


@dataclass(frozen=True, eq=False)
class _RasterFile:
    """What one opening of a file has shown."""

    gdal: GdalFile
    ascii: AsciiGrid | None
    driver: str
    files: tuple[Location, ...]
    is_self_contained: bool
    shape: tuple[int, int]
    dtype: np.dtype[np.floating]
    has_mask: bool

    @cached_property
    def sources(self) -> tuple[tuple[Location, ...], bool]:
        """And whether they are all. A VRT's are looked up late, as it may have thousands."""
        if self.driver != "VRT":
            return self.files, self.is_self_contained
        found, is_complete = vrt_sources(self.gdal.location)
        return tuple(found), is_complete

    def __getstate__(self) -> dict[str, Any]:
        # A graph pickles alike, whether or not the sources have been asked for.
        return {key: value for key, value in vars(self).items() if key != "sources"}

    def read(self, bands: list[int], rows: slice, columns: slice) -> tuple[Array, Array | None]:
        """The stored values, and where the file's mask hides them."""
        if self.ascii:
            return self.ascii.read(rows)[None, :, columns], None
        window = Window.from_slices(rows, columns)
        with self.gdal.open() as raster:
            stored = raster.dataset.read(bands, window=window)
            hidden = raster.dataset.dataset_mask(window=window) == 0 if self.has_mask else None
        return stored, hidden


@dataclass(frozen=True)
class BandReader:
    """Bands of a file as an array. It holds no handle, so it pickles and needs no lock."""

    file: _RasterFile
    bands: tuple[int, ...]
    decoders: tuple[Decoder, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.bands), *self.file.shape) if len(self.bands) > 1 else self.file.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[np.floating]:
        return self.file.dtype

    @property
    def sources(self) -> tuple[Location, ...]:
        return self.file.sources[0]

    @property
    def sources_are_complete(self) -> bool:
        return self.file.sources[1]

    def __getitem__(self, key: Key) -> Array:
        wanted = [range(size)[part] for size, part in zip(self.shape, key, strict=True)]
        spans = [range(part, part + 1) if isinstance(part, int) else part for part in wanted]
        *bands, rows, columns = spans
        if not all(spans):
            return np.empty([len(part) for part in wanted if isinstance(part, range)], self.dtype)
        chosen = bands[0] if bands else range(1)
        numbers = [self.bands[k] for k in chosen]
        stored, hidden = self.file.read(numbers, _covering(rows), _covering(columns))
        planes = [
            decode(self.decoders[k], plane, _LARGEST)
            for k, plane in zip(chosen, stored, strict=True)
        ]
        values = (np.stack(planes) if bands else planes[0]).astype(self.dtype, copy=False)
        if hidden is not None:
            values[..., hidden] = np.nan
        values = values[..., :: rows.step, :: columns.step]
        return values[tuple(0 if isinstance(part, int) else slice(None) for part in wanted)]


def _covering(span: range) -> slice:
    return slice(min(span[0], span[-1]), max(span[0], span[-1]) + 1)


def gdal_layers(location: Location, chunks: Chunks) -> list[Layer]:
    """A layer for each band."""
    ascii_grid = AsciiGrid.of(location) if location.suffix == ".asc" else None
    return _layers(Neighbourhood(location), ascii_grid, chunks)


def _layers(around: Neighbourhood, ascii_grid: AsciiGrid | None, chunks: Chunks) -> list[Layer]:
    location = around.location
    grd = GrdHeader.of(location) if location.suffix == ".grd" else None
    substitute = None
    if ascii_grid:
        substitute = ascii_grid.plain_header
    elif grd:
        substitute = grd.substitute
    gdal = GdalFile(around, substitute)
    with refusing_lost_tags(location), gdal.open() as raster:
        dataset = raster.dataset
        is_ascii_in_disguise = dataset.driver in _ASCII_DRIVERS and not ascii_grid
        if is_ascii_in_disguise and (found := AsciiGrid.of(location)):
            return _layers(around, found, chunks)
        grid = _file_grid(dataset, location)
        raster.check_length()
        names = band_names(location.name.stem, dataset.descriptions)
        decoders = _decoders(dataset, ascii_grid)
        tables = _attribute_tables(raster)
        attributes = _band_attributes(dataset, decoders, grd, tables)
        file = _RasterFile(
            gdal,
            ascii_grid,
            dataset.driver,
            tuple(dict.fromkeys([*raster.files(), *tables])),
            raster.is_self_contained,
            grid.shape,
            ascii_grid.dtype if ascii_grid else np.result_type(*dataset.dtypes, np.float32),
            MaskFlags.per_dataset in dataset.mask_flag_enums[0],
        )
        plane = plane_chunks(chunks, grid, dataset.block_shapes[0])
        # Then one band costs as much as all.
        is_interleaved = dataset.count > 1 and dataset.interleaving == Interleaving.pixel
        version = _version(raster, file.files)
    coordinates = xr.Coordinates(grid.coordinates())

    @cache
    def lazy(bands: tuple[int, ...], nodata: float | None) -> da.Array:
        own = tuple(_with_nodata(decoders[band - 1], nodata) for band in bands)
        reader = BandReader(file, bands, own)
        # Text is parsed by whole rows, so narrower chunks are cut from those.
        read = (plane[0], grid.x.size) if ascii_grid else plane
        name = f"read-{tokenize(location, version, bands, own, read)}"
        array = lazy_array(reader, (*reader.shape[:-2], *read), name)
        return array if read == plane else array.rechunk(plane)

    def build(index: int, nodata: float | None) -> xr.DataArray:
        if is_interleaved:
            array = lazy(tuple(range(1, len(names) + 1)), nodata)[index]
        else:
            array = lazy((index + 1,), nodata)
        return xr.DataArray(array, coordinates, grid.dims, attrs=attributes[index])

    return [Layer(short_name(name), partial(build, k), name) for k, name in enumerate(names)]


def _file_grid(dataset: DatasetReader, location: Location) -> Grid:
    if dataset.count == 0:
        raise ValueError(f"{location} has no bands. If it is NetCDF, end its name in .nc.")
    transform = dataset.transform
    if transform.b or transform.d:
        raise ValueError(f"{location} is rotated. Warp it to a north-up grid first (gdalwarp).")
    x = Axis("x", transform.c + transform.a / 2, transform.a, dataset.width)
    y = Axis("y", transform.f + transform.e / 2, transform.e, dataset.height)
    return Grid(x, y, crs_text(dataset.crs) if dataset.crs else None)


def _decoders(dataset: DatasetReader, ascii_grid: AsciiGrid | None) -> list[Decoder]:
    missing = [ascii_grid.nodata] if ascii_grid else dataset.nodatavals
    bands = zip(missing, dataset.scales, dataset.offsets, strict=True)
    return [_with_nodata(Decoder((), scale, offset), nodata) for nodata, scale, offset in bands]


def _with_nodata(decoder: Decoder, nodata: float | None) -> Decoder:
    if nodata is None or not np.isfinite(nodata):
        return decoder
    return replace(decoder, nodata=(*decoder.nodata, nodata))


def _attribute_tables(raster: OpenRaster) -> list[Location]:
    """ArcGIS's table, and the file that names its encoding."""
    location = raster.around.location
    tables: list[Location] = []
    if raster.dataset.count == 1:
        for ending in ".vat.dbf", ".vat.cpg":
            if not raster.around.info(location.path + ending):
                break
            tables.append(Location(location.fs, location.path + ending))
    return tables


def _band_attributes(
    dataset: DatasetReader, decoders: list[Decoder], grd: GrdHeader | None, tables: list[Location]
) -> list[dict[str, Any]]:
    declared = classes.gdal_labels(dataset)
    if grd and dataset.driver == "RRASTER" and "categorical" in grd.entries:
        # GDAL gives every band the table of the first, and knows no factor without labels.
        declared = [grd.classes(band) for band in dataset.indexes]
    if tables and not declared[0]:
        declared[0] = classes.dbf_labels(tables) or declared[0]
    # Copernicus keeps a lone band's flags in the tags of the file.
    shared = dataset.tags() if dataset.count == 1 else {}
    shared = {key: shared[key] for key in classes.FLAG_ATTRIBUTES if key in shared}
    attributes = []
    for band, units, decoder, labels in zip(
        dataset.indexes, dataset.units, decoders, declared, strict=True
    ):
        tags = {"units": units, **shared, **dataset.tags(band)}
        if not labels:
            # Tags of a NetCDF variable tell its classes from its flags by the valid range.
            bounded = replace(decoder, valid=classes.tagged_range(tags))
            tagged = classes.attribute_labels(tags.get("NETCDF_VARNAME", ""), tags, bounded)
            labels = labels if tagged is None else tagged
        attrs = {"units": tags["units"]} if tags["units"] else {}
        attributes.append(attrs | classes.class_attributes(labels, decoder.nodata))
    return attributes


def _version(raster: OpenRaster, files: tuple[Location, ...]) -> str:
    """Changes when the file or a sidecar is written anew, or a source of a local VRT."""
    paths = [each.path for each in files]
    if raster.dataset.driver == "VRT" and raster.around.location.is_local:
        paths += raster.dataset.files
    infos = [raster.around.info(path) or {} for path in paths]
    return tokenize([[str(info.get(key)) for key in _VERSION_KEYS] for info in infos])
