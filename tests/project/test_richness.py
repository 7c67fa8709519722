import numpy as np
import pyproj
import pytest
import xarray as xr
from helpers import assert_close
from matplotlib.figure import Figure

import xsdm

CORNERS = {"north": (12, 48.5), "south": (18, 43.5)}


@pytest.fixture(scope="module")
def land(env):
    return env[["temperature", "rainfall"]]


@pytest.fixture(scope="module")
def regional(land):
    """Each lives in the wetter half of its own corner."""
    models = {}
    for name, (x, y) in CORNERS.items():
        is_near = (abs(land.x - x) < 0.8) & (abs(land.y - y) < 0.6)
        is_wet = land["rainfall"] > land["rainfall"].where(is_near).median()
        records = land.sdm.sample_background(40, mask=is_near & is_wet, random_state=0)
        models[name] = land.sdm.fit(records, "glm", cv=2, random_state=0)
    return models


def geodesic_buffer(land, area):
    to_degrees = pyproj.Transformer.from_crs(4978, 4979, always_xy=True)
    x, y = np.meshgrid(land.x, land.y)
    metres = [
        pyproj.Geod(ellps="WGS84").inv(x, y, np.full_like(x, lon), np.full_like(y, lat))[2]
        for lon, lat, _ in zip(*to_degrees.transform(*1000 * area.centres.T), strict=True)
    ]
    return np.min(metres, axis=0) / 1000 / area.radius_km


def test_a_species_counts_only_within_its_study_area(land, regional):
    model = regional["north"]
    suited = land.sdm.predict(model).sdm.binary(model.threshold).values
    reach = geodesic_buffer(land, model.study_area)
    found = land.sdm.richness({"north": model}).values
    assert np.nansum(suited[reach > 1.05]) > 0
    assert np.nansum(suited[reach < 0.95]) > 0
    assert_close(found[reach < 0.95], suited[reach < 0.95])
    assert_close(found[reach > 1.05], 0 * suited[reach > 1.05])
    assert_close(land.sdm.richness({"north": model}, everywhere=True), suited)


def test_chunks_crops_scenarios_and_files_change_nothing(land, regional, tmp_path):
    whole = land.sdm.richness(regional)
    regional["south"].save(tmp_path / "south.xsdm")
    loaded = regional | {"south": xsdm.load(tmp_path / "south.xsdm")}
    twice = xr.concat([land, land], "scenario")
    assert_close(twice.chunk(y=37, x=50).sdm.richness(loaded)[1], whole)
    corner = {"y": slice(-20, None), "x": slice(30)}
    assert_close(land.isel(corner).sdm.richness(regional), whole.isel(corner))


def test_ranges_for_weights_end_at_the_study_areas(land, regional):
    weighted = land.sdm.weighted_richness(regional)
    assert float(weighted.sum()) == pytest.approx(2, 1e-5)
    assert ((weighted > 0) == (land.sdm.richness(regional) > 0)).all()


def test_another_region_is_refused_and_not_mapped_as_empty(land, regional):
    abroad = land.assign_coords(x=land.x + 100)
    with pytest.raises(ValueError, match="another region.*everywhere=True"):
        abroad.sdm.richness(regional)
    expected = land.sdm.richness(regional, everywhere=True).values
    assert_close(abroad.sdm.richness(regional, everywhere=True).values, expected)


def test_the_one_richest_cell_tops_the_colour_scale(land):
    richness = xr.ones_like(land["rainfall"]).rename("richness")
    richness[50, 50] = 9
    ax = richness.sdm.plot(ax=Figure().add_subplot())
    assert ax.images[0].get_clim() == (0, 9)
