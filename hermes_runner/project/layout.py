"""Where a project and the runner keep their code, and which files there are looked at."""

import os
import re
import sys
from pathlib import Path

from hermes_runner.coexistence import BUILTIN_FOLDER
from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError

PACKAGE = Path(__file__).resolve().parents[1]
BUILTIN_PROJECT = PACKAGE / BUILTIN_FOLDER if (PACKAGE / BUILTIN_FOLDER).is_dir() else PACKAGE.parent  # a checkout
BUILTIN_TOOLS = BUILTIN_PROJECT / "tools"
_FREE_THREADED = "t" if "t" in sys.abiflags else ""
PYTHON_VERSION = "{}.{}".format(*sys.version_info) + _FREE_THREADED  # as a .venv's folders have it

# Editors and file managers leave `.#x.py`, `x.py~`, `x.orig.py`, `x copy.py` and `x (1).py`, which are not tools.
_MODULE_NAME = re.compile(r"[\w-][\w -]*")
_COPY = re.compile(
    r"(?i:.* (- )?copy( \d+)?|copy of .*)|.*副本( \d+)?"  # file managers
    r"|.*_(BACKUP|BASE|LOCAL|REMOTE)_\d+|flycheck_.*|.*_flymake"  # git mergetool, Emacs
)
_RESERVED = ("registry", "__init__", "__pycache__")


def user_tool_folders(settings: Settings) -> list[Path]:
    own = [] if settings.project == BUILTIN_PROJECT else [settings.project / "tools"]
    return [*own, *(Path(os.path.realpath(settings.path(folder))) for folder in settings.runner.tool_dirs)]


def listing(folder: Path) -> list[Path]:
    try:
        names = sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise ConfigError(f"{folder} can't be listed: {error.strerror}.") from None
    return [folder / name for name in names if is_sandbox_name(name.removesuffix(".py"))]


def is_sandbox_name(stem: str) -> bool:
    """Whether a file or folder with this name is looked at, and not taken for a leftover."""
    stem = re.sub("[\udc80-\udcff]", "_", stem)  # bytes that the locale can't decode
    return stem not in _RESERVED and bool(_MODULE_NAME.fullmatch(stem)) and not _COPY.fullmatch(stem)


def project_packages(project: Path) -> Path | None:
    """The site-packages of the project's .venv, if that was made for this Python."""
    folder = f"{project}/.venv/lib/python{PYTHON_VERSION}/site-packages"
    return Path(folder).resolve() if os.path.isdir(folder) else None
