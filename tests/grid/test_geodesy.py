import numpy as np
import pyproj

from xsdm.grid.geodesy import cartesian


def test_earth_centred_coordinates_are_those_of_proj():
    lon, lat = np.meshgrid(np.linspace(-180, 360, 37), np.linspace(-90, 90, 19))
    geocentric = pyproj.Transformer.from_crs(4979, 4978, always_xy=True)
    metres = np.stack(geocentric.transform(lon, lat, np.zeros_like(lon)), axis=-1)
    np.testing.assert_allclose(cartesian(lon, lat), metres / 1000, rtol=0, atol=1e-9)
