import numpy as np
import pytest
import xarray as xr
from helpers import assert_close, peak_bytes, raster, reference

import xsdm
from xsdm.project.overlap import niche_overlap


@pytest.fixture
def maps():
    """Three species in two scenarios, from 80° north to 20°, each with its own gaps."""
    rng = np.random.default_rng(0)
    values = rng.random((2, 3, 30, 17)) * np.linspace(0, 1, 30)[:, None] ** [[[0]], [[1]], [[3]]]
    values[rng.random(values.shape) < 0.05] = np.nan
    grid = raster({"a": values[0, 0]}, north=80, step=2)
    coords = {"scenario": ["now", "later"], "species": list("abc"), **grid.coords}
    return xr.DataArray(values, coords, ("scenario", "species", "y", "x"))


def by_numpy(a, b):
    squeeze = 1 - 0.00669438 * np.sin(np.radians(a["y"])) ** 2
    area = (np.cos(np.radians(a["y"])) / squeeze**2).where(a.notnull() & b.notnull())
    p, q = (each * area / (each * area).sum() for each in (a, b))
    return 1 - abs(p - q).sum() / 2, 1 - ((p**0.5 - q**0.5) ** 2).sum() / 2


def test_equals_dismo_on_cells_of_equal_area():
    cells = reference("overlap_maps.csv")
    layers = {name: cells.pivot(index="row", columns="col", values=name) for name in "ab"}
    both = raster(layers, west=0, north=0, step=1e-5)
    found = niche_overlap(both["a"], both["b"])
    expected = reference("overlap.json")["maps"]
    assert_close([found["D"], found["I"]], [expected["D"], expected["I"]])


@pytest.mark.parametrize("chunks", [None, {"y": 7, "x": 5, "species": 2}])
def test_all_pairs_are_weighted_by_area_in_each_scenario(maps, chunks):
    found = niche_overlap(maps.chunk(chunks) if chunks else maps)
    assert found["D"].dims == ("scenario", "species", "other_species")
    for scenario, own, other in ("now", "a", "c"), ("later", "c", "b"), ("now", "b", "b"):
        pair = found.sel(scenario=scenario, species=own, other_species=other)
        expected = by_numpy(maps.loc[scenario, own], maps.loc[scenario, other])
        assert_close([pair["D"], pair["I"]], expected, 1e-6)
    xr.testing.assert_allclose(found, niche_overlap(maps), rtol=1e-13)


def test_the_present_meets_each_scenario_in_any_axis_order(maps):
    present = maps.sel(scenario="now", species="a")
    future = maps.sel(species="c").isel(y=slice(None, None, -1)).transpose("x", ...).chunk(x=4)
    found = niche_overlap(present, future)
    assert_close(found["D"].sel(scenario="later"), by_numpy(present, maps[1, 2])[0], 1e-6)


def test_masks_that_share_nothing_overlap_nowhere(env):
    cold = env["temperature"] < 10
    assert niche_overlap(cold, ~cold)[["D", "I"]].to_dataarray().values.tolist() == [0, 0]


def test_what_one_map_lacks_is_counted():
    both = raster({"a": np.ones((2, 4)), "b": [[1, 1, np.nan, np.nan]] * 2})
    with pytest.warns(xsdm.SDMWarning, match="50% of a map"):
        found = niche_overlap(both["a"], both["b"])
    assert_close([found["D"], found["unshared"]], [1, 0.5])


def test_bad_maps_are_refused(maps):
    one = maps[0, 0]
    for a, b, message in [
        (one, one[1:], "different grid"),
        (one, one - 0.5, "second map has negative"),
        (one * 0, one, "first map is empty"),
        (one, one * np.nan, "second map is empty"),
        (one.where(one.x < 20), one.where(one.x > 20), "where the second map has a value"),
        (maps.where(maps.species != "b", 0), None, "'scenario': the map of 'b' is empty"),
        (one, None, "no pairs along 'species'"),
        (maps, maps[::-1], "different labels along 'scenario'"),
    ]:
        with pytest.raises(ValueError, match=message):
            niche_overlap(a, b)


def test_memory_is_that_of_a_chunk():
    env = xsdm.datasets.virtual_landscape((1200, 1200), chunks=200)
    niche_overlap(env["rainfall"][:9], env["rainfall"][:9])
    assert peak_bytes(lambda: niche_overlap(env["rainfall"], env["rainfall"] ** 2)) < 4 * 1200**2
