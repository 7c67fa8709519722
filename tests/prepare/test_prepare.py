import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
import xarray as xr
from helpers import assert_close, coordinates, nothing_computed, points, raster, reference
from scipy import ndimage

import xsdm

GEOD = pyproj.Geod(ellps="WGS84")


def km_to(lon, lat, site):
    return (
        GEOD.inv(lon, lat, np.full(np.shape(lon), site[0]), np.full(np.shape(lon), site[1]))[2]
        / 1000
    )


def cell_degrees(dataset):
    return pyproj.Transformer.from_crs(dataset.rio.crs, 4326, always_xy=True).transform(
        *np.meshgrid(dataset.x, dataset.y)
    )


@pytest.mark.parametrize(
    ("options", "sites"),
    [
        ({"west": 170, "north": 72, "step": 0.2}, [(179.5, 65), (-173, 60)]),
        ({"west": -1e6, "north": 1e6, "step": 2e4, "crs": 3413}, [(0, 89.5), (100, 84)]),
    ],
)
def test_buffers_are_geodesic(options, sites):
    dataset = raster({"a": np.ones((100, 100))}, **options).chunk(33)
    with nothing_computed():
        mask = dataset.sdm.background_mask(points(*zip(*sites, strict=True)), buffer_km=300)
    distance = np.min([km_to(*cell_degrees(dataset), site) for site in sites], axis=0)
    clear = np.abs(distance - 300) > 0.01
    assert mask.dtype == bool
    np.testing.assert_array_equal(mask.values[clear], (distance <= 300)[clear])


def test_polygons_in_another_crs_and_all_conditions_together(env):
    ring = (
        shapely.Point(500_000, 5_100_000)
        .buffer(3e5)
        .difference(shapely.Point(480_000, 5_100_000).buffer(5e4))
    )
    region = gpd.GeoSeries([ring], crs=32633)
    x, y = pyproj.Transformer.from_crs(4326, 32633, always_xy=True).transform(*cell_degrees(env))
    expected = shapely.contains_xy(ring, x, y) & (env["elevation"] > 400).values
    np.testing.assert_array_equal(
        env.chunk(40).sdm.background_mask(region=region, where=env["elevation"] > 400), expected
    )
    assert (
        len(env.sdm.range_points(region))
        == (shapely.contains_xy(ring, x, y) & env["soil"].notnull().values).sum()
    )


def test_polygons_on_a_grid_from_0_to_360():
    world = raster({"a": np.ones((18, 36))}, west=0, north=90, step=10)
    for box, columns in (
        (shapely.box(-20, 0, 10, 10), [0, 34, 35]),
        (shapely.box(170, 0, 200, 10), [17, 18, 19]),
    ):
        assert (
            np.flatnonzero(
                world.sdm.background_mask(region=gpd.GeoSeries([box], crs=4326))[8]
            ).tolist()
            == columns
        )


@pytest.mark.parametrize("chunks", [5, 17, -1])
def test_small_patches_go_whatever_the_chunks(chunks):
    cells = np.random.default_rng(0).random((50, 60)) < 0.36
    dataset = raster({"a": cells * 1.0}, west=4e6, north=3e6, step=1000, crs=3035)
    labels = ndimage.label(cells, np.ones((3, 3)))[0]
    with nothing_computed():
        mask = dataset.chunk(chunks).sdm.background_mask(where=dataset["a"] > 0, min_patch_km2=24.5)
    np.testing.assert_array_equal(mask, cells & (np.bincount(labels.ravel()) >= 25)[labels])


def test_a_patch_continues_across_the_antimeridian():
    cells = np.zeros((4, 360))
    cells[1, 0] = cells[2, -1] = cells[1, 100] = 1
    world = raster({"a": cells}, west=-180, north=2, step=1)
    assert world.sdm.background_mask(where=world["a"], min_patch_km2=20_000).sum() == 2


