"""Schemas and results, in the shapes that model APIs and MCP clients accept."""

import base64
import json
import re
from dataclasses import dataclass
from typing import Any

_SURROGATE = re.compile("[\ud800-\udfff]")
_DATA_URL = re.compile(r"data:(image/[\w.+-]+)(?:;[\w-]+=[^;,]*)*;base64,(.+)", re.DOTALL | re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Image:
    media_type: str
    base64: str


def well_formed(text: str) -> str:
    """Most JSON parsers refuse a whole message for one lone surrogate, escaped or not."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def object_schema(parameters: object) -> dict[str, Any]:
    """Clients refuse every tool unless each schema is an object's. The worker still checks against the original."""
    schema = dict(parameters) if isinstance(parameters, dict) else {}
    required = schema.get("required", [])  # a boolean in draft 3, and anything at all from a worker that lies
    if not (isinstance(required, list) and all(isinstance(name, str) for name in required)):
        del schema["required"]
    if not isinstance(schema.get("$schema", ""), str):
        del schema["$schema"]
    properties = schema.get("properties")
    spelled_out = {
        name: inner if isinstance(inner, dict) else {} if inner else {"not": {}}
        for name, inner in (properties.items() if isinstance(properties, dict) else ())
    }
    return {**schema, "type": "object", "properties": spelled_out}


def parts(result: str) -> list[str | Image]:
    """The text and images of a multimodal result. Any other result is one part, unchanged."""
    if '"_multimodal"' not in result:
        return [result]
    try:
        value = json.loads(result)
    except ValueError:  # a number too long for `int`
        return [result]
    match value:
        case {"_multimodal": True, "content": [_, *_] as content}:
            error = [json.dumps({"error": value["error"]}, ensure_ascii=False)] if value.get("error") else []
            return [well_formed(part) if isinstance(part, str) else part for part in (*error, *map(_part, content))]
    return [result]


def _part(part: object) -> str | Image:
    match part:
        case {"type": "text", "text": str(text)} | str(text):
            return text
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            return _image(url)
    return json.dumps(part, ensure_ascii=False)


def _image(url: str) -> str | Image:
    if not url.lower().startswith("data:"):
        return f"[image: {url}]"  # fetching it would lend a tool the runner's network
    found = _DATA_URL.fullmatch(url)
    try:
        if found and (data := base64.b64decode("".join(found[2].split()), validate=True)):
            return Image(found[1].lower(), base64.b64encode(data).decode())
    except ValueError:
        pass
    return "[an image was left out: its URL is not data:image/TYPE;base64, followed by valid base64]"
