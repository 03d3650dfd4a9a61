"""A server's result, as what a handler would have returned."""

import base64
from typing import Any

from hermes_runner import strict_json
from hermes_runner.in_worker.loaders.command.connection import Message
from hermes_runner.results import media_types
from hermes_sandbox.faults import rejected


def as_result(answer: Message, has_output_schema: bool) -> str:
    """The result is text already, since `json` would round the long numbers in it."""
    blocks = answer.get("content") or []
    if not isinstance(blocks, list):
        raise rejected("bad_result", "the content of its server's answer is not a list")
    parts = [_part(block) for block in blocks]
    texts = [part["text"] for part in parts if part["type"] == "text"]
    has_files = len(texts) < len(parts)
    structured = answer.get("structuredContent")

    if answer.get("isError"):
        failure = _failure("\n".join(texts), structured)
        files = [part for part in parts if part["type"] != "text"]
        return strict_json.as_written({**failure, "_multimodal": True, "content": files} if files else failure)
    if structured is not None and not has_files and (has_output_schema or not parts):
        if isinstance(structured, dict) and structured.get("error"):  # By itself, this would read as a failure.
            text = {"type": "text", "text": strict_json.as_written(structured)}
            return strict_json.as_written({"_multimodal": True, "content": [text], "structuredContent": structured})
        return strict_json.as_written(structured)
    if not has_files and len(texts) <= 1:
        return "".join(texts)
    result = {"_multimodal": True, "content": parts}
    if structured is not None and has_output_schema:
        result["structuredContent"] = structured
    return strict_json.as_written(result)


def _failure(text: str, structured: object) -> Message:
    failure: Message = {"error": text or "The server reported an error, with no message."}
    if structured is not None:
        failure["details"] = structured
    return failure


def _part(block: object) -> Message:
    match block:
        case {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "image" | "audio", "data": str(data), "mimeType": str(media_type)}:
            return _file("", media_type, data)
        case {"type": "resource", "resource": {"blob": str(data)} as resource}:
            return _file(_name(resource), resource.get("mimeType") or media_types.UNKNOWN, data)
        case {"type": "resource", "resource": {"text": str(text)} as resource}:
            data = base64.b64encode(text.encode(errors="replace")).decode()
            return _file(_name(resource), resource.get("mimeType") or "text/plain", data)
    return {"type": "text", "text": strict_json.as_written(block)}  # a link, or a kind that is new


def _name(resource: dict[Any, Any]) -> str:
    return str(resource.get("uri", "")).rpartition("/")[2]


def _file(name: str, media_type: object, data: str) -> Message:
    url = f"data:{str(media_type).replace('; ', ';')};base64,{data}"
    if url.startswith("data:image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": name, "file_data": url}}
