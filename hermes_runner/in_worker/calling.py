"""`call_tool` and `ToolError`, which tools import from `hermes_runner`."""

import json
from collections.abc import Mapping
from typing import Any

from hermes_runner import strict_json
from hermes_runner.protocol import asks
from hermes_runner.protocol.asks import Ask, Kind
from hermes_runner.results import json_forms
from hermes_sandbox.worker import current_call

_encode = json_forms.encoder(allow_nan=False)


class ToolError(Exception):
    """A tool that was called has failed. `result` is all that a model would have been given."""

    def __init__(self, message: str, error_type: str = "tool_error", result: Any = None) -> None:
        super().__init__(message)
        self.error_type = error_type
        self.result = {"error": message, "error_type": error_type} if result is None else result


ToolError.__module__ = "hermes_runner"


def call_tool(name: str, arguments: Mapping[str, Any] | None = None) -> Any:
    """Call another tool for the current call's caller, and return its parsed result. The sandbox needs `calls`.

    It blocks, and calls from several threads run side by side. Raises ToolError.
    """
    if current_call.asker is None:
        reason = "this sandbox may not call tools. To allow it, set calls in its section of hermes.toml"
        raise ToolError(f"{name} was not run, because {reason}.", "denied")
    try:
        text = _encode({} if arguments is None else arguments).encode(errors="surrogatepass")
    except (TypeError, ValueError, RecursionError) as error:
        message = f"{name} was given invalid arguments: they are not JSON ({error})"
        raise ToolError(message, "invalid_arguments") from None
    try:
        label, body = asks.split_answer(current_call.ask(Ask(Kind.CALL, name, text).encode()))
    except current_call.AskError as error:
        raise ToolError(f"{name} can't be called, because {error}.", "unavailable") from None
    result = json.loads(body, parse_float=_exact)
    if label == "ok":
        return result
    own_type = result.get("error_type")
    raise ToolError(str(result["error"]), own_type if isinstance(own_type, str) else label, result)


def _exact(literal: str) -> Any:
    try:
        return strict_json.as_float(literal)
    except strict_json.InexactError:
        from decimal import Decimal  # Few workers ever need it.

        return Decimal(literal)


def result_shape(name: str) -> Any:
    """The JSON Schema of a typed function's result, or None. It may have to wait for that tool's worker."""
    try:
        return json.loads(asks.split_answer(current_call.ask(Ask(Kind.SHAPE, name, b"").encode()))[1])
    except current_call.AskError:
        return None


def list_tools(known_version: str) -> tuple[str, bytes]:
    """Gives a version, and the schemas of the tools that may be called now, unless that version is the known one."""
    try:
        return asks.split_answer(current_call.ask(Ask(Kind.LIST, known_version, b"").encode()))
    except current_call.AskError:
        return "", b"[]"
