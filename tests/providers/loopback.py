"""One server on loopback that answers as GBIF, WorldClim, CHELSA and Natural Earth do.

Its data are made up, and its grids are coarse; the addresses, files and replies are laid out as
the real ones are.
"""

import io
import json
import threading
import zipfile
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import numpy as np
from rasterio.io import MemoryFile
from rasterio.transform import from_bounds

WORLD = -180, -90, 180, 90
SLOTH = {"key": "MXK4", "name": "Bradypus variegatus Schinz, 1825", "rank": "SPECIES"}
SLOTH["canonicalName"] = "Bradypus variegatus"
GENUS = {"key": "3CQT", "name": "Bradypus L.", "canonicalName": "Bradypus", "rank": "GENUS"}
OLD_NAME = {"key": "MXJ1", "canonicalName": "Bradypus griseus", "rank": "SPECIES"}
MATCHES = {
    "Bradypus variegatus": {"usage": SLOTH, "diagnostics": {"matchType": "EXACT"}},
    "Bradypus variegatos": {"usage": SLOTH, "diagnostics": {"matchType": "VARIANT"}},
    "Bradypus": {"usage": GENUS, "diagnostics": {"matchType": "EXACT"}},
    "Bradypus novus": {
        "usage": GENUS,
        "diagnostics": {"matchType": "HIGHERRANK", "alternatives": [{"usage": SLOTH}]},
    },
    "Bradypus griseus": {
        "usage": OLD_NAME,
        "acceptedUsage": SLOTH,
        "diagnostics": {"matchType": "EXACT"},
        "synonym": True,
    },
}
NO_MATCH = {"diagnostics": {"matchType": "NONE", "issues": [], "confidence": 100}, "synonym": False}
PAGE = b"<!DOCTYPE html><html><body>Down for maintenance</body></html>"


def bioclim(lon, lat, warming=0.0):
    """The 19 layers at these places, in WorldClim's units."""
    heat = 27 - 0.45 * np.abs(lat) + 2 * np.sin(np.radians(7 * lon)) + warming
    rain = 1200 + 900 * np.sin(np.radians(9 * lon)) * np.cos(np.radians(8 * lat))
    swing = 8 + 0.2 * np.abs(lat) + np.cos(np.radians(11 * lon))
    return np.array(
        [
            *(heat, swing / 2, 70 - swing, 30 * swing, heat + swing, heat - swing, 2 * swing),
            *(heat + 1, heat - 1, heat + swing / 2, heat - swing / 2),
            *(rain, rain / 6, rain / 40, 20 + swing, rain / 2.5, rain / 10, rain / 4, rain / 5),
        ]
    )


def centres(bounds, step):
    west, south, east, north = bounds
    return np.meshgrid(
        np.arange(west + step / 2, east, step), np.arange(north - step / 2, south, -step)
    )


def geotiff(bands, bounds=WORLD, *, nodata=-3.4e38, scale=1, offset=0, names=None, **options):
    bands = bands.astype("float32") if bands.dtype.kind == "f" else bands
    count, height, width = bands.shape
    transform = from_bounds(*bounds, width, height)
    with MemoryFile() as memory:
        with memory.open(
            "GTiff", width, height, count, "EPSG:4326", transform, bands.dtype, nodata, **options
        ) as file:
            file.scales = [scale] * count
            file.offsets = [offset] * count
            file.descriptions = names or ["wc2_1"] * count
            file.write(bands)
        return memory.read()


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def serve_countries(services, folder, table):
    stem = "ne_10m_admin_0_countries"
    table.to_file(folder / f"{stem}.shp")
    parts = {path.name: path.read_bytes() for path in folder.glob(f"{stem}.*")}
    services.files[f"/ne/10m/cultural/{stem}.zip"] = zipped(parts)


def world_layers(warming=0.0):
    lon, lat = centres(WORLD, 1)
    return np.where(lat < -60, -3.4e38, bioclim(lon, lat, warming))


PRESENT = "/wc/climate/worldclim/2_1/base/wc2.1_10m_bio.zip"
FUTURE = "/wc/cmip6/10m/MIROC6/{0}/wc2.1_10m_bioc_MIROC6_{0}_2061-2080.tif"


@cache
def worldclim_files():
    layers = enumerate(world_layers(), 1)
    return {
        PRESENT: zipped({f"wc2.1_10m_bio_{k}.tif": geotiff(layer[None]) for k, layer in layers}),
        FUTURE.format("ssp245"): geotiff(world_layers(2)),
        FUTURE.format("ssp585"): geotiff(world_layers(4)),
    }


def occurrences(count):
    rng = np.random.default_rng(0)
    licences = "licenses/by-nc/4.0", "licenses/by/4.0", "publicdomain/zero/1.0"
    return [
        {
            "key": 5_000_000_000 + k,
            "gbifID": str(5_000_000_000 + k),
            "decimalLongitude": round(rng.uniform(-80, -68), 4),
            "decimalLatitude": round(rng.uniform(-6, 8), 4),
            "species": "Bradypus variegatus" if k % 9 else "Bradypus griseus",
            "year": 1990 + k % 30,
            "basisOfRecord": "HUMAN_OBSERVATION",
            "occurrenceStatus": "PRESENT",
            "datasetKey": f"dataset-{k % 3}",
            "license": f"http://creativecommons.org/{licences[k % 3]}/legalcode",
            "issues": ["COORDINATE_ROUNDED"],
        }
        for k in range(count)
    ]


class Services(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = dict(worldclim_files())
        self.records = occurrences(700)
        self.count = None  # What the search claims, if not the truth.
        self.page_size = 300
        self.changes = []  # One for each of the next pages: from the records to their new list.
        self.has_ranges = True
        self.faults = []  # One for each of the next requests; None lets it pass.
        self.asked = []
        self.bytes_sent = 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def answer(self, path, query):
        if path == "/gbif/v2/species/match":
            return json.dumps(MATCHES.get(query["scientificName"][0], NO_MATCH)).encode()
        if path == "/gbif/v1/occurrence/search":
            if self.changes:
                self.records = self.changes.pop(0)(self.records)
            found = self.records if query["taxonKey"] == [SLOTH["key"]] else []
            offset = int(query["offset"][0])
            end = offset + min(int(query["limit"][0]), self.page_size)
            page = {"offset": offset, "endOfRecords": end >= len(found), "facets": []}
            page |= {"count": self.count or len(found), "results": found[offset:end]}
            return json.dumps(page).encode()
        return self.files.get(path)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        url = urlsplit(self.path)
        query = parse_qs(url.query)
        server.asked.append((url.path, query))
        fault = server.faults.pop(0) if server.faults else None
        body = server.answer(url.path, query)
        status = 200
        headers = {}
        if fault == "hang up":
            return
        if fault == "page":
            body = PAGE
        elif fault == 429:
            status, body, headers = 429, b'["Too many requests"]', {"Retry-After": "31"}
        elif fault == 400:
            status, body, headers = 400, b"Invalid range", {"Content-Type": "text/plain"}
        elif isinstance(fault, int) or body is None:
            status, body = fault or 404, PAGE
        elif server.has_ranges and (span := self.headers["Range"]):
            start, last = map(int, span.removeprefix("bytes=").split("-"))
            headers["Content-Range"] = f"bytes {start}-{min(last, len(body) - 1)}/{len(body)}"
            status, body = 206, body[start : last + 1]
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        server.bytes_sent += len(body)
        try:
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)
        except ConnectionError:
            return  # The client did not want the rest.

    def log_message(self, *_):
        pass
