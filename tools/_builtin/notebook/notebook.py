"""One session's Python: runs each cell in the same namespace, and gathers what it gave."""

import ast
import builtins
import functools
import inspect
import json
import linecache
import os
import site
import sys
from collections.abc import Coroutine, Iterable
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

from hermes_sandbox.worker import interrupts
from tools._builtin.notebook.capture import Capture
from tools._builtin.notebook.figures import Figures
from tools._builtin.notebook.made_files import MadeFiles
from tools._builtin.notebook.variables import VariableNames
from tools._builtin.notebook.workspace_modules import WorkspaceModules

_COLUMNS = "160"  # pandas leaves out the columns that don't fit.
_TIME_TO_CANCEL = 1.0


@functools.cache
def current() -> "Notebook":
    return Notebook()


class Notebook:
    def __init__(self) -> None:
        self._main = ModuleType("__main__")
        self._cells = 0
        self._capture = Capture()
        self._figures = Figures()
        self._files = MadeFiles(os.getcwd())
        self._names = VariableNames()
        sys.meta_path.insert(0, self)
        os.environ.setdefault("COLUMNS", _COLUMNS)
        WorkspaceModules(os.getcwd())
        vars(builtins).update(exit=sys.exit, quit=sys.exit)  # The usual ones close standard input.
        site.sethelper()
        vars(builtins).setdefault("display", self._display)

    def run(self, code: str) -> dict[str, Any]:
        self._files.begin()
        usual_main = sys.modules["__main__"]
        sys.modules["__main__"] = self._main  # pickle looks for a cell's classes there.
        try:
            with self._capture.running():
                failure = self._attempt(code)
                self._figures.collect_open()
        finally:
            sys.modules["__main__"] = usual_main
        images = self._figures.take()
        fields: dict[str, Any] = {"output": self._capture.take()}
        if files := self._files.end():
            fields["files"] = files
        if lost := self._names.update(vars(self._main)):
            fields["variables_lost"] = lost
        if not images:
            return {**failure, **fields}
        parts = [{"type": "text", "text": json.dumps(fields, ensure_ascii=False)}, *images]  # A model gets only these.
        return {**failure, **fields, "_multimodal": True, "content": parts}

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        """`hermes_tools` is made when it is first imported, since many sessions never call a tool."""
        if name != "hermes_tools":
            return None
        from tools._builtin.notebook import tool_functions

        loader: Any = tool_functions.Loader()
        return ModuleSpec(name, loader)

    def _attempt(self, code: str) -> dict[str, str]:
        try:
            with interrupts.allowed():
                self._execute(code)
        except BaseException as error:
            if not (isinstance(error, SystemExit) and error.code in (None, 0)):
                from tools._builtin.notebook import tracebacks

                return {"error": tracebacks.describe(error), "error_type": "exception"}
        return {}

    def _execute(self, code: str) -> None:
        self._cells += 1
        name = f"<cell {self._cells}>"
        linecache.cache[name] = (len(code), None, [f"{line}\n" for line in code.split("\n")], name)
        code = code.removeprefix("\ufeff")
        cell = ast.parse(code, name)
        flags, parts = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, []
        if cell.body and isinstance(final := cell.body[-1], ast.Expr) and not _is_silenced(final, code):
            del cell.body[-1]
            parts.append(compile(ast.Expression(final.value), name, "eval", flags))
        if cell.body or not parts:
            parts.insert(0, compile(cell, name, "exec", flags))
        namespace = vars(self._main)
        if any(map(_has_await, parts)):
            value = _run_on_loop(_evaluate(parts, namespace))
        else:
            *_, value = [eval(part, namespace) for part in parts]
        if value is not None:
            namespace["_"] = value
            self._display(value)

    def _display(self, *values: object) -> None:
        for value in values:
            self._figures.collect(value)
            self._capture.write_line(repr(value))


def _is_silenced(final: ast.Expr, code: str) -> bool:
    """Whether a semicolon follows it. One in a comment doesn't count."""
    last_line = code.encode().splitlines()[(final.end_lineno or 0) - 1]  # The tree's columns are in bytes.
    return last_line[final.end_col_offset :].lstrip().startswith(b";")


def _has_await(part: CodeType) -> bool:
    return bool(part.co_flags & inspect.CO_COROUTINE)


async def _evaluate(parts: Iterable[CodeType], namespace: dict[str, Any]) -> Any:
    for part in parts:
        value = await eval(part, namespace) if _has_await(part) else eval(part, namespace)
    return value


def _run_on_loop(cell: Coroutine[Any, Any, Any]) -> Any:
    """Every cell has the same event loop, as clients are tied to theirs."""
    import asyncio

    from hermes_runner.registry import event_loop

    loop = event_loop()
    asyncio.set_event_loop(loop)
    task = loop.create_task(cell)
    try:
        return loop.run_until_complete(task)
    finally:
        if task.cancel():  # It was interrupted while it waited, and would go on in a later cell.
            loop.run_until_complete(asyncio.wait([task], timeout=_TIME_TO_CANCEL))
