"""From a table or a layer of records to points whose CRS is certain."""

from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa

from xsdm.arrays import Array
from xsdm.common.messages import listing, refusal
from xsdm.grid.coordinate_names import CoordinateColumns, coordinate_columns
from xsdm.grid.crs import WGS84, parse_crs
from xsdm.grid.points import Places, find_column, make_points, plain_name
from xsdm.io import cell_values
from xsdm.io.tables import without_summaries
from xsdm.io.vector_files import single_points

_MAXENT_NODATA = -9999


@dataclass(frozen=True)
class PointMaker:
    """What the caller said of the coordinates: their CRS and their columns."""

    crs: str | None
    x: str | None
    y: str | None

    @property
    def projected(self) -> bool:
        return self.crs is not None and not parse_crs(self.crs).is_geographic

    def find_coordinates(self, names: Sequence[Hashable]) -> CoordinateColumns | None:
        found = self._named(names) if self.x is not None else self._usual(names)
        if found is None:
            return None
        if found.x == found.y:
            raise ValueError(f"Column {found.x!r} cannot hold both coordinates.")
        for name in found.x, found.y:
            if names.count(name) > 1:
                raise ValueError(f"It has two columns named {name!r}. Remove or rename one.")
        return found

    def from_cells(self, cells: pd.DataFrame) -> gpd.GeoDataFrame:
        """For a table in which everything is still text. It is emptied, to free its memory."""
        found = self._require_coordinates(cells)
        cells = without_summaries(cells)
        names = list(cells.columns)
        located = [found.x, found.y]
        others = [name for name in names if name not in located]
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            jobs = [pool.submit(cell_values.typed, cells.pop(name), ".") for name in located]
            places = pd.DataFrame({job.result().name: job.result() for job in jobs}, copy=False)
            has_commas = any(cell_values.uses_decimal_comma(places[name]) for name in located)
            decimal = "," if has_commas else "."
            jobs = [pool.submit(cell_values.typed, cells.pop(name), decimal) for name in others]
            points = self._from_columns(places, found)  # Meanwhile, since it takes as long.
        columns = {name: points[name] for name in located}
        for name, job in zip(others, jobs, strict=True):
            columns[name] = job.result()
            # Maxent's layout: species, the two coordinates, then the predictors.
            if names[1:3] == located and pd.api.types.is_numeric_dtype(columns[name]):
                columns[name] = columns[name].mask(columns[name] == _MAXENT_NODATA)
        pa.default_memory_pool().release_unused()  # Arrow would keep the text's memory.
        table = pd.DataFrame({name: columns[name] for name in names}, copy=False)
        return gpd.GeoDataFrame(table, geometry=points.geometry.array, copy=False)

    def from_table(self, table: pd.DataFrame) -> gpd.GeoDataFrame:
        if isinstance(table, gpd.GeoDataFrame):
            if self.x is None:
                return self._from_geometry(table)
            table = pd.DataFrame(table.drop(columns=table.geometry.name))
        return self._from_columns(table, self._require_coordinates(table))

    def _from_columns(self, table: pd.DataFrame, found: CoordinateColumns) -> gpd.GeoDataFrame:
        x = cell_values.coordinates(table[found.x], "x", projected=self.projected)
        y = cell_values.coordinates(table[found.y], "y", projected=self.projected)
        if found.in_degrees and self.projected and _mostly_degrees(x, y):
            advice = (
                "{0} is projected. {0} says what the file's numbers are; points are reprojected "
                "to the rasters as needed."
            )
            raise refusal(
                f"Columns {listing([found.x, found.y])} hold degrees, but",
                python=advice.format("crs="),
                command_line=advice.format("--crs"),
            )
        for name, parsed in (found.x, x), (found.y, y):
            # Numbers stay as they are, and so true to a heading such as "Latitude (S)".
            is_numeric = pd.api.types.is_numeric_dtype(table[name])
            table[name] = table[name].astype(float) if is_numeric else parsed
        return make_points(table, x, y, _checked_crs(x, y, self.crs))

    def _from_geometry(self, frame: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
        frame = single_points(frame)
        places = Places.of(frame)
        if places.crs and self.crs and not frame.crs.equals(self.crs, ignore_axis_order=True):
            raise refusal(
                f"It states its own CRS, {frame.crs.name}.",
                python="Leave out crs=.",
                command_line="Leave out --crs.",
            )
        crs = _checked_crs(places.x, places.y, places.crs or self.crs)
        return frame.set_crs(parse_crs(crs), allow_override=True)

    def _named(self, names: Sequence[Hashable]) -> CoordinateColumns | None:
        x = self.x if self.x in names else find_column(names, plain_name(self.x))
        y = self.y if self.y in names else find_column(names, plain_name(self.y))
        return None if x is None or y is None else CoordinateColumns(x, y, in_degrees=False)

    def _usual(self, names: Sequence[Hashable]) -> CoordinateColumns | None:
        found = coordinate_columns(names)
        if not self.projected:
            return found
        # A projected CRS is meant for the eastings and northings, if there are any.
        other = found
        while other and other.in_degrees:
            names = [name for name in names if name not in (other.x, other.y)]
            other = coordinate_columns(names)
        return other or found

    def _require_coordinates(self, table: pd.DataFrame) -> CoordinateColumns:
        found = self.find_coordinates(list(table.columns))
        if found is None:
            raise refusal(
                f"Found no coordinates among {listing(table.columns)}.",
                python="Name them with x= and y=.",
                command_line="Name them with --x and --y.",
            )
        return found


def _checked_crs(x: Array, y: Array, crs: str | None) -> str:
    if crs is not None and not parse_crs(crs).is_geographic:
        return crs
    if _mostly_degrees(x, y):
        return crs or WGS84
    if _mostly_degrees(y, x):
        raise refusal(
            "Most latitudes lie beyond 90°: longitude and latitude seem to be swapped.",
            python="Exchange them with x=... and y=....",
            command_line="Exchange them with --x and --y.",
        )
    first = np.flatnonzero(np.isfinite(x + y))[0]
    raise refusal(
        f"Coordinates such as ({x[first]:.10g}, {y[first]:.10g}) are not degrees, so they must "
        "be projected.",
        python="Give their CRS, as in crs='EPSG:32633'.",
        command_line=(
            "Give their CRS, as in --crs EPSG:32633; or --crs predictors if it is that of the "
            "layers."
        ),
    )


def _mostly_degrees(x: Array, y: Array) -> bool:
    """A few impossible rows are mistakes for ``clean`` to drop, not another CRS."""
    possible = (np.abs(x) <= 360) & (np.abs(y) <= 90)
    return bool(2 * np.count_nonzero(possible) >= np.count_nonzero(np.isfinite(x + y)))
