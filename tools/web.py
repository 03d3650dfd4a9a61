"""Search the web and read pages."""

import os
from importlib.util import find_spec
from typing import Any

from hermes_runner.installation import missing_extra
from tools.registry import registry, tool_error, tool_result

_DEFAULT_CHARACTERS = 30_000
_DEFAULT_HITS = 5


async def web_extract(args: dict[str, Any]) -> str:
    from tools._builtin import pages

    return tool_result(await pages.extract(args["urls"], int(args.get("char_limit", _DEFAULT_CHARACTERS))))


async def web_search(args: dict[str, Any]) -> str:
    import asyncio

    from tools._builtin import fetching, search_providers

    query = args["query"].strip()
    limit = int(args.get("limit", _DEFAULT_HITS))
    if not query:
        return tool_error("The query is blank.")
    instance = os.environ.get("SEARXNG_URL")
    try:
        if instance:
            return tool_result(results=await search_providers.through_searxng(instance, query, limit))
        return tool_result(results=await asyncio.to_thread(search_providers.through_ddgs, query, limit))
    except fetching.DeniedError:
        raise
    except fetching.WebError as error:
        return tool_error(error)


def _require(package: str) -> bool:
    if find_spec(package) is None:
        raise missing_extra("web", "it")
    return True


registry.register(
    name="web_extract",
    toolset="web",
    schema={
        "name": "web_extract",
        "description": (
            "Fetch web pages and get the main text of each as Markdown. Each URL has its own result or error. Plain "
            "text and JSON come as they are. PDFs and images can't be read, and JavaScript is not run."
        ),
        "parameters": {
            "type": "object",
            "properties": {
                "urls": {
                    "type": "array",
                    "items": {"type": "string"},
                    "minItems": 1,
                    "maxItems": 10,
                    "description": "Addresses that start with http:// or https://.",
                },
                "char_limit": {
                    "type": "integer",
                    "minimum": 1,
                    "default": _DEFAULT_CHARACTERS,
                    "description": "The most characters to return of each page.",
                },
            },
            "required": ["urls"],
            "additionalProperties": False,
        },
    },
    handler=web_extract,
    check_fn=lambda: _require("trafilatura") and _require("w3lib"),
    is_async=True,
)

registry.register(
    name="web_search",
    toolset="web",
    schema={
        "name": "web_search",
        "description": "Search the web, and get each result's title, URL and description.",
        "parameters": {
            "type": "object",
            "properties": {
                "query": {"type": "string", "maxLength": 2000, "description": "What to search for."},
                "limit": {
                    "type": "integer",
                    "minimum": 1,
                    "maximum": 50,
                    "default": _DEFAULT_HITS,
                    "description": "The most results to return.",
                },
            },
            "required": ["query"],
            "additionalProperties": False,
        },
    },
    handler=web_search,
    check_fn=lambda: os.environ.get("SEARXNG_URL") or _require("ddgs"),
    is_async=True,
)
