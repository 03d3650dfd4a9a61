"""One of our tools as LangChain's. In a graph that has a checkpointer, it waits for approval with `interrupt()`."""

from typing import Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, ToolException

from hermes_runner.adapters.offer import OfferedTool, ToolReply
from hermes_runner.calls.caller import Answer, Caller
from hermes_runner.results.outcome import Pause

# LangGraph has no public way for a node to read what it asked before it was resumed, or to keep anything until then.
_CHECKPOINTER, _TASK, _INTERRUPT = "__pregel_checkpointer", "__pregel_task_id", "__interrupt__"
_SCRATCHPAD, _SEND, _RESUME = "__pregel_scratchpad", "__pregel_send", "__resume__"
_SETTLED = "hermes_runner_settled"  # An answer that has been acted on becomes a dict with this key.


class ConfinedTool(BaseTool):  # type: ignore[misc]
    """This is no `StructuredTool`, which would keep arguments named `config`, `run_manager` or `self` for itself."""

    _offer: OfferedTool

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self._parse_input(tool_input, tool_call_id), tool_call_id), {}

    def _run(self, arguments: dict[str, Any], call_id: str | None, /) -> Any:
        node = _Node(self.name, arguments, call_id)
        saved = node.checkpointer.get_tuple(node.checkpoint) if node.checkpointer else None
        caller = node.caller(saved)
        if node.result is None:
            reply = self._offer.call(arguments, caller)
            node.settle(self._offer.call(arguments, node.ask(reply.pause)) if reply.pause else reply)
        return _returned(node.result)

    async def _arun(self, arguments: dict[str, Any], call_id: str | None, /) -> Any:
        node = _Node(self.name, arguments, call_id)
        saved = await node.checkpointer.aget_tuple(node.checkpoint) if node.checkpointer else None
        caller = node.caller(saved)
        if node.result is None:
            reply = await self._offer.acall(arguments, caller)
            node.settle(await self._offer.acall(arguments, node.ask(reply.pause)) if reply.pause else reply)
        return _returned(node.result)


class _Node:
    """The graph's node that makes one call. On each resume or retry, LangGraph runs it again from its start.

    So once the call has had its answer, its result takes that answer's place, and later runs of the node get that.
    """

    def __init__(self, tool: str, arguments: dict[str, Any], call_id: str | None) -> None:
        self._config = ensure_config().get("configurable", {})
        self._tool, self._arguments, self._call_id = tool, arguments, call_id
        self._was_paused = False
        self._answered: tuple[int, dict[str, Any]] | None = None  # the answer's place, and its question
        self.checkpointer = self._config.get(_CHECKPOINTER)
        self._answers: list[Any] = self._config[_SCRATCHPAD].resume if self.checkpointer else []
        self.result: Any = None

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
            if is_same and (self._call_id or shown.get("unrepaired", shown["arguments"]) == self._arguments):
                answer = _interrupt(shown)
                if _is_settled(answer):
                    self.result = answer["result"]
                else:
                    self._answered = (len(self._answers) - 1, shown)
                return caller._replace(answer=Answer(answer is True, shown["terms"], shown["arguments"]))
        return caller

    def settle(self, reply: ToolReply) -> None:
        self.result = {"content": _content(reply), "files": reply.files or None, "failed": reply.failed}
        if self._answered:
            place, shown = self._answered
            self._answers[place] = {_SETTLED: shown, "result": self.result}
            self._config[_SEND]([(_RESUME, self._answers)])

    def ask(self, pause: Pause) -> Caller:
        """Pauses the graph. It returns only where the node can't pause, with a caller who will be refused.

        Answers go to questions by their order, which calls in threads don't keep, so a node gets one pause. An answer
        that comes at once is another question's.
        """
        if not self._was_paused:
            question = {**pause._asdict(), "tool_call_id": self._call_id}
            if not self._call_id and pause.arguments != self._arguments:  # Only these identify the call.
                question["unrepaired"] = self._arguments
            _interrupt(question)
        return Caller(tool_call_id=self._call_id, answer=Answer(True, terms=""))

    def _questions(self, saved: Any) -> list[dict[str, Any]]:
        writes = saved.pending_writes if saved else ()
        own = [value for task, channel, value in writes if (task, channel) == (self._config[_TASK], _INTERRUPT)]
        values = [each.value for interrupts in own for each in interrupts]
        values += [answer[_SETTLED] for answer in self._answers if _is_settled(answer)]
        return [value for value in values if isinstance(value, dict) and {*value} >= {*Pause._fields, "tool_call_id"}]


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


def _interrupt(question: dict[str, Any]) -> Any:
    # LangChain can be installed without LangGraph.
    from langgraph.types import interrupt  # type: ignore[import-not-found]

    return interrupt(question)


def _is_settled(answer: object) -> bool:
    return isinstance(answer, dict) and _SETTLED in answer


def _returned(result: dict[str, Any]) -> tuple[Any, Any]:
    if result["failed"]:
        raise ToolException(result["content"])
    return result["content"], result["files"]


def _content(reply: ToolReply) -> str | list[dict[str, str]]:
    if not reply.images:
        return reply.text
    images = [{"type": "image", "base64": image.base64, "mime_type": image.media_type} for image in reply.images]
    return [{"type": "text", "text": reply.text}, *images]
