"""``Service``: requests that are retried, and a cache in which files appear whole or not at all."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pooch
import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from xsdm.common.parallel import progress
from xsdm.common.version import __version__
from xsdm.io.drafts import draft_folder
from xsdm.io.locations import PathLike, without_secrets

Result = TypeVar("Result")

RETRY = Retry(total=6, connect=2, backoff_factor=1, status_forcelist=(429, 500, 502, 503, 504))
"""It waits as long as ``Retry-After`` says, or else twice as long each time."""

_TIMEOUTS_S = 15, 120  # To connect, and between bytes.
_TRIES_OF_A_BODY = 3
_PIECE_BYTES = 2**20
_SIGNATURES = {".zip": (b"PK",), ".tif": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")}


def cache_folder(cache: PathLike | None) -> Path:
    return Path(cache or os.environ.get("XSDM_CACHE") or pooch.os_cache("xsdm")).expanduser()


def digest(value: object) -> str:
    """A short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Service:
    name: str
    url: str
    folder: Path
    session: requests.Session

    @classmethod
    @contextmanager
    def at(
        cls, name: str, usual_url: str, base_url: str | None, cache: PathLike | None
    ) -> Iterator["Service"]:
        url = (base_url or os.environ.get(_variable(name)) or usual_url).rstrip("/")
        # Each address has its own folder, so that files of two origins never mix.
        folder = cache_folder(cache) / f"{name.lower().replace(' ', '-')}-{digest(url)}"
        with requests.Session() as session:
            session.headers["User-Agent"] = f"xsdm/{__version__} (species distribution modelling)"
            for scheme in "http://", "https://":
                session.mount(scheme, HTTPAdapter(max_retries=RETRY.new(raise_on_status=False)))
            yield cls(name, url, folder, session)

    def address(self, path: str) -> str:
        """As messages show it."""
        return without_secrets(f"{self.url}/{path}")

    def get(self, path: str, read: Callable[[requests.Response], Result], **options: Any) -> Result:
        """What ``read`` makes of a successful reply."""
        for _ in range(_TRIES_OF_A_BODY):
            try:
                reply = self.session.get(
                    f"{self.url}/{path}", stream=True, timeout=_TIMEOUTS_S, **options
                )
            except requests.RequestException as error:
                raise self._unavailable(path, f"no answer ({type(error).__name__})") from None
            try:
                with reply:
                    self._check_status(path, reply)
                    return read(reply)
            except requests.RequestException:
                continue  # urllib3 retries only until the headers have come.
        raise self._unavailable(path, "the connection broke off")

    def json(self, path: str, query: Mapping[str, object] | None = None) -> dict[str, Any]:
        body = self.get(path, lambda reply: reply.content, params=query)
        try:
            parsed = json.loads(body)
        except ValueError:
            parsed = None
        if not isinstance(parsed, dict):
            raise self.unexpected(path, body)
        return parsed

    def cached(self, name: str, make: Callable[[Path], object], *, refresh: bool = False) -> Path:
        """A file of the cache. If it is not there, ``make`` writes a draft that then becomes it."""
        target = self.folder / name
        if refresh or not target.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            with draft_folder(self.folder) as drafts:
                make(drafts / name)
                (drafts / name).replace(target)
        return target

    def file(self, path: str) -> Path:
        return self.cached(Path(path).name, lambda draft: self.download(path, draft))

    def download(self, path: str, target: Path) -> None:
        def save(reply: requests.Response) -> None:
            size = int(reply.headers.get("Content-Length", 0))
            with target.open("wb") as file, progress(Path(path).name, size) as bar:
                bar.unit = "B"
                bar.unit_scale = True
                for piece in reply.iter_content(_PIECE_BYTES):
                    file.write(piece)
                    bar.update(len(piece))

        self.get(path, save)
        with target.open("rb") as file:
            self.check_start(path, file.read(200))

    def check_start(self, path: str, start: bytes) -> None:
        """A server in trouble, or a network's login, may send a page in place of the file."""
        if not start.startswith(_SIGNATURES[Path(path).suffix]):
            raise self.unexpected(path, start)

    def unexpected(self, path: str, body: bytes = b"") -> OSError:
        is_page = body.lstrip().startswith(b"<")
        return self._unavailable(path, "a web page came instead" if is_page else "it was not data")

    def _check_status(self, path: str, reply: requests.Response) -> None:
        status = reply.status_code
        if status in (204, 404, 410):
            raise FileNotFoundError(f"{self.name} has no {self.address(path)} (HTTP {status}).")
        if status == 400 and reply.headers.get("Content-Type", "").startswith("text/plain"):
            raise ValueError(f"{self.name} refused the request: {reply.text[:300]}")
        if not reply.ok:
            raise self._unavailable(path, f"HTTP {status}")

    def _unavailable(self, path: str, cause: str) -> OSError:
        return ConnectionError(
            f"{self.name} did not deliver {self.address(path)}: {cause}. Try again later. If the "
            f"service has moved, put its address in the variable {_variable(self.name)}."
        )


def _variable(name: str) -> str:
    return f"XSDM_{name.upper().replace(' ', '_')}_URL"
