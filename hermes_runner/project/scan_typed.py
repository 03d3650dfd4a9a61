"""Finds the functions that a file marks with `@tool`, without running it."""

import ast
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

_IMPORT = re.compile(rb"from\s+hermes_runner\s+import\s*(\([^)]*|[^\n]*)\btool\b|hermes_runner\.tool\b")
_MARK = re.compile(rb"^@(?:hermes_runner\.)?tool\b", re.MULTILINE)
_MARKED = re.compile(_MARK.pattern + rb"([^@]{0,2000}?)\bdef\s+(\w+)", re.MULTILINE)

Literal = Callable[[ast.expr], str | None]


class TypedTool(NamedTuple):
    name: str
    toolset: str
    is_async: bool = False


def is_imported(source: bytes) -> bool:
    return _IMPORT.search(source) is not None


def find(reached: Sequence[ast.AST], default_toolset: str, literal: Literal) -> tuple[list[TypedTool], bool]:
    """The tools with literal names, and whether there may be others. `reached` is the code that runs at import."""
    spellings = _spellings(reached)
    uses = [node for node in reached if isinstance(node, ast.Name | ast.Attribute) and _dotted(node) in spellings]
    found = []
    for function in reached if uses else ():
        if not isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        for decorator in function.decorator_list:
            if _dotted(decorator.func if isinstance(decorator, ast.Call) else decorator) not in spellings:
                continue
            keywords = decorator.keywords if isinstance(decorator, ast.Call) else []
            given = {keyword.arg: literal(keyword.value) for keyword in keywords}
            name, toolset = given.get("name", function.name), given.get("toolset", default_toolset)
            if name and toolset and None not in given:  # None stands for **keywords
                found.append(TypedTool(name, toolset, isinstance(function, ast.AsyncFunctionDef)))
    return found, len(found) < len(uses)


def count_marks(source: bytes) -> int:
    return len(_MARK.findall(source))


def guess(source: bytes, default_toolset: str) -> list[TypedTool]:
    """Guess the tools of a file with a syntax error, so that a call to one of them is told of that error."""

    def keyword(name: bytes, arguments: bytes) -> str | None:
        match = re.search(rb"""\b%s\s*=\s*["']([\w.-]+)["']""" % name, arguments)
        return match[1].decode() if match else None

    marked = _MARKED.findall(source) if is_imported(source) else []
    return [
        TypedTool(keyword(b"name", arguments) or function.decode(), keyword(b"toolset", arguments) or default_toolset)
        for arguments, function in marked
    ]


def _spellings(reached: Sequence[ast.AST]) -> set[str]:
    """The names that mean our decorator here. Other libraries have a `tool` too."""
    spellings = set()
    for node in reached:
        if isinstance(node, ast.ImportFrom) and node.module == "hermes_runner":
            spellings |= {alias.asname or "tool" for alias in node.names if alias.name in ("tool", "*")}
        elif isinstance(node, ast.Import):
            spellings |= {f"{alias.asname or alias.name}.tool" for alias in node.names if alias.name == "hermes_runner"}
    return spellings


def _dotted(node: ast.expr) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Load()):
            return name
        case ast.Attribute(value=ast.Name(id=owner), attr=name):
            return f"{owner}.{name}"
    return None
