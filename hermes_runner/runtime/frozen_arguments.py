"""Fixes a call's arguments before they are shown for approval, so that the handler gets just what was shown."""

import json
from dataclasses import replace
from typing import Any

from hermes_runner.catalog.catalog import Tool
from hermes_runner.catalog.sandbox import Pool
from hermes_runner.text import exact_json
from hermes_runner.text.nesting import MAX_VALUE_DEPTH, too_deep
from hermes_sandbox.faults import Cause, Fault, FaultError
from hermes_sandbox.parent.call import Call
from hermes_sandbox.parent.waiting import Steps

CHECK_ARGUMENTS = " "  # as in `in_worker.entries`

_TYPES = {str: ("string",), bool: ("boolean",), int: ("integer", "number"), float: ("number",)}
_GROWTH = 1024  # bytes, besides a share of their size, that repairing arguments and writing them out again may add


def freeze(call: Call, tool: Tool, pool: Pool) -> Steps[dict[str, Any]]:
    """Turns the call's arguments into text, which nobody can change, and returns a copy to show. Raises FaultError.

    A worker repairs arguments that its schema refuses, which must not happen after a yes. So any that might need it are
    checked and repaired first. Only a worker can do that, as the schema is untrusted.
    """
    text = call.arguments
    if not isinstance(text, bytes):
        text = json.dumps(text, ensure_ascii=False).encode(errors="surrogatepass")
    arguments = _parse(text)
    schema = tool.registration.schema.get("parameters")
    if arguments is None or _may_be_repaired(arguments, schema) or _lacks_required(arguments, schema):
        limits = replace(call.limits, output=5 * len(text) + _GROWTH)
        check = Call(CHECK_ARGUMENTS, text, {**(call.context or {}), "tool": call.name}, limits)
        check.party = call.party
        text = yield from pool.call(check)
        arguments = _parse(text)
    if arguments is None:
        raise FaultError(Fault(Cause.PROTOCOL, "it sent checked arguments that are not a JSON object"))
    call.arguments = text
    return arguments


def _may_be_repaired(arguments: dict[str, Any], schema: Any) -> bool:
    """A repair changes a value's type, so none can apply to a plain value that has the type declared for it."""
    if not schema or not arguments:
        return False
    properties = schema.get("properties") if isinstance(schema, dict) and "$ref" not in schema else None
    for name, value in arguments.items():
        declared = properties.get(name) if isinstance(properties, dict) else None
        if not isinstance(declared, dict) or "$ref" in declared:  # up to draft 7, $ref cancels what is beside it
            return True
        if declared.get("type") not in _TYPES.get(type(value), ()):
            return True
    return False


def _lacks_required(arguments: dict[str, Any], schema: Any) -> bool:
    """Nobody should be asked about a call that will be refused."""
    required = schema.get("required") if isinstance(schema, dict) else None
    return isinstance(required, list) and any(str(name) not in arguments for name in required)


def _parse(text: bytes) -> dict[str, Any] | None:
    if too_deep(text, MAX_VALUE_DEPTH):
        return None
    try:
        value = exact_json.loads_unrounded(text.decode(errors="surrogatepass"))
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
