"""The loop: ask the model, run its calls, give it the results, until it answers."""

import asyncio
import functools
import uuid
from time import monotonic
from typing import Any, Protocol

from hermes_runner.agent.client import ModelClient, ModelError
from hermes_runner.agent.messages import AssistantMessage, ToolCall, read_message
from hermes_runner.calls.caller import Approver, Caller
from hermes_runner.results.attachments import Attachment
from hermes_runner.results.outcome import ErrorType, Failure, Outcome
from hermes_runner.runner import Runner
from hermes_runner.schemas.offered_schema import object_schema

RESULT_ROOM = 100_000  # characters, for a tool with no max_result_size_chars
_TASK_ROOM = 10_000  # how much of the prompt goes to every call as `user_task`


class Observer(Protocol):
    def said(self, text: str) -> None:
        """What the model wrote alongside its calls."""

    def started(self, call: ToolCall) -> None: ...

    def progressed(self, call: ToolCall, message: str, done: float | None, total: float | None) -> None: ...

    def finished(self, call: ToolCall, outcome: Outcome, seconds: float) -> None: ...

    def warn(self, message: str) -> None: ...


class Conversation:
    """However `ask` ends, the history is one that a server accepts, and it shows every call that was made."""

    def __init__(
        self, runner: Runner, client: ModelClient, observer: Observer, max_turns: int, approve: Approver | None = None
    ) -> None:
        self._approve = approve
        self._runner = runner
        self.client = client
        self._observer = observer
        self._max_turns = max_turns
        self.start_over()

    def start_over(self) -> None:
        self._id = uuid.uuid4().hex
        self._messages: list[dict[str, Any]] = []
        self._call_ids: set[str] = set()

    async def ask(self, prompt: str) -> str:
        """Returns the answer, or raises ModelError. Cancelling it ends the workers of its running calls."""
        self._messages.append({"role": "user", "content": prompt})
        try:
            return await self._take_turns(prompt)
        except BaseException:
            # Many chat templates insist that the user and the assistant speak in turn.
            if self._messages[-1]["role"] == "user":
                self._messages.pop()
            else:
                self._messages.append({"role": "assistant", "content": "[Stopped before answering.]"})
            raise

    async def _take_turns(self, prompt: str) -> str:
        for turn in range(1, self._max_turns + 1):
            choice = await self.client.complete(self._messages, self._tools())
            results = (message["content"] for message in self._messages if message["role"] == "tool")
            reply = read_message(choice, self._call_ids, results)
            if reply.doubt:
                self._observer.warn(f"A call in the answer was taken for a quotation, and not run: {reply.doubt}.")
            if not reply.calls:
                if not reply.text:
                    raise ModelError(f"The model's answer is empty. Its finish_reason is {choice.finish_reason!r}.")
                if reply.cut_short:
                    self._observer.warn("The answer is cut short: the model ran out of context or of output tokens.")
                self._messages.append(reply.message)
                return reply.text
            if reply.text:
                self._observer.said(reply.text)
            if turn < self._max_turns:  # After the last turn, the model would never see the results.
                await self._run_calls(reply, prompt)
        raise ModelError(
            f"The model had no answer within --max-turns {self._max_turns}, and its last calls were not run. "
            "Raise --max-turns, or ask for less at a time."
        )

    def _tools(self) -> list[dict[str, Any]]:
        schemas = (definition["function"] for definition in self._runner.definitions())
        return [
            {"type": "function", "function": {**schema, "parameters": object_schema(schema["parameters"])}}
            for schema in schemas
        ]

    async def _run_calls(self, reply: AssistantMessage, prompt: str) -> None:
        outcomes = {call: _cancelled(call) for call in reply.calls}
        caller = Caller(
            session=self._id, task_id=self._id, user_task=prompt[:_TASK_ROOM], approver=self._approve, is_operator=True
        )

        async def run(call: ToolCall) -> None:
            began = monotonic()
            self._observer.started(call)
            on_progress = functools.partial(self._observer.progressed, call)
            try:
                outcomes[call] = await self._runner.aoutcome(
                    call.name, call.arguments, caller._replace(on_progress=on_progress, tool_call_id=call.id)
                )
            finally:
                self._observer.finished(call, outcomes[call], monotonic() - began)

        try:
            async with asyncio.TaskGroup() as group:
                for call in reply.calls:
                    group.create_task(run(call))
        finally:
            self._messages.append(reply.message)
            for call, outcome in outcomes.items():
                self._messages.append({"role": "tool", "tool_call_id": call.id, "content": self._fit(call, outcome)})

    def _fit(self, call: ToolCall, outcome: Outcome) -> str:
        if outcome.failure:  # An error is short, and useless if cut.
            return outcome.text
        text = "\n".join(map(_for_model, outcome.parts))
        entry = self._runner.registry.get_entry(self._runner.catalog.real_name(call.name))
        room = int((entry and entry.max_result_size_chars) or RESULT_ROOM)
        if len(text) <= room:
            return text
        self._observer.warn(f"The result of {call.name} is cut from {len(text):,} characters to {room:,}.")
        return f"{text[:room]}\n[The result is cut: these are the first {room:,} of its {len(text):,} characters.]"


def _for_model(part: str | Attachment) -> str:
    if isinstance(part, str):
        return part
    if part.is_image:
        return f"[an image ({part.media_type}), which can't be shown here]"
    described = f"a file, {part.name} ({part.media_type}, {len(part.data):,} bytes)"
    text = part.text
    return f"[{described}, which can't be shown here]" if text is None else f"[{described}:]\n{text}"


def _cancelled(call: ToolCall) -> Outcome:
    message = f"{call.name} was cancelled by the user. It may have done part of its work."
    return Failure(ErrorType.CANCELLED, message).outcome(call.name)
