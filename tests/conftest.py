import logging
import os
from pathlib import Path

import matplotlib as mpl
import pytest
from helpers import quick, reference
from hypothesis import HealthCheck, settings

import xsdm

mpl.use("agg")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """Public data that may not be shipped. See the README."""
    folder = Path(os.environ.get("XSDM_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            f"No public data sets in {folder}"
        )
    return folder


@pytest.fixture(scope="session")
def bradypus(data):
    env = xsdm.open_predictors(data / "bradypus" / "*.grd", categorical=["biome"])
    return env, xsdm.read_occurrences(data / "bradypus" / "bradypus.csv")


@pytest.fixture(scope="session")
def env():
    return xsdm.datasets.virtual_landscape((101, 103)).compute()


@pytest.fixture(scope="session")
def species(env):
    return xsdm.datasets.virtual_species(env)


@pytest.fixture(scope="session")
def presences(species):
    return species.presences(120, random_state=0)


@pytest.fixture(scope="session")
def background(env):
    return env.sdm.sample_background(600, random_state=0)


@pytest.fixture(scope="session")
def model(env, presences, background):
    return env.sdm.fit(presences, quick("brt"), background=background, random_state=0)


@pytest.fixture(scope="session", params=[*xsdm.models.ALGORITHMS, "ensemble"])
def algorithm(request):
    return request.param if request.param == "ensemble" else quick(request.param)


@pytest.fixture(scope="session")
def each_model(algorithm, env, presences, background):
    return env.sdm.fit(presences, algorithm, background=background, cv=2, random_state=0)


@pytest.fixture(scope="session")
def train():
    return reference("model_train.csv")


@pytest.fixture(scope="session")
def query():
    return reference("model_query.csv")


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.CRITICAL,
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def s3():
    """Options for a real S3 protocol server on loopback, which has a bucket named 'maps'."""
    import s3fs
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    address = "http://{}:{}".format(*server.get_host_and_port())
    options = {"key": "dummy-key", "secret": "dummy-secret", "endpoint_url": address}
    s3fs.S3FileSystem(**options).mkdir("maps")
    yield options
    server.stop()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture
def read(tmp_path):
    def read(content, name="records.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return xsdm.read_occurrences(tmp_path / name, **options)

    return read
