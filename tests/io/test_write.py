import itertools
import os
import signal
import subprocess
import sys

import dask
import numpy as np
import pytest
import rasterio
import xarray as xr
import zarr
from helpers import assert_close, raster
from zarr.storage import LocalStore, MemoryStore

import xsdm

VALUES = np.random.default_rng(0).random((6, 8), "f4")
OLD, NEW = (raster({"a": values})["a"].chunk(4) for values in (VALUES, 1 - VALUES))
UNOPENABLE = FileNotFoundError, zarr.errors.GroupNotFoundError


def opened(store, **options):
    return xr.open_zarr(store, consolidated=False, **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [("m.zarr", {}), ("m.zarr", {"zarr_format": 2}), ("m.tif", {}), ("m.nc", {})],
)
def test_round_trip_keeps_values_and_crs(env, model, tmp_path, name, options):
    suitability = env.chunk(40).isel(x=slice(7, None), y=slice(None, None, -1)).sdm.predict(model)
    suitability.encoding = {"dtype": "int16", "chunks": (3, 3)}
    xsdm.write(suitability, tmp_path / name, **options)
    (found,) = xsdm.open_predictors(tmp_path / name).values()
    assert found.rio.crs == env.rio.crs
    assert_close(found.sortby("y"), suitability, 0)
    assert_close(found.sortby("y").y, suitability.y)
    assert os.listdir(tmp_path) == [name]
    with pytest.raises(FileExistsError, match="overwrite=True"):
        xsdm.write(suitability, tmp_path / name)
    if name == "m.zarr":
        plain = xr.open_zarr(tmp_path / name)["suitability"]
        assert plain.rio.crs == env.rio.crs
        assert plain.attrs["xsdm_model_sha256"] == model.scorer.digest


def test_datasets_with_labels_masks_and_extra_dimensions(tmp_path):
    dataset = xr.Dataset(
        {"a": xr.concat([OLD, NEW], "model").assign_coords(model=["old", "né"]), "mask": OLD > 0.5}
    )
    xsdm.write(dataset, tmp_path / "d.zarr")
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "d.zarr"), dataset)
    xsdm.write(dataset, tmp_path / "d.tif")
    with rasterio.open(tmp_path / "d.tif") as file:
        assert file.descriptions == ("a model=old", "mask model=old", "a model=né", "mask model=né")
        assert_close(file.read(), [OLD, OLD > 0.5, NEW, OLD > 0.5])


