"""Finds the project of an adopted sandbox, since a client starts those from any folder."""

import os
from pathlib import Path

from hermes_runner.cli import options
from hermes_runner.config import reader
from hermes_runner.project import state
from hermes_runner.telemetry import log_file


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


def _has_logged(project: Path, name: str | None) -> bool:
    logs = [folder.log(project) for folder in state.readable()]
    return bool(log_file.latest(logs, 1, lambda record: not name or name in (record["sandbox"], record.get("tool"))))
