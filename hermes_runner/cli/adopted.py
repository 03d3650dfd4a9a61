"""Finds the project and the variables of an adopted sandbox, which a client starts from any folder."""

import contextlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from hermes_runner.cli import options
from hermes_runner.config import reader
from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError
from hermes_runner.project import state
from hermes_runner.telemetry import log_file

if TYPE_CHECKING:
    from hermes_runner.adopt.clients import Server
    from hermes_runner.adopt.entry import Entry
    from hermes_runner.adopt.record import Adoption
    from hermes_runner.authoring.locking import Start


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


def starts(project: Path) -> dict[str, "Start"]:
    """What each adopted sandbox gets from its client's entry. Without that, a server may list other tools, or none."""
    from hermes_runner.adopt import plan
    from hermes_runner.authoring.locking import Start

    found = {}
    for adoption in _adoptions(project):
        found[adoption.sandbox] = Start({}, None)
        for server, entry in _entries(adoption):
            known = plan.known_values(entry).items()
            values = {name: os.environ.get(name, plan.STAND_IN) if value is None else value for name, value in known}
            found[adoption.sandbox] = Start(values, entry.cwd or entry.folder, server.option("--subfolder"))
    return found


def warn_of_ungranted(settings: Settings, toolsets: Collection[str]) -> None:
    """A variable that was added to an adopted entry reaches the runner, and goes no further."""
    own = [
        name
        for name in toolsets
        if name in settings.sandboxes and state.usual().adoption(settings.project, name).exists()
    ]
    if not own:
        return
    from hermes_runner.adopt import variables

    with contextlib.suppress(ConfigError):  # A file that can't be read is no reason not to serve.
        for adoption in (each for each in _adoptions(settings.project) if each.sandbox in own):
            for _, entry in _entries(adoption):
                if warning := variables.ungranted(entry, settings):
                    options.warn(warning)


def _adoptions(project: Path) -> list["Adoption"]:
    from hermes_runner.adopt import record

    own = (each for each in record.read() if each.changes and each.project == os.path.realpath(project))
    return [each for each in own if os.path.exists(each.file)]


def _entries(adoption: "Adoption") -> Iterator[tuple["Server", "Entry"]]:
    from hermes_runner.adopt import clients

    file = clients.identify(Path(adoption.file))
    for server in file.servers(file.open()):
        if server.starts() == (adoption.project, adoption.sandbox):
            # It may be turned off, or its envFile gone. If it then fails to start, it keeps its pin.
            with contextlib.suppress(clients.LeftAloneError):
                yield server, server.entry(adoption.sandbox)


def _has_logged(project: Path, name: str | None) -> bool:
    logs = [folder.log(project) for folder in state.readable()]
    return bool(log_file.latest(logs, 1, lambda record: not name or name in (record["sandbox"], record.get("tool"))))
