"""Every provider points at loopback, in every test of this folder."""

from types import SimpleNamespace

import pytest
import urllib3.util.retry
from loopback import Services


@pytest.fixture(autouse=True)
def services(tmp_path, monkeypatch):
    server = Services()
    folders = {"GBIF": "gbif", "WORLDCLIM": "wc", "CHELSA": "chelsa", "NATURAL_EARTH": "ne"}
    for name, folder in folders.items():
        monkeypatch.setenv(f"XSDM_{name}_URL", f"{server.url}/{folder}")
    monkeypatch.setenv("XSDM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.stop()


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds that retries would have slept."""
    slept = []
    clock = SimpleNamespace(sleep=slept.append, time=urllib3.util.retry.time.time)
    monkeypatch.setattr(urllib3.util.retry, "time", clock)
    return slept