def test_background_follows_area_bias_and_exclusions():
    world = raster({"a": np.ones((360, 720))}, west=-180, north=90, step=0.5)
    drawn = world.sdm.sample_background(5000, random_state=0)
    assert (drawn.geometry.y.abs() < 30).mean() == pytest.approx(0.5, abs=0.025)
    bias = world["a"] * xr.where(world.x > 0, 3, 1)
    again = world.sdm.sample_background(5000, bias=bias, exclude=drawn, random_state=0)
    assert (again.geometry.x > 0).mean() == pytest.approx(0.75, abs=0.025)
    assert not set(map(tuple, coordinates(drawn))) & set(map(tuple, coordinates(again)))


def test_target_group_by_record_and_by_cell():
    dataset = raster({"a": np.ones((3, 3))})
    records, own = points([10.01, 10.02, 10.15, 10.25], [49.95] * 4), points(10.26, 49.96)
    assert_close(
        coordinates(dataset.sdm.target_group_background(records, exclude=own)),
        [[10.05, 49.95], [10.15, 49.95]],
    )
    assert len(dataset.sdm.target_group_background(records, per="record")) == 4


def test_sampling_effort_is_a_gaussian_density(env):
    sites = [(15, 46), (17, 48)]
    effort = env.chunk(50).sdm.sampling_effort(points(*zip(*sites, strict=True)), bandwidth_km=60)
    expected = sum(np.exp(-0.5 * (km_to(*cell_degrees(env), site) / 60) ** 2) for site in sites)
    assert_close(effort, expected + 0 * env["soil"], 1e-4)


def test_thinning_by_cell_and_in_environment(env):
    records = points([15.01, 15.02, 16.5, 99], [46.01, 46.02, 47.5, 0], kind=list("abaa"))
    with pytest.warns(xsdm.SDMWarning, match="1 points"):
        thinned = env.sdm.thin(records, snap=True)
    assert (thinned.index.tolist(), thinned.attrs["thinned"]) == ([0, 2], 2)
    assert np.isclose(thinned.geometry.x.to_numpy()[:, None], env.x.values).any(axis=1).all()
    assert len(env.sdm.thin(records, by="kind")) == 3
    many = env.sdm.sample(env.sdm.sample_background(500, random_state=0))
    spread = env.sdm.thin(many, environment=["temperature", "soil"], bins=4)
    assert (
        len(spread) == many.groupby([pd.cut(many["temperature"], 4), "soil"], observed=True).ngroups
    )


@pytest.mark.parametrize("seed", [None, 1])
def test_thinning_by_distance_leaves_no_pair_closer_and_no_room(seed):
    rng = np.random.default_rng(0)
    lon, lat = (rng.uniform(178, 182, 600) + 180) % 360 - 180, rng.uniform(60, 62, 600)
    dataset = raster({"a": np.ones((20, 40))}, west=178, north=62)
    kept = dataset.sdm.thin(points(lon, lat), distance_km=20, random_state=seed).index
    distances = np.array([km_to(lon, lat, (lon[k], lat[k])) for k in kept])
    assert np.sort(distances[:, kept])[:, 1].min() >= 20
    assert distances.min(axis=0).max() < 20


def test_clean_gives_every_dropped_row_its_reason():
    values = np.tile(np.arange(10.0), (10, 1))
    values[0, 0], values[9, 9] = np.nan, 500
    rows = [
        *[(10.15 + k / 10, 49.55, None, 10, 2000, "present") for k in range(8)],
        (10.15, 49.55, "duplicate", 10, 2000, "present"),
        (10.25, 49.25, "marked absent", 10, 2000, "ABSENT"),
        (np.nan, 49.5, "missing coordinates", 10, 2000, "present"),
        (10.5, 95, "impossible coordinates", 10, 2000, "present"),
        (0, 0, "zero coordinates", 10, 2000, "present"),
        (10.35, 49.25, "coordinate uncertainty", 5000, 2000, "present"),
        (10.45, 49.25, "outside the years", np.nan, 1900, "present"),
        (10.55, 49.25, "unknown year", 10, np.nan, "present"),
        (30, 30, "off the grid", 10, 2000, "present"),
        (10.06, 49.94, "missing predictors", 10, 2000, "present"),
        (10.95, 49.05, "environmental outlier in a", 10, 2000, "present"),
    ]
    table = pd.DataFrame(
        rows,
        columns=[
            "lon",
            "lat",
            "expected",
            "coordinateUncertaintyInMeters",
            "year",
            "occurrenceStatus",
        ],
    )
    options = {"max_uncertainty_m": 1000, "years": (1950, None), "outliers": 3}
    kept, dropped = raster({"a": values}).sdm.clean(table, **options)
    assert len(kept) == 8
    assert dropped["reason"].tolist() == table["expected"].dropna().tolist()
    kept, dropped = raster({"a": values}).chunk(3).sdm.clean(table, snap_km=8, **options)
    assert_close(coordinates(kept[kept["snapped"]]), [[10.15, 49.95]])
    assert "off the grid" in set(dropped["reason"])


