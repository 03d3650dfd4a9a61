"""Sorts a client's servers into those to adopt, those that are adopted, and those to leave. It writes nothing."""

import contextlib
import itertools
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hermes_runner.adopt import plan, record, variables
from hermes_runner.adopt.clients import ClientFile, LeftAloneError, Server
from hermes_runner.adopt.plan import Plan
from hermes_runner.adopt.record import Adoption
from hermes_runner.config import reader
from hermes_runner.errors import program
from hermes_runner.project import layout, state
from hermes_runner.sources import discovery
from hermes_sandbox.policy import is_within

# A sandbox with a command is a toolset too. The other built-in toolsets have the names of their files.
TOOLSET_NAMES = ("all", "text_processing", "code_execution")


class Adopted(NamedTuple):
    server: Server
    sandbox: str
    warning: str


class Left(NamedTuple):
    server: Server
    reason: str


class Survey:
    def __init__(self, project: Path) -> None:
        """Raises ConfigError."""
        self._project = project
        self._adoptions = record.read()
        settings = reader.load(project) if project.is_dir() else reader.from_document({}, project, project, {})
        self._in_use = {*TOOLSET_NAMES, *settings.sandboxes, *discovery.find_sources(settings)}
        self._settings = settings
        self._sections = dict(settings.sandboxes)  # The plans are added as they are made.

    def of(self, file: ClientFile) -> list[Plan | Adopted | Left]:
        """Raises ConfigError."""
        return [self._judge(server) for server in list(file.servers(file.open()))]

    def _judge(self, server: Server) -> Plan | Adopted | Left:
        started = server.starts()
        # A cloned file could name a real sandbox, with a program or variables of its own.
        own = [(each.project, each.sandbox) for each in self._adoptions if each.is_of(server.file.path)]
        if started and started in own:
            if server.has_program() and _has_sandbox(*started):
                return Adopted(server, started[1], _ungranted(server, *started))
            undo = f"{program()} adopt --undo {shlex.quote(str(server.file.path))}"
            return Left(
                server, f"It was adopted, but its sandbox or that runner is gone. Run `{undo}`, and adopt again."
            )
        try:
            if server.starts_us():
                raise LeftAloneError("It starts a hermes-runner already, but it wasn't adopted in this file.")
            planned = plan.make(server, self._free_name(server), self._project)
            self._require_unwritten_code(planned)
        except LeftAloneError as error:
            return Left(server, str(error))
        self._in_use.add(planned.entry.sandbox)
        self._sections[planned.entry.sandbox] = planned.section
        return replace(planned, notes=(*planned.notes, *self._earlier_homes(planned)))

    def _require_unwritten_code(self, planned: Plan) -> None:
        """The runner would refuse this at the check, so the summary mustn't promise it."""
        own = (planned.entry.sandbox, planned.section)
        for other in (own, *self._sections.items()):
            for (writer, writing), (owner, importing) in ((own, other), (other, own)):
                code = list(map(self._settings.path, importing.get("python_path", ())))
                for path in map(self._settings.path, writing.get("write", ())):
                    if is_within(path, code):
                        raise LeftAloneError(
                            f"The sandbox {writer} would change {path}, which is among the code of {owner}. "
                            "Move that data out of the code's folder, and adopt again."
                        )

    def _earlier_homes(self, planned: Plan) -> Iterator[str]:
        for adoption in self._adoptions:
            home = state.usual().home(Path(adoption.project), adoption.sandbox)
            is_same = (adoption.project, adoption.sandbox) == (str(self._project), planned.entry.sandbox)
            if _is_of(adoption, planned.server) and not is_same and record.has_files(home):
                yield f"What it saved when it was last confined stays in {home}."

    def _free_name(self, server: Server) -> str:
        """Each entry has a sandbox to itself. A name that has been used leads to a home, so it goes to no other."""
        earlier = [each for each in self._adoptions if each.project == str(self._project)]
        for adoption in earlier:
            is_same_server = _is_of(adoption, server) and adoption.command == server.command_digest()
            if is_same_server and adoption.sandbox not in self._in_use:
                return adoption.sandbox
        taken = {*self._in_use, *(adoption.sandbox for adoption in earlier)}
        return next(
            name
            for name in _names(server)
            if name not in taken
            and layout.is_sandbox_name(name)
            and not state.usual().home(self._project, name).exists()
        )


def _has_sandbox(project: str, sandbox: str) -> bool:
    return os.path.isdir(project) and sandbox in reader.load(project).sandboxes


def _ungranted(server: Server, project: str, sandbox: str) -> str:
    with contextlib.suppress(LeftAloneError):
        return variables.ungranted(server.entry(sandbox), reader.load(project))
    return ""


def _is_of(adoption: Adoption, server: Server) -> bool:
    return adoption.is_of(server.file.path) and adoption.keys == server.keys


def _names(server: Server) -> Iterator[str]:
    def plain(text: str) -> str:
        return re.sub(r"[^A-Za-z0-9_]+", "-", text)[:28].strip("-")

    own = plain(server.name) or "server"
    yield own
    longer = f"{own}-{plain(server.folder.name if server.folder else server.file.client.name).lower()}".rstrip("-")
    yield longer
    yield from (f"{longer}-{number}" for number in itertools.count(2))
