import numpy as np
import pyproj
from helpers import raster

from xsdm.grid.geodesy import cartesian, cell_areas
from xsdm.grid.grid import Grid


def test_earth_centred_coordinates_are_those_of_proj():
    lon, lat = np.meshgrid(np.linspace(-180, 360, 37), np.linspace(-90, 90, 19))
    geocentric = pyproj.Transformer.from_crs(4979, 4978, always_xy=True)
    metres = np.stack(geocentric.transform(lon, lat, np.zeros_like(lon)), axis=-1)
    np.testing.assert_allclose(cartesian(lon, lat), metres / 1000, rtol=0, atol=1e-9)


def test_large_cells_of_an_equal_area_world_map_have_equal_areas():
    world = raster({"v": np.ones((30, 60))}, west=-18e6, north=9e6, step=6e5, crs="ESRI:54008")
    areas = cell_areas(Grid.of(world), slice(None), slice(None))
    np.testing.assert_allclose(areas, 600**2, rtol=1e-3)
