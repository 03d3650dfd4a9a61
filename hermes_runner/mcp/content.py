"""A call's result as MCP content."""

import json
from typing import Any
from urllib.parse import quote

from hermes_runner.results import presentation
from hermes_runner.results.attachments import Attachment
from hermes_runner.results.outcome import Outcome
from hermes_runner.strict_json import too_deep

_FIRST_WITH_AUDIO = "2025-03-26"
_DEEPEST = 190  # the Python client's parser stops at 200, and a response has levels of its own


def blocks(outcome: Outcome, revision: str) -> list[dict[str, Any]]:
    return [_block(part, revision) for part in outcome.parts]


def structured(outcome: Outcome, output_schema: dict[str, Any]) -> Any:
    """The result's value, or None if it has none to send. Checking it against the schema is left to the client."""
    if too_deep(outcome.result.encode(), _DEEPEST):
        return None
    try:
        value = outcome.structured
        value = json.loads(presentation.well_formed(json.dumps(value, ensure_ascii=False, allow_nan=False)))
    except ValueError:  # A client would round a long number, for example. The text still has it.
        return None
    return value if isinstance(value, dict) == (output_schema["type"] == "object") else None


def _block(part: str | Attachment, revision: str) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if part.is_image:
        return {"type": "image", "data": part.base64, "mimeType": part.media_type}
    if part.media_type.startswith("audio/") and revision >= _FIRST_WITH_AUDIO:
        return {"type": "audio", "data": part.base64, "mimeType": part.media_type}
    uri = f"attachment:///{quote(part.name)}"  # with file:, a tool could point a client at the client's own files
    text = part.text
    body = {"blob": part.base64} if text is None else {"text": text}
    return {"type": "resource", "resource": {"uri": uri, "mimeType": part.media_type, **body}}
