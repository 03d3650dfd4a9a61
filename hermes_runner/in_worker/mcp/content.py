"""A server's result, as what a handler would have returned."""

import base64
import json
from collections.abc import Sequence
from typing import Any

from hermes_runner import strict_json
from hermes_runner.in_worker.mcp.connection import Message
from hermes_runner.results import media_types
from hermes_sandbox.faults import rejected

_NO_MESSAGE = "The server reported an error, with no message."


def as_result(result: Message, has_output_schema: bool) -> str:
    """Text and structured content are both kept, unless one says no more than the other.

    The result is text already, since `json` would round the long numbers in it.
    """
    blocks = result.get("content") or []
    if not isinstance(blocks, list):
        raise rejected("bad_result", "the content of its server's answer is not a list")
    parts = [_part(block) for block in blocks]
    texts = [part["text"] for part in parts if part["type"] == "text"]
    files = [part for part in parts if part["type"] != "text"]
    structured = result.get("structuredContent")

    if result.get("isError"):
        failure = _failure("\n".join(texts), structured)
        return strict_json.as_written({**failure, "_multimodal": True, "content": files} if files else failure)
    if structured is not None and not files and (has_output_schema or not texts):
        more = "\n".join(text for text in texts if not _is_in(text, structured))
        return strict_json.as_written(_success(structured, {"_text": more} if more else {}))
    if not files and len(texts) <= 1:
        return _from_text("".join(texts), structured)
    if structured is None:
        return strict_json.as_written({"_multimodal": True, "content": parts})
    if not _is_shown(structured, texts, blocks):  # A model is given only the parts.
        parts.append({"type": "text", "text": strict_json.as_written(structured)})
    return strict_json.as_written({"_multimodal": True, "content": parts, "structuredContent": structured})


def as_failure(error: Message) -> str:
    return strict_json.as_written(_failure(str(error.get("message") or ""), error.get("data")))


def _failure(text: str, details: object) -> Message:
    failure: Message = {"error": text or _NO_MESSAGE}
    if details is not None:
        failure["details"] = details
    return failure


def _from_text(text: str, structured: object) -> str:
    value = _value_of(text)
    more = {} if structured is None or structured in (value, {"result": text}) else {"structuredContent": structured}
    success = _success(value, more)
    return text if success is value else strict_json.as_written(success)


def _success(value: Any, more: Message) -> Any:
    """The value with more members. It goes under `result` if it has no room for them, or would read as a failure."""
    if not isinstance(value, dict):
        return {"result": value, **more} if more else value
    if value.get("error") or not more.keys().isdisjoint(value):
        return {"result": value, **more}
    return {**value, **more} if more else value


def _is_in(text: str, structured: object) -> bool:
    """SDKs give the whole of a value as text, or its one member, or each of that member's items."""
    members = list(structured.values()) if isinstance(structured, dict) else [structured]
    items = [item for member in members if isinstance(member, list) for item in member]
    value = _value_of(text)
    return any(text == each or value == each for each in (structured, *members, *items))


def _is_shown(structured: object, texts: Sequence[str], blocks: list[Any]) -> bool:
    """Some servers repeat their blocks, files and all, as structured content."""
    values = list(map(_value_of, texts))
    members = list(structured.values()) if isinstance(structured, dict) else [structured]
    return structured in values or all(member in (blocks, texts, values) or member in blocks for member in members)


def _value_of(text: str) -> Any:
    try:
        return json.loads(text, **strict_json.VERBATIM)
    except (ValueError, RecursionError):
        return text


def _part(block: object) -> Message:
    match block:
        case {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "image" | "audio", "data": str(data), "mimeType": str(media_type)}:
            return _file("", media_type, data)
        case {"type": "resource", "resource": {"blob": str(data)} as resource}:
            return _from_resource(resource, media_types.UNKNOWN, data)
        case {"type": "resource", "resource": {"text": str(text)} as resource}:
            return _from_resource(resource, "text/plain", base64.b64encode(text.encode(errors="replace")).decode())
    return {"type": "text", "text": strict_json.as_written(block)}  # a link, or a kind that is new


def _from_resource(resource: dict[Any, Any], usual_type: str, data: str) -> Message:
    uri = str(resource.get("uri", ""))
    return {**_file(uri.rpartition("/")[2], resource.get("mimeType") or usual_type, data), "uri": uri}


def _file(name: str, media_type: object, data: str) -> Message:
    url = f"data:{str(media_type).replace('; ', ';')};base64,{data}"
    if url.startswith("data:image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": name, "file_data": url}}