def test_two_species_at_one_place_are_not_duplicates(env):
    records = points(
        [15] * 5,
        [46] * 5,
        species=["Bufo bufo", "Rana dalmatina", "bufo bufo L.", "Bufo bufo", "Bufo spinosus"],
    )
    assert env.sdm.clean(records)[0].index.tolist() == [0, 1, 4]
    assert len(env.sdm.clean(records, by="species")[0]) == 4


def test_atlas_squares_and_source_summary():
    dataset = raster({"a": np.ones((40, 40))}, west=4e6, north=3e6, step=1000, crs=3035)
    centres = points([4_005_000, 4_025_000, 4_005_000], [2_995_000, 2_995_000, 2_975_000], 3035)
    cells = dataset.sdm.atlas_points(centres, size_km=10)
    squares = centres.set_geometry(centres.buffer(5000, cap_style="square"))
    assert_close(
        coordinates(dataset.sdm.atlas_points(squares, how="centroids")), coordinates(centres)
    )
    summary = dataset.sdm.describe_sources({"cells": cells, "twice": pd.concat([centres, centres])})
    assert summary[["points", "cells"]].to_numpy().tolist() == [[300, 300], [6, 3]]
    assert summary.loc["twice", "hull_km2"] == pytest.approx(200, rel=0.005)


def test_georeferencing_recovers_a_warp_and_reports_the_error():
    def warp(pixels):
        u, v = np.transpose(pixels)
        return 5e5 + 90 * u + 8 * v + 0.01 * u * v, 5e6 - 95 * v + 0.02 * u**2

    rng = np.random.default_rng(0)
    ties, marks = rng.uniform(0, 1000, (12, 2)), rng.uniform(0, 1000, (5, 2))
    options = {"tie_pixels": ties, "tie_places": points(*warp(ties), 32633)}
    placed, rms = xsdm.georeference(marks, order=2, **options)
    assert_close(coordinates(placed), np.transpose(warp(marks)))
    assert rms < 1e-6
    affine, rms = xsdm.georeference(ties, **options)
    assert rms == pytest.approx(
        np.sqrt((affine.distance(options["tie_places"]) ** 2).mean()) / 1000, rel=1e-3
    )
    with pytest.raises(ValueError, match="needs 6 tie points"):
        xsdm.georeference(marks, tie_pixels=ties[:5], tie_places=options["tie_places"][:5], order=2)


def test_bioclim_equals_dismo_biovars():
    table = reference("biovars.csv")
    monthly = raster(
        {
            name: column.to_numpy().reshape(4, 5)
            for name, column in table.items()
            if not name.startswith("bio")
        }
    )
    by_dimension = xr.Dataset(
        {
            n: monthly[[f"{n}_{m:02}" for m in range(1, 13)]]
            .to_dataarray("month")
            .drop_vars("month")
            for n in ("tmin", "tmax", "prec")
        }
    )
    for source in monthly, by_dimension:
        with nothing_computed():
            found = source.chunk(3).sdm.bioclim()
        assert_close(found.to_dataarray().values.reshape(19, -1).T, table.filter(like="bio"), 1e-6)
