"""Rasters on S3 and on web servers, all on loopback."""

import functools
import http.server
import io
import pickle
import re
import threading
import traceback
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import dask
import numpy as np
import pytest
import rasterio
import s3fs
from helpers import assert_close, raster

import xsdm
from xsdm.grid.readers import reader_of
from xsdm.io.locations import Location

VALUES = np.random.default_rng(0).random((96, 96), "f4")
QUERY = "X-Amz-Credential=SECRETKEY%2F2030&X-Amz-Signature=SECRETSIGNATURE"
LOGIN = "SECRETNAME:SECRETWORD"


class Handler(http.server.SimpleHTTPRequestHandler):
    """Serves ranges, and notes each request."""

    def log_message(self, *_):
        pass

    def send_head(self):
        server = self.server
        server.requests.append(self.path)
        if status := server.refuse(self):
            return self.send_error(status)
        path = Path(self.translate_path(self.path))
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if path.is_dir() and not server.has_index:
            return self.send_error(404)
        if not (span and path.is_file() and server.has_ranges):
            return super().send_head()
        content = path.read_bytes()
        start = int(span[1])
        body = content[start : int(span[2] or len(content)) + 1]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return io.BytesIO(body)


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128
    has_ranges = True
    has_index = True

    def refuse(self, request):
        return None

    def handle_error(self, request, address):
        """A client may hang up once it has the headers."""


