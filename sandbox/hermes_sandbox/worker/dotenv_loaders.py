"""Gives Python's dotenv loaders the comment that stands in for a hidden file.

The keeper does this for a program. It doesn't see a plain worker's opens, since that would slow all of them.
"""

import io
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from hermes_sandbox.policy import Reach
from hermes_sandbox.protection import dotenv

# pydantic-settings, and so FastMCP, reads through the first. The last is django-environ's.
_LOADERS = frozenset({"dotenv.main", "starlette.config", "decouple", "environ.environ"})


def install(reach: Reach) -> None:
    """Each loader gets an `open` of its own when it is imported."""
    cwd = os.getcwd()

    def open_or_stand_in(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        is_read = mode in ("r", "rt") and isinstance(file, str | os.PathLike)
        if is_read and dotenv.opens_as_comment(os.path.abspath(file), reach, cwd):
            return io.StringIO(dotenv.STAND_IN.decode())
        return open(file, mode, *arguments, **options)

    class Loader(SourceFileLoader):
        def exec_module(self, module: ModuleType) -> None:
            vars(module)["open"] = open_or_stand_in
            super().exec_module(module)

    class Finder:
        def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name, path) if name in _LOADERS else None
            if spec and isinstance(spec.loader, SourceFileLoader):
                spec.loader = Loader(name, spec.loader.path)
            return spec

    sys.meta_path.insert(0, Finder())
