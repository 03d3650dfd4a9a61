"""`web_extract`: fetches pages side by side, and then makes each readable."""

import asyncio
import json
from time import monotonic
from typing import Any

from w3lib.encoding import html_encoding, html_to_unicode

from tools._builtin import fetching, markup
from tools._builtin.fetching import DeniedError, Response, WebError

_ROOM = 800_000  # bytes of JSON for all the pages' text, within the sandbox's 1MB
_LONGEST_URL = 2000
_LONGEST_TITLE = 300
_HURRY_AFTER = 35  # seconds. Pages that are left then get their plain text, to answer within the sandbox's 60
_HTML = ("text/html", "application/xhtml+xml")
_UNTYPED = ("", "application/octet-stream")
_TEXT_ENDINGS = ("json", "xml", "javascript", "yaml", "toml", "x-sh")


async def extract(urls: list[str], char_limit: int) -> dict[str, Any]:
    began = monotonic()
    responses = await asyncio.gather(*map(_fetch, urls))
    results = []
    for url, response in zip(urls, responses, strict=True):
        try:
            if isinstance(response, WebError):
                raise response
            page = _page(response, char_limit, _ROOM // len(urls), hurried=monotonic() - began > _HURRY_AFTER)
        except DeniedError as error:
            page = {"error": str(error), "error_type": "denied"}
        except WebError as error:
            page = {"error": str(error)[:500]}
        results.append({"url": url[:_LONGEST_URL], **page})
    if any("error" not in result for result in results):
        return {"results": results}
    summary = {key: value for key, value in results[0].items() if key != "url"}
    return {**(summary if len(results) == 1 else {"error": "None of the pages could be read."}), "results": results}


async def _fetch(url: str) -> Response | WebError:
    try:
        return await fetching.fetch(url.strip())
    except WebError as error:
        return error


def _page(response: Response, char_limit: int, room: int, hurried: bool) -> dict[str, Any]:
    if not 200 <= response.status < 300:
        raise WebError(f"The server answered with HTTP status {response.status}.")
    if not _is_text(response):
        raise WebError(
            f"It is binary ({response.media_type[:100] or 'of no type'}), and only HTML and text can be read."
        )
    _, text = html_to_unicode(response.content_type, response.body, url=response.url)
    sniffed = response.media_type in _UNTYPED and text.lstrip()[:14].lower().startswith(("<!doctype html", "<html"))
    readable = (
        markup.read(text, response.url, hurried)
        if response.media_type in _HTML or sniffed
        else markup.Readable("", text, False)
    )
    if not readable.text.strip():
        raise WebError("The page has no text. It may need JavaScript, which is not run.")
    content = _fit(readable.text[:char_limit], room)
    return {
        "final_url": response.url[:_LONGEST_URL],
        "title": readable.title[:_LONGEST_TITLE],
        "content": content,
        "truncated": response.truncated or readable.truncated or len(content) < len(readable.text),
    }


def _is_text(response: Response) -> bool:
    kind = response.media_type
    head = response.body[:1024]
    wide = html_encoding(response.content_type, head).startswith("utf-16")
    if head.startswith(b"%PDF-") or (b"\0" in head and not wide):
        return False
    return kind in _UNTYPED or kind.startswith("text/") or kind.endswith(_TEXT_ENDINGS)


def _fit(text: str, room: int) -> str:
    while (size := len(json.dumps(text, ensure_ascii=False).encode())) > room:
        text = text[: len(text) * room // size - 1]
    return text
