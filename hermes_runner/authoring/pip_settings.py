"""pip's indexes, for an operator who has told pip of them and not uv. uv itself would go to PyPI."""

import configparser
import os
import re
import sys
from pathlib import Path

from hermes_runner.config.reader import read_toml
from hermes_runner.errors import ConfigError
from hermes_runner.project.indexes import Table
from hermes_runner.text import textfiles

_UV_INDEXES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_NO_INDEX")
_PYPI = re.compile(r"https?://pypi\.(python\.)?org/")


def added_to(settings: Table, project: Path) -> Table:
    """`settings` are the project's for uv. Raises ConfigError."""
    if any(map(os.environ.get, _UV_INDEXES)) or any(map(_has_index, (settings, *operators_uv_settings()))):
        return settings
    options, added = _options(project), dict(settings)
    extra, main = _places(options.get("extra-index-url", "")), _places(options.get("index-url", ""))
    if main:
        *extra, added["index-url"] = sorted([*extra, *main], key=_is_pypi)
    if extra:
        # pip takes the highest version on any index. This takes the first index that has a version that fits.
        added |= {"extra-index-url": sorted(extra, key=_is_pypi), "index-strategy": "unsafe-first-match"}
    if configparser.RawConfigParser.BOOLEAN_STATES.get(options.get("no-index", "").lower()):
        added["no-index"] = True
    # pip passes over a missing folder of wheels, where uv would stop.
    links = [place for place in _places(options.get("find-links", "")) if "://" in place or os.path.exists(place)]
    for key, values in (("find-links", links), ("allow-insecure-host", options.get("trusted-host", "").split())):
        added[key] = [*settings.get(key, ()), *values]
    return added


def _places(words: str) -> list[str]:
    return [place if "://" in place else os.path.abspath(os.path.expanduser(place)) for place in words.split()]


def _is_pypi(url: str) -> bool:
    """Anyone can publish there, so it is asked last."""
    return bool(_PYPI.match(url))


def _has_index(table: Table) -> bool:
    """An explicit index is only for the packages that name it."""
    match table:
        case {"pip": dict(pip)} if _has_index(pip):
            return True
        case {"index": list(listed)} if any(isinstance(each, dict) and not each.get("explicit") for each in listed):
            return True
    return any(map(table.get, ("index-url", "extra-index-url", "no-index")))


def _folders() -> tuple[list[str], str]:
    """The system's folders of settings, and the user's."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    return [*system, "/etc"], os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")


def operators_uv_settings() -> list[Table]:
    system, user = _folders()
    files = (Path(folder, "uv/uv.toml") for folder in (*system, user))
    return [read_toml(file) for file in files if os.path.isfile(file)]


def _options(project: Path) -> dict[str, str]:
    """Read pip's settings in pip's order, where a later file wins."""
    system, user = _folders()
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    files = [*(f"{folder}/pip/pip.conf" for folder in system[:-1]), "/etc/pip.conf"]
    if not os.path.isfile(chosen):
        files += [os.path.expanduser("~/.pip/pip.conf"), f"{user}/pip/pip.conf"]
    files += [f"{sys.prefix}/pip.conf", f"{project}/.venv/pip.conf", chosen]
    parser = configparser.RawConfigParser()
    parser.optionxform = _option_name  # type: ignore[method-assign, assignment]  # as its documentation shows
    for file in filter(os.path.isfile, files if chosen != os.devnull else ()):
        try:
            parser.read_string(textfiles.read(Path(file)))
        except configparser.Error:  # its message would quote the line, which may hold a password
            raise ConfigError(f"{file} is not a valid pip.conf. `pip config list` says why.") from None
    in_files = (item for section in ("global", "install") if section in parser for item in parser.items(section))
    variables = ((_option_name(name[4:]), value) for name, value in os.environ.items() if name.startswith("PIP_"))
    return {name: value for name, value in (*in_files, *variables) if value}


def _option_name(written: str) -> str:
    return written.lower().replace("_", "-").removeprefix("--")
