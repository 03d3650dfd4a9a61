"""One of our tools as the OpenAI Agents SDK's."""

from typing import Any

from agents import FunctionTool, SpanError, ToolOutputImage, ToolOutputText, get_current_span

from hermes_runner.adapters.offer import OfferedTool


def make_tool(offer: OfferedTool) -> Any:
    async def call(_context: object, arguments: str) -> Any:
        reply = await offer.acall(arguments or {})
        if reply.failed:
            _mark_span(offer.name)  # an exception would end the run
        if not reply.images:
            return reply.text
        urls = (f"data:{image.media_type};base64,{image.base64}" for image in reply.images)
        return [ToolOutputText(text=reply.text), *(ToolOutputImage(image_url=url) for url in urls)]

    # A strict schema would make every optional argument required.
    return FunctionTool(offer.name, offer.description, offer.parameters, call, strict_json_schema=False)


def _mark_span(name: str) -> None:
    """Mark the span as failed. It gets no error text, as a run may keep its tools' data out of traces."""
    span = get_current_span()
    if span is not None:
        span.set_error(SpanError(message="The tool returned an error", data={"tool_name": name}))
