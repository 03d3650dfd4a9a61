"""A confined server's own answer, as its client gets it. Only what differs between the two eras is changed."""

from collections.abc import Iterable
from typing import Any

from msgspec import Raw

from hermes_runner.mcp import wire
from hermes_runner.mcp.request import Request
from hermes_runner.mcp.wire import RpcError
from hermes_runner.results import raw_json
from hermes_runner.results.outcome import Outcome
from hermes_runner.results.raw_json import Members

Result = dict[str, Any]

# With these a server could put a question that isn't marked as its own, or name a call that waits for approval.
_OURS_TO_SAY = ("resultType", "inputRequests", "requestState")


def of_tool(outcome: Outcome, request: Request, soft_errors: bool) -> Result:
    """What the runner has to add follows the server's own blocks. Raises RpcError."""
    added = [*filter(None, [outcome.hint]), *outcome.notices]
    if soft_errors and outcome.answer == "error":
        return {"content": [_text(each) for each in (outcome.result, *added)], "isError": False}
    result: Result = _result(outcome, request, added)
    structured = result.get("structuredContent")
    if structured is not None and not request.is_stateless and bytes(structured)[:1] not in b"{n":
        del result["structuredContent"]  # Before the stateless revision it had to be an object.
        if not raw_json.get(result, "content", list):
            added.insert(0, bytes(structured).decode())
    if added:
        result["content"] = [*(raw_json.get(result, "content", list) or ()), *map(_text, added)]
    if soft_errors and outcome.failed:
        result["isError"] = False
    return result


def of_method(outcome: Outcome, request: Request) -> Members:
    """Only a tool's result can report a failure, so here the runner's own is an error too. Raises RpcError."""
    if (failure := outcome.failure) and not outcome.answer:
        message = "\n".join(filter(None, [failure.message, failure.hint]))
        raise RpcError(wire.INTERNAL_ERROR, message, {"error_type": failure.type})
    return _result(outcome, request, filter(None, [outcome.hint]))


def _result(outcome: Outcome, request: Request, remarks: Iterable[str]) -> Members:
    members = raw_json.members(outcome.result.encode())
    if outcome.answer == "error":
        raise _error(members, request, remarks)
    for name in _OURS_TO_SAY:
        members.pop(name, None)
    return members


def _error(error: Members, request: Request, remarks: Iterable[str]) -> RpcError:
    code = raw_json.get(error, "code", int)
    if code == wire.RESOURCE_NOT_FOUND and request.is_stateless and request.method.startswith("resources/"):
        code = wire.INVALID_PARAMS
    message = wire.joined(error["message"], wire.exact("".join(f"\n{remark}" for remark in remarks)))
    return RpcError(code, "The server refused.", body=wire.encode({**error, "code": code, "message": message}))


def _text(text: str) -> Raw:
    return wire.exact({"type": "text", "text": text})
