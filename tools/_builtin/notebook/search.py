"""Ranks the tools that code may call by their relevance to some words, with SQLite's FTS5."""

import contextlib
import itertools
import re
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from hermes_runner.errors import nearest
from hermes_runner.in_worker import calling
from tools._builtin.notebook.signatures import Described, Tool
from tools._builtin.notebook.tool_functions import callable_tools

_MOST_MATCHES = 8
_MOST_WORDS = 50
_LONGEST_DESCRIPTION = 2000
_CASE_CHANGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_DEEPEST = 6
_TIME_FOR_SHAPES = 5.0

# Each field has an index of its own, so that a long description doesn't count against a match in the name.
_WEIGHTS = {"names": 1.0, "descriptions": 1.0, "arguments": 0.5}
_FILLERS = (
    "a am an and are as at be by did do does for from how i in into is it its me my of on or that the these this to "
    "was what which who with"
)
# Tools are named with any of these words for the same thing.
_SYNONYMS = (
    "create add new make insert",
    "get read fetch retrieve show view",
    "list all",
    "search find query lookup",
    "update edit change modify set",
    "delete remove",
    "copy duplicate",
    "send post",
    "write save",
    "run execute",
    "folder directory",
)
_SYNONYM_WEIGHT = 0.5


def answer(query: str) -> dict[str, Any]:
    tools = callable_tools()
    best_tools = _with_shapes({name: tools[name] for name in ranked(tools, query)})
    if found := [Described(name, tool) for name, tool in best_tools.items()]:
        matches = [{"signature": each.line, "description": _start_of(each.docstring)} for each in found]
        return {"tools": matches, "usage": "In execute_code: from hermes_tools import NAME"}
    names: dict[str, list[str]] = {}
    for name, tool in tools.items():
        names.setdefault(tool["toolset"], []).append(name)
    note = "Search for one of these names to get its signature." if tools else "Code can call no tools here."
    return {"tools": [], "note": f"Nothing matches. {note}" if query.strip() else note, "names": names}


def _with_shapes(tools: dict[str, Tool]) -> dict[str, Tool]:
    """A typed function's shape comes from its worker, and a search goes without it if that is busy or slow to start."""

    def add_shape(name: str) -> None:
        tools[name] = {**tools[name], "outputSchema": calling.result_shape(tools[name]["name"])}

    lacking = [name for name, tool in tools.items() if "outputSchema" not in tool]
    threads = [threading.Thread(target=add_shape, args=[name], daemon=True) for name in lacking]
    deadline = time.monotonic() + _TIME_FOR_SHAPES
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(deadline - time.monotonic())
    return tools


def best(query: str) -> list[str]:
    return ranked(callable_tools(), query)


def ranked(tools: Mapping[str, Tool], query: str) -> list[str]:
    """A tool's own name finds it first, and a misspelt one finds the nearest."""
    words = list(dict.fromkeys(re.findall(r"[^\W_]+", f"{query} {_split(query)}".lower())))[:_MOST_WORDS]
    words = [word for word in words if word not in _FILLERS.split()] or words
    scores: dict[str, float] = defaultdict(float)
    with contextlib.closing(_index(tools)) as index:
        for word, (field, weight) in itertools.product(words, _WEIGHTS.items()):
            for function, score in _matches(index, field, word).items():
                scores[function] += weight * score
    exact = [name for name, tool in tools.items() if query.strip() in (name, tool["name"])]
    found = list(dict.fromkeys([*exact, *sorted(scores, key=lambda name: (-scores[name], name))]))
    return found[:_MOST_MATCHES] or nearest(query.strip(), tools, 3)


def _index(tools: Mapping[str, Tool]) -> sqlite3.Connection:
    index = sqlite3.connect(":memory:")
    for field in _WEIGHTS:
        index.execute(f"CREATE VIRTUAL TABLE {field} USING fts5(function UNINDEXED, text, tokenize = porter)")
    for function, tool in tools.items():
        name = _split(f"{function} {tool.get('title') or ''} {tool['toolset']}")
        texts = name, str(tool.get("description") or ""), " ".join(_words_in(tool.get("parameters"), _DEEPEST))
        for field, text in zip(_WEIGHTS, texts, strict=True):
            index.execute(f"INSERT INTO {field} VALUES (?, ?)", (function, text.encode(errors="replace").decode()))
    return index


def _matches(index: sqlite3.Connection, field: str, word: str) -> dict[str, float]:
    """Each tool's score is that of its best match, among the word and its synonyms."""
    group = next((line.split() for line in _SYNONYMS if word in line.split()), [word])
    scores: dict[str, float] = {}
    for each in group:
        rows = index.execute(f"SELECT function, -bm25({field}) FROM {field} WHERE {field} MATCH ?", [f'"{each}"'])
        for function, score in rows:
            scores[function] = max(scores.get(function, 0), score * (1 if each == word else _SYNONYM_WEIGHT))
    return scores


def _words_in(schema: Any, depth: int) -> Iterator[str]:
    """The names, descriptions and choices in a schema, and in those inside it."""
    inner = schema if isinstance(schema, list) else []
    if isinstance(schema, dict):
        yield from (str(schema[key]) for key in ("description", "enum") if key in schema)
        inner = [schema[key] for key in ("items", "anyOf", "oneOf", "allOf") if key in schema]
        for named in (schema.get("properties"), schema.get("$defs")):
            if isinstance(named, dict):
                yield from map(_split, named)
                inner += named.values()
    for each in inner if depth else ():
        yield from _words_in(each, depth - 1)


def _split(name: str) -> str:
    return _CASE_CHANGE.sub(" ", name)


def _start_of(docstring: str) -> str:
    if len(docstring) <= _LONGEST_DESCRIPTION:
        return docstring
    return f"{docstring[:_LONGEST_DESCRIPTION]}… The function's __doc__ has the rest."
