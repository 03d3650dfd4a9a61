"""Shares an environment with Hermes Agent, which also installs `tools`, `toolsets` and the command `hermes`.

Every Python in the environment imports a copy of this file as it starts, so it imports next to nothing. That is before
pytest can rewrite it, which pytest warns of unless it is told PYTEST_DONT_REWRITE.
"""

import os
import sys
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader

SHARED_MODULES = ("tools", "toolsets")
OUR_COMMANDS = ("run", "runner")
BUILTIN_FOLDER = "builtin_project"  # where in hermes_runner a wheel has our copies of the shared modules


def has_hermes_agent() -> bool:
    """It asks every finder, since an editable installation may have its own. None of Hermes Agent is run."""
    return any(finder.find_spec("hermes_cli", None) for finder in sys.meta_path if hasattr(finder, "find_spec"))


def is_our_command(arguments: list[str]) -> bool:
    match arguments:
        case ["--project", _, *rest]:
            return is_our_command(rest)
        case [first, *rest]:
            return is_our_command(rest) if first.startswith("--project=") else first in OUR_COMMANDS
    return False


def start(folder: str) -> None:
    """The .pth file calls this, with the entry of `sys.path` that has our copies of the shared modules."""
    folder = os.path.join(os.path.dirname(__file__), folder)
    sys.path_importer_cache[folder] = _YieldingFinder(folder, (SourceFileLoader, [".py"]))
    if os.path.basename(sys.argv[0]) == "hermes" and is_our_command(sys.argv[1:]):
        _leave_hermes_agents_launcher(os.path.realpath(sys.argv[0]))


def _leave_hermes_agents_launcher(launcher: str) -> None:
    """The `hermes` that was installed last is the one that stays, and each update of Hermes Agent installs its own."""
    ours = f"{launcher}-runner"
    if os.path.isfile(launcher) and os.path.isfile(ours):
        with open(launcher, "rb") as file:
            if b"hermes_cli.main" in file.read(4096):
                os.execv(sys.executable, [sys.executable, ours, *sys.argv[1:]])


class _YieldingFinder(FileFinder):
    """Being late on the path isn't enough, since an editable Hermes Agent is looked for after all of the path."""

    def find_spec(self, fullname: str, target: object = None) -> ModuleSpec | None:
        return None if fullname in SHARED_MODULES and has_hermes_agent() else super().find_spec(fullname)