@pytest.fixture
def web(tmp_path):
    with Server(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def upload(folder, s3):
    prefix = f"maps/{uuid.uuid4().hex}"
    fs = s3fs.S3FileSystem(**s3)
    for path in filter(Path.is_file, folder.rglob("*")):
        fs.pipe_file(f"{prefix}/{path.relative_to(folder).as_posix()}", path.read_bytes())
    return f"s3://{prefix}"


@pytest.fixture(params=["s3", "http", "http with a query"])
def publish(request, tmp_path):
    """Opens a file of the test's folder from afar."""

    def open_remotely(name, **options):
        if request.param == "s3":
            s3 = request.getfixturevalue("s3")
            url = f"{upload(tmp_path, s3)}/{name}"
            return xsdm.open_predictors(url, storage_options=s3, **options)
        server = request.getfixturevalue("web")
        query = QUERY if "query" in request.param else ""
        server.refuse = lambda asked: None if urlsplit(asked.path).query == query else 403
        return xsdm.open_predictors(f"{server.url}/{name}?{query}".rstrip("?"), **options)

    return open_remotely


def save(path, values=VALUES, crs=32633, **options):
    layer = raster({"a": values}, west=5e5, north=5e6, step=100, crs=crs)["a"]
    if path.suffix == ".zarr":
        xsdm.write(layer.chunk(24), path)
    else:
        layer.rio.to_raster(path, **options)
    return path


@pytest.mark.parametrize("name", ["a.tif", "a.zarr"])
def test_many_chunks_on_threads_and_on_a_cluster(name, publish, client, tmp_path):
    save(tmp_path / name, tiled=True, blockxsize=16, blockysize=16)
    layer = publish(name, chunks=24)["a"]
    assert layer.data.npartitions == 16
    for _ in range(20):
        np.testing.assert_array_equal(layer.compute(scheduler="threads", num_workers=8), VALUES)
        np.testing.assert_array_equal(layer.compute(scheduler=client), VALUES)


@pytest.mark.parametrize("query", ["", "?download=1"])
def test_a_url_opens_in_a_few_requests(web, tmp_path, query):
    save(tmp_path / "a.tif")
    layer = xsdm.open_predictors(f"{web.url}/a.tif{query}", chunks=48)["a"]
    assert len(web.requests) <= 5, web.requests
    web.requests.clear()
    assert_close(layer, VALUES)
    assert web.requests == [f"/a.tif{query}"] * 4


def test_a_presigned_url_which_allows_nothing_else(web, tmp_path):
    save(tmp_path / "a.tif")
    allowed = ("GET", f"/a.tif?{QUERY}")
    web.refuse = lambda asked: None if (asked.command, asked.path) == allowed else 403
    assert_close(xsdm.open_predictors(f"{web.url}/a.tif?{QUERY}")["a"], VALUES)


def test_a_url_presigned_by_s3(s3, tmp_path):
    save(tmp_path / "a.tif")
    url = s3fs.S3FileSystem(**s3).sign(f"{upload(tmp_path, s3)}/a.tif")
    assert "Signature=" in url
    assert_close(xsdm.open_predictors(url, chunks=48)["a"], VALUES)


def test_a_login_reaches_the_server(web, tmp_path):
    save(tmp_path / "a.tif")
    web.refuse = lambda asked: (
        None if asked.headers["Authorization"] == "Basic bWU6cEBzcw==" else 401
    )
    assert_close(
        xsdm.open_predictors(web.url.replace("//", "//me:p%40ss@") + "/a.tif")["a"], VALUES
    )


def test_urls_that_differ_in_their_query_are_different_layers(web, tmp_path):
    save(tmp_path / "a.tif")
    env = xsdm.open_predictors({k: f"{web.url}/a.tif?id={k}" for k in "12"})
    assert env["1"].data.name != env["2"].data.name


@pytest.mark.parametrize("name", ["a.tif", "a.asc", "a.zarr"])
def test_a_server_without_ranges(web, tmp_path, name):
    values = np.random.default_rng(0).random((300, 300), "f4")
    save(tmp_path / name, values)
    web.has_ranges = False
    assert_close(xsdm.open_predictors(f"{web.url}/{name}", chunks=150)["a"], values, 0)


def test_zarr_on_a_server_without_index_pages(web, tmp_path):
    save(tmp_path / "a.zarr")
    raster({"a": VALUES}).to_zarr(tmp_path / "bare.zarr", consolidated=False)
    assert_close(xsdm.open_predictors(f"{web.url}/bare.zarr")["a"], VALUES)
    web.has_index = False
    assert_close(xsdm.open_predictors(f"{web.url}/a.zarr")["a"], VALUES)
    with pytest.raises(ValueError, match="bare.zarr.*no consolidated metadata"):
        xsdm.open_predictors(f"{web.url}/bare.zarr")


@pytest.mark.parametrize(
    ("name", "options", "sidecars"),
    [
        ("a.asc", {}, {"a.prj"}),
        ("a.bil", {"driver": "EHdr"}, {"a.hdr", "a.prj"}),
        ("a.grd", {"driver": "RRASTER"}, {"a.gri"}),
        ("a.tif", {"profile": "baseline"}, {"a.tif.aux.xml"}),
    ],
)
def test_sidecars_count_as_on_a_local_disk(publish, tmp_path, name, options, sidecars):
    save(tmp_path / name, **options)
    layer = publish(name)["a"]
    assert (layer.rio.crs, layer.rio.bounds()) == ("EPSG:32633", (5e5, 4990400, 509600, 5e6))
    assert_close(pickle.loads(pickle.dumps(layer)), VALUES, 0)
    reader = reader_of(layer.data)
    assert {str(each.name) for each in reader.sources} >= {name, *sidecars}
    assert reader.sources_are_complete


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_world_file_and_a_mask_beside_a_tiff(publish, tmp_path):
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False),
        rasterio.open(tmp_path / "a.tif", "w", "GTiff", 96, 96, 1, dtype="float32") as file,
    ):
        file.write(VALUES, 1)
        file.write_mask(VALUES > 0.5)
    (tmp_path / "a.tfw").write_text("2\n0\n0\n-2\n11\n49\n")
    layer = publish("a.tif")["a"]
    assert (layer.x[0], layer.y[1]) == (11, 47)
    assert_close(layer, np.where(VALUES > 0.5, VALUES, np.nan))


def vrt(path, *sources, side=96):
    parts = [
        f'<SimpleSource><SourceFilename relativeToVRT="1">{source}</SourceFilename>'
        f'<SrcRect xOff="0" yOff="0" xSize="{side}" ySize="{side}"/>'
        f'<DstRect xOff="{side * k}" yOff="0" xSize="{side}" ySize="{side}"/></SimpleSource>'
        for k, source in enumerate(sources)
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        f'<VRTDataset rasterXSize="{side * len(sources)}" rasterYSize="{side}">'
        "<GeoTransform>0, 1, 0, 9, 0, -1</GeoTransform>"
        f'<VRTRasterBand dataType="Float32" band="1">{"".join(parts)}</VRTRasterBand></VRTDataset>'
    )
    return path


def test_a_nested_vrt_knows_all_its_sources(publish, tmp_path):
    save(tmp_path / "a.grd", driver="RRASTER")
    vrt(tmp_path / "inner" / "b.vrt", "../a.grd")
    vrt(tmp_path / "c.vrt", "inner/b.vrt")
    for env in publish("c.vrt"), xsdm.open_predictors(tmp_path / "c.vrt"):
        assert_close(env["c"], VALUES)
        reader = reader_of(env["c"].data)
        assert {str(each.name) for each in reader.sources} >= {"a.grd", "a.gri", "b.vrt", "c.vrt"}
        assert all(each.fs.exists(each.path) for each in reader.sources)
        assert reader.sources_are_complete


