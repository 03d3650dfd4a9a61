"""Finds the project and the variables of an adopted sandbox, which a client starts from any folder."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from hermes_runner.cli import options
from hermes_runner.config import reader
from hermes_runner.project import state
from hermes_runner.telemetry import log_file

if TYPE_CHECKING:
    from hermes_runner.adopt.record import Adoption

_STAND_IN = "unknown-until-the-client-starts-it"


def choose_project(name: str | None = None) -> None:
    """Stand in for --project, where none was named and this folder knows nothing of that sandbox or tool."""
    if options.given().keys() & {"project", "config"} or os.environ.get("HERMES_PROJECT"):
        return
    from hermes_runner.adopt import record

    here, adoptions = reader.locate_project(None), record.read()
    if not adoptions or _has_logged(here, name) or (name is None and (here / "hermes.toml").exists()):
        return
    owners = [Path(each.project) for each in adoptions if name in (None, each.sandbox)]
    users = (Path(each.project) for each in adoptions if _has_logged(Path(each.project), name))
    if project := next(filter(Path.is_dir, owners or users), None):
        options.given()["project"] = str(project)


def variables(project: Path) -> dict[str, dict[str, str]]:
    """What each adopted sandbox gets from its client's entry. Without that, a server may list other tools, or none."""
    from hermes_runner.adopt import record

    own = [each for each in record.read() if each.changes and each.project == os.path.realpath(project)]
    return {each.sandbox: dict(_entry_variables(each)) for each in own if os.path.exists(each.file)}


def _entry_variables(adoption: "Adoption") -> Iterator[tuple[str, str]]:
    from hermes_runner.adopt import clients

    file = clients.identify(Path(adoption.file))
    for server in file.servers(file.open()):
        if server.starts() == (adoption.project, adoption.sandbox):
            try:
                entry = server.entry(adoption.sandbox)
            except clients.LeftAloneError:
                return  # It is turned off, or its envFile is gone. If it then fails to start, it keeps its pin.
            for name, value in {**entry.passed, **{name: each.resolved for name, each in entry.env.items()}}.items():
                yield name, os.environ.get(name, _STAND_IN) if value is None else value


def _has_logged(project: Path, name: str | None) -> bool:
    logs = [folder.log(project) for folder in state.readable()]
    return bool(log_file.latest(logs, 1, lambda record: not name or name in (record["sandbox"], record.get("tool"))))
