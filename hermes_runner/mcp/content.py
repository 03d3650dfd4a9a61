"""A call's result as MCP content blocks."""

from urllib.parse import quote

from mcp import types

from hermes_runner.text import presentation
from hermes_runner.text.attachments import Attachment

_FIRST_WITH_AUDIO = "2025-03-26"


def blocks(result: str, revision: str) -> list[types.ContentBlock]:
    return [_block(part, revision) for part in presentation.parts(result)]


def _block(part: str | Attachment, revision: str) -> types.ContentBlock:
    if isinstance(part, str):
        return types.TextContent(text=part)
    if part.is_image:
        return types.ImageContent(data=part.base64, mime_type=part.media_type)
    if part.media_type.startswith("audio/") and revision >= _FIRST_WITH_AUDIO:
        return types.AudioContent(data=part.base64, mime_type=part.media_type)
    uri = f"attachment:///{quote(part.name)}"  # with file:, a tool could point a client at the client's own files
    text = part.text
    if text is not None:
        return types.EmbeddedResource(
            resource=types.TextResourceContents(uri=uri, mime_type=part.media_type, text=text)
        )
    blob = types.BlobResourceContents(uri=uri, mime_type=part.media_type, blob=part.base64)
    return types.EmbeddedResource(resource=blob)
