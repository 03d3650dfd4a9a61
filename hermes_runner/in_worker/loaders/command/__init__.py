"""Loads a `command`: starts a stdio MCP server as the worker's child, and registers its tools.

The server shares the worker's sandbox, so all that it sends is parsed under the sandbox's limits.
"""

from collections.abc import Callable, Mapping
from typing import Any

from hermes_runner.in_worker.loaders.command.server import Server
from hermes_runner.registry import finish
from hermes_sandbox.faults import rejected


def load(setup: Mapping[str, Any], remark: Callable[[str], None]) -> Server:
    if setup["trouble"]:
        raise rejected("load_failed", setup["trouble"])
    server = Server(setup, remark)
    finish(server.load())
    server.register()
    return server
