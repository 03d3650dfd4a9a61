"""Asks a sandbox what its typed functions return. Only a search and hermes.lock need that, so loading leaves it out."""

from dataclasses import replace
from typing import Any

from hermes_runner.catalog import manifest
from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.protocol import requests
from hermes_sandbox.faults import FaultError
from hermes_sandbox.parent.call import Call, OutdatedError
from hermes_sandbox.parent.waiting import Steps

Shapes = dict[str, dict[str, Any]]  # Each tool whose result's shape is known maps to a JSON Schema.


def ask(sandbox: Sandbox, within: tuple[str, ...] = ()) -> Steps[Shapes | None]:
    """Returns None if the sandbox didn't answer."""
    if not any(tool.declared and not tool.definition for tool in sandbox.registrations):
        return {}
    limits = replace(sandbox.policy.limits, timeout=sandbox.policy.limits.load_timeout)
    call = Call("", requests.DescribeResults(), limits, read_only=True, within=within)
    try:
        reply = yield from sandbox.manifest_pool.call(call)
        shapes = manifest.read_object(reply.result())
    except (FaultError, OutdatedError):
        return None
    return {name: shape for name, shape in shapes.items() if isinstance(shape, dict)}
