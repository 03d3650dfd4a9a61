"""One of our tools as pydantic-ai's. It waits for approval as a deferred call."""

from typing import Any

from pydantic_ai import ApprovalRequired, BinaryContent, ModelResponse, RunContext, Tool, ToolReturn, ToolReturnPart
from pydantic_ai.exceptions import ToolFailed, ToolFailedError

from hermes_runner.adapters.offer import SAVED_TERMS, Arguments, OfferedTool
from hermes_runner.calls.caller import Answer, Caller


def make_tool(offer: OfferedTool) -> Any:
    async def call(context: RunContext[Any], /, **arguments: Any) -> Any:
        caller = Caller(tool_call_id=context.tool_call_id, can_pause=True, answer=_answer(context))
        reply = await offer.acall(_as_written(context, arguments), caller)
        if reply.pause:
            _save_terms(context, reply.pause.terms)
            raise ApprovalRequired(reply.pause._asdict())
        if reply.failed and reply.files:  # ToolFailed has no room for them.
            part = ToolReturnPart(offer.name, reply.text, context.tool_call_id, metadata=reply.files, outcome="failed")
            raise ToolFailedError(part)
        if reply.failed:
            raise ToolFailed(reply.text)  # With ModelRetry, a tool's second failure would end the run.
        images = [BinaryContent(image.data, media_type=image.media_type) for image in reply.images]
        value = [reply.text, *images] if images else reply.text
        return ToolReturn(value, metadata=reply.files) if reply.files else value

    return Tool.from_schema(call, offer.name, offer.description, offer.parameters, takes_ctx=True)


def _as_written(context: RunContext[Any], arguments: dict[str, Any]) -> Arguments:
    """pydantic-ai rounds long numbers as it parses, so the model's own text is used if nothing has overridden it."""
    response = _response(context)
    for call in response.tool_calls if response else ():
        if call.tool_call_id == context.tool_call_id and isinstance(call.args, str) and call.args:
            return call.args if call.args_as_dict() == arguments else arguments
    return arguments


def _answer(context: RunContext[Any]) -> Answer | None:
    """pydantic-ai calls no tool after a no. A yes that comes without terms was given to someone else's question."""
    if not context.tool_call_approved:
        return None
    response = _response(context)
    saved = (response.metadata or {}).get(SAVED_TERMS, {}) if response else {}
    terms = saved.get(context.tool_call_id) or (context.tool_call_metadata or {}).get("terms")
    return Answer(True, terms) if terms else None


def _save_terms(context: RunContext[Any], terms: str) -> None:
    """A response's metadata is stored with the history, and is neither written by the model nor sent to it."""
    if response := _response(context):
        response.metadata = response.metadata or {}
        response.metadata.setdefault(SAVED_TERMS, {})[context.tool_call_id] = terms


def _response(context: RunContext[Any]) -> Any:
    """The response in which the model made this call."""
    return next((each for each in reversed(context.messages) if isinstance(each, ModelResponse)), None)
