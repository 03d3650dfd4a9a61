"""Reads which tools a file claims from its source, without running it."""

import ast
import functools
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from hermes_runner.project import scan_typed
from hermes_runner.project.scan_typed import TypedTool

_LARGEST_PARSED = 2 * 1024 * 1024
_QUOTED_WORD = re.compile(rb"""["']([\w.-]{1,100})["']""")


@dataclass(frozen=True)
class Claims:
    tools: frozenset[str] = frozenset()  # literal names
    toolsets: frozenset[str] = frozenset()
    computed: bool = False  # it may register other names too
    overrides: bool = False
    words: frozenset[str] = field(default=frozenset(), repr=False)  # guesses at the names, if they are computed
    looks_complete: bool = False  # it can't be parsed, but each registration in it seems to have a literal name
    typed: tuple[TypedTool, ...] = ()  # those of `tools` that come from `@tool`, and so create their toolsets
    typed_computed: bool = False  # `@tool` may make others, in any toolset

    @property
    def all_async(self) -> bool:
        return bool(self.typed) and self.tools == {tool.name for tool in self.typed if tool.is_async}


def scan(path: Path, package: str = "") -> Claims | None:
    """Find what a file registers. Returns None for a library, whose import registers nothing."""
    try:
        source = path.read_bytes()
    except OSError:
        return Claims(computed=True, words=frozenset({path.stem}))  # loading it will give the reason
    source_without_nulls = source.replace(b"\0", b"")  # A file saved as UTF-16 is then told why it can't load.
    if b"register" not in source_without_nulls and b"hermes_runner" not in source_without_nulls:
        return None
    words = frozenset(word.decode() for word in _QUOTED_WORD.findall(source_without_nulls)) | {path.stem}
    sandbox = package or path.stem
    module = _parse(source)
    if module is None:
        return _guess(source_without_nulls, sandbox, words)
    registries = _registry_names(module)
    literal = functools.partial(_literal, constants=_constants(module))
    reached = list(_run_at_import(module))
    typed, typed_computed = scan_typed.find(reached, sandbox, literal)
    methods = [node for node in reached if isinstance(node, ast.Attribute) and _is_register(node, registries)]
    if not (methods or typed or typed_computed):
        return None
    calls = [node for node in reached if isinstance(node, ast.Call) and node.func in methods]
    tools = [literal(_argument(call, 0, "name")) for call in calls] + [tool.name for tool in typed]
    toolsets = [literal(_argument(call, 1, "toolset")) for call in calls] + [tool.toolset for tool in typed]
    computed = None in tools or len(calls) < len(methods) or typed_computed
    return Claims(
        frozenset(filter(None, tools)),
        frozenset(filter(None, toolsets)),
        computed,
        overrides=any(keyword.arg == "override" for call in calls for keyword in call.keywords),
        words=words if computed else frozenset(),
        typed=tuple(sorted(typed)),
        typed_computed=typed_computed,
    )


def _guess(source: bytes, sandbox: str, words: frozenset[str]) -> Claims | None:
    """Guess the claims of a file that can't be parsed."""
    is_typed = scan_typed.is_imported(source)
    if b"register" not in source and not is_typed:
        return None
    typed = scan_typed.guess(source, sandbox)
    names = re.findall(rb"""register\(\s*(?:name\s*=\s*)?["']([\w.-]+)["']""", source)
    return Claims(
        frozenset([*(name.decode() for name in names), *(tool.name for tool in typed)]),
        computed=True,
        words=words,
        looks_complete=len(names) == source.count(b"register(") and len(typed) == scan_typed.count_marks(source),
        typed=tuple(typed),
        typed_computed=is_typed and not typed,
    )


def scan_package(folder: Path) -> Claims:
    """A folder with a tool.py, whose other modules may do the registering."""
    main = folder / "tool.py"
    claims = scan(main, folder.name) or scan_plugin(folder)
    if any(scan_typed.is_imported(_start_of(path)) for path in folder.glob("*.py") if path != main):
        return replace(claims, computed=True, typed_computed=True)
    return claims


def _start_of(path: Path) -> bytes:
    try:
        return path.read_bytes()[:_LARGEST_PARSED]
    except OSError:
        return b""


def scan_plugin(folder: Path) -> Claims:
    """A plugin's `register(ctx)` can do anything, so its words are only a guess at whether to load it first."""
    words: set[str] = {folder.name}
    for path in (*folder.glob("plugin.y*ml"), *folder.glob("*.py"), *([folder] if folder.is_file() else [])):
        source = _start_of(path)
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


def _argument(call: ast.Call, position: int, keyword: str) -> ast.expr | None:
    given = call.args[position : position + 1] or [item.value for item in call.keywords if item.arg == keyword]
    return given[0] if given else None


def _literal(node: ast.expr | None, constants: dict[str, str]) -> str | None:
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Name(id=name):
            return constants.get(name)
    return None
