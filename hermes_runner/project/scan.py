"""Reads which tools a file claims from its source, without running it."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

_LARGEST_PARSED = 2 * 1024 * 1024
_QUOTED_WORD = re.compile(rb"""["']([\w.-]{1,100})["']""")


@dataclass(frozen=True)
class Claims:
    tools: frozenset[str] = frozenset()  # literal names
    toolsets: frozenset[str] = frozenset()
    computed: bool = False  # it may register other names too
    overrides: bool = False
    words: frozenset[str] = field(default=frozenset(), repr=False)  # if computed: guesses at which
    looks_complete: bool = False  # it can't be parsed, but each registration in it seems to have a literal name


def scan(path: Path) -> Claims | None:
    """None for a library: a file whose import registers nothing."""
    try:
        source = path.read_bytes()
    except OSError:
        return Claims(computed=True, words=frozenset({path.stem}))  # loading it will give the reason
    source_without_nulls = source.replace(b"\0", b"")  # so that a file saved as UTF-16 is told why it can't load
    if b"register" not in source_without_nulls:
        return None
    words = frozenset(word.decode() for word in _QUOTED_WORD.findall(source_without_nulls)) | {path.stem}
    module = _parse(source)
    if module is None:
        names = re.findall(rb"""register\(\s*(?:name\s*=\s*)?["']([\w.-]+)["']""", source_without_nulls)
        literal = frozenset(name.decode() for name in names)
        looks_complete = len(names) == source_without_nulls.count(b"register(")
        return Claims(literal, computed=True, words=words, looks_complete=looks_complete)
    registries = _registry_names(module)
    constants = _constants(module)
    reached = list(_run_at_import(module))
    methods = [node for node in reached if isinstance(node, ast.Attribute) and _is_register(node, registries)]
    if not methods:
        return None
    calls = [node for node in reached if isinstance(node, ast.Call) and node.func in methods]
    tools, toolsets = (
        [_literal(call, *argument, constants) for call in calls] for argument in ((0, "name"), (1, "toolset"))
    )
    computed = None in tools or len(calls) < len(methods)
    overrides = any(keyword.arg == "override" for call in calls for keyword in call.keywords)
    return Claims(
        frozenset(filter(None, tools)),
        frozenset(filter(None, toolsets)),
        computed,
        overrides,
        words if computed else frozenset(),
    )


def scan_plugin(folder: Path) -> Claims:
    """A plugin's `register(ctx)` can do anything, so its words are only a guess at whether to load it first."""
    words: set[str] = {folder.name}
    for path in (*folder.glob("plugin.y*ml"), *folder.glob("*.py"), *([folder] if folder.is_file() else [])):
        try:
            source = path.read_bytes()[:_LARGEST_PARSED]
        except OSError:
            continue
        found = _QUOTED_WORD.findall(source) if path.suffix == ".py" else re.findall(rb"[\w.-]+", source)
        words.update(word.decode() for word in found)
    return Claims(computed=True, words=frozenset(words))


def _parse(source: bytes) -> ast.Module | None:
    if len(source) > _LARGEST_PARSED:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _run_at_import(module: ast.Module) -> Iterator[ast.AST]:
    """Top-level code, and the bodies of the file's functions and classes that it names."""
    bodies: dict[str, list[ast.stmt]] = {}
    named: set[str] = set()
    pending: list[ast.AST] = list(module.body)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            pending += node.decorator_list
            if node.name in named or node.name.startswith("__"):
                pending += node.body
            else:
                bodies.setdefault(node.name, []).extend(node.body)
        elif not isinstance(node, ast.Constant):
            name = _last_name(node)
            if name:
                named.add(name)
                pending += bodies.pop(name, ())
            pending += ast.iter_child_nodes(node)


def _registry_names(module: ast.Module) -> set[str]:
    imports = (node for node in module.body if isinstance(node, ast.ImportFrom))
    return {"registry"} | {
        alias.asname for node in imports for alias in node.names if alias.name == "registry" and alias.asname
    }


def _is_register(node: ast.Attribute, registries: set[str]) -> bool:
    return node.attr == "register" and _last_name(node.value) in registries


def _last_name(node: ast.AST) -> str | None:
    """`b`, of either `b` or `a.b`."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return node.attr
    return None


def _constants(module: ast.Module) -> dict[str, str]:
    """Top-level names that are given a string once, and nothing else anywhere."""
    found = {
        node.targets[0].id: node.value.value
        for node in module.body
        if isinstance(node, ast.Assign)
        and isinstance(node.targets[0], ast.Name)
        and isinstance(node.value, ast.Constant)
        and isinstance(node.value.value, str)
    }
    if not found:
        return {}
    bound = [
        node.arg if isinstance(node, ast.arg) else node.id
        for node in ast.walk(module)
        if isinstance(node, ast.arg) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    ]
    return {name: value for name, value in found.items() if bound.count(name) == 1}


def _literal(call: ast.Call, position: int, keyword: str, constants: dict[str, str]) -> str | None:
    given = call.args[position : position + 1] or [item.value for item in call.keywords if item.arg == keyword]
    match given:
        case [ast.Constant(value=str(text))]:
            return text
        case [ast.Name(id=name)]:
            return constants.get(name)
    return None
