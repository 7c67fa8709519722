"""Process workers, and S3."""

import os
from dataclasses import dataclass

import dask
import numpy as np
import pandas as pd
import pytest
import s3fs
import xarray as xr
from helpers import assert_close, coordinates, nothing_computed, quick
from zarr.storage import FsspecStore

import xsdm
from xsdm.common.messages import command_line_text


def every_operation(env, model, presences):
    mask = env.sdm.background_mask(presences, buffer_km=60, min_patch_km2=500)
    pca, suitability = env.sdm.pca(mask=mask), env.sdm.predict(model)
    return {
        "sample": env.sdm.sample(presences)["rainfall"],
        "mask": mask,
        "background": coordinates(env.sdm.sample_background(50, mask=mask, random_state=0)),
        "pca": env.sdm.transform(pca)["pc1"],
        "terrain": env.sdm.terrain("elevation")["slope"],
        "suitability": suitability,
        "novelty": env.sdm.novelty(model).to_dataarray(),
        "areas": suitability.sdm.area(),
        "clusters": xsdm.evaluation.cluster_maps(env.to_dataarray()).distances,
    }


def test_every_raster_operation_on_process_workers(client, env, model, presences):
    with dask.config.set(scheduler="threads"):
        expected = every_operation(env, model, presences)
    for name, found in every_operation(env.chunk(40), model, presences).items():
        assert_close(
            found, expected[name], {"pca": 1e-6, "areas": 1e-9, "clusters": 1e-9}.get(name, 0)
        )


@pytest.mark.parametrize("name", ["m.tif", "m.nc"])
def test_files_are_written_from_process_workers(client, env, model, tmp_path, name):
    xsdm.write(env.chunk(30).sdm.predict(model), tmp_path / name)
    assert_close(xsdm.open_predictors(tmp_path / name).to_dataarray()[0], env.sdm.predict(model), 0)


def test_a_warning_on_a_worker_reaches_the_client(client, env, model):
    elsewhere = env.assign(rainfall=env["rainfall"] * 10).assign_coords(x=env.x + 50)
    with pytest.warns(xsdm.SDMWarning, match="'rainfall' may be in other units"):
        elsewhere.chunk(60).sdm.predict(model).compute()


def test_a_refusal_on_a_worker_keeps_both_wordings(client, env, model):
    with pytest.raises(ValueError, match="'temperature' is in other units") as caught:
        env.assign(temperature=env["temperature"] + 273).chunk(60).sdm.predict(model).compute()
    assert "--no-unit-check" in command_line_text(caught.value)


def test_a_call_can_be_repeated_at_once(client, env, presences):
    lazy = env.chunk(60)
    assert len({lazy.sdm.sample(presences)["rainfall"].sum() for _ in range(40)}) == 1


def test_species_are_fitted_on_the_cluster(client, env):
    records, _ = xsdm.datasets.virtual_community(env, 3, 30)
    options = {"model": quick("rf"), "by": "species", "cv": None, "random_state": 0}
    with dask.config.set(scheduler="threads"):
        local = env.sdm.fit_species(records, **options)
    remote = env.sdm.fit_species(records, **options)
    assert any(
        "fit_on_worker" in str(entry)
        for entry in client.run_on_scheduler(
            lambda dask_scheduler: list(dask_scheduler.task_prefixes)
        )
    )
    xr.testing.assert_equal(env.sdm.predict(local), env.sdm.predict(remote))


def test_refits_are_made_on_the_cluster_and_also_within_one_of_its_tasks(client, env, presences):
    model = env.sdm.fit(presences, quick("rf"), cv=None, random_state=0)

    def digests():
        return [each.digest for each in model.bootstrap(3).refits]

    with dask.config.set(scheduler="threads"):
        expected = digests()
    assert digests() == expected
    names = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert any("refit_on_worker" in name for name in names)
    assert client.gather([client.submit(digests, pure=False) for _ in range(2)]) == [expected] * 2


def test_a_model_reaches_each_worker_once(client, env, tmp_path):
    log = str(tmp_path / "arrivals")

    @dataclass
    class Counted:
        classes_ = (0, 1)
        feature_names_in_ = ("rainfall",)
        is_fitted_: bool = True

        def __sklearn_tags__(self):
            return xsdm.models.GLM().__sklearn_tags__()

        def fit(self):
            raise NotImplementedError

        def predict_proba(self, X):
            return np.full((len(X), 2), 0.5)

        def __setstate__(self, state):
            vars(self).update(state)
            with open(log, "a") as file:
                print(os.getpid(), file=file)

    assert env.chunk(10).sdm.predict(Counted()).max() == 0.5
    arrivals = pd.read_csv(log, header=None)[0].value_counts()
    assert arrivals[list(client.run(os.getpid).values())].tolist() == [1, 1]  # For 121 chunks.


def test_a_worker_killed_mid_run_changes_nothing(client, env, model, tmp_path):
    flag = str(tmp_path / "killed")

    def fragile(block, block_id=None):
        if block_id == (2, 2) and not os.path.exists(flag):
            open(flag, "w").close()
            os.kill(os.getpid(), 9)
        return block

    lazy = env.chunk(20)
    lazy["rainfall"] = lazy["rainfall"].copy(
        data=lazy["rainfall"].data.map_blocks(fragile, meta=np.empty((0, 0), "f4"))
    )
    xsdm.write(lazy.sdm.predict(model), tmp_path / "m.zarr")
    assert os.path.exists(flag)
    assert_close(xr.open_zarr(tmp_path / "m.zarr")["suitability"], env.sdm.predict(model), 0)
    client.wait_for_workers(2)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_s3_to_s3_on_the_cluster(client, s3, env, model, zarr_format):
    source, target = f"s3://maps/env{zarr_format}.zarr", f"s3://maps/map{zarr_format}.zarr"
    options = {"storage_options": s3, "zarr_format": zarr_format}
    xsdm.write(env.chunk(60), source, **options)
    with nothing_computed():
        remote = xsdm.open_predictors(source, storage_options=s3, chunks=60)
    assert remote["soil"].attrs["categorical"] == 1
    xsdm.write(remote["soil"], target, **options)
    xsdm.write(remote.sdm.predict(model), target, overwrite=True, **options)
    found = xr.open_zarr(target, storage_options=s3)
    assert (list(found), found.rio.crs) == (["suitability"], env.rio.crs)
    assert_close(found["suitability"], env.sdm.predict(model), 0)
    files = s3fs.S3FileSystem(**s3, use_listings_cache=False)
    stored = files.cat(files.find(target))
    assert len(stored) > 8
    assert not any(b"dummy" in content or "unfinished" in key for key, content in stored.items())
    with pytest.raises(ValueError, match="is computed from"):
        xsdm.write(remote.sdm.predict(model), source, overwrite=True, **options)


def test_store_objects_geotiffs_and_models_on_s3(s3, env, model):
    xsdm.write(env, FsspecStore.from_url("s3://maps/object.zarr", s3))
    assert_close(
        xsdm.open_predictors(FsspecStore.from_url("s3://maps/object.zarr", s3, True))["soil"],
        env["soil"],
    )
    xsdm.write(env["soil"], "s3://maps/tiffs/soil.tif", storage_options=s3)
    assert_close(
        xsdm.open_predictors("s3://maps/tiffs/*.tif", storage_options=s3)["soil"], env["soil"]
    )
    model.save("s3://maps/m.xsdm", storage_options=s3)
    assert xsdm.load("s3://maps/m.xsdm", storage_options=s3).scorer.digest == model.scorer.digest
