"""One of our tools as the OpenAI Agents SDK's. It waits for approval as an interruption of the run."""

from typing import Any

from agents import FunctionTool, SpanError, ToolOutputImage, ToolOutputText, get_current_span

from hermes_runner.adapters.offer import SAVED_TERMS, OfferedTool
from hermes_runner.calls.caller import Answer, Caller

_FILES = "hermes_runner_files"  # A call's context has them under this attribute until the SDK asks for them.


def make_tool(offer: OfferedTool) -> Any:
    async def needs_approval(context: Any, arguments: dict[str, Any], call_id: str) -> bool:
        if call_id in _saved_terms(context, offer.name):
            return True
        if not offer.runner.would_pause(offer.name):
            return False
        reply = await offer.acall(arguments, Caller(tool_call_id=call_id, can_pause=True, only_asks=True))
        if reply.pause:
            _save_terms(context, offer.name, call_id, reply.pause.terms)
        return reply.pause is not None

    async def call(context: Any, arguments: str) -> Any:
        caller = Caller(tool_call_id=context.tool_call_id, answer=_answer(context, offer.name))
        reply = await offer.acall(arguments or {}, caller._replace(can_pause=True))
        if reply.pause:  # A reload has guarded the tool, and it is too late to pause, so this is refused.
            reply = await offer.acall(arguments or {}, caller)
        setattr(context, _FILES, reply.files)
        if reply.failed:
            _mark_span(offer.name)  # An exception would end the run.
        if not reply.images:
            return reply.text
        urls = (f"data:{image.media_type};base64,{image.base64}" for image in reply.images)
        return [ToolOutputText(text=reply.text), *(ToolOutputImage(image_url=url) for url in urls)]

    return FunctionTool(
        offer.name,
        offer.description,
        offer.parameters,
        call,
        strict_json_schema=False,  # A strict schema would make every optional argument required.
        # Given a function, the SDK pauses for any arguments that aren't JSON, so other tools get none.
        needs_approval=needs_approval if offer.runner.would_pause(offer.name) else False,
        custom_data_extractor=_files,
    )


def _files(finished: Any) -> dict[str, Any] | None:
    files = getattr(finished.tool_context, _FILES, None)
    return {"files": files} if files else None


def _answer(context: Any, tool: str) -> Answer | None:
    """The SDK calls no tool after a no. After `always_approve`, a call has the terms of the last that was shown."""
    saved = _saved_terms(context, tool)
    if not saved or context.is_tool_approved(tool, context.tool_call_id) is not True:
        return None
    return Answer(True, saved.get(context.tool_call_id) or [*saved.values()][-1])


def _saved_terms(context: Any, tool: str) -> dict[str, str]:
    """The terms of each call to the tool that has paused, by the call's id."""
    saved = context.tool_input.get(SAVED_TERMS, {}) if isinstance(context.tool_input, dict) else {}
    return dict(saved.get(tool, {}))


def _save_terms(context: Any, tool: str, call_id: str, terms: str) -> None:
    """`tool_input` is the one field that a `RunState` stores whatever the application's own context is."""
    others = {} if context.tool_input is None else context.tool_input
    if isinstance(others, dict):  # An agent that is used as a tool has its own input there.
        saved = {**others.get(SAVED_TERMS, {}), tool: {**_saved_terms(context, tool), call_id: terms}}
        context.tool_input = {**others, SAVED_TERMS: saved}


def _mark_span(name: str) -> None:
    """Mark the span as failed. It gets no error text, as a run may keep its tools' data out of traces."""
    span = get_current_span()
    if span is not None:
        span.set_error(SpanError(message="The tool returned an error", data={"tool_name": name}))
