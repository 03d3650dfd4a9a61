"""One of our tools as LangChain's. In a graph that has a checkpointer, it waits for approval with `interrupt()`."""

import asyncio
import contextlib
import uuid
from collections.abc import Iterator
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, ToolException

from hermes_runner.adapters.offer import OfferedTool, ToolReply
from hermes_runner.calls.caller import Answer, Caller
from hermes_runner.results.outcome import ErrorType, Failure, Pause

# LangGraph has no public way for a node to read what it asked before it was resumed, or to keep anything until then.
_CHECKPOINTER, _TASK, _INTERRUPT = "__pregel_checkpointer", "__pregel_task_id", "__interrupt__"
_SCRATCHPAD, _SEND, _RESUME = "__pregel_scratchpad", "__pregel_send", "__resume__"
_SETTLED = "hermes_runner_settled"  # An answer that has been acted on becomes a dict with this key.
_LARGEST_EXACT, _DIGITS_KEPT = 2**53, 15

_running: dict[asyncio.Event, str | None] = {}  # the async calls that are under way, each with its node's task


class ConfinedTool(BaseTool):  # type: ignore[misc]
    """This is no `StructuredTool`, which would keep arguments named `config`, `run_manager` or `self` for itself."""

    _offer: OfferedTool

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self._parse_input(tool_input, tool_call_id), tool_call_id), {}

    def _run(self, arguments: dict[str, Any], call_id: str | None, /) -> Any:
        _refuse_rounded(self.name, arguments)
        node = _Node(self.name, arguments, call_id)
        saved = node.checkpointer.get_tuple(node.checkpoint) if node.checkpointer else None
        caller = node.caller(saved)
        if node.result is None:
            reply = self._offer.call(arguments, caller)
            node.settle(self._offer.call(arguments, node.ask(reply.pause)) if reply.pause else reply)
            if self._offer.others_may_pause and (note := node.note()):
                node.checkpointer.put_writes(*note)
        return _returned(node.result, self.name, call_id)

    async def _arun(self, arguments: dict[str, Any], call_id: str | None, /) -> Any:
        _refuse_rounded(self.name, arguments)
        node = _Node(self.name, arguments, call_id)
        with node.running():
            saved = await node.checkpointer.aget_tuple(node.checkpoint) if node.checkpointer else None
            caller = node.caller(saved)
            reply = await self._offer.acall(arguments, caller) if node.result is None else None
            if reply and not reply.pause:
                node.settle(reply)
                if self._offer.others_may_pause and (note := node.note()):
                    await node.checkpointer.aput_writes(*note)
        if reply and reply.pause:
            await node.other_calls()
            node.settle(await self._offer.acall(arguments, node.ask(reply.pause)))
        return _returned(node.result, self.name, call_id)


class _Node:
    """The graph's node that makes one call. On each resume or retry, LangGraph runs it again from its start.

    So once the call has had its answer, its result takes that answer's place, and later runs of the node get that.
    The results of its other calls are noted with the checkpointer, so that a pause doesn't make those run twice.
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
        if self._was_paused and self._call_id:
            self.result = next((value for task, _, value in saved.pending_writes if task == self._note_id), None)
        return caller

    @property
    def _note_id(self) -> str:
        """LangGraph passes over the writes of a task that it doesn't know."""
        call = repr((self._config[_TASK], self._tool, self._call_id, self._arguments))
        return str(uuid.uuid5(uuid.NAMESPACE_OID, call))

    def note(self) -> tuple[Any, ...] | None:
        """The arguments for `put_writes`, if the result is worth keeping."""
        if not (self.checkpointer and self._call_id) or self._was_paused:
            return None
        return self.checkpoint, [(_SETTLED, self.result)], self._note_id

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        finished = asyncio.Event()
        _running[finished] = self._config.get(_TASK)
        try:
            yield
        finally:
            del _running[finished]
            finished.set()

    async def other_calls(self) -> None:
        """A pause ends an async node at once, and calls that were still running would be made again."""
        for finished, task in list(_running.items()):
            if task == self._config.get(_TASK):
                await finished.wait()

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


def _refuse_rounded(tool: str, value: Any) -> None:
    """LangChain has parsed the model's text already, so all that shows is a float that is too long to be exact."""
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            _refuse_rounded(tool, member)
    elif isinstance(value, float) and abs(value) >= _LARGEST_EXACT and float(f"{value:.{_DIGITS_KEPT}g}") != value:
        message = f"{tool} was not run, because {value!r} may have been rounded. Send it as an integer or a string."
        raise ToolException(Failure(ErrorType.INVALID_ARGUMENTS, message).outcome(tool).text)


def _returned(result: dict[str, Any], tool: str, call_id: str | None) -> tuple[Any, Any]:
    if not result["failed"]:
        return result["content"], result["files"]
    if result["files"] and call_id:  # An exception has no room for them.
        fields = {"artifact": result["files"], "name": tool, "tool_call_id": call_id, "status": "error"}
        return ToolMessage(result["content"], **fields), None
    raise ToolException(result["content"])


def _content(reply: ToolReply) -> str | list[dict[str, str]]:
    if not reply.images:
        return reply.text
    images = [{"type": "image", "base64": image.base64, "mime_type": image.media_type} for image in reply.images]
    return [{"type": "text", "text": reply.text}, *images]
