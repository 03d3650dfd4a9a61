"""Says in plain words all that a section of hermes.toml allows."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hermes_sandbox.network import hosts

_CLIENTS_FOLDER = "the folder that the client starts it in"
_LIMITS = {
    "memory": "{} of memory",
    "processes": "{} processes",
    "open_files": "{} open files",
    "timeout": "{} a call",
    "cpu": "{} of CPU time",
    "load_timeout": "{} to start",
}


def lines(section: Mapping[str, Any], subfolder: str = "") -> list[str]:
    """Raises ValueError for a key that it has no words for, so that none can be granted unseen."""
    unsaid = dict(section)
    said = list(_say(unsaid, subfolder))
    if unsaid:
        raise ValueError(f"There are no words for {', '.join(unsaid)}")
    return [visible(line) for line in said]


def visible(text: str) -> str:
    """A line break or an escape in a name could otherwise forge a line, or hide one."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _say(section: dict[str, Any], subfolder: str) -> Iterator[str]:
    """Takes each key out as it describes it."""
    where = f" in {_paths([section.pop('cwd')])}" if "cwd" in section else ""
    where += f" in {_CLIENTS_FOLDER}" if section.pop("inherit_cwd", False) else ""
    words = (f'"{word}"' if not word or " " in word else word for word in section.pop("command"))
    yield f"Runs {' '.join(words)}{where}"

    own = f"{subfolder}/ in {_CLIENTS_FOLDER}" if subfolder else _CLIENTS_FOLDER
    workspace = [own] if section.pop("workspace", False) else []
    written, read = section.pop("write", []), [*section.pop("read", []), *section.pop("python_path", [])]
    if workspace or written:
        yield f"Reads and changes {_paths([*workspace, *written])}"
    if read:
        yield f"Reads {_paths(read)}"
    if not (workspace or written or read):
        yield "Opens none of your files"

    secrets = section.pop("secrets", {})
    network = dict.fromkeys([*section.pop("network", []), *(host for own in secrets.values() for host in own)])
    named = ("any host on the public internet" if rule == hosts.PUBLIC else rule for rule in network)
    yield f"Connects to {', '.join(named)}" if network else "Connects to nothing"
    for name, own in secrets.items():
        yield f"Uses {name} at {'those hosts' if len(network) == len(own) > 1 else ', '.join(own)}, without seeing it"
    if variables := section.pop("env", []):
        yield f"Sees {', '.join(variables)}"
    if fixed := section.pop("set_env", {}):
        yield f"Is given {', '.join(f'{name}={_paths([value])}' for name, value in fixed.items())}"
    if section.pop("subprocess", False):
        yield "Starts other programs, which are confined with it"
    if limits := [words.format(section.pop(key)) for key, words in _LIMITS.items() if key in section]:
        yield f"May use {', '.join(limits)}"


def _paths(paths: Iterable[str]) -> str:
    home = f"{Path.home()}/"
    return ", ".join(f"~/{path.removeprefix(home)}" if path.startswith(home) else path for path in dict.fromkeys(paths))