def test_a_mosaic_large_enough_for_gdal_to_use_threads(web, tmp_path):
    values = np.random.default_rng(0).integers(1, 9, (800, 800), "u1")
    for name in "ab":
        save(tmp_path / f"{name}.tif", values)
    vrt(tmp_path / "c.vrt", "a.tif", "b.tif", side=800)
    assert_close(xsdm.open_predictors(f"{web.url}/c.vrt", chunks=1600)["c"], np.tile(values, 2))


def test_a_vrt_whose_source_is_gone(publish, tmp_path):
    vrt(tmp_path / "c.vrt", "gone.tif")
    for env in publish("c.vrt"), xsdm.open_predictors(tmp_path / "c.vrt"):
        assert not reader_of(env["c"].data).sources_are_complete
        with pytest.raises(OSError, match="c.vrt.*gone.tif"):
            env.compute()


def test_a_sidecar_that_the_server_fails_to_deliver_is_not_taken_for_absent(web, tmp_path):
    save(tmp_path / "a.asc")
    web.refuse = lambda asked: 503 if asked.path.endswith(".prj") else None
    with pytest.raises(OSError, match="a.prj.*503"):
        xsdm.open_predictors(f"{web.url}/a.asc")


def everything_said(error):
    """Also what a traceback leaves out, since a worker pickles that too."""
    said = "".join(traceback.format_exception(error))
    while error is not None:
        said += f"{error!r} {error}"
        error = error.__cause__ or error.__context__
    return said


def signed(web, name):
    return f"{web.url.replace('//', f'//{LOGIN}@')}/{name}?{QUERY}"


@pytest.mark.parametrize("status", [403, 404, 500, "damaged", "no server"])
@pytest.mark.parametrize(
    ("use", "name"),
    [
        *[
            (xsdm.open_predictors, f"a{end}")
            for end in (".tif", ".asc", ".grd", ".zarr", ".nc", "")
        ],
        (xsdm.read_occurrences, "a.csv"),
        (xsdm.load, "a.xsdm"),
        (lambda url: xsdm.write(raster({"a": VALUES}), url, overwrite=True), "b.tif"),
        (lambda url: xsdm.write(raster({"a": VALUES}), url, overwrite=True), "b.zarr"),
    ],
)
def test_errors_leave_out_signatures_and_logins(web, tmp_path, use, name, status):
    if status == "no server":
        web.shutdown()
        web.server_close()
    elif status == "damaged":
        (tmp_path / name).write_text("Not what the name says")
    else:
        web.refuse = lambda asked: status
    with pytest.raises((OSError, ValueError), match=name) as caught:
        use(signed(web, name))
    assert "SECRET" not in everything_said(caught.value)


@pytest.mark.parametrize("name", ["a.tif", "a.asc", "a.zarr"])
def test_a_link_that_expires_is_named_without_its_signature(web, tmp_path, name):
    save(tmp_path / name)
    env = xsdm.open_predictors(signed(web, name))
    xsdm.write(env, tmp_path / "copy.zarr")
    shown = [
        env,
        reader_of(env["a"].data),
        dict(env.__dask_graph__()),
        Location.of(signed(web, name)),
    ]
    assert "SECRET" not in repr(shown)
    assert not any(b"SECRET" in file.read_bytes() for file in tmp_path.rglob("*.json"))
    web.refuse = lambda asked: 403
    with (
        dask.config.set(scheduler="threads"),
        pytest.raises(PermissionError, match=f"{name}.*expired") as caught,
    ):
        env.compute()
    assert "SECRET" not in everything_said(caught.value)


def test_secrets_in_urls_that_cannot_use_them(web, s3):
    for url in (
        Path(signed(web, "a.tif")),
        f"s3://{LOGIN}@maps/a.tif",
        f"s3://maps/a.tif?{QUERY}",
        f"simplecache::{signed(web, 'a.tif')}",
    ):
        with pytest.raises(ValueError, match="a.tif") as caught:
            xsdm.open_predictors(url, storage_options=s3)
        assert "SECRET" not in everything_said(caught.value)


def test_a_folder_on_s3_or_behind_an_index_page(publish, tmp_path):
    (tmp_path / "env").mkdir()
    for name in "bio1.tif", "bio2.asc":
        save(tmp_path / "env" / name)
    for source in "env", "env/", "env/*":
        assert_close(publish(source).to_dataarray(), [VALUES] * 2)