def test_geotiffs_are_cloud_optimised(tmp_path):
    xsdm.write(
        xsdm.datasets.virtual_landscape((1100, 600), chunks=300)["rainfall"], tmp_path / "m.tif"
    )
    with rasterio.open(tmp_path / "m.tif") as file:
        assert (file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"], file.overviews(1)) == ("COG", [2, 4])
        assert file.tags()["xsdm_version"] == xsdm.__version__


def test_other_files_are_never_deleted(tmp_path):
    (tmp_path / "folder.zarr").mkdir()
    (tmp_path / "folder.zarr" / "thesis.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="not a Zarr store"):
        xsdm.write(OLD, tmp_path / "folder.zarr", overwrite=True)
    xsdm.write(OLD.rename("old"), store := tmp_path / "m.zarr")
    mine = [
        store / "notes.txt",
        store / "old" / "notes.txt",
        tmp_path / "folder.zarr" / "thesis.txt",
    ]
    for path in mine:
        path.write_text("mine")
    xsdm.write(NEW, store, overwrite=True)
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert list(xr.open_zarr(store)) == ["a"]


@pytest.mark.parametrize("name", ["m.zarr", "m.tif", "m.nc"])
def test_a_result_cannot_replace_its_own_source(tmp_path, name):
    xsdm.write(OLD, tmp_path / name)
    (tmp_path / "link").symlink_to(tmp_path)
    with xr.open_dataset(tmp_path / name, chunks={}) as plain:
        for source in xsdm.open_predictors(tmp_path / name), plain:
            with pytest.raises(ValueError, match="is computed from"):
                xsdm.write(
                    source.to_dataarray("kind").drop_encoding() * 2,
                    tmp_path / "link" / name,
                    overwrite=True,
                )
    assert_close(xsdm.open_predictors(tmp_path / name).to_dataarray()[0], OLD)


@pytest.mark.parametrize("name", ["m.zarr", "m.tif", "m.nc"])
def test_a_failed_computation_leaves_the_old_result(tmp_path, name):
    xsdm.write(OLD, tmp_path / name)
    with pytest.raises(ZeroDivisionError):
        xsdm.write(
            NEW.copy(data=NEW.data.map_blocks(lambda _: 1 / 0, meta=VALUES)),
            tmp_path / name,
            overwrite=True,
        )
    assert_close(xsdm.open_predictors(tmp_path / name).to_dataarray()[0], OLD)


class Failing(MemoryStore):
    """Allows so many changes, then none: a crash at each possible moment."""

    allowed = float("inf")

    def _spend(self):
        self.allowed -= 1
        if self.allowed < 0:
            raise ConnectionError

    async def set(self, *args, **kwargs):
        self._spend()
        await super().set(*args, **kwargs)

    async def delete(self, key):
        self._spend()
        await super().delete(key)


def state(contents, path=None):
    try:
        values = xr.open_zarr(MemoryStore(dict(contents)), group=path, consolidated=path is None)[
            "a"
        ].values
    except (*UNOPENABLE, ValueError):
        try:
            values = opened(MemoryStore(dict(contents)), group=path)["a"].values
        except UNOPENABLE:
            return "unopenable"
    return (
        "old" if np.array_equal(values, OLD) else "new" if np.array_equal(values, NEW) else "mixed"
    )


@pytest.mark.filterwarnings("ignore:Object at .xsdm-unfinished", "ignore:Both zarr.json")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("replacing", [False, True])
def test_a_crash_at_any_moment_leaves_a_whole_copy_and_a_second_call_finishes(
    zarr_format, replacing
):
    before, seen = {}, set()
    if replacing:
        xsdm.write(OLD.chunk(3), MemoryStore(before), zarr_format=zarr_format)
    for allowed in itertools.count():
        store = Failing(contents := dict(before))
        store.allowed = allowed
        try:
            with dask.config.set(scheduler="synchronous"):
                xsdm.write(NEW, store, overwrite=replacing, zarr_format=zarr_format)
            break
        except ConnectionError:
            seen.add(now := state(contents))
        if replacing and now == "unopenable":
            assert state(contents, ".xsdm-unfinished/new") == "new"
        xsdm.write(
            NEW,
            MemoryStore(contents),
            overwrite=now != "unopenable" or replacing,
            zarr_format=zarr_format,
        )
        assert state(contents) == "new"
        assert not [key for key in contents if key.startswith(".xsdm")]
    assert seen == {"unopenable", "new", *["old"] * replacing}


@pytest.fixture
def interrupted(env, model, tmp_path, monkeypatch):
    """A write that stopped after four of nine chunks, and a list of the chunks written since."""
    xsdm.write(env.chunk(40), tmp_path / "env.zarr")
    written, original, limit = [], LocalStore.set, [4]

    async def counting(store, key, *args, **kwargs):
        if key.startswith("suitability/c/"):
            if len(written) == limit[0]:
                raise ConnectionError
            written.append(key)
        await original(store, key, *args, **kwargs)

    def write(using=model, change=lambda env: env):
        with dask.config.set(scheduler="synchronous"):
            xsdm.write(
                change(xsdm.open_predictors(tmp_path / "env.zarr", chunks=40)).sdm.predict(using),
                tmp_path / "m.zarr",
            )
        return xr.open_zarr(tmp_path / "m.zarr")["suitability"]

    monkeypatch.setattr(LocalStore, "set", counting)
    with pytest.raises(ConnectionError):
        write()
    with pytest.raises(UNOPENABLE):
        opened(tmp_path / "m.zarr")
    written.clear()
    limit[0] = None
    return write, written


def test_resuming_writes_only_the_missing_chunks(env, model, interrupted):
    write, written = interrupted
    assert_close(write(), env.sdm.predict(model), 0)
    assert len(written) == 5


def test_another_model_starts_afresh(env, presences, background, interrupted):
    other = env.sdm.fit(presences, "glm", background=background, cv=None)
    assert_close(interrupted[0](other), env.sdm.predict(other), 0)


def test_an_edited_input_starts_afresh(env, model, interrupted, tmp_path):
    warmer = env.assign(temperature=env["temperature"] + 2)
    zarr.open_array(tmp_path / "env.zarr" / "temperature")[:] = warmer["temperature"].values
    assert_close(interrupted[0](), warmer.sdm.predict(model), 0)


def test_inputs_that_cannot_be_checked_start_afresh(tmp_path):
    calls = []

    def hidden(block):
        calls.append(1)
        if len(calls) == 3:
            raise ConnectionError
        return block + (len(calls) > 3)

    result = OLD.copy(data=OLD.data.map_blocks(hidden, meta=VALUES))
    with dask.config.set(scheduler="synchronous"):
        with pytest.raises(ConnectionError):
            xsdm.write(result, tmp_path / "m.zarr")
        xsdm.write(result, tmp_path / "m.zarr")
    assert_close(xr.open_zarr(tmp_path / "m.zarr")["a"], OLD + 1)


WRITER = """
import os, sys, dask, xsdm, zarr
original, written = zarr.storage.LocalStore.set, []
async def counting(store, key, *args, **kwargs):
    await original(store, key, *args, **kwargs)
    written.extend([key] * key.startswith("suitability/c/"))
    if len(written) == int(sys.argv[1]):
        os.kill(os.getpid(), 9)
zarr.storage.LocalStore.set = counting
dask.config.set(scheduler="synchronous")
xsdm.write(xsdm.open_predictors("*.tif", chunks=40).sdm.predict(xsdm.load("m.xsdm")), "m.zarr")
print(len(written))
"""


def test_a_killed_writer_resumes_in_a_new_process(env, model, tmp_path):
    for name, layer in env.items():
        xsdm.write(layer, tmp_path / f"{name}.tif")
    model.save(tmp_path / "m.xsdm")

    def writer(kill_at):
        return subprocess.run(
            [sys.executable, "-c", WRITER, kill_at], cwd=tmp_path, capture_output=True, text=True
        )

    assert writer("5").returncode == -signal.SIGKILL
    with pytest.raises(UNOPENABLE):
        xr.open_zarr(tmp_path / "m.zarr")
    assert writer("99").stdout.strip() == "5"
    assert_close(xr.open_zarr(tmp_path / "m.zarr")["suitability"], env.sdm.predict(model), 0)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("dtype", [str, object, np.dtypes.StringDType()])
def test_text_goes_to_zarr_as_the_geotiff_error_advises(tmp_path, dtype, zarr_format):
    words = np.where(VALUES > 0.5, "clay", "sandy loam, très fin")
    soil = OLD.copy(data=words.astype(dtype)).rename("soil").chunk(4)
    with pytest.raises(ValueError, match="text layers to Zarr"):
        xsdm.write(soil, tmp_path / "soil.tif")
    xsdm.write(soil, tmp_path / "soil.zarr", zarr_format=zarr_format)
    assert zarr.open_array(tmp_path / "soil.zarr/soil")[:].tolist() == words.tolist()
    assert xsdm.open_predictors(tmp_path / "soil.zarr")["soil"].values.tolist() == words.tolist()


def test_missing_text_is_written_as_empty_text(tmp_path):
    words = np.full(VALUES.shape, "clay", object)
    words[:4, :4] = np.nan  # A whole chunk.
    words[5, 7] = None
    xsdm.write(OLD.copy(data=words).chunk(4), tmp_path / "soil.zarr")
    stored = opened(tmp_path / "soil.zarr")["a"].values
    assert stored.tolist() == np.where(words == "clay", "clay", "").tolist()


def test_objects_that_are_not_text_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"'a' holds Python objects .* \.astype\(float\)"):
        xsdm.write(OLD.astype(object), tmp_path / "a.zarr")
