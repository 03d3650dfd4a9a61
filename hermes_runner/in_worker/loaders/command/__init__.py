"""Loads a `command`: starts a stdio MCP server as the worker's child, and registers its tools.

The server shares the worker's sandbox, so all that it sends is parsed under the sandbox's limits.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from hermes_runner.in_worker.loaders.command import definitions
from hermes_runner.in_worker.loaders.command.server import Server
from hermes_runner.registry import finish, registry
from hermes_sandbox.faults import rejected


def load(setup: Mapping[str, Any], remark: Callable[[str], None]) -> None:
    if setup["trouble"]:
        raise rejected("load_failed", setup["trouble"])
    server = Server(setup, remark)
    finish(server.load())
    for own_name, schema in server.tools.items():
        name = definitions.offered_name(setup["prefix_names"], own_name)
        handler = functools.partial(server.call, own_name)
        registry.register(name, setup["name"], {"name": name, **schema}, handler, is_async=True)
