"""Files on a web server, whose URL may hold a signature or a password."""

import io
from collections.abc import Awaitable
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import aiohttp
import yarl
from fsspec.implementations.http import HTTPFileSystem
from fsspec.spec import AbstractBufferedFile

_Result = TypeVar("_Result")
_PARTIAL_CONTENT = 206
_EMPTY_RANGE = 416
_PUNCTUATION = "%/:=&?~+!$,;'@()*[]"


class WebFileSystem(HTTPFileSystem):
    """Keeps a URL's query and login out of its paths and errors, and adds them to each request."""

    client_kwargs: dict[str, Any]

    def __init__(self, query: str = "", login: str = "", **options: Any) -> None:
        super().__init__(**options)
        # A link may redirect to one that is signed.
        self.client_kwargs = {"requote_redirect_url": False, **self.client_kwargs}
        self._query = query
        self._login = login

    def encode_url(self, url: str) -> yarl.URL:
        text = str(super().encode_url(url))
        if self._login:
            text = text.replace("://", f"://{quote(self._login, _PUNCTUATION)}@", 1)
        if self._query:
            # Encoded anew, a query may no longer match its signature.
            text = f"{text}?{quote(self._query, _PUNCTUATION)}"
        return yarl.URL(text, encoded=True)

    async def _request(self, url: str, span: str | None) -> aiohttp.ClientResponse:
        headers = dict(self.kwargs.get("headers", {}))
        if span:
            headers |= {"Range": span, "Accept-Encoding": "identity"}
        session = await self.set_session()
        response = await session.get(self.encode_url(url), **{**self.kwargs, "headers": headers})
        if response.status != _EMPTY_RANGE:
            response.raise_for_status()
        return response

    async def _describe(self, url: str) -> dict[str, Any]:
        # A presigned URL allows GET alone, so ask for one byte.
        async with await self._request(url, "bytes=0-0") as response:
            total = response.headers.get("Content-Range", "").rpartition("/")[2]
            size = int(total) if total.isdigit() else response.content_length
            if size is None:
                size = len(await response.read())
            return {
                "name": url,
                "type": "directory" if response.url.path.endswith("/") else "file",
                "size": size,
                "mimetype": response.content_type,
                "partial": response.status == _PARTIAL_CONTENT,
                "ETag": response.headers.get("ETag") or response.headers.get("Last-Modified"),
            }

    async def _download(self, url: str, start: int | None, end: int | None) -> bytes:
        if start is not None and start == end:
            return b""
        is_whole = start is None and end is None
        span = None if is_whole else await self._process_limits(url, start, end)
        async with await self._request(url, span) as response:
            if response.status == _EMPTY_RANGE:
                return b""
            body = await response.read()
            return body if response.status == _PARTIAL_CONTENT else body[start:end]

    async def _info(self, url: str, **_: Any) -> dict[str, Any]:
        return await _discreetly(url, self._describe(url))

    async def _cat_file(
        self, url: str, start: int | None = None, end: int | None = None, **_: Any
    ) -> bytes:
        return await _discreetly(url, self._download(url, start, end))

    async def _kind(self, url: str) -> str | None:
        try:
            return (await self._info(url))["type"]
        except FileNotFoundError:
            return None

    async def _exists(self, path: str, **_: Any) -> bool:
        return await self._kind(path) is not None

    async def _isfile(self, path: str, **_: Any) -> bool:
        return await self._kind(path) == "file"

    async def _isdir(self, path: str) -> bool:
        return await self._kind(path) == "directory"

    async def _ls_real(self, url: str, detail: bool = True, **options: Any) -> list[Any]:
        links = await _discreetly(url, super()._ls_real(url, detail=True, **options))
        # An index page also links to itself, sorted in other ways.
        entries = [
            {**link, "name": unquote(link["name"]).rstrip("/")}
            for link in links
            if isinstance(link, dict) and "?" not in link["name"]
        ]
        return entries if detail else sorted(entry["name"] for entry in entries)

    async def _get_file(self, rpath: str, lpath: str, **options: Any) -> None:
        await _discreetly(rpath, super()._get_file(rpath, lpath, **options))

    async def _put_file(self, lpath: str, rpath: str, **options: Any) -> None:
        await _discreetly(rpath, super()._put_file(lpath, rpath, **options))

    async def _pipe_file(self, path: str, value: bytes, **options: Any) -> None:
        await _discreetly(path, super()._pipe_file(path, value, **options))

    def _open(self, path: str, mode: str = "rb", **_: Any) -> io.IOBase:
        if mode != "rb":
            raise OSError(f"Cannot write to {path}. Write to a local file, or to S3.")
        info = self.info(path)
        if info["partial"]:
            return AbstractBufferedFile(self, path, size=info["size"])
        return io.BytesIO(self.cat_file(path))


async def _discreetly(url: str, request: Awaitable[_Result]) -> _Result:
    """The request's result. aiohttp's errors quote the whole URL, so none of them gets out."""
    try:
        return await request
    except aiohttp.ClientResponseError as error:
        failure = _answered(url, error.status)
    except FileNotFoundError:
        failure = _answered(url, 404)
    except aiohttp.ClientConnectorError as error:
        failure = ConnectionError(f"Cannot reach {url}: {error.os_error}.")
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        failure = ConnectionError(f"The request for {url} failed ({type(error).__name__}).")
    # Raised out here, it has no context to be printed or pickled with it.
    raise failure


def _answered(url: str, status: int) -> OSError:
    if status in (404, 410):
        return FileNotFoundError(f"There is no file {url!r}.")
    if status in (400, 401, 403):
        return PermissionError(
            f"The server refused {url} (HTTP {status}). If the link is signed, it may have expired."
        )
    return ConnectionError(f"The server did not deliver {url} (HTTP {status}). Try again later.")
