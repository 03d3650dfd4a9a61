"""One of our tools as LangChain's. In a graph that has a checkpointer, it waits for approval with `interrupt()`."""

from typing import Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, ToolException

from hermes_runner.adapters.offer import OfferedTool, ToolReply
from hermes_runner.calls.caller import Answer, Caller
from hermes_runner.results.outcome import Pause

# LangGraph has no public way for a node to read what it asked before it was resumed.
_CHECKPOINTER, _TASK, _INTERRUPT = "__pregel_checkpointer", "__pregel_task_id", "__interrupt__"


class ConfinedTool(BaseTool):  # type: ignore[misc]
    """This is no `StructuredTool`, which would keep arguments named `config`, `run_manager` or `self` for itself."""

    _offer: OfferedTool

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self._parse_input(tool_input, tool_call_id), tool_call_id), {}

    def _run(self, arguments: dict[str, Any], call_id: str | None, /) -> Any:
        node = _Node(self.name, arguments, call_id)
        saved = node.checkpointer.get_tuple(node.checkpoint) if node.checkpointer else None
        reply = self._offer.call(arguments, node.caller(saved))
        if reply.pause:
            reply = self._offer.call(arguments, node.ask(reply.pause))
        return _content(reply), reply.files or None

    async def _arun(self, arguments: dict[str, Any], call_id: str | None, /) -> Any:
        node = _Node(self.name, arguments, call_id)
        saved = await node.checkpointer.aget_tuple(node.checkpoint) if node.checkpointer else None
        reply = await self._offer.acall(arguments, node.caller(saved))
        if reply.pause:
            reply = await self._offer.acall(arguments, node.ask(reply.pause))
        return _content(reply), reply.files or None


class _Node:
    """The graph's node that makes one call. On resuming, LangGraph runs it again from its start."""

    def __init__(self, tool: str, arguments: dict[str, Any], call_id: str | None) -> None:
        self._config = ensure_config().get("configurable", {})
        self._tool, self._arguments, self._call_id = tool, arguments, call_id
        self._was_paused = False
        self.checkpointer = self._config.get(_CHECKPOINTER)

    @property
    def checkpoint(self) -> dict[str, Any]:
        checkpoints = self._config["checkpoint_map"]
        innermost = max(checkpoints, key=len)
        return {"configurable": {**self._config, "checkpoint_ns": innermost, "checkpoint_id": checkpoints[innermost]}}

    def caller(self, saved: Any) -> Caller:
        """It has the answer, if this is the call that the node paused for. That holds even if none is needed now."""
        caller = Caller(tool_call_id=self._call_id, can_pause=bool(self.checkpointer))
        for shown in self._questions(saved):
            self._was_paused = True
            is_same = (shown["tool"], shown["tool_call_id"]) == (self._tool, self._call_id)
            if is_same and (self._call_id or shown["arguments"] == self._arguments):
                return caller._replace(answer=Answer(_interrupt(shown) is True, shown["terms"], shown["arguments"]))
        return caller

    def ask(self, pause: Pause) -> Caller:
        """Pauses the graph. It returns only where the node can't pause, with a caller who will be refused.

        A second pause would run the node's approved call again, and an answer that comes at once is another question's.
        """
        if not self._was_paused:
            _interrupt({**pause._asdict(), "tool_call_id": self._call_id})
        return Caller(tool_call_id=self._call_id, answer=Answer(True, terms=""))

    def _questions(self, saved: Any) -> list[dict[str, Any]]:
        writes = saved.pending_writes if saved else ()
        own = [value for task, channel, value in writes if (task, channel) == (self._config[_TASK], _INTERRUPT)]
        values = [each.value for interrupts in own for each in interrupts]
        return [value for value in values if isinstance(value, dict) and {*value} == {*Pause._fields, "tool_call_id"}]


def make_tool(offer: OfferedTool) -> ConfinedTool:
    tool = ConfinedTool(
        name=offer.name,
        description=offer.description,
        args_schema={"properties": {}, **offer.parameters},  # LangChain looks this key up.
        handle_tool_error=True,
        response_format="content_and_artifact",
    )
    tool._offer = offer
    return tool


def _interrupt(question: dict[str, Any]) -> object:
    # LangChain can be installed without LangGraph.
    from langgraph.types import interrupt  # type: ignore[import-not-found]

    return interrupt(question)


def _content(reply: ToolReply) -> str | list[dict[str, str]]:
    if reply.failed:
        raise ToolException(reply.text)
    if not reply.images:
        return reply.text
    images = [{"type": "image", "base64": image.base64, "mime_type": image.media_type} for image in reply.images]
    return [{"type": "text", "text": reply.text}, *images]
