"""Fetches a URL in bounded time and memory, whatever the server does."""

import asyncio
import functools
import socket
import ssl
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import httpx

from hermes_runner import __version__

LARGEST_BODY = 5 * 1024 * 1024  # after decompression
PATIENCE = 25  # seconds for one URL, redirects included
_MAX_REDIRECTS = 10
_HEADERS = {
    "User-Agent": f"Mozilla/5.0 (compatible; hermes-runner/{__version__})",
    "Accept": "text/html,application/xhtml+xml,application/json;q=0.9,text/*;q=0.9,*/*;q=0.5",
    "Accept-Encoding": "gzip, deflate",
}


class WebError(Exception):
    """The message is for the model."""


class DeniedError(WebError):
    """The sandbox refused the connection."""


@dataclass(frozen=True)
class Response:
    url: str  # after redirects
    status: int
    media_type: str
    content_type: str | None  # the whole header, with any charset
    body: bytes
    truncated: bool


async def fetch(url: str) -> Response:
    """Each URL has a client of its own, so cookies last through its redirects and no further."""
    async with httpx.AsyncClient(headers=_HEADERS, timeout=None, verify=_trust()) as client:
        where = url
        try:
            async with asyncio.timeout(PATIENCE):
                request = client.build_request("GET", url)
                for _ in range(_MAX_REDIRECTS + 1):  # httpx would read each redirect's body, with no cap
                    where = _host_and_port(request.url)
                    response = await client.send(request, stream=True)
                    try:
                        if response.next_request is None:
                            return await _read(response)
                        request = response.next_request
                    finally:
                        await response.aclose()
        except TimeoutError:
            raise WebError(f"{where} did not finish answering in {PATIENCE}s.") from None
        except (httpx.InvalidURL, ValueError) as error:
            raise WebError(f"It is not a valid URL: {error}") from None
        except (httpx.HTTPError, OSError) as error:
            raise _explain(error, where) from error
    raise WebError(f"It redirects more than {_MAX_REDIRECTS} times.")


@functools.cache
def _trust() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _host_and_port(url: httpx.URL) -> str:
    if url.scheme not in ("http", "https") or not url.host:
        raise WebError("Only URLs that start with http:// or https:// can be fetched.")
    port = url.port or (443 if url.scheme == "https" else 80)
    if not 0 < port < 65536:
        raise ValueError("a port is from 1 to 65535")
    return f"[{url.host}]:{port}" if ":" in url.host else f"{url.host}:{port}"


async def _read(response: httpx.Response) -> Response:
    """httpx decompresses with no cap, and a megabyte of gzip can hold a gigabyte."""
    raw = bytearray()
    async for chunk in response.aiter_raw():
        raw += chunk
        if len(raw) > LARGEST_BODY:
            break
    body = bytes(raw)
    whole = len(raw) <= LARGEST_BODY
    for coding in reversed(response.headers.get_list("content-encoding", split_commas=True)):
        body, complete = _decompress(body, coding.lower())
        whole &= complete
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    url = str(response.url.copy_with(userinfo=b""))
    content_type = response.headers.get("content-type")
    return Response(url, response.status_code, media_type, content_type, body[:LARGEST_BODY], not whole)


def _decompress(data: bytes, coding: str) -> tuple[bytes, bool]:
    """Returns the decompressed body, and whether that is all of it."""
    if coding in ("br", "zstd", "compress"):
        raise WebError(f"The server compressed it with {coding}, which was not asked for.")
    if coding not in ("gzip", "x-gzip", "deflate") or not data:  # some servers put a character set here
        return data, True
    for window in (zlib.MAX_WBITS | 32, -zlib.MAX_WBITS):  # either header, or none: "deflate" is sent both ways
        body = bytearray()
        rest = data
        try:
            while True:
                inflater = zlib.decompressobj(window)
                body += inflater.decompress(rest, LARGEST_BODY + 1 - len(body))
                rest = inflater.unused_data
                if len(body) > LARGEST_BODY or not rest.startswith(b"\x1f\x8b"):
                    return bytes(body), inflater.eof and len(body) <= LARGEST_BODY
        except zlib.error:
            continue
    raise WebError(f"The server says that it is compressed with {coding}, but it is damaged or isn't.")


def _explain(error: BaseException, where: str) -> WebError:
    causes = list(_causes(error))
    if any(isinstance(cause, PermissionError) for cause in causes):
        return DeniedError(
            f"The sandbox doesn't allow connecting to {where}. The operator can grant it with network under "
            "[sandbox.web] in hermes.toml."
        )
    if any(isinstance(cause, socket.gaierror) for cause in causes):
        return WebError(f"There is no host {where.rpartition(':')[0]}, or the sandbox's network grant leaves it out.")
    if any(isinstance(cause, ConnectionRefusedError) for cause in causes):
        return WebError(f"{where} refused the connection.")
    return WebError(f"Fetching from {where} failed: {str(error)[:300] or type(error).__name__}")


def _causes(error: BaseException) -> Iterator[BaseException]:
    yield error
    behind = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__ or error.__context__]
    for cause in filter(None, behind):
        yield from _causes(cause)
