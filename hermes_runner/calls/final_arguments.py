"""Settles a call's arguments before anyone is asked about them, so that what is approved is what runs."""

from dataclasses import replace
from typing import Any

from hermes_runner import strict_json
from hermes_runner.calls.attempt import Attempt
from hermes_runner.loading.runtime import Runtime
from hermes_runner.protocol import requests
from hermes_runner.strict_json import MAX_VALUE_DEPTH, too_deep
from hermes_sandbox.faults import Cause, Fault, FaultError
from hermes_sandbox.parent.call import Call
from hermes_sandbox.parent.waiting import Steps

_TYPES = {str: ("string",), bool: ("boolean",), int: ("integer", "number"), float: ("number",)}
_GROWTH = 1024  # bytes, besides a share of their size, that repairing arguments and writing them out again may add


def settle(attempt: Attempt, must_check: bool, runtime: Runtime) -> Steps[tuple[bytes, dict[str, Any]]]:
    """Returns the text that the handler will get, and its value to show. Raises FaultError.

    A worker repairs arguments that its schema refuses, which must not happen after a yes. So any that might need it are
    checked and repaired first. Only a worker can do that, as the schema is untrusted. With `must_check` all are,
    so that nobody comes back hours later to a call that could never have run.
    """
    tool, text = attempt.tool, attempt.arguments
    arguments = _parse(text)
    schema = tool.registration.schema.get("parameters")
    if must_check or arguments is None or _may_be_repaired(arguments, schema) or _lacks_required(arguments, schema):
        limits = replace(tool.limits, output=5 * len(text) + _GROWTH)
        request = requests.CheckArguments(tool.name, text)
        check = Call(tool.name, request, limits, attempt.caller.session, is_current=attempt.is_current, read_only=True)
        reply = yield from tool.sandbox.pool.call(check._replace(within=attempt.within))
        if reply.manifest:
            runtime.current.note_manifest(tool.sandbox, reply.manifest)
        text = reply.result()
        arguments = _parse(text)
    if arguments is None:
        raise FaultError(Fault(Cause.PROTOCOL, "it sent checked arguments that are not a JSON object"))
    return text, arguments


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
        value = strict_json.loads_unrounded(text.decode(errors="surrogatepass"))
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
