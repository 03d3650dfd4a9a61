"""The built-in toolsets, and Hermes Agent's toolset functions bound to them.

A project's own toolsets.py adds to these. Programs should import the functions from `hermes_runner`, since in a
project's folder `import toolsets` finds the project's file.
"""

import os
from collections.abc import Iterable
from typing import Any

from hermes_runner.catalog.toolset_graph import ToolsetGraph, custom_toolsets, define

TOOLSETS: dict[str, dict[str, Any]] = {
    "text_processing": {
        "description": "Count and clean text, and fetch it from the web",
        "tools": ["word_count", "clean_text"],
        "includes": ["web"],
    },
    "web": {
        "description": "Search the web and read pages",
        "tools": ["web_search", "web_extract"],
        "includes": [],
    },
    "terminal": {
        "description": "Run shell commands and background jobs in the workspace",
        "tools": ["terminal", "process"],
        "includes": [],
    },
    "file": {
        "description": "Read, write, edit and search files in the workspace",
        "tools": ["read_file", "write_file", "patch", "search_files"],
        "includes": [],
    },
    "code_execution": {
        "description": "Run Python that keeps its variables, and that can call the other tools",
        "tools": ["execute_code", "search_tools"],
        "includes": [],
    },
}

_HERE = os.path.realpath(os.path.dirname(__file__))


def get_toolset(name: str) -> dict[str, Any] | None:
    return get_all_toolsets().get(name)


def get_all_toolsets() -> dict[str, dict[str, Any]]:
    return {**custom_toolsets.get(None, {}), **TOOLSETS}


def get_toolset_names() -> list[str]:
    return sorted(get_all_toolsets())


def resolve_toolset(name: str) -> list[str]:
    return resolve_multiple_toolsets([name])


def resolve_multiple_toolsets(names: Iterable[str]) -> list[str]:
    """Every tool, sorted. Raises ConfigError for an unknown name or a cycle."""
    return ToolsetGraph(get_all_toolsets()).tools_of(names)


def get_toolset_info(name: str) -> dict[str, Any] | None:
    return ToolsetGraph(get_all_toolsets()).info(name)


def create_custom_toolset(
    name: str, description: str, tools: Iterable[str] | None = None, includes: Iterable[str] | None = None
) -> None:
    """Add a toolset here, and to every `Runner` that this process makes from now on."""
    TOOLSETS[name] = define(None, name, description, tools, includes)


def validate_toolset(name: str) -> bool:
    """Whether the toolset exists, its includes resolve, and each of its tools loads."""
    from hermes_runner import toolset_api
    from hermes_runner.coexistence import BUILTIN_FOLDER

    # Installed, this file lies in no user's project, so the tools are the current project's.
    installed = os.path.basename(_HERE) == BUILTIN_FOLDER
    return toolset_api.validate_entries(name, None if installed else _HERE, get_all_toolsets())


def print_toolset_tree(name: str | None = None) -> None:
    from hermes_runner import toolset_api

    toolset_api.print_tree(ToolsetGraph(get_all_toolsets()), name)
