"""Results, in the shapes that model APIs and MCP clients accept."""

import json
import re

from hermes_runner import strict_json
from hermes_runner.results import attachments
from hermes_runner.results.attachments import Attachment

_SURROGATE = re.compile("[\ud800-\udfff]")


def well_formed(text: str) -> str:
    """Most JSON parsers refuse a whole message for one lone surrogate, escaped or not."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def multimodal_parts(result: str) -> list[str | Attachment] | None:
    """Returns None for a result of any other kind."""
    if '"_multimodal"' not in result:
        return None
    try:
        value = json.loads(result, **strict_json.VERBATIM)
    except ValueError:  # It has a number that is too long for `int`.
        return None
    match value:
        case {"_multimodal": True, "content": [_, *_] as content}:
            error = [strict_json.as_written({"error": value["error"]})] if value.get("error") else []
            return [well_formed(part) if isinstance(part, str) else part for part in (*error, *map(_part, content))]
    return None


def _part(part: object) -> str | Attachment:
    match part:
        case {"type": "text", "text": str(text)} | str(text):
            return text
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            return _image(url)
        case {"type": "file", "file": {"file_data": url} as file}:
            return _file(url, file.get("filename"))
    return strict_json.as_written(part)


def _image(url: str) -> str | Attachment:
    if not url.lower().startswith("data:"):
        return f"[image: {url}]"  # fetching it would lend a tool the runner's network
    image = attachments.from_url(url)
    if image and image.is_image:
        return image
    return "[an image was left out: its URL is not data:image/TYPE;base64, followed by valid base64]"


def _file(url: object, name: object) -> str | Attachment:
    file = attachments.from_url(url, name if isinstance(name, str) else "") if isinstance(url, str) else None
    return file or "[a file was left out: its file_data is not data:TYPE;base64, followed by valid base64]"
