"""Ranks the tools that code may call by their relevance to some words, with SQLite's FTS5."""

import contextlib
import re
import sqlite3
from collections.abc import Mapping
from typing import Any

from hermes_runner.errors import nearest
from tools._builtin.notebook.signatures import Described, Tool
from tools._builtin.notebook.tool_functions import callable_tools

_MOST_MATCHES = 8
_MOST_WORDS = 50
_LONGEST_DESCRIPTION = 2000
_CASE_CHANGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_RANKED = "SELECT function FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, 0, 6, 3, 2, 0.5), function LIMIT ?"


def answer(query: str) -> dict[str, Any]:
    tools = callable_tools()
    if found := [Described(name, tools[name]) for name in ranked(tools, query)]:
        matches = [{"signature": each.line, "description": _start_of(each.docstring)} for each in found]
        return {"tools": matches, "usage": "In execute_code: from hermes_tools import NAME"}
    names: dict[str, list[str]] = {}
    for name, tool in tools.items():
        names.setdefault(tool["toolset"], []).append(name)
    note = "Search for one of these names to get its signature." if tools else "Code can call no tools here."
    return {"tools": [], "note": f"Nothing matches. {note}" if query.strip() else note, "names": names}


def best(query: str) -> list[str]:
    return ranked(callable_tools(), query)


def ranked(tools: Mapping[str, Tool], query: str) -> list[str]:
    """A tool's own name finds it first, and a misspelt one finds the nearest."""
    words = list(dict.fromkeys(re.findall(r"[^\W_]+", f"{query} {_CASE_CHANGE.sub(' ', query)}")))[:_MOST_WORDS]
    if not words:
        return []
    with contextlib.closing(sqlite3.connect(":memory:")) as index:
        columns = "function UNINDEXED, name, toolset, description, arguments"
        index.execute(f"CREATE VIRTUAL TABLE tools USING fts5({columns}, tokenize = 'porter unicode61')")
        index.executemany("INSERT INTO tools VALUES (?, ?, ?, ?, ?)", (_row(*each) for each in tools.items()))
        matches = index.execute(_RANKED, (" OR ".join(f'"{word}"' for word in words), _MOST_MATCHES)).fetchall()
    exact = [name for name, tool in tools.items() if query.strip() in (name, tool["name"])]
    found = list(dict.fromkeys([*exact, *(name for (name,) in matches)]))
    return found[:_MOST_MATCHES] or nearest(query.strip(), tools, 3)


def _row(function: str, tool: Tool) -> list[str]:
    parameters = tool.get("parameters")
    properties = parameters.get("properties") if isinstance(parameters, dict) else None
    arguments = [
        f"{key} {each.get('description', '')} {each.get('enum', '')}" if isinstance(each, dict) else key
        for key, each in (properties.items() if isinstance(properties, dict) else ())
    ]
    name = _CASE_CHANGE.sub(" ", f"{function} {tool.get('title') or ''}")
    texts = function, name, tool["toolset"], str(tool.get("description") or ""), " ".join(arguments)
    return [text.encode(errors="replace").decode() for text in texts]


def _start_of(docstring: str) -> str:
    if len(docstring) <= _LONGEST_DESCRIPTION:
        return docstring
    return f"{docstring[:_LONGEST_DESCRIPTION]}… The function's __doc__ has the rest."
