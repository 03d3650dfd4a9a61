"""Loads a `command`: starts a stdio MCP server as the worker's child, and registers its tools.

The server shares the worker's sandbox, so all that it sends is parsed under the sandbox's limits.
"""

from collections.abc import Callable

from hermes_runner.in_worker.loaders.command.server import Server
from hermes_runner.protocol import setups
from hermes_runner.registry import finish
from hermes_sandbox.faults import rejected


def load(setup: setups.Setup, remark: Callable[[str], None]) -> Server:
    if trouble := setups.read(setups.CommandSetup, setup).trouble:
        raise rejected("load_failed", trouble)
    server = Server(setup, remark)
    finish(server.load())
    server.register()
    return server
