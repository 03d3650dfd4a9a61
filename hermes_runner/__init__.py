"""Run the tools that LLM agents call in confined worker processes.

The names in `__all__` are the public Python API. They load on first use, since workers import this package too.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hermes_runner.errors import ConfigError, RunnerError
    from hermes_runner.in_worker.calling import ToolError, call_tool
    from hermes_runner.in_worker.file import File
    from hermes_runner.in_worker.progress import progress
    from hermes_runner.in_worker.typed.decorator import tool
    from hermes_runner.runner import Runner
    from hermes_runner.session import Session
    from hermes_runner.toolset_api import create_custom_toolset, get_toolset_info, print_toolset_tree, validate_toolset

__version__ = "0.2.0"
__all__ = [
    "ConfigError",
    "File",
    "Runner",
    "RunnerError",
    "Session",
    "ToolError",
    "call_tool",
    "create_custom_toolset",
    "get_toolset_info",
    "print_toolset_tree",
    "progress",
    "tool",
    "validate_toolset",
]

_HOMES = {
    "ConfigError": "errors",
    "RunnerError": "errors",
    "Runner": "runner",
    "Session": "session",
    "ToolError": "in_worker.calling",
    "call_tool": "in_worker.calling",
    "File": "in_worker.file",
    "progress": "in_worker.progress",
    "tool": "in_worker.typed.decorator",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'toolset_api')}"), name)
