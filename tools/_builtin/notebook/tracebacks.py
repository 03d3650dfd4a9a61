"""Words a cell's exception for the model: its own lines, the message, and the nearest right name for a wrong one."""

import re
import sys
from traceback import StackSummary, TracebackException

from hermes_runner.errors import nearest
from tools._builtin.notebook import tool_functions

_MOST_FRAMES = 8
_MOST_CAUSES = 2
_LONGEST_PIECE = 1500
_LONGEST_ALL = 4000
_NOT_IMPORTED = re.compile(r"cannot import name '(\w+)' from '([\w.]+)'")
_NOT_AWAITABLE = re.compile(r"(can't be used in 'await' expression|can't be awaited)$")


def describe(error: BaseException) -> str:
    try:
        text = _format(error)
        return f"{text}\n{advice}" if (advice := _advice(error, text)) else text
    except BaseException:  # An exception's class can make any attribute raise.
        return f"{type(error).__name__} (whose message can't be printed)"


def _format(error: BaseException) -> str:
    link: TracebackException | None = TracebackException.from_exception(error, lookup_lines=False)
    blocks: list[str] = []
    while link and len(blocks) <= _MOST_CAUSES:
        own = [frame for frame in link.stack if frame.filename.startswith("<cell ")]
        own = own if len(own) <= _MOST_FRAMES else [*own[:2], *own[2 - _MOST_FRAMES :]]
        if own or not blocks:  # What a library raised and caught inside itself is no help.
            members = [line for each in (link.exceptions or ())[:3] for line in each.format_exception_only()]
            pieces = [*StackSummary.from_list(own).format(), *link.format_exception_only(), *members]
            heading = "Traceback (most recent call last):\n" if own else ""
            blocks.insert(0, heading + "".join(_cut(piece, _LONGEST_PIECE) for piece in pieces))
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    return _cut("That led to:\n".join(blocks), _LONGEST_ALL).rstrip()


def _cut(text: str, room: int) -> str:
    return text if len(text) <= room else f"{text[: room // 2]} … {text[-room // 2 :]}"


def _advice(error: BaseException, text: str) -> str:
    match error:
        case ImportError() if (found := _NOT_IMPORTED.match(str(error))) and found[2] in ("hermes_tools", "tools"):
            return _about_tool(found[1], must_be_one=True)
        case AttributeError(name=str(name), obj=tool_functions.ToolsModule()):
            return _about_tool(name, must_be_one=True)
        case ModuleNotFoundError(name=str(name)):
            return _about_module(name)
        case NameError(name=str(name)):
            return _about_tool(name, must_be_one=False) or _about_variable(name, text)
        case SyntaxError(text=str(line)) if line.lstrip().startswith(("%", "!", "```")):
            return "A cell is plain Python, with no magics, shell commands or Markdown. Figures need no %matplotlib."
        case TypeError() if _NOT_AWAITABLE.search(str(error)):
            return "Tools are plain functions, so call them without await. If this was one, it has run."
    return ""


def _about_tool(name: str, must_be_one: bool) -> str:
    names = ["ToolError", *tool_functions.callable_tools()]
    if name in names:
        return f"Write: from hermes_tools import {name}"
    if not must_be_one and (len(name) < 5 or nearest(name, vars(sys.modules["__main__"]))):
        return ""
    similar = nearest(name, names, 3)
    if must_be_one:
        from tools._builtin.notebook import search

        similar = list(dict.fromkeys([*similar, *search.best(name)]))[:5]
    if similar:
        return f"The nearest in hermes_tools: {', '.join(similar)}. search_tools gives their signatures."
    return "No tool has a name like that. search_tools finds the ones that you can call." if must_be_one else ""


def _about_module(name: str) -> str:
    tools = tool_functions.callable_tools()
    if (last := name.rpartition(".")[2]) in tools:
        return f"Write: from hermes_tools import {last}"
    if re.search("tool|hermes|mcp", name) or any(last == tool["toolset"] for tool in tools.values()):
        return "Every tool is a function in the module hermes_tools, and search_tools finds them."
    import pkgutil

    installed = (module.name for module in pkgutil.iter_modules() if not module.name.startswith("_"))
    similar = nearest(name, installed, 3)
    others = f" The nearest that are: {', '.join(similar)}." if similar else ""
    return f"It isn't installed, and only the operator can add it to the project's .venv.{others}"


def _about_variable(name: str, text: str) -> str:
    similar = [] if "Did you mean" in text else nearest(name, vars(sys.modules["__main__"]))
    return f"Did you mean {similar[0]}?" if similar else ""
