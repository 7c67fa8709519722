"""Overwrites a result again and again, stopping each attempt at another point.

``python interrupted_writer.py FOLDER NAME...`` copies ``FOLDER/NAME/before`` for each attempt. It
runs each in a fork, and prints how each ended. The ways to stop are:

- ``kill``: SIGKILL just before the nth change to the disk.
- ``fail``: that change raises, as on a full disk.
- ``limit``: the system refuses to let any file grow beyond n bytes.
- ``limit-kill``: the system kills the process at that byte, even within GDAL or HDF5.
"""

import errno
import json
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

import dask
import numpy as np
import pandas as pd
from helpers import raster

import xsdm
from xsdm.cli.results_folder import results_folder
from xsdm.io.spreadsheet import write_csv

MODELS = Path(__file__).parent / "model_files"
CHANGES = ("os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir")
SAMPLES = {"m.zarr": 6, "v2.zarr": 3, "run": 10, "m.html": 0}
"""How many points to try in each way; four for the other formats."""
FINISHED, RAISED = 0, 3


def values(name, version):
    shape = (520, 30) if name == "m.tif" else (6, 8)  # Two tiles, and an overview.
    return np.random.default_rng(["old", "new"].index(version)).random(shape, "f4")


def write(folder, name, version):
    target = folder / name
    if name == "run":
        with results_folder(target, overwrite=True) as results:
            for result in f"{version}/model.xsdm", "both/scores.csv", "report.html":
                (results.draft / result).parent.mkdir(exist_ok=True)
                (results.draft / result).write_text(version)
    elif name == "m.csv":
        write_csv(pd.DataFrame(values(name, version)), target, overwrite=True)
    elif name in ("m.xsdm", "m.html"):
        model = xsdm.load(MODELS / ("glm-v1.xsdm" if version == "old" else "bioclim-v1.xsdm"))
        (model.save if name == "m.xsdm" else model.report)(target, overwrite=True)
    else:
        layer = raster({"a": values(name, version)}).chunk(y=300, x=4 if "zarr" in name else 20)
        xsdm.write(layer, target, overwrite=True, zarr_format=2 if name == "v2.zarr" else 3)


def on_each_change(action):
    def hook(event, arguments):
        if event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            action(event)

    sys.addaudithook(hook)


def arrange_stop(way, point):
    if way.startswith("limit"):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (point, point))
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN if way == "limit" else signal.SIG_DFL)
        return
    seen = []

    def stop(event):
        seen.append(event)
        if len(seen) == point + 1 and way == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if len(seen) == point + 1:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    on_each_change(stop)


def attempt(parent, name, way, point):
    folder = Path(shutil.copytree(parent / "before", parent / f"{way}-{point}"))
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            arrange_stop(way, point)
            write(folder, name, "new")
            os._exit(FINISHED)
        except Exception as error:
            os.write(writing, f"{isinstance(error, OSError)} {error}".encode()[:2000])
        finally:
            os._exit(RAISED)
    os.close(writing)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with open(reading) as pipe:
        return {"folder": str(folder), "way": way, "code": code, "error": pipe.read()}


def attempts(parent, name, changes):
    write(parent / "before", name, "old")
    shutil.copytree(parent / "before", parent / "after")
    changes.clear()
    write(parent / "after", name, "new")
    count = len(changes)
    largest = max(path.stat().st_size for path in parent.glob("after/**/*") if path.is_file())
    random = np.random.default_rng(0)
    samples = SAMPLES.get(name, 4) * int(os.environ.get("XSDM_TEST_EFFORT", "1"))
    points = {
        "kill": random.permutation(count)[: 2 * samples],
        "fail": random.permutation(count)[:samples],
        "limit": [largest - 1, *random.integers(largest, size=samples)],
        "limit-kill": random.integers(largest, size=samples // 2),
    }
    if name == "m.tif":  # The uncompressed draft is the larger file.
        points["limit"] += [*random.integers(2**20, size=samples)]
    return [attempt(parent, name, way, int(n)) for way in points for n in set(points[way])]


if __name__ == "__main__":
    dask.config.set(scheduler="synchronous")
    sys.dont_write_bytecode = True
    changes = []
    on_each_change(changes.append)
    print(json.dumps({n: attempts(Path(sys.argv[1], n), n, changes) for n in sys.argv[2:]}))
