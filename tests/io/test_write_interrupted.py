"""A write that fails or is killed leaves the old result or the new one, whole.

Set XSDM_TEST_EFFORT=50 to try every point, not a seeded sample.
"""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import interrupted_writer as writer
import netCDF4
import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.shutil
import xarray as xr
from helpers import raster

import xsdm
from xsdm.cli.folder_swap import UNFINISHED
from xsdm.cli.results_folder import results_folder
from xsdm.io import write_geotiff
from xsdm.io.locations import Location
from xsdm.io.staging import staged_file

FORMATS = ["m.tif", "m.nc", "m.zarr", "v2.zarr", "m.csv", "m.xsdm", "m.html"]


@pytest.fixture(scope="module")
def attempts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("attempts")
    command = [sys.executable, writer.__file__, folder, *FORMATS, "run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def version_at(path):
    """Read by each format's own library."""
    if path.suffix == ".xsdm":
        return {"glm": "old", "bioclim": "new"}[xsdm.load(path).name]
    if path.suffix == ".html":
        return (
            "old" if path.read_bytes() == (path.parents[1] / "before/m.html").read_bytes() else ""
        )
    if path.suffix == ".tif":
        with rasterio.open(path) as file:
            found = file.read(1)
            assert np.isfinite(file.read(1, out_shape=(260, 15))).all()
    elif path.suffix == ".nc":
        with netCDF4.Dataset(path) as file:
            found = file["a"][:].filled(np.nan)
    elif path.suffix == ".csv":
        found = pd.read_csv(path).to_numpy("f4")
    else:
        found = xr.open_zarr(path)["a"].values
    (version,) = [v for v in ("old", "new") if np.array_equal(found, writer.values(path.name, v))]
    return version


@pytest.mark.parametrize("name", FORMATS)
def test_the_old_result_or_the_new_is_left_and_the_next_write_tidies_up(attempts, name):
    codes = {attempt["code"] for attempt in attempts[name]}
    assert writer.RAISED in codes
    assert name == "m.html" or {-signal.SIGKILL, -signal.SIGXFSZ} <= codes
    for attempt in attempts[name]:
        folder = Path(attempt["folder"])
        version = version_at(folder / name)
        if attempt["code"] == writer.FINISHED:
            assert version == "new", attempt
        if attempt["code"] == writer.RAISED:
            assert attempt["error"].startswith(f"True Could not write {folder / name}: "), attempt
        if attempt["way"] == "limit" and attempt["code"] != writer.FINISHED:
            assert (version, attempt["code"]) == ("old", writer.RAISED), attempt
            assert os.listdir(folder) == [name]
        if attempt["code"] < 0:
            writer.write(folder, name, "new")
            assert version_at(folder / name) == "new"
            assert os.listdir(folder) == [name]
            assert not list(folder.rglob(".xsdm*"))


def texts(folder):
    paths = [*folder.glob("[a-z]*/*"), *folder.glob("*.html")]
    return {path.relative_to(folder).as_posix(): path.read_text() for path in paths}


def whole(version):
    return dict.fromkeys([f"{version}/model.xsdm", "both/scores.csv", "report.html"], version)


def test_a_run_never_leaves_new_beside_old_and_the_next_makes_one_set_whole(attempts):
    half_way = 0
    for attempt in attempts["run"]:
        folder = Path(attempt["folder"], "run")
        found = texts(folder)
        assert len(set(found.values())) <= 1, attempt
        if attempt["code"] == writer.FINISHED:
            assert found == whole("new")
        if found not in (whole("old"), whole("new")):
            half_way += 1
            assert "report.html" not in found
            assert (folder / UNFINISHED / "README.txt").exists()
        with pytest.raises(FileExistsError, match="not empty"):
            results_folder(folder, overwrite=False).__enter__()
        assert texts(folder) in (whole("old"), whole("new"))
        writer.write(folder.parent, "run", "new")
        assert texts(folder) == whole("new")
        assert sorted(os.listdir(folder)) == [".xsdm-results.json", "both", "new", "report.html"]
    assert half_way


def test_a_live_writers_draft_is_left_alone(tmp_path):
    code = (
        "import sys, pathlib; from xsdm.io.drafts import draft_folder\n"
        "with draft_folder(pathlib.Path(sys.argv[1])) as draft: print(draft, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], **pipes) as other:
        in_another_process = Path(other.stdout.readline().strip())
        with staged_file(Location.of(tmp_path / "b.txt"), overwrite=False) as in_this_one:
            in_this_one.write_text("whole")
            writer.write(tmp_path, "m.csv", "old")
        assert in_another_process.is_dir()
        other.kill()
    writer.write(tmp_path, "m.csv", "new")
    assert sorted(os.listdir(tmp_path)) == ["b.txt", "m.csv"]


def test_a_disk_too_full_for_links_keeps_the_old_store(tmp_path, monkeypatch):
    def full(*paths):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    writer.write(tmp_path, "m.zarr", "old")
    monkeypatch.setattr(os, "link", full)
    with pytest.raises(OSError, match="Could not write .*m.zarr: No space left"):
        writer.write(tmp_path, "m.zarr", "new")
    assert version_at(tmp_path / "m.zarr") == "old"


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    target = tmp_path / "m.txt"
    with (
        pytest.raises(FileExistsError),
        staged_file(Location.of(target), overwrite=False) as staged,
    ):
        staged.write_text("late")
        target.write_text("first")
    assert target.read_text() == "first"


@pytest.mark.parametrize("damage", ["a lost write", "cut short", "zeros at the end", "a gap"])
def test_errors_that_gdal_keeps_to_itself_are_found(tmp_path, monkeypatch, damage):
    """As when a disk is full for a moment only, or fills during the compressed copy."""
    writer.write(tmp_path, "m.tif", "old")
    copy = rasterio.shutil.copy
    check_values = write_geotiff.check_values

    def losing_a_write(draft, pieces):
        with rasterio.open(draft, "r+") as file:
            file.write(np.full((1, 1, 1), np.nan), window=((400, 401), (7, 8)))
        check_values(draft, pieces)

    def damaging(draft, path, **options):
        copy(draft, path, **options)
        content = path.read_bytes()
        damaged = {
            "cut short": content[:-1],
            "zeros at the end": content[:-4096] + bytes(4096),
            "a gap": content[:-9000] + content[-8000:] + bytes(1000),
        }
        path.write_bytes(damaged[damage])

    if damage == "a lost write":
        monkeypatch.setattr(write_geotiff, "check_values", losing_a_write)
    else:
        monkeypatch.setattr(rasterio.shutil, "copy", damaging)
    with pytest.raises(OSError, match="Could not write .*m.tif: GDAL left it incomplete"):
        writer.write(tmp_path, "m.tif", "new")
    assert version_at(tmp_path / "m.tif") == "old"


@pytest.mark.parametrize("short_by", [1, 4, 5, 3000, 20_000, 50_000])
def test_a_disk_that_fills_during_the_compressed_copy(tmp_path, monkeypatch, short_by):
    writer.write(tmp_path / "whole", "m.tif", "new")
    writer.write(tmp_path, "m.tif", "old")
    room = (tmp_path / "whole" / "m.tif").stat().st_size - short_by
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    copy = rasterio.shutil.copy

    def cramped(*paths, **options):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
        try:
            copy(*paths, **options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    monkeypatch.setattr(rasterio.shutil, "copy", cramped)
    with pytest.raises(OSError, match="Could not write .*m.tif"):
        writer.write(tmp_path, "m.tif", "new")
    assert version_at(tmp_path / "m.tif") == "old"


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1", "i2", "i8", "bool", ">f4"])
def test_whole_geotiffs_pass_the_checks(tmp_path, dtype):
    values = np.random.default_rng(0).integers(3, size=(600, 530)).astype(dtype)
    values[:520, :512] = -np.nan if values.dtype.kind == "f" else 0
    xsdm.write(raster({"a": values, "b": values[::-1]}).chunk(333), tmp_path / "m.tif")
    with rasterio.open(tmp_path / "m.tif") as file:
        np.testing.assert_array_equal(file.read(), [values, values[::-1]])
