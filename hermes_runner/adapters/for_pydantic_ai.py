"""One of our tools as pydantic-ai's."""

from typing import Any

from pydantic_ai import BinaryContent, Tool
from pydantic_ai.exceptions import ToolFailed

from hermes_runner.adapters.offer import OfferedTool


def make_tool(offer: OfferedTool) -> Any:
    async def call(**arguments: Any) -> Any:
        reply = await offer.acall(arguments)
        if reply.failed:
            raise ToolFailed(reply.text)  # with ModelRetry, a tool's second failure would end the run
        if not reply.images:
            return reply.text
        return [reply.text, *(BinaryContent(image.data, media_type=image.media_type) for image in reply.images)]

    return Tool.from_schema(call, offer.name, offer.description, offer.parameters)
