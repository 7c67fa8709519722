"""The area of habitat and its centre, along time."""

import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from helpers import assert_close, raster

GEOD = pyproj.Geod(ellps="WGS84")
PLACES = [(178.0, 60.0), (-179.0, -10.0), (30.0, 86.0)]


def discs(grid, places):
    """At each step, 1 within 900 km of a place."""
    to_degrees = pyproj.Transformer.from_crs(grid.rio.crs, 4326, always_xy=True)
    lon, lat = to_degrees.transform(*np.meshgrid(grid["x"], grid["y"]))
    planes = [GEOD.inv(*np.broadcast_arrays(x, y, lon, lat))[2] < 900e3 for x, y in places]
    time = pd.date_range("2000", periods=len(places))
    return xr.DataArray(np.float32(planes), {"time": time, **grid.coords}, ("time", "y", "x"))


@pytest.mark.parametrize(
    ("grid", "places"),
    [
        (raster({"v": np.ones((360, 720))}, west=-180, north=90, step=0.5), PLACES),
        (raster({"v": np.ones((250, 250))}, west=-5e6, north=5e6, step=4e4, crs=3413), PLACES[::2]),
    ],
)
def test_the_centre_of_a_disc_across_the_antimeridian_and_the_pole(grid, places):
    maps = discs(grid, places)
    found = maps.sdm.centre(threshold=0.5)
    metres = GEOD.inv(*np.transpose(places), found["longitude"].values, found["latitude"].values)[2]
    assert metres.max() < 8000
    assert_close(found["area_km2"] / (np.pi * 900**2), np.ones(len(places)), 0.01)
    assert_close(found["area_km2"], maps.sdm.area(threshold=0.5))
    xr.testing.assert_allclose(maps.chunk(time=2, y=100, x=130).sdm.centre(), found)


def test_values_weigh_and_no_habitat_has_no_centre():
    layer = raster({"v": [[1.0, np.nan, 3.0], [1.0, 0.0, 3.0]]}, west=0, north=0.1)["v"]
    assert float(layer.sdm.centre()["longitude"]) == pytest.approx(0.2)
    nothing = (layer * 0).sdm.centre(threshold=0.5)
    assert nothing["area_km2"] == 0
    assert nothing["latitude"].isnull()
    with pytest.raises(ValueError, match="negative"):
        (-layer).sdm.centre()
