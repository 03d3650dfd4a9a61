"""`web_search`, through a SearXNG instance or ddgs."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode, urlsplit

from tools._builtin import fetching
from tools._builtin.fetching import DeniedError, WebError

Hit = dict[str, str]


async def through_searxng(instance: str, query: str, limit: int) -> list[Hit]:
    """A denial is left to rise with its cause, so that the runner names the grant. The URL may hold a password."""
    try:
        parts = urlsplit(instance.strip())
        parameters = "&".join(filter(None, [parts.query, urlencode({"q": query, "format": "json"}, errors="replace")]))
        path = parts.path.rstrip("/").removesuffix("/search") + "/search"
        reply = await fetching.fetch(parts._replace(path=path, query=parameters).geturl())
    except DeniedError:
        raise
    except (WebError, ValueError) as error:
        raise WebError(f"The SearXNG instance in SEARXNG_URL can't be used. {error}") from None
    if reply.status != 200:
        advice = " Add json to search.formats in its settings.yml." if reply.status == 403 else ""
        raise WebError(f"The SearXNG instance answered with HTTP status {reply.status}.{advice}")
    try:
        answer = json.loads(reply.body)
        hits = [
            _hit(item.get("title"), item["url"], item.get("content")) for item in answer["results"] if item.get("url")
        ]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise WebError("SEARXNG_URL leads to something that doesn't answer as SearXNG does.") from None
    failed = answer.get("unresponsive_engines")
    if failed and not hits:
        raise WebError(f"Nothing was found, but some of SearXNG's engines failed: {str(failed)[:500]}")
    return hits[:limit]


def through_ddgs(query: str, limit: int) -> list[Hit]:
    from ddgs import DDGS
    from ddgs.exceptions import DDGSException

    try:
        with _client_for_a_sandbox():
            found = DDGS().text(query, max_results=limit)
    except DDGSException as error:
        # It says the same when every engine has turned it away, so this can't be given as an empty list.
        raise WebError(f"The search gave nothing: {str(error)[:500]}") from None
    return [_hit(item.get("title"), item.get("href"), item.get("body")) for item in found[:limit]]


@contextlib.contextmanager
def _client_for_a_sandbox() -> Iterator[None]:
    """ddgs has no settings for its HTTP client, which would look names up over UDP and start a thread for each core."""
    import primp

    os.environ.setdefault("TOKIO_WORKER_THREADS", "2")
    usual = primp.Client
    vars(primp)["Client"] = functools.partial(usual, dns_resolver="system")
    try:
        yield
    finally:
        vars(primp)["Client"] = usual


def _hit(title: Any, url: Any, description: Any) -> Hit:
    return {"title": str(title or "")[:300], "url": str(url or "")[:2000], "description": str(description or "")[:1000]}
