"""One of our tools as LangChain's."""

from typing import Any

from langchain_core.tools import BaseTool, ToolException

from hermes_runner.adapters.offer import OfferedTool, ToolReply


class ConfinedTool(BaseTool):  # type: ignore[misc]
    """This is no `StructuredTool`, which would keep arguments named `config`, `run_manager` or `self` for itself."""

    _offer: OfferedTool

    def _run(self, /, **arguments: Any) -> Any:
        return _content(self._offer.call(arguments))

    async def _arun(self, /, **arguments: Any) -> Any:
        return _content(await self._offer.acall(arguments))


def make_tool(offer: OfferedTool) -> ConfinedTool:
    schema = {"properties": {}, **offer.parameters}  # LangChain looks this key up
    tool = ConfinedTool(name=offer.name, description=offer.description, args_schema=schema, handle_tool_error=True)
    tool._offer = offer
    return tool


def _content(reply: ToolReply) -> str | list[dict[str, str]]:
    if reply.failed:
        raise ToolException(reply.text)
    if not reply.images:
        return reply.text
    images = [{"type": "image", "base64": image.base64, "mime_type": image.media_type} for image in reply.images]
    return [{"type": "text", "text": reply.text}, *images]
