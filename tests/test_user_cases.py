"""Faults that users of other packages have met, each with the right result."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_close, coordinates, peak_bytes, points, quick, raster

import xsdm
from xsdm.evaluation import SpatialBlocks, boyce_curve


def test_memory_does_not_grow_with_the_grid(env, presences, background, tmp_path):
    model = env.sdm.fit(presences, ["glm", "maxent"] * 5, background=background, cv=None)

    def write(side):
        xsdm.write(
            xsdm.datasets.virtual_landscape((side, side), chunks=500).sdm.predict(model),
            tmp_path / f"{side}.zarr",
        )

    peak_bytes(lambda: write(1000))  # Fills the pool of tiles of the thread that is measured.
    assert peak_bytes(lambda: write(4000)) < 1.2 * peak_bytes(lambda: write(2000))


def test_maxent_with_hinges_needs_memory_of_the_order_of_the_chunk():
    env = xsdm.datasets.virtual_landscape((1000, 1000), extra=14).compute()
    model = env.sdm.fit(
        xsdm.datasets.virtual_species(env).presences(200, random_state=0), "maxent", cv=None
    )
    assert "h" in model.estimators[0].features_
    env.isel(x=slice(9)).sdm.predict(model)
    assert peak_bytes(lambda: env.sdm.predict(model)) < env.nbytes / 4


def test_any_chunks_and_threads_give_identical_maps(env, each_model):
    whole = env.sdm.predict(each_model)
    for chunks, threads in (7, 8), (50, 1), (-1, 8):
        assert_close(
            env.chunk(chunks)
            .sdm.predict(each_model)
            .compute(scheduler="threads", num_workers=threads),
            whole,
            0,
        )


@pytest.mark.parametrize(
    "declared", ["in the file", "_FillValue", "nodata", "missing_value", "by argument"]
)
def test_nodata_is_never_sampled_drawn_or_predicted(tmp_path, declared):
    values = np.random.default_rng(0).integers(99, size=(20, 20), dtype="i2")
    values[:, :10] = -9999
    env = raster({"a": values})
    if declared.endswith(("file", "argument")):
        env["a"].rio.write_nodata(-9999 if declared == "in the file" else None).rio.to_raster(
            tmp_path / "a.tif"
        )
        env = xsdm.open_predictors(tmp_path, nodata=-9999 if declared == "by argument" else None)
    else:
        env["a"].attrs[declared] = -9999
    assert env.sdm.sample(points([10.5, 11.5], [49, 49]))["a"].isna().tolist() == [True, False]
    background = env.sdm.sample_background(150, random_state=0)
    assert background.geometry.x.min() > 11
    np.testing.assert_array_equal(
        env.sdm.predict(env.sdm.fit(background[:30], "bioclim", cv=None)).isnull(), values == -9999
    )


def test_missing_cells_of_two_layers_add_up(env, each_model):
    land = env.isel(x=slice(60, None)).copy(deep=True)
    land["rainfall"][0, :10], land["soil"][5, :10] = np.inf, np.nan
    assert (
        land.sdm.predict(each_model).isnull().sum()
        == land.sdm.novelty(each_model)["mess"].isnull().sum()
        == 20
    )


def test_a_byte_layer_first_does_not_narrow_the_next():
    env = raster({"cover": np.ones((2, 2), "u1"), "rain": np.full((2, 2), 535, "i2")})
    assert env.sdm.sample(points(10.1, 49.9))["rain"][0] == 535


def test_an_unseen_class_counts_as_the_commonest_and_is_novel(env, each_model):
    commonest = each_model.training.table["soil"].mode()[0]
    unseen, usual = (env.assign(soil=env["soil"] * 0 + code) for code in (9, commonest))
    assert_close(unseen.sdm.predict(each_model), usual.sdm.predict(each_model), 0)
    novelty = unseen.sdm.novelty(each_model)
    assert (novelty["mess"].max(), each_model.predictors[int(novelty["limiting"].median())]) == (
        -100,
        "soil",
    )


@pytest.mark.parametrize("codes", [[1, 2, 3], [210, 40, 10], ["oak", "pine", "yew"]])
def test_the_middle_class_can_be_the_unsuitable_one(algorithm, codes):
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=(30, 30))
    env = raster({"noise": rng.normal(size=(30, 30)), "cover": np.array(codes)[kind]})
    env["cover"].attrs["categorical"] = 1
    sites = env.sdm.sample_background(120, mask=env["noise"].copy(data=kind != 1), random_state=0)
    suitability = (
        env.chunk(20).sdm.predict(env.sdm.fit(sites, algorithm, cv=None, random_state=0)).values
    )
    first, middle, last = (suitability[kind == k].mean() for k in range(3))
    assert middle < min(first, last) - 0.25


def test_an_ensembles_binary_map_is_cut_at_its_own_threshold(env, presences, background):
    model = env.sdm.fit(
        presences,
        ["bioclim", xsdm.models.Maxent(output="raw"), "domain"],
        background=background,
        random_state=0,
    )
    suitability = env.sdm.predict(model)
    assert_close(
        suitability.sdm.binary(model.threshold),
        (suitability >= model.threshold).where(suitability.notnull()),
    )
    assert_close(env.sdm.richness({"one": model}), suitability.sdm.binary(model.threshold))
    assert model.threshold == xsdm.evaluation.find_threshold(
        model.held_out["observed"], model.held_out["predicted"]
    )
    assert model.scores["sensitivity"] > 0.6


def test_thresholds_from_0_to_1_only():
    layer = raster({"a": [[0, 0.5], [1, 0.2]]})["a"]
    assert [layer.sdm.binary(cut).sum() for cut in (0, 0.5, 1)] == [4, 2, 1]
    assert [xsdm.evaluate([0, 1, 1], [0, 0.5, 1], threshold=cut)["tp"] for cut in (0, 0.5, 1)] == [
        2,
        2,
        1,
    ]
    for action in (
        layer.sdm.binary,
        layer.sdm.area,
        lambda threshold: xsdm.evaluate([0, 1], [0, 1], threshold=threshold),
        lambda threshold: xsdm.range_change(layer, layer, threshold=threshold),
    ):
        with pytest.raises(ValueError, match=r"from 0 to 1, got .*1\.5"):
            action(threshold=1.5)


def test_other_units_are_refused_and_an_empty_range_has_statistics(env, presences, background):
    model = env.sdm.fit(presences, "bioclim", background=background)
    future = env.assign(temperature=env["temperature"] * 10 + 20)
    with pytest.raises(ValueError, match="'temperature' is in other units.*10 times"):
        future.chunk(60).sdm.predict(model).compute()
    later = future.sdm.predict(model, check_units=False)
    with pytest.raises(ValueError, match="'temperature' is in units of 'K'"):
        env.assign(temperature=env["temperature"].assign_attrs(units="K")).chunk().sdm.predict(
            model
        )
    (areas,) = xsdm.range_change(env.sdm.predict(model), later, threshold=0.3).areas.itertuples()
    assert (areas.future, areas.change_percent) == (0, -100)
    assert later.sdm.area(threshold=0.3) == 0


@pytest.mark.filterwarnings("error::xsdm.SDMWarning")
def test_real_warming_is_not_taken_for_other_units(env, model):
    assert env.assign(temperature=env["temperature"] + 7).chunk(20).sdm.predict(model).count() > 0


def test_boyce_counts_presences_at_the_highest_score():
    background, presences = np.linspace(0, 1, 1001), np.r_[np.linspace(0, 1, 11), np.ones(89)]
    assert boyce_curve(presences, background).iloc[-1] == pytest.approx(9, rel=0.02)
    assert boyce_curve(presences, background, convention="r").max() < 1


def test_constant_predictions():
    scores = xsdm.evaluate([0, 1, 0, 1], [0.3] * 4)
    assert_close(scores[["auc", "cbi", "tss", "mae"]], [0.5, np.nan, 0, 0.5])


def test_folds_for_crowded_points_and_points_on_edges():
    rng = np.random.default_rng(0)
    xy = np.r_[np.full((10_000, 2), 35.0), rng.integers(11, size=(15_000, 2)) * 10.0]
    y, order = rng.random(25_000) < 0.1, rng.permutation(25_000)
    labels = SpatialBlocks(block_km=10).labels(None, y, xy)
    np.testing.assert_array_equal(
        SpatialBlocks(block_km=10).labels(None, y[order], xy[order]), labels[order]
    )
    assert (len(labels), set(labels), len(set(labels[:10_000]))) == (25_000, set(range(5)), 1)


def test_presences_within_one_block(env, background, monkeypatch):
    clump = env.sdm.sample_background(
        20, mask=env.sdm.background_mask(points(16, 46), buffer_km=30), random_state=0
    )
    assert (
        env.sdm.fit(clump, "maxent", background=background)
        .fold_scores[["tp", "fn"]]
        .sum(axis=1)
        .min()
        >= 2
    )
    monkeypatch.setattr(xsdm.models.Maxent, "_learn", lambda *args: pytest.fail("A fit began."))
    with pytest.raises(ValueError, match=r"hold \[20, 0, 0, 0, 0\] presences"):
        env.sdm.fit(clump, "maxent", background=background, cv=SpatialBlocks(block_km=400))


def test_noise_and_a_lone_record_do_not_stop_a_batch(algorithm):
    rng = np.random.default_rng(0)
    records = pd.DataFrame(rng.normal(size=(61, 2)), columns=["a", "b"]).assign(
        species=["noise"] * 20 + ["real"] * 40 + ["lone"]
    )
    records.loc[records["species"] == "real", "a"] += 3
    background = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    with pytest.warns(xsdm.SDMWarning, match="lone|notes"):
        fitted = xsdm.fit_species(
            records, algorithm, by="species", background=background, cv=None, random_state=0
        )
    assert "real" in fitted
    assert fitted.failures["lone"].startswith("A model needs two presences")
    assert "but has 1 presence and " in fitted.failures["lone"]
    assert "noise" in fitted or "learned nothing" in fitted.failures["noise"]


def test_twelve_and_twelve_with_ten_folds(train):
    ones, zeros = (train[train["y"] == k][["x1", "x2"]][:12] for k in (1, 0))
    with pytest.warns(xsdm.SDMWarning, match="smaller leaves"):
        model = xsdm.fit(
            ones, xsdm.models.BRT(bag_fraction=0.5), absences=zeros, cv=10, random_state=0
        )
    assert len(model.fold_scores) == 10
    assert model.predict(ones).mean() > model.predict(zeros).mean()


def test_predictors_match_by_name(env, each_model):
    with pytest.raises(ValueError, match="Missing predictor 'rainfall'"):
        env.drop_vars("rainfall").sdm.predict(each_model)
    shuffled = env[list(env)[::-1]].assign(extra=env["soil"] * np.nan)
    xr.testing.assert_identical(shuffled.sdm.predict(each_model), env.sdm.predict(each_model))


def test_points_in_any_form(env, presences, background):
    table = pd.DataFrame(coordinates(presences), columns=["Longitude", "Latitude"])
    forms = (
        presences,
        table,
        presences.join(table),
        presences.to_crs(3035),
        presences.geometry,
        table.set_axis(["x", "y"], axis=1),
    )
    assert (
        len(
            {
                env.sdm.fit(form, "glm", background=background, cv=None).scorer.digest
                for form in forms
            }
        )
        == 1
    )


def test_swapped_coordinates_are_named(env, presences):
    for action in env.sdm.sample, env.sdm.fit, env.sdm.clean, env.sdm.thin:
        with pytest.raises(ValueError, match="seem to be swapped"):
            action(points(presences.geometry.y, presences.geometry.x))


def test_background_from_a_half_wet_mask_and_from_too_few_cells(env):
    coast = (env.x < 15) & (env.y > 0) & xr.ones_like(env["soil"], bool)
    drawn = env.sdm.sample(env.sdm.sample_background(2000, mask=coast, random_state=0))
    assert len(drawn.dropna().drop_duplicates("geometry")) == 2000
    with pytest.warns(xsdm.SDMWarning, match="took each once"):
        everything = env.sdm.sample_background(20_000)
    assert len(everything.drop_duplicates("geometry")) == len(everything) == env["soil"].count()


def test_one_seed_gives_one_result_on_any_chunks_and_schedulers(env, presences):
    results = []
    for chunks, scheduler in (13, "threads"), (64, "synchronous"):
        with dask.config.set(scheduler=scheduler):
            lazy = env.chunk(chunks)
            drawn = coordinates(lazy.sdm.sample_background(99, replicates=2, random_state=5))
            results.append(
                (
                    drawn,
                    lazy.sdm.predict(
                        lazy.sdm.fit(presences, [quick("rf"), "brt"], cv=None, random_state=5)
                    ).values,
                )
            )
    for first, second in zip(*results, strict=True):
        assert_close(first, second, 0)
    assert len(np.unique(drawn, axis=0)) > 190


def test_misspellings(env, presences):
    with pytest.raises(TypeError, match="backgound"):
        env.sdm.fit(presences, backgound=presences)
    with pytest.raises(ValueError, match="Did you mean 'maxent'"):
        env.sdm.fit(presences, "MaxNet")
