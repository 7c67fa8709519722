import numpy as np
import pytest
import xarray as xr
from helpers import peak_bytes

import xsdm
from xsdm.grid.geodesy import cell_areas
from xsdm.project.endemism import weighted_richness


@pytest.fixture(scope="module")
def layers(env):
    return env[["temperature", "rainfall"]]


@pytest.fixture(scope="module")
def models(layers):
    """More than one task holds."""
    records, _ = xsdm.datasets.virtual_community(layers, 3)
    fitted = layers.sdm.fit_species(records, "glm", by="species", cv=None, random_state=0)
    cuts = 0.3, 0.4, 0.5
    return {f"{name} at {cut}": fitted[name].with_threshold(cut) for name in fitted for cut in cuts}


def from_maps(layers, models, binary):
    maps = layers.sdm.predict(models)
    if binary:
        cuts = xr.DataArray(np.float32([each.threshold for each in models.values()]), dims="model")
        maps = (maps >= cuts).where(maps.notnull())
    whole = slice(None)
    km2 = maps * xr.DataArray(cell_areas(xsdm.Grid.of(layers), whole, whole)[:, 0], dims="y")
    return (km2 / km2.sum(("y", "x"))).sum("model", min_count=1)


@pytest.mark.parametrize("binary", [None, False])
def test_each_scenario_has_its_own_ranges_on_any_chunks(layers, models, binary):
    warming = xr.DataArray([0, 1], {"scenario": ["now", "warm"]}).astype("f4")
    both = layers.assign(temperature=layers["temperature"] + warming)
    lazy = weighted_richness(both.chunk(y=40, x=60), models, binary=binary)
    expected = from_maps(both, models, binary is None)
    assert lazy.dims == ("scenario", "y", "x")
    assert lazy.chunks is not None
    found = lazy.values
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-12)
    np.testing.assert_array_equal(found, weighted_richness(both, models, binary=binary))


def test_a_species_without_a_range_is_named_and_adds_nothing(layers, models):
    model = next(iter(models.values()))
    with pytest.warns(xsdm.SDMWarning, match="No range.*'gone'"):
        found = weighted_richness(layers, {"here": model, "gone": model.with_threshold(1.0)})
    assert found.chunks is None
    assert float(found.sum()) == pytest.approx(1, 1e-5)


def test_no_chunk_waits_for_the_second_pass(models):
    large = xsdm.datasets.virtual_landscape((1200, 1200), chunks=300)
    few = dict(list(models.items())[:4])

    def total():
        return weighted_richness(large, few, check_units=False).sum().compute()

    assert peak_bytes(total) < 8 * 1200**2
