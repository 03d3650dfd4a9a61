"""Lets a cell import the workspace's modules, without letting a library stumble on one.

Libraries try modules that may be missing, as `subprocess` tries `msvcrt`. If the workspace were always on the path, an
upload or another sandbox's file with such a name would run unasked, and could call every tool.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType


class WorkspaceModules:
    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        sys.meta_path.append(self)  # It comes last, so that no file can stand in for a library.

    def find_spec(self, name: str, path: object = None, *_: object) -> ModuleSpec | None:
        """Once a cell has chosen to run the workspace's code, the rest is on the path as any project's is."""
        spec = PathFinder.find_spec(name, [self._workspace]) if path is None and _cell_asks_for(name) else None
        if spec and self._workspace not in sys.path:
            sys.path.append(self._workspace)
        return spec


def _cell_asks_for(module: str) -> bool:
    """A C library's import also seems to come from the cell that called it, so the cell must spell the name."""
    frame: FrameType | None = sys._getframe(2)
    while frame and "importlib" in str(frame.f_globals.get("__name__")):
        frame = frame.f_back
    if frame is None or not frame.f_code.co_filename.startswith("<cell "):
        return False
    words = (*frame.f_code.co_names, *frame.f_code.co_consts)
    return any(isinstance(word, str) and word.partition(".")[0] == module for word in words)
